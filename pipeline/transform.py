"""The correction of a scene's georeferencing.

Everywhere in sar2map a pixel position is (column, row), and (0, 0) is the top-left corner of the top-left pixel.
A `Transform` takes a pixel of the scene to the pixel whose old georeferencing is where it truly lies.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sar2map.solvers.compute import Array, kernel

WARPS = ("spline", "polynomial")  # the spline comes first, as it is the safer away from the matches
MODELS = ("shift", "similarity", "affine", *WARPS)


@dataclass(frozen=True, eq=False)
class Warp:
    """A smooth displacement: a cubic B-spline on a square lattice, continued level beyond its rim."""

    origin: tuple[float, float]  # of the first coefficient
    spacing_px: float
    coefficients: Array  # (rows, columns, 2)

    def __call__(self, points: Array) -> Array:
        return _spline(self.coefficients, (points - self.origin) / self.spacing_px)


@dataclass(frozen=True, eq=False)
class Transform:
    """An affine map, plus a warp for the non-rigid models. Points are arrays of any shape that ends in 2.

    >>> Transform("shift", np.array([[1.0, 0, 3], [0, 1, -2]])).inverse(np.array([3.0, 3.0]))
    array([0., 5.])
    """

    model: str = "shift"
    matrix: Array = field(default_factory=lambda: np.eye(2, 3))
    warp: Warp | None = None

    def __call__(self, points: Array) -> Array:
        flat = np.asarray(points, float).reshape(-1, 2)
        moved = flat @ self.matrix[:, :2].T + self.matrix[:, 2]
        return (moved + self.warp(flat) if self.warp else moved).reshape(np.shape(points))

    def inverse(self, points: Array, tolerance_px: float = 1e-4) -> Array:
        """A fitted warp's slope stays below 1, so it never folds and this fixed-point iteration converges."""
        back = np.linalg.inv(self.matrix[:, :2]).T
        flat = straight = (np.asarray(points, float).reshape(-1, 2) - self.matrix[:, 2]) @ back
        for _ in range(100 if self.warp else 0):
            assert self.warp
            flat, before = straight - self.warp(flat) @ back, flat
            if not (np.abs(flat - before) > tolerance_px).any():
                break
        return flat.reshape(np.shape(points))

    def to_json(self) -> dict[str, Any]:
        warp = self.warp and {
            "origin": list(self.warp.origin),
            "spacing_px": self.warp.spacing_px,
            "coefficients": self.warp.coefficients.tolist(),
        }
        return {"model": self.model, "matrix": self.matrix.tolist(), "warp": warp}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Transform:
        warp = stored["warp"]
        if warp is not None:
            warp = Warp(tuple(warp["origin"]), warp["spacing_px"], np.array(warp["coefficients"], float))
        return cls(stored["model"], np.array(stored["matrix"], float).reshape(2, 3), warp)


@kernel
def spline_weights(t: float) -> tuple[float, float, float, float]:
    """The cubic B-spline's weights of the four coefficients around a point that is `t` past the second."""
    s = 1 - t
    return s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6


@kernel
def _spline(coefficients: Array, points: Array) -> Array:
    rows, columns = coefficients.shape[:2]
    values = np.full((len(points), 2), np.nan)
    for k in range(len(points)):
        if not abs(points[k, 0]) + abs(points[k, 1]) < np.inf:
            continue
        x, y = min(max(points[k, 0], -2.0), columns + 1.0), min(max(points[k, 1], -2.0), rows + 1.0)
        left, top = math.floor(x), math.floor(y)
        across, down = spline_weights(x - left), spline_weights(y - top)
        dx = dy = 0.0
        for j in range(4):
            row = min(max(top + j - 1, 0), rows - 1)
            for i in range(4):
                column = min(max(left + i - 1, 0), columns - 1)
                dx += across[i] * down[j] * coefficients[row, column, 0]
                dy += across[i] * down[j] * coefficients[row, column, 1]
        values[k, 0], values[k, 1] = dx, dy
    return values
