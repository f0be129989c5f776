"""Where a DataArray says that its pixels lie, by the conventions of CF, rioxarray, odc-geo and stackstac."""

import json
from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS
from pyproj.exceptions import CRSError
from rasterio.control import GroundControlPoint

from sar2map.pipeline.errors import InputError
from sar2map.solvers.compute import Array

X_NAMES, Y_NAMES = ("x", "xc", "lon", "longitude"), ("y", "yc", "lat", "latitude")  # pairs, the most exact first
NODES = 24  # each way, at which coordinates are read
EVEN_PX = 0.01  # coordinates that a geotransform gives to within this, or to their own rounding, are that geotransform


def image_dims(array: Any) -> tuple[Any, Any]:
    """The dimensions of rows and of columns: those that are named so, or else the last two."""
    rows, columns = (_named(array.dims, names) for names in (Y_NAMES, X_NAMES))
    return (rows, columns) if rows and columns else tuple(array.dims)[-2:]


def position(array: Any) -> dict[str, Any]:
    """`crs`, with `transform` or `gcps`, as rasterio takes them; nothing for an array that does not say.

    Coordinates come before attributes, since slicing keeps only those up to date.
    """
    marks = {key: value for each in (array, *array.coords.values()) for key, value in each.attrs.items()}
    crs = _crs(array, marks)
    for x_name, y_name in zip(X_NAMES, Y_NAMES, strict=True):
        x, y = (_named(array.coords, [name]) for name in (x_name, y_name))
        in_degrees = x_name.startswith("lon")
        if not (x and y and array[x].ndim and array[y].ndim and (crs or in_degrees)):
            continue
        own = crs if crs and (crs.is_geographic or not in_degrees) else CRS("EPSG:4326")
        pixels, xy = _nodes(array, x, y)
        if affine := _even(pixels, xy, array[x].dtype, array[x].ndim == 1):
            return {"crs": own.to_wkt(), "transform": affine}
        table = np.hstack([pixels[:, ::-1], xy]).tolist()
        return {"crs": own.to_wkt(), "gcps": [GroundControlPoint(*row) for row in table]}
    if crs and "gcps" in marks:
        return {"crs": crs.to_wkt(), "gcps": _gcps(marks["gcps"])}
    if crs and "GeoTransform" in marks:
        return {"crs": crs.to_wkt(), "transform": Affine.from_gdal(*map(float, marks["GeoTransform"].split()))}
    if crs and "transform" in marks:
        return {"crs": crs.to_wkt(), "transform": Affine(*tuple(marks["transform"])[:6])}
    return {}


def _named(labels: Any, names: Any) -> Any:
    return next((label for name in names for label in labels if str(label).lower() == name), None)


def _crs(array: Any, marks: dict[str, Any]) -> CRS | None:
    stated = [marks[key] for key in ("crs_wkt", "spatial_ref", "crs", "epsg") if key in marks]
    stated += [array[key].item() for key in ("epsg", "proj:epsg", "proj:code") if key in array.coords]
    try:
        return (
            CRS.from_user_input(stated[0]) if stated else CRS.from_cf(marks) if "grid_mapping_name" in marks else None
        )
    except (CRSError, KeyError) as error:
        raise InputError(f"The array's CRS cannot be read ({error}): set it, as with rio.write_crs.") from None


def _nodes(array: Any, x: Any, y: Any) -> tuple[Array, Array]:
    """The centres of some pixels, and their coordinates."""
    dims = image_dims(array)
    rows, columns = (np.unique(np.linspace(0, array.sizes[dim] - 1, NODES).round().astype(int)) for dim in dims)
    picked = array.isel(dict(zip(dims, (rows, columns), strict=True)))
    sizes = dict(zip(dims, (len(rows), len(columns)), strict=True))
    xy = np.column_stack([np.asarray(picked[name].variable.set_dims(sizes), float).ravel() for name in (x, y)])
    pixels, known = np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2) + 0.5, np.isfinite(xy).all(axis=1)
    return pixels[known], xy[known]


def _even(pixels: Array, xy: Array, dtype: Any, is_upright: bool) -> Affine | None:
    design = np.column_stack([pixels, np.ones(len(pixels))])
    matrix = np.linalg.lstsq(design, xy - xy[:1])[0].T
    if is_upright:
        matrix[0, 1] = matrix[1, 0] = 0
    rounding = np.finfo(np.result_type(dtype, np.float32)).eps * np.abs(xy).max(initial=0)
    if (np.abs(design @ matrix.T - xy + xy[:1]) > EVEN_PX * np.abs(matrix[:, :2]).max() + rounding).any():
        return None
    matrix[:, 2] += xy[:1].sum(axis=0)
    return Affine(*(float(f"{term:.13g}") for term in matrix.ravel()))  # so that a grid of 10 m is exactly that


def _gcps(stored: Any) -> list[GroundControlPoint]:
    """rioxarray keeps them as GeoJSON."""
    return [
        GroundControlPoint(each["properties"]["row"], each["properties"]["col"], *each["geometry"]["coordinates"])
        for each in (json.loads(stored) if isinstance(stored, str) else stored)["features"]
    ]
