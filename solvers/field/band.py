"""Symmetric band matrices over a lattice, stored by column: `band[i, d]` is the entry `d` rows below the diagonal.

A *stencil* says how one observation reads the unknowns: the first of those that it touches, and its weight on each.
They lie at `first + steps`.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.field.spline import spline_weights


class Stencils(NamedTuple):
    first: Array  # (n,)
    steps: Array  # (m,) rising
    weights: Array  # (n, m)

    @classmethod
    def of(cls, places: Array, gains: Array, shape: tuple[int, ...]) -> Stencils:
        """Each reads the sum of k splines, times its `gains` `(n, k)`. Unknowns are ordered by row, column, spline."""
        count = gains.shape[1]
        steps = ((np.arange(4)[:, None] * shape[1] + np.arange(4)).reshape(-1, 1) * count + np.arange(count)).ravel()
        first, weights = _stencils(np.ascontiguousarray(places), np.ascontiguousarray(gains), *shape[:2])
        return cls(first, steps, weights)


def factorise(band: Array) -> Array:
    """The Cholesky factor, stored likewise. `band` is overwritten."""
    return lapack.dpbtrf(band.T, lower=1, overwrite_ab=1)[0].T


def solve(factor: Array, vectors: Array) -> Array:
    return np.ascontiguousarray(lapack.dpbtrs(factor.T, vectors, lower=1)[0])


@kernel
def _stencils(places: Array, gains: Array, rows: int, columns: int) -> tuple[Array, Array]:
    count = gains.shape[1]
    first, weights = np.empty(len(places), np.int64), np.empty((len(places), 16 * count))
    for n in range(len(places)):
        x, y = min(max(places[n, 0], 1.0), columns - 2.001), min(max(places[n, 1], 1.0), rows - 2.001)
        left, top = math.floor(x), math.floor(y)
        across, down = spline_weights(x - left), spline_weights(y - top)
        first[n] = ((top - 1) * columns + left - 1) * count
        for j in range(4):
            for i in range(4):
                for k in range(count):
                    weights[n, (4 * j + i) * count + k] = across[i] * down[j] * gains[n, k]
    return first, weights


@kernel
def accumulate(first: Array, steps: Array, weights: Array, precisions: Array, values: Array, band: Array) -> Array:
    """Add A' diag(precisions) A to `band`, and return A' values, where A is the matrix of the stencils."""
    sums = np.zeros((len(band), values.shape[1]))
    for n in range(len(first)):
        for a in range(len(steps)):
            at = np.uint64(first[n] + steps[a])
            for k in range(values.shape[1]):
                sums[at, k] += weights[n, a] * values[n, k]
            scaled = precisions[n] * weights[n, a]
            for b in range(a, len(steps) if scaled else a):
                band[at, np.uint64(steps[b] - steps[a])] += scaled * weights[n, b]
    return sums


@kernel
def read(first: Array, steps: Array, weights: Array, vectors: Array, inverse: Array) -> tuple[Array, Array]:
    """A vectors, and the diagonal of A inverse A'."""
    values, variances = np.zeros((len(first), vectors.shape[1])), np.zeros(len(first))
    for n in range(len(first)):
        for a in range(len(steps)):
            at = np.uint64(first[n] + steps[a])
            for k in range(vectors.shape[1]):
                values[n, k] += weights[n, a] * vectors[at, k]
            total = weights[n, a] * inverse[at, 0] / 2
            for b in range(a + 1, len(steps)):
                total += weights[n, b] * inverse[at, np.uint64(steps[b] - steps[a])]
            variances[n] += 2 * weights[n, a] * total
    return values, variances


@kernel
def invert(factor: Array) -> Array:
    """The entries of the inverse that lie within the band, from the Cholesky factor (Takahashi's recurrence)."""
    size, width = factor.shape
    inverse, sums = np.zeros((size, width)), np.empty(width)
    for i in range(size - 1, -1, -1):
        reach = min(width, size - i)
        sums[:] = 0
        for k in range(1, reach):  # a symmetric product, which reads each stored column once
            column, below, own, total = inverse[i + k, 1:], factor[i, k + 1 :], factor[i, k], 0.0
            later = sums[k + 1 :]
            for d in range(reach - k - 1):
                total += column[d] * below[d]
                later[d] += column[d] * own
            sums[k] += total + inverse[i + k, 0] * own
        total = 1 / factor[i, 0]
        for k in range(1, reach):
            inverse[i, k] = -sums[k] / factor[i, 0]
            total -= factor[i, k] * inverse[i, k]
        inverse[i, 0] = total / factor[i, 0]
    return inverse
