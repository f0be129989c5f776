"""The main job: register a scene to a map."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from sar2map.pipeline.accuracy import measure_accuracy
from sar2map.pipeline.job import Job
from sar2map.pipeline.judge import check_placement, check_precision, check_regions, passed, reason_for
from sar2map.pipeline.locate import check_searchable, describe_search, locate
from sar2map.pipeline.options import Options
from sar2map.pipeline.patch import Patch, join_matches, study_best
from sar2map.pipeline.read.maps import open_maps
from sar2map.pipeline.read.scene import open_scene
from sar2map.pipeline.registration import Check, Registration
from sar2map.pipeline.windows import add_windows, first_views, fit_patches
from sar2map.solvers.compute import own_threads_only
from sar2map.solvers.problem import Solver
from sar2map.workflows.result import Result

log = logging.getLogger(__name__)


def register(
    scene: Any,
    maps: Any,
    pixel_size: float | Sequence[float] | None = None,
    solver: str | Solver = "relaxation",
    *,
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

    `scene` is a path or an open rasterio dataset; `maps` is a path, a GeoDataFrame or a list of them.
    `pixel_size` (metres, good to 10 %; a pair gives column and row spacing) is for a scene with no georeferencing.
    `search_radius` (metres) widens the search around the georeferencing, and `ignore_georeferencing` searches the
    whole map. `model` fixes the transform; the other options override what is detected in the files.

    Bad input raises `InputError`. A scene that cannot be placed gives a result whose `status` is "refused".
    """
    options = Options.checked(solver, model, pixel_size, search_radius, ignore_georeferencing)
    with own_threads_only(), open_scene(scene, band, units) as opened:  # read
        job = Job(opened, open_maps(maps, layer, where, map_crs), options)
        check_searchable(job)
        return Result.of(_place(job), opened, job.maps)  # the result exports


def _place(job: Job) -> Registration:
    if job.scene.flaw:
        return Registration(job.scene.flaw, job.size, job.georeferencing, had_georeferencing=bool(job.georeferencing))
    first, checks, search = _find_place(job)
    found: dict[str, Any] = {"georeferencing": job.georeferencing}
    if first:
        patches = add_windows(first, job) if passed(checks) else [first]
        with job.timing("fit"):
            fit = fit_patches(patches, job.models)
        with job.timing("judge"):
            accuracy = measure_accuracy(fit, patches, job)
            checks += [check_regions(fit, patches), check_precision(fit, patches)]
        found = {
            "georeferencing": first.georeferencing,
            "transform": fit.transform,
            "accuracy": accuracy,
            "matches": join_matches(patches),
        }
    return Registration(
        reason_for(checks, job),
        job.size,
        checks=tuple(checks),
        had_georeferencing=bool(job.georeferencing),
        search=search,
        seconds=job.seconds,
        **found,
    )


def _find_place(job: Job) -> tuple[Patch | None, list[Check], dict[str, Any]]:
    """Try views until one is placed beyond doubt. If none is, the first of them explains the refusal."""
    attempts: list[tuple[Patch | None, list[Check], dict[str, Any]]] = []
    for view in first_views(job):  # extract
        log.info("Found %d lines in the scene", len(view.lines.segments))
        for candidates in locate(view, job):  # propose poses
            best, rivals = study_best(view, candidates, job, job.models)  # group, solve and fit
            checks = check_placement(best, rivals, fallback=bool(attempts))  # judge
            log.info("Matched %d of them to the map", len(best.ties.points) if best else 0)
            if best and passed([*checks, check_regions(best.fit, [best])]):
                return best, checks, describe_search(job, view)
        attempts.append((best, checks, describe_search(job, view)))
    return attempts[0] if attempts else (None, check_placement(None, []), {})
