"""Finding the rasters of heights in what a user gives as a DEM: files, folders, open datasets or DataArrays."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS
from pyproj.exceptions import CRSError
from rasterio.errors import RasterioError
from rasterio.windows import Window

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.memory.coordinates import image_dims, position
from sar2map.pipeline.read.crs import is_on_earth
from sar2map.pipeline.read.files import existing_name, members, suffix
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.products import PIXELS_TAG
from sar2map.pipeline.read.raster import damaged, open_raster
from sar2map.pipeline.terrain.heights import spacing_m
from sar2map.solvers.compute import Array

SUFFIXES = (".tif", ".tiff", ".hgt", ".hgt.zip", ".dt0", ".dt1", ".dt2", ".dem", ".asc", ".bil", ".img", ".nc", ".vrt")
NOT_HEIGHTS = re.compile(r"(?i)_(wbm|edm|flm|hem|acm|num|msk|stk|ql\w*)\.|(^|/)(preview|auxfiles)/")  # beside tiles
FOOT_M = 0.3048


@dataclass(frozen=True, eq=False)
class Tile:
    file: str | None  # None if it is held in memory
    crs: CRS  # with its vertical part, if it states one
    affine: Affine
    size: tuple[int, int]
    read: Callable[[Window, tuple[int, int]], Array]  # a window, sampled to a shape; in metres, with NaN for no data

    @cached_property
    def grid(self) -> Georeferencing:
        return Georeferencing.from_affine(self.affine, self.crs)

    @property
    def post_m(self) -> float:
        return spacing_m(self.grid, self.size)

    def __str__(self) -> str:
        return self.file or "that was given"


def find_tiles(dem: Any) -> list[Tile]:
    tiles = [tile for given in (dem if isinstance(dem, list | tuple) else [dem]) for tile in _tiles_of(given)]
    if not tiles:
        raise InputError("The DEM holds no raster of heights: give GeoTIFF or HGT tiles, or the folder that has them.")
    return tiles


def _tiles_of(given: Any) -> Iterator[Tile]:
    if hasattr(given, "dims") and hasattr(given, "dtype"):
        yield _of_array(given)
    elif hasattr(given, "read") and hasattr(given, "transform"):
        yield _of_dataset(given, None)
    elif not isinstance(given, str | os.PathLike):
        raise InputError(f"A DEM must be a path, an open dataset or a DataArray, not a {type(given).__name__}.")
    else:
        name = existing_name(given, "DEM")
        is_many = Path(name).is_dir() or (suffix(name) == ".zip" and not name.lower().endswith(".hgt.zip"))
        held = members(name, "**") if is_many else {"": name}
        names = [each for at, each in held.items() if at.lower().endswith(SUFFIXES) and not NOT_HEIGHTS.search(at)]
        for each in [held[""]] if "" in held else names:
            with open_raster(each, "give --dem a raster of heights") as dataset:
                if not (is_many and PIXELS_TAG in dataset.tags()):
                    yield _of_dataset(dataset, each)


def _of_dataset(dataset: Any, file: str | None) -> Tile:
    name, kinds = file or dataset.name, set(dataset.dtypes)
    if not dataset.count:
        raise InputError(f"The DEM {name} holds several rasters: name one, such as {dataset.subdatasets[0]}.")
    if kinds & {"uint8", "int8"} or "complex" in dataset.dtypes[0]:
        raise InputError(
            f"The DEM {name} holds {dataset.dtypes[0]} values, as a hillshade or an image does: give heights in metres."
        )
    if not dataset.crs or dataset.transform.is_identity or dataset.transform.is_degenerate:
        raise InputError(f"The DEM {name} has no CRS or no geotransform: set them, for example with gdal_edit.")
    crs = _checked_crs(dataset.crs.to_wkt(version="WKT2_2019"), name)
    opener = partial(open_raster, file) if file else partial(nullcontext, dataset)
    read = partial(_read_dataset, opener, _unit_m(crs, dataset.units[0]))
    return Tile(file, crs, dataset.transform, (dataset.width, dataset.height), read)


def _read_dataset(opener: Any, unit_m: float, window: Window, shape: tuple[int, int]) -> Array:
    with opener() as dataset:
        try:
            values = dataset.read(1, window=window, out_shape=shape, out_dtype="float32", masked=True)
        except RasterioError as error:
            raise damaged(dataset, error) from None
        with np.errstate(over="ignore"):
            return (values.filled(np.nan) * dataset.scales[0] + dataset.offsets[0]) * unit_m


def _of_array(array: Any) -> Tile:
    array = array.squeeze()
    placed = position(array) if array.ndim == 2 else {}
    if "transform" not in placed:
        raise InputError(
            "The DataArray of heights has no CRS, or is not one regular grid: give it evenly spaced lon and lat, "
            "or x and y and a CRS, as with rio.write_crs."
        )
    array, crs = array.transpose(*image_dims(array)), _checked_crs(placed["crs"], "that was given")
    fills = [array.attrs.get(key, np.nan) for key in ("_FillValue", "nodata")]

    def read(window: Window, shape: tuple[int, int]) -> Array:
        rows, columns = (
            (start + (np.arange(count) + 0.5) * (stop - start) / count).astype(int)
            for (start, stop), count in zip(window.toranges(), shape, strict=True)
        )
        values = np.asarray(array[rows, columns], np.float32)
        values = np.where(np.isin(values, np.array(fills, np.float32)), np.nan, values)
        return values * _unit_m(crs, array.attrs.get("units"))

    return Tile(None, crs, placed["transform"], array.shape[::-1], read)


def _checked_crs(stated: Any, name: str) -> CRS:
    try:
        if is_on_earth(crs := CRS.from_user_input(stated)):
            return crs
    except CRSError:
        pass
    raise InputError(f"The DEM {name} has no CRS of the Earth: set one, for example with gdal_edit.")


def _unit_m(crs: CRS, unit: str | None) -> float:
    if len(crs.axis_info) > 2:
        return float(crs.axis_info[2].unit_conversion_factor)
    return FOOT_M if re.search(r"(?i)\b(ft|foot|feet)", unit or "") else 1.0
