"""One layer of a map, in a file or in a GeoDataFrame, read by bounds in its own CRS."""

from __future__ import annotations

import logging
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read.files import quietly, root_cause
from sar2map.pipeline.read.paths import Bounds, Paths, touching
from sar2map.solvers.compute import Array

log = logging.getLogger(__name__)

EVERYWHERE = (-np.inf, -np.inf, np.inf, np.inf)
TEXT_SUFFIXES = (".geojson", ".json", ".geojsonl", ".kml", ".kmz", ".gml", ".gpx")  # parsed in full at each opening
STRIP_FEATURES = 100_000  # read at a time for a rough count, which bounds memory
MOST_STRIPS = 32  # a larger layer lies mostly beyond the scene
PROBE_FEATURES = 16  # nearly always enough to find a line
SMALL_BYTES = 16 * 2**20  # a smaller file with no spatial index is quicker to hold than to index
# A larger one is indexed for more than was asked, by these shares of its size on each side:
FIRST_MARGIN = 0.25  # the first request is usually the whole scene,
LATER_MARGIN = 3.0  # and if it was not, a few scans reach any size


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

    def strips(self, within: Bounds) -> list[Bounds]:
        """These bounds, cut so that each part is likely to hold a modest number of features."""
        left, bottom, right, top = within
        bottom, top = max(bottom, self.bounds[1]), min(top, self.bounds[3])
        self.expect(within)
        count = math.ceil(min(self.count / STRIP_FEATURES, MOST_STRIPS))
        if count <= 1 or not top > bottom:
            return [within]
        return [(left, low, right, high) for low, high in pairwise(np.linspace(bottom, top, count + 1).tolist())]

    def expect(self, within: Bounds) -> None:  # noqa: B027
        """Prepare for several reads within these bounds."""

    @abstractmethod
    def paths(self, within: Bounds) -> Paths:
        """At least those that touch these bounds."""

    @abstractmethod
    def frame(self, within: Bounds) -> Any:
        """The features that touch these bounds, as a GeoDataFrame indexed by id."""

    @abstractmethod
    def has_lines(self) -> bool: ...


class FileSource(Source):
    """Read in one of three ways: through the file's spatial index, through one made here, or whole and once."""

    def __init__(self, file: str, name: str, where: str | None) -> None:
        super().__init__(file, name, where)
        self.bounds, self._indexed = EVERYWHERE, False
        self._whole: Paths | None = None
        self._index: tuple[Bounds, Array, Array] | None = None  # a region, and its features' ids and bounds
        self._indexing = threading.Lock()
        path = Path(file)
        if path.suffix.lower() == ".shp" and path.is_file():
            _check_length(path)
        if path.suffix.lower() not in TEXT_SUFFIXES:
            with self._faults():
                info = pyogrio.read_info(file, layer=name, force_total_bounds=True)
            self._indexed = info["capabilities"]["fast_spatial_filter"]
            is_small = path.is_file() and path.stat().st_size <= SMALL_BYTES
            if self._indexed or (info["capabilities"]["random_read"] and not is_small):
                self.crs, self.count, self.bounds = info["crs"], info["features"], info["total_bounds"] or EVERYWHERE
                return
        self._whole, self.crs, present = self._read(where=where)
        self.count = len(present)
        if not present.all():
            log.warning("%d of %d features in %s have no readable geometry", (~present).sum(), self.count, self)
        self.bounds = _enclosing(self._whole.bounds)

    def paths(self, within: Bounds) -> Paths:
        if self._whole:
            return self._whole
        if self._indexed:
            return self._read(where=self.where, bbox=self._bbox(within))[0]
        ids, bounds = self._index_of(within)
        return self._read(fids=ids[touching(bounds, within)])[0]

    def expect(self, within: Bounds) -> None:
        if not (self._whole or self._indexed):
            self._index_of(within)

    def frame(self, within: Bounds) -> Any:
        with self._faults():
            return pyogrio.read_dataframe(
                self.file, layer=self.name, where=self.where, bbox=self._bbox(within), force_2d=True,
                fid_as_index=True, on_invalid="fix",
            )  # fmt: skip

    def has_lines(self) -> bool:
        if self._whole:
            return len(self._whole.ids) > 0
        return any(len(self._read(where=self.where, max_features=most)[0].ids) for most in (PROBE_FEATURES, None))

    def _bbox(self, within: Bounds) -> Bounds | None:
        return None if _encloses(within, self.bounds) else within

    def _index_of(self, within: Bounds) -> tuple[Array, Array]:
        with self._indexing:
            held = self._index[0] if self._index else None
            if not self._index or not (_encloses(self._index[0], within) or _encloses(self._index[0], self.bounds)):
                region = _grown(held or within, within, LATER_MARGIN if held else FIRST_MARGIN)
                with self._faults():
                    found = pyogrio.read_bounds(self.file, layer=self.name, where=self.where, bbox=self._bbox(region))
                self._index = region, found[0], found[1]
            return self._index[1:]

    def _read(self, **selection: Any) -> tuple[Paths, str | None, Array]:
        """The paths, the CRS and which features have a geometry."""
        columns: list[str] | None = None if selection.get("where") else []  # some drivers filter on those read
        with self._faults():
            meta, ids, wkb, _ = pyogrio.raw.read(
                self.file, layer=self.name, columns=columns, force_2d=True, return_fids=True, **selection
            )
        return Paths.from_wkb(wkb, ids), meta["crs"], wkb.astype(bool)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            with quietly():
                yield
        except (ValueError, DataLayerError, DataSourceError) as error:
            if self.where and "SQL" in str(error):
                with quietly():
                    raise bad_filter(self, list(pyogrio.read_info(self.file, layer=self.name)["fields"])) from error
            raise unreadable(str(self.file), error) from error


class FrameSource(Source):
    def __init__(self, frame: Any, file: str | None, name: str, where: str | None) -> None:
        super().__init__(file, name, where)
        frame = frame.reset_index(drop=True)
        self._frame = frame.iloc[self._selected(frame)] if where else frame
        self._geometries, self._ids = np.asarray(self._frame.geometry.array), self._frame.index.to_numpy()
        self._bounds = np.ascontiguousarray(shapely.bounds(self._geometries).T)
        self.crs, self.count = frame.crs, len(self._frame)
        self.bounds = _enclosing(self._bounds)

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
    return InputError(f"The map {file} cannot be read ({root_cause(error)}): check that it is a complete vector file.")


def _check_length(shapefile: Path) -> None:
    """GDAL reads what is missing from a shapefile as features with no geometry."""
    with shapefile.open("rb") as file:
        promised = 2 * int.from_bytes(file.read(28)[24:], "big")
    if shapefile.stat().st_size < promised:
        raise InputError(f"The map {shapefile} is truncated: its header promises {promised:,} bytes; copy it again.")


def _enclosing(bounds: Array) -> Bounds:
    low, high = np.fmin.reduce(bounds[:2], 1, initial=np.inf), np.fmax.reduce(bounds[2:], 1, initial=-np.inf)
    return low[0], low[1], high[0], high[1]


def _encloses(outer: Bounds, inner: Bounds) -> bool:
    return outer[0] <= inner[0] and outer[1] <= inner[1] and outer[2] >= inner[2] and outer[3] >= inner[3]


def _grown(one: Bounds, other: Bounds, margin: float) -> Bounds:
    left, bottom = min(one[0], other[0]), min(one[1], other[1])
    right, top = max(one[2], other[2]), max(one[3], other[3])
    across, along = margin * (right - left), margin * (top - bottom)
    return left - across, bottom - along, right + across, top + along
