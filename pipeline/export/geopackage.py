"""`matches.gpkg`: what was matched to what, as GIS layers in the result's CRS."""

from collections.abc import Iterator
from pathlib import Path
from threading import Event
from typing import Any

import numpy as np
import shapely
from pyproj import CRS

from sar2map.pipeline.export import legend
from sar2map.pipeline.export.features import COLUMNS, Sightings
from sar2map.pipeline.export.placement import Placement, bounding_box, lattice, tiles
from sar2map.pipeline.export.record import HEADLINE_FIGURES
from sar2map.pipeline.export.styles import Rule, graded, store_styles
from sar2map.pipeline.export.ties import Ties
from sar2map.pipeline.export.vectors import Columns, free_names, write_frame, write_shapes
from sar2map.pipeline.read.georeferencing import ELLIPSOID
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.registration import LINE_KINDS, Registration
from sar2map.pipeline.terrain.draped import RIDGES, DrapedMaps
from sar2map.solvers.compute import Array
from sar2map.solvers.segments import lengths

CHUNK_PX = 4096  # the map is copied in squares of this side, which bounds the memory
ARROW_GAIN = 10  # a residual is about a pixel long, which would not show
SYMBOLS = {1: "line", 2: "fill"}  # by the dimension of a feature


def write_geopackage(registration: Registration, scene: Scene, maps: Maps, path: Path, abandoned: Event) -> None:
    """It stops short, between two parts of the map, once the file is `abandoned`."""
    names, crs, ties = [each.layer for each in maps.layers], Placement.of(registration).crs, Ties.of(registration)
    for name, shapes, columns in _scene_layers(registration, *tie_points(registration, ties, names)):
        write_shapes(path, name, shapes, crs, columns)
    titles, sightings = free_names([f"map_{name}" for name in names], []), Sightings(registration, scene, ties)
    geometry_type = "Unknown" if _is_chunked(registration) else None  # a later chunk may hold any
    dimensions: dict[str, set[int]] = {}
    for k, frame, is_first in _features_in_scene(registration, maps):
        if abandoned.is_set():
            return
        write_frame(path, titles[k], _with_sightings(frame, sightings), not is_first, geometry_type)
        dimensions.setdefault(titles[k], set()).update(np.unique(shapely.get_dimensions(frame.geometry.to_numpy())))
    store_styles(path, _styles(registration, crs) | {title: _by_sighting(found) for title, found in dimensions.items()})


def tie_points(registration: Registration, ties: Ties, layer_names: list[str]) -> tuple[Array, Columns]:
    """One point a match, at the middle of its scene line once placed."""
    matches, georeferencing = registration.matches, registration.georeferencing
    assert matches and georeferencing
    (layers, ids), (east, north) = matches.features[ties.indices].T, ties.residuals_m.T
    map_x, map_y = georeferencing.to_map(ties.points + ties.residuals_px).T
    return georeferencing.to_map(ties.points), {
        "line": ties.indices,
        "col": ties.pixels[:, 0],
        "row": ties.pixels[:, 1],
        "map_x": map_x,
        "map_y": map_y,
        "residual_m": np.hypot(east, north),
        "residual_east_m": east,
        "residual_north_m": north,
        "map_layer": np.array([*layer_names, RIDGES], object)[layers],
        "feature_id": ids,
    }


def _scene_layers(registration: Registration, points: Array, ties: Columns) -> Iterator[tuple[str, Array, Columns]]:
    placement, matches, accuracy = Placement.of(registration), registration.matches, registration.accuracy
    assert matches and accuracy

    def of_ties(*names: str) -> Columns:
        return {name: ties[name] for name in names}

    def lines(chosen: Array, more: Columns) -> tuple[Array, Columns]:
        ends, kinds = matches.lines[chosen], np.array(LINE_KINDS, object)[matches.kinds[chosen]]
        return placement.to_map(ends), {"line": chosen, "kind": kinds, "length_px": lengths(ends), **more}

    def area(boxes: Any) -> Array:
        whole = shapely.union_all(shapely.box(*np.reshape(boxes, (-1, 4)).T))
        parts = shapely.transform(shapely.get_parts(whole.segmentize(max(placement.size) / 64)), placement.to_map)
        return shapely.get_parts(shapely.make_valid(parts, method="structure")) if placement.terrain else parts

    on_map = np.column_stack([ties["map_x"], ties["map_y"]])
    figures = {name: np.array([getattr(accuracy, name)]) for name in HEADLINE_FIGURES}
    yield "tie_points", points, ties
    yield "residuals", np.stack([points, on_map], axis=1), of_ties("line", "residual_m")
    yield "matched_lines", *lines(ties["line"], of_ties("residual_m", "map_layer", "feature_id"))
    yield "unmatched_lines", *lines(np.delete(np.arange(len(matches.lines)), ties["line"]), {})
    yield "corners", placement.to_map(matches.corners), {"col": matches.corners[:, 0], "row": matches.corners[:, 1]}
    yield "footprint", np.array([placement.footprint()]), figures
    yield "searched", area(matches.windows), {}
    yield "covered", area(accuracy.covered), {}


