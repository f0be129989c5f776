"""One layer of a vector file, read through GDAL."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from sar2map.pipeline.credentials import public
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read.condition import Condition
from sar2map.pipeline.read.damage import check_lines, name_other
from sar2map.pipeline.read.files import quietly, root_cause, suffix
from sar2map.pipeline.read.layers import EVERYWHERE, Source
from sar2map.pipeline.read.paths import Bounds, Paths, enclosing, touching
from sar2map.solvers.compute import Array

log = logging.getLogger(__name__)

TEXT_SUFFIXES = (".geojson", ".json", ".geojsonl", ".kml", ".kmz", ".gml", ".gpx")  # parsed in full at each opening
SMALL_BYTES = 16 * 2**20  # a smaller file with no spatial index is quicker to hold than to index
# A larger one is indexed for more than was asked, by these shares of its size on each side:
FIRST_MARGIN = 0.25  # the first request is usually the whole scene,
LATER_MARGIN = 3.0  # and if it was not, a few scans reach any size


class FileSource(Source):
    """Read in one of three ways: through the file's spatial index, through one made here, or whole and once."""

    def __init__(self, file: str, name: str, where: str | None) -> None:
        super().__init__(file, public_layer(file, name), where)
        self._layer, self.bounds, self._indexed = name, EVERYWHERE, False
        self._whole: Paths | None = None
        self._index: tuple[Bounds, Array, Array] | None = None  # a region, and its features' ids and bounds
        self._indexing = threading.Lock()
        self._condition = Condition(where, self._info["fields"], str(self)) if where else None
        if suffix(file) not in TEXT_SUFFIXES:
            self._check_end(info := self._info)
            is_small = os.path.isfile(file) and Path(file).stat().st_size <= SMALL_BYTES  # noqa: PTH113
            self._indexed, self.id_field = info["capabilities"]["fast_spatial_filter"], info["fid_column"] or None
            if self._indexed or (info["capabilities"]["random_read"] and not is_small):
                self.crs, self.count, self.bounds = info["crs"], info["features"], info["total_bounds"] or EVERYWHERE
                return
        meta, ids, wkb, _ = self._call(pyogrio.raw.read, columns=[], force_2d=True, return_fids=True)
        check_lines(file, wkb)
        kept = self._meeting(ids)
        self._whole, self.crs, self.count = Paths.from_wkb(wkb[kept], ids[kept]), meta["crs"], len(ids[kept])
        if absent := (~wkb[kept].astype(bool)).sum():
            log.warning("%d of %d features in %s have no readable geometry", absent, self.count, self)
        self.bounds = enclosing(self._whole.bounds)

    def paths(self, within: Bounds) -> Paths:
        if self._whole:
            return self._whole
        if not self._indexed:
            ids, bounds = self._index_of(within)
            return self._read(fids=ids[touching(bounds, within)])
        if self._condition and not self._native_sql:
            return self._read(fids=self._selected(within))
        return self._read(bbox=self._bbox(within), where=self._native_sql)

    def first(self, count: int | None) -> Paths:
        if self._whole:
            return self._whole
        return self._read(fids=self._selected(most=count)) if self.where else self._read(max_features=count)

    def strips(self, within: Bounds) -> list[Bounds]:
        if not (self._whole or self._indexed):
            self._index_of(within)  # once for all of them
        return super().strips(within)

    def frame(self, within: Bounds = EVERYWHERE) -> Any:
        """Through Arrow, which keeps every attribute's type and its nulls."""
        import geopandas
        import pandas

        with self._batches(bbox=self._bbox(within), datetime_as_string=True) as (meta, batches):
            table = batches.read_all()
        ids, at = table[0].to_numpy(), table.schema.get_all_field_indices(meta["geometry_name"] or "wkb_geometry")[-1]
        if self.where:
            kept = self._meeting(ids, within)
            ids, table = ids[kept], table.filter(kept)
        try:
            shapes = shapely.from_wkb(table[at].to_numpy(), on_invalid="fix")
        except NotImplementedError:  # curves, which only pyogrio's other reader turns into lines
            shapes = shapely.from_wkb(self._call(pyogrio.raw.read, columns=[], fids=ids)[2], on_invalid="fix")
        table = table.remove_column(at).remove_column(0)
        fields = pa.table(
            list(map(_with_times, table.schema, table.columns, strict=True)), table.column_names
        ).to_pandas(types_mapper=pandas.ArrowDtype)
        fields = fields.reindex(range(len(ids))).rename(columns={"geometry": "geometry_2"})
        return geopandas.GeoDataFrame(fields, geometry=shapes, crs=meta["crs"]).set_axis(ids)

    @property
    def fields(self) -> list[str]:
        return self._info["fields"].tolist()

    def values(self, field: str) -> list[Any]:
        with self._batches(columns=[field], read_geometry=False, datetime_as_string=True) as (_, batches):
            table = batches.read_all()
        if pa.types.is_nested(table[-1].type):
            raise InputError(f"The attribute {field} of {self} holds lists: choose one of numbers or texts.")
        return [
            each for each in _with_times(table.schema[-1], table[-1]).unique().drop_null().to_pylist() if each == each
        ]

    @cached_property
    def _info(self) -> dict[str, Any]:
        return self._call(pyogrio.read_info, force_total_bounds=True)

    @cached_property
    def _native_sql(self) -> str | None:
        """A GeoPackage takes the condition as it is, unless that has the ids or a time, which it spells its own way."""
        if not self._condition or self._info["driver"] != "GPKG":
            return None
        sql, times = self._condition.sql, self._info["fields"][np.equal(self._info["ogr_types"], "OFTDateTime")]
        return None if any(name.lower() in sql.lower() for name in ("fid", *times)) else sql

    def _check_end(self, info: dict[str, Any]) -> None:
        """These formats may end without a word where they were cut. Each of these reads fails there."""
        if (last := info["features"] - 1) >= 0:
            reads = {"FlatGeobuf": {"fids": [last]}, "ESRI Shapefile": {"skip_features": last}, "MapInfo File": {}}
            if info["driver"] in reads:
                self._call(pyogrio.raw.read, columns=[], read_geometry=False, return_fids=True, **reads[info["driver"]])

    def _bbox(self, within: Bounds) -> Bounds | None:
        return None if _encloses(within, self.bounds) else within

    def _index_of(self, within: Bounds) -> tuple[Array, Array]:
        with self._indexing:
            held = self._index[0] if self._index else None
            if not self._index or not (_encloses(self._index[0], within) or _encloses(self._index[0], self.bounds)):
                region = _grown(held or within, within, LATER_MARGIN if held else FIRST_MARGIN)
                ids, bounds = self._call(pyogrio.read_bounds, bbox=self._bbox(region))
                kept = self._meeting(ids, region)
                self._index = region, ids[kept], bounds[:, kept]
            return self._index[1:]

    def _meeting(self, ids: Array, within: Bounds = EVERYWHERE) -> Array:
        return np.isin(ids, self._selected(within)) if self.where else np.ones(len(ids), bool)

    def _selected(self, within: Bounds = EVERYWHERE, most: int | None = None) -> Array:
        """The ids of the features that meet the condition."""
        assert self._condition
        found, bbox = [np.empty(0, np.int64)], self._bbox(within)
        with self._batches(bbox=bbox, columns=self._condition.fields, read_geometry=bool(bbox)) as (_, batches):
            for batch in batches:
                ids = batch[0].to_numpy()
                found.append(ids[self._condition.holds(batch.remove_column(0), ids)])
                if most and sum(map(len, found)) >= most:
                    break
        return np.concatenate(found)[:most]

    def _read(self, **selection: Any) -> Paths:
        _, ids, wkb, _ = self._call(pyogrio.raw.read, columns=[], force_2d=True, return_fids=True, **selection)
        return Paths.from_wkb(wkb, ids)

    @contextmanager
    def _batches(self, **selection: Any) -> Iterator[Any]:
        """The ids come first. GDAL recodes a shapefile's text only if it is told from what."""
        info = {} if suffix(str(self.file)) in TEXT_SUFFIXES else self._info
        if info.get("driver") == "ESRI Shapefile" and info["encoding"] != "UTF-8":
            selection["encoding"] = info["encoding"]
        selection |= {"return_fids": True, "use_pyarrow": True}
        with reading(self.file), pyogrio.open_arrow(self.file, layer=self._layer, **selection) as opened:
            yield opened

    def _call(self, reader: Any, **options: Any) -> Any:
        with reading(self.file):
            return reader(self.file, layer=self._layer, **options)


