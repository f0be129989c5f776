"""Search for one part of a placed scene, or for one layer of its map, on its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sar2map.pipeline.boxes import moved_box
from sar2map.pipeline.fit.clues import image_clues
from sar2map.pipeline.fit.fit import Fit
from sar2map.pipeline.fit.hypothesis import find_shift
from sar2map.pipeline.locate.candidates import WARP_MARGIN_PX, read_lines
from sar2map.pipeline.match.overlay import Overlay
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.headings import Lines
from sar2map.solvers.pose import propose_poses
from sar2map.solvers.segments import midpoints
from sar2map.solvers.vote import Search

SOUGHT = Search(shift=200.0, turn_deg=0.0)  # how far a part is searched for
SOUGHT_GRID_PX = 3.0
TRIED_JUMPS = 5
FOUND = 25.0  # log odds by which another place must beat a part's own: chance has thousands to choose from
LAGGING = 0.6  # what has less than this share of the scene's mean support is searched for
STRAY_PX = 8.0  # a part that is found nearer than this is in place, give or take relief or a town's layover

Part = Callable[[Array], Array]  # which of some points lie in it


class Elsewhere(NamedTuple):
    """How well something fits when the scene is moved by `jump`."""

    jump: Array
    gain: float  # log odds against chance


def widened(fit: Fit, maps: Maps) -> Overlay:
    """With the map as far as parts are sought, of the same layers."""
    overlay, view = fit.overlay, fit.overlay.view
    box = moved_box(view.box, fit.transform.scaled(view.looks), (SOUGHT.shift + WARP_MARGIN_PX / 2) * view.looks)
    wide = replace(overlay, map_lines=read_lines(maps, overlay.georeferencing, box, view))
    return wide.keeping(np.isin(wide.layers, overlay.layers))


def seek(overlay: Overlay, transform: Transform, part: Part | None = None) -> list[Elsewhere]:
    """The best few places for a part of the scene, or for all of it."""
    lines = overlay.lines.take(part(midpoints(overlay.lines.segments))) if part else overlay.lines
    lines = lines._replace(segments=transform(lines.segments))
    poses = propose_poses(lines, Lines.plain(overlay.model.lines), SOUGHT, SOUGHT_GRID_PX, is_rigid=True)
    return [try_jump(overlay, transform, pose.matrix[:, 2], part) for pose in poses[:TRIED_JUMPS]]


def try_jump(overlay: Overlay, transform: Transform, jump: Array, part: Part | None = None) -> Elsewhere:
    pieces = overlay.pieces(transform.shifted(jump))
    clues = image_clues(overlay, pieces.take(part(midpoints(pieces.in_scene))) if part else pieces)
    estimate = find_shift(clues, SOUGHT_GRID_PX * 2 / 3)
    return Elsewhere(jump + estimate.posterior.terms.estimate[:2], estimate.log_evidence)
