"""What `register` returns, and `load`, which reopens it from its folder."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.fingerprint import lie_alike, map_fingerprints, scene_fingerprint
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
from sar2map.pipeline.export.record import Sources, read_record, write_record
from sar2map.pipeline.memory.held import Held, hold
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.products import find_raster
from sar2map.pipeline.registration import Accuracy, Check, Registration
from sar2map.solvers.compute import Array

if TYPE_CHECKING:
    from pyproj import CRS

    from sar2map.pipeline.export.grid import GridChoice
    from sar2map.pipeline.read.maps import Maps
    from sar2map.pipeline.read.scene import Scene
    from sar2map.pipeline.transform import Transform

log = logging.getLogger(__name__)

MOST_EAGER_BYTES = 2**28


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A registered or refused scene. Pixel (0, 0) is the top-left corner of the top-left pixel."""

    registration: Registration
    sources: Sources
    open_maps: Maps | None = None  # a loaded result reopens them from `sources`
    held: Held | None = None  # the pixels of a scene that was an array

    @classmethod
    def of(cls, registration: Registration, scene: Scene, maps: Maps, given: dict[str, str] | None = None) -> Result:
        detected = {"scene": scene.detected, "maps": maps.detected}
        ignored = None if registration.georeferencing is scene.georeferencing else scene.georeferencing
        marks = {"scene": scene_fingerprint(scene), "maps": map_fingerprints(maps)}
        sources = Sources(scene.path, maps.to_json(), detected, ignored and ignored.to_json(), marks, given)
        return cls(registration, sources, maps, scene.held)

    @property
    def status(self) -> str:
        """Either "registered" or "refused"."""
        return self.registration.status

    @property
    def reason(self) -> str | None:
        """Why the scene was refused, and what to try."""
        return self.registration.reason

    @property
    def accuracy(self) -> Accuracy | None:
        """The correction, the number of matches and the estimated errors. A refused scene has none."""
        return self.registration.accuracy if self.reason is None else None

    @property
    def checks(self) -> tuple[Check, ...]:
        return self.registration.checks

    @property
    def model(self) -> str | None:
        """The kind of correction, one of `transform.MODELS`. A refused scene has none."""
        transform = self.registration.transform
        return transform.model if transform and self.reason is None else None

    @property
    def crs(self) -> CRS | None:
        """Of the map coordinates. None for a refused scene that had no georeferencing."""
        georeferencing = self.registration.georeferencing
        return georeferencing.crs if georeferencing else None

    def pixel_to_map(self, cols: ArrayLike, rows: ArrayLike) -> tuple[Array, Array]:
        """Where pixels truly lie, as (xs, ys) in `crs`. Raises `InputError` if the scene was refused.

        A pixel in layover shows several places. This gives one, and `ce90_at` spans the others.
        """
        georeferencing, transform = self.placed()
        return _pairwise(lambda pixels: georeferencing.to_map(transform(pixels)), cols, rows)

    def map_to_pixel(self, xs: ArrayLike, ys: ArrayLike) -> tuple[Array, Array]:
        """The inverse of `pixel_to_map`. Over terrain it is exact also in layover and shadow."""
        georeferencing, transform = self.placed()
        return _pairwise(lambda xy: transform.inverse(georeferencing.to_pixels(xy)), xs, ys)

    def ce90_at(self, cols: ArrayLike, rows: ArrayLike) -> Array:
        """The distance in metres within which nine in ten such positions lie of the truth.

        A result stored by sar2map 0.1.0 knows one figure, for its covered boxes only: elsewhere this is infinite.
        """
        self.placed()
        pixels = _points(cols, rows)
        return self.registration.ce90_at(pixels.reshape(-1, 2)).reshape(pixels.shape[:-1])[()]

    @property
    def notes(self) -> tuple[str, ...]:
        """What was followed or set aside, such as a mosaic's seam or a layer that disagrees with the others."""
        return self.registration.notes

    @property
    def terrain(self) -> dict[str, Any] | None:
        """The DEM and the geometry that were used, as in `result.json`. None if no DEM was given."""
        return self.registration.terrain

    @property
    def matches(self) -> Any:
        """The tie points, as a GeoDataFrame with one row a match. Raises `InputError` if the scene was refused."""
        import geopandas

        from sar2map.pipeline.export.geopackage import tie_points

        crs = self.placed()[0].crs
        xy, columns = tie_points(self.registration, [layer["layer"] for layer in self.sources.maps["layers"]])
        return geopandas.GeoDataFrame(columns, geometry=geopandas.points_from_xy(*xy.T), crs=crs)

    def plot(self) -> Any:
        """A Matplotlib figure of the map over the scene, before and after."""
        from sar2map.pipeline.export.pictures import Comparison
        from sar2map.workflows.report.plot import plot_overlay

        with self.open_scene() as scene:
            return plot_overlay(Comparison.of(self.registration, scene, self.maps()), self.reason is not None)

    def to_xarray(
        self, crs: Any = None, resolution: float | None = None, like: Any = None, *, lazy: bool | None = None
    ) -> Any:
        """The corrected scene as a DataArray with x, y and a CRS. The arguments choose a grid, as in `write`.

        By default it is `lazy` if the scene was, or is large. Raises `InputError` if the scene was refused.
        """
        from sar2map.pipeline.export.grid import GridChoice
        from sar2map.pipeline.export.placement import Placement
        from sar2map.pipeline.memory.labelled import placed_array

        self.placed()
        with self.open_scene() as scene:
            array = placed_array(scene, Placement.of(self.registration), GridChoice.of(crs, resolution, like))
        if lazy is None:
            lazy = array.nbytes > MOST_EAGER_BYTES or bool(self.held and self.held.was_lazy)
        return array if lazy else array.compute()

    def write(
        self,
        folder: PathLike,
        overwrite: bool = False,
        outputs: str | Iterable[str] = DEFAULT_OUTPUTS,
        crs: Any = None,
        resolution: float | None = None,
        like: PathLike | None = None,
    ) -> dict[str, Path]:
        """Write `result.json` and the chosen outputs. Returns their paths by name; "result" is `result.json`.

        `outputs` are names from `folder.OUTPUTS`, as a sequence or with commas. A refused scene gets only its
        report. `crs` and `resolution` (in that CRS's units), or else `like` (a raster), choose another grid for
        `registered.tif`. With `overwrite`, the whole of an earlier result is replaced.
        """
        return self.write_with({}, folder, overwrite, outputs, crs, resolution, like)

    def write_with(
        self,
        companions: dict[str, str],
        folder: PathLike,
        overwrite: bool,
        outputs: str | Iterable[str],
        crs: Any,
        resolution: float | None,
        like: PathLike | None,
    ) -> dict[str, Path]:
        """As `write`, with further texts, by file name, that reach the folder with the result or not at all."""
        from sar2map.pipeline.export.outputs import possible_outputs, write_outputs
        from sar2map.workflows.report import write_report

        folder, (names, choice) = as_path(folder), _choices(outputs, crs, resolution, like)
        names = possible_outputs(self.registration, names)
        names = [name for name in names if not (self.held and OUTPUTS[name].endswith(".vrt"))]  # no file to point to
        log.info("Writing to %s", folder)
        with ExitStack() as stack:
            scene = stack.enter_context(self.open_scene()) if names else None
            dataset = stack.enter_context(scene.raster.borrow()) if scene else None
            maps = self.maps() if {"matches", "report"} & set(names) else None
            check_folder(folder, overwrite, [*self.input_files, like if isinstance(like, str | os.PathLike) else None])
            stage = stack.enter_context(staged_folder(folder, overwrite))
            beside = stack.enter_context(ThreadPoolExecutor(1))  # a frame's heights take as long as a small raster
            record = beside.submit(write_record, self.registration, self.sources, stage / RECORD)
            for name, text in companions.items():
                (stage / name).write_text(text, encoding="utf-8")
            notes = {RECORD: "The result, for sar2map apply and load."}
            if scene and self.reason is None:
                notes |= write_outputs(self.registration, scene, dataset, maps, names, choice, stage)
            if scene and maps and "report" in names:
                write_report(self.registration, self.sources.public(), scene, maps, notes, stage / OUTPUTS["report"])
            record.result()
        return {"result": folder / RECORD, **{name: folder / OUTPUTS[name] for name in names}}

    @property
    def input_files(self) -> list[str]:
        clicks = self.registration.search.get("control_points", {}).get("file")
        others = [*(self.terrain["dem"] if self.terrain else ()), *([clicks] if clicks else ())]
        return [self.sources.scene, *self._map_files, *others]

    @property
    def _map_files(self) -> list[str]:
        return [layer["file"] for layer in self.sources.maps["layers"] if layer["file"]]

    @property
    def stated_georeferencing(self) -> Georeferencing | None:
        """Where the scene's file said that it lay."""
        if ignored := self.sources.ignored_georeferencing:
            return Georeferencing.from_json(ignored)
        return self.registration.georeferencing if self.registration.had_georeferencing else None

    def is_of(self, scene: Scene) -> bool:
        """Whether this is the scene that was registered, as far as the record can tell."""
        size, marks, stated = self.registration.size, self.sources.fingerprints, self.stated_georeferencing
        if (scene.width, scene.height) != size or (marks and marks["scene"] != scene_fingerprint(scene)):
            return False
        if stated and scene.georeferencing:
            return lie_alike(scene.georeferencing, stated, size)
        return not (stated or (marks and scene.georeferencing))

    def placed(self) -> tuple[Georeferencing, Transform]:
        """A pixel lies at `georeferencing.to_map(transform(pixel))`. Raises `InputError` if the scene was refused."""
        if self.reason is not None:
            raise InputError(f"The scene was refused, so it has no position. {self.reason}")
        assert self.registration.georeferencing and self.registration.transform
        return self.registration.georeferencing, self.registration.transform

    def __repr__(self) -> str:
        accuracy = self.accuracy
        summary = f"{self.model}, {accuracy.matches} matches, CE90 {accuracy.ce90_m:.3g} m" if accuracy else self.reason
        return f"<Result {self.status}: {summary}>"

    def _repr_html_(self) -> str:
        from sar2map.workflows.notebook import result_html

        return result_html(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """Open maps hold locks, so a copy in another process reopens them."""
        return Result, (self.registration, self.sources, None, self.held)

    def maps(self) -> Maps:
        from sar2map.pipeline.read.maps import Maps

        if self.open_maps:
            return self.open_maps
        maps, marks = Maps.from_json(self.sources.maps), self.sources.fingerprints
        if marks and marks["maps"] != map_fingerprints(maps):
            raise InputError(
                f"The map {', '.join(dict.fromkeys(self._map_files))} has changed since the scene was registered: "
                "register it again, or give the map to sar2map.load as maps= to use it as it is."
            )
        return maps

    @contextmanager
    def open_scene(self) -> Iterator[Scene]:
        from sar2map.pipeline.read.scene import open_scene

        bands, units = (self.sources.detected["scene"][key] for key in ("bands", "units"))
        with ExitStack() as stack:
            try:
                source = self.held or self.sources.scene
                scene = stack.enter_context(open_scene(source, bands, units, again=True, exact=True))
            except InputError as error:
                raise InputError(
                    f"{error} This result reads its scene again by name: if that has moved, needs a credential or "
                    "was an array, give it to sar2map.load as scene=, and if it is a dataset in memory, keep it open."
                ) from error
            if self.sources.fingerprints:  # which vouch for the pixels
                scene.detected = self.sources.detected["scene"]
            if not self.is_of(scene):
                raise InputError(
                    f"{scene.path} is not the scene that was registered, or has changed since in its pixels or its "
                    "georeferencing: register it again, or use sar2map apply for another raster of the same scene."
                )
            yield scene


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
    from sar2map.pipeline.export.grid import GridChoice
    from sar2map.pipeline.export.placement import Placement
    from sar2map.pipeline.read.scene import open_scene
    from sar2map.pipeline.transform import Transform

    if writing.get("resolution") is None or options.get("ignore_georeferencing"):
        return
    with open_scene(scene, options.get("band"), options.get("units"), again=True) as opened:
        if stated := opened.georeferencing:
            size = opened.width, opened.height
            GridChoice.of(writing.get("crs"), writing["resolution"]).grid(
                Placement.of(Registration(None, size, stated, Transform())), None
            )


def load(folder: PathLike, maps: Any = None, *, scene: Any = None, **selection: Any) -> Result:
    """Reopen a result from its folder, or from its `result.json`.

    Only `write` and `plot` read the scene and the map again. `scene` stands in for a scene that has moved or was
    an array, and `maps` for maps that have moved or were not files. `selection` is `layer`, `where` and `map_crs` for
    those maps, as in `register`; `where` is by default the one that the result was made with.
    """
    path = as_path(folder)
    registration, sources = read_record(path if os.path.isfile(path) else path / RECORD)  # noqa: PTH113 (never raises)
    held = scene if isinstance(scene := hold(scene), Held) else None
    if scene is not None:
        sources = replace(sources, scene=find_raster(scene)[0])
    if maps is None and selection:
        raise InputError(f"{min(selection)}= has no effect without maps=: give those, or leave it out.")
    if maps is None:
        return Result(registration, sources, None, held)
    reopened = _stand_ins(maps, sources.maps["layers"], selection)
    marks = sources.fingerprints and sources.fingerprints | {"maps": map_fingerprints(reopened)}
    return Result(registration, replace(sources, maps=reopened.to_json(), fingerprints=marks), reopened, held)


def _stand_ins(maps: Any, layers: list[dict[str, Any]], selection: dict[str, Any]) -> Maps:
    """Without the filter, features that took no part would be written as searched for and not seen."""
    from sar2map.pipeline.read.maps import open_maps

    where = next((layer["where"] for layer in layers if layer["where"]), None)
    reopened = open_maps(maps, **{"where": where, **selection})
    if len(reopened.layers) != len(layers):
        names = ", ".join(layer["layer"] for layer in layers)
        raise InputError(f"The result was made from these layers: {names}. Give the same ones, choosing with layer=.")
    return reopened


def _choices(
    outputs: str | Iterable[str], crs: Any, resolution: float | None, like: PathLike | None
) -> tuple[list[str], GridChoice]:
    from sar2map.pipeline.export.grid import GridChoice

    names, choice = chosen_outputs(outputs), GridChoice.of(crs, resolution, like)
    if choice and "raster" not in names:
        raise InputError("A grid was chosen, but raster is not among the outputs: add it, or leave the grid out.")
    return names, choice


def _points(first: ArrayLike, second: ArrayLike) -> Array:
    return np.stack(np.broadcast_arrays(np.asarray(first, float), np.asarray(second, float)), axis=-1)


def _pairwise(convert: Any, first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    points = _points(first, second)
    moved = convert(points.reshape(-1, 2)).reshape(points.shape)
    return moved[..., 0][()], moved[..., 1][()]
