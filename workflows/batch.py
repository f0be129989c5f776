"""Registers many scenes on Dask, and sums them up as a table and as footprints."""

import inspect
import logging
import uuid
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import geopandas

import sar2map
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.fingerprint import map_fingerprints
from sar2map.pipeline.export.folder import DEFAULT_OUTPUTS, PathLike, as_path, check_files, chosen_outputs, staged_file
from sar2map.pipeline.export.grid import GridChoice
from sar2map.pipeline.options import Options
from sar2map.pipeline.read.maps import open_maps
from sar2map.pipeline.terrain.tiles import find_tiles
from sar2map.workflows.batch_task import COLUMNS, Row, SceneTask, absolute
from sar2map.workflows.cluster import Failure, on_cluster
from sar2map.workflows.labels import chosen_labels, write_labels
from sar2map.workflows.tables import write_csv

SUMMARY, FOOTPRINTS = "summary.csv", "footprints.gpkg"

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
    labels: PathLike | None = None,
    attribute: str | None = None,
    **options: Any,
) -> geopandas.GeoDataFrame:
    """Register each scene into a folder of its own under `folder`. Returns the summary, one row a scene.

    `options` go to `register`, and `outputs`, `crs`, `resolution` and `like` to `Result.write`. The work runs on
    `workers` local processes, or on the cluster at the address `scheduler`, whose workers must see the same files.
    Finished scenes are skipped unless `overwrite` is set. A scene that fails is recorded, and the rest go on.
    With `labels`, a map, each registered scene gets `labels.tif`, burnt by `attribute` as in `apply`.
    """
    writing = {"outputs": outputs, "crs": crs, "resolution": resolution, "like": like}
    tasks = plan(scenes, maps, folder, workers, overwrite, writing, options)
    legend = chosen_labels(labels, attribute, options.get("map_crs"))
    rows = {task.scene: row for task in tasks if (row := task.earlier_row())}
    if rows:
        logger.info("Skipping %d of %d scenes, which have a result from an earlier run", len(rows), len(tasks))
    if stale := sum(row["status"] == "failed" for row in rows.values()):
        logger.warning("%d of them were made with other settings: pass --overwrite to replace them.", stale)
    if waiting := [task for task in tasks if task.scene not in rows]:
        with on_cluster(scheduler, workers, len(waiting)) as run:
            for index, row in run([partial(SceneTask.work, task) for task in waiting]):
                task = waiting[index]
                rows[task.scene] = row = task.failure(row.reason) if isinstance(row, Failure) else row
                logger.info("[%d/%d] %s: %s", len(rows), len(tasks), row["scene"], _outcome(row))
    summary = write_summary([rows[task.scene] for task in tasks], tasks[0].root)
    write_labels(legend, [task.folder for task in tasks if rows[task.scene]["status"] != "failed"], overwrite)
    return summary


def plan(
    scenes: Iterable[PathLike],
    maps: PathLike | Iterable[PathLike],
    folder: PathLike,
    workers: int | None,
    overwrite: bool,
    writing: dict[str, Any],
    options: dict[str, Any],
) -> list[SceneTask]:
    """A task for each distinct scene. What would fail every scene alike is raised here, before any work."""
    folder, scenes, maps, options = as_path(folder).resolve(), _names(scenes), _names(maps), chosen_options(options)
    like = writing["like"]
    writing = writing | {
        "outputs": chosen_outputs(writing["outputs"]),
        "like": None if like is None else absolute(like),
    }
    if not scenes or (workers is not None and workers < 1):
        raise InputError("Give at least one scene and one worker.")
    check_files([folder / SUMMARY, folder / FOOTPRINTS], overwrite or is_summary(folder / SUMMARY), [*scenes, *maps])
    GridChoice.of(writing["crs"], writing["resolution"], like)
    if has_dem := options["dem"] is not None:
        options["dem"] = _names(options["dem"])
        find_tiles(options["dem"])
    marks = map_fingerprints(open_maps(maps, options["layer"], options["where"], options["map_crs"], has_dem))
    run = uuid.uuid4().hex
    return [SceneTask(scene, maps, marks, folder, options, writing, overwrite, run) for scene in scenes]


def _names(paths: PathLike | Iterable[PathLike]) -> list[str]:
    is_one = (
        not isinstance(paths, Iterable)
        or isinstance(paths, str)
        or hasattr(paths, "dims")
        or hasattr(paths, "geometry")
    )
    listed: Any = [paths] if is_one else paths
    return list(dict.fromkeys(map(absolute, listed)))


def chosen_options(options: dict[str, Any]) -> dict[str, Any]:
    """The options of `register`, checked, with its defaults filled in: spelling one out is not another setting."""
    given = inspect.signature(sar2map.register).bind_partial(**options)
    given.apply_defaults()
    if given.arguments["control_points"] is not None:
        raise InputError("Control points belong to one scene: give them to register, for that scene.")
    Options.checked(**{name: given.arguments[name] for name in inspect.signature(Options.checked).parameters})
    return given.arguments


def is_summary(path: Path, columns: Iterable[str] = COLUMNS) -> bool:
    """A rerun brings its own summary up to date, but leaves a user's file of that name alone."""
    try:
        return path.read_bytes().startswith(",".join(columns).encode())
    except OSError:
        return False


def _outcome(row: Row) -> str:
    if row["status"] == "registered":
        return f"registered, {row['matches']} matches, CE90 {row['ce90_m']:.2g} m"
    return f"{row['status']}. {row['reason']}"


def write_summary(rows: list[Row], folder: Path, columns: dict[str, str] = COLUMNS) -> geopandas.GeoDataFrame:
    shapes = geopandas.GeoSeries([row.get("geometry") for row in rows], crs=4326)
    summary = geopandas.GeoDataFrame(rows, columns=list(columns)).astype(columns).set_geometry(shapes)
    write_csv(summary[list(columns)], folder / SUMMARY)
    with staged_file(folder / FOOTPRINTS) as staged:
        summary.to_file(staged, layer="footprints", geometry_type="Polygon")
    return summary
