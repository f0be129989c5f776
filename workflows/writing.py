"""A result's folder: written whole or not at all, and checked before the work begins."""

import logging
import os
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from pathlib import Path
from threading import Event
from typing import Any

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.folder import (
    DEFAULT_OUTPUTS,
    OUTPUTS,
    RECORD,
    PathLike,
    as_path,
    check_folder,
    chosen_outputs,
    staged_folder,
)
from sar2map.pipeline.export.geopackage import write_geopackage
from sar2map.pipeline.export.grid import GridChoice
from sar2map.pipeline.export.outputs import possible_outputs, write_outputs
from sar2map.pipeline.export.placement import Placement
from sar2map.pipeline.export.record import write_record
from sar2map.pipeline.read.scene import open_scene
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import thread_count
from sar2map.workflows.recorded import Recorded
from sar2map.workflows.report.write import draft_report, write_report

log = logging.getLogger(__name__)


def write_result(
    result: Recorded,
    companions: dict[str, str],
    folder: PathLike,
    overwrite: bool,
    outputs: str | Iterable[str],
    crs: Any,
    resolution: float | None,
    like: PathLike | None,
) -> dict[str, Path]:
    """As `Result.write`, with further texts, by file name, that reach the folder with the result or not at all."""
    folder, (names, choice) = as_path(folder), _choices(outputs, crs, resolution, like)
    registration = result.registration
    names = possible_outputs(registration, names)
    names = [name for name in names if not (result.held and OUTPUTS[name].endswith(".vrt"))]  # no file to point to
    log.info("Writing to %s", folder)
    with ExitStack() as stack:
        scene = stack.enter_context(result.open_scene()) if names else None
        dataset = stack.enter_context(scene.raster.borrow()) if scene else None
        maps = result.maps() if {"matches", "report"} & set(names) else None
        check_folder(folder, overwrite, [*result.input_files, like if isinstance(like, str | os.PathLike) else None])
        stage = stack.enter_context(staged_folder(folder, overwrite))
        for name, text in companions.items():
            (stage / name).write_text(text, encoding="utf-8")
        beside, abandoned = stack.enter_context(ThreadPoolExecutor(1)), Event()
        stack.callback(abandoned.set)  # a failure or Ctrl-C need not wait for the rest
        # These keep one core busy for as long as a frame's rasters take on the others.
        jobs: list[Future[Any]] = [beside.submit(write_record, registration, result.sources, stage / RECORD)]
        if scene and maps and "matches" in names:
            path = stage / OUTPUTS["matches"]
            jobs.append(beside.submit(write_geopackage, registration, scene, maps, path, abandoned))
        draft = None
        if scene and maps and "report" in names:
            aside = stack.enter_context(ThreadPoolExecutor(1)) if thread_count() > 1 else beside
            jobs.append(draft := aside.submit(draft_report, registration, result.sources.public(), scene, maps))
        if thread_count() == 1:
            wait(jobs)
        notes = {RECORD: "The result, for sar2map apply and load."}
        if scene and registration.reason is None:
            notes |= write_outputs(registration, scene, dataset, names, choice, stage)
        if draft:
            write_report(draft.result(), notes, stage / OUTPUTS["report"])
        for job in jobs:
            job.result()
    return {"result": folder / RECORD, **{name: folder / OUTPUTS[name] for name in names}}


def check_write(
    folder: PathLike,
    overwrite: bool = False,
    outputs: str | Iterable[str] = DEFAULT_OUTPUTS,
    crs: Any = None,
    resolution: float | None = None,
    like: PathLike | None = None,
    inputs: Iterable[PathLike | None] = (),
) -> None:
    """Raise now what `Result.write` would raise about the same arguments. Call it before a long registration.

    `inputs` are the scene's and the maps' paths. It is quick, and changes nothing.
    """
    _choices(outputs, crs, resolution, like)
    check_folder(folder, overwrite, [*inputs, like])


def check_grid(scene: PathLike, options: dict[str, Any], writing: dict[str, Any]) -> None:
    """Raise now if the grid would be past the limits on size, for a scene that lies about where it says.

    `options` are the keywords of `register`, and `writing` those of `Result.write`.
    """
    if writing.get("resolution") is None or options.get("ignore_georeferencing"):
        return
    with open_scene(scene, options.get("band"), options.get("units"), again=True) as opened:
        if stated := opened.georeferencing:
            size = opened.width, opened.height
            GridChoice.of(writing.get("crs"), writing["resolution"]).grid(
                Placement.of(Registration(None, size, stated, Transform())), None
            )


def _choices(
    outputs: str | Iterable[str], crs: Any, resolution: float | None, like: PathLike | None
) -> tuple[list[str], GridChoice]:
    names, choice = chosen_outputs(outputs), GridChoice.of(crs, resolution, like)
    if choice and "raster" not in names:
        raise InputError("A grid was chosen, but raster is not among the outputs: add it, or leave the grid out.")
    return names, choice
