"""Pool the cells' ambiguous evidence into one smooth displacement, by expectation propagation.

Each cell's likelihood has many peaks. It is stood in for by the Gaussian (its site) that has the same effect on what
the other cells imply (its cavity). So an ambiguous cell says nothing until the others have narrowed its choice, and
certainty spreads outward from the places that are unmistakable.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.linalg import lapack

from sar2map.solvers.compute import Array, kernel, parallel_map
from sar2map.solvers.smoothness import MOST_SQUARES, count_squares, smooth_fields

MOST_ROUNDS = 16
LEARN_FROM = 4  # the round from which the warp's size and direction are learnt; earlier sites say too little
SETTLED_PX = 0.1  # rounds end when nine in ten cells move by less
DAMPING = 0.6  # all sites change at once, so each takes only part of its step
PRIOR_SHARE = 0.25  # of the reach: the prior deviation of the shift, of the slopes at the rim and of the warp
CROSSWISE = 0.01  # share of the warp's variance that is kept for directions it has not shown
PLANE = 3  # the fields start with 1, x and y


def pool(points: Array, likelihoods: Array, step_px: float, reach_px: float) -> tuple[Array, Array]:
    """The mean `(n, 2)` and covariance `(n, 2, 2)` of the displacement at each cell.

    `points` are in correlation lengths. A wide area is split into overlapping halves, which keeps the cost linear.
    `likelihoods` `(n, side, side)` are ratios to chance, on a square grid of displacements centred on zero.
    """
    if count_squares(points) <= MOST_SQUARES:
        return _propagate(points, likelihoods, step_px, PRIOR_SHARE * reach_px)
    order = np.argsort(points[:, np.ptp(points, axis=0).argmax()], kind="stable")
    parts, kept = (order[: int(0.56 * len(order))], order[::-1][: int(0.56 * len(order))]), (len(order) + 1) // 2
    found = parallel_map(lambda cells: pool(points[cells], likelihoods[cells], step_px, reach_px), parts)
    mean, covariance = np.empty((len(points), 2)), np.empty((len(points), 2, 2))
    for cells, (its_mean, its_covariance) in zip(parts, found, strict=True):
        mean[cells[:kept]], covariance[cells[:kept]] = its_mean[:kept], its_covariance[:kept]
    return mean, covariance


def _propagate(points: Array, likelihoods: Array, step_px: float, deviation_px: float) -> tuple[Array, Array]:
    centred = points - points.mean(axis=0)
    plane = np.column_stack([np.ones(len(points)), centred / max(math.sqrt(2 * (centred**2).mean()), 1)])
    fields = np.hstack([plane * deviation_px, smooth_fields(points, np.ones(len(points), bool))])
    warp, mean = np.eye(2) * deviation_px**2, np.zeros((len(points), 2))
    precisions, pulls = np.zeros((len(points), 2, 2)), np.zeros((len(points), 2))
    for round_ in range(MOST_ROUNDS):
        before, (mean, covariance, learnt) = mean, _posterior(fields, warp, precisions, pulls)
        if round_ > LEARN_FROM and (np.abs(mean - before).max(axis=1) < SETTLED_PX).mean() > 0.9:
            break
        if round_ >= LEARN_FROM:
            warp = learnt + np.eye(2) * CROSSWISE * (np.trace(learnt) + 1)
        _update_sites(likelihoods, step_px, mean, covariance, precisions, pulls)
    return mean, covariance


def _posterior(fields: Array, warp: Array, precisions: Array, pulls: Array) -> tuple[Array, Array, Array]:
    """The displacement given the sites, and the covariance of the warp that would explain it best (MacKay's rule)."""
    count, parts = fields.shape[1], ((0, 0), (0, 1), (1, 1))
    variances, axes = np.linalg.eigh(warp)
    scales = np.where(np.arange(count) < PLANE, 1.0, np.sqrt(variances)[:, None]).ravel()
    while True:
        turned = axes.T @ precisions @ axes
        xx, xy, yy = (fields.T @ (fields * turned[:, i, j, None]) for i, j in parts)
        information = np.block([[xx, xy], [xy, yy]]) * np.outer(scales, scales)
        if not lapack.dpotrf(information + np.eye(2 * count) / 2, lower=True)[1]:
            break
        doubting = np.linalg.eigvalsh(precisions)[:, 0] < 0  # sites that widen the prior may at most double it
        precisions[doubting] /= 2
        pulls[doubting] /= 2
    inverse = lapack.dpotri(lapack.dpotrf(information + np.eye(2 * count), lower=True)[0], lower=True)[0]
    inverse += np.tril(inverse, -1).T
    weights = (scales * (inverse @ (scales * ((pulls @ axes).T @ fields).ravel()))).reshape(2, count)
    spread, covariance = (inverse * np.outer(scales, scales)).reshape(2, count, 2, count), np.empty_like(precisions)
    for i, j in parts:
        covariance[:, i, j] = covariance[:, j, i] = np.einsum("nk,nk->n", fields @ spread[i, :, j], fields)
    determined = np.sqrt(1 + np.maximum((1 - inverse.diagonal()).reshape(2, count)[:, PLANE:].sum(axis=1), 0))
    learnt = (weights[:, PLANE:] @ weights[:, PLANE:].T + np.diag(variances)) / np.outer(determined, determined)
    return fields @ weights.T @ axes.T, axes @ covariance @ axes.T, axes @ learnt @ axes.T


def _update_sites(
    likelihoods: Array, step_px: float, mean: Array, covariance: Array, precisions: Array, pulls: Array
) -> None:
    sharpness = _inverse(covariance)
    proper = _is_positive(sharpness - precisions)
    cavity = np.where(proper[:, None, None], _inverse(sharpness - precisions), covariance)
    centre = np.where(proper[:, None], _times(cavity, _times(sharpness, mean) - pulls), mean)
    sampled = _inverse(cavity + np.eye(2) * (0.6 * step_px) ** 2)  # wide enough for the grid to resolve
    slope, curvature = _tilt(likelihoods, step_px, centre, sampled)
    site = curvature @ _inverse(np.eye(2) - cavity @ curvature)
    site = (site + site.swapaxes(1, 2)) / 2
    precisions += DAMPING * (site - precisions)
    pulls += DAMPING * (slope + _times(site, centre + _times(cavity, slope)) - pulls)


def _determinant(matrices: Array) -> Array:
    return matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] * matrices[:, 1, 0]


