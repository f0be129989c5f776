"""What `register` returns, and `load`, which reopens it from its folder."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.fingerprint import map_fingerprints, scene_fingerprint
from sar2map.pipeline.export.folder import (
    DEFAULT_OUTPUTS,
    RECORD,
    PathLike,
    as_path,
)
from sar2map.pipeline.export.record import Sources, read_record
from sar2map.pipeline.memory.held import Held, hold
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.products import find_raster
from sar2map.pipeline.registration import Accuracy, Check, Registration
from sar2map.solvers.compute import Array
from sar2map.workflows.recorded import Recorded

if TYPE_CHECKING:
    from pyproj import CRS

    from sar2map.pipeline.read.maps import Maps
    from sar2map.pipeline.read.scene import Scene
    from sar2map.pipeline.transform import Transform

MOST_EAGER_BYTES = 2**28  # by default a larger array is computed only when it is used


@dataclass(frozen=True, eq=False, repr=False)
class Result(Recorded):
    """A registered or refused scene. Pixel (0, 0) is the top-left corner of the top-left pixel."""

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
        from sar2map.pipeline.export.ties import Ties

        crs = self.placed()[0].crs
        names = [layer["layer"] for layer in self.sources.maps["layers"]]
        xy, columns = tie_points(self.registration, Ties.of(self.registration), names)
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
        from sar2map.workflows.writing import write_result

        return write_result(self, {}, folder, overwrite, outputs, crs, resolution, like)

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


def load(folder: PathLike, maps: Any = None, *, scene: Any = None, **selection: Any) -> Result:
    """Reopen a result from its folder, or from its `result.json`.

    Positions and errors need no input; `write`, `plot` and `to_xarray` read theirs again. `scene` stands in for a
    scene that has moved or was an array, and `maps` for maps that have moved or were not files. `selection` is `layer`,
    `where` and `map_crs` for those maps, as in `register`; `where` is by default the one that the result was made with.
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


def _points(first: ArrayLike, second: ArrayLike) -> Array:
    return np.stack(np.broadcast_arrays(np.asarray(first, float), np.asarray(second, float)), axis=-1)


def _pairwise(convert: Any, first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    points = _points(first, second)
    moved = convert(points.reshape(-1, 2)).reshape(points.shape)
    return moved[..., 0][()], moved[..., 1][()]
