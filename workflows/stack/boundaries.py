"""Holds each border of the map, and each strong line that the map lacks, against all the dates."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import geopandas
import numpy as np
import pandas
import shapely

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.grid import Grid
from sar2map.pipeline.export.placement import Placement, tiles
from sar2map.pipeline.extract import find_lines
from sar2map.pipeline.nodes import Mapping
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.linework import clip
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.response import SCALES_PX, respond, responses
from sar2map.pipeline.stack.borders import ACROSS_PX, Stations, join
from sar2map.pipeline.stack.changes import judge
from sar2map.pipeline.stack.profiles import OFFSETS_PX, Evidence, read_profiles
from sar2map.pipeline.stack.view import read_through
from sar2map.solvers.compute import Array, parallel_map, thread_count
from sar2map.solvers.segments import midpoints, subdivide
from sar2map.workflows.cluster import Failure, Run
from sar2map.workflows.result import Result

MOST_TRACED = 12  # dates, from all through the series, in which new lines are sought
# In multilooked pixels.
TILE_PX = 1280  # at most this much is judged at a time, which bounds the memory; a border is cut at a tile's side
TRACED_PX = 0.25  # the borders follow the map's lines this closely
NEW_PX, NEW_SAME_PX = 12.0, 2.0  # a new line is at least this long, and lines that lie closer are one
STRONG = 15.0  # the log odds of a new line, which has won against all the other places where one could be
MEASURES = {"length_m": float, "dates": int, "dates_seen": int}
OFFSETS = dict.fromkeys(("offset_m", "offset_east_m", "offset_north_m"), float)
COLUMNS = {"status": str, **OFFSETS, **MEASURES, "map_layer": str, "feature_id": int}


def find_changes(results: Sequence[Result], grid: Grid, run: Run) -> tuple[Any, Any]:
    """The map's borders and the new lines, as GeoDataFrames in the grid's CRS. `results` are all registered."""
    plane = Georeferencing.from_affine(grid.affine, grid.crs)
    to_metres = plane.jacobian_m(np.divide(grid.size, 2))
    units_m = [each.accuracy.pixel_m * each.registration.search["looks"] for each in results if each.accuracy]
    scale = float(np.median(units_m)) / np.linalg.norm(to_metres, axis=0)
    plane = Georeferencing(grid.crs, plane.matrix * [*scale, 1])
    size = tuple(np.ceil(grid.size / scale).astype(int).tolist())
    side = math.ceil(max(size) / math.ceil(max(size) / TILE_PX))
    light = [replace(each, registration=replace(each.registration, matches=None)) for each in results]
    jobs = [partial(_judge_tile, light, plane, box) for box in tiles(size, side)]
    parts = [part for _, part in sorted(run(jobs), key=lambda each: each[0])]
    if failure := next((each for each in parts if isinstance(each, Failure)), None):
        raise InputError(f"The boundaries cannot be judged. {failure.reason}")
    table = pandas.concat(parts, ignore_index=True)
    frame = geopandas.GeoDataFrame(table.astype(COLUMNS), crs=grid.crs)
    is_new = frame.status == "new"
    return frame[~is_new].reset_index(drop=True), frame.loc[is_new, [*MEASURES, "geometry"]].reset_index(drop=True)


def _judge_tile(results: Sequence[Result], plane: Georeferencing, box: Box) -> Any:
    maps, rim = results[0].maps(), math.ceil(2 * ACROSS_PX[-1])
    around = maps.lines(plane, (box[0] - rim, box[1] - rim, box[2] + rim, box[3] + rim), TRACED_PX)
    segments, kept = clip(around.segments, box)
    if not len(segments):
        return pandas.DataFrame(columns=[*COLUMNS, "geometry"])
    borders, parents = join(segments, around.features[kept, 0])
    new = _unmapped(results, plane, box, around.segments)
    lines = np.concatenate([borders, new])
    layers, ids = np.vstack([around.features[kept][parents], np.full((len(new), 2), -1)]).T
    stations, to_metres = Stations.along(lines, around.segments), plane.jacobian_m(np.reshape(box, (2, 2)).mean(axis=0))
    if not len(stations.points):
        return pandas.DataFrame(columns=[*COLUMNS, "geometry"])
    unit_m = abs(np.linalg.det(to_metres)) ** 0.5
    evidence = Evidence.of(stations, _of_each(results, plane, partial(read_profiles, stations, unit_m)))
    changes = judge(evidence, lines, layers)
    east, north = to_metres @ (stations.ways.T * changes.offsets_px)
    table = pandas.DataFrame(
        {
            "status": np.where(layers < 0, "new", changes.status),
            "offset_m": np.abs(changes.offsets_px) * unit_m,
            "offset_east_m": east,
            "offset_north_m": north,
            "length_m": shapely.length(lines) * unit_m,
            "dates": changes.dates,
            "dates_seen": changes.dates_seen,
            "map_layer": np.array([*(each.layer for each in maps.layers), ""])[layers],
            "feature_id": ids,
            "geometry": shapely.transform(shapely.simplify(lines, TRACED_PX / 10), plane.to_map),
        }
    ).round(2)
    is_strong = (changes.status == "seen") & (evidence.odds.max(axis=1) > STRONG)
    return table[(layers >= 0) | is_strong]


def _unmapped(results: Sequence[Result], plane: Georeferencing, box: Box, mapped: Array) -> Array:
    """LineStrings that the dates show together. What lies near the map's lines is one of them, moved.

    A response is the same whichever side of a border is the brighter, so it adds up where the mean image fades.
    """

    def response(scene: Scene, registration: Registration, to_pixels: Mapping) -> Array:
        return responses(respond(read_through(scene, to_pixels, box, 1), SCALES_PX[0]))

    chosen = results[:: len(results) // MOST_TRACED + 1]
    total = sum(_of_each(chosen, plane, response), np.zeros(1, np.float32)) / np.float32(len(chosen) ** 0.5)
    pieces = subdivide(find_lines(total, SCALES_PX[0]).segments + box[:2], 3.0)[0]
    tree = shapely.STRtree(shapely.linestrings(mapped))
    pieces = np.delete(pieces, tree.query(shapely.points(midpoints(pieces)), "dwithin", OFFSETS_PX[-1])[0], axis=0)
    lines = join(pieces, np.zeros(len(pieces)), NEW_SAME_PX)[0]
    return lines[shapely.length(lines) >= NEW_PX]


def _of_each[T](
    results: Sequence[Result], plane: Georeferencing, read: Callable[[Scene, Registration, Mapping], T]
) -> Iterator[T]:
    """`read` also gets the way from the plane's pixels to the scene's. Only a few dates are open at a time."""

    def of(result: Result) -> T:
        placement = Placement.of(result.registration)
        across = placement.from_crs(plane.crs)
        with result.open_scene() as scene:
            return read(scene, result.registration, lambda at: placement.to_shown(across.forward(plane.to_map(at))))

    for start in range(0, len(results), count := 2 * thread_count()):
        yield from parallel_map(of, results[start : start + count])
