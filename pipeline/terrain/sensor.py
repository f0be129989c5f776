"""Where a point of known height appears in a scene. One form holds every kind of geometry.

A *level pixel* is where a flat georeferencing puts a point, whatever its height. A polynomial in that and in the height
adds the rest. For a look direction it is of first order; for an orbit or for RPCs it is fitted to the exact model.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sar2map.pipeline.nodes import mesh
from sar2map.pipeline.read.georeferencing import Box, Georeferencing
from sar2map.pipeline.read.viewport import lattice
from sar2map.solvers.compute import Array, kernel

UNIT_M = 1000.0  # of height, in the polynomial
DEGREE = 7  # in all, with a power of height counting twice: good to 0.01 px over a Sentinel-1 frame
FITTED_SIDE, FITTED_HEIGHTS = 15, 5  # points each way that it is fitted to
SETTLED_PX = 1e-5


class Conversions(NamedTuple):
    """Sentinel-1 converts slant range anew every second, so each band of rows moves by its own polynomial."""

    ends: Array  # (k - 1,) the rows between the bands
    terms: Array  # (k, degree + 1) in rising powers of the column over `width`
    width: float

    def move(self, pixels: Array, sign: float = 1.0) -> Array:
        """In place, points of any shape that ends in 2; with a `sign` of -1, back."""
        _band(pixels.reshape(-1, 2), self.ends, self.terms, self.width, sign)
        return pixels


@dataclass(frozen=True, eq=False)
class Sensor:
    level: Georeferencing
    height_m: float  # above the ellipsoid, from which the polynomial counts
    box: Array  # of level pixels, which the polynomial takes to run from -1 to 1. Beyond it, it continues level
    powers: Array  # (n, 3) of column, row and height
    terms: Array  # (n, 2) in pixels
    bands: Conversions | None = None

    @classmethod
    def fitted(
        cls, project: Callable[[Array, Array], Array], level: Georeferencing, box: Array, range_m: tuple[float, float]
    ) -> Sensor:
        """To an exact model, which takes coordinates in the level's CRS and heights to pixels."""
        shares = np.cos(np.linspace(0, np.pi, FITTED_SIDE))
        places = np.tile(mesh(shares, shares).reshape(-1, 2), (FITTED_HEIGHTS, 1))
        points = box[:2] + (places + 1) / 2 * (box[2:] - box[:2])
        heights, middle_m = np.repeat(np.linspace(*range_m, FITTED_HEIGHTS), FITTED_SIDE**2), sum(range_m) / 2
        powers = np.array([p for p in itertools.product(range(DEGREE + 1), repeat=3) if sum(p) + p[2] <= DEGREE])
        design = (np.column_stack([places, (heights - middle_m) / UNIT_M])[:, None] ** powers).prod(axis=2)
        terms = np.linalg.lstsq(design, project(level.to_map(points), heights) - points)[0]
        return cls(level, middle_m, box, powers, terms)

    @property
    def centre(self) -> Array:
        return (self.box[:2] + self.box[2:]) / 2

    @cached_property
    def to_metres(self) -> Array:
        """The level georeferencing's Jacobian, at the centre."""
        return self.level.jacobian_m(self.centre)

    def smooth(self, levels: Array, heights: Array | float) -> Array:
        """Pixels `(n, 2)` of level pixels at these heights, before the bands."""
        rises = (np.broadcast_to(heights, len(levels)) - self.height_m) / UNIT_M
        return _polynomial(np.ascontiguousarray(levels, float), rises, self.box, self.powers, self.terms)

    def project(self, levels: Array, heights: Array | float) -> Array:
        pixels = self.smooth(levels, heights)
        return self.bands.move(pixels) if self.bands else pixels

    def to_level(self, pixels: Array, heights: Array | float) -> Array:
        """The inverse of `project`. The polynomial's slope is far under 1, so this iteration converges."""
        levels = wanted = self.bands.move(np.array(pixels, float, order="C"), -1.0) if self.bands else pixels
        for _ in range(100):
            misses = self.smooth(levels, heights) - wanted
            levels = levels - misses
            if not (np.abs(misses) > SETTLED_PX).any():
                break
        return levels

    def levels_between(self, box: Box, range_m: tuple[float, float]) -> Array:
        """Level pixels that span what a box of pixels shows of a range of heights."""
        return np.vstack([self.to_level(lattice(box), height_m) for height_m in range_m])

    def lean(self, levels: Array, heights: Array | float) -> Array:
        """The step in level pixels `(n, 2)` that moves a point as far as a metre of height does: towards the radar."""
        here = self.smooth(levels, heights)
        slopes = np.stack([self.smooth(levels + step, heights) - here for step in np.eye(2)], axis=2)
        return np.linalg.solve(slopes, (self.smooth(levels, heights + 1) - here)[..., None])[..., 0]

    def to_json(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name).tolist() for name in ("box", "powers", "terms")}
        bands = self.bands and {name: np.asarray(value).tolist() for name, value in self.bands._asdict().items()}
        return {"level": self.level.to_json(), "height_m": self.height_m, **arrays, "bands": bands}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Sensor:
        bands = stored["bands"]
        return cls(
            Georeferencing.from_json(stored["level"]),
            float(stored["height_m"]),
            np.array(stored["box"], float),
            np.array(stored["powers"], np.int64),
            np.array(stored["terms"], float),
            bands
            and Conversions(np.array(bands["ends"], float), np.array(bands["terms"], float), float(bands["width"])),
        )


@kernel
def _polynomial(levels: Array, rises: Array, box: Array, powers: Array, terms: Array) -> Array:
    pixels, raised = levels.copy(), np.ones((3, powers.max() + 1))
    for n in range(len(levels)):
        for axis in range(3):
            value = rises[n]
            if axis < 2:
                value = min(max(2 * (levels[n, axis] - box[axis]) / (box[axis + 2] - box[axis]) - 1, -1.0), 1.0)
            for power in range(1, raised.shape[1]):
                raised[axis, power] = raised[axis, power - 1] * value
        x = y = 0.0
        for k in range(len(powers)):
            product = raised[0, powers[k, 0]] * raised[1, powers[k, 1]] * raised[2, powers[k, 2]]
            x, y = x + product * terms[k, 0], y + product * terms[k, 1]
        pixels[n, 0] += x
        pixels[n, 1] += y
    return pixels


@kernel
def _band(pixels: Array, ends: Array, terms: Array, width: float, sign: float) -> None:
    band = 0
    for n in range(len(pixels)):
        while band > 0 and pixels[n, 1] < ends[band - 1]:
            band -= 1
        while band < len(ends) and pixels[n, 1] >= ends[band]:
            band += 1
        moved = pixels[n, 0]
        for _ in range(1 if sign > 0 else 5):  # a band's slope is under a hundredth
            share, step = min(max(moved / width, -0.1), 1.1), 0.0
            for power in range(terms.shape[1] - 1, -1, -1):
                step = step * share + terms[band, power]
            moved = pixels[n, 0] + sign * step
        pixels[n, 0] = moved
