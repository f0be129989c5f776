"""A georeferencing that knows the height of the ground."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.nodes import Mapping, close_nodes, row_of_nodes
from sar2map.pipeline.read.crs import Operation, operation
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.terrain.heights import Heights, bilinear
from sar2map.pipeline.terrain.sensor import Sensor
from sar2map.solvers.compute import Array, helper, kernel

STEP_POSTS = 0.4  # the finest step in the search for the ground that a pixel shows
STEEPEST = 4.0  # far above or below the ground the search strides, as if no slope were steeper than this
BISECTIONS = 24
LEVELS = np.array([0.067, 0.5, 0.933])  # the shares of a range of heights at which a parabola best stands for a curve


class Sighting(NamedTuple):
    """The ground that some pixels show. In layover each shows several places."""

    height_m: Array  # of the place that continues the ground at the nearer rim of the layover
    stretch: Array  # there: a step along the look in the image, over the same step on the ground; 1 where it is flat
    lowest_m: Array
    highest_m: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class Terrain(Georeferencing):
    """`to_pixels` is exact everywhere. In layover, `to_map` gives one of the places that a pixel shows."""

    sensor: Sensor
    heights: Heights = field(repr=False)

    @classmethod
    def of(cls, sensor: Sensor, heights: Heights) -> Terrain:
        return cls(sensor.level.crs, sensor.level.matrix, sensor=sensor, heights=heights)

    @property
    def affine(self) -> None:
        return None

    def to_pixels(self, xy: Array) -> Array:
        flat = np.asarray(xy, float).reshape(-1, 2)
        return self.sensor.project(self.sensor.level.to_pixels(flat), self.height_m(flat)).reshape(np.shape(xy))

    def height_m(self, xy: Array) -> Array:
        return self.heights.at(self.heights.grid.to_pixels(self.to_dem.backward(xy)))

    def to_map(self, pixels: Array) -> Array:
        levels = self.levels_of(np.asarray(pixels, float).reshape(-1, 2))
        return self.sensor.level.to_map(levels).reshape(np.shape(pixels))

    def jacobian_m(self, pixel: Any) -> Array:
        """As on flat ground."""
        points = np.asarray(pixel, float).reshape(2) + np.array([[0, 0], [1, 0], [0, 1]])
        first = self.sensor.to_level(points[:1], self.sensor.height_m)
        here, *steps = self.sensor.smooth(first + points - points[0], self.sensor.height_m)
        return self.sensor.level.jacobian_m(first) @ np.linalg.inv(np.column_stack(steps - here))

    def places(self, levels: Array) -> Array:
        """Of level pixels `(n, 2)`, in the DEM."""
        return self.heights.grid.to_pixels(self.to_dem.backward(self.sensor.level.to_map(levels)))

    def heights_at(self, levels: Array) -> Array:
        return self.heights.at(self.places(levels))

    def is_known(self, levels: Array) -> Array:
        return self.heights.is_known(self.places(levels))

    def pixels_of(self, levels: Array) -> Array:
        return self.sensor.project(levels, self.heights_at(levels))

    def levels_of(self, pixels: Array) -> Array:
        return self.sensor.to_level(pixels, self.sighting(pixels).height_m)

    def sighting(self, pixels: Array) -> Sighting:
        low, high = self.heights.range_m
        paths = [self.places(self.sensor.to_level(pixels, low + share * (high - low))) for share in LEVELS]
        found = Sighting(*_march(self.heights.posts, _parabola(np.array(paths)), low, high))
        # Where the level georeferencing bends, a path is no parabola. One step of Newton's mends that.
        misses = self.heights_at(self.sensor.to_level(pixels, found.height_m)) - found.height_m
        return found._replace(height_m=found.height_m + np.where(found.stretch > 0.1, misses / found.stretch, 0))

    def levels_under(self, box: Any) -> Array:
        """Level pixels that span all the ground which a box of pixels can show."""
        widest = self.sensor.levels_between(box, self.heights.range_m)
        return self.sensor.levels_between(box, self.heights.range_within(self.places(widest)))

    def draped(self, to_levels: Mapping, box: Box, heights: Array | None = None) -> Array:
        """`to_pixels` for all the centres `(rows, columns, 2)` of a box of some grid, and many times quicker.

        `to_levels` takes that grid's pixels to level ones. `heights`, one for each, stand in for the DEM's.
        """
        low, high = self.heights.range_m

        def exactly(points: Array) -> Array:
            levels = to_levels(points)
            path = _parabola(np.array([self.sensor.smooth(levels, low + share * (high - low)) for share in LEVELS]))
            return np.hstack([self.places(levels), *path])

        given = np.empty((0, 0)) if heights is None else heights
        shape = box[3] - box[1], box[2] - box[0]
        pixels = _drape(*close_nodes(exactly, box), *shape, self.heights.posts, given, low, high)
        return self.sensor.bands.move(pixels) if self.sensor.bands else pixels

    def to_json(self) -> dict[str, Any]:
        """Without the heights, which are stored beside the record."""
        heights = {"grid": self.heights.grid.to_json(), "fingerprint": self.heights.fingerprint}
        return {"crs": self.crs.to_wkt(), "sensor": self.sensor.to_json(), "heights": heights}

    @cached_property
    def to_dem(self) -> Operation:
        return operation(self.heights.grid.crs, self.crs, self.sensor.level.to_map(self.sensor.centre))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "to_dem"}


def _parabola(values: Array) -> Array:
    """Its three terms, in rising powers of the share of the range of heights, through values at `LEVELS`."""
    return np.tensordot(np.linalg.inv(np.vander(LEVELS, increasing=True)), values, 1)


@helper
def _clearance(posts: Array, paths: Array, n: int, share: float, low: float, high: float) -> float:
    x = paths[0, n, 0] + share * (paths[1, n, 0] + share * paths[2, n, 0])
    y = paths[0, n, 1] + share * (paths[1, n, 1] + share * paths[2, n, 1])
    return low + share * (high - low) - bilinear(posts, x, y)


@kernel
def _march(posts: Array, paths: Array, low: float, high: float) -> Array:
    """Follow each pixel's path of equal range from under the ground to over it, and note where the two cross.

    Of several crossings, that is taken which leaves the least area between path and ground on the wrong side. It never
    steps back from pixel to pixel, and a fold that the path only grazes, as the DEM's error can make, is passed over.
    """
    found, range_m = np.full((4, paths.shape[1]), np.nan), high - low
    for n in range(paths.shape[1]):
        length = np.hypot(paths[1, n, 0] + paths[2, n, 0], paths[1, n, 1] + paths[2, n, 1])
        finest, share, clearance = STEP_POSTS / max(length, 1.0), 0.0, _clearance(posts, paths, n, 0.0, low, high)
        area, least = 0.0, np.inf
        while share < 1 and not np.isnan(clearance):
            ahead = min(share + max(finest, abs(clearance) / range_m / (1 + 2 * STEEPEST)), 1.0)
            next_clearance = _clearance(posts, paths, n, ahead, low, high)
            if (clearance < 0) != (next_clearance < 0):
                before, after = share, ahead
                for _ in range(BISECTIONS):
                    middle = (before + after) / 2
                    is_before = (_clearance(posts, paths, n, middle, low, high) < 0) == (clearance < 0)
                    before, after = (middle, after) if is_before else (before, middle)
                rise = _clearance(posts, paths, n, after + finest, low, high)
                stretch = (rise - _clearance(posts, paths, n, after - finest, low, high)) / (2 * finest * range_m)
                found[3, n] = low + after * range_m
                if np.isnan(found[2, n]):
                    found[2, n] = found[3, n]
                if clearance < 0 and area + clearance * (after - share) / 2 < least:
                    found[0, n], found[1, n], least = found[3, n], stretch, area + clearance * (after - share) / 2
            area += (clearance + next_clearance) * (ahead - share) / 2
            share, clearance = ahead, next_clearance
    return found


@kernel
def _drape(
    nodes: Array, step: float, rows: int, columns: int, posts: Array, given: Array, low: float, high: float
) -> Array:
    pixels, values = np.empty((rows, columns, 2)), np.empty((8, columns))
    for row in range(rows):
        row_of_nodes(nodes, step, row, values)
        for col in range(columns):
            height = given[row, col] if len(given) else bilinear(posts, values[0, col], values[1, col])
            share = (height - low) / (high - low)
            for axis in range(2):
                bend = values[4 + axis, col] + share * values[6 + axis, col]
                pixels[row, col, axis] = values[2 + axis, col] + share * bend
    return pixels
