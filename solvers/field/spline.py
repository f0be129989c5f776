"""Cubic B-splines on a square lattice."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from sar2map.solvers.compute import Array, helper, kernel

STEEPEST = 0.7  # a warp cannot fold while its slope stays below 1
MOST_SMOOTHINGS = 40  # what is still steep after so many is no relief, and is shrunk as a whole


@dataclass(frozen=True, eq=False)
class Warp:
    """A smooth displacement: a cubic B-spline on a square lattice, continued level beyond its rim."""

    origin: tuple[float, float]  # of the first coefficient
    spacing_px: float
    coefficients: Array  # (rows, columns, 2)

    @classmethod
    def over(cls, box: Array | tuple[float, ...], spacing_px: float, margin: int = 2) -> Warp:
        """No displacement, on a lattice centred on a box, with at least `margin` coefficients beyond it all round."""
        low, high = np.reshape(box, (2, 2))
        counts = np.floor((high - low) / spacing_px).astype(int) + 2 + 2 * margin
        x, y = (low + high - (counts - 1) * spacing_px) / 2
        return cls((float(x), float(y)), spacing_px, np.zeros((counts[1], counts[0], 2)))

    def __call__(self, points: Array) -> Array:
        return evaluate(self.coefficients, self.places(points))

    def places(self, points: Array) -> Array:
        """Points in steps of the lattice."""
        return (points - self.origin) / self.spacing_px

    @property
    def nodes(self) -> Array:
        """Where each coefficient lies, `(rows, columns, 2)`."""
        return self.origin + self.spacing_px * np.moveaxis(np.indices(self.coefficients.shape[:2])[::-1], 0, 2)

    def through(self, values: Array) -> Warp:
        """The spline on this lattice that takes `values` at its nodes."""
        for axis in (0, 1):
            values = ndimage.spline_filter1d(values, axis=axis, mode="nearest")
        return replace(self, coefficients=values)

    def unfolded(self, linear: Array) -> Warp:
        """Smoothed where, and only where, it is steep enough to fold the affine map whose linear part is given."""
        coefficients, back = self.coefficients.copy(), np.linalg.pinv(linear).T / self.spacing_px
        for _ in range(MOST_SMOOTHINGS):
            if not (steep := _slopes(coefficients @ back) > STEEPEST).any():
                return replace(self, coefficients=coefficients)
            steep = ndimage.binary_dilation(steep, np.ones((3, 3), bool))
            coefficients[steep] = ndimage.uniform_filter(coefficients, (3, 3, 1), mode="nearest")[steep]
        return replace(self, coefficients=coefficients * STEEPEST / max(_slopes(coefficients @ back).max(), STEEPEST))


def _slopes(coefficients: Array) -> Array:
    """The largest size of the spline's Jacobian at each node, and halfway from it to the next ones."""
    at_node, halfway = (
        np.array([[0, 8, 32, 8, 0], [0, -24, 0, 24, 0]]),
        np.array([[0, 1, 23, 23, 1], [0, -6, -30, 30, 6]]),
    )
    squares = np.zeros(coefficients.shape[:2])
    for down in (at_node, halfway):  # each holds the weights of the value and of the derivative, in 48ths
        level, rising = (ndimage.correlate1d(coefficients, each / 48, 0, mode="nearest") for each in down)
        for value, derivative in (at_node, halfway):
            parts = (
                ndimage.correlate1d(one, each / 48, 1, mode="nearest")
                for one, each in ((level, derivative), (rising, value))
            )
            squares = np.maximum(squares, sum((part * part).sum(axis=2) for part in parts))
    return np.sqrt(squares)


@helper
def spline_weights(t: float) -> tuple[float, float, float, float]:
    """The cubic B-spline's weights of the four coefficients around a point that is `t` past the second."""
    s = 1 - t
    return s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6


@kernel
def evaluate(coefficients: Array, places: Array) -> Array:
    """The splines `(rows, columns, k)` at `places`, as `(n, k)`. It is NaN where a place is not finite."""
    rows, columns, count = coefficients.shape
    values = np.zeros((len(places), count))
    for n in range(len(places)):
        if not abs(places[n, 0]) + abs(places[n, 1]) < np.inf:
            values[n] = np.nan
            continue
        x, y = min(max(places[n, 0], -2.0), columns + 1.0), min(max(places[n, 1], -2.0), rows + 1.0)
        left, top = math.floor(x), math.floor(y)
        across, down = spline_weights(x - left), spline_weights(y - top)
        for k in range(count):
            total = 0.0
            for j in range(4):
                row = min(max(top + j - 1, 0), rows - 1)
                for i in range(4):
                    total += across[i] * down[j] * coefficients[row, min(max(left + i - 1, 0), columns - 1), k]
            values[n, k] = total
    return values
