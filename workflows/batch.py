"""Registers many scenes on dask.distributed, and sums them up as a table and as footprints."""

from __future__ import annotations

import functools
import inspect
import logging
import queue
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import dask
import geopandas
from dask.system import cpu_count
from distributed import Client, KilledWorker, LocalCluster

import sar2map
from sar2map.pipeline.errors import InputError, OutputError
from sar2map.pipeline.export.fingerprint import map_fingerprints
from sar2map.pipeline.export.folder import DEFAULT_OUTPUTS, PathLike, as_path, check_files, chosen_outputs, staged_file
from sar2map.pipeline.export.grid import GridChoice
from sar2map.pipeline.options import Options
from sar2map.pipeline.read.maps import open_maps
from sar2map.pipeline.terrain.tiles import find_tiles
from sar2map.solvers.compute import thread_count
from sar2map.workflows.batch_task import COLUMNS, COMPILING_TOPIC, Row, SceneTask, absolute
from sar2map.workflows.progress import COMPILING, starting_workers
from sar2map.workflows.tables import write_csv

SUMMARY, FOOTPRINTS = "summary.csv", "footprints.gpkg"
LOOPBACK = "127.0.0.1"
CONNECT_S = 10  # a scheduler that is up answers at once
WORKERLESS_S = 60  # a worker that is being replaced joins within seconds
POLL_S = 1
KILLED = "Every worker that took this scene died. It may need more memory than they have."

logger = logging.getLogger(__name__)


def batch(
    scenes: Iterable[PathLike],
    maps: PathLike | Iterable[PathLike],
    folder: PathLike,
    *,
    scheduler: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    outputs: str | Iterable[str] = DEFAULT_OUTPUTS,
    crs: str | None = None,
    resolution: float | None = None,
    like: PathLike | None = None,
    **options: Any,
) -> geopandas.GeoDataFrame:
    """Register each scene into a folder of its own under `folder`. Returns the summary, one row a scene.

    `options` go to `register`, and `outputs`, `crs`, `resolution` and `like` to `Result.write`. The work runs on
    `workers` local processes, or on the cluster at the address `scheduler`, whose workers must see the same files.
    Finished scenes are skipped unless `overwrite` is set. A scene that fails is recorded, and the rest go on.
    """
    folder, scenes, maps, options = as_path(folder).resolve(), _names(scenes), _names(maps), _chosen(options)
    writing = {
        "outputs": chosen_outputs(outputs),
        "crs": crs,
        "resolution": resolution,
        "like": None if like is None else absolute(like),
    }
    if not scenes or (workers is not None and workers < 1):
        raise InputError("A batch needs at least one scene and one worker.")
    # What would fail every scene alike is raised before any work.
    check_files([folder / SUMMARY, folder / FOOTPRINTS], overwrite or _is_summary(folder / SUMMARY), [*scenes, *maps])
    GridChoice.of(crs, resolution, like)
    if has_dem := options["dem"] is not None:
        options["dem"] = _names(options["dem"])
        find_tiles(options["dem"])
    marks = map_fingerprints(open_maps(maps, options["layer"], options["where"], options["map_crs"], has_dem))
    run = uuid.uuid4().hex
    tasks = [SceneTask(scene, maps, marks, folder, options, writing, overwrite, run) for scene in scenes]

    rows = {task.scene: row for task in tasks if (row := task.earlier_row())}
    if rows:
        logger.info("Skipping %d of %d scenes, which have a result from an earlier run", len(rows), len(tasks))
    if stale := sum(row["status"] == "failed" for row in rows.values()):
        logger.warning("%d of them were made with other settings: pass --overwrite to replace them.", stale)
    if waiting := [task for task in tasks if task.scene not in rows]:
        with _client(scheduler, min(workers or min(thread_count(), cpu_count()), len(waiting))) as client:
            for task, row in _run(client, waiting):
                rows[task.scene] = row
                logger.info("[%d/%d] %s: %s", len(rows), len(tasks), row["scene"], _outcome(row))
    return _write_summary([rows[scene] for scene in scenes], folder)


def _names(paths: PathLike | Iterable[PathLike]) -> list[str]:
    is_one = (
        not isinstance(paths, Iterable)
        or isinstance(paths, str)
        or hasattr(paths, "dims")
        or hasattr(paths, "geometry")
    )
    listed: Any = [paths] if is_one else paths
    return list(dict.fromkeys(map(absolute, listed)))


