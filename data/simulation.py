"""A simulated SAR scene with its map, and the truth about where each pixel lies."""

import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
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
from rasterio.rpc import RPC
from rasterio.windows import Window
from scipy import ndimage

from sar2map.data.distortion import Array, Distortion, Waves, rotation, unit_vectors
from sar2map.data.drawing import backscatter, speckle
from sar2map.data.landscape import Landscape, make_landscape
from sar2map.data.relief import POST_PX, POSTS, Mountains
from sar2map.pipeline.read.files import check_name

CRS = "EPSG:32631"
ORIGIN_M = (420_000.0, 5_400_000.0)  # every scene claims this corner, so another seed's map is a foreign map
TILE_PX = 1024  # drawn at a time, which bounds the memory
AMPLITUDE_GAIN = 150  # the digital number of an average field, much as in Sentinel-1 GRD
MEAN_HEIGHT_M = 1500.0  # of a relief, above the ellipsoid; the scene is laid on this height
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
    relief_px: float = 0.0,
    look_azimuth_deg: float = 80.0,
    incidence_deg: float = 38.0,
) -> Simulation:
    """Simulate a scene of `size` (width, height) whose georeferencing is wrong in a known way.

    The scene truly lies `shift_px` (columns, rows; one number is a distance in a seeded direction) from where it
    claims to, turned by `rotation_deg` and scaled by `scale` about its centre, and bent by up to `warp_px`.
    Parcels have a mean area of about `parcel_px` squared. A share `clutter` of them hold a border that is not on the
    map, which also lacks a share `dropped` of its features, and reaches `margin_px` past the scene.

    With `relief_px`, the deviation of the heights in pixel widths, the land is mountainous and the scene is not
    terrain-corrected. The beam points to `look_azimuth_deg`, clockwise from the grid's north.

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
    relief = None
    if relief_px:
        relief = Mountains.random(np.random.default_rng([seed, 4]), relief_px, look_azimuth_deg, incidence_deg)
    return Simulation(seed, size, looks, pixel_m, distortion, parcel_px, clutter, dropped, margin_px, relief=relief)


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
    relief: Mountains | None = None

    @property
    def affine(self) -> Affine:
        """The georeferencing that the scene claims."""
        return Affine(self.pixel_m, 0, ORIGIN_M[0], 0, -self.pixel_m, ORIGIN_M[1])

    def truth(self, pixels: Any) -> Array:
        """Where pixels truly lie, in `crs`; NaN in layover."""
        land = self.distortion.to_land(np.asarray(pixels, float))
        return self.to_ground(self.relief.source_of(land.reshape(-1, 2)).reshape(land.shape) if self.relief else land)

    def to_pixels(self, ground: Any) -> Array:
        """The inverse of `truth`."""
        return self.distortion.to_pixels(self._shown(self._to_land(ground)))

    def height_m(self, ground: Any) -> Array:
        """Above the ellipsoid."""
        assert self.relief
        return MEAN_HEIGHT_M + self.pixel_m * self.relief.height_px(self._to_land(ground))

    def errors_px(self, result: Any, pixels: Array | None = None) -> Array:
        """How far a result's `pixel_to_map` puts `pixels` (n, 2) from the truth. By default they cover the scene.

        Those in layover are left out.
        """
        pixels = grid(self.size, (41, 41), inset=0.5) if pixels is None else pixels
        to_ours = pyproj.Transformer.from_crs(result.crs, self.crs, always_xy=True)
        found = np.column_stack(to_ours.transform(*result.pixel_to_map(*pixels.T)))
        truth = self.truth(pixels)
        return np.linalg.norm(found - truth, axis=1)[np.isfinite(truth[:, 0])] / self.pixel_m

    @cached_property
    def landscape(self) -> Landscape:
        return make_landscape(np.random.default_rng([self.seed, 1]), self._box, self.parcel_px, self.clutter)

    @cached_property
    def map(self) -> geopandas.GeoDataFrame:
        """Fields and lakes as polygons and roads as lines, with the columns `kind` and `name`."""
        shapes, kinds = self.landscape.features()
        kept = np.flatnonzero(np.random.default_rng([self.seed, 2]).random(len(shapes)) >= self.dropped)
        columns = {"kind": kinds[kept], "name": np.char.add(np.char.add(kinds[kept], " "), kept.astype(str))}
        return geopandas.GeoDataFrame(columns, geometry=shapely.transform(shapes[kept], self.to_ground), crs=self.crs)

    @cached_property
    def lines(self) -> Array:
        """Every stretch of parcel border `(n, 2, 2)`, once, where it truly lies in the scene's pixels or beyond."""
        return self.distortion.to_pixels(self._shown(self.landscape.borders.edges()[0]))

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
                power = self._backscatter((left, top, right, bottom))
                power *= speckle(np.random.default_rng([self.seed, 3, left, top]), power.shape, self.looks)
                yield Window(left, top, right - left, bottom - top), power

    def write(
        self,
        folder: str | os.PathLike[str],
        georeferenced: bool = True,
        *,
        gcps: bool = False,
        rpcs: bool = False,
        dtype: str = "float32",
    ) -> tuple[Path, Path]:
        """Write `scene.tif` and `map.gpkg`, and return their paths.

        The scene holds power if `dtype` is "float32", and amplitude if it is "uint16". With `gcps`, its georeferencing
        is a grid of control points in degrees, which over relief have heights. With `rpcs` it is rational polynomials.
        """
        scene, map_ = (Path(folder, name).expanduser() for name in ("scene.tif", "map.gpkg"))
        check_name(str(map_), vectors=True)
        scene.parent.mkdir(parents=True, exist_ok=True)
        self.write_scene(scene, georeferenced, gcps=gcps, rpcs=rpcs, dtype=dtype)
        map_.unlink(missing_ok=True)
        self.map.to_file(map_, layer="map", use_arrow=True)
        return scene, map_

    def write_scene(
        self, scene: Path, georeferenced: bool = True, *, gcps: bool = False, rpcs: bool = False, dtype: str = "float32"
    ) -> None:
        profile = {"width": self.size[0], "height": self.size[1], "count": 1, "dtype": dtype, "tiled": True}
        placement = self._placement(gcps, rpcs) if georeferenced else {}
        with (
            warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
            rasterio.open(scene, "w", driver="GTiff", **profile, **placement) as file,
        ):
            for window, power in self.tiles():
                values = power if np.dtype(dtype).kind == "f" else _amplitude(power, dtype)
                file.write(values.astype(dtype, copy=False), 1, window=window)

    def write_dem(self, path: str | os.PathLike[str]) -> Path:
        """Write the heights above the ellipsoid, in `crs` and as far as the map reaches, and return the path."""
        assert self.relief
        (left, top), (right, bottom) = (self._box / POST_PX).astype(int) + np.array([[-1], [2]])
        posts = self.relief.posts.astype(np.float32)[
            np.ix_(np.arange(top, bottom) % POSTS, np.arange(left, right) % POSTS)
        ]
        affine = self.affine @ Affine.scale(POST_PX) @ Affine.translation(left - 0.5, top - 0.5)
        with rasterio.open(path, "w", "GTiff", *posts.shape[::-1], 1, self.crs, affine, "float32", tiled=True) as file:
            file.write(MEAN_HEIGHT_M + self.pixel_m * posts, 1)
        return Path(path)

    @property
    def _box(self) -> Array:
        """Of the land that is simulated."""
        rim, margin_px = grid(self.size, (33, 33)), self.margin_px + (self.relief.reach_px if self.relief else 0)
        land = np.concatenate([rim, self.distortion.to_land(rim)])
        return np.array([land.min(0) - margin_px, land.max(0) + margin_px])

    def _shown(self, land: Array) -> Array:
        return self.relief.shown_at(land) if self.relief else land

    def _backscatter(self, box: tuple[int, int, int, int]) -> Array:
        if self.relief is None:
            return backscatter(self.landscape, self.distortion, box)
        level = Distortion(np.eye(2), np.zeros(2), Waves(np.zeros((1, 2)), np.zeros(1), np.zeros((1, 2))))
        columns, rows = np.arange(box[0], box[2]) + 0.5, np.arange(box[1], box[3]) + 0.5
        pixels = np.stack(np.meshgrid(columns, rows), -1)
        distortion, is_bent = self.distortion, self.distortion.waves.amplitudes.any()
        land = distortion.to_land(pixels) if is_bent else pixels @ distortion.linear.T + distortion.offset
        rim = np.vstack([land[0], land[-1], land[:, 0], land[:, -1]])
        left, top, right, bottom = map(int, (*np.floor(rim.min(0) - 2), *np.ceil(rim.max(0) + 2)))
        shown = self.relief.drape(partial(backscatter, self.landscape, level), (left, top, right, bottom))
        return ndimage.map_coordinates(shown, [land[..., 1] - top - 0.5, land[..., 0] - left - 0.5], order=1)

    def _to_land(self, ground: Any) -> Array:
        return np.subtract(ground, ORIGIN_M) / [self.pixel_m, -self.pixel_m]

    def to_ground(self, land: Array) -> Array:
        return land * [self.pixel_m, -self.pixel_m] + ORIGIN_M

    def _placement(self, gcps: bool, rpcs: bool) -> dict[str, Any]:
        if not (gcps or rpcs):
            return {"crs": self.crs, "transform": self.affine}
        land = grid(self.size, GCP_GRID)
        pixels, ground = self._shown(land), self.to_ground(land)
        degrees = pyproj.Transformer.from_crs(self.crs, 4326, always_xy=True).transform(*ground.T)
        heights = [self.height_m(ground)] if self.relief else []
        points = np.column_stack([pixels[:, ::-1], *degrees, *heights])
        if rpcs:
            return {"rpcs": _rpcs(points)}
        listed = [GroundControlPoint(*point, id=str(k)) for k, point in enumerate(points.tolist())]
        return {"crs": "EPSG:4326", "gcps": listed}


