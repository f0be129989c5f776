"""Which ground the radar cannot show by itself: that in layover, and that in shadow."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sar2map.pipeline.boxes import Box, corners
from sar2map.pipeline.nodes import at_pixels
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.solvers.compute import Array, kernel

LAYOVER, SHADOW, NO_HEIGHT = 1, 2, 4  # flags, which add up
MOST_CELLS = 2048  # along a side of the lattice on which scattered points are judged


@dataclass(frozen=True, eq=False)
class Swath:
    """The ground on a lattice whose rows run away from the radar. Its pixels are called cells."""

    terrain: Terrain
    origin: Array  # in level pixels
    axes: Array  # (2, 2) the step in level pixels from column to column, and from row to row
    box: Box
    lean: float  # cells that a metre of height moves a point by
    cell_m: float  # along a row

    @classmethod
    def over(cls, terrain: Terrain, levels: Array, step_px: float, with_layover: bool = True) -> Swath:
        """Around some level pixels, with all the ground that can shade them and, if asked, fall on them."""
        centre, sensor = levels.mean(axis=0), terrain.sensor
        lean = sensor.lean(centre[None], sensor.height_m)[0]
        away = -lean / np.linalg.norm(lean)
        axes, pixel_m = np.array([away, [-away[1], away[0]]]), np.linalg.norm(sensor.level.jacobian_m(centre) @ away)
        cotangent, along = float(np.linalg.norm(lean) * pixel_m), (levels - centre) @ axes.T
        cell_m = float(pixel_m * step_px)

        def spanning(range_m: tuple[float, float]) -> Swath:
            reach_m = np.ptp(range_m) * max(cotangent * with_layover, 1 / cotangent)
            margin = np.array([reach_m / pixel_m, 0]) + 2 * step_px
            low, size = along.min(axis=0) - margin, np.ptp(along, axis=0) + 2 * margin
            box = 0, 0, math.ceil(size[0] / step_px), math.ceil(size[1] / step_px)
            return cls(terrain, centre + low @ axes, axes * step_px, box, cotangent / cell_m, cell_m)

        widest = spanning(terrain.heights.range_m)
        return spanning(terrain.heights.range_within(terrain.places(widest.to_levels(corners(widest.box)))))

    def to_levels(self, cells: Array) -> Array:
        return self.origin + cells @ self.axes

    def to_cells(self, levels: Array) -> Array:
        return (levels - self.origin) @ np.linalg.inv(self.axes)

    @cached_property
    def places(self) -> Array:
        return at_pixels(lambda cells: self.terrain.places(self.to_levels(cells)), self.box)

    @cached_property
    def heights(self) -> Array:
        return self.terrain.heights.at(self.places)

    @cached_property
    def flags(self) -> Array:
        flags = _hidden(self.heights, self.lean, self.lean * self.cell_m**2)
        if self.terrain.heights.doubts is not None:
            flags[~self.terrain.heights.is_known(self.places)] |= NO_HEIGHT
        return flags

    def flags_at(self, cells: Array) -> Array:
        return _nearest(self.flags, np.ascontiguousarray(cells).reshape(-1, 2)).reshape(cells.shape[:-1])


def flags_of(terrain: Terrain, levels: Array, step_px: float) -> Array:
    """Of scattered level pixels."""
    if not len(levels):
        return np.empty(0, np.uint8)
    swath = Swath.over(terrain, levels, max(step_px, float(np.ptp(levels, axis=0).max()) / MOST_CELLS))
    return swath.flags_at(swath.to_cells(levels))


def flag_step_px(terrain: Terrain, least_px: float) -> float:
    """A step that follows the DEM's slopes, in level pixels."""
    return max(terrain.heights.post_m / 2 / float(np.linalg.norm(terrain.sensor.to_metres, 2)), least_px)


@kernel
def _hidden(heights: Array, lean: float, fall_m: float) -> Array:
    """A cell is in layover unless it appears beyond all nearer ones and before all further ones.

    It is in shadow if it lies under a ray that grazes a nearer one. Such a ray falls by `fall_m` from cell to cell.
    """
    flags = np.zeros(heights.shape, np.uint8)
    for row in range(heights.shape[0]):
        furthest, nearest, ray = -np.inf, np.inf, -np.inf
        for col in range(heights.shape[1]):
            shown = col - lean * heights[row, col]
            flags[row, col] = LAYOVER * (shown < furthest) + SHADOW * (heights[row, col] < ray)
            furthest, ray = max(furthest, shown), max(ray, heights[row, col]) - fall_m
        for col in range(heights.shape[1] - 1, -1, -1):
            shown = col - lean * heights[row, col]
            flags[row, col] |= LAYOVER * (shown > nearest)
            nearest = min(nearest, shown)
    return flags


@kernel
def _nearest(flags: Array, cells: Array) -> Array:
    found = np.full(len(cells), NO_HEIGHT, np.uint8)
    for n in range(len(cells)):
        if 0 <= cells[n, 0] < flags.shape[1] and 0 <= cells[n, 1] < flags.shape[0]:
            found[n] = flags[int(cells[n, 1]), int(cells[n, 0])]
    return found
