"""Mountains, and how a side-looking radar shows them: leaning towards it, bright where they face it, with shadows."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np
from scipy import fft, ndimage

from sar2map.data.distortion import Array
from sar2map.data.drawing import WATER_POWER

POSTS = 1024  # each way, after which the relief repeats
POST_PX = 3.0  # as a DEM of 30 m is to Sentinel-1
WIDEST_PX, FINEST_PX = 600.0, 3.0  # the wavelength of the main valleys, and the deviation that rounds the crests
FALL = 2.0  # amplitudes go as this power of the wavelength, which gives every scale about the same slope
SAMPLES = 2  # of the ground, each way, to a pixel
STEP_PX = 0.5  # along a line of equal range, in the search for the ground


@dataclass(frozen=True, eq=False)
class Mountains:
    """Heights are in pixel widths about their mean, which does not move, and are bilinear between the posts."""

    posts: Array  # the first lies at the origin
    toward: Array  # the unit vector to the radar
    cotangent: float  # of the incidence

    @classmethod
    def random(
        cls, rng: np.random.Generator, deviation_px: float, azimuth_deg: float, incidence_deg: float
    ) -> Mountains:
        """With a deviation of 30 px its slopes are those of the Alps. The beam's azimuth is clockwise from up."""
        frequencies = np.hypot(fft.fftfreq(POSTS, POST_PX)[:, None], fft.rfftfreq(POSTS, POST_PX))
        gains = np.hypot(frequencies, 1 / WIDEST_PX) ** -FALL * np.exp(-2 * (np.pi * FINEST_PX * frequencies) ** 2)
        posts = fft.irfft2(fft.rfft2(rng.standard_normal((POSTS, POSTS))) * gains)
        azimuth = math.radians(azimuth_deg)
        toward = np.array([-math.sin(azimuth), math.cos(azimuth)])
        return cls(
            (posts - posts.mean()) * deviation_px / posts.std(), toward, 1 / math.tan(math.radians(incidence_deg))
        )

    @cached_property
    def reach_px(self) -> float:
        """The furthest that a point moves."""
        return float(np.abs(self.posts).max()) * self.cotangent + 1

    def height_px(self, land: Array) -> Array:
        return ndimage.map_coordinates(self.posts, np.moveaxis(land, -1, 0)[::-1] / POST_PX, order=1, mode="grid-wrap")

    def shown_at(self, land: Array) -> Array:
        return land + (self.cotangent * self.height_px(land))[..., None] * self.toward

    def source_of(self, shown: Array) -> Array:
        """The inverse, for points `(n, 2)`; NaN in layover."""
        steps = np.arange(-self.reach_px, self.reach_px + STEP_PX, STEP_PX)
        misses = steps + self.cotangent * self.height_px(shown[:, None] + steps[:, None] * self.toward)
        crossings = np.diff(misses > 0, axis=1)
        low = steps[crossings.argmax(axis=1)]
        for step in STEP_PX * 0.5 ** np.arange(1, 30):
            low += step * (low + step + self.cotangent * self.height_px(shown + np.outer(low + step, self.toward)) < 0)
        return np.where(crossings.sum(axis=1, keepdims=True) == 1, shown + np.outer(low, self.toward), np.nan)

    def drape(self, flat: Callable[[tuple[int, int, int, int]], Array], box: tuple[int, int, int, int]) -> Array:
        """The power that is shown in a box. `flat` gives that of a box of the land, as if it were level."""
        corners = np.array([box[:2], (box[2], box[1]), box[2:], (box[0], box[3])]) - np.array(box[:2])
        axes = np.array([-self.toward, [self.toward[1], -self.toward[0]]])
        margin = np.array([self.reach_px * (1 + self.cotangent**-2), 0]) + 2  # for what falls on it, and shades that
        low, high = (corners @ axes.T).min(axis=0) - margin, (corners @ axes.T).max(axis=0) + margin
        ends = np.array([low, (low[0], high[1]), high, (high[0], low[1])]) @ axes + box[:2]
        left, top, right, bottom = map(int, (*np.floor(ends.min(axis=0) - 2), *np.ceil(ends.max(axis=0) + 2)))
        power, counts = flat((left, top, right, bottom)), np.ceil(SAMPLES * (high - low)).astype(int)
        shown = _drape(
            self.posts, self.cotangent, power, left, top, ends[0], axes / SAMPLES, counts[0], counts[1], *box
        )
        return np.maximum(shown, WATER_POWER)


@numba.njit(cache=True, nogil=True)
def _between(grid: Array, x: float, y: float) -> float:
    left, top = math.floor(x), math.floor(y)
    u, v, (rows, columns) = x - left, y - top, grid.shape
    left, top = left % columns, top % rows
    right, bottom = left + 1 if left + 1 < columns else 0, top + 1 if top + 1 < rows else 0
    upper = grid[top, left] * (1 - u) + grid[top, right] * u
    return upper * (1 - v) + (grid[bottom, left] * (1 - u) + grid[bottom, right] * u) * v


@numba.njit(cache=True, nogil=True)
def _drape(
    posts: Array, cotangent: float, power: Array, power_left: int, power_top: int, start: Array, axes: Array,
    steps: int, rays: int, left: int, top: int, right: int, bottom: int,
) -> Array:  # fmt: skip
    """Walk away from the radar. Each step returns as much as it takes out of the beam that is still unblocked."""
    total, fall = np.zeros((bottom - top + 2, right - left + 2), np.float32), cotangent / SAMPLES
    for ray in range(rays):
        lit = before = _between(posts, (start[0] + ray * axes[1, 0]) / POST_PX, (start[1] + ray * axes[1, 1]) / POST_PX)
        for step in range(1, steps):
            x, y = start[0] + ray * axes[1, 0] + step * axes[0, 0], start[1] + ray * axes[1, 1] + step * axes[0, 1]
            height = _between(posts, x / POST_PX, y / POST_PX)
            back = 0.5 + SAMPLES * cotangent * (height + before) / 2
            share, lit, before = (height - lit) / fall + 1, max(height, lit - fall), height
            column, row = x - back * axes[0, 0] - left + 0.5, y - back * axes[0, 1] - top + 0.5
            if share > 0 and 0 <= column < right - left + 1 and 0 <= row < bottom - top + 1:
                at_x, at_y = x - axes[0, 0] / 2 - power_left - 0.5, y - axes[0, 1] / 2 - power_top - 0.5
                amount, i, j = share * _between(power, at_x, at_y) / SAMPLES**2, int(column), int(row)
                u, v = column - i, row - j
                total[j, i] += amount * (1 - u) * (1 - v)
                total[j, i + 1] += amount * u * (1 - v)
                total[j + 1, i] += amount * (1 - u) * v
                total[j + 1, i + 1] += amount * u * v
    return total[1:-1, 1:-1]
