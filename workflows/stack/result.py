"""What `stack` returns."""

import os
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.folder import PathLike, as_path, chosen_outputs
from sar2map.pipeline.read.files import short_name
from sar2map.workflows.batch_task import SceneTask
from sar2map.workflows.cluster import on_threads
from sar2map.workflows.stack.series import PlacedDates
from sar2map.workflows.stack.writing import check_stack, write_stack

DATE_OUTPUTS = ("raster", "mask", "error")  # a report for each date would take longer than all the rest
STORAGE = ("_FillValue", "scale_factor", "add_offset")  # dates that differ in these are decoded before they are joined


@dataclass(eq=False, repr=False)
class Stack(PlacedDates):
    """Dates of one place, registered together."""

    paths: dict[str, Path] = field(default_factory=dict, init=False)  # of what was last written

    @property
    def times(self) -> list[datetime | None]:
        """When each scene was taken, if its file tells."""
        return [date.time for date in self.dates]

    @property
    def statuses(self) -> list[str]:
        """As in a batch's summary: "registered", "refused", or "failed" for a scene that could not be used."""
        return [
            "failed" if date.is_broken else each.status for date, each in zip(self.dates, self.results, strict=True)
        ]

    @property
    def boundaries(self) -> Any:
        """A GeoDataFrame of the map's borders. `status` is "seen", "moved", "gone" or "unknown"."""
        return self.judged(on_threads)[0]

    @property
    def new_lines(self) -> Any:
        """A GeoDataFrame of the strong lines that the dates show and the map lacks."""
        return self.judged(on_threads)[1]

    def to_xarray(self) -> Any:
        """The placed dates on one grid, as a lazy DataArray of time, y and x, and of bands if there are several.

        `time` counts from 0 unless every file tells it. The coordinate `scene` names each date.
        """
        import xarray

        grid, order = self.grid, self.order
        arrays = [self.results[k].to_xarray(like=grid, lazy=True) for k in order]
        if len({(each.sizes.get("band"), each.dims) for each in arrays}) > 1:
            raise InputError("The dates do not have the same bands: take each from results, with like=stack.grid.")
        if len({(each.dtype, *(str(each.attrs.get(key)) for key in STORAGE)) for each in arrays}) > 1:
            arrays = [xarray.decode_cf(each.to_dataset(name="values"))["values"] for each in arrays]
        whole = xarray.concat(
            arrays, "time", coords="different", compat="equals", join="override", combine_attrs="drop_conflicts"
        )
        if self.is_dated:
            whole["time"] = np.array([f"{self.dates[k].time:%Y-%m-%dT%H:%M:%S}" for k in order], "datetime64[ns]")
        elif "time" not in whole.coords:
            whole["time"] = np.arange(len(order))
        whole.encoding["grid_mapping"] = "spatial_ref"
        return whole.assign_coords(scene=("time", [short_name(self.results[k].sources.scene) for k in order]))

    def write(
        self, folder: PathLike, overwrite: bool = False, outputs: str | Iterable[str] = DATE_OUTPUTS
    ) -> dict[str, Path]:
        """Write the stack, the boundaries, a summary, and a folder of `outputs` for each date. Returns their paths."""
        writing = {"outputs": chosen_outputs(outputs), "crs": None, "resolution": None, "like": None}
        folder, run = as_path(folder).resolve(), uuid.uuid4().hex
        names = [
            f"{k}/{short_name(date.source.name)}" if date.bare.held else os.fspath(date.source)
            for k, date in enumerate(self.dates)
        ]
        tasks = [SceneTask(name, [], [], folder, {}, writing, overwrite, run) for name in names]
        check_stack(tasks, overwrite, [name for result in self.results for name in result.input_files])
        self.paths = write_stack(self, tasks, (), on_threads)
        return self.paths

    def __repr__(self) -> str:
        return f"<Stack: {len(self.order)} of {len(self.results)} dates placed>"
