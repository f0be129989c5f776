"""The main job: register a scene to a map."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sar2map.pipeline.accuracy import measure_accuracy
from sar2map.pipeline.job import Job
from sar2map.pipeline.judge import check_placement, check_precision, check_regions, passed, reason_for
from sar2map.pipeline.locate import check_searchable, describe_search
from sar2map.pipeline.options import Options
from sar2map.pipeline.patch import join_matches
from sar2map.pipeline.place import place
from sar2map.pipeline.read.maps import open_maps
from sar2map.pipeline.read.scene import open_scene
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.views import first_views
from sar2map.pipeline.windows import add_windows, fit_patches
from sar2map.solvers.compute import own_threads_only
from sar2map.solvers.problem import Solver
from sar2map.workflows.result import Result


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
    with own_threads_only(), open_scene(scene, band, units) as opened:
        job = Job(opened, open_maps(maps, layer, where, map_crs), options)
        check_searchable(job)
        return Result.of(_run_stages(job), opened, job.maps)


def _run_stages(job: Job) -> Registration:
    """Between reading, which made the job, and exporting, which the result does."""
    own = job.georeferencing
    outcome = Registration(job.scene.flaw, job.size, own, had_georeferencing=own is not None, seconds=job.seconds)
    if job.scene.flaw:
        return outcome

    first, checks = None, check_placement([])
    for tried, view in enumerate(first_views(job)):  # extract
        placement = place(view, job, fallback=tried > 0)  # propose poses, group, solve
        if placement.is_sound or not tried:  # if no view is sound, the first explains the refusal
            (first, checks), outcome = placement, replace(outcome, search=describe_search(job, view))
        if placement.is_sound:
            break
    if first is None:
        return replace(outcome, reason=reason_for(checks, job), checks=tuple(checks))

    patches, confirmed = add_windows(first, job) if passed(checks) else ([first], [])
    with job.timing("fit"):
        fit = fit_patches(patches, job.models)
    with job.timing("judge"):
        checks += [*confirmed, check_regions(fit, patches), check_precision(fit, patches)]
        accuracy = measure_accuracy(fit, patches, job)
    return replace(
        outcome,
        reason=reason_for(checks, job),
        georeferencing=first.georeferencing,
        transform=fit.transform,
        accuracy=accuracy,
        checks=tuple(checks),
        matches=join_matches(patches),
    )
