"""Writing layers of vectors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from sar2map.pipeline.read.files import quietly, root_cause
from sar2map.solvers.compute import Array

Columns = dict[str, Array]

GPKG_VERSION = "1.2"  # older GDAL and QGIS warn about a later one


def write_shapes(path: Path, name: str, xy: Array, crs: CRS | None, columns: Columns) -> None:
    """Add a layer of points `(n, 2)`, of lines `(n, 2, 2)` or of Shapely polygons `(n,)` to a GeoPackage."""
    kind, build = (("Polygon", np.asarray), ("Point", shapely.points), ("LineString", shapely.linestrings))[xy.ndim - 1]
    with _writing(path, name, len(xy)):
        pyogrio.raw.write(
            str(path), shapely.to_wkb(build(xy)), list(columns.values()), list(columns), layer=name, driver="GPKG",
            geometry_type=kind, crs=crs and crs.to_wkt(), VERSION=GPKG_VERSION,
        )  # fmt: skip


def write_frame(path: Path, name: str, frame: Any, append: bool = False, geometry_type: str | None = None) -> None:
    """Add a user's features, whatever their attributes, to a file whose suffix names its format."""
    if path.suffix.lower().endswith("parquet"):
        frame.to_parquet(path, index=False)
        return
    options: dict[str, Any] = {}
    if path.suffix.lower() == ".gpkg":
        frame = frame.copy(deep=False)
        frame.columns = free_names(map(str, frame.columns), [])
        fid, geom = free_names(["fid", "geom"], frame.columns)
        options = {"VERSION": GPKG_VERSION, "FID": fid, "GEOMETRY_NAME": geom}
    with _writing(path, name, len(frame)):
        pyogrio.write_dataframe(frame, path, name, append=append, geometry_type=geometry_type, **options)


@contextmanager
def _writing(path: Path, name: str, count: int) -> Iterator[None]:
    """A failure becomes an `OSError`. One that comes while GDAL closes the file raises nothing, so look again."""
    try:
        with quietly():  # about layers in pixels, which have no CRS
            yield
            is_gpkg = path.suffix.lower() == ".gpkg"
            info = pyogrio.read_info(path, name if is_gpkg else None, force_feature_count=True)
    except (DataLayerError, DataSourceError) as error:
        raise OSError(root_cause(error)) from error
    if info["features"] < count or (is_gpkg and not info["capabilities"]["fast_spatial_filter"]):
        raise OSError(f"the layer {name} was cut short")


def free_names(wanted: Iterable[str], taken: Iterable[str]) -> list[str]:
    """A GeoPackage tells no capitals apart, so names that would clash get a number.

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
