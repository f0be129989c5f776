"""Where a raster says that its pixels lie: by a geotransform, grids, ground control points (GCPs) or RPCs."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS, Geod
from rasterio.transform import RPCTransformer

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read import spline
from sar2map.pipeline.read.crs import (
    POLAR_DEGREES,
    crs_of,
    full_turn,
    is_on_earth,
    metric_crs,
    middle,
    operation,
    to_degrees,
    unwrap,
)
from sar2map.pipeline.read.geolocation import read_geolocation
from sar2map.solvers.compute import Array
from sar2map.solvers.field.spline import Warp

Box = tuple[float, float, float, float]  # left, top, right, bottom, in pixels

MOST_GCPS = 1600  # the spline's cost is cubic in their number; a denser grid is thinned evenly
RPC_GRID = 17  # RPCs at one height are so smooth that this many samples each way stand for them
ELLIPSOID = Geod(ellps="WGS84")


@dataclass(frozen=True, eq=False)
class Georeferencing:
    """A pixel lies at `matrix` applied to `pixel + warp(pixel)`. Points are arrays of any shape that ends in 2.

    Longitudes run on past 180 degrees where a scene does, and `to_pixels` takes them either way.

    >>> Georeferencing.from_affine(Affine(10, 0, 500, 0, -10, 900), "EPSG:32631").to_map(np.array([[1.0, 2.0]]))
    array([[510., 880.]])
    """

    crs: CRS
    matrix: Array  # 2 x 3
    warp: Warp | None = None
    control: dict[str, Any] | None = field(default=None, repr=False)  # the points that the warp was made from

    @classmethod
    def from_affine(cls, affine: Affine, crs: Any) -> Georeferencing:
        return cls(_as_crs(crs), np.array(tuple(affine)[:6], float).reshape(2, 3))

    @classmethod
    def from_gcps(cls, pixels: Array, xy: Array, crs: Any, size: tuple[int, int]) -> Georeferencing:
        """A thin-plate spline, as in gdalwarp. GCPs at the antimeridian or near a pole are projected first."""
        crs = _as_crs(crs)
        pixels, xy = usable_gcps(np.asarray(pixels, float), np.asarray(xy, float))
        turn = full_turn(crs)
        if turn and (np.ptp(xy[:, 0]) > turn / 2 or np.abs(xy[:, 1]).max() > POLAR_DEGREES * turn / 360):
            source, crs = crs, metric_crs(*middle(to_degrees(crs, xy)))
            xy = operation(crs, source, xy[0]).backward(xy)
        if not (_spans_an_area(pixels) and _spans_an_area(xy)):
            raise InputError(
                "The scene's ground control points are fewer than three or lie on one line: "
                "mend them, or remove them and give --pixel-size."
            )
        control = {"pixels": pixels.tolist(), "xy": xy.tolist(), "size": [int(size[0]), int(size[1])]}
        return cls(crs, *spline.fit(pixels, xy, size), control)

    @property
    def affine(self) -> Affine | None:
        """The geotransform; None for GCPs and RPCs."""
        return None if self.warp else Affine(*self.matrix.ravel().tolist())

    def to_map(self, pixels: Array) -> Array:
        flat = np.asarray(pixels, float).reshape(-1, 2)
        if self.warp:
            flat = flat + self.warp(flat)
        return (flat @ self.matrix[:, :2].T + self.matrix[:, 2]).reshape(np.shape(pixels))

    def to_pixels(self, xy: Array) -> Array:
        with np.errstate(invalid="ignore"):  # PROJ gives infinity for a point that it cannot place
            offsets = np.asarray(xy, float).reshape(-1, 2) - self.matrix[:, 2]
            offsets[:, 0] = unwrap(offsets[:, 0], 0.0, full_turn(self.crs))
            flat = offsets @ np.linalg.inv(self.matrix[:, :2]).T
        return (spline.unwarp(self.warp, flat) if self.warp else flat).reshape(np.shape(xy))

    def jacobian_m(self, pixel: Any) -> Array:
        """Metres on the ground east (first row) and north (second row) for a step of one column and of one row."""
        steps = np.array([[0, 0], [0.5, 0], [0, 0.5], [-0.5, 0], [0, -0.5]])
        lon, lat = to_degrees(self.crs, self.to_map(np.asarray(pixel, float).reshape(2) + steps)).T
        azimuths, _, distances_m = ELLIPSOID.inv(np.full(4, lon[0]), np.full(4, lat[0]), lon[1:], lat[1:])
        reached = distances_m * np.array([np.sin(np.radians(azimuths)), np.cos(np.radians(azimuths))])
        return reached[:, :2] - reached[:, 2:]

    def to_json(self) -> dict[str, Any]:
        place = {"gcps": self.control} if self.control else {"affine": self.matrix.ravel().tolist()}
        return {"crs": self.crs.to_wkt(), **place}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Georeferencing:
        if "gcps" in stored:
            gcps = stored["gcps"]
            return cls.from_gcps(gcps["pixels"], gcps["xy"], stored["crs"], gcps["size"])
        return cls.from_affine(Affine(*stored["affine"]), stored["crs"])


def read_georeferencing(dataset: Any) -> tuple[Georeferencing | None, str]:
    """That of an open raster, and what it was read from. GCPs beside grids are only a few of their nodes."""
    transform, size = dataset.transform, (dataset.width, dataset.height)
    has_transform = not (transform.is_identity or transform.is_degenerate) and np.isfinite(transform.determinant)
    if has_transform and dataset.crs and is_on_earth(_as_crs(dataset.crs)):
        return Georeferencing.from_affine(transform, dataset.crs), "geotransform"
    if grids := read_geolocation(dataset):
        return Georeferencing.from_gcps(*grids, size), "grids of coordinates"
    gcps, crs = dataset.gcps
    if gcps and crs and is_on_earth(_as_crs(crs)):
        table = np.array([(gcp.col, gcp.row, gcp.x, gcp.y) for gcp in gcps])
        return Georeferencing.from_gcps(table[:, :2], table[:, 2:], crs, size), f"{len(gcps)} GCPs"
    if dataset.rpcs:
        return _from_rpcs(dataset.rpcs, size), "RPCs"
    return None, "coordinates with no CRS" if has_transform or gcps else "none"


def _from_rpcs(rpcs: Any, size: tuple[int, int]) -> Georeferencing:
    """At the RPCs' own mean height. GDAL allows for their counting from pixel centres."""
    shares = np.linspace(-0.1, 1.1, RPC_GRID)  # past the rim, where a spline is least exact
    pixels = np.stack(np.meshgrid(shares, shares), axis=-1).reshape(-1, 2) * size
    with RPCTransformer(rpcs, RPC_PIXEL_ERROR_THRESHOLD=1e-4, RPC_MAX_ITERATIONS=50) as transformer:
        xy = transformer.xy(pixels[:, 1], pixels[:, 0], zs=np.full(len(pixels), rpcs.height_off), offset="ul")
    return Georeferencing.from_gcps(pixels, np.column_stack(xy), "EPSG:4326", size)


def _as_crs(crs: Any) -> CRS:
    return crs_of(crs.srs if isinstance(crs, CRS) else crs.to_wkt() if hasattr(crs, "to_wkt") else crs)


def usable_gcps(pixels: Array, xy: Array) -> tuple[Array, Array]:
    """Those that are finite, one to a pixel, and not too many."""
    finite = np.isfinite(np.hstack([pixels, xy])).all(axis=1)
    pixels, xy = pixels[finite], xy[finite]
    cells = np.round(pixels, 2)
    if len(pixels) > MOST_GCPS:
        cells = np.round((pixels - pixels.min(axis=0)) / np.ptp(pixels, axis=0).clip(1) * (MOST_GCPS**0.5 - 1))
    kept = np.sort(np.unique(cells, axis=0, return_index=True)[1])
    return pixels[kept], xy[kept]


def _spans_an_area(points: Array) -> bool:
    if len(points) < 3 or not np.isfinite(points).all():
        return False
    longest, shortest = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return bool(shortest > 1e-6 * longest)
