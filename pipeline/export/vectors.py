"""Writing layers of vectors."""

import json
import logging
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read.catalogue import OWN_MARKS, OWN_TAG
from sar2map.pipeline.read.files import quietly, root_cause
from sar2map.pipeline.read.layers import as_arrow
from sar2map.solvers.compute import Array

log = logging.getLogger(__name__)

Columns = dict[str, Array]

GPKG_VERSION = "1.2"  # older GDAL and QGIS warn about a later one
DBF_DIGITS = 18  # with any sign; GDAL reads a wider field of a Shapefile as floats
CUT_TEXT = re.compile(r"(?s)^Value .* of field (\S+) has been truncated")
PARTICULARS = re.compile(r"(?s)^Value .* (?=of field)|of feature \d+")  # of a warning that GDAL gives for each feature


def write_shapes(path: Path, name: str, xy: Array, crs: CRS | None, columns: Columns) -> None:
    """Add a layer of points `(n, 2)`, of lines `(n, 2, 2)` or of Shapely polygons `(n,)` to a GeoPackage."""
    fields = {
        key: pa.array(values, pa.string() if values.dtype.kind in "OU" else None, from_pandas=True)
        for key, values in columns.items()
    }
    with _writing(path, name, len(xy)):
        pyogrio.write_arrow(
            pa.table({**fields, "geom": _wkb(xy)}), str(path), name, "GPKG", "geom",
            ("Polygon", "Point", "LineString")[xy.ndim - 1], crs and crs.to_wkt(), VERSION=GPKG_VERSION,
        )  # fmt: skip


def _wkb(xy: Array) -> Any:
    """Points and segments have a fixed size, so they are packed directly: that is thirty times quicker than Shapely.

    >>> shapely.from_wkb(_wkb(np.array([[[0, 1], [2, 3.5]]])).to_pylist())
    array([<LINESTRING (0 1, 2 3.5)>], dtype=object)
    """
    if xy.ndim == 1:
        return pa.array(shapely.to_wkb(xy), pa.binary())
    head = struct.pack("<BI", 1, 1) if xy.ndim == 2 else struct.pack("<BII", 1, 2, xy.shape[1])
    packed = np.empty(len(xy), [("head", f"V{len(head)}"), ("xy", "<f8", xy.shape[1:])])
    packed["head"], packed["xy"] = head, xy
    return pa.Array.from_buffers(pa.binary(packed.itemsize), len(xy), [None, pa.py_buffer(packed)]).cast(pa.binary())


def write_frame(
    path: Path,
    name: str,
    frame: Any,
    append: bool = False,
    geometry_type: str | None = None,
    fid: str | None = None,
    metadata: dict[str, str] | None = None,
) -> None:
    """Add a user's features, whatever their attributes, to a file whose suffix names its format.

    The column `fid` holds their ids. It is an attribute in a format that stores none. The file is marked as an
    output, which no folder of maps takes in, unless it is a GeoPackage and the layer has `metadata` of its own.
    """
    kind, frame = path.suffix.lower(), frame.copy(deep=False)
    if kind.endswith("parquet"):
        frame.attrs = frame.attrs | {OWN_TAG: "output"}
        frame.to_parquet(path, index=False)
        return
    # GDAL would take a field called OGC_FID for the ids, and drop it.
    frame.columns = free_names(("ogc_fid" if each == "OGC_FID" != fid else str(each) for each in frame.columns), [])
    for column in frame.columns.drop(frame.geometry.name):
        values = _for_gdal(as_arrow(frame[column]), kind)
        if kind == ".shp" and _is_too_wide(values):
            raise InputError(f"The numbers of the field {column} would be rounded in {path.name}: write a .gpkg.")
        frame[column] = pandas.arrays.ArrowExtensionArray(values)
    spare_fid, geom = free_names(["fid", "geom"], frame.columns)
    options: dict[str, dict[str, Any]] = {
        ".gpkg": {
            "VERSION": GPKG_VERSION,
            "FID": fid or spare_fid,
            "GEOMETRY_NAME": geom,
            **({"layer_metadata": metadata} if metadata else {"dataset_metadata": {OWN_TAG: "output"}}),
        },
        ".geojson": {"DESCRIPTION": OWN_MARKS["DESCRIPTION"]} | ({"ID_FIELD": fid} if fid else {}),
        ".fgb": {"DESCRIPTION": OWN_MARKS["DESCRIPTION"], "SPATIAL_INDEX": "NO"},  # an index would reorder them
        ".shp": {"DBF_DATE_LAST_UPDATE": OWN_MARKS["DBF_DATE_LAST_UPDATE"]},
    }
    with _writing(path, name, len(frame)):
        pyogrio.write_dataframe(
            frame, path, name, append=append, geometry_type=geometry_type, use_arrow=True, **options[kind]
        )