def _chosen(options: dict[str, Any]) -> dict[str, Any]:
    """The options of `register`, checked, with its defaults filled in: spelling one out is not another setting."""
    given = inspect.signature(sar2map.register).bind_partial(**options)
    given.apply_defaults()
    Options.checked(**{name: given.arguments[name] for name in inspect.signature(Options.checked).parameters})
    return given.arguments


def _is_summary(path: Path) -> bool:
    """A rerun brings its own summary up to date, but leaves a user's file of that name alone."""
    try:
        return path.read_bytes().startswith(",".join(COLUMNS).encode())
    except OSError:
        return False


@contextmanager
def _client(scheduler: str | None, workers: int) -> Iterator[Client]:
    with ExitStack() as stack:
        if not scheduler:  # Dask would retire a worker that is slow to restart, and start no other
            stack.enter_context(dask.config.set({"distributed.deploy.lost-worker-timeout": "3650d"}))
        address = scheduler or stack.enter_context(_local_cluster(workers))
        try:
            client = stack.enter_context(Client(address, timeout=CONNECT_S, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {scheduler} ({error}): check the address.") from error
        yield client


@starting_workers()
def _local_cluster(workers: int) -> LocalCluster:
    """No memory limit: Dask would pause a worker for good over memory that is not Dask's to free."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=LOOPBACK,
        memory_limit=0,
        silence_logs=logging.CRITICAL,
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
    )


def _run(client: Client, tasks: list[SceneTask]) -> Iterator[tuple[SceneTask, Row]]:
    """Dask runs a scene again if its worker dies, and gives up after several deaths.

    It counts them against every scene that the worker held, so those that it gives up on together are tried alone.
    """
    logger.info("Scenes to register: %d. Workers: %s", len(tasks), len(client.nthreads()) or "waiting for one to join")
    say_once = functools.cache(logger.info)
    client.subscribe_topic(COMPILING_TOPIC + tasks[0].run, lambda _: say_once(COMPILING))
    groups, waiting, had_workers = [tasks], {task.scene: task for task in tasks}, bool(client.nthreads())
    try:
        for group in groups:
            suspects = []
            for task, row in _completed(client, group, had_workers):
                if row is None:
                    suspects.append(task)
                else:
                    yield waiting.pop(task.scene), row
            if len(suspects) == 1:
                yield waiting.pop(suspects[0].scene), suspects[0].failure(KILLED)
            else:
                groups += [[task] for task in suspects]
            had_workers = True
    except TimeoutError:
        reason = f"The cluster lost its last worker, and none joined within {WORKERLESS_S} s: run again to resume."
        yield from ((task, task.failure(reason)) for task in waiting.values())


def _completed(client: Client, tasks: list[SceneTask], had_workers: bool) -> Iterator[tuple[SceneTask, Row | None]]:
    """Each with its row, or None if Dask gave up on it. Raises `TimeoutError` if the workers are gone for good."""
    keys = [f"register-{uuid.uuid4().hex}" for _ in tasks]
    by_key, done = dict(zip(keys, tasks, strict=True)), queue.SimpleQueue[Any]()
    for submitted in client.map(SceneTask.work, tasks, key=keys):
        submitted.add_done_callback(done.put)
    seen = time.monotonic()
    while by_key:
        try:
            future = done.get(timeout=POLL_S)
        except queue.Empty:
            with _cluster_faults():
                if client.nthreads():
                    had_workers, seen = True, time.monotonic()
            if had_workers and time.monotonic() - seen > WORKERLESS_S:
                raise TimeoutError from None
            continue
        had_workers, seen = True, time.monotonic()
        with _cluster_faults():
            row = None if isinstance(future.exception(), KilledWorker) else future.result()
        yield by_key.pop(future.key), row


@contextmanager
def _cluster_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a scene catches its own errors, so this one is the cluster's
        raise OutputError(
            f"The cluster could not run the work ({error!r}): check that its scheduler is up and that its workers "
            "have this version of sar2map, then run again to resume."
        ) from error


def _outcome(row: Row) -> str:
    if row["status"] == "registered":
        return f"registered, {row['matches']} matches, CE90 {row['ce90_m']:.2g} m"
    return f"{row['status']}. {row['reason']}"


def _write_summary(rows: list[Row], folder: Path) -> geopandas.GeoDataFrame:
    shapes = geopandas.GeoSeries([row.get("geometry") for row in rows], crs=4326)
    summary = geopandas.GeoDataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS).set_geometry(shapes)
    write_csv(summary[list(COLUMNS)], folder / SUMMARY)
    with staged_file(folder / FOOTPRINTS) as staged:
        summary.to_file(staged, layer="footprints", geometry_type="Polygon")
    return summary
