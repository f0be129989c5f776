"""How good a fit is: the held-out residual, the error of the registered position, and the area that these hold for."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import shapely

from sar2map.pipeline.fit import DRAWS, Fit, Ties, choose_model
from sar2map.pipeline.job import Job
from sar2map.pipeline.patch import Patch
from sar2map.pipeline.registration import Accuracy
from sar2map.solvers.compute import Array

COVER_CELLS = 16  # along the scene's longer side
LEAST_CELL_PX = 48.0  # multilooked; also the distance over which an unmodelled displacement is sought
INFLATION = 1.4  # matches are chosen to agree, which a bootstrap cannot see; calibrated on simulated scenes
LEFT_OUT = 0.5  # of what an affine would add to a simpler model: it is as likely to be noise as to be real
FEWEST_PER_CELL = 2  # one match could be chance


def measure_accuracy(fit: Fit, patches: Sequence[Patch], job: Job) -> Accuracy:
    ties = Ties.join([patch.ties for patch in patches])
    centre = ties.points.mean(axis=0)
    to_metres = patches[0].georeferencing.jacobian_m(fit.transform(centre))
    stretch = fit.transform(centre + np.eye(2)) - fit.transform(centre)
    boxes = _covered(ties.points, job.size, fit.looks, between_windows=len(patches) > 1)
    errors_m = np.linalg.norm(_draw_errors(fit, ties, boxes) @ to_metres.T, axis=2)
    held_out = [_squares_m(patch.fit, to_metres) for patch in patches]
    between_windows = np.average(_squares_m(fit, to_metres), weights=fit.ties.weights) if len(patches) > 1 else 0.0
    moves_m = (fit.transform(ties.points) - ties.points) @ to_metres.T
    valid_share = sum(patch.valid_px for patch in patches) / _area(np.array([patch.box for patch in patches]))
    return Accuracy(
        matches=len(ties.points),
        correction_m=math.sqrt((moves_m**2).sum(axis=1).mean()) if job.georeferencing else math.nan,
        rmse_m=math.sqrt(np.concatenate(held_out).mean() + between_windows),
        ce90_m=float(np.percentile(errors_m, 90)),
        pixel_m=math.sqrt(abs(np.linalg.det(to_metres) * np.linalg.det(stretch))),
        coverage=min(1.0, _area(boxes) / (valid_share * job.size[0] * job.size[1])),
        covered=boxes.tolist(),
    )


def _squares_m(fit: Fit, to_metres: Array) -> Array:
    """The held-out residuals, across their lines on the ground, squared."""
    return (fit.held_out / np.linalg.norm(fit.ties.normals @ np.linalg.inv(to_metres), axis=1)) ** 2


def _draw_errors(fit: Fit, ties: Ties, boxes: Array) -> Array:
    """Likely errors `(draws, boxes, 2)` of the registered position, in pixels.

    They add up what the matches leave uncertain, what a model simpler than an affine leaves out, and any displacement
    that neighbouring matches share but the model does not follow.
    """
    rng = np.random.default_rng(0)
    points = boxes[:, :2] + rng.random((len(boxes), 2)) * (boxes[:, 2:] - boxes[:, :2])
    full = choose_model(fit.ties, ["affine"], fit.looks) if fit.transform.model in ("shift", "similarity") else fit
    errors = INFLATION * fit.draw_errors(points, DRAWS, rng) + LEFT_OUT * (
        fit.transform(points) - full.transform(points)
    )
    shared_px = _shared_residual_px(ties, ties.residuals(full.transform), fit.looks)
    return errors + rng.normal(0, shared_px, errors.shape)


def _shared_residual_px(ties: Ties, residuals: Array, looks: int) -> float:
    """The deviation, along one axis, of the part of the residuals that adjacent cells have in common."""
    columns, rows = ((ties.points - ties.points.min(axis=0)) // (LEAST_CELL_PX * looks)).astype(int).T
    width, (x, y) = columns.max() + 2, ties.normals.T
    cells, members = np.unique(rows * width + columns, return_inverse=True)
    residuals = np.clip(residuals, -3 * looks, 3 * looks)
    pulls = np.column_stack([np.bincount(members, ties.weights * residuals * part) for part in (x, y)])
    grips = np.column_stack(
        [np.bincount(members, ties.weights * part) for part in (x * x, y * y, math.sqrt(2) * x * y)]
    )
    products, scale = np.empty(0), 1e-12
    for step in (1, width):
        _, one, other = np.intersect1d(cells + step, cells, return_indices=True)
        products = np.append(products, (pulls[one] * pulls[other]).sum(axis=1))
        scale += (grips[one] * grips[other]).sum()
    return math.sqrt(max(products.sum() - 2 * np.linalg.norm(products), 0) / scale)  # less two standard errors


def _covered(points: Array, size: tuple[int, int], looks: int, between_windows: bool) -> Array:
    """The cells that hold matches. Windows only sample a scene, so the cells between them count too."""
    side = max(max(size) / COVER_CELLS, LEAST_CELL_PX * looks)
    corners = side * np.mgrid[: math.ceil(size[1] / side), : math.ceil(size[0] / side)][::-1].reshape(2, -1).T
    boxes = np.hstack([corners, np.minimum(corners + side, size)])
    counts = np.bincount((points // side).astype(int) @ [1, math.ceil(size[0] / side)], minlength=len(boxes))
    covered = counts >= min(FEWEST_PER_CELL, counts.max())
    if between_windows:
        hull = shapely.convex_hull(shapely.multipoints(boxes[covered][:, :2]))
        covered |= shapely.intersects_xy(hull, corners)
    return boxes[covered]


def _area(boxes: Array) -> float:
    return float((boxes[:, 2:] - boxes[:, :2]).prod(axis=1).sum())
