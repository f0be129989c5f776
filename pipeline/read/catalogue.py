"""Finding the usable layers in what a user gives as maps."""

import io
import logging
import math
import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyogrio
from pyproj import CRS
from pyproj.exceptions import CRSError

from sar2map.pipeline.credentials import public
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.memory.held import hold, is_array
from sar2map.pipeline.read import osm
from sar2map.pipeline.read.condition import BadFilter
from sar2map.pipeline.read.crs import full_turn, stated_crs
from sar2map.pipeline.read.damage import check_length, name_other
from sar2map.pipeline.read.file_source import FileSource, public_layer, reading
from sar2map.pipeline.read.files import GDAL_NAME, check_name, existing_name, members, read_bytes, short_name, suffix
from sar2map.pipeline.read.layers import FrameSource, Source
from sar2map.pipeline.read.products import find_raster
from sar2map.pipeline.read.raster import is_vector

log = logging.getLogger(__name__)

Opener = Callable[[str | None], Source]  # takes the `where` expression

MOST_FEATURES = 200_000_000  # in one layer: more than any country's parcels
PARQUET = (".parquet", ".geoparquet")
# What is sought in a folder or a zip. A geodatabase is a folder itself.
MAP_FILE = re.compile(r"(?i).*?\.(gdb(?=/|$)|(shp|gpkg|geojsonl?|fgb|km[lz]|gml|tab|mif|(geo)?parquet)$)")
SCENE_LAYERS = {"unmatched_lines", "corner_graph"}  # only the GeoPackages of `register` and `extract` have these
OWN_TAG = "SAR2MAP"  # marks other GeoPackages and GeoParquet, and these mark GeoJSON, FlatGeobuf and Shapefiles:
OWN_MARKS = {"DESCRIPTION": "Written by sar2map", "DBF_DATE_LAST_UPDATE": "1978-06-27"}  # any edit renews the date


def find_sources(
    maps: Any, layer: str | Sequence[str] | None, where: str | None, pixel_m: float = osm.USUAL_PIXEL_M
) -> list[Source]:
    """Every layer that holds lines or polygons, or those named. Of OpenStreetMap, what shows at `pixel_m`."""
    given = list(maps) if isinstance(maps, list | tuple) else [maps]
    if not given:
        raise InputError("No map was given: give at least one file of lines or polygons, or a DEM of mountains.")
    listed = [layers_of(each, k) for k, each in enumerate(given)]
    openers = _chosen(listed if layer else [osm.usual_layers(layers, pixel_m) for layers in listed], layer)
    sources = _filtered(openers, where or None)
    for source in sources:
        if source.count > MOST_FEATURES:
            raise InputError(
                f"There are {source.count:,} features in {source}, over the limit of {MOST_FEATURES:,}: "
                "cut out the scene's region, for example with ogr2ogr -spat."
            )
    usable = [source for source in sources if source.has_lines()]
    if not usable:
        name_other(sources[0].file or "")
        names = ", ".join(dict.fromkeys(source.file or source.name for source in sources))
        if where:
            raise InputError(f'--where "{where}" selects no lines or polygons in {names}: widen it, or leave it out.')
        held = "only points or empty geometries" if any(source.count for source in sources) else "no features"
        raise InputError(f"The map {names} holds {held}: give lines or polygons, such as roads, parcels or a coast.")
    return usable


def source_crs(source: Source, override: Any) -> CRS:
    stated = source.crs if override is None else override
    try:
        crs = stated_crs(stated)
    except CRSError as error:
        raise InputError(f"{stated} is not a known CRS: give --map-crs a code such as EPSG:4326.") from error
    if crs is None:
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
    if is_array(given) or (hasattr(given, "read") and hasattr(given, "transform")):
        return _reference(given, None, f"raster {position + 1}")
    if not isinstance(given, str | os.PathLike):
        raise InputError(
            f"A map must be a path, a GeoDataFrame with geometry or a DataArray, not a {type(given).__name__}: "
            "the scene comes first, then the map."
        )
    file = existing_name(given, "map")
    held = {} if suffix(file) in PARQUET else members(file)
    files = sorted({each.removesuffix(at) + found[0] for at, each in held.items() if (found := MAP_FILE.match(at))})
    is_unknown = bool(held and not files and "" not in held)  # a folder or a zip that GDAL may know as a whole
    try:
        if layers := [layer for each in files or [held.get("", file)] for layer in _layers(each, bool(files))]:
            return layers
    except InputError:
        if files or not (is_unknown or _is_raster(file)):
            raise
    if not files and _is_raster(file):
        return _reference(file, file, Path(short_name(file)).stem)
    name_other(file)
    if is_unknown:
        raise InputError(f"{file} holds no known kind of map: name the file, also if it lies deeper or in a zip.")
    raise InputError(f"The map {file} has no layer with geometry that sar2map did not write: give lines or polygons.")


