"""Symmetric band matrices over a lattice, stored by column: `band[i, d]` is the entry `d` rows below the diagonal.

The unknowns are the coefficients of one or two splines, ordered by row, column and spline. An observation reads their
sum, each times its gain, at one place. So it touches four runs of at most eight unknowns, a row of the lattice apart.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided
from scipy.linalg import lapack

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.field.spline import spline_weights
from sar2map.solvers.lanes import LANES, load, store

BLOCK = 32  # columns that are inverted at a time


class Stencils(NamedTuple):
    """The matrix A, whose rows are the observations."""

    places: Array  # (n, 2) in steps of the lattice
    gains: Array  # (n, splines)
    rows: int
    columns: int

    def accumulate(self, precisions: Array, values: Array, band: Array) -> Array:
        """Add A' diag(precisions) A to `band`, and return A' values."""
        sums = _in_lanes(np.zeros((len(band), values.shape[1])))
        _accumulate(*self, precisions, _in_lanes(values), band, sums, np.zeros((4, 2 * LANES)))
        return sums[:, : values.shape[1]]

    def read(self, vectors: Array, inverse: Array) -> tuple[Array, Array]:
        """A vectors, and the diagonal of A inverse A'."""
        wide = _in_lanes(vectors)
        values, variances = np.empty((len(self.places), wide.shape[1])), np.empty(len(self.places))
        _read(*self, wide, inverse, values, variances, np.zeros((4, 2 * LANES)))
        return values[:, : vectors.shape[1]], variances


def band_width(columns: int, splines: int) -> int:
    """It leaves room to read the last run as whole lanes."""
    return 3 * columns * splines + LANES


def factorise(band: Array) -> Array:
    """The Cholesky factor, stored likewise. `band` is overwritten."""
    return lapack.dpbtrf(band.T, lower=1, overwrite_ab=1)[0].T


def solve(factor: Array, vectors: Array) -> Array:
    return np.ascontiguousarray(lapack.dpbtrs(factor.T, vectors, lower=1)[0])


def invert(factor: Array) -> Array:
    """The entries of the inverse that lie within the band, from the Cholesky factor (Takahashi's recurrence)."""
    size, width = factor.shape
    wide = width + BLOCK
    padded, both = np.zeros((size, wide)), np.zeros((size, 2 * wide))  # the inverse is kept above the diagonal too
    padded[:, :width] = factor
    upper, inverse = _as_square(padded, 0), _as_square(both, wide)
    for first in reversed(range(0, size, BLOCK)):
        own, later = slice(first, first + BLOCK), slice(first + BLOCK, first + wide)
        back = lapack.dtrtri(upper[own, own])[0]
        gain = -back @ upper[own, later]
        inverse[own, later] = beside = gain @ inverse[later, later]
        block = back @ back.T + beside @ gain.T
        inverse[later, own], inverse[own, own] = beside.T, (block + block.T) / 2  # any asymmetry would grow without end
    return np.ascontiguousarray(both[:, wide : wide + width])


def _as_square(band: Array, diagonal: int) -> Array:
    """The transposed matrix as a view, which means something only within the band."""
    return as_strided(band[0, diagonal:], (len(band), len(band)), (band.strides[0] - band.itemsize, band.itemsize))


def _in_lanes(values: Array) -> Array:
    wide = np.zeros((len(values), math.ceil(values.shape[1] / LANES) * LANES))
    wide[:, : values.shape[1]] = values
    return wide


@helper
def _weigh(places: Array, gains: Array, n: int, rows: int, columns: int, weights: Array) -> int:
    """Put each run's weights at the start of its row, and return the first unknown."""
    x, y = min(max(places[n, 0], 1.0), columns - 2.001), min(max(places[n, 1], 1.0), rows - 2.001)
    left, top, splines = int(x), int(y), gains.shape[1]
    across, down = spline_weights(x - left), spline_weights(y - top)
    for i in range(4):
        for k in range(splines):
            weights[3, i * splines + k] = across[i] * gains[n, k]
    run = load(weights, 6 * LANES)
    for j in range(4):
        store(weights, 2 * LANES * j, down[j] * run)
    return ((top - 1) * columns + left - 1) * splines


@kernel
def _accumulate(
    places: Array, gains: Array, rows: int, columns: int, precisions: Array, values: Array, band: Array, sums: Array,
    weights: Array,
) -> None:  # fmt: skip
    stride, count = columns * gains.shape[1], values.shape[1]
    for n in range(len(places)):
        first = _weigh(places, gains, n, rows, columns, weights)
        for j in range(4):
            for i in range(4 * gains.shape[1]):
                unknown, weight = first + j * stride + i, weights[j, i]
                for k in range(0, count, LANES):
                    store(
                        sums,
                        unknown * count + k,
                        load(sums, unknown * count + k) + weight * load(values, n * count + k),
                    )
                for other in range(j, 4):
                    skipped = i if other == j else 0
                    at = unknown * band.shape[1] + (other - j) * stride + skipped - i
                    store(
                        band, at, load(band, at) + precisions[n] * weight * load(weights, 2 * LANES * other + skipped)
                    )


@kernel
def _read(
    places: Array, gains: Array, rows: int, columns: int, vectors: Array, inverse: Array, values: Array,
    variances: Array, weights: Array,
) -> None:  # fmt: skip
    stride, count = columns * gains.shape[1], values.shape[1]
    for n in range(len(places)):
        first = _weigh(places, gains, n, rows, columns, weights)
        zero = load(weights, LANES)
        for k in range(0, count, LANES):
            total = zero
            for j in range(4):
                for i in range(4 * gains.shape[1]):
                    total += weights[j, i] * load(vectors, (first + j * stride + i) * count + k)
            store(values, n * count + k, total)
        total, diagonal = zero, 0.0
        for j in range(4):
            for i in range(4 * gains.shape[1]):
                unknown, weight = first + j * stride + i, weights[j, i]
                at = unknown * inverse.shape[1]
                row = load(inverse, at) * load(weights, 2 * LANES * j + i)
                for other in range(j + 1, 4):
                    row += load(inverse, at + (other - j) * stride - i) * load(weights, 2 * LANES * other)
                total, diagonal = total + 2 * weight * row, diagonal + weight * weight * inverse[unknown, 0]
        variances[n] = -diagonal
        for lane in range(LANES):
            variances[n] += total[lane]
