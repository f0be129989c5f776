"""`matches.gpkg`: what was matched to what, as GIS layers in the result's CRS."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from sar2map.pipeline.export.features import COLUMNS, Sightings
from sar2map.pipeline.export.placement import Placement, bounding_box, lattice, tiles
from sar2map.pipeline.export.ties import Ties
from sar2map.pipeline.export.vectors import free_names, layer, write_layer
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.registration import LINE_KINDS, Registration
from sar2map.solvers.compute import Array
from sar2map.solvers.segments import lengths, midpoints

CHUNK_PX = 6144  # the map is copied in squares of this side, which bounds the memory


def write_geopackage(registration: Registration, scene: Scene, maps: Maps, path: Path) -> None:
    names = [each.layer for each in maps.layers]
    for name, geometry_type, frame in _scene_layers(registration, names):
        write_layer(frame, path, name, geometry_type=geometry_type)
    titles, sightings, written = (
        free_names([f"map_{name}" for name in names], []),
        Sightings(registration, scene),
        set(),
    )
    geometry_type = "Unknown" if max(registration.size) > CHUNK_PX else None  # a later chunk may hold any
    for k, frame in features_in_scene(registration, maps):
        write_layer(_with_sightings(frame, sightings), path, titles[k], k in written, geometry_type)
        written.add(k)


def tie_points(registration: Registration, layer_names: list[str]) -> Any:
    """One point a match, at the middle of its scene line once placed."""
    ties, matches, placement = Ties.of(registration), registration.matches, Placement.of(registration)
    assert matches and registration.georeferencing
    (layers, ids), (east, north) = matches.features[ties.indices].T, ties.residuals_m.T
    map_x, map_y = registration.georeferencing.to_map(midpoints(ties.stretches)).T
    return layer(
        shapely.points(registration.georeferencing.to_map(midpoints(ties.lines))), placement.crs,
        line=ties.indices, col=ties.pixels[:, 0], row=ties.pixels[:, 1], map_x=map_x, map_y=map_y,
        residual_m=np.hypot(east, north), residual_east_m=east, residual_north_m=north,
        map_layer=np.array(layer_names, object)[layers], feature_id=ids,
    )  # fmt: skip


def features_in_scene(registration: Registration, maps: Maps) -> Iterator[tuple[int, Any]]:
    """Each map feature that touches the placed scene, once, in frames of one layer: its index, and the frame."""
    assert registration.georeferencing and registration.transform
    footprint = shapely.Polygon(Placement.of(registration).outline())
    shapely.prepare(footprint)
    left, top, right, bottom = bounding_box(registration.transform(lattice(registration.size, 33)), 2)
    done = [np.empty(0, np.int64) for _ in maps.layers]
    side = CHUNK_PX if max(registration.size) > CHUNK_PX else max(right - left, bottom - top)
    for x0, y0, x1, y1 in tiles((right - left, bottom - top), side):
        for k, frame in enumerate(
            maps.features(registration.georeferencing, (left + x0, top + y0, left + x1, top + y1))
        ):
            frame = frame[~frame.index.isin(done[k]) & shapely.intersects(footprint, np.asarray(frame.geometry.array))]
            if len(frame):
                done[k] = np.concatenate([done[k], frame.index])
                yield k, frame


def _scene_layers(registration: Registration, layer_names: list[str]) -> Iterator[tuple[str, str, Any]]:
    placement, matches, accuracy = Placement.of(registration), registration.matches, registration.accuracy
    assert matches and accuracy
    crs, points = placement.crs, tie_points(registration, layer_names)
    yield "tie_points", "Point", points
    ends = np.stack([shapely.get_coordinates(points.geometry), points[["map_x", "map_y"]].to_numpy()], axis=1)
    yield "residuals", "LineString", layer(shapely.linestrings(ends), crs, **points[["line", "residual_m"]])

    def lines(chosen: Array, **columns: Any) -> Any:
        ends, kinds = matches.lines[chosen], np.array(LINE_KINDS, object)[matches.kinds[chosen]]
        geometry = shapely.linestrings(placement.to_map(ends))
        return layer(geometry, crs, line=chosen, kind=kinds, length_px=lengths(ends), **columns)

    def area(boxes: Any) -> Any:
        whole = shapely.segmentize(
            shapely.union_all(shapely.box(*np.reshape(boxes, (-1, 4)).T)), max(placement.size) / 64
        )
        return layer(shapely.transform(shapely.get_parts(whole), placement.to_map), crs)

    matched = points["line"].to_numpy()
    yield "matched_lines", "LineString", lines(matched, **points[["residual_m", "map_layer", "feature_id"]])
    yield "unmatched_lines", "LineString", lines(np.setdiff1d(np.arange(len(matches.lines)), matched))
    cols, rows = matches.corners.T
    yield "corners", "Point", layer(shapely.points(placement.to_map(matches.corners)), crs, col=cols, row=rows)
    figures = {name: [getattr(accuracy, name)] for name in ("matches", "correction_m", "rmse_m", "ce90_m", "coverage")}
    yield "footprint", "Polygon", layer([shapely.Polygon(placement.outline())], crs, **figures)
    yield "searched", "Polygon", area(matches.windows)
    yield "covered", "Polygon", area(accuracy.covered)


def _with_sightings(frame: Any, sightings: Sightings) -> Any:
    """An attribute of the map's that has one of our names gives way."""
    geometries = np.asarray(frame.geometry.array)
    own = frame.drop(columns=frame.geometry.name).reset_index(drop=True)
    names = free_names(map(str, own.columns), ["geometry", "feature_id", *COLUMNS])
    columns = {name: own.iloc[:, k] for k, name in enumerate(names)}
    return layer(geometries, frame.crs, **columns, feature_id=frame.index.to_numpy(), **sightings.of(geometries))
