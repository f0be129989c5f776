"""Draws a landscape by the exact share of each pixel that a shape covers, and adds speckle."""

import math
from functools import lru_cache

import numba
import numpy as np
from scipy import special

from sar2map.data.distortion import Array, Distortion
from sar2map.data.landscape import Landscape, Paint

WATER_POWER = 0.04  # relative to an average field: the noise floor
CHORD_PX = 6.0  # a warp bends an edge this short by a hundredth of a pixel or so
SPECKLE_TAP = 0.27  # the weight of each neighbour: correlates adjacent pixels by 0.47, as oversampled products are
QUANTILES, NORMAL_RANGE = 2**14, 6.5  # the table from normal to gamma deviates


def backscatter(landscape: Landscape, distortion: Distortion, box: tuple[int, int, int, int]) -> Array:
    """The mean power of the pixels in `box` (left, top, right, bottom)."""
    left, top, right, bottom = box
    outline = np.stack(np.meshgrid(np.linspace(left, right, 17), np.linspace(top, bottom, 17)), -1).reshape(-1, 2)
    land = distortion.to_land(outline)
    margin = np.abs(distortion.waves.amplitudes).sum() * np.abs(distortion.linear).max() + 2
    reach = np.array([land.min(0) - margin, land.max(0) + margin])
    fields, smooth, bright = (
        _draw(layer.within(reach), distortion, box) for layer in (landscape.fields, landscape.smooth, landscape.bright)
    )
    return np.maximum(fields * (1 - smooth), WATER_POWER) + np.maximum(bright, 0)


def speckle(rng: np.random.Generator, shape: tuple[int, int], looks: float) -> Array:
    """Gamma-distributed factors of mean 1 and variance 1 / looks, correlated between neighbours."""
    normal = rng.standard_normal((shape[0] + 2, shape[1] + 2), np.float32)
    normal = normal[1:-1] + SPECKLE_TAP * (normal[:-2] + normal[2:])
    normal = normal[:, 1:-1] + SPECKLE_TAP * (normal[:, :-2] + normal[:, 2:])
    steps = normal * (QUANTILES / 2 / NORMAL_RANGE / (1 + 2 * SPECKLE_TAP**2)) + QUANTILES / 2
    return _gamma_table(looks).take(steps.astype(np.intp), mode="clip")


@lru_cache(maxsize=16)
def _gamma_table(looks: float) -> Array:
    normal = ((np.arange(QUANTILES) + 0.5) * 2 / QUANTILES - 1) * NORMAL_RANGE
    return (special.gammaincinv(looks, special.ndtr(normal)) / looks).astype(np.float32)


def _draw(layer: Paint, distortion: Distortion, box: tuple[int, int, int, int]) -> Array:
    starts = layer.quads.reshape(-1, 2)
    spans = np.roll(layer.quads, -1, 1).reshape(-1, 2) - starts
    counts = np.ones(len(starts), int)
    if distortion.waves.amplitudes.any():
        counts += (np.hypot(*spans.T) / CHORD_PX).astype(int)
    side = np.repeat(np.arange(len(starts)), counts)
    shares = (np.arange(len(side)) - (np.cumsum(counts) - counts)[side]) / counts[side]
    points = distortion.to_pixels(starts[side] + shares[:, None] * spans[side]) - box[:2]
    ring_starts = np.concatenate([[0], np.cumsum(counts)[3::4]])
    values = layer.values * np.sign(np.linalg.det(distortion.linear))
    return fill(points, ring_starts, values, box[3] - box[1], box[2] - box[0])


@numba.njit(cache=True, nogil=True)
def fill(points: Array, starts: Array, values: Array, height: int, width: int) -> Array:
    """Sum the rings' values, each weighted by the area of the pixel that it covers.

    Each edge adds its signed height to everything on its right, so a running sum along the rows gives the areas.
    """
    steps = np.zeros((height, width + 1))
    for ring in range(len(values)):
        for at in range(starts[ring], starts[ring + 1]):
            before = at - 1 if at > starts[ring] else starts[ring + 1] - 1
            x0, y0, x1, y1 = points[before, 0], points[before, 1], points[at, 0], points[at, 1]
            if y0 == y1:
                continue
            value, slope = values[ring] if y1 < y0 else -values[ring], (x1 - x0) / (y1 - y0)
            for row in range(max(math.floor(min(y0, y1)), 0), min(math.ceil(max(y0, y1)), height)):
                top, bottom = max(min(y0, y1), row), min(max(y0, y1), row + 1)
                one, other = x0 + (top - y0) * slope, x0 + (bottom - y0) * slope
                x, end = min(one, other), max(one, other) + 1e-7
                rate = value * (bottom - top) / (end - x)
                if x < 0:
                    steps[row, 0] += rate * (min(end, 0.0) - x)
                    x = 0.0
                while x < min(end, width):
                    column = int(x)
                    stop = min(column + 1.0, end)
                    beyond = (x + stop) / 2 - column
                    steps[row, column] += rate * (stop - x) * (1 - beyond)
                    steps[row, column + 1] += rate * (stop - x) * beyond
                    x = stop
    image = np.empty((height, width), np.float32)
    for row in range(height):
        total = 0.0
        for column in range(width):
            total += steps[row, column]
            image[row, column] = total
    return image
