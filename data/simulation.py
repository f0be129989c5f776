"""A simulated SAR scene with its map, and the truth about where each pixel lies."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import pyproj
import rasterio
import shapely
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from sar2map.data.distortion import Array, Distortion, Waves, rotation, unit_vectors
from sar2map.data.drawing import backscatter, speckle
from sar2map.data.landscape import Landscape, make_landscape
from sar2map.pipeline.read.files import check_name

CRS = "EPSG:32631"
ORIGIN_M = (420_000.0, 5_400_000.0)  # every scene claims this corner, so another seed's map is a foreign map
TILE_PX = 1024  # drawn at a time, which bounds the memory
AMPLITUDE_GAIN = 150  # the digital number of an average field, much as in Sentinel-1 GRD
GCP_GRID = (21, 10)  # columns and rows of control points, as in Sentinel-1 GRD


def simulate(
    seed: int = 0,
    size: tuple[int, int] = (512, 512),
    *,
    looks: float = 4.0,
    pixel_m: float = 10.0,
    shift_px: float | tuple[float, float] = 0.0,
    rotation_deg: float = 0.0,
    scale: float | tuple[float, float] = 1.0,
    mirrored: bool = False,
    warp_px: float = 0.0,
    wavelengths_px: tuple[float, float] = (350.0, 700.0),
    parcel_px: float = 40.0,
    clutter: float = 0.25,
    dropped: float = 0.1,
    margin_px: float = 128.0,
) -> Simulation:
    """Simulate a scene of `size` (width, height) whose georeferencing is wrong in a known way.

    The scene truly lies `shift_px` (columns, rows; one number is a distance in a seeded direction) from where it
    claims to, turned by `rotation_deg` and scaled by `scale` about its centre, and bent by up to `warp_px`.
    Parcels have a mean area of about `parcel_px` squared. A share `clutter` of them hold a border that is not on the
    map, which also lacks a share `dropped` of its features, and reaches `margin_px` past the scene.

    >>> simulate(1, shift_px=(3, -2)).truth([0, 0]).round(3).tolist()
    [420030.0, 5400020.0]
    """
    rng = np.random.default_rng([seed, 0])
    heading = unit_vectors(rng, 1)[0]
    shift = heading * shift_px if np.ndim(shift_px) == 0 else np.asarray(shift_px, float)
    linear = rotation(rotation_deg) * np.multiply(scale, [-1 if mirrored else 1, 1])
    centre = np.divide(size, 2)
    waves = Waves.random(rng, warp_px, wavelengths_px, at=grid(size, (64, 64)))
    distortion = Distortion(linear, centre - linear @ centre + shift, waves)
    return Simulation(seed, size, looks, pixel_m, distortion, parcel_px, clutter, dropped, margin_px)


@dataclass(frozen=True, eq=False)
class Simulation:
    """Nothing is drawn until it is asked for, so the truth of a scene of any size costs next to nothing.

    Pixels are (column, row), with (0, 0) at the top-left corner of the top-left pixel, in arrays that end in 2.
    """

    seed: int
    size: tuple[int, int]
    looks: float
    pixel_m: float
    distortion: Distortion
    parcel_px: float
    clutter: float
    dropped: float
    margin_px: float
    crs: str = CRS

    @property
    def affine(self) -> Affine:
        """The georeferencing that the scene claims."""
        return Affine(self.pixel_m, 0, ORIGIN_M[0], 0, -self.pixel_m, ORIGIN_M[1])

    def truth(self, pixels: Any) -> Array:
        """Where pixels truly lie, in `crs`."""
        return self._to_ground(self.distortion.to_land(np.asarray(pixels, float)))

    def to_pixels(self, ground: Any) -> Array:
        """The inverse of `truth`."""
        return self.distortion.to_pixels(np.subtract(ground, ORIGIN_M) / [self.pixel_m, -self.pixel_m])

    def errors_px(self, result: Any, pixels: Array | None = None) -> Array:
        """How far a result's `pixel_to_map` puts `pixels` (n, 2) from the truth. By default they cover the scene."""
        pixels = grid(self.size, (41, 41), inset=0.5) if pixels is None else pixels
        to_ours = pyproj.Transformer.from_crs(result.crs, self.crs, always_xy=True)
        found = np.column_stack(to_ours.transform(*result.pixel_to_map(*pixels.T)))
        return np.linalg.norm(found - self.truth(pixels), axis=1) / self.pixel_m

    @cached_property
    def landscape(self) -> Landscape:
        rim = grid(self.size, (33, 33))
        land = np.concatenate([rim, self.distortion.to_land(rim)])
        box = np.array([land.min(0) - self.margin_px, land.max(0) + self.margin_px])
        return make_landscape(np.random.default_rng([self.seed, 1]), box, self.parcel_px, self.clutter)

    @cached_property
    def map(self) -> geopandas.GeoDataFrame:
        """Fields and lakes as polygons and roads as lines, with the columns `kind` and `name`."""
        shapes, kinds = self.landscape.features()
        kept = np.flatnonzero(np.random.default_rng([self.seed, 2]).random(len(shapes)) >= self.dropped)
        columns = {"kind": kinds[kept], "name": np.char.add(np.char.add(kinds[kept], " "), kept.astype(str))}
        return geopandas.GeoDataFrame(columns, geometry=shapely.transform(shapes[kept], self._to_ground), crs=self.crs)

    @cached_property
    def lines(self) -> Array:
        """Every stretch of parcel border `(n, 2, 2)`, once, where it truly lies in the scene's pixels or beyond."""
        return self.distortion.to_pixels(self.landscape.borders.edges()[0])

    @cached_property
    def image(self) -> Array:
        """The whole scene, as float32 power."""
        image = np.empty(self.size[::-1], np.float32)
        for window, power in self.tiles():
            image[window.toslices()] = power
        return image

    def tiles(self) -> Iterator[tuple[Window, Array]]:
        """The scene's power, a window at a time."""
        for top in range(0, self.size[1], TILE_PX):
            for left in range(0, self.size[0], TILE_PX):
                right, bottom = min(left + TILE_PX, self.size[0]), min(top + TILE_PX, self.size[1])
                power = backscatter(self.landscape, self.distortion, (left, top, right, bottom))
                power *= speckle(np.random.default_rng([self.seed, 3, left, top]), power.shape, self.looks)
                yield Window(left, top, right - left, bottom - top), power

    def write(
        self, folder: str | os.PathLike[str], georeferenced: bool = True, *, gcps: bool = False, dtype: str = "float32"
    ) -> tuple[Path, Path]:
        """Write `scene.tif` and `map.gpkg`, and return their paths.

        The scene holds power if `dtype` is "float32", and amplitude if it is "uint16". With `gcps`, its georeferencing
        is a grid of control points in degrees.
        """
        scene, map_ = (Path(folder, name).expanduser() for name in ("scene.tif", "map.gpkg"))
        check_name(str(map_), vectors=True)
        scene.parent.mkdir(parents=True, exist_ok=True)
        profile = {"width": self.size[0], "height": self.size[1], "count": 1, "dtype": dtype, "tiled": True}
        placement = self._placement(gcps) if georeferenced else {}
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.open(scene, "w", driver="GTiff", **profile, **placement) as file,
        ):
            for window, power in self.tiles():
                values = power if np.dtype(dtype).kind == "f" else _amplitude(power, dtype)
                file.write(values.astype(dtype, copy=False), 1, window=window)
        map_.unlink(missing_ok=True)
        self.map.to_file(map_, layer="map", use_arrow=True)
        return scene, map_

    def _to_ground(self, land: Array) -> Array:
        return land * [self.pixel_m, -self.pixel_m] + ORIGIN_M

    def _placement(self, gcps: bool) -> dict[str, Any]:
        if not gcps:
            return {"crs": self.crs, "transform": self.affine}
        pixels = grid(self.size, GCP_GRID)
        degrees = pyproj.Transformer.from_crs(self.crs, 4326, always_xy=True).transform(*self._to_ground(pixels).T)
        points = np.column_stack([pixels[:, ::-1], *degrees]).tolist()
        return {"crs": "EPSG:4326", "gcps": [GroundControlPoint(*point, id=str(k)) for k, point in enumerate(points)]}


def _amplitude(power: Array, dtype: str) -> Array:
    """Never zero, which products keep for no data."""
    return np.clip(np.rint(AMPLITUDE_GAIN * np.sqrt(power)), 1, np.iinfo(dtype).max)


def grid(size: tuple[int, int], counts: tuple[int, int], inset: float = 0.0) -> Array:
    """So many columns and rows of points, spread evenly over a scene."""
    axes = (np.linspace(inset, extent - inset, count) for extent, count in zip(size, counts, strict=True))
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