def _with_times(field: Any, column: Any) -> Any:
    """Times are read as text, since GDAL would add a zone or drop one. They stay text if only some have one."""
    for zone in (None, "UTC") if (field.metadata or {}).get(b"GDAL:OGR:type") == b"DateTime" else ():
        with suppress(pa.ArrowInvalid):
            return column.cast(pa.timestamp("ms", zone))
    return column


def public_layer(file: str, name: str) -> str:
    """GDAL may name a layer after the end of its address, where the credential is."""
    return Path(public(file)).stem if name in file and name not in public(file) else name


@contextmanager
def reading(file: str | None) -> Iterator[None]:
    try:
        with quietly():
            yield
    except (ValueError, OSError, BadZipFile, DataLayerError, DataSourceError) as error:
        name_other(str(file))
        cause = root_cause(error)
        raise InputError(f"The map {file} cannot be read ({cause}): check that it is a complete vector file.") from None


def _encloses(outer: Bounds, inner: Bounds) -> bool:
    return outer[0] <= inner[0] and outer[1] <= inner[1] and outer[2] >= inner[2] and outer[3] >= inner[3]


def _grown(one: Bounds, other: Bounds, margin: float) -> Bounds:
    left, bottom, right, top = enclosing(np.transpose([one, other]))
    across, along = margin * (right - left), margin * (top - bottom)
    return left - across, bottom - along, right + across, top + along