def _rpcs(points: Array) -> RPC:
    """Of second order, through rows of (row, column, longitude, latitude, height) on a relief."""
    middles, halves = (points.max(0) + points.min(0)) / 2, np.ptp(points, axis=0) / 2
    row, column, lon, lat, height = ((points - middles) / halves).T
    terms = [np.ones(len(points)), lon, lat, height, lon * lat, lon * height, lat * height, lon**2, lat**2]
    fitted = np.pad(np.linalg.lstsq(np.transpose(terms), np.transpose([row, column]))[0].T, ((0, 0), (0, 11)))
    middles[:2] -= 0.5  # they count from the first pixel's centre
    facts: dict[str, Any] = {}
    for k, name in enumerate(("line", "samp", "long", "lat", "height")):
        facts |= {f"{name}_off": middles[k], f"{name}_scale": halves[k]}
        facts |= {f"{name}_num_coeff": fitted[k].tolist(), f"{name}_den_coeff": [1.0] + [0.0] * 19} if k < 2 else {}
    return RPC(**facts)


def _amplitude(power: Array, dtype: str) -> Array:
    """Never zero, which products keep for no data."""
    return np.clip(np.rint(AMPLITUDE_GAIN * np.sqrt(power)), 1, np.iinfo(dtype).max)


def grid(size: tuple[int, int], counts: tuple[int, int], inset: float = 0.0) -> Array:
    """So many columns and rows of points, spread evenly over a scene."""
    axes = (np.linspace(inset, extent - inset, count) for extent, count in zip(size, counts, strict=True))
    return np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