def _styles(registration: Registration, crs: CRS) -> dict[str, list[Rule]]:
    """An arrow goes by the residual in the scene, which a slope may stretch many times on the ground."""
    residuals = legend.residual_classes(registration)
    unit_m = crs.axis_info[0].unit_conversion_factor * (ELLIPSOID.a if crs.is_geographic else 1)
    return {
        "tie_points": graded("marker", "residual_m", residuals, 1.4),
        "residuals": graded("arrow", "residual_m", residuals, length=f"{ARROW_GAIN} * residual_m / {unit_m!r}"),
        "matched_lines": [Rule("line", legend.MATCHED)],
        "unmatched_lines": [Rule("line", legend.UNMATCHED, 0.2)],
        "corners": [Rule("marker", legend.REJECTED, 1.0)],
        "footprint": [Rule("fill", legend.UNKNOWN, 0.5)],
        "searched": [Rule("fill", legend.BEFORE, 0.5)],
        "covered": [Rule("fill", legend.AFTER, 0.5)],
    }


def _by_sighting(dimensions: set[int]) -> list[Rule]:
    """A symbol draws one kind of geometry, so a layer of lines and polygons has each rule twice."""
    return [
        Rule(symbol, colour, 0.3, label, f"seen_share {test}")
        for dimension, symbol in SYMBOLS.items()
        if dimension in dimensions
        for colour, label, test in [
            (legend.UNKNOWN, "not searched", "IS NULL"),
            (legend.AFTER, "seen", ">= 0.2"),
            (legend.BEFORE, "hardly seen", "< 0.2"),
        ]
    ]


def _is_chunked(registration: Registration) -> bool:
    """A scene that is not much over one chunk is taken whole, so that its map's layers keep their geometry type."""
    return max(registration.size) > 1.5 * CHUNK_PX


def _features_in_scene(registration: Registration, maps: Maps) -> Iterator[tuple[int, Any, bool]]:
    """Each feature that touches the placed scene, once: a layer's index, a frame, and whether it is its first."""
    assert registration.georeferencing and registration.transform
    footprint = Placement.of(registration).footprint()
    shapely.prepare(footprint)
    left, top, right, bottom = bounding_box(registration.transform(lattice(registration.size, 33)), 2)
    side = CHUNK_PX if _is_chunked(registration) else max(right - left, bottom - top)
    done = [np.empty(0, np.int64) for _ in maps.layers]
    for x0, y0, x1, y1 in tiles((right - left, bottom - top), side):
        box = left + x0, top + y0, left + x1, top + y1
        for k, frame in enumerate(DrapedMaps(maps).features(registration.georeferencing, box)):
            frame = frame[~np.isin(frame.index, done[k]) & shapely.intersects(footprint, frame.geometry.to_numpy())]
            if len(frame):
                yield k, frame, not len(done[k])
                done[k] = np.concatenate([done[k], frame.index])


def _with_sightings(frame: Any, sightings: Sightings) -> Any:
    """An attribute of the map's that has one of our names gives way."""
    geometry, own = frame.geometry, frame.drop(columns=frame.geometry.name)
    own.columns = free_names(map(str, own.columns), ["geometry", "feature_id", *COLUMNS])
    own = own.assign(feature_id=frame.index, **sightings.of(geometry.to_numpy()))
    return own.set_geometry(geometry.array, crs=frame.crs)
