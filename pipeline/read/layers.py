"""One layer of a map, in a file or in a GeoDataFrame, read by bounds in its own CRS."""

from __future__ import annotations

import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read.paths import Bounds, Paths, touching

EVERYWHERE = (-np.inf, -np.inf, np.inf, np.inf)
PROBE_FEATURES = 16  # nearly always enough to find a line
# A file with no spatial index is scanned for more than was asked, by these shares of its size on each side:
FIRST_MARGIN = 0.25  # the first request is usually the whole scene,
LATER_MARGIN = 3.0  # and if it was not, a few scans reach any size

_reading = threading.Lock()  # warning filters are shared by all threads


class BadFilter(InputError):
    """The `where` expression does not fit a layer."""


@dataclass(frozen=True)
class Layer:
    """What a result records of a layer."""

    file: str | None  # None for a GeoDataFrame
    layer: str
    crs: CRS
    where: str | None = None


class Source(ABC):
    """The features of a layer. A feature's id is its FID in a file, and its position in a GeoDataFrame."""

    crs: Any  # as stated; None if it is not
    bounds: Bounds  # may also enclose points, and features that `where` leaves out
    count: int

    def __init__(self, file: str | None, name: str, where: str | None) -> None:
        self.file, self.name, self.where = file, name, where

    def __str__(self) -> str:
        return f"layer {self.name} of {self.file}" if self.file else self.name

    @abstractmethod
    def paths(self, within: Bounds) -> Paths:
        """At least those that touch these bounds."""

    @abstractmethod
    def frame(self, within: Bounds) -> Any:
        """The features that touch these bounds, as a GeoDataFrame indexed by id."""

    @abstractmethod
    def has_lines(self) -> bool: ...


class FileSource(Source):
    def __init__(self, file: str, name: str, where: str | None) -> None:
        super().__init__(file, name, where)
        self._lock = threading.Lock()
        self._held: tuple[Bounds, Paths] | None = None
        with self._faults():
            info = pyogrio.read_info(file, layer=name, force_total_bounds=True)
        self.crs, self.count, self._fields = info["crs"], info["features"], list(info["fields"])
        self.bounds = info["total_bounds"] or EVERYWHERE
        self._indexed = info["capabilities"]["fast_spatial_filter"]

    def paths(self, within: Bounds) -> Paths:
        if self._indexed:
            return self._read(within)
        with self._lock:
            if self._held is None:
                region = _grown(within, within, FIRST_MARGIN)
            elif _encloses(self._held[0], within) or _encloses(self._held[0], self.bounds):
                return self._held[1]
            else:
                region = _grown(self._held[0], within, LATER_MARGIN)
            self._held = region, self._read(region)
            return self._held[1]

    def frame(self, within: Bounds) -> Any:
        with self._faults():
            return pyogrio.read_dataframe(self.file, fid_as_index=True, on_invalid="fix", **self._selection(within))

    def has_lines(self) -> bool:
        return any(len(self._read(EVERYWHERE, most).ids) for most in (PROBE_FEATURES, None))

    def _selection(self, within: Bounds) -> dict[str, Any]:
        bbox = None if _encloses(within, self.bounds) else tuple(within)
        return {"layer": self.name, "where": self.where, "bbox": bbox, "force_2d": True}

    def _read(self, within: Bounds, most: int | None = None) -> Paths:
        columns = None if self.where else []  # some drivers filter only on columns that are read
        with self._faults():
            _, ids, wkb, _ = pyogrio.raw.read(
                self.file, columns=columns, return_fids=True, max_features=most, **self._selection(within)
            )
        return Paths.from_wkb(wkb, ids)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            with _reading, warnings.catch_warnings(action="ignore"):
                yield
        except (ValueError, DataLayerError, DataSourceError) as error:
            if self.where and "SQL" in str(error):
                raise bad_filter(self, self._fields) from error
            raise unreadable(str(self.file), error) from error


class FrameSource(Source):
    def __init__(self, frame: Any, file: str | None, name: str, where: str | None) -> None:
        super().__init__(file, name, where)
        frame = frame.reset_index(drop=True)
        self._frame = frame.iloc[self._selected(frame)] if where else frame
        self._geometries, self._ids = np.asarray(self._frame.geometry.array), self._frame.index.to_numpy()
        self._bounds = np.ascontiguousarray(shapely.bounds(self._geometries).T)
        self.crs, self.count = frame.crs, len(self._frame)
        low, high = (
            np.fmin.reduce(self._bounds[:2], 1, initial=np.inf),
            np.fmax.reduce(self._bounds[2:], 1, initial=-np.inf),
        )
        self.bounds = (low[0], low[1], high[0], high[1])

    def paths(self, within: Bounds) -> Paths:
        return self._paths(touching(self._bounds, within))

    def frame(self, within: Bounds) -> Any:
        return self._frame[touching(self._bounds, within)]

    def has_lines(self) -> bool:
        return any(len(self._paths(rows).ids) for rows in (slice(PROBE_FEATURES), slice(None)))

    def _paths(self, rows: Any) -> Paths:
        return Paths.from_wkb(shapely.to_wkb(self._geometries[rows], output_dimension=2, byte_order=1), self._ids[rows])

    def _selected(self, frame: Any) -> list[int]:
        """The filter is SQL here too, so that it means the same for every map."""
        import sqlite3

        named = [column for column in frame.columns if str(column).lower() in str(self.where).lower()]
        table = frame[[column for column in named if frame[column].dtype.name != "geometry"]]
        try:
            with closing(sqlite3.connect(":memory:")) as database:
                table.to_sql("features", database, index_label="sar2map_row")
                return [row for (row,) in database.execute(f"SELECT sar2map_row FROM features WHERE {self.where}")]
        except sqlite3.Error as error:
            raise bad_filter(self, [name for name in frame.columns if name != frame.geometry.name]) from error


def bad_filter(source: Source, fields: list[Any]) -> BadFilter:
    return BadFilter(
        f'--where "{source.where}" does not fit {source}: write an SQL condition such as "kind = \'road\'" '
        f"on its fields ({', '.join(map(str, fields)) or 'it has none'})."
    )


def unreadable(file: str, error: Exception) -> InputError:
    cause = " ".join(str(error).split(";")[0].split()).rstrip(".")
    return InputError(f"The map {file} cannot be read ({cause}): check that it is a complete vector file.")


def _encloses(outer: Bounds, inner: Bounds) -> bool:
    return outer[0] <= inner[0] and outer[1] <= inner[1] and outer[2] >= inner[2] and outer[3] >= inner[3]


def _grown(one: Bounds, other: Bounds, margin: float) -> Bounds:
    left, bottom = min(one[0], other[0]), min(one[1], other[1])
    right, top = max(one[2], other[2]), max(one[3], other[3])
    across, along = margin * (right - left), margin * (top - bottom)
    return left - across, bottom - along, right + across, top + along
