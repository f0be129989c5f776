"""The thin-plate spline through ground control points, in a form that is quick to evaluate and to invert.

The spline is sampled on a lattice and split into an affine and a `Warp`: map = affine(pixel + warp(pixel)).
"""

import math
from functools import lru_cache

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.field.spline import Warp, spline_weights

TOLERANCE_PX = 0.03  # between lattice and spline at the control points, where the spline bends most sharply
MOST_TERMS = 1e8  # lattice nodes times control points: about a second of work
RIM_CELLS = 5  # the lattice's error at its rim shrinks almost fourfold with each cell
NUDGE = 1e-5  # of a cell, over which a slope is taken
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
        from scipy.spatial.distance import cdist

        squared = cdist(at, self.knots, "sqeuclidean")
        return squared * np.log(squared + 1e-300)


def _sample(spline: ThinPlate, low: Array, high: Array, spacing_px: float) -> tuple[Array, Warp]:
    """A stored result is fitted again when it is loaded, so another lattice would move it a little."""
    columns, rows = np.ceil((high - low) / spacing_px).astype(int) + 2 * RIM_CELLS + 1
    lattice = Warp(tuple((low - spacing_px * RIM_CELLS).tolist()), spacing_px, np.zeros((rows, columns, 2)))
    nodes, values = lattice.nodes, np.array([spline(row) for row in lattice.nodes])
    design = np.column_stack([nodes.reshape(-1, 2), np.ones(nodes.size // 2)])
    matrix = np.linalg.lstsq(design, values.reshape(-1, 2))[0].T
    return matrix, lattice.through((values - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T - nodes)


def unwarp(warp: Warp, points: Array) -> Array:
    """The pixels p for which p + warp(p) are these points. Slant range bends too much for a fixed-point iteration."""
    cells, moves = (np.ascontiguousarray(each).view(complex) for each in (warp.places(points), warp.coefficients))
    found = np.full(cells.shape, complex(np.nan, np.nan))
    _newton(moves[..., 0], 1 / warp.spacing_px, cells[:, 0], np.flatnonzero(np.isfinite(cells)), found[:, 0])
    return found.view(float) * warp.spacing_px + warp.origin


@kernel
def _newton(moves: Array, scale: float, targets: Array, finite: Array, found: Array) -> None:
    """Points are complex numbers."""
    for k in finite:
        at, step, least = targets[k], 0j, np.inf
        for _ in range(60):
            move, per_x, per_y = _value_and_slopes(moves, at.real, at.imag)
            miss, across, down = at + scale * move - targets[k], 1 + scale * per_x, 1j + scale * per_y
            size = abs(miss.real) + abs(miss.imag)
            if not size < least:  # overshot: go back halfway
                at, step = at + step / 2, step / 2
                continue
            step = complex((miss.conjugate() * down).imag, (across.conjugate() * miss).imag)
            step *= 1 / max((across.conjugate() * down).imag, 0.01)
            at, least = at - step, size
            if size < 1e-4 * scale:  # the step just taken squares what was left
                break
        found[k] = at


@helper
def _value_and_slopes(moves: Array, x: float, y: float) -> tuple[complex, complex, complex]:
    x, y = min(max(x, -2.0), moves.shape[1] + 1.0), min(max(y, -2.0), moves.shape[0] + 1.0)
    left, top = math.floor(x), math.floor(y)
    across, down = spline_weights(x - left), spline_weights(y - top)
    further, lower = spline_weights(x - left + NUDGE), spline_weights(y - top + NUDGE)
    here = right = below = 0j
    for j in range(4):
        for i in range(4):
            move = moves[min(max(top + j - 1, 0), moves.shape[0] - 1), min(max(left + i - 1, 0), moves.shape[1] - 1)]
            here += across[i] * down[j] * move
            right, below = right + further[i] * down[j] * move, below + across[i] * lower[j] * move
    return here, (right - here) * (1 / NUDGE), (below - here) * (1 / NUDGE)
