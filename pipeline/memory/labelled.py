"""A placed raster as a DataArray with x, y and a CRS, in the form that rioxarray gives a file."""

import os
from contextlib import closing
from typing import Any
from uuid import uuid4

import numpy as np
from affine import Affine
from rasterio.windows import Window

from sar2map.pipeline.export.grid import Grid, GridChoice, own_grid
from sar2map.pipeline.export.placement import Placement
from sar2map.pipeline.export.resample import TILE_PX, Resampler
from sar2map.pipeline.export.values import Values, common_dtype
from sar2map.pipeline.export.vrt import has_mask_band
from sar2map.pipeline.memory.held import FILL_KEYS
from sar2map.pipeline.read.raster import Raster
from sar2map.pipeline.read.scene import Scene
from sar2map.solvers.compute import Array

# Attributes and coordinates that tell where an array lay, or sum up pixels that have since been resampled.
STALE = ("crs", "epsg", "transform", "spec", "res", "resolution", "grid_mapping", "proj:", "STATISTICS_", *FILL_KEYS)
CHUNK_PX = 4 * TILE_PX


def placed_array(scene: Scene, placement: Placement, choice: GridChoice) -> Any:
    """The scene where `placement` puts it, as a lazy array of bands, y and x. Only an upright grid has an x and a y."""
    import dask.array
    import xarray

    with scene.raster.borrow() as source:
        values, affine = Values.of_scene(source, scene.detected), None if choice else placement.affine()
        upright = Grid(placement.crs, affine, placement.size) if affine and affine.b == affine.d == 0 else None
        grid, is_untouched = upright or choice.grid(placement, own_grid(source)), upright is not None
        dtype, fill = common_dtype(source), source.nodata if is_untouched else values.nodata
        if fill is None and (has_mask_band(source) or not is_untouched):  # any whole number may be a value
            dtype, fill = np.result_type(dtype, np.float32), np.nan
        attrs, bands = _attributes(source, None if fill is None else dtype.type(fill)), list(source.indexes)
    name = scene.held or scene.path

    def chunk(block_info: Any) -> Array:
        _, (top, bottom), (left, right) = block_info[None]["array-location"]
        part = Grid(grid.crs, grid.affine @ Affine.translation(left, top), (right - left, bottom - top))
        canvas = _Canvas(len(bands), part.size, dtype)
        with closing(Raster(os.fspath(name))) as raster, raster.borrow() as source:
            if is_untouched:
                window = Window(left, top, *part.size)
                canvas.pixels[:] = [source.read(band, window=window) for band in bands]
                if has_mask_band(source):
                    canvas.pixels[:, source.read_masks(1, window=window) == 0] = fill
            else:
                Resampler(source, part.to_source(placement), values, part.to_source_densely(placement)).write(canvas)
        return canvas.pixels

    chunks = dask.array.core.normalize_chunks((-1, CHUNK_PX, CHUNK_PX), (len(bands), *grid.size[::-1]))
    pixels = dask.array.map_blocks(chunk, chunks=chunks, meta=np.empty((0, 0, 0), dtype), name=f"placed-{uuid4().hex}")
    array = xarray.DataArray(pixels, {"band": bands, **grid_coordinates(grid)}, ("band", "y", "x"), attrs=attrs)
    array = array if len(bands) > 1 else array.squeeze("band", drop=True)
    array = _labelled_like(array, scene.held.labels) if scene.held else array
    array.encoding["grid_mapping"] = "spatial_ref"
    return array.rename(scene.held and scene.held.labels.name)


def _attributes(source: Any, fill: Any) -> dict[str, Any]:
    names = source.descriptions
    attrs = {
        "_FillValue": fill,
        "scale_factor": None if source.scales[0] == 1 else source.scales[0],
        "add_offset": source.offsets[0] or None,
        "units": source.units[0] or None,
        "long_name": None if not all(names) else names if len(names) > 1 else names[0],
    }
    return {key: value for key, value in attrs.items() if value is not None}


def grid_coordinates(grid: Grid) -> dict[str, Any]:
    """`x`, `y` and `spatial_ref` for an upright grid."""
    affine, (width, height) = grid.affine, grid.size
    axes = {each["axis"]: each for each in grid.crs.cs_to_cf()}
    mapping = {**grid.crs.to_cf(), "spatial_ref": grid.crs.to_wkt()}
    return {
        "y": ("y", affine.f + affine.e * (np.arange(height) + 0.5), axes.get("Y")),
        "x": ("x", affine.c + affine.a * (np.arange(width) + 0.5), axes.get("X")),
        "spatial_ref": ((), 0, mapping | {"GeoTransform": " ".join(map(str, affine.to_gdal()))}),
    }


def _labelled_like(array: Any, labels: Any) -> Any:
    """With the bands, the date and the attributes of the array that it was made from."""
    coords = {
        name: each.variable
        for name, each in labels.coords.items()
        if not (_is_stale(name) or {"crs_wkt", "spatial_ref", "grid_mapping_name"} & each.attrs.keys())
    }
    attrs = {key: value for key, value in labels.attrs.items() if not _is_stale(key)}
    array = array.drop_vars("band", errors="ignore")
    array = array.rename(band=labels.dims[0]) if "band" in array.dims else array
    coords = {name: each for name, each in coords.items() if {*each.dims} <= {*array.dims}}
    return array.assign_coords(coords).assign_attrs(attrs)


def _is_stale(key: Any) -> bool:
    return any(str(key).startswith(each) if each[-1] in ":_" else key == each for each in STALE)


class _Canvas:
    """Takes a `Resampler`'s tiles in place of a file."""

    def __init__(self, count: int, size: tuple[int, int], dtype: Any) -> None:
        self.width, self.height = size
        self.pixels = np.empty((count, self.height, self.width), dtype)

    def write(self, values: Array, window: Any) -> None:
        self.pixels[:, *window.toslices()] = values

    def write_mask(self, valid: Array, window: Any) -> None:
        np.copyto(self.pixels[:, *window.toslices()], np.nan, where=~valid)
