"""One scene of a batch. Running it twice does the work once."""

import hashlib
import json
import os
import re
import time
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import numpy as np
import pyproj
import shapely

import sar2map
from sar2map.pipeline.credentials import public
from sar2map.pipeline.errors import OutputError, Sar2MapError
from sar2map.pipeline.export.folder import TERRAIN_OUTPUTS, PathLike
from sar2map.pipeline.export.inputs import files_behind
from sar2map.pipeline.export.record import HEADLINE_FIGURES
from sar2map.pipeline.read.files import GDAL_NAME, absolute_name, legible, short_name
from sar2map.pipeline.read.scene import open_scene
from sar2map.workflows.result import Result, load
from sar2map.workflows.writing import check_grid, check_write, write_result

Row = dict[str, Any]

STAMP = "job.json"  # which run made a result, and with what settings
SIGNING = re.compile(r"(?i)x-(amz|goog)-|.*(sig|token|key|auth|expire|policy)|s[kdeimprtv]\w{0,3}=")  # parts of a query
COLUMNS = {
    **dict.fromkeys(("scene", "folder", "status", "reason", "model"), "string"),
    **dict.fromkeys(HEADLINE_FIGURES, "float64"),
    "matches": "Int64",
    "seconds": "float64",
}


def absolute(name: PathLike) -> str:
    """One name from any working folder. A link to a file is not followed, since the file's companions lie beside it."""
    name = absolute_name(name)
    path = Path(name)
    return str(path.parent.resolve() / path.name) if os.path.exists(name) else name  # noqa: PTH110 (never raises)


@dataclass(frozen=True)
class SceneTask:
    scene: str
    maps: list[str]
    map_fingerprints: list[str]
    root: Path
    options: dict[str, Any]  # for `register`
    writing: dict[str, Any]  # for `Result.write`
    overwrite: bool
    run: str  # tells this batch from earlier ones

    @property
    def folder(self) -> Path:
        """Depends on this scene's path alone, so it stays the same when scenes join or leave the batch.

        It also stays when an address is signed anew, but the rest of a query may tell one scene from another.
        """
        query = "" if public(self.scene) == self.scene else urlsplit(self.scene).query
        name = "&".join([public(self.scene), *(part for part in query.split("&") if part and not SIGNING.match(part))])
        stem = re.sub(r"[^\w-]+", "_", Path(short_name(self.scene)).stem, flags=re.ASCII)[:100]
        return self.root / f"{stem}-{hashlib.sha256(os.fsencode(name)).hexdigest()[:10]}"

    @property
    def settings(self) -> dict[str, Any]:
        given = {"maps": list(map(public, self.maps)), **self.options, **self.writing}
        given["like"] = given["like"] and public(given["like"])
        if given.get("dem"):
            given["dem"] = list(map(public, given["dem"]))
        else:
            given["outputs"] = [name for name in given["outputs"] if name not in TERRAIN_OUTPUTS]
        return json.loads(
            json.dumps({name: value for name, value in given.items() if value is not None}, default=_stable)
        )

    def work(self) -> Row:
        return self.earlier_row() or self._register()

    def earlier_row(self) -> Row | None:
        try:
            earlier = self.earlier()
        except OutputError as error:
            return self.failure(str(error))
        return earlier and self.row(*earlier)

    def earlier(self) -> tuple[Result, float] | None:
        """A finished result that stands, and its seconds. One that is unreadable, or whose inputs changed, does not."""
        try:
            stamp, result = json.loads((self.folder / STAMP).read_bytes()), load(self.folder)
            run, settings, seconds = stamp["run"], stamp["settings"], stamp["seconds"]
        except OSError, ValueError, KeyError, TypeError, Sar2MapError:
            return None
        if self.overwrite and run != self.run:
            return None
        wanted = self.settings
        if "files" not in stamp:  # release 0.1.0 wrote it, which had no error raster to offer
            wanted["outputs"] = [name for name in wanted["outputs"] if name != "error"]
        if settings != wanted:
            raise OutputError("Its folder holds a result made with other settings: pass --overwrite to replace it.")
        tiles = stamp.get("dem_files", {})
        if any(state and state != tiles[name] for name, state in _states(tiles).items()):
            return None
        return (result, seconds) if self._is_current(result, stamp.get("files")) else None

    def failure(self, reason: str) -> Row:
        return {"scene": legible(public(self.scene)), "status": "failed", "reason": legible(public(reason))}

    def _is_current(self, result: Result, files: dict[str, Any] | None) -> bool:
        """Only a scene whose files were touched is opened. One that has been cleared away keeps its result."""
        marks = result.sources.fingerprints
        if marks and marks["maps"] != self.map_fingerprints:
            return False
        if (files and files == _states(files)) or not (GDAL_NAME.match(self.scene) or os.path.lexists(self.scene)):
            return True
        try:
            with open_scene(self.scene, self.options["band"], self.options["units"], again=True) as scene:
                return result.is_of(scene)
        except Sar2MapError:
            return False

    def check(self) -> None:
        """Raise unless its folder may be written."""
        ours = self.overwrite or (self.folder / STAMP).exists()
        check_write(
            self.folder, ours, **self.writing, inputs=[self.scene, *self.maps, *(self.options.get("dem") or ())]
        )

    def _register(self) -> Row:
        self.check()
        check_grid(self.scene, self.options, self.writing)
        start, started_ns = time.perf_counter(), time.time_ns()
        result = sar2map.register(self.scene, self.maps, **self.options)
        return self.store(result, time.perf_counter() - start, started_ns, self.writing)

    def store(self, result: Result, seconds: float, started_ns: int, writing: dict[str, Any]) -> Row:
        """Write a result, with the stamp by which a later run knows it."""
        # A file that changed during the work has no state here that it would pass for.
        files = _states(files_behind([self.scene, result.sources.scene]))
        files = {name: state if state and state[1] < started_ns else [] for name, state in files.items()}
        stamp = {"run": self.run, "seconds": seconds, "settings": self.settings, "files": files}
        if result.terrain:
            stamp["dem_files"] = _states(files_behind(result.terrain["dem"]))
        write_result(result, {STAMP: json.dumps(stamp, indent=1)}, self.folder, True, **writing)
        return self.row(result, seconds)

    def row(self, result: Result, seconds: float) -> Row:
        row = {
            "scene": legible(public(self.scene)),
            "folder": self.folder.name,
            "status": result.status,
            "reason": result.reason,
        }
        measures = {name: getattr(result.accuracy, name, None) for name in HEADLINE_FIGURES}
        return {**row, "model": result.model, **measures, "seconds": seconds, "geometry": _footprint(result)}


def _states(names: Collection[str]) -> dict[str, list[int] | None]:
    """Each file's size, and when it was last changed or replaced."""
    found = {name: Path(name).stat() for name in names if os.path.exists(name)}  # noqa: PTH110 (never raises)
    return {
        name: [found[name].st_size, max(found[name].st_ctime_ns, found[name].st_mtime_ns)] if name in found else None
        for name in names
    }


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
