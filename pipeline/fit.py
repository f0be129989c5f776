"""Fit a transform to matched lines: robustly, and with the simplest model that predicts held-out regions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from sar2map.pipeline.models import Basis
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.segments import midpoints, normals
from sar2map.solvers.smoothness import RELIEF_PX

FEWEST_MATCHES = 12  # twice the terms of an affine
FOLDS = 5
DRAWS = 100  # of the bootstrap
BLOCKS = 12  # held-out blocks across the matches; errors within one block are not independent
LEAST_BLOCK_PX = 40.0
OUTLIER = 2.5  # a residual of this many deviations has half the weight
CORRELATION = 2.0  # neighbouring matches share errors, so this many count as one against the prior
SIGNIFICANCE = 2.0  # standard errors by which a richer model must predict better
WORTHWHILE_PX = {"polynomial": 0.4, "spline": 0.4}  # a warp costs a resampling, so it must remove this much error


class Ties(NamedTuple):
    """Each scene point lies on a map line, which fixes its displacement across that line only."""

    points: Array  # (n, 2) in the scene's pixels
    normals: Array  # (n, 2) of the map line
    offsets: Array  # (n,) how far the point must move along the normal
    weights: Array  # (n,) inverse variances, up to a factor

    @classmethod
    def between(cls, lines: Array, map_lines: Array, weights: Array) -> Ties:
        points, across = midpoints(lines), normals(map_lines)
        return cls(points, across, ((map_lines[:, 0] - points) * across).sum(axis=1), weights)

    @classmethod
    def join(cls, parts: Sequence[Ties]) -> Ties:
        return cls(*(np.concatenate(column) for column in zip(*parts, strict=True)))

    def scaled(self, factors: Array | float) -> Ties:
        return self._replace(weights=self.weights * factors)

    def thinned(self, count: int) -> Ties:
        """At most `count`, favouring the strong ones without leaving any region out."""
        luck = np.random.default_rng(0).exponential(size=len(self.weights))
        chosen = np.argsort(luck / self.weights)[:count]
        return Ties(*(column[chosen] for column in self))

    def residuals(self, transform: Transform) -> Array:
        return self.offsets - ((transform(self.points) - self.points) * self.normals).sum(axis=1)


@dataclass(frozen=True, eq=False)
class Fit:
    transform: Transform
    basis: Basis
    ties: Ties
    looks: int
    design: Array
    precisions: Array  # of the ties, with outliers weighed down
    blocks: Array  # the block of each tie

    @cached_property
    def held_out(self) -> Array:
        """Each tie's residual under a fit that did not see its block."""
        folds = [np.flatnonzero(self.blocks % FOLDS == fold) for fold in range(FOLDS)]
        systems = [_normal_equations(self.design[f], self.ties.offsets[f], self.precisions[f]) for f in folds]
        matrix, vector = sum(system[0] for system in systems), sum(system[1] for system in systems)
        residuals = np.empty(len(self.blocks))
        for fold, (own_matrix, own_vector) in zip(folds, systems, strict=True):
            residuals[fold] = self.ties.offsets[fold] - self.design[fold] @ _solve(
                matrix - own_matrix, vector - own_vector
            )
        return residuals

    def condensed(self, cell_px: float) -> Ties:
        """Two ties for each cell, along its best and its worst determined direction, that say what all of its do."""
        points, normals = self.ties.points, self.ties.normals
        cells = np.unique((points - points.min(axis=0)) // cell_px @ [1, 1 << 20], return_inverse=True)[1]
        members = (cells == np.arange(cells.max() + 1)[:, None]) * self.precisions
        centres = members @ points / members.sum(axis=1, keepdims=True)
        weights, axes = np.linalg.eigh(np.tensordot(members, normals[:, :, None] * normals[:, None], 1))
        pulls = members @ (normals * self.ties.residuals(self.transform)[:, None])
        axes, weights = axes.swapaxes(1, 2), np.maximum(weights, 1e-9)
        offsets = axes @ (self.transform(centres) - centres)[:, :, None] + axes @ pulls[:, :, None] / weights[..., None]
        return Ties(np.repeat(centres, 2, axis=0), axes.reshape(-1, 2), offsets.ravel(), weights.ravel())

    def draw_errors(self, points: Array, draws: int, rng: np.random.Generator) -> Array:
        """Likely errors `(draws, n, 2)` of the transform: a wild bootstrap of blocks, plus draws from the prior."""
        pulls = np.zeros((self.blocks.max() + 1, self.design.shape[1]))
        np.add.at(pulls, self.blocks, self.design * (self.precisions * self.held_out)[:, None])
        noise = pulls.T @ rng.normal(size=(len(pulls), draws)) + rng.normal(size=(pulls.shape[1], draws))
        parameters = _solve(_normal_equations(self.design, self.ties.offsets, self.precisions)[0], noise)
        axes = [self.basis.design(points, np.tile(axis, (len(points), 1))) @ parameters for axis in np.eye(2)]
        return np.stack(axes).T


def fit_model(ties: Ties, basis: Basis, looks: int, start: Transform | None = None) -> Fit:
    """Iteratively reweighted least squares. `start`, if given, tells the first outliers."""
    design, steps = basis.design(ties.points, ties.normals), 3 if basis.lattice else 4
    residuals = ties.residuals(start) if start else np.full(len(design), 0.7 * looks)
    for step in range(steps - 1 if start else steps):
        precisions = _precisions(residuals, ties.weights, looks)
        parameters = _solve(*_normal_equations(design, ties.offsets, precisions))
        residuals, transform = ties.offsets - design @ parameters, basis.transform(parameters)
        if basis.model == "spline" and step == 1 and not start:
            basis = basis.adapted(transform, ties.points)
            design = basis.design(ties.points, ties.normals)
    return Fit(transform, basis, ties, looks, design, precisions, _blocks(ties.points, looks))


def choose_model(ties: Ties, models: Sequence[str], looks: int, relief_px: float = RELIEF_PX) -> Fit:
    """The first of `models` that no other clearly beats at predicting held-out blocks."""
    fits = [fit_model(ties, Basis.around(model, ties.points, relief_px), looks) for model in models]
    if len(fits) == 1:
        return fits[0]
    weights = ties.weights / ties.weights.sum()
    losses = [weights * np.minimum(fit.held_out**2, (3 * looks) ** 2) for fit in fits]
    blocks = fits[0].blocks

    def beats(rich: int, simple: int) -> bool:
        gains = np.bincount(blocks, losses[simple] - losses[rich])[np.unique(blocks)]
        worthwhile = 0 if fits[simple].basis.lattice else WORTHWHILE_PX.get(models[rich], 0) * looks
        return bool(gains.sum() > max(SIGNIFICANCE * gains.std() * math.sqrt(len(gains)), worthwhile**2))

    return next(fit for k, fit in enumerate(fits) if not any(beats(rich, k) for rich in range(k + 1, len(fits))))


def _blocks(points: Array, looks: float) -> Array:
    """Block numbers such that no two neighbouring blocks fall in one fold."""
    side = max(LEAST_BLOCK_PX * looks, math.sqrt(np.ptp(points, axis=0).prod()) / BLOCKS)
    columns, rows = ((points - points.min(axis=0)) // side).astype(int).T
    return columns + rows * (FOLDS * (columns.max() // FOLDS + 1) + 2)


def _precisions(residuals: Array, weights: Array, looks: float) -> Array:
    """Cauchy weights, on a scale taken from the residuals' median."""
    relative = weights * weights.sum() / (weights @ weights)  # their sum is the effective number of ties
    deviation = max(1.4826 * _weighted_median(np.abs(residuals), weights), 0.1 * looks)
    return relative / (CORRELATION * deviation**2) / (1 + (residuals / (OUTLIER * deviation)) ** 2)


def _weighted_median(values: Array, weights: Array) -> float:
    order = np.argsort(values)
    return float(values[order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]])


def _normal_equations(design: Array, offsets: Array, precisions: Array) -> tuple[Array, Array]:
    scaled = design * np.sqrt(precisions)[:, None]
    return scaled.T @ scaled, (precisions * offsets) @ design


def _solve(matrix: Array, vector: Array) -> Array:
    return cho_solve(cho_factor(matrix + np.eye(len(matrix)), check_finite=False), vector, check_finite=False)
