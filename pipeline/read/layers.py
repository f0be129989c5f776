"""One layer of a map, read by bounds in its own CRS; and such a layer in a GeoDataFrame."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import shapely
from pyproj import CRS

from sar2map.pipeline.credentials import public
from sar2map.pipeline.read.condition import Condition
from sar2map.pipeline.read.paths import Bounds, Paths, enclosing, touching
from sar2map.solvers.compute import Array

EVERYWHERE = (-np.inf, -np.inf, np.inf, np.inf)
STRIP_FEATURES = 100_000  # read at a time for a rough count, which bounds memory
MOST_STRIPS = 32  # a larger layer lies mostly beyond the scene
PROBE_FEATURES = 16  # nearly always enough to find a line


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
    id_field: str | None = None  # what the file calls its FIDs, if it has a column of them

    def __init__(self, file: str | None, name: str, where: str | None) -> None:
        self.file, self.name, self.where = file, name, where

    def __str__(self) -> str:
        return f"layer {self.name} of {public(self.file)}" if self.file else self.name

    def strips(self, within: Bounds) -> list[Bounds]:
        """These bounds, cut so that each part is likely to hold a modest number of features."""
        left, bottom, right, top = within
        bottom, top = max(bottom, self.bounds[1]), min(top, self.bounds[3])
        count = math.ceil(min(self.count / STRIP_FEATURES, MOST_STRIPS))
        if count <= 1 or not top > bottom:
            return [within]
        return [(left, low, right, high) for low, high in pairwise(np.linspace(bottom, top, count + 1).tolist())]

    @abstractmethod
    def paths(self, within: Bounds) -> Paths:
        """At least those that touch these bounds."""

    def paths_to(self, within: Bounds, tolerance: Array) -> Paths:
        """The same, for a reader that will simplify them by this much in x and in y."""
        return self.paths(within)

    @abstractmethod
    def first(self, count: int | None) -> Paths:
        """At least those of the first so many features."""

    @abstractmethod
    def frame(self, within: Bounds = EVERYWHERE) -> Any:
        """The features that touch these bounds, or else all, as a GeoDataFrame indexed by id."""

    @property
    def fields(self) -> list[str]:
        frame = self.frame()
        return [str(name) for name in frame.columns if name != frame.geometry.name]

    def values(self, field: str) -> list[Any]:
        """The different ones that a field holds, but for nulls."""
        return self.frame()[field].dropna().drop_duplicates().tolist()

    def has_lines(self) -> bool:
        return any(len(self.first(count).ids) for count in (PROBE_FEATURES, None))


class FrameSource(Source):
    def __init__(self, frame: Any, file: str | None, name: str, where: str | None) -> None:
        super().__init__(file, name, where)
        frame = frame.reset_index(drop=True)
        if where:
            fields = {str(column): column for column in frame.columns if column != frame.geometry.name}
            condition = Condition(where, fields, str(self))
            table = pa.table({name: as_arrow(frame[fields[name]]) for name in condition.fields})
            frame = frame[condition.holds(table, frame.index.to_numpy())]
        self._frame, self._geometries, self._ids = frame, np.asarray(frame.geometry.array), frame.index.to_numpy()
        self._bounds = np.ascontiguousarray(shapely.bounds(self._geometries).T)
        self.crs, self.count, self.bounds = frame.crs, len(frame), enclosing(self._bounds)

    def paths(self, within: Bounds) -> Paths:
        return self._paths(touching(self._bounds, within))

    def first(self, count: int | None) -> Paths:
        return self._paths(slice(count))

    def frame(self, within: Bounds = EVERYWHERE) -> Any:
        return self._frame if within == EVERYWHERE else self._frame[touching(self._bounds, within)]

    def _paths(self, rows: Any) -> Paths:
        return Paths.from_wkb(shapely.to_wkb(self._geometries[rows], output_dimension=2, byte_order=1), self._ids[rows])


def as_arrow(column: Any) -> Any:
    """A pandas column. One that holds values of unlike types becomes text."""
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException, TypeError, OverflowError:
        return pa.array(column.astype(object).map(str, na_action="ignore"), from_pandas=True)