def _for_gdal(values: Any, kind: str) -> Any:
    """As text, the values that GDAL or the format would round or drop."""
    if pa.types.is_dictionary(values.type):
        values = values.cast(values.type.value_type)
    if pa.types.is_uint64(values.type):
        return values.cast(pa.int64() if max(values.drop_null().to_pylist(), default=0) < 2**63 else pa.string())
    is_plain = pa.types.is_floating(values.type) or pa.types.is_integer(values.type) or pa.types.is_date(values.type)
    if is_plain or values.type in (pa.bool_(), pa.string(), pa.large_string()):
        return values
    if pa.types.is_timestamp(values.type) and kind != ".shp":
        return values
    if values.type in (pa.binary(), pa.large_binary()) and kind in (".gpkg", ".fgb"):
        return values
    if kind == ".geojson" and (pa.types.is_list(values.type) or isinstance(values.type, pa.BaseExtensionType)):
        return values
    return pa.array([None if value is None else _text(value) for value in values.to_pylist()], pa.string())


def _is_too_wide(values: Any) -> bool:
    numbers = values.drop_null().to_numpy() if pa.types.is_int64(values.type) else np.empty(0, np.int64)
    return max(len(str(end)) for end in (numbers.min(initial=0), numbers.max(initial=0))) > DBF_DIGITS


def _text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_text)
    return value.hex() if isinstance(value, bytes) else getattr(value, "isoformat", value.__str__)()


@contextmanager
def _writing(path: Path, name: str, count: int) -> Iterator[None]:
    """A failure becomes an `OSError`. One that comes while GDAL closes the file raises nothing, so look again."""
    try:
        with quietly() as heard:
            yield
            is_gpkg = path.suffix.lower() == ".gpkg"
            info = pyogrio.read_info(path, name if is_gpkg else None, force_feature_count=True)
    except (DataLayerError, DataSourceError) as error:
        raise OSError(root_cause(error)) from error
    if info["features"] < count or (is_gpkg and not info["capabilities"]["fast_spatial_filter"]):
        raise OSError(f"the layer {name} was cut short")
    complaints = [str(each.message) for each in heard if each.category is RuntimeWarning]  # GDAL's
    if cut := next(filter(None, map(CUT_TEXT.match, complaints)), None):
        raise InputError(f"The text of the field {cut[1]} would be truncated in {path.name}: write a .gpkg instead.")
    for complaint in {PARTICULARS.sub("", each): each for each in complaints}.values():
        log.warning("%s: %s", path.name, complaint)


def free_names(wanted: Iterable[str], taken: Iterable[str]) -> list[str]:
    """GDAL tells no capitals apart, so names that would clash get a number.

    >>> free_names(["Name", "name", "fid"], ["FID"])
    ['Name', 'name_2', 'fid_2']
    """
    used, names = {name.lower() for name in taken}, []
    for stem in wanted:
        name, number = stem, 1
        while name.lower() in used:
            number += 1
            name = f"{stem}_{number}"
        used.add(name.lower())
        names.append(name)
    return names
