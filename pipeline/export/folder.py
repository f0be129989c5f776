"""Where outputs may go, and what they replace there."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from sar2map.pipeline.errors import InputError, OutputError
from sar2map.pipeline.export.staging import files_to_move, staging
from sar2map.pipeline.read.files import check_name, file_name

PathLike = str | os.PathLike[str]

RECORD = "result.json"
HEIGHTS = "result-heights.tif"  # part of the record of a scene that was registered over terrain
OUTPUTS = {
    "raster": "registered.tif",
    "mask": "layover-shadow.tif",
    "error": "error.tif",
    "vrt": "gcps.vrt",
    "points": "gcps.points",
    "rpcs": "rpcs.vrt",
    "matches": "matches.gpkg",
    "report": "report.html",
    "stac": "stac.json",
}
BARE = "georeferencer.vrt"  # the scene without its georeferencing; QGIS loads the points that are named after it
COMPANIONS = ("registered.qml", "layover-shadow.qml", "error.qml", BARE, f"{BARE}.points")
FILES = (RECORD, HEIGHTS, *OUTPUTS.values(), *COMPANIONS)
TERRAIN_OUTPUTS = ("mask", "rpcs")  # only a scene that was corrected by a DEM has them
DEFAULT_OUTPUTS = ("raster", "mask", "error", "vrt", "points", "rpcs", "matches", "report")
# GDAL, QGIS and SQLite leave these beside a file, and would apply them to its replacement.
SIDECARS = (".aux.xml", ".ovr", ".msk", "-wal", "-shm", "-journal")
SHAPEFILE_SIDECARS = (".prj", ".cpg", ".qix", ".sbn", ".sbx")
OGR_SUFFIXES = (".gpkg", ".shp", ".geojson", ".fgb")
NOT_LOCAL = re.compile(r"/vsi|[\w+]{2,}:/")  # a virtual file or a URL, which cannot be staged and moved


def as_path(name: PathLike) -> Path:
    return Path(file_name(name))


def chosen_outputs(outputs: str | Iterable[str]) -> list[str]:
    """Names from `OUTPUTS`, given as a sequence or with commas between them.

    >>> chosen_outputs("report, raster")
    ['raster', 'report']
    """
    names = {name.strip() for name in (outputs.split(",") if isinstance(outputs, str) else outputs)} - {""}
    if unknown := names - OUTPUTS.keys():
        raise InputError(f"There is no output called {min(unknown)!r}: choose from {', '.join(OUTPUTS)}.")
    return [name for name in OUTPUTS if name in names]


def check_folder(folder: PathLike, overwrite: bool = False, inputs: Iterable[PathLike | None] = ()) -> None:
    """Raise `OutputError` unless a result may be written to `folder`. It is quick, and changes nothing.

    `inputs` are the files that were read: not even `overwrite` replaces one of them.
    """
    check_files([as_path(folder) / name for name in FILES], overwrite, inputs)


def check_files(targets: Iterable[Path], overwrite: bool, inputs: Iterable[PathLike | None]) -> None:
    from sar2map.pipeline.export.inputs import files_behind

    names = [file_name(source) for source in inputs if source is not None]
    sources = cache(lambda: files_behind(names))
    try:
        for target in targets:
            _check_file(target, overwrite, sources)
    except OSError as error:
        raise OutputError(f"Cannot write to {error.filename} ({error.strerror}): choose another place.") from error


def _check_file(target: Path, overwrite: bool, sources: Callable[[], set[str]]) -> None:
    if NOT_LOCAL.match(str(target)):
        raise OutputError(f"{target} is not a local path: write to a local folder, and copy from there.")
    check_name(str(target), vectors=target.suffix.lower() in OGR_SUFFIXES)
    home = next(parent for parent in target.absolute().parents if _is_there(parent))
    if not home.is_dir():
        raise OutputError(f"{home} is not a folder: choose another place for the output.")
    if not os.access(home, os.W_OK | os.X_OK):
        raise OutputError(f"The folder {home} is not writable: choose another place for the output.")
    if not target.exists():
        return
    if any(target.samefile(source) for source in sources()):
        raise OutputError(f"{target} is one of the inputs, which are never overwritten: choose another place.")
    if target.is_dir():
        raise OutputError(f"{target} is a folder: move it away, or choose another place for the output.")
    if not overwrite:
        raise OutputError(f"{target} already exists: pass --overwrite to replace it, or choose another place.")


def _is_there(path: Path) -> bool:
    """Unlike `Path.exists`, it raises for a name that is too long."""
    try:
        return bool(path.lstat())
    except FileNotFoundError, NotADirectoryError:
        return False


@contextmanager
def staged_folder(folder: Path, overwrite: bool = True) -> Iterator[Path]:
    """A place to write a result. If that succeeds, it replaces the whole of any earlier result in `folder`.

    The old record goes first and the new one comes last, so a folder with a record is complete and consistent.
    """
    with staging(folder, RECORD) as stage:
        yield stage
        written = files_to_move(stage, RECORD)
        check_folder(folder, overwrite)  # another program may have written there since
        for name in FILES:
            _remove_sidecars(folder / name)
            (folder / name).unlink(missing_ok=True)
        for path in written:
            path.replace(folder / path.name)


@contextmanager
def staged_file(target: Path, overwrite: bool = True, inputs: Iterable[PathLike | None] = ()) -> Iterator[Path]:
    """A name to write to. If that succeeds, the file becomes `target`, after any companions that its format has."""
    with staging(target.parent, target.name) as stage:
        yield stage / target.name
        written = files_to_move(stage, target.name)
        check_files([target.parent / path.name for path in written], overwrite, inputs)
        _remove_sidecars(target)
        for path in written:
            path.replace(target.parent / path.name)


def _remove_sidecars(target: Path) -> None:
    for suffix in SIDECARS:
        target.with_name(target.name + suffix).unlink(missing_ok=True)
    for suffix in SHAPEFILE_SIDECARS if target.suffix.lower() == ".shp" and target.exists() else ():
        target.with_suffix(suffix).unlink(missing_ok=True)
