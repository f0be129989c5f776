"""What `register` returns, and `load`, which reopens it from its folder."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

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
from sar2map.pipeline.export.record import Sources, read_record, write_record
from sar2map.pipeline.read.files import absolute_name
from sar2map.pipeline.registration import Accuracy, Check, Registration
from sar2map.solvers.compute import Array

if TYPE_CHECKING:
    from pyproj import CRS

    from sar2map.pipeline.export.grid import GridChoice
    from sar2map.pipeline.read.georeferencing import Georeferencing
    from sar2map.pipeline.read.maps import Maps
    from sar2map.pipeline.read.scene import Scene
    from sar2map.pipeline.transform import Transform

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A registered or refused scene. Pixel (0, 0) is the top-left corner of the top-left pixel."""

    registration: Registration
    sources: Sources
    open_maps: Maps | None = None  # a loaded result reopens them from `sources`

    @classmethod
    def of(cls, registration: Registration, scene: Scene, maps: Maps) -> Result:
        detected = {"scene": scene.detected, "maps": maps.detected}
        ignored = None if registration.had_georeferencing else scene.georeferencing
        return cls(registration, Sources(scene.path, maps.to_json(), detected, ignored and ignored.to_json()), maps)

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
        """Where pixels truly lie, as (xs, ys) in `crs`. Raises `InputError` if the scene was refused."""
        georeferencing, transform = self.placed()
        return _pairwise(lambda pixels: georeferencing.to_map(transform(pixels)), cols, rows)

    def map_to_pixel(self, xs: ArrayLike, ys: ArrayLike) -> tuple[Array, Array]:
        """The inverse of `pixel_to_map`."""
        georeferencing, transform = self.placed()
        return _pairwise(lambda xy: transform.inverse(georeferencing.to_pixels(xy)), xs, ys)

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
        from sar2map.pipeline.export.overlay import Overlay
        from sar2map.workflows.report_figures import plot_overlay

        with self._open_scene() as scene:
            return plot_overlay(Overlay.of(self.registration, scene, self._maps()), self.reason is not None)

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
        from sar2map.pipeline.export.grid import open_raster
        from sar2map.pipeline.export.outputs import write_outputs
        from sar2map.workflows.report import write_report

        folder, (names, choice) = as_path(folder), _choices(outputs, crs, resolution, like)
        names = [name for name in names if self.reason is None or name == "report"]
        log.info("Writing to %s", folder)
        with ExitStack() as stack:
            scene = stack.enter_context(self._open_scene()) if names else None
            dataset = stack.enter_context(open_raster(scene.path)) if scene else None
            maps = self._maps() if {"matches", "report"} & set(names) else None
            check_folder(folder, overwrite, [*self.input_files, *(dataset.files if dataset else []), like])
            stage = stack.enter_context(staged_folder(folder))
            notes = {RECORD: "The result, for sar2map apply and load."}
            if scene and self.reason is None:
                notes |= write_outputs(self.registration, scene, dataset, maps, names, choice, stage)
            if scene and maps and "report" in names:
                write_report(self.registration, self.sources, scene, maps, notes, stage / OUTPUTS["report"])
            write_record(self.registration, self.sources, stage / RECORD)
        return {"result": folder / RECORD, **{name: folder / OUTPUTS[name] for name in names}}

    @property
    def input_files(self) -> list[str]:
        return [self.sources.scene, *(layer["file"] for layer in self.sources.maps["layers"] if layer["file"])]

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

    def __reduce__(self) -> tuple[Any, ...]:
        """Open maps hold locks, so a copy in another process reopens them."""
        return Result, (self.registration, self.sources)

    def _maps(self) -> Maps:
        from sar2map.pipeline.read.maps import Maps

        return self.open_maps or Maps.from_json(self.sources.maps)

    @contextmanager
    def _open_scene(self) -> Iterator[Scene]:
        from sar2map.pipeline.read.scene import open_scene

        bands, units = (self.sources.detected["scene"][key] for key in ("bands", "units"))
        with ExitStack() as stack:
            try:
                scene = stack.enter_context(open_scene(self.sources.scene, bands, units, again=True))
            except InputError as error:
                raise InputError(
                    f"{error} This result reads its scene again by name: if that has moved, give it to "
                    "sar2map.load as scene=, and if it is held in memory, keep it open."
                ) from error
            if (scene.width, scene.height) != self.registration.size:
                raise InputError(f"{scene.path} has changed in size since it was registered: register it again.")
            yield scene


def check_write(
    folder: PathLike,
    overwrite: bool = False,
    outputs: str | Iterable[str] = DEFAULT_OUTPUTS,
    crs: Any = None,
    resolution: float | None = None,
    like: PathLike | None = None,
    inputs: Iterable[PathLike] = (),
) -> None:
    """Raise now what `Result.write` would raise about the same arguments. Call it before a long registration.

    `inputs` are the scene's and the maps' paths. It is quick, and changes nothing.
    """
    _choices(outputs, crs, resolution, like)
    check_folder(folder, overwrite, [*inputs, like])


def load(folder: PathLike, maps: Any = None, *, scene: PathLike | None = None, **selection: Any) -> Result:
    """Reopen a result from its folder, or from its `result.json`.

    Only `write` and `plot` read the scene and the map again. `scene` stands in for a scene that has moved, and `maps`
    for maps that have moved or were GeoDataFrames. `selection` is `layer`, `where` and `map_crs` for those maps, as
    in `register`; `where` is by default the one that the result was made with.
    """
    path = as_path(folder)
    registration, sources = read_record(path if os.path.isfile(path) else path / RECORD)  # noqa: PTH113 (never raises)
    if scene is not None:
        sources = replace(sources, scene=absolute_name(scene))
    if maps is None and selection:
        raise InputError(f"{min(selection)}= has no effect without maps=: give those, or leave it out.")
    if maps is None:
        return Result(registration, sources)
    reopened = _stand_ins(maps, sources.maps["layers"], selection)
    return Result(registration, replace(sources, maps=reopened.to_json()), reopened)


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


def _pairwise(convert: Any, first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    points = np.stack(np.broadcast_arrays(np.asarray(first, float), np.asarray(second, float)), axis=-1)
    moved = convert(points.reshape(-1, 2)).reshape(points.shape)
    return moved[..., 0][()], moved[..., 1][()]
