"""Propose where a view lies on the map: near where its georeferencing says, or anywhere."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass

import numpy as np
from affine import Affine

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.extract import Box, View
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import MapLines, Maps
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.fields import Lines
from sar2map.solvers.pose import propose_poses
from sar2map.solvers.vote import Search

log = logging.getLogger(__name__)

SHIFT_PX = 120.0  # georeferencing may be off by 100 px, 10 degrees and 5 %; each has a margin here
TURN_DEG = 10.5
SCALE = 0.055
PIXEL_SIZE_ERROR = 0.115  # a stated pixel size is good to 10 %
FINEST_PX = 3.0  # the pose's last grid, in multilooked pixels; what is finer is left to the solver
SIMPLIFY_PX = 0.4  # the map is straightened by less than the image could show
WARP_MARGIN_PX = 64  # the map is kept this far around a posed view
WIDEST_SEARCH = 24  # sides of the view; the vote's time grows with the square of this
MAP_SHARES = (1 / 6, 2.0)  # with no pixel size, the scene is taken to span between these shares of the map's side


@dataclass(frozen=True, eq=False)
class Candidate:
    """A pose to hand to the solver: `transform` is a first correction of `georeferencing`."""

    georeferencing: Georeferencing
    transform: Transform
    score: float
    kinds: Array  # how much each kind of line backs it
    map_lines: MapLines | None = None  # if they have been read already

    def lines_around(self, view: View, maps: Maps) -> MapLines:
        box = reach_of(view.box, self.transform, WARP_MARGIN_PX * view.looks)
        if self.map_lines is None:
            return maps.lines(self.georeferencing, box, SIMPLIFY_PX * view.looks)
        segments = self.map_lines.segments
        keep = ((segments[:, 0] > box[:2]) | (segments[:, 1] > box[:2])) & ((segments[:, 0] < box[2:]) | (segments[:, 1] < box[2:]))
        keep = keep[:, 0] & keep[:, 1]
        return MapLines(segments[keep], self.map_lines.features[keep], self.map_lines.areal[keep])


def corners_of(box: Box) -> Array:
    return np.array([box[:2], (box[2], box[1]), box[2:], (box[0], box[3])], float)


def reach_of(box: Box, transform: Transform, margin_px: float) -> Box:
    moved = transform(corners_of(box))
    (left, top), (right, bottom) = np.floor(moved.min(axis=0) - margin_px), np.ceil(moved.max(axis=0) + margin_px)
    return int(left), int(top), int(right), int(bottom)


def usual_search(box: Box, size: tuple[int, int], shift_px: float) -> tuple[Search, Box]:
    """The search for a window of a georeferenced scene, and the part of the map that it can reach."""
    lever = np.linalg.norm(corners_of(box) - np.divide(size, 2), axis=1).max()
    margin_px = shift_px + lever * math.hypot(math.radians(TURN_DEG), SCALE)
    return Search(shift_px, TURN_DEG, SCALE), reach_of(box, Transform(), margin_px)


def locate_near(view: View, size: tuple[int, int], georeferencing: Georeferencing, maps: Maps, shift_px: float) -> list[Candidate]:
    search, box = usual_search(view.box, size, shift_px)
    if 2 * shift_px > WIDEST_SEARCH * _side(view.box):
        raise InputError(
            f"The search radius is over the limit of {WIDEST_SEARCH // 2} times the side of the searched view: "
            "give a smaller one, or place the scene roughly first."
        )
    map_lines = maps.lines(georeferencing, box, SIMPLIFY_PX * view.looks)
    poses = propose_poses(view.lines, Lines.plain(map_lines.segments), search, FINEST_PX * view.looks, np.divide(size, 2))
    return [Candidate(georeferencing, Transform("affine", matrix), *rest, map_lines) for matrix, *rest in poses]


def locate_from(view: View, georeferencing: Georeferencing, guess: Transform, maps: Maps, shift_px: float) -> list[Candidate]:
    """For a window whose place is roughly known from the others."""
    corners = corners_of(view.box)
    near = np.linalg.lstsq(np.column_stack([corners, np.ones(4)]), guess(corners))[0].T
    box = reach_of(view.box, guess, shift_px + WARP_MARGIN_PX * view.looks / 2)
    map_lines = maps.lines(georeferencing, box, SIMPLIFY_PX * view.looks)
    lines = view.lines._replace(segments=Transform("affine", near)(view.lines.segments))
    poses = propose_poses(lines, Lines.plain(map_lines.segments), Search(shift_px, 0.0), FINEST_PX * view.looks)
    first = np.vstack([near, [0, 0, 1]])
    return [Candidate(georeferencing, Transform("affine", matrix @ first), *rest, map_lines) for matrix, *rest in poses]


def locate_anywhere(view: View, maps: Maps, spacing_m: tuple[float, float]) -> list[Candidate]:
    """Any position, heading and mirroring. Each candidate brings the georeferencing that comes nearest to its pose."""
    pixel_m = math.sqrt(spacing_m[0] * spacing_m[1])
    stretch = np.divide(spacing_m, pixel_m)
    grid, box = maps.grid(pixel_m)
    if _side(box) > WIDEST_SEARCH * _side(view.box):
        raise InputError(
            f"With no georeferencing the map may be at most {WIDEST_SEARCH} times as wide as the searched view, and "
            f"at {pixel_m:.3g} m a pixel it is {_side(box) / _side(view.box):.0f} times: clip the map to the region, "
            "or check --pixel-size."
        )
    model = Lines.plain(maps.lines(grid, box, SIMPLIFY_PX * view.looks).segments)
    lines = view.lines._replace(segments=view.lines.segments * stretch)
    poses = propose_poses(lines, model, Search(scale=PIXEL_SIZE_ERROR, mirror=True), FINEST_PX * view.looks)
    centre, candidates = corners_of(view.box).mean(axis=0), []
    for matrix, score, kinds in poses:
        left, scales, right = np.linalg.svd(matrix[:, :2])
        linear = left @ right * math.sqrt(scales.prod()) * stretch
        pose = np.column_stack([matrix[:, :2] * stretch, matrix[:, 2]])
        placing = Affine(*np.column_stack([linear, pose @ [*centre, 1] - linear @ centre]).flat)
        rest = np.reshape(tuple(~placing), (3, 3))[:2] @ np.vstack([pose, [0, 0, 1]])
        georeferencing = Georeferencing(grid.crs, grid.matrix @ np.reshape(tuple(placing), (3, 3)))
        candidates.append(Candidate(georeferencing, Transform("affine", rest), score, kinds))
    return candidates


def likely_pixel_sizes(view: View, maps: Maps) -> list[float]:
    """Pixel sizes, in metres, whose searches together cover MAP_SHARES."""
    low, high = np.multiply(MAP_SHARES, _side(maps.grid(1.0)[1]) / _side(view.box))
    return np.geomspace(high, low, math.ceil(math.log(high / low) / (2 * math.log1p(PIXEL_SIZE_ERROR))) + 1).tolist()


def _side(box: Box) -> int:
    return max(box[2] - box[0], box[3] - box[1])
