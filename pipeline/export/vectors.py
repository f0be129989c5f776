"""Writing layers of vectors."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import geopandas
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError

from sar2map.pipeline.read.files import quietly, root_cause

GPKG_VERSION = "1.2"  # older GDAL and QGIS warn about a later one


def layer(geometry: Any, crs: Any, /, **columns: Any) -> geopandas.GeoDataFrame:
    return geopandas.GeoDataFrame(columns, geometry=geopandas.array.from_shapely(geometry, crs=crs))


def write_layer(frame: Any, path: Path, name: str, append: bool = False, geometry_type: str | None = None) -> None:
    """Add a layer to a file whose suffix names its format. A failure is an `OSError`."""
    if path.suffix.lower().endswith("parquet"):
        frame.to_parquet(path, index=False)
        return
    options: dict[str, Any] = {}
    if path.suffix.lower() == ".gpkg":
        frame = frame.copy(deep=False)
        frame.columns = free_names(map(str, frame.columns), [])
        fid, geom = free_names(["fid", "geom"], frame.columns)
        options = {"VERSION": GPKG_VERSION, "FID": fid, "GEOMETRY_NAME": geom}
    try:
        with quietly():  # about layers in pixels, which have no CRS
            pyogrio.write_dataframe(frame, path, name, append=append, geometry_type=geometry_type, **options)
    except (DataLayerError, DataSourceError) as error:
        raise OSError(root_cause(error)) from error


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
