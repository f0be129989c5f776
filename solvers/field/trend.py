"""The prior of a displacement's trend: a shift, a turn, a scale, and a jump at each seam.

Most scenes are nearly right as they come, and a few are far off. So each term's size is a mixture of Gaussians, and
the posterior averages over the mixture: a term is as free as the evidence pays for, and no choice makes it jump.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, kernel

# Deviations, each with its prior probability.
SHIFTS_PX = {4.0: 0.5, 20.0: 0.3, 100.0: 0.15, 500.0: 0.05}
SLOPES = {0.0: 0.55, 0.002: 0.1, 0.01: 0.15, 0.05: 0.15, 0.25: 0.05}  # of the turn and of the scale
WIDEST_SCALE = 0.04  # a heading may be far off, but a pixel's size seldom is
SHEARS = {0.0: 0.5, 0.3: 0.3, 1.0: 0.2}  # of the rest of an affine, as a share of the scale's
FOUND_SHEARS = {0.0: 0.4, 0.005: 0.2, 0.02: 0.25, 0.1: 0.15}  # the same, where a search gave the turn and the scale
JUMP_PX = 100.0
BEND_PX = 20.0  # of each higher term of a polynomial, at the rim
SLIGHT = 0.25  # a component with less than this share of the best one's weight is left out of the estimate


class Seam(NamedTuple):
    """A straight line. The points with `point @ normal > offset` lie beyond it, and move by `jump` more."""

    normal: Array
    offset: float
    jump: Array

    def beyond(self, points: Array) -> Array:
        return points @ self.normal > self.offset


class Terms(NamedTuple):
    """The posterior of a trend's terms."""

    estimate: Array  # exactly zero in the terms that the evidence does not ask for
    mean: Array
    covariance: Array
    log_evidence: float


@dataclass(frozen=True, eq=False)
class Trend:
    """Its terms are the shift (2), scale, turn, shear (2), each seam's jump (2), then a polynomial's (14)."""

    box: Array  # left, top, right, bottom
    model: str = "auto"  # or "shift", "similarity", "affine" or "polynomial", to allow just those terms
    is_placed: bool = True  # whether no displacement at all is a likely answer
    seams: tuple[Seam, ...] = ()

    @property
    def centre(self) -> Array:
        return (self.box[:2] + self.box[2:]) / 2

    @property
    def half_px(self) -> float:
        return max(float((self.box[2:] - self.box[:2]).max()) / 2, 1.0)

    def design(self, points: Array, directions: Array) -> Array:
        """How far each term moves each point along its direction, `(n, terms)`."""
        (u, v), (x, y) = ((points - self.centre) / self.half_px).T, directions.T
        columns = [x, y, u * x + v * y, u * y - v * x, u * x - v * y, v * x + u * y]
        shapes = [seam.beyond(points) for seam in self.seams]
        if self.model == "polynomial":
            shapes += [u * u, u * v, v * v, u**3, u * u * v, u * v * v, v**3]
        return np.column_stack(columns + [shape * part for shape in shapes for part in (x, y)])

    def matrix(self, terms: Array) -> Array:
        """The `(2, 3)` affine map that moves points by the first six terms."""
        scale, turn, stretch, skew = terms[2:6] / self.half_px
        linear = np.array([[scale + stretch, skew - turn], [skew + turn, scale - stretch]])
        return np.column_stack([np.eye(2) + linear, terms[:2] - linear @ self.centre])

    def posterior(self, information: Array, pull: Array) -> Terms:
        """Given the log likelihood `pull @ terms - terms @ information @ terms / 2`."""
        deviations, log_priors = self._mixture
        outer = deviations[:, :, None] * deviations[:, None]
        covariances, log_determinants = information * outer + np.eye(len(pull)), np.zeros(len(outer))
        _invert(covariances, log_determinants)
        covariances *= outer
        means = covariances @ pull
        logs = log_priors + (means @ pull - log_determinants) / 2
        total = float(np.logaddexp.reduce(logs))
        weights = np.exp(logs - total)
        mean = weights @ means
        covariance = covariances.T @ weights + ((means - mean).T * weights) @ (means - mean)
        families = (deviations > 0).sum(axis=1)
        shares = np.bincount(families, weights)
        kept = weights * (np.maximum(shares - SLIGHT * shares.max(), 0) / np.maximum(shares, 1e-300))[families]
        return Terms(kept @ means / kept.sum(), mean, covariance, total)

    @cached_property
    def _mixture(self) -> tuple[Array, Array]:
        """Each component's deviations, and its log prior."""
        shifts, slopes = (SHIFTS_PX, SLOPES) if self.is_placed else ({max(SHIFTS_PX): 1.0}, {max(SLOPES): 1.0})
        shears = SHEARS if self.is_placed else {size / max(SLOPES): share for size, share in FOUND_SHEARS.items()}
        if self.model == "shift":
            slopes = {0.0: 1.0}
        elif self.model in ("similarity", "affine"):
            slopes = {size: share for size, share in slopes.items() if size}
            shears = {size: share for size, share in shears.items() if bool(size) == (self.model == "affine")}
        rest = [JUMP_PX] * (2 * len(self.seams)) + [BEND_PX] * (14 if self.model == "polynomial" else 0)
        priors = defaultdict[tuple[float, ...], float](float)
        for shift, slope, shear in itertools.product(shifts, slopes, shears):
            scale = min(slope, WIDEST_SCALE) if self.is_placed else slope
            linear = (self.half_px * size for size in (scale, slope, scale * shear, scale * shear))
            priors[shift, shift, *linear, *rest] += shifts[shift] * slopes[slope] * shears[shear]
        return np.array(list(priors)), np.log(list(priors.values())) - math.log(sum(priors.values()))


@kernel
def _invert(matrices: Array, log_determinants: Array) -> None:
    """In place, for positive definite matrices so small that LAPACK would spend its time on being called."""
    size = matrices.shape[1]
    for n in range(len(matrices)):
        matrix = matrices[n]
        for k in range(size):
            pivot, matrix[k, k] = matrix[k, k], 1
            log_determinants[n] += math.log(abs(pivot))
            for j in range(size):
                matrix[k, j] /= pivot
            for i in range(size):
                if i != k:
                    factor, matrix[i, k] = matrix[i, k], 0
                    for j in range(size):
                        matrix[i, j] -= factor * matrix[k, j]
