"""Reading control points: a QGIS Georeferencer file, a table, or rows of column, row, x and y."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pyproj import CRS
from pyproj.exceptions import CRSError

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.gcps import PLAIN_FRAME, qgis_frame
from sar2map.pipeline.export.placement import affine_mapping
from sar2map.pipeline.read.crs import operation, stated_crs
from sar2map.pipeline.read.files import file_name
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene
from sar2map.solvers.compute import Array

MOST_POINTS, MOST_BYTES = 5000, 2**21  # more than sar2map itself writes
RIM_PX = 10.0  # a click may miss the scene by this much
PLAIN, QGIS = (
    ("col|column|pixel", "row|line", "x|lon|longitude", "y|lat|latitude"),
    ("(source|pixel)x", "(source|pixel)y", "mapx", "mapy"),
)


@dataclass(frozen=True, eq=False)
class Clicks:
    pixels: Array  # (n, 2)
    xy: Array  # (n, 2) where the user takes them to lie
    crs: CRS
    numbers: Array  # (n,) of their rows, from 1, with those that are switched off counted
    file: str | None

    def targets(self, georeferencing: Georeferencing) -> Array:
        """`xy` in its pixels; far off where its CRS does not reach."""
        across = operation(self.crs, georeferencing.crs, georeferencing.to_map(self.pixels[0]))
        return np.nan_to_num(georeferencing.to_pixels(across.forward(self.xy)), nan=1e9).clip(-1e9, 1e9)


def read_clicks(given: Any, scene: Scene, maps: Maps) -> Clicks | None:
    """Coordinates with no CRS of their own are in the first map's or, with only a DEM, in the scene's."""
    if given is None:
        return None
    if file := str(Path(file_name(given)).absolute()) if isinstance(given, str | os.PathLike) else None:
        stated, names, rows = _read_table(file)
    elif hasattr(given, "columns"):
        stated, names, rows = None, list(map(str, given.columns)), given.to_numpy()
    else:
        stated, names, rows = None, [], given
    is_qgis, table = _columns(names, rows)
    numbers = np.flatnonzero(table[:, 4]) + 1
    if not 1 <= len(numbers) <= MOST_POINTS:
        raise InputError(f"There are {len(numbers):,} control points in use: give from 1 to {MOST_POINTS:,}.")
    pixels, xy = np.hsplit(table[numbers - 1, :4], 2)
    pixels = _from_qgis(pixels, scene) if is_qgis else pixels
    if not (inside := _is_inside(pixels, scene)).all():
        column, row = pixels[inside.argmin()]
        raise InputError(
            f"Control point {numbers[inside.argmin()]} is at column {column:g} and row {row:g}, outside the scene of "
            f"{scene.width} x {scene.height} pixels: give column, row, x and y in that order, for this scene."
        )
    crs = stated or next((each.crs for each in (*maps.layers, scene.georeferencing) if each), None)
    if crs is None:
        raise InputError("The control points have no CRS: give a map too.")
    clicks = Clicks(pixels, xy, crs, numbers, file)
    if maps.layers and not _reach_the_map(clicks, maps):
        raise InputError(
            f"No control point lies on the map, with its coordinates taken to be in {crs.name}: give x or longitude "
            "before y or latitude, in the first map's CRS, or a .points file that states its own."
        )
    return clicks


def _read_table(file: str) -> tuple[CRS | None, list[str], list[list[str]]]:
    """Its CRS, the names of its columns, and its rows."""
    try:
        with Path(file).open("rb") as stream:
            stored = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise InputError(f"The control points {file} cannot be read ({error.strerror}): check the path.") from error
    if len(stored) > MOST_BYTES:
        raise InputError(f"{file} is over the limit of {MOST_BYTES:,} bytes for control points: give a few clicks.")
    lines = stored.decode("utf-16" if stored[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", "replace").splitlines()
    wkt = next((line[5:].strip() for line in lines if line.startswith("#CRS:")), "")
    try:
        crs = stated_crs(wkt or None)
    except CRSError:
        raise InputError(f"The CRS on the first line of {file} cannot be read: save it again from QGIS.") from None
    lines = [line.replace('"', "") for line in lines if line.strip(",; \t") and not line.lstrip('" ').startswith("#")]
    # Where commas are decimal signs, a spreadsheet parts its columns by semicolons or tabs.
    rows = [
        re.split(r"[,;\s]+", (line.replace(",", ".") if re.search("[;\t]", line) else line).strip(",; \t"))
        for line in lines
    ]
    has_header = bool(rows and rows[0][0][:1].isalpha())
    return crs, rows[0] if has_header else [], rows[has_header:]


def _columns(names: list[str], rows: Any) -> tuple[bool, Array]:
    """Whether it is QGIS's table; and column, row, x, y and whether the point is switched on."""

    def find(pattern: str) -> int | None:
        return next((k for k, name in enumerate(names) if re.fullmatch(pattern, name, re.IGNORECASE)), None)

    qgis, plain = ([k for pattern in layout if (k := find(pattern)) is not None] for layout in (QGIS, PLAIN))
    named, switch = next((each for each in (qgis, plain) if len(each) == 4), None), find("enable")
    try:
        rows = [(row.col, row.row, row.x, row.y) if hasattr(row, "col") else row for row in rows]
        rows = [[*([row[k] for k in named] if named else row), 1 if switch is None else row[switch]] for row in rows]
        table = np.array(rows, float).reshape(len(rows), 5)
    except TypeError, ValueError, LookupError:
        table = np.full((1, 5), np.nan)
    if not np.isfinite(table).all():
        raise InputError("Control points must be a QGIS .points file, or rows of four numbers: column, row, x and y.")
    return named is qgis, table


def _from_qgis(sources: Array, scene: Scene) -> Array:
    """QGIS 3 gives positions in a raster's own coordinates. Older ones, and other programs, give columns and rows."""
    with scene.raster.borrow() as dataset:
        frames = [qgis_frame(dataset), PLAIN_FRAME]
    readings = [*(affine_mapping(~frame)(sources) for frame in frames if frame), sources]
    return max(readings, key=lambda pixels: _is_inside(pixels, scene).sum())


def _is_inside(pixels: Array, scene: Scene) -> Array:
    return np.maximum(-pixels, pixels - (scene.width, scene.height)).max(axis=1) <= RIM_PX


def _reach_the_map(clicks: Clicks, maps: Maps) -> bool:
    """Whether any lies within the bounds of a layer, widened by their own size."""
    for layer, source in zip(maps.layers, maps.sources, strict=True):
        low, high = np.reshape(source.bounds, (2, 2))
        with np.errstate(invalid="ignore"):
            xy = operation(clicks.crs, layer.crs, np.nan_to_num((low + high) / 2)).forward(clicks.xy)
            gaps = np.abs(xy - (low + high) / 2)
        gaps[:, 0] = np.abs((gaps[:, 0] + 180) % 360 - 180) if layer.crs.is_geographic else gaps[:, 0]
        if not np.isfinite(high - low).all() or (gaps <= 1.5 * (high - low).max()).all(axis=1).any():
            return True
    return False
