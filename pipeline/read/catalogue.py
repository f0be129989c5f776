"""Finding the usable layers in what a user gives as maps."""

from __future__ import annotations

import logging
import math
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS
from pyproj.exceptions import CRSError

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read.crs import crs_of, full_turn, is_on_earth
from sar2map.pipeline.read.files import GDAL_NAME, absolute_name, check_name, quietly, zip_members
from sar2map.pipeline.read.layers import BadFilter, FileSource, FrameSource, Source, unreadable
from sar2map.pipeline.read.raster import is_raster

log = logging.getLogger(__name__)

Opener = Callable[[str | None], Source]  # takes the `where` expression

MOST_FEATURES = 200_000_000  # in one layer: more than any country's parcels
MAP_SUFFIXES = (".shp", ".gpkg", ".geojson", ".fgb", ".kml", ".gml", ".tab")  # sought in a folder or a zip


def find_sources(maps: Any, layer: str | Sequence[str] | None, where: str | None) -> list[Source]:
    """Every layer that holds lines or polygons, or those named."""
    given = list(maps) if isinstance(maps, list | tuple) else [maps]
    if not given:
        raise InputError("No map was given: give at least one file of lines or polygons.")
    openers = _chosen([layers_of(each, k) for k, each in enumerate(given)], layer)
    sources = _filtered(openers, where or None)
    for source in sources:
        if source.count > MOST_FEATURES:
            raise InputError(
                f"There are {source.count:,} features in {source}, over the limit of {MOST_FEATURES:,}: "
                "cut out the scene's region, for example with ogr2ogr -spat."
            )
    usable = [source for source in sources if source.has_lines()]
    if not usable:
        names = ", ".join(dict.fromkeys(source.file or source.name for source in sources))
        if where:
            raise InputError(f'--where "{where}" selects no lines or polygons in {names}: widen it, or leave it out.')
        held = "only points or empty geometries" if any(source.count for source in sources) else "no features"
        raise InputError(f"The map {names} holds {held}: give lines or polygons, such as roads, parcels or a coast.")
    return usable


def source_crs(source: Source, override: Any) -> CRS:
    stated = source.crs if override is None else override
    try:
        crs = None if stated is None else crs_of(stated if isinstance(stated, str) else CRS(stated).srs)
    except CRSError as error:
        raise InputError(f"{stated} is not a known CRS: give --map-crs a code such as EPSG:4326.") from error
    if crs is None or not is_on_earth(crs) or crs.name.startswith("Undefined"):  # a GeoPackage's word for none
        raise InputError(f"There is no CRS for {source}: set one with --map-crs, for example --map-crs EPSG:4326.")
    turn, (left, bottom, right, top) = full_turn(crs), source.bounds
    beyond = max(abs(left), abs(right)) > 1.01 * turn or max(abs(bottom), abs(top)) > 1.01 * turn / 4
    if turn and beyond and math.isfinite(left):
        raise InputError(
            f"The coordinates of {source} reach ({right:.7g}, {top:.7g}), so they are not longitude and latitude in "
            f"{crs.name}: set the true CRS with --map-crs, or swap the axes."
        )
    return crs


def layers_of(given: Any, position: int = 0) -> list[tuple[str, Opener]]:
    """The name of each layer of one map, and how to open it."""
    if hasattr(given, "geometry") and hasattr(given, "to_crs"):
        name = f"GeoDataFrame {position + 1}"
        frame = given if hasattr(given, "columns") else given.to_frame("geometry")
        return [(name, partial(FrameSource, frame, None, name))]
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"A map must be a path or a GeoDataFrame with geometry, not a {type(given).__name__}: "
            "the scene comes first, then the map."
        )
    file = absolute_name(given)
    if not GDAL_NAME.match(file) and not os.path.lexists(file):
        raise InputError(f"The map {file} does not exist: check the path.")
    if file.lower().endswith("parquet"):
        check_name(file)
        return [(Path(file).stem, partial(FrameSource, _read_parquet(file), file, Path(file).stem))]
    return [(name, partial(FileSource, member, name)) for member in _members(file) for name in _layer_names(member)]


def _read_parquet(file: str) -> Any:
    import geopandas

    try:
        return geopandas.read_parquet(file)
    except (OSError, ValueError) as error:
        raise unreadable(file, error) from error


def _members(file: str) -> list[str]:
    """The maps in a folder, or at any depth of a zip; else the file itself."""
    path = Path(file)
    if path.is_dir():
        names = [str(member) for member in sorted(path.iterdir())]
    else:
        names = [f"/vsizip/{file}/{name}" for name in zip_members(path)]
    return [name for name in names if name.lower().endswith(MAP_SUFFIXES)] or [file]


def _layer_names(file: str) -> list[str]:
    check_name(file, vectors=not GDAL_NAME.match(file))
    try:
        with quietly():
            names = [name for name, geometry in pyogrio.list_layers(file) if geometry]
    except (DataLayerError, DataSourceError) as error:
        if not is_raster(file):
            raise unreadable(file, error) from error
        names = []
    if not names and is_raster(file):
        raise InputError(f"{file} is a raster, not a vector map: give the scene first, then the map.")
    if not names:
        raise InputError(f"The map {file} has no layer with geometry: give a file of lines or polygons.")
    return names


def _chosen(maps: list[list[tuple[str, Opener]]], layer: str | Sequence[str] | None) -> list[Opener]:
    """Names choose among the layers of a map that has several; a map of one layer needs no choice."""
    names = [name for layers in maps for name, _ in layers]
    wanted = ([layer] if layer in names else layer.split(",")) if isinstance(layer, str) else list(layer or [])
    for name in wanted:
        if name not in names:
            raise InputError(f"There is no layer {name} in the map: give --layer one of {', '.join(names)}.")
    return [opener for layers in maps for name, opener in layers if not wanted or name in wanted or len(layers) == 1]


def _filtered(openers: list[Opener], where: str | None) -> list[Source]:
    """The filter applies to the layers that it fits, and must fit one."""
    sources, misfits = [], []
    for opener in openers:
        try:
            source = opener(where)
            if where:
                source.has_lines()
        except BadFilter as error:
            source = opener(None)
            misfits.append((source, error))
        sources.append(source)
    if len(misfits) == len(sources):
        raise misfits[0][1]
    for source, _ in misfits:
        log.warning("--where does not fit the fields of %s, so all of it is used", source)
    return sources
