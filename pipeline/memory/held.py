"""An array as a raster that GDAL reads by name, so that every stage and output treats it as it does a file."""

import os
import re
import shutil
import tempfile
import weakref
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.windows import Window

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.memory.coordinates import image_dims, position
from sar2map.pipeline.read.files import quietly

MOST_IN_MEMORY = 2**30  # bytes; the copy of a larger array goes to a temporary file, so a lazy one need not fit
STRIP_BYTES = 2**26  # computed at a time, in whole chunks
MOST_BANDS = 4096  # far more than any time series; GeoTIFF itself ends at 65,535
FILL_KEYS = ("_FillValue", "nodata", "missing_value", "fill_value")
OWN_KEYS = (*FILL_KEYS, "scale_factor", "add_offset", "long_name", "units", "crs", "grid_mapping", "AREA_OR_POINT")
LAYOUT = {"tiled": True, "interleave": "band", "bigtiff": "yes"}
TIME_TAG = "ACQUISITION_START"


def is_array(given: Any) -> bool:
    return hasattr(given, "data_vars") or (hasattr(given, "__array__") and not hasattr(given, "geometry"))


def hold(given: Any) -> Any:
    """A `Held` for an array. Anything else is returned as it is."""
    return Held(given) if is_array(given) else given


class Held(os.PathLike[str]):
    """A copy of a DataArray, a Dataset or a bare array, which serves as a path for as long as this object lives.

    A lazy array is computed once: the stages read each window several times. `labels` is the array without its pixels.
    """

    def __init__(self, given: Any, beside_bytes: int = 0) -> None:
        """`beside_bytes` are those of the arrays that are held with it."""
        array = _as_bands(given)
        rows, columns = array.dims[1:]
        empty = array.drop_vars([key for key, each in array.coords.items() if {rows, columns} & {*each.dims}])[
            :, :0, :0
        ]
        self.labels = empty.copy(data=np.empty(empty.shape)).compute()
        self.was_lazy = bool(array.chunks)
        self._claim(array.nbytes + beside_bytes)
        with quietly():
            target = rasterio.open(self.name, "w", "GTiff", *array.shape[::-1], **_profile(array), **position(array))
        with target:
            _describe(array, target)
            _copy(array, target)

    def __fspath__(self) -> str:
        return self.name

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy in another process needs the pixels."""
        with rasterio.MemoryFile() as memory:
            rasterio.shutil.copy(self.name, memory.name, driver="GTiff", **LAYOUT)
            return _restored, (memory.read(), self.labels)

    def _claim(self, size_bytes: int) -> None:
        title = re.sub(r"[^\w-]+", "_", str(self.labels.name or "array"))[:64]
        if size_bytes <= MOST_IN_MEMORY:
            memory = rasterio.MemoryFile(filename=title)
            self.name: str = memory.name
            weakref.finalize(self, memory.close)
        else:
            folder = tempfile.mkdtemp()
            self.name = f"{folder}/{title}"
            weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)


def _restored(stored: bytes, labels: Any) -> Held:
    held = Held.__new__(Held)
    held.labels, held.was_lazy = labels, False
    held._claim(len(stored))
    with rasterio.MemoryFile(stored) as memory:
        rasterio.shutil.copy(memory.name, held.name, driver="GTiff", **LAYOUT)
    return held


def _as_bands(given: Any) -> Any:
    """A DataArray of bands, rows and columns."""
    import xarray

    if isinstance(given, xarray.Dataset):
        images = {name: each for name, each in given.data_vars.items() if each.ndim >= 2}
        if not images:
            raise InputError("The Dataset holds no image: give a variable that has rows and columns.")
        mappings = [name for name, each in given.data_vars.items() if not each.ndim]
        attrs = given.attrs | {k: v for k, v in next(iter(images.values())).attrs.items() if k != "long_name"}
        given = given.set_coords(mappings)[list(images)].to_dataarray("variable").assign_attrs(attrs)
    elif not isinstance(given, xarray.DataArray):
        given = xarray.DataArray(given if hasattr(given, "dask") else np.asanyarray(given)).rename(None)
        if given.ndim == 3 and given.shape[2] < min(given.shape[:2]):  # a picture, with its colours last
            given = given.transpose("dim_2", ...)
    if given.ndim < 2 or not given.size or given.dtype.kind not in "buifc":
        raise InputError(f"An image needs rows and columns of numbers, not {given.dtype} of the shape {given.shape}.")
    dims = image_dims(given)
    given = given.squeeze([dim for dim in given.dims if dim not in dims and given.sizes[dim] == 1])
    others = [dim for dim in given.dims if dim not in dims]
    if len(others) > 1 or any(
        dim == "time" or given[dim].dtype.kind == "M" or given.sizes[dim] > MOST_BANDS for dim in others
    ):
        raise InputError(
            f"The array has the dimensions {dict(given.sizes)}, and a scene has only rows, columns and bands: choose "
            "one date, as with isel, or give the dates to sar2map.stack."
        )
    return given.transpose(*others, *dims) if others else given.transpose(*dims).expand_dims("band")


def _profile(array: Any) -> dict[str, Any]:
    dtype = np.dtype({"bool": "uint8", "float16": "float32"}.get(array.dtype.name, array.dtype.name))
    fill = next((array.attrs[key] for key in FILL_KEYS if array.attrs.get(key) is not None), None)
    if fill is not None and dtype.kind in "iu" and not np.iinfo(dtype).min <= fill <= np.iinfo(dtype).max:
        fill = None  # left over from before a change of type
    return {"dtype": dtype, "nodata": fill, **LAYOUT}


def _describe(array: Any, target: Any) -> None:
    attrs, count = array.attrs, len(array)
    labels = [each.values for each in array.coords.values() if each.dtype.kind in "UO" and each.dims == array.dims[:1]]
    names = np.ravel(labels[0] if labels else attrs.get("long_name", array.name or "")).tolist()
    if len(names) == count:  # selecting bands leaves the names of all in the attributes
        target.descriptions = list(map(str, names))
    for setting, key in (("scales", "scale_factor"), ("offsets", "add_offset"), ("units", "units")):
        if np.ndim(value := attrs.get(key)) == 0 and value is not None:
            setattr(target, setting, [value] * count)
    tags = {str(key): value for key, value in attrs.items() if isinstance(value, str | int | float | np.number)}
    times = [each.values for each in array.coords.values() if each.dtype.kind == "M" and not each.ndim]
    tags |= {TIME_TAG: np.datetime_as_string(times[0], "s")} if times else {}
    target.update_tags(**{key: tags[key] for key in tags.keys() - {*OWN_KEYS, "bidx", "ns"}})


def _copy(array: Any, target: Any) -> None:
    height, width = array.shape[1:]
    ends = np.cumsum(array.chunks[1]) if array.chunks else np.arange(1, height + 1)
    strips = (ends - 1) * (array.nbytes // height) // STRIP_BYTES
    ends = ends[np.diff(strips, append=-1) != 0].tolist()
    for top, bottom in zip([0, *ends], ends, strict=False):
        values = np.asarray(array.variable[:, top:bottom], target.dtypes[0])
        target.write(values, window=Window(0, top, width, bottom - top))
