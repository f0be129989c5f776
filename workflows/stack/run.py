"""Registers the dates of a time series together."""

import logging
import os
import time
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from sar2map.pipeline.errors import InputError, OutputError
from sar2map.pipeline.export.folder import PathLike
from sar2map.pipeline.export.grid import GridChoice
from sar2map.pipeline.memory.held import Held, is_array
from sar2map.pipeline.read.files import short_name
from sar2map.solvers.compute import own_threads_only
from sar2map.workflows.batch import chosen_options, plan
from sar2map.workflows.batch_task import SceneTask, absolute
from sar2map.workflows.cluster import Failure, Run, on_cluster, on_threads
from sar2map.workflows.result import Result
from sar2map.workflows.stack.dates import Date
from sar2map.workflows.stack.placing import Placing
from sar2map.workflows.stack.result import DATE_OUTPUTS, Stack
from sar2map.workflows.stack.writing import check_stack, write_stack

log = logging.getLogger(__name__)

COPIES = 4  # a stack's arrays go to temporary files this many times sooner than one scene's, to keep memory flat


def stack(
    scenes: Any,
    maps: Any,
    *,
    folder: PathLike | None = None,
    scheduler: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    outputs: str | Iterable[str] = DATE_OUTPUTS,
    crs: Any = None,
    resolution: float | None = None,
    like: Any = None,
    **options: Any,
) -> Stack:
    """Tie dates of one place to each other, and take them to the map together, once for each geometry.

    `scenes` are paths or arrays, or one array with a `time` dimension. `options` are those of `register`. `crs` and
    `resolution`, or `like`, choose the stack's grid. A date that is broken or of another place is left out.

    With a `folder`, the stack is also written there, with `outputs` for each date. Dates that an earlier run has placed
    there stay as they are, unless `overwrite` is set. The work runs on threads, or else as in `batch`: on `workers`
    processes, or on the cluster at the address `scheduler`.
    """
    started_ns, choice, options = time.time_ns(), GridChoice.of(crs, resolution, like), chosen_options(options)
    given = _sources(scenes)
    sources, tasks = list(dict.fromkeys(given)), list[SceneTask]()
    if not sources or (workers is not None and workers < 1):
        raise InputError("Give at least one scene and one worker.")
    if (folder is not None or scheduler or workers) and any(isinstance(each, Held) for each in sources):
        raise InputError(
            "folder=, workers= and scheduler= are for dates that are files: leave them out, and call write."
        )
    if folder is not None:
        writing = {"outputs": outputs, "crs": crs, "resolution": resolution, "like": like}
        tasks = plan(sources, maps, folder, workers, overwrite, writing, options)
        tasks = [replace(task, options=task.options | {"stack": True}) for task in tasks]
        check_stack(tasks, overwrite, [*sources, *tasks[0].maps], resume=True)
        maps, options = tasks[0].maps, {name: tasks[0].options[name] for name in options}
    earlier = _earlier(tasks)
    with (
        own_threads_only(),
        on_cluster(scheduler, workers, len(sources)) if scheduler or workers else nullcontext(on_threads) as run,
    ):
        dates, results = _place(sources, maps, options, earlier, run)
        seconds = (time.time_ns() - started_ns) / 1e9 / len(sources)
        indices = [sources.index(each) for each in given]
        placed = Stack([results[k] for k in indices], [dates[k] for k in indices], choice, started_ns, seconds)
        if tasks:
            kept = [n for n, k in enumerate(indices) if k in earlier]
            placed.paths = write_stack(placed, [tasks[k] for k in indices], kept, run)
    return placed


def _sources(scenes: Any) -> list[Any]:
    """Names, and held arrays. An open dataset could not be read from several threads, so it gives its name."""
    if "time" in getattr(scenes, "dims", ()):
        scenes = [scenes.isel(time=k) for k in range(scenes.sizes["time"])]
    elif (
        isinstance(scenes, str)
        or not isinstance(scenes, Iterable)
        or hasattr(scenes, "data_vars")
        or getattr(scenes, "ndim", 1) == 2
    ):
        scenes = [scenes]
    scenes = [each.name if hasattr(each, "transform") and hasattr(each, "read") else each for each in scenes]
    total_bytes = sum(getattr(each, "nbytes", 0) for each in scenes)
    return [Held(each, COPIES * total_bytes) if is_array(each) else absolute(each) for each in scenes]


def _earlier(tasks: list[SceneTask]) -> dict[int, Result]:
    """A date that was refused is tried again, since the new ones may carry it."""
    try:
        found = {k: each[0] for k, task in enumerate(tasks) if (each := task.earlier()) and not each[0].reason}
    except OutputError:
        raise OutputError(
            f"{tasks[0].root} holds results made with other settings: pass --overwrite to replace them."
        ) from None
    if found:
        log.info("Keeping %d of %d dates, which an earlier run has placed", len(found), len(tasks))
    return found


def _place(
    sources: list[Any], maps: Any, options: dict[str, Any], earlier: dict[int, Result], run: Run
) -> tuple[list[Date], list[Result]]:
    read = dict(run([partial(Date.of, source, options) for source in sources]))
    failures = {k: each.reason for k, each in read.items() if isinstance(each, Failure)}
    dates = [Date.broken(source, failures[k]) if k in failures else read[k] for k, source in enumerate(sources)]
    placing = Placing(dates, maps, options, run, {k: each for k, each in earlier.items() if k not in failures})
    placing.place()
    if len(failures | placing.failures) == len(dates):
        raise InputError(next(iter((placing.failures | failures).values())))
    dates = [
        Date.broken(date.source, placing.failures[k]) if k in placing.failures else date for k, date in enumerate(dates)
    ]
    results = [placing.results.get(k, date.bare) for k, date in enumerate(dates)]
    for date, result in zip(dates, results, strict=True):
        if result.reason:
            log.warning("%s is left out. %s", short_name(os.fspath(date.source)), result.reason)
    if len(units := {each.sources.detected["scene"]["units"] for each in results if not each.reason}) > 1:
        log.warning("The dates are in different units (%s), and each keeps its own", ", ".join(sorted(units)))
    return dates, results
