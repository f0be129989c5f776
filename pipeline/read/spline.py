"""The thin-plate spline through ground control points, in a form that is quick to evaluate and to invert.

The spline is sampled on a lattice and split into an affine and a `Warp`: map = affine(pixel + warp(pixel)).
"""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
from scipy.spatial.distance import cdist

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.field.spline import Warp, spline_weights

TOLERANCE_PX = 0.03  # between lattice and spline at the control points, where the spline bends most sharply
MOST_TERMS = 1e8  # lattice nodes times control points: about a second of work
RIM_CELLS = 5  # the lattice's error at its rim shrinks almost fourfold with each cell
REACH_PX = 512  # control points this far outside the scene still shape the lattice, as the scene may truly lie there


def fit(pixels: Array, xy: Array, size: tuple[int, int]) -> tuple[Array, Warp]:
    """The 2 x 3 affine matrix and the warp, for a scene of this width and height."""
    return _fit(np.hstack([pixels, xy]).astype(float).tobytes(), (int(size[0]), int(size[1])))


@lru_cache(maxsize=4)
def _fit(table: bytes, size: tuple[int, int]) -> tuple[Array, Warp]:
    """A scene is opened again for every write, and a full frame's spline takes longer than a small output."""
    pixels, xy = np.hsplit(np.frombuffer(table).reshape(-1, 4).copy(), 2)
    low = np.clip(pixels.min(axis=0), -REACH_PX, 0)
    high = np.clip(pixels.max(axis=0), size, np.add(size, REACH_PX))
    spline = ThinPlate(pixels, xy)
    inside = ((pixels >= low) & (pixels <= high)).all(axis=1)
    area = float(np.prod(high - low))
    spacing_px = math.sqrt(area / max(len(pixels), 64)) / 2
    finest_px = math.sqrt(area * max(len(pixels), 256) / MOST_TERMS)
    while True:
        matrix, warp = _sample(spline, low, high, spacing_px)
        wanted = (xy[inside] - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T
        error_px = np.hypot(*(pixels[inside] + warp(pixels[inside]) - wanted).T).max(initial=0)
        if error_px <= TOLERANCE_PX or spacing_px <= finest_px:
            return matrix, warp
        spacing_px = max(0.85 * spacing_px * math.sqrt(TOLERANCE_PX / error_px), finest_px)  # error goes as spacing^2


class ThinPlate:
    """Through `values` `(n, k)` at `points` `(n, 2)`. Both axes share one scale, as they do in GDAL."""

    def __init__(self, points: Array, values: Array) -> None:
        self.origin, self.scale, self.mean = points.mean(axis=0), np.ptp(points, axis=0).max(), values.mean(axis=0)
        self.knots = (points - self.origin) / self.scale
        plane = np.column_stack([self.knots, np.ones(len(points))])
        system = np.block([[self._bending(self.knots), plane], [plane.T, np.zeros((3, 3))]])
        self.weights = np.linalg.solve(system, np.vstack([values - self.mean, np.zeros((3, values.shape[1]))]))

    def __call__(self, points: Array) -> Array:
        at = (points - self.origin) / self.scale
        return self._bending(at) @ self.weights[:-3] + at @ self.weights[-3:-1] + self.weights[-1] + self.mean

    def _bending(self, at: Array) -> Array:
        squared = cdist(at, self.knots, "sqeuclidean")
        return squared * np.log(squared + 1e-300)


def _sample(spline: ThinPlate, low: Array, high: Array, spacing_px: float) -> tuple[Array, Warp]:
    from scipy.ndimage import spline_filter1d

    counts = np.ceil((high - low) / spacing_px).astype(int)
    columns, rows = (low[k] + spacing_px * np.arange(-RIM_CELLS, counts[k] + RIM_CELLS + 1) for k in range(2))
    nodes = np.stack(np.meshgrid(columns, rows), axis=-1)
    values = np.array([spline(row) for row in nodes])
    design = np.column_stack([nodes.reshape(-1, 2), np.ones(nodes.size // 2)])
    matrix = np.linalg.lstsq(design, values.reshape(-1, 2))[0].T
    coefficients = (values - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T - nodes
    for axis in range(2):
        coefficients = spline_filter1d(coefficients, axis=axis, mode="nearest")
    return matrix, Warp((float(columns[0]), float(rows[0])), spacing_px, coefficients)


def unwarp(warp: Warp, points: Array) -> Array:
    """The pixels p for which p + warp(p) are these points. Slant range bends too much for a fixed-point iteration."""
    cells = np.ascontiguousarray((points - warp.origin) / warp.spacing_px)
    return _newton(warp.coefficients, 1 / warp.spacing_px, cells) * warp.spacing_px + warp.origin


@kernel
def _newton(coefficients: Array, scale: float, targets: Array) -> Array:
    found = np.full(targets.shape, np.nan)
    for k in range(len(targets)):
        x, y = targets[k, 0], targets[k, 1]
        if not abs(x + y) < np.inf:
            continue
        least, step_x, step_y = np.inf, 0.0, 0.0
        for _ in range(60):
            u, v, ux, uy, vx, vy = _value_and_slopes(coefficients, x, y)
            miss_x, miss_y = x + scale * u - targets[k, 0], y + scale * v - targets[k, 1]
            miss = abs(miss_x) + abs(miss_y)
            if not miss < least:  # overshot: go back halfway
                step_x, step_y = step_x / 2, step_y / 2
                x, y = x + step_x, y + step_y
                continue
            a, b, c, d = 1 + scale * ux, scale * uy, scale * vx, 1 + scale * vy
            determinant = max(a * d - b * c, 0.01)
            step_x, step_y = (d * miss_x - b * miss_y) / determinant, (a * miss_y - c * miss_x) / determinant
            x, y, least = x - step_x, y - step_y, miss
            if miss < 1e-4 * scale:  # the step just taken squares what was left
                break
        found[k, 0], found[k, 1] = x, y
    return found


@kernel
def _value_and_slopes(coefficients: Array, x: float, y: float) -> tuple[float, float, float, float, float, float]:
    rows, columns = coefficients.shape[:2]
    x, y = min(max(x, -2.0), columns + 1.0), min(max(y, -2.0), rows + 1.0)
    left, top = math.floor(x), math.floor(y)
    across, down = spline_weights(x - left), spline_weights(y - top)
    across_slopes, down_slopes = _slope_weights(x - left), _slope_weights(y - top)
    u = v = ux = uy = vx = vy = 0.0
    for j in range(4):
        row = min(max(top + j - 1, 0), rows - 1)
        for i in range(4):
            column = min(max(left + i - 1, 0), columns - 1)
            cu, cv = coefficients[row, column, 0], coefficients[row, column, 1]
            weight, per_x, per_y = across[i] * down[j], across_slopes[i] * down[j], across[i] * down_slopes[j]
            u, ux, uy = u + weight * cu, ux + per_x * cu, uy + per_y * cu
            v, vx, vy = v + weight * cv, vx + per_x * cv, vy + per_y * cv
    return u, v, ux, uy, vx, vy


@kernel
def _slope_weights(t: float) -> tuple[float, float, float, float]:
    s = 1 - t
    return -s * s / 2, t * (1.5 * t - 2), s * (2 - 1.5 * s), t * t / 2
