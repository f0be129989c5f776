"""The grid that a raster is resampled to."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS
from pyproj.exceptions import ProjError

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.placement import (
    Placement,
    affine_mapping,
    bounding_box,
    near_longitude,
)
from sar2map.pipeline.memory.coordinates import image_dims, position
from sar2map.pipeline.nodes import Mapping, at_points
from sar2map.pipeline.read.raster import open_raster
from sar2map.solvers.compute import Array

# An output may have this many pixels, or this many times those of its source if that is more:
MOST_PIXELS = 10**9  # 4 GB a band, uncompressed, while it is written
MOST_GROWTH = 8  # a turned scene fills half of its grid, which may then be twice as fine


@dataclass(frozen=True)
class Grid:
    crs: CRS
    affine: Affine
    size: tuple[int, int]  # width, height

    @property
    def is_north_up(self) -> bool:
        return self.affine.b == self.affine.d == 0 and self.affine.a > 0 > self.affine.e

    def to_source(self, placement: Placement) -> Mapping:
        """From this grid's pixels to those of the placed raster."""
        return self.to_pixels_of(placement.to_shown, placement)

    def to_source_densely(self, placement: Placement) -> Callable[[Box], Array] | None:
        """The same for every pixel of a box, if the placement follows terrain and so is too rough to interpolate."""
        if (terrain := placement.terrain) is None:
            return None
        to_levels = self.to_pixels_of(terrain.sensor.level.to_pixels, placement)
        return lambda box: at_points(placement.from_uncorrected, terrain.draped(to_levels, box))

    def to_pixels_of(self, to_pixels: Mapping, placement: Placement) -> Mapping:
        """From this grid's pixels to those that `to_pixels` gives for the placement's coordinates."""
        to_map, across = affine_mapping(self.affine), placement.from_crs(self.crs)
        return lambda pixels: to_pixels(across.forward(to_map(pixels)))

    def outline_of(self, placement: Placement, closely: bool = True) -> Array:
        """In this grid's pixels."""
        middle = affine_mapping(self.affine)(np.array([self.size]) / 2)[0, 0]
        return affine_mapping(~self.affine)(near_longitude(outline_in(placement, self.crs, closely), self.crs, middle))


@dataclass(frozen=True)
class GridChoice:
    """What the user asked of the grid. It is false if they asked for nothing."""

    crs: CRS | None = None
    resolution: float | None = None
    like: Grid | None = None

    @classmethod
    def of(cls, crs: Any = None, resolution: float | None = None, like: Any = None) -> GridChoice:
        if like is not None and (crs is not None or resolution is not None):
            raise InputError("--like already sets the CRS and the resolution: leave out --crs and --resolution.")
        if resolution is not None and not (isinstance(resolution, Real) and 0 < float(resolution) < math.inf):
            raise InputError(f"The resolution is {resolution!r}: give one positive number, in the units of the CRS.")
        return cls(None if crs is None else parse_crs(crs), resolution, None if like is None else _grid_of(like))

    def __bool__(self) -> bool:
        return not (self.crs is None and self.resolution is None and self.like is None)

    def grid(self, placement: Placement, own: Grid | None, others: Sequence[Placement] = ()) -> Grid:
        """A north-up grid round the placed raster and any `others`. By default it continues the `own`, if north-up."""
        if self.like:
            _check_size(self.like.size, placement, "give --like a smaller raster")
            return _overlapping(self.like, placement)
        crs = self.crs or placement.crs
        ring = outline_in(placement, crs)
        if self.resolution:
            affine = Affine.scale(self.resolution, -self.resolution)
        elif own and own.is_north_up and own.crs.equals(crs, ignore_axis_order=True):
            affine = own.affine
        else:
            affine = _equal_area(ring, crs, placement.size)
        advice = f"give --resolution in the unit of {crs.name}, the {crs.axis_info[0].unit_name}"
        ring = near_longitude(np.vstack([ring, *(outline_in(each, crs) for each in others)]), crs, ring[0, 0])
        width, height = np.ptp(ring, axis=0).tolist()
        _check_size((width / affine.a, height / -affine.e), placement, advice)
        left, top, right, bottom = bounding_box(affine_mapping(~affine)(ring), -1e-6)
        size = (right - left, bottom - top)
        west, north = affine.c + left * affine.a, affine.f + top * affine.e
        return Grid(crs, Affine(affine.a, 0, west, 0, affine.e, north), size)


def parse_crs(crs: Any) -> CRS:
    try:
        parsed = CRS.from_user_input(crs)
    except ProjError as error:
        raise InputError(f"{crs!r} is not a CRS: give one such as EPSG:32631.") from error
    if not (parsed.is_projected or parsed.is_geographic):
        raise InputError(f"{parsed.name} is not a CRS for maps: give a projected or a geographic one.")
    return parsed


def own_grid(dataset: Any) -> Grid | None:
    """Of a raster that has a CRS and a geotransform."""
    if not dataset.crs or dataset.transform.is_identity or dataset.transform.is_degenerate:
        return None
    return Grid(CRS(dataset.crs), dataset.transform, (dataset.width, dataset.height))


def _check_size(size: tuple[float, float], placement: Placement, advice: str) -> None:
    most = max(MOST_PIXELS, MOST_GROWTH * placement.size[0] * placement.size[1])
    if min(size) < 2 or size[0] * size[1] > most:
        raise InputError(
            f"The output would be {size[0]:.6g} by {size[1]:.6g} pixels, and the limits are 2 each way and {most:,} in "
            f"all: {advice}."
        )


def _grid_of(like: Any) -> Grid:
    if isinstance(like, Grid):
        return like
    if hasattr(like, "coords"):
        if "transform" not in (place := position(like)):
            raise InputError(
                "The array given as like= has no CRS or no even x and y: give one that lies on a map grid."
            )
        rows, columns = (like.sizes[dim] for dim in image_dims(like))
        return Grid(CRS(place["crs"]), place["transform"], (columns, rows))
    with open_raster(like) as dataset:
        grid = own_grid(dataset)
    if grid is None:
        raise InputError(f"{like} has no CRS or no geotransform: give --like a raster that lies on a map grid.")
    return grid


def outline_in(placement: Placement, crs: CRS, closely: bool = True) -> Any:
    """Over terrain it winds, and is followed closely so that no spur is cut off."""
    ring = placement.outline(steps=max(placement.size) // 4) if placement.terrain and closely else placement.outline()
    ring = placement.from_crs(crs).backward(ring)
    if not np.isfinite(ring).all():
        raise InputError(f"The scene lies outside the area of {crs.name}: choose another CRS.")
    return near_longitude(ring, crs, ring[0, 0])


def _overlapping(grid: Grid, placement: Placement) -> Grid:
    left, top, right, bottom = bounding_box(grid.outline_of(placement, closely=False))
    if right <= 0 or bottom <= 0 or left >= grid.size[0] or top >= grid.size[1]:
        raise InputError("The raster given to --like does not overlap the scene: give one of the same area.")
    return grid


def _equal_area(ring: Any, crs: CRS, size: tuple[int, int]) -> Affine:
    """Pixels that are square on the ground, and as large as the raster's own."""
    x, y = (ring - ring.mean(axis=0)).T
    side = math.sqrt(abs(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2 / (size[0] * size[1]))
    stretch = math.cos(math.radians(ring[:, 1].mean())) ** -0.5 if crs.is_geographic else 1.0
    return Affine.scale(float(f"{side * stretch:.3g}"), -float(f"{side / stretch:.3g}"))