def _is_raster(file: str) -> bool:
    try:
        return bool(find_raster(file))
    except InputError:
        return False


def _reference(given: Any, file: str | None, name: str) -> list[tuple[str, Opener]]:
    from sar2map.pipeline.reference.source import Reference

    return [(name, partial(Reference, hold(given), file, name))]


def _layers(file: str, among_others: bool) -> list[tuple[str, Opener]]:
    """Among others, none of a plain table, or of our own output: a scene's lines would match it wherever it lay."""
    is_parquet = suffix(file) in PARQUET or (file.endswith("}") and not (is_vector(file) or _is_raster(file)))
    check_name(file, vectors=not (GDAL_NAME.match(file) or is_parquet))
    with reading(file):
        check_length(file)
        if is_parquet:
            frame, name = _read_parquet(file, among_others), Path(public(file)).stem
            return [] if frame is None else [(name, partial(FrameSource, frame, file, name))]
        names = [name for name, geometry in pyogrio.list_layers(file) if geometry]
        if among_others and names and _is_own(names, pyogrio.read_info(file, layer=names[0])):
            log.info("Leaving out %s, which sar2map wrote", public(file))
            return []
    own: list[tuple[str, Opener]] = [(public_layer(file, name), partial(FileSource, file, name)) for name in names]
    return own + osm.seen_layers(file, names)


def _is_own(names: list[str], info: dict[str, Any]) -> bool:
    tags = (info["dataset_metadata"] or {}) | (info["layer_metadata"] or {})
    is_summary = names == ["footprints"] and "ce90_m" in info["fields"]
    return bool(SCENE_LAYERS & set(names) or is_summary or OWN_TAG in tags or OWN_MARKS.items() & tags.items())


def _read_parquet(file: str, among_others: bool) -> Any:
    """With its types and its nulls as stored, and with any index as columns."""
    import geopandas
    import pandas
    from pyarrow import parquet

    source = io.BytesIO(read_bytes(file)) if re.match(r"/vsi|https?:", file) else file
    tags = parquet.read_metadata(source).metadata or {} if among_others and not Path(file).is_dir() else {b"geo": b""}
    if b"geo" not in tags or OWN_TAG.encode() in tags.get(b"PANDAS_ATTRS", b""):
        return None
    return geopandas.read_parquet(source, to_pandas_kwargs={"types_mapper": pandas.ArrowDtype, "ignore_metadata": True})


def _chosen(maps: list[list[tuple[str, Opener]]], layer: str | Sequence[str] | None) -> list[Opener]:
    """Names choose among the layers of a map that has several; a map of one layer needs no choice."""
    names = [name for layers in maps for name, _ in layers]
    wanted = ([layer] if layer in names else layer.split(",")) if isinstance(layer, str) else list(layer or [])
    for name in wanted:
        if name not in names:
            raise InputError(f"There is no layer {name} in the map: give --layer one of {', '.join(names)}.")
    if SCENE_LAYERS & set(names) and not wanted:
        raise InputError("A map is sar2map's own output, whose lines came from a scene: leave it out, or give --layer.")
    return [opener for layers in maps for name, opener in layers if not wanted or name in wanted or len(layers) == 1]


def _filtered(openers: list[Opener], where: str | None) -> list[Source]:
    """The filter applies to the layers that it fits, and must fit one."""
    sources, misfits = [], []
    for opener in openers:
        try:
            source = opener(where)
        except BadFilter as error:
            source = opener(None)
            misfits.append((source, error))
        sources.append(source)
    if len(misfits) == len(sources):
        raise misfits[0][1]
    for source, _ in misfits:
        log.warning("--where does not fit the fields of %s, so all of it is used", source)
    return sources
