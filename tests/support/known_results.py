"""Results made from known transforms, and independent programs to read their outputs back."""

import json
import shutil
import subprocess
import warnings

import geopandas
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from affine import Affine
from rasterio.control import GroundControlPoint
from scipy.ndimage import binary_erosion

from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import open_maps
from sar2map.pipeline.read.scene import open_scene
from sar2map.pipeline.registration import Accuracy, Check, Matches, Registration
from sar2map.pipeline.transform import Transform
from sar2map.solvers.field.spline import Warp
from sar2map.workflows.result import Result

SIZE = (320, 240)
CRS = "EPSG:32631"
AFFINE = Affine(10, 0, 420_000, 0, -10, 5_400_000)
SHIFT = Transform("shift", np.array([[1.0, 0, 7.25], [0, 1, -4.5]]))
TURN = Transform("affine", np.array([[1.02, -0.07, 12.0], [0.06, 0.97, -9.0]]))
WARP = Transform("spline", TURN.matrix, Warp((-80.0, -80.0), 80.0, np.random.default_rng(1).normal(0, 4, (7, 8, 2))))
PROBES = np.random.default_rng(0).uniform(0, SIZE, (200, 2))


def run(*command, stdin=None):
    """A program's output. It must not complain."""
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return done.stdout


def gdalinfo(path):
    return json.loads(run("gdalinfo", "-json", "-mdd", "all", path))


def opened(path, *arguments, **profile):
    with warnings.catch_warnings(action="ignore"):
        return rasterio.open(path, *arguments, **profile)


def write_raster(path, bands, scales=None, **profile):
    bands = np.asarray(bands)
    bands = bands.reshape(-1, *bands.shape[-2:])
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    with opened(path, "w", **{"driver": "GTiff", "dtype": bands.dtype, **shape, **profile}) as file:
        file.write(bands)
        if scales:
            file.scales = scales
    return path


def speckle(seed=0, size=SIZE):
    return np.random.default_rng(seed).gamma(4, 0.025, size[::-1]).astype(np.float32)


def ramps(size=SIZE):
    """Two bands that hold 1000 plus each pixel's own column and row, so that a copy says where it came from."""
    return (np.mgrid[: size[1], : size[0]][::-1] + 1000.5).astype(np.float32)


def placed(form):
    """The keywords that give a raster of `SIZE` one form of georeferencing. "bent" GCPs fit no quadratic."""
    if form == "none":
        return {}
    if form == "utm":
        return {"crs": CRS, "transform": AFFINE}
    if form == "rotated":
        return {"crs": CRS, "transform": Affine(8, -6, 420_000, -6, -8, 5_400_000)}
    if form == "turned":
        return {"crs": CRS, "transform": AFFINE @ Affine.rotation(90)}
    if form in ("degrees", "antimeridian"):
        return {"crs": "EPSG:4326", "transform": Affine(1e-4, 0, 1.9 if form == "degrees" else 179.985, 0, -1e-4, 48.7)}
    cols, rows = (axis.ravel() for axis in np.meshgrid(np.linspace(0, SIZE[0], 9), np.linspace(0, SIZE[1], 7)))
    east = 420_000 - 10 * cols + 0.0002 * rows**2 + (25 * np.sin(cols / 50) if form == "bent" else 0)
    lons, lats = pyproj.Transformer.from_crs(CRS, 4326, always_xy=True).transform(east, 5_400_000 - 10 * rows)
    return {
        "crs": "EPSG:4326",
        "gcps": [GroundControlPoint(*point) for point in zip(rows, cols, lons, lats, strict=True)],
    }


def fields():
    """In the pixels of the uncorrected georeferencing. The first two share a border; the last is beyond the scene."""
    boxes = [(40, 40, 80, 80), (80, 40, 120, 80), (40, 120, 80, 160), (240, 120, 280, 160), (900, 0, 950, 50)]
    return ["seen", "neighbour", "gone", "unsearched", "outside"], shapely.box(*np.transpose(boxes))


def known_result(
    folder, transform=TURN, form="utm", bands=None, *, columns=None, reason=None, units="power", **profile
):
    """Writes a scene and a map. The scene shows the field "seen" one pixel to the right of where the map has it."""
    folder.mkdir(parents=True, exist_ok=True)
    path = write_raster(folder / "scene.tif", ramps() if bands is None else bands, **placed(form), **profile)
    with open_scene(path, band=1, units=units) as scene:
        own = scene.georeferencing
        georeferencing = own or Georeferencing.from_affine(AFFINE, CRS)
        names, shapes = fields()
        geometry = shapely.transform(shapely.segmentize(shapes, 10), georeferencing.to_map)
        frame = geopandas.GeoDataFrame({"name": names, **(columns or {})}, geometry=geometry, crs=georeferencing.crs)
        if columns:
            maps = open_maps(frame)
        else:
            frame.to_file(folder / "map.gpkg", layer="fields")
            maps = open_maps(folder / "map.gpkg")
        accuracy = Accuracy(4, 123.0 if own else np.nan, 7.0, 2.5, 10.0, 0.5, [[0, 0, 160, 240]])
        checks = (Check("evidence", "Agreement of image and map", 3.0 if reason else np.inf, 7.5, not reason),)
        registration = Registration(
            reason, SIZE, georeferencing, transform, accuracy, checks, _matches(transform), bool(own), {"poses": 3}
        )
        return Result.of(registration, scene, maps)


def _matches(transform):
    ring = np.array([[40.0, 40], [80, 40], [80, 80], [40, 80], [40, 40]])
    map_lines = np.stack([ring[:-1], ring[1:]], axis=1)
    lines = np.concatenate([transform.inverse(map_lines + np.array([1, 0])), [[[10, 200], [50, 210]]]])
    map_lines = np.concatenate([map_lines, np.full((1, 2, 2), np.nan)])
    features = np.array([[0, 1]] * 4 + [[-1, -1]])
    return Matches(lines, np.array([0, 0, 1, 2, 0]), map_lines, features, lines[:4, 0], np.array([[0, 0, 160, 240]]))


def to_map(result, pixels):
    return np.column_stack(result.pixel_to_map(*np.transpose(pixels)))


def misses_px(result, xy, pixels, crs=None):
    """How far map positions are from where the result puts these pixels."""
    xy = pyproj.Transformer.from_crs(crs or result.crs, result.crs, always_xy=True).transform(*np.asarray(xy).T)
    return np.hypot(*(np.column_stack(result.map_to_pixel(*xy)) - pixels).T)


def ramp_misses_px(result, path, rim_px=2):
    """For a copy of `ramps` on a map grid: how far each pixel is from where the result puts what it shows."""
    with opened(path) as file:
        shown = file.read().astype(float) - 1000
        inside = ((shown > rim_px) & (shown < np.reshape(SIZE, (2, 1, 1)) - rim_px)).all(axis=0)
        inside = binary_erosion(inside, iterations=2)  # the rim of the data is continued level
        xy = np.column_stack(file.xy(*np.nonzero(inside)))
        assert inside.sum() > 100
        return misses_px(result, xy, shown[:, inside].T, file.crs)
