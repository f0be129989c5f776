"""A stack's folder: one for each date as in a batch, a virtual raster of them all, the boundaries and a summary."""

import logging
from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from sar2map.pipeline.errors import OutputError
from sar2map.pipeline.export.folder import OUTPUTS, check_files, staged_file
from sar2map.pipeline.export.grid import Grid, own_grid
from sar2map.pipeline.export.series import series_vrts
from sar2map.pipeline.export.styles import CHANGES, store_styles, style_scene
from sar2map.pipeline.export.vectors import write_frame
from sar2map.pipeline.read.files import short_name
from sar2map.pipeline.read.raster import opened_if_raster
from sar2map.workflows.batch import FOOTPRINTS, SUMMARY, is_summary, write_summary
from sar2map.workflows.batch_task import COLUMNS, SceneTask
from sar2map.workflows.cluster import Failure, Run
from sar2map.workflows.progress import counted
from sar2map.workflows.stack.placing import anchor_of
from sar2map.workflows.stack.series import PlacedDates

log = logging.getLogger(__name__)

RASTER, STYLE, BOUNDARIES = "stack.vrt", "stack.qml", "boundaries.gpkg"
STACK_COLUMNS = {**COLUMNS, "time": "string", "anchor": "string"}


def check_stack(tasks: Sequence[SceneTask], overwrite: bool, inputs: Sequence[str], resume: bool = False) -> None:
    """Raise unless the folder may be written. A run that resumes brings its own files up to date."""
    folder = tasks[0].root
    files = [*(folder / name for name in (SUMMARY, FOOTPRINTS, RASTER, STYLE, BOUNDARIES)), *_further_rasters(folder)]
    check_files(files, overwrite or (resume and is_summary(folder / SUMMARY, STACK_COLUMNS)), inputs)
    for task in tasks:
        task.check()


def _further_rasters(folder: Path) -> list[Path]:
    return list(folder.glob("stack-band[0-9]*.vrt"))


def write_stack(stack: PlacedDates, tasks: Sequence[SceneTask], earlier: Collection[int], run: Run) -> dict[str, Path]:
    """`tasks` go with the stack's dates. The `earlier` ones are written again only if the grid has grown."""
    folder, writing, dates = tasks[0].root, tasks[0].writing | dict.fromkeys(("crs", "resolution")), stack.dates
    grid = writing["like"] = stack.grid if stack.order and "raster" in tasks[0].writing["outputs"] else None
    rows = {
        k: task.failure(str(result.reason)) if dates[k].is_broken else task.row(result, stack.seconds)
        for k, (task, result) in enumerate(zip(tasks, stack.results, strict=True))
        if stack.results.index(result) == k
    }
    waiting = [k for k in rows if not (dates[k].is_broken or (k in earlier and _lies_on(tasks[k], grid)))]
    jobs = [partial(tasks[k].store, stack.results[k], stack.seconds, stack.started_ns, writing) for k in waiting]
    log.info("Writing %d dates to %s", len(jobs), folder)
    failures = [
        (waiting[i], row) for i, row in counted(run(jobs), len(jobs), "dates written") if isinstance(row, Failure)
    ]
    rows |= {k: tasks[k].failure(failure.reason) for k, failure in failures}
    for k, row in rows.items():
        row |= {"time": (time := dates[k].time) and time.isoformat(), "anchor": anchor_of(stack.results[k])}
    write_summary(list(rows.values()), folder, STACK_COLUMNS)
    for path in (folder / RASTER, folder / STYLE, folder / BOUNDARIES, *_further_rasters(folder)):
        path.unlink(missing_ok=True)
    if failures:
        raise OutputError(
            f"{len(failures)} of the dates were not written, which {SUMMARY} lists. {failures[0][1].reason}"
        )
    paths = {"summary": folder / SUMMARY, "footprints": folder / FOOTPRINTS}
    if grid:
        layers = [(tasks[k].folder / OUTPUTS["raster"], short_name(tasks[k].scene), dates[k].time) for k in stack.order]
        for band, text in enumerate(series_vrts(layers, folder), 1):
            with staged_file(folder / (RASTER if band == 1 else f"stack-band{band}.vrt")) as staged:
                staged.write_text(text, encoding="utf-8")
        with staged_file(folder / STYLE) as staged:
            style_scene(folder / RASTER, stack.results[stack.order[0]].sources.detected["scene"], 1, staged)
        paths["raster"] = folder / RASTER
    if stack.order:
        log.info("Judging the map's borders")
        frames = zip(("boundaries", "new_lines"), stack.judged(run), strict=True)
        with staged_file(folder / BOUNDARIES) as staged:
            for name, frame in frames:
                write_frame(staged, name, frame, geometry_type="LineString")
            store_styles(staged, CHANGES)
        paths["boundaries"] = folder / BOUNDARIES
    return paths


def _lies_on(task: SceneTask, grid: Grid | None) -> bool:
    with opened_if_raster(str(task.folder / OUTPUTS["raster"])) as dataset:
        own = dataset and own_grid(dataset)
    return not grid or bool(
        own and own.size == grid.size and own.affine.almost_equals(grid.affine, abs(grid.affine.a) / 1e4)
    )
