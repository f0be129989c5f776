"""Every local file that an input is read from, so that no output takes its place."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from xml.etree import ElementTree

from sar2map.pipeline.read.raster import opened_if_raster

VRT_SOURCES = {"sourcefilename", "sourcedataset", "srcdatasource"}  # of rasters, of warped rasters and of vectors
WRAPPER = re.compile(  # what may stand before a local file's name
    r"(?i)/vsi(?:zip|tar|gzip|7z|rar)/\{?|/vsisubfile/\w+,|(?:vrt|file|zip|tar|gzip)(?:\+file)?://"
    r'|\w+:(?!//)"?'  # any driver, or one of its arguments, as in GTIFF_DIR:1:scene.tif
)
COMPANIONS = {".shp": (".shx", ".dbf", ".prj", ".cpg"), ".tab": (".dat", ".map", ".id"), ".gpkg": (".gpkg-wal",)}


def files_behind(names: Iterable[str]) -> set[str]:
    """Those named, their companions, the archives and containers that hold them, and VRTs' sources at any depth."""
    waiting, seen = list(names), set()
    while waiting:
        if (name := _local(waiting.pop())) and name not in seen:
            seen.add(name)
            waiting += _parts(Path(name))
    return seen


def _local(name: str, folder: Path = Path()) -> str | None:
    """The file in a GDAL name. Its folder is resolved, so that VRTs which name each other end the search."""
    if name and os.path.exists(path := folder / name):  # noqa: PTH110 (never raises)
        return str(path.parent.resolve() / path.name)
    if not (wrapper := WRAPPER.match(name)):
        return None
    inner = name[wrapper.end() :]
    starts = [inner[: end.start()] for end in re.finditer(r'[/}?!:,"]|$', inner)]
    files = (start for start in reversed(starts) if os.path.isfile(folder / start))  # noqa: PTH113
    return _local(next(files, inner), folder)


def _parts(path: Path) -> Iterator[str]:
    if not (path.is_file() and os.access(path, os.R_OK)):
        return
    if suffixes := COMPANIONS.get(path.suffix.lower()):
        yield from (
            str(each) for each in path.parent.glob(f"{glob.escape(path.stem)}.*") if each.suffix.lower() in suffixes
        )
    with opened_if_raster(str(path)) as dataset:
        yield from dataset.files if dataset else ()
    with path.open("rb") as file:
        is_vrt = re.search(rb"<(VRTDataset|OGRVRTDataSource)", file.read(1024))
    try:
        elements = list(ElementTree.parse(path).iter()) if is_vrt else []
    except ElementTree.ParseError:
        elements = []
    for source in (element.text.strip() for element in elements if element.tag.lower() in VRT_SOURCES and element.text):
        yield from filter(None, (source, _local(source, path.parent)))  # whichever it is relative to
