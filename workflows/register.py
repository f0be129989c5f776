"""The main job: register a scene to a map."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from sar2map.pipeline.clicks.points import read_clicks
from sar2map.pipeline.clicks.stage import accounted, guided
from sar2map.pipeline.contest import Contest, contend
from sar2map.pipeline.extract import View
from sar2map.pipeline.judge.accuracy import error_map, measure_accuracy
from sar2map.pipeline.judge.findings import Findings
from sar2map.pipeline.judge.model import as_given
from sar2map.pipeline.judge.verdict import (
    check_parts,
    check_place,
    check_relief,
    is_beyond_doubt,
    is_worth_trying,
    passed,
)
from sar2map.pipeline.judge.words import notes_on, reason_for
from sar2map.pipeline.large.sweep import sweep
from sar2map.pipeline.locate.candidates import locate
from sar2map.pipeline.locate.place import Place
from sar2map.pipeline.locate.scope import Scope
from sar2map.pipeline.locate.views import first_views
from sar2map.pipeline.options import Options
from sar2map.pipeline.read.maps import Maps, open_maps
from sar2map.pipeline.read.osm import pixel_m
from sar2map.pipeline.read.scene import Scene, open_scene
from sar2map.pipeline.reference.stage import with_references
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.stopwatch import Stopwatch
from sar2map.pipeline.terrain.draped import DrapedMaps
from sar2map.pipeline.terrain.outcome import best_of
from sar2map.pipeline.terrain.stage import Setting, settle
from sar2map.solvers.compute import own_threads_only
from sar2map.solvers.problem import Solver
from sar2map.workflows.given import given_options
from sar2map.workflows.result import Result

log = logging.getLogger(__name__)


def register(
    scene: Any,
    maps: Any,
    pixel_size: float | Sequence[float] | None = None,
    solver: str | Solver = "relaxation",
    *,
    control_points: Any = None,
    dem: Any = None,
    dem_heights: str | None = None,
    look_azimuth: float | None = None,
    incidence: float | None = None,
    model: str = "auto",
    search_radius: float | None = None,
    ignore_georeferencing: bool = False,
    band: Any = None,
    units: str | None = None,
    layer: Any = None,
    where: str | None = None,
    map_crs: Any = None,
) -> Result:
    """Place a SAR scene on a vector map. Nothing is written until `result.write(folder)`.

    `scene` is a path, an open rasterio dataset or an array; `maps` is a path, a GeoDataFrame, a reference raster or a
    list of them. `control_points` are rough clicks: a QGIS `.points` file, or rows of (column, row, x, y).
    `pixel_size` (metres, good to 10 %; a pair gives column and row spacing) is for a scene with no georeferencing.
    `search_radius` (metres) narrows or widens the search around the georeferencing, and `ignore_georeferencing`
    searches the whole map. `model` fixes the transform; the other options override what is detected in the files.

    `dem` (a raster, tiles, a folder or a DataArray) places a scene that is not terrain-corrected; `maps` may then be
    `[]`. `dem_heights` is "geoid" or "ellipsoid". `look_azimuth` and `incidence` (degrees) are for a scene whose file
    does not tell them; otherwise they are estimated.

    Bad input raises `InputError`. A scene that cannot be placed gives a result whose `status` is "refused".
    """
    given = given_options(register, locals())
    options = Options.checked(
        solver, model, pixel_size, search_radius, ignore_georeferencing, dem, dem_heights, look_azimuth, incidence
    )
    with own_threads_only(), open_scene(scene, band, units) as opened:
        opened_maps = open_maps(maps, layer, where, map_crs, dem is not None, pixel_m(opened, options.spacing_m))
        clicks, watch = read_clicks(control_points, opened, opened_maps), Stopwatch()
        flat = Setting(opened, opened_maps, Scope.of(opened, DrapedMaps(opened_maps), options, clicks))
        with watch("terrain") if dem is not None else nullcontext():
            settings = settle(flat, dem, options)
        if dem is None and (afresh := flat.scope.afresh(options)):
            settings.append(replace(flat, scope=afresh))
        registration = best_of(settings, lambda setting: with_references(_run_stages, setting, options, watch))
        return Result.of(accounted(registration, clicks), opened, opened_maps, given)


def _run_stages(setting: Setting, options: Options, watch: Stopwatch) -> Registration:
    """Between reading, and exporting, which the result does."""
    scene, maps, scope = setting.scene, setting.maps, setting.scope
    is_placed = scope.georeferencing is not None
    outcome = Registration(
        scene.flaw, scope.size, scope.georeferencing, had_georeferencing=is_placed, seconds=watch.seconds
    )
    if scene.flaw:
        return outcome
    (contest, checks, searched, is_pinned), findings = _find_place(scene, maps, scope, options, watch), None
    if contest and (examination := contest.examination):
        with watch("judge"):
            findings = sweep(scene, maps, examination, options.solver) if passed(checks) else Findings.of(examination)
            findings, of_model = as_given(findings, options.models, scope.size)
            accuracy = measure_accuracy(findings, scope.size, is_placed)
            checks += of_model + check_parts(findings, accuracy.ce90_m, examination.fit.score, is_pinned)
            checks += check_relief(examination)
        outcome = replace(
            outcome,
            georeferencing=findings.georeferencing,
            transform=findings.transform,
            accuracy=accuracy,
            matches=findings.matches,
            errors=error_map(findings) if passed(checks) else None,
            notes=notes_on(findings, examination, maps) if passed(checks) else (),
        )
    return replace(outcome, reason=reason_for(checks, findings, scope, maps), checks=tuple(checks), search=searched)


def _find_place(scene: Scene, maps: Maps, scope: Scope, options: Options, watch: Stopwatch) -> Place:
    """Try each view in turn. If none is placed, the first explains the refusal."""
    failed: list[Place] = []
    for view in watch.each("extract", first_views(scene, maps, scope)):
        log.info("Found %d lines in the scene", len(view.lines.segments))
        search = partial(_search, view, maps, options, watch)
        place = guided(search, view, maps, scope, options.solver, watch) if scope.clicks else search(scope)
        place = place._replace(search={"solver": options.solver_name, "looks": view.looks, **place.search})
        if passed(place.checks):
            return place
        failed = failed or [place]
    return failed[0] if failed else Place(None, check_place(None), {})


def _search(view: View, maps: Maps, options: Options, watch: Stopwatch, scope: Scope) -> Place:
    """Widen the search until one placement is beyond doubt."""
    contest = Contest(view)
    searches = (search for search in scope.searches if is_worth_trying(search, contest))
    proposals = ((search, found) for search in searches for found in locate(view, maps, scope, search))
    for search, candidates in watch.each("pose", proposals):  # noqa: B007
        with watch("solve"):  # match, fit, and examine part by part
            contest = contend(contest, candidates, maps, scope.georeferencing is not None, options.solver)
        if is_beyond_doubt(contest):
            break
    return Place(contest, check_place(contest), scope.describe(maps, view.box, search))
