"""One scene of a batch. Running it twice does the work once."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
from distributed import get_worker

import sar2map
from sar2map.pipeline.errors import Sar2MapError
from sar2map.pipeline.export.folder import RECORD, PathLike, staged_file
from sar2map.pipeline.read.files import absolute_name, legible, short_name
from sar2map.workflows.progress import when_compiling
from sar2map.workflows.result import Result, check_write, load

Row = dict[str, Any]

STAMP = "job.json"  # which run made a result, and with what settings
COMPILING_TOPIC = "sar2map-compiling-"
MEASURES = ("matches", "correction_m", "rmse_m", "ce90_m", "coverage")
COLUMNS = {
    **dict.fromkeys(("scene", "folder", "status", "reason", "model"), "string"),
    **dict.fromkeys(MEASURES, "float64"),
    "matches": "Int64",
    "seconds": "float64",
}


def absolute(name: PathLike) -> str:
    """One name from any working folder. A link to a file is not followed, since the file's companions lie beside it."""
    name = absolute_name(name)
    path = Path(name)
    return str(path.parent.resolve() / path.name) if os.path.exists(name) else name  # noqa: PTH110 (never raises)


@dataclass(frozen=True)
class Job:
    scene: str
    maps: list[str]
    root: Path
    options: dict[str, Any]  # for `register`
    writing: dict[str, Any]  # for `Result.write`
    overwrite: bool
    run: str  # tells this batch from earlier ones

    @property
    def folder(self) -> Path:
        """Depends on this scene's path alone, so it stays the same when scenes join or leave the batch."""
        stem = re.sub(r"[^\w-]+", "_", Path(short_name(self.scene)).stem, flags=re.ASCII)[:100]
        return self.root / f"{stem}-{hashlib.sha256(os.fsencode(self.scene)).hexdigest()[:10]}"

    @property
    def settings(self) -> dict[str, Any]:
        given = {"maps": self.maps, **self.options, **self.writing}
        return json.loads(
            json.dumps({name: value for name, value in given.items() if value is not None}, default=_stable)
        )

    def work(self) -> Row:
        """Runs on a worker, where Dask's own threads are the parallelism."""
        os.environ.setdefault("SAR2MAP_THREADS", "1")
        worker = get_worker()
        try:
            with when_compiling(lambda: worker.log_event(COMPILING_TOPIC + self.run, "")):
                return self.earlier_row() or self._register()
        except Exception as error:  # whatever is wrong with one scene, the others go on
            return self.failure(str(error) if isinstance(error, Sar2MapError) else repr(error))

    def earlier_row(self) -> Row | None:
        """The row of a finished result that stands. A result that cannot be read is not finished."""
        try:
            stamp, result = json.loads((self.folder / STAMP).read_bytes()), load(self.folder)
            run, settings, seconds = stamp["run"], stamp["settings"], stamp["seconds"]
        except (OSError, ValueError, KeyError, TypeError, Sar2MapError):
            return None
        if self.overwrite and run != self.run:
            return None
        if settings != self.settings:
            return self.failure("Its folder holds a result made with other settings: pass --overwrite to replace it.")
        return self._row(result, seconds)

    def failure(self, reason: str) -> Row:
        return {"scene": legible(self.scene), "status": "failed", "reason": legible(reason)}

    def _register(self) -> Row:
        ours = self.overwrite or (self.folder / STAMP).exists()
        check_write(self.folder, ours, **self.writing, inputs=[self.scene, *self.maps])
        start = time.perf_counter()
        result = sar2map.register(self.scene, self.maps, **self.options)
        seconds = time.perf_counter() - start
        # The record comes last, so a record beside this stamp is always this job's, and complete.
        (self.folder / RECORD).unlink(missing_ok=True)
        with staged_file(self.folder / STAMP) as staged:
            staged.write_text(json.dumps({"run": self.run, "seconds": seconds, "settings": self.settings}, indent=1))
        result.write(self.folder, overwrite=True, **self.writing)
        return self._row(result, seconds)

    def _row(self, result: Result, seconds: float) -> Row:
        row = {
            "scene": legible(self.scene),
            "folder": self.folder.name,
            "status": result.status,
            "reason": result.reason,
        }
        measures = {name: getattr(result.accuracy, name, None) for name in MEASURES}
        return {**row, "model": result.model, **measures, "seconds": seconds, "geometry": _footprint(result)}


def _stable(value: Any) -> str:
    """A function's text holds its address, which differs from run to run."""
    return getattr(value, "__qualname__", str(value))


def _footprint(result: Result) -> shapely.Polygon | None:
    """In degrees: where a registered scene lies, or where a refused one claims to."""
    registration = result.registration
    pixels = shapely.get_coordinates(shapely.box(0, 0, *registration.size).segmentize(max(registration.size) / 16))
    if result.status == "registered":
        xs, ys = result.pixel_to_map(*pixels.T)
    elif registration.had_georeferencing and registration.georeferencing:
        xs, ys = registration.georeferencing.to_map(pixels).T
    else:
        return None
    longitudes, latitudes = pyproj.Transformer.from_crs(result.crs, 4326, always_xy=True).transform(xs, ys)
    return shapely.Polygon(np.column_stack([np.unwrap(longitudes, period=360), latitudes]))
