"""What `register` returns, and `load`, which reopens it from its folder."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.folder import (
    DEFAULT_OUTPUTS,
    RECORD,
    PathLike,
    check_folder,
    chosen_outputs,
    staged_folder,
)
from sar2map.pipeline.export.record import Sources, read_record, write_record
from sar2map.pipeline.registration import Accuracy, Check, Registration
from sar2map.solvers.compute import Array

if TYPE_CHECKING:
    from pyproj import CRS

    from sar2map.pipeline.read.maps import Maps
    from sar2map.pipeline.read.scene import Scene


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """A registered or refused scene. Pixel (0, 0) is the top-left corner of the top-left pixel."""

    registration: Registration
    sources: Sources
    open_maps: Maps | None = None  # a loaded result reopens them from `sources`

    @classmethod
    def of(cls, registration: Registration, scene: Scene, maps: Maps) -> Result:
        detected = {"scene": scene.detected, "maps": maps.detected}
        return cls(registration, Sources(str(scene.path), maps.to_json(), detected), maps)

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
        georeferencing, transform = self._placed()
        return _pairwise(lambda pixels: georeferencing.to_map(transform(pixels)), cols, rows)

    def map_to_pixel(self, xs: ArrayLike, ys: ArrayLike) -> tuple[Array, Array]:
        """The inverse of `pixel_to_map`."""
        georeferencing, transform = self._placed()
        return _pairwise(lambda xy: transform.inverse(georeferencing.to_pixels(xy)), xs, ys)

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
        folder = Path(folder)
        check_write(folder, overwrite, outputs, crs, resolution, like, inputs=[self.sources.scene])
        with staged_folder(folder) as stage:
            write_record(self.registration, self.sources, stage / RECORD)
        return {"result": folder / RECORD}

    def _placed(self) -> tuple[Any, Any]:
        if self.reason is not None:
            raise InputError(f"The scene was refused, so it has no position. {self.reason}")
        return self.registration.georeferencing, self.registration.transform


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
    chosen_outputs(outputs)
    check_folder(folder, overwrite, [*inputs, *([like] if like else [])])


def load(folder: PathLike) -> Result:
    """Reopen a result from its folder, or from its `result.json`."""
    path = Path(folder)
    return Result(*read_record(path if path.is_file() else path / RECORD))


def _pairwise(convert: Any, first: ArrayLike, second: ArrayLike) -> tuple[Array, Array]:
    points = np.stack(np.broadcast_arrays(np.asarray(first, float), np.asarray(second, float)), axis=-1)
    moved = convert(points.reshape(-1, 2)).reshape(points.shape)
    return moved[..., 0][()], moved[..., 1][()]
