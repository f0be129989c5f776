"""A scene placed on a reference of its own geometry by their pixels alone: quicker than by lines, and tighter."""

from dataclasses import replace

import numpy as np
from pyproj import CRS

from sar2map.pipeline.export.carry import pixel_mappings
from sar2map.pipeline.judge.findings import Findings
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.reference.source import Reference
from sar2map.pipeline.registration import Check, Matches
from sar2map.pipeline.stack.correlation import CELL_PX
from sar2map.pipeline.stack.tie import TIGHT, WHOLE, Tie, correct, followed_by
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array

ALIKE_CELLS = 0.35 / CELL_PX  # an optical image can correlate as sharply as another date, but its peaks scatter more
FEWEST = 6  # cells, whose scatter can tell that
ARM_PX = 4.0  # a tie point is recorded as a cross of two matched lines, which reach this far from it


def tie_to(scene: Scene, reference: Reference, crs: CRS, georeferencing: Georeferencing, start: Array) -> Tie | None:
    """None unless the two are seen to be of one geometry. `start` is a first correction, as a 2 x 3 matrix.

    The tie's transform is the correction of `georeferencing`, and `crs` is the reference's.
    """
    there, back = pixel_mappings(georeferencing, replace(reference.georeferencing, crs=crs), reference.size)
    first = Transform("affine", start)
    found = correct(scene, reference.image, lambda at: there(first(at)), lambda at: first.inverse(back(at)))
    if not (
        found and found.is_tight and found.tied.sum() >= FEWEST and found.usual_error_px < ALIKE_CELLS * found.cell_px
    ):
        return None
    if np.array_equal(start, np.eye(2, 3)):
        return found
    return replace(found, transform=followed_by(found.transform, start), targets=first(found.targets))


def findings_of(tie: Tie, georeferencing: Georeferencing, size: tuple[int, int]) -> Findings:
    looks, count = tie.cell_px // CELL_PX, 2 * len(tie.points)
    cross = ARM_PX * looks * np.array([[[-1, 0], [1, 0]], [[0, -1], [0, 1]]])
    lines = tie.points[:, None, None] + cross
    targets = tie.targets[:, None, None] + cross @ tie.transform.matrix[:, :2].T
    matches = Matches(
        lines.reshape(-1, 2, 2),
        np.zeros(count, np.int64),
        targets.reshape(-1, 2, 2),
        np.zeros((count, 2), np.int64),
        np.empty((0, 2)),
        np.array([[0.0, 0, *size]]),
    )
    cells = (tie.valid, tie.valid.astype(float), tie.tied & tie.valid, tie.errors_px)
    findings = Findings(georeferencing, tie.transform, looks, matches, np.zeros(2), tie.cell_px, *cells)
    return replace(findings, ce90_m=tie.errors_px * np.linalg.norm(findings.to_metres @ tie.transform.matrix[:, :2], 2))


def checks_of(tie: Tie) -> list[Check]:
    """Those that a tie has passed if it `is_whole`."""
    undoubted = 1 - float(tie.doubted[tie.valid].mean())
    return [
        Check(
            "geometry", "Sharpness of the scene's correlation with the reference", tie.sharpness, TIGHT, tie.is_tight
        ),
        Check(
            "confirmed", "Share of the scene that the reference does not put in doubt", undoubted, WHOLE, tie.is_whole
        ),
    ]
