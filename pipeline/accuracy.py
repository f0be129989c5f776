"""How good a fit is: the held-out residual, the error of the registered position, and the area that these hold for."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sar2map.pipeline.fit import Fit, Ties
from sar2map.pipeline.job import Job
from sar2map.pipeline.patch import Patch
from sar2map.pipeline.registration import Accuracy
from sar2map.solvers.compute import Array

COVER_CELLS = 16  # along the scene's longer side
LEAST_CELL_PX = 48.0
FEWEST_PER_CELL = 2  # one match could be chance


def measure_accuracy(fit: Fit, patches: Sequence[Patch], job: Job) -> Accuracy:
    size = job.size
    ties, first = Ties.join([patch.ties for patch in patches]), patches[0]
    centre = ties.points.mean(axis=0)
    to_metres = first.georeferencing.jacobian_m(fit.transform(centre))
    stretch = np.diff(fit.transform(centre + np.array([[[0, 0], [1, 0]], [[0, 0], [0, 1]]])), axis=1)[:, 0]
    pixel_m = math.sqrt(abs(np.linalg.det(to_metres @ stretch)))
    boxes = _covered(ties.points, size, first.looks)
    probes = ties.points[:: len(ties.points) // 200 + 1]
    errors_m = np.linalg.norm(fit.draw_errors(np.vstack([probes, (boxes[:, :2] + boxes[:, 2:]) / 2])) @ to_metres.T, axis=2)
    across_m = fit.held_out / np.linalg.norm(fit.ties.normals @ np.linalg.inv(to_metres), axis=1)
    moves_m = (fit.transform(ties.points) - ties.points) @ to_metres.T
    searched = sum((patch.box[2] - patch.box[0]) * (patch.box[3] - patch.box[1]) for patch in patches)
    valid_px = size[0] * size[1] * sum(patch.valid_px for patch in patches) / searched
    return Accuracy(
        matches=len(ties.points),
        correction_m=math.sqrt((moves_m**2).sum(axis=1).mean()) if job.georeferencing else math.nan,
        rmse_m=math.sqrt((across_m**2).mean()),
        ce90_m=float(np.percentile(errors_m, 90)),
        pixel_m=pixel_m,
        coverage=min(1.0, float((boxes[:, 2:] - boxes[:, :2]).prod(axis=1).sum()) / valid_px),
        covered=boxes.tolist(),
    )


def _covered(points: Array, size: tuple[int, int], looks: int) -> Array:
    side = max(max(size) / COVER_CELLS, LEAST_CELL_PX * looks)
    cells, counts = np.unique((points // side).astype(int) @ [1, COVER_CELLS + 1], return_counts=True)
    rows, columns = np.divmod(cells[counts >= min(FEWEST_PER_CELL, counts.max())], COVER_CELLS + 1)
    corners = np.column_stack([columns, rows]) * side
    return np.hstack([corners, np.minimum(corners + side, size)])