def _is_positive(matrices: Array) -> Array:
    return (matrices[:, 0, 0] > 0) & (_determinant(matrices) > 0)


def _inverse(matrices: Array) -> Array:
    return matrices[:, ::-1, ::-1].swapaxes(1, 2) * [[1.0, -1.0], [-1.0, 1.0]] / _determinant(matrices)[:, None, None]


def _times(matrices: Array, vectors: Array) -> Array:
    return matrices[:, :, 0] * vectors[:, :1] + matrices[:, :, 1] * vectors[:, 1:]


@kernel
def _tilt(likelihoods: Array, step_px: float, centres: Array, precisions: Array) -> tuple[Array, Array]:
    """The gradient and the negative Hessian, in the cavity's centre, of the log of each cell's expected likelihood.

    Beyond the grid the likelihood is that of chance, 1.
    """
    side = likelihoods.shape[1]
    slope, curvature = np.zeros((len(centres), 2)), np.zeros((len(centres), 2, 2))
    for n in range(len(centres)):
        a, b, c = precisions[n, 0, 0], precisions[n, 0, 1], precisions[n, 1, 1]
        norm = step_px**2 * math.sqrt(a * c - b * b) / (2 * math.pi)
        total = gx = gy = xx = xy = yy = 0.0
        for j in range(side):
            dy = (j - side // 2) * step_px - centres[n, 1]
            if dy * dy * (c - b * b / a) > 20:
                continue
            for i in range(side):
                dx = (i - side // 2) * step_px - centres[n, 0]
                u, v = a * dx + b * dy, b * dx + c * dy
                if u * dx + v * dy < 20:
                    share = norm * math.exp(-(u * dx + v * dy) / 2) * (likelihoods[n, j, i] - 1)
                    total, gx, gy = total + share, gx + share * u, gy + share * v
                    xx, xy, yy = xx + share * (u * u - a), xy + share * (u * v - b), yy + share * (v * v - c)
        total = max(1 + total, 0.02)
        slope[n, 0], slope[n, 1] = gx / total, gy / total
        curvature[n, 0, 0], curvature[n, 1, 1] = (gx * gx / total - xx) / total, (gy * gy / total - yy) / total
        curvature[n, 0, 1] = curvature[n, 1, 0] = (gx * gy / total - xy) / total
    return slope, curvature
