"""The posterior of a displacement, given Gaussian observations of it across lines."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.field import band
from sar2map.solvers.field.relief import Relief
from sar2map.solvers.field.spline import Warp
from sar2map.solvers.field.trend import Terms, Trend


class Sites(NamedTuple):
    """The log likelihood of moving each point by t along its normal is `pull * t - precision * t^2 / 2`."""

    points: Array  # (n, 2)
    normals: Array  # (n, 2)
    precisions: Array  # (n,)
    pulls: Array  # (n,)


@dataclass(frozen=True, eq=False)
class Posterior:
    trend: Trend
    terms: Terms
    log_evidence: float  # of the sites
    relief: Relief | None = None
    # Given the trend's terms, the relief's unknowns have the mean `solved @ (-terms, 1)`.
    solved: Array | None = None
    inverse: Array | None = None  # and this band of their covariance

    @classmethod
    def of(cls, sites: Sites, trend: Trend, relief: Relief | None = None, design: Array | None = None) -> Posterior:
        """The trend's `design` at the sites may be given, if it is at hand."""
        design = trend.design(sites.points, sites.normals) if design is None else design
        weighted = np.column_stack([design * sites.precisions[:, None], sites.pulls])
        system = design.T @ weighted
        if relief is None:
            terms = trend.posterior(system[:, :-1], system[:, -1])
            return cls(trend, terms, terms.log_evidence)
        prior, log_determinant = relief.precision()
        matrix = prior.copy()
        coupling = _stencils(relief, sites.points, sites.normals).accumulate(sites.precisions, weighted, matrix)
        factor = band.factorise(matrix)
        solved = band.solve(factor, coupling)
        explained = coupling.T @ solved
        system -= explained[:-1]
        terms = trend.posterior(system[:, :-1], system[:, -1])
        log_evidence = terms.log_evidence + (explained[-1, -1] + log_determinant) / 2 - np.log(factor[:, 0]).sum()
        return cls(trend, terms, float(log_evidence), relief, solved, band.invert(factor))

    def along(self, points: Array, directions: Array, design: Array | None = None) -> tuple[Array, Array]:
        """The mean and the variance of each point's displacement along its direction."""
        design = self.trend.design(points, directions) if design is None else design
        means = variances = np.zeros(len(points))
        if self.relief:
            assert self.solved is not None and self.inverse is not None
            values, variances = _stencils(self.relief, points, directions).read(self.solved, self.inverse)
            design, means = design - values[:, :-1], values[:, -1]
        spread = np.einsum("nk,nk->n", design @ self.terms.covariance, design)
        return means + design @ self.terms.mean, variances + spread

    def moves(self, points: Array) -> Array:
        """The estimate of each point's displacement, `(n, 2)`."""
        ways = (np.broadcast_to(way, points.shape) for way in np.eye(2))
        moves = np.column_stack([self.trend.design(points, way) @ self.terms.estimate for way in ways])
        return moves + self.warp(points) if self.warp else moves

    def at(self, points: Array) -> tuple[Array, Array]:
        """The mean `(n, 2)` and the covariance `(n, 2, 2)`, with the relief that is too fine for its lattice."""
        (x, xx), (y, yy), (_, both) = (
            self.along(points, np.broadcast_to(way, points.shape)) for way in np.array([[1.0, 0], [0, 1], [1, 1]])
        )
        xy = (both - xx - yy) / 2
        return np.column_stack([x, y]), np.stack([xx, xy, xy, yy], axis=1).reshape(-1, 2, 2) + self.unresolved

    @property
    def unresolved(self) -> Array:
        """The covariance `(2, 2)` of the relief between its nodes."""
        return (
            self.relief.tier.unresolved**2 * self.relief.axes.T @ self.relief.axes if self.relief else np.zeros((2, 2))
        )

    def unknowns(self, terms: Array) -> Array:
        assert self.solved is not None
        return self.solved @ np.append(-terms, 1)

    @cached_property
    def warp(self) -> Warp | None:
        """What the relief adds to the trend's estimate."""
        return self.relief.warp(self.unknowns(self.terms.estimate)) if self.relief else None


def _stencils(relief: Relief, points: Array, directions: Array) -> band.Stencils:
    return band.Stencils(np.ascontiguousarray(relief.places(points)), directions @ relief.axes.T, *relief.shape[:2])
