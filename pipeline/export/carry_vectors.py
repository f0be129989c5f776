"""Vectors traced on the scene to where they belong, and vectors of a map into the scene's pixels."""

import logging
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import shapely
from pyproj import CRS

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.carry import check_overlap, overlaps
from sar2map.pipeline.export.folder import OGR_SUFFIXES, PathLike
from sar2map.pipeline.export.grid import parse_crs
from sar2map.pipeline.export.placement import Placement, near_longitude
from sar2map.pipeline.export.vectors import free_names, write_frame
from sar2map.pipeline.nodes import Mapping
from sar2map.pipeline.read.catalogue import layers_of
from sar2map.pipeline.read.crs import check_datum, crs_of, full_turn, stated_crs
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.layers import EVERYWHERE, Source
from sar2map.pipeline.read.paths import Bounds
from sar2map.pipeline.terrain.sight import flag_step_px
from sar2map.solvers.compute import Array

log = logging.getLogger(__name__)

SUFFIXES = (*OGR_SUFFIXES, ".parquet")
STRAIGHT_PX = 16  # where the correction bends, a longer edge gets more vertices
BULGE = 0.05  # the map is read this much farther than the scene reaches, as a share of its size


def holds_vectors(source: PathLike) -> bool:
    try:
        return bool(layers_of(source))
    except InputError:
        return Path(source).suffix.lower() in SUFFIXES  # so that the message speaks of vectors


def carry_vectors(
    layers: list[Source],
    scene: Placement,
    stated: Georeferencing | None,
    path: Path,
    to_pixels: bool,
    from_pixels: bool,
    map_crs: Any,
    crs: CRS | None,
) -> None:
    """`stated` is the scene's own georeferencing, if it has any. The rest is as in `apply`."""
    if path.suffix not in SUFFIXES:  # GDAL would write A.SHP as A.shp
        raise InputError(f"Cannot write vectors as {path.name}: give a name that ends in one of {', '.join(SUFFIXES)}.")
    given, count = None if map_crs is None else parse_crs(map_crs), 0
    for each, name in zip(layers, free_names([each.name for each in layers], []), strict=True):
        if not to_pixels:
            own, are_pixels = given or stated_crs(each.crs), from_pixels or stated is None
            wanted = _nameable(crs or (None if are_pixels else own) or scene.crs, path, chosen=crs is not None)
            frame = _corrected(each.frame(), None if are_pixels else own, scene, stated, wanted, str(each))
        else:
            frame = in_pixels(each, scene, map_crs)
        _check_format(frame, path)
        fid = _id_column(frame, each, path)
        write_frame(path, name, frame.assign(**{fid: frame.index}) if fid else frame, fid=fid)
        count += len(frame)
    if to_pixels and not count:
        raise none_in_scene(layers)


def none_in_scene(layers: list[Source]) -> InputError:
    return InputError(f"No feature of {layers[0].file} lies in the scene: check its CRS, or set one with --map-crs.")


def _nameable(crs: CRS, path: Path, chosen: bool) -> CRS:
    """GeoJSON names a CRS only by its code. Without one, readers take the numbers for degrees."""
    if path.suffix != ".geojson" or ((code := crs.to_epsg()) and crs.equals(CRS(code), ignore_axis_order=True)):
        return crs
    if chosen:
        raise InputError("GeoJSON cannot name a CRS that has no EPSG code: choose another --crs, or write a .gpkg.")
    log.warning("GeoJSON cannot name a CRS that has no EPSG code, so %s is in EPSG:4326", path.name)
    return crs_of("EPSG:4326")


def _id_column(frame: Any, layer: Source, path: Path) -> str | None:
    """The name under which to write the features' ids; None if they are row numbers that the output would not store."""
    if not frame.index.is_unique:
        return None
    ids = frame.index.to_numpy()
    are_row_numbers = not layer.id_field and ((ids >= 0) & (ids < layer.count)).all()
    is_a_field = not layer.id_field and "id" in frame and frame["id"].tolist() == ids.tolist()  # as GeoJSON may have it
    if path.suffix != ".gpkg" and (are_row_numbers or is_a_field):
        return None
    return free_names([layer.id_field or "fid"], map(str, frame.columns))[0]


def _check_format(frame: Any, path: Path) -> None:
    present = frame.geometry[shapely.get_num_coordinates(frame.geometry.to_numpy()) > 0]
    kinds = {kind.replace("MultiLine", "Line").replace("MultiPolygon", "Polygon") for kind in present.geom_type}
    if path.suffix.lower() == ".shp" and (len(kinds) > 1 or "GeometryCollection" in kinds):
        raise InputError(f"One Shapefile cannot hold {' and '.join(sorted(kinds))}: write a .gpkg instead.")
    if path.suffix.lower() == ".fgb" and len(present) < len(frame):
        raise InputError("FlatGeobuf cannot hold the features that have no geometry: write a .gpkg instead.")


