"""Opening a raster under the name that a user has for it, and reading it from several threads."""

from __future__ import annotations

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import RasterioError
from rasterio.windows import Window

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read.files import GDAL_NAME, absolute_name, check_name, quietly, root_cause, zip_members

log = logging.getLogger(__name__)

RASTER_SUFFIXES = (".tif", ".tiff", ".img", ".nitf", ".ntf", ".jp2")  # sought in a folder or a zip
MOST_TRIED = 8  # rasters of one product that are looked into when their names do not decide
POLARISATION = re.compile(r"(?<![a-z])(vv|hh|vh|hv)\1?(?![a-z])", re.IGNORECASE)
BACKSCATTER = re.compile(r"sigma|gamma|beta|amplitude|intensity|backscatter", re.IGNORECASE)
ANCILLARY = re.compile(
    r"angle|incid|phase|elevation|height|mask|layover|shadow|coherence|ratio(?!n)|looks|factor|noise|latitude|longitude"
    r"|(?<![a-z])(dem|inc|lia|lat|lon|area)(?![a-z])",
    re.IGNORECASE,
)


class Raster:
    """A GDAL dataset serves one thread at a time, so each reader borrows one, and more are opened as needed."""

    def __init__(self, source: Any, part: str | None = None) -> None:
        """`source` is a name or an open dataset; `part` picks among the rasters of a container, by name."""
        given = hasattr(source, "read") and hasattr(source, "transform")
        if given and source.closed:
            raise InputError(f"The dataset {source.name} is closed: pass it while it is open, or pass its path.")
        if not given and not isinstance(source, str | os.PathLike):
            raise InputError(
                f"The scene must be a path or an open rasterio dataset, not a {type(source).__name__}: "
                "the scene comes first, then the map."
            )
        dataset, self.is_part = (source, False) if given else _find(absolute_name(source), part)
        self.is_part &= part is not None  # the name has done its job, and is not that of a band
        self.path: str = absolute_name(dataset.name)
        self._idle, self._owned = [dataset], [] if given else [dataset]
        self._turns = threading.Semaphore(1 if given else 64)  # a caller's dataset may have no name that reopens it

    @contextmanager
    def borrow(self) -> Iterator[Any]:
        with self._turns:
            try:
                dataset = self._idle.pop()
            except IndexError:
                self._owned.append(dataset := _open(self.path))
            try:
                yield dataset
            except RasterioError as error:
                raise InputError(
                    f"The scene {self.path} is truncated or damaged ({root_cause(error)}): download or copy it again."
                ) from error
            finally:
                self._idle.append(dataset)

    def close(self) -> None:
        """A later read opens the file again."""
        self._idle = []
        while self._owned:
            self._owned.pop().close()


def _find(name: str, part: str | None) -> tuple[Any, bool]:
    """Open a raster, or the backscatter within a folder, a zip, or an HDF5 or NetCDF file; and say if it was chosen."""
    path, was_chosen = Path(name), False
    if not GDAL_NAME.match(name):
        if not os.path.lexists(path):
            raise InputError(f"The scene {name} does not exist: check the path.")
        name, was_chosen = _within(path, part)
    dataset = _open(name)
    if dataset.count:
        _check_length(dataset)
        return dataset, was_chosen
    with dataset:
        parts = dataset.subdatasets
    chosen = _choose(parts, [each.rpartition(":")[2] for each in parts], part, name)
    if dataset.driver == "HDF5":  # GDAL's netCDF driver reads the grid's coordinates, and its HDF5 driver does not
        return _open_placed(f'NETCDF:"{name}":/{chosen.rpartition(":")[2].lstrip("/")}') or _open(chosen), True
    return _open(chosen), True


def _open_placed(name: str) -> Any:
    try:
        dataset = _open(name)
    except InputError:
        return None
    return dataset if dataset.crs else dataset.close()


def _within(path: Path, part: str | None) -> tuple[str, bool]:
    """The name of the raster that a folder, a zip or a SNAP header stands for, and whether there was a choice."""
    if path.suffix.lower() == ".dim" and path.with_suffix(".data").is_dir():
        path = path.with_suffix(".data")
    if path.is_dir():
        root, members = str(path), [str(file.relative_to(path)) for file in sorted(path.iterdir())]
    else:
        root, members = f"/vsizip/{path}", zip_members(path)
    manifests = [name for name in members if Path(name).name.lower() == "manifest.safe"]
    rasters = manifests or [name for name in members if name.lower().endswith(RASTER_SUFFIXES)]
    if not rasters:
        return str(path), False
    if len(rasters) == 1:
        return f"{root}/{rasters[0]}", False
    return _choose([f"{root}/{name}" for name in rasters], rasters, part, str(path)), True


def _choose(names: list[str], labels: list[str], part: str | None, container: str) -> str:
    """The one that was asked for; else backscatter, co-polarised if there is a choice."""

    def rank(label: str) -> tuple[bool, bool, bool, bool]:
        last = label.rpartition("/")[2]
        found = POLARISATION.search(last)
        alike = found is not None and found[1][0].lower() == found[1][1].lower()
        return not ANCILLARY.search(last), alike, found is not None, bool(BACKSCATTER.search(last))

    wanted = [label for label in labels if part is None or part.lower() in label.lower()]
    if not wanted:
        choices = f"choose one of {', '.join(labels[:12])} with --band" if labels else "give a radar image"
        raise InputError(f"{container} holds no raster{f' named {part}' if part else ''}: {choices}.")
    top = max(map(rank, wanted))
    tied = [names[labels.index(label)] for label in wanted if rank(label) == top][:MOST_TRIED]
    best = tied[0] if len(tied) == 1 else max(tied, key=_promise)
    if len(wanted) > 1:
        level = logging.INFO if len(tied) == 1 else logging.WARNING
        log.log(level, "%s holds several rasters: reading %s (--band chooses another)", container, best)
    return best


def _promise(name: str) -> tuple[bool, int]:
    """Where names tell nothing: whether its middle goes up and down as speckle does, and its size."""
    try:
        with _open(name) as dataset:
            steps = np.diff(
                np.abs(dataset.read(1, window=Window(dataset.width // 2, dataset.height // 2, 32, 8))) * 1.0
            )
            return bool((steps[:, 1:] * steps[:, :-1] < 0).sum() > steps.size / 8), dataset.width * dataset.height
    except (InputError, RasterioError):
        return False, 0


def _check_length(dataset: Any) -> None:
    """GDAL reads what is missing from an ENVI file as zeros."""
    file = Path(dataset.name)
    if dataset.driver == "ENVI" and file.is_file() and dataset.tags(ns="ENVI").get("file_compression") != "1":
        needed = dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        if file.stat().st_size < needed:
            dataset.close()
            raise InputError(f"The scene {file} is truncated: its header promises {needed:,} bytes; copy it again.")


def _open(name: str) -> Any:
    check_name(name)
    try:
        with quietly():
            return rasterio.open(name)
    except RasterioError as error:
        if _is_vector(name):
            raise InputError(f"{name} is a vector map, not a scene: give the scene first, then the map.") from error
        raise InputError(
            f"The scene {name} cannot be read ({root_cause(error)}): check that it is a complete raster file."
        ) from error


def is_raster(name: str) -> bool:
    try:
        with quietly(), rasterio.open(name):
            return True
    except RasterioError:
        return False


def _is_vector(name: str) -> bool:
    import pyogrio

    try:
        return name.lower().endswith("parquet") or len(pyogrio.list_layers(name)) > 0
    except pyogrio.errors.DataSourceError:
        return False
