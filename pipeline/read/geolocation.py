"""Grids of longitude and latitude, as control points: GDAL's geolocation arrays, and those that it does not find."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

import numpy as np
from rasterio.windows import Window

from sar2map.pipeline.nodes import mesh
from sar2map.pipeline.read.files import SUBDATASET, read_bytes
from sar2map.pipeline.read.raster import name_of, opened_if_raster
from sar2map.solvers.compute import Array

SIDE = 24  # nodes taken each way: about as many as Sentinel-1 has GCPs along a line
SNAP_BAND = re.compile(r"(.*)\.data/[^/]*\.img")
NAMES = (("longitude", "latitude"), ("lon", "lat"), ("lons", "lats"), ("long", "lat"), ("Longitude", "Latitude"))


def snap_header(name: str) -> ElementTree.Element:
    """The .dim of the SNAP product that this raster is a band of; empty if there is none."""
    with suppress(OSError, KeyError, ElementTree.ParseError):
        if band := SNAP_BAND.fullmatch(name):
            return ElementTree.fromstring(read_bytes(f"{band[1]}.dim"))
    return ElementTree.Element("Dimap_Document")


def read_geolocation(dataset: Any) -> tuple[Array, Array, str] | None:
    """Pixels, their coordinates and the CRS."""
    for grids, first, step, crs in _candidates(dataset):
        with opened_if_raster(grids[0][0]) as xs, opened_if_raster(grids[1][0]) as ys:
            if not (xs and ys and xs.shape == ys.shape and min(xs.shape) > 1 and (step or xs.shape == dataset.shape)):
                continue
            rows, columns = (np.unique(np.linspace(0, count - 1, SIDE).round().astype(int)) for count in xs.shape)
            xy = np.column_stack([_nodes(xs, grids[0][1], rows, columns), _nodes(ys, grids[1][1], rows, columns)])
        xy[(xy == 0).all(axis=1) | (xy[:, 0] == xy[:, 1]) & (np.abs(xy[:, 1]) > 90)] = np.nan  # an unflagged fill
        return mesh(columns, rows).reshape(-1, 2) * (step or 1) + np.array(first), xy, crs
    return None


def _candidates(dataset: Any) -> Iterator[tuple[list[tuple[str, int]], list[float], list[float] | None, str]]:
    """The rasters and bands of x and y; the pixel of their first node; their steps, if stated; and the CRS."""
    name, tags = name_of(dataset), dataset.tags(ns="GEOLOCATION")
    if "X_DATASET" in tags and "Y_DATASET" in tags:
        step = [float(tags.get(f"{axis}_STEP", 1)) for axis in ("PIXEL", "LINE")]
        half = 0.5 * (tags.get("GEOREFERENCING_CONVENTION") == "PIXEL_CENTER")
        first = [float(tags.get(f"{axis}_OFFSET", 0)) + half * step[k] for k, axis in enumerate(("PIXEL", "LINE"))]
        grids = [(tags[f"{axis}_DATASET"], int(tags.get(f"{axis}_BAND", 1))) for axis in "XY"]
        yield grids[:: -1 if tags.get("SWAP_XY") == "YES" else 1], first, step, tags.get("SRS") or "EPSG:4326"
    described = {str(text).lower(): band for band, text in enumerate(dataset.descriptions, 1)}
    for pair in (pair for pair in NAMES if described.keys() >= {*pair}):
        yield [(name, described[each]) for each in pair], [0.5, 0.5], None, "EPSG:4326"
    if SUBDATASET.fullmatch(name) or SNAP_BAND.fullmatch(name):
        for pair in NAMES:
            yield [(re.sub(r"[^/:]+?(\.img)?$", rf"{each}\1", name), 1) for each in pair], [0.5, 0.5], None, "EPSG:4326"
    for grid in snap_header(name).iterfind(".//Tie_Point_Grid_Info[TIE_POINT_GRID_NAME='latitude']"):
        first, step = ([float(grid.findtext(f"{key}_{axis}") or "nan") for axis in "XY"] for key in ("OFFSET", "STEP"))
        folder = f"{name.rpartition('/')[0]}/tie_point_grids"
        yield [(f"{folder}/{each}.img", 1) for each in NAMES[0]], first, step, "EPSG:4326"


def _nodes(grid: Any, band: int, rows: Array, columns: Array) -> Array:
    stored = np.ma.concatenate([grid.read(band, window=Window(0, row, grid.width, 1), masked=True) for row in rows])
    values = np.ma.filled(stored[:, columns].astype(float), np.nan).ravel()
    return values * grid.scales[band - 1] + grid.offsets[band - 1]
