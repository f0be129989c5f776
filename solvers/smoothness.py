"""What "smoothly varying" means for a displacement: a Gaussian process, as a small set of fields."""

from __future__ import annotations

import math

import numpy as np

from sar2map.solvers.compute import Array, kernel

RELIEF_PX = 150.0  # the correlation length of a terrain warp
LEFT_OVER = 0.004  # the share of the variance that the fields may leave unexplained
MOST_SQUARES = 120  # of one correlation length each; the cost of fitting grows with the cube of their number


def count_squares(points: Array) -> int:
    """How many unit squares the points occupy: about half the number of fields that they need."""
    return len(np.unique((points - points.min(axis=0)) // 1 @ [1, 1 << 20]))


@kernel
def smooth_fields(points: Array, exact: Array) -> Array:
    """Fields `(points, k)` whose sum, with standard normal weights, has covariance exp(-distance^2 / 2).

    They are a pivoted Cholesky factor, accurate at the points marked `exact`, and die away beyond those.
    """
    factor, left = np.zeros((exact.sum(), len(points))), np.ones(len(points))
    for rank in range(len(factor)):
        pivot = np.argmax(left * exact)
        if left[pivot] < LEFT_OVER:
            return factor[:rank].T.copy()
        column = factor[rank]
        for n in range(len(points)):
            column[n] = math.exp(-((points[n, 0] - points[pivot, 0]) ** 2 + (points[n, 1] - points[pivot, 1]) ** 2) / 2)
        for earlier in range(rank):
            other, share = factor[earlier], factor[earlier, pivot]
            for n in range(len(points)):
                column[n] -= share * other[n]
        scale = 1 / math.sqrt(left[pivot])
        for n in range(len(points)):
            column[n] *= scale
            left[n] -= column[n] ** 2
    return factor.T.copy()
