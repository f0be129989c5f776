"""The prior of a displacement that no plane describes: a Matern field on a lattice, at one of several tiers.

Its precision is a power of (kappa^2 - Laplacian), which is sparse. Terrain moves a point along the radar's look
direction only, so a relief has two axes until it has learnt that one is enough.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sar2map.solvers.compute import Array
from sar2map.solvers.field.band import band_width
from sar2map.solvers.field.spline import Warp


class Tier(NamedTuple):
    spacing_px: float
    order: int  # the power of the precision: 2 is as rough as real hills, and 3 is rolling
    kappa: float  # per step of the lattice; the correlation dies within about 3 / kappa steps
    unresolved: float  # the deviation of what lies between the nodes, as a share of the whole


TIERS = (Tier(128, 3, 1.0, 0.02), Tier(64, 3, 0.7, 0.03), Tier(32, 2, 0.35, 0.1), Tier(16, 2, 0.25, 0.07))
LEAST_PX = 1.0  # a smaller relief cannot be told from the map's own faults
ONE_AXIS = 0.25  # a second axis that is under this share of the first, and small in itself, is dropped
STEEP = 0.1  # a usual slope at which a relief can carry one line on to the next
WILDEST = 0.35  # and one at which it would fold in many places: no relief is learnt to be steeper
MOST_WORK = 8e8  # unknowns times the band's width squared, for one solution


@dataclass(frozen=True, eq=False)
class Relief:
    tier: Tier
    lattice: Warp  # transposed if the box is wide, which keeps the band narrow
    is_transposed: bool
    axes: Array  # (k, 2) each a direction times a deviation in pixels, the largest first

    @classmethod
    def over(cls, box: Array, tier: Tier, axes: Array) -> Relief:
        corners = np.reshape(box, (2, 2))
        is_wide = bool(np.diff(np.ptp(corners, axis=0)) < 0)
        return cls(tier, Warp.over(corners[:, ::-1] if is_wide else corners, tier.spacing_px), is_wide, axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.lattice.coefficients.shape[:2], len(self.axes)

    @property
    def is_affordable(self) -> bool:
        return math.prod(self.shape) * (3 * self.shape[1] * self.shape[2]) ** 2 <= MOST_WORK

    @property
    def is_rough(self) -> bool:
        return self.tier.order == 2

    @property
    def look(self) -> Array | None:
        """Its direction, if it has but one."""
        return self.axes[0] / np.linalg.norm(self.axes[0]) if len(self.axes) == 1 else None

    @property
    def usual_slope(self) -> float:
        return float(np.linalg.norm(self.axes[0]) * self.tier.kappa / self.tier.spacing_px)

    @property
    def is_steep(self) -> bool:
        return self.usual_slope > STEEP

    def places(self, points: Array) -> Array:
        return self.lattice.places(points[:, ::-1] if self.is_transposed else points)

    def precision(self) -> tuple[Array, float]:
        """As a band matrix, and the logarithm of its determinant."""
        return _precision(*self.shape, self.tier)

    def warp(self, unknowns: Array) -> Warp:
        coefficients = unknowns.reshape(self.shape) @ self.axes
        if self.is_transposed:
            return Warp(self.lattice.origin[::-1], self.tier.spacing_px, coefficients.swapaxes(0, 1).copy())
        return replace(self.lattice, coefficients=coefficients)

    def learnt(self, unknowns: Array, inverse: Array) -> Relief:
        """With the axes that would explain a posterior best (MacKay's rule). `inverse` is its covariance's band."""
        band, count = self.precision()[0], len(self.axes)
        fields = unknowns.reshape(-1, count)
        products = 2 * np.einsum("id,id->i", band, inverse) - band[:, 0] * inverse[:, 0]
        determined = np.sqrt(1 + np.maximum(len(fields) - products.reshape(-1, count).sum(axis=0), 0))
        roughness = fields.T @ (_operator(*self.shape[:2], self.tier) @ fields) + np.eye(count)
        variances, directions = np.linalg.eigh(self.axes.T @ (roughness / np.outer(determined, determined)) @ self.axes)
        most_px = WILDEST * self.tier.spacing_px / self.tier.kappa
        deviations = np.clip(np.sqrt(np.abs(variances[::-1])), [LEAST_PX, 1e-3], most_px)
        return replace(self, axes=(deviations[:, None] * directions.T[::-1])[:count])

    def stepped(self, box: Array, step: int) -> Relief | None:
        """So many tiers finer, if there is such a tier and it can be afforded."""
        index = TIERS.index(self.tier) + step
        relief = Relief.over(box, TIERS[index], self.axes).simplified() if 0 <= index < len(TIERS) else None
        if (
            relief
            and not relief.is_affordable
            and np.linalg.norm(relief.axes[-1]) < ONE_AXIS * np.linalg.norm(relief.axes[0])
        ):
            relief = replace(relief, axes=relief.axes[:1])
        return relief if relief and relief.is_affordable else None

    def simplified(self) -> Relief:
        sizes = np.linalg.norm(self.axes, axis=1)
        return replace(self, axes=self.axes[sizes >= min(ONE_AXIS * sizes[0], 1.5 * LEAST_PX)])


@lru_cache(32)
def _operator(rows: int, columns: int, tier: Tier) -> sparse.csr_array:
    """The precision of one field, scaled so that the spline has unit variance far from the rim."""

    def second_difference(count: int) -> sparse.sparray:
        steps = sparse.eye_array(count - 1, count, k=1) - sparse.eye_array(count - 1, count)
        return steps.T @ steps

    root = sparse.kronsum(second_difference(columns), second_difference(rows))
    root = sparse.csr_array(root + tier.kappa**2 * sparse.eye_array(rows * columns))
    return _variance(tier) * sparse.linalg.matrix_power(root, tier.order)


def _spectrum(down: Array, across: Array, tier: Tier) -> Array:
    return (tier.kappa**2 + 4 - 2 * np.cos(down)[:, None] - 2 * np.cos(across)) ** tier.order


def _variance(tier: Tier) -> float:
    angles = (np.arange(64) + 0.5) * np.pi / 64
    passed = ((2 + np.cos(angles)) / 3) ** 2
    return float((np.outer(passed, passed) / _spectrum(angles, angles, tier)).mean())


@lru_cache(8)
def _precision(rows: int, columns: int, count: int, tier: Tier) -> tuple[Array, float]:
    lower = sparse.tril(_operator(rows, columns, tier), format="coo")
    band = np.zeros((rows * columns, count, band_width(columns, count)))
    band[lower.col, :, (lower.row - lower.col) * count] = lower.data[:, None]
    eigenvalues = _spectrum(np.arange(rows) * np.pi / rows, np.arange(columns) * np.pi / columns, tier)
    return band.reshape(rows * columns * count, -1), count * float(np.log(_variance(tier) * eigenvalues).sum())