def _corrected(
    frame: Any, own: CRS | None, scene: Placement, stated: Georeferencing | None, crs: CRS, name: str
) -> Any:
    """`own` is the CRS of the coordinates, or None if they are pixels."""
    geometries = np.asarray(frame.geometry.array)
    if own and stated:
        across = scene.from_crs(own)
        geometries = _moved(geometries, lambda xy: stated.to_pixels(across.forward(xy)))
    elif (rows := shapely.get_coordinates(geometries)[:, 1]).size and np.median(rows) < 0:
        log.info("Taking y as minus the row, as QGIS does on a raster with no georeferencing")
        geometries = _moved(geometries, lambda xy: xy * [1, -1])
    pixels = shapely.get_coordinates(geometries)
    if len(pixels) and not own and not overlaps(pixels, scene.size):
        hint = "give their CRS with --map-crs" if stated else "it has no georeferencing, so trace on its own pixels"
        raise InputError(f"The coordinates of {name} are not columns and rows of the scene: {hint}.")
    if len(pixels):
        check_overlap(pixels, scene.size, name)
    back = scene.from_crs(crs)
    geometries = geometries if scene.affine() else _with_vertices(geometries, _straight_px(scene))
    return _reshaped(frame, _moved(geometries, lambda pixels: back.backward(scene.to_map(pixels))), crs)


def in_pixels(layer: Source, scene: Placement, map_crs: Any) -> Any:
    """A map's features, cut to the scene and in its columns and rows."""
    if not (own := stated_crs(layer.crs) if map_crs is None else parse_crs(map_crs)):
        raise InputError(f"There is no CRS for {layer}: set one with --map-crs.")
    across, whole, bounds = scene.from_crs(own), shapely.box(0, 0, *scene.size), _bounds(scene, own)
    check_datum(own, across, layer)
    frame = layer.frame(bounds or EVERYWHERE)
    geometries = shapely.force_2d(np.asarray(frame.geometry.array))
    if bounds:  # far from the scene, neither the projection nor the correction means much
        geometries = _clipped(geometries, shapely.box(*bounds))
    if not (scene.affine() and across.transformer is None):
        ring = across.backward(scene.outline())
        pixel = np.median(np.hypot(*np.diff(ring, axis=0).T)) * (len(ring) - 1) / (2 * sum(scene.size))
        geometries = _with_vertices(geometries, _straight_px(scene) * pixel)
    geometries = _clipped(_moved(geometries, lambda xy: scene.to_pixels(across.forward(xy))), whole)
    return _reshaped(frame, geometries, None)[shapely.get_num_coordinates(geometries) > 0]


def _clipped(geometries: Array, box: Any) -> Array:
    """Only those that cross the box are cut, so the others keep their vertices as they are."""
    shapely.prepare(box)
    crossing, clipped = ~shapely.covers(box, geometries), geometries.copy()
    mended = shapely.make_valid(geometries[crossing], method="structure", keep_collapsed=False)
    cut = shapely.intersection(mended, box)
    clipped[crossing] = np.where(shapely.get_dimensions(cut) == shapely.get_dimensions(mended), cut, None)
    return clipped


def _straight_px(scene: Placement) -> float:
    return min(flag_step_px(scene.terrain, 1.0), STRAIGHT_PX) if scene.terrain else STRAIGHT_PX


def _with_vertices(geometries: Array, longest: float) -> Array:
    """GEOS would reshape an invalid polygon, so those stay as they were traced."""
    valid, denser = shapely.is_valid(geometries), geometries.copy()
    denser[valid] = shapely.segmentize(geometries[valid], longest)
    return denser


def _moved(geometries: Array, mapping: Mapping) -> Array:
    """Heights are kept, and measures are not."""
    geometries, measured = geometries.copy(), shapely.has_m(geometries)
    geometries[measured] = shapely.from_wkb(shapely.to_wkb(geometries[measured], output_dimension=3))
    return shapely.transform(geometries, lambda xyz: np.hstack([mapping(xyz[:, :2]), xyz[:, 2:]]), include_z=None)


def _reshaped(frame: Any, geometries: Array, crs: CRS | None) -> Any:
    return frame.set_crs(crs, allow_override=True).set_geometry(geopandas.array.from_shapely(geometries, crs=crs))


def _bounds(scene: Placement, crs: CRS) -> Bounds | None:
    """Round the scene; None where they would cross the antimeridian."""
    ring = near_longitude(scene.from_crs(crs).backward(scene.outline()), crs, 0)
    if not np.isfinite(ring).all():
        raise InputError(f"The scene lies outside the area of {crs.name}: set the map's true CRS with --map-crs.")
    reach = np.ptp(ring, axis=0)
    if 0 < full_turn(crs) < 2 * reach[0]:
        return None
    (left, bottom), (right, top) = ring.min(axis=0) - BULGE * reach, ring.max(axis=0) + BULGE * reach
    return left, bottom, right, top


def chosen_layers(source: PathLike, layer: str | None, many: bool) -> list[Source]:
    layers = layers_of(source)
    names = [name for name, _ in layers]
    if layer not in (None, *names) or (layer is None and len(names) > 1 and not many):
        raise InputError(f"Choose a layer of {source} with --layer: it has {', '.join(names)}.")
    return [opener(None) for name, opener in layers if layer in (None, name)]
