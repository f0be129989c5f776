"""Naming what is wrong with a file: a cut that GDAL would pass over in silence, or a kind that is no map."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read.files import UNREADABLE, is_local, open_bytes, quietly, read_bytes
from sar2map.solvers.compute import Array

PROMISES: dict[bytes, Callable[[bytes], int]] = {  # how a file begins, and the length that its header gives
    b"\0\0\x27\x0a": lambda head: 2 * int.from_bytes(head[24:28]),  # a shapefile
    b"SQLite format 3": lambda head: int.from_bytes(head[16:18]) * int.from_bytes(head[28:32]),  # or a GeoPackage
}
FOREIGN = {  # how a file begins that is often taken for a map, what it is, and how to make one of it
    rb'(?s)^\W*\{(?!.*"features").*"(osm3s|elements)"\s*:|<osm [^>]*Overpass': "an Overpass answer: convert it with "
    "osmtogeojson, or export GeoJSON from Overpass Turbo",
    rb"<graphml": "GraphML: convert it, for example with OSMnx's load_graphml and save_graph_geopackage",
    rb"^(\x1f\x8b|7z\xbc|Rar!)": "a packed file that is no zip: unpack it",
    rb"^PAR1|^ARROW1": "not complete GeoParquet under a name that ends in .parquet: save it as that",
    rb"^(\xff\xfe|\xfe\xff)": "text in UTF-16: save it as UTF-8",
    rb"(?i)^\s*<(!doctype )?html": "a web page, as a failed download leaves: download it again",
    rb"(?s)^(?!.*WKT).*(LINESTRING|POLYGON)[ ZM]*\(": "a table: name its column of geometry WKT",
}


def name_other(file: str) -> None:
    """Raise if a file that gave no lines is something else that can be named."""
    head = _head(file)[0]
    for start, advice in FOREIGN.items():
        if re.search(start, head):
            raise InputError(f"The map {file} is {advice}.") from None


def check_length(file: str, promised: int = 0) -> None:
    """Against its own header, or what another has `promised`. GDAL reads what is missing as zeros or as no geometry."""
    head, length = _head(file)
    promised = next((promise(head) for start, promise in PROMISES.items() if head.startswith(start)), promised)
    if head and length < promised:
        raise _truncated(file, f"its header promises {promised:,} bytes")
    if head.startswith((b"CDF\1", b"CDF\2")) and Path(file).is_file():
        from scipy.io import netcdf_file

        try:
            with quietly():
                netcdf_file(file).close()  # which maps every variable, and reads none
        except ValueError, IndexError:
            raise _truncated(file, "it ends before its variables do") from None


def check_lines(file: str, geometries: Array) -> None:
    """Against the WKB read from a GeoJSON sequence or a CSV table. A cut between lines leaves a sound file."""
    head = _head(file)[0]
    if head and file.lower().endswith((".csv", ".tsv")):
        rows = re.split(rb"[\r\n]", re.sub(rb'"[^"]*"', b"_", read_bytes(file)))
        comma, last = max(b",;\t", key=rows[0].count), rows[-1]  # empty if the file ends a line
        if last and (b'"' in last or last.count(comma) < rows[0].count(comma) or not all(geometries[-1:])):
            raise _truncated(file, "its last row is not whole")
    elif re.match(rb"\W*\{", head):
        lines = list(filter(bytes.strip, read_bytes(file).splitlines()))
        if len(lines) > max(len(geometries), 1) and _is_json(lines[0]):
            raise InputError(
                f"Only {len(geometries):,} of the {len(lines):,} lines of {file} are read as features: copy it again "
                f"if it is truncated, and else give it as GeoJSONSeq:{file}."
            )


def _head(file: str) -> tuple[bytes, int]:
    """Its first bytes and its length; nothing unless it is local."""
    if is_local(file):
        with suppress(*UNREADABLE), open_bytes(file) as (stream, length):
            return stream.read(4096), length
    return b"", 0


def _is_json(line: bytes) -> bool:
    try:
        return bool(json.loads(line.strip(b"\x1e")))
    except ValueError:
        return False


def _truncated(file: str, sign: str) -> InputError:
    return InputError(f"{file} is truncated and cannot be read ({sign}): download or copy it again.")
