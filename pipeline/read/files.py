"""What reading rasters and reading vectors through GDAL have in common."""

from __future__ import annotations

import os
import re
import threading
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sar2map.pipeline.errors import InputError

GDAL_NAME = re.compile(r"/vsi|[A-Za-z][A-Za-z0-9_+]+:")  # a virtual file, a URL or a subdataset, not a plain path
SUBDATASET = re.compile(r'(\w+:)"(.+)"(:.*)')  # a driver, a file and a part of it

_filtering = threading.RLock()  # warning filters are shared by all threads


def file_name(path: object) -> str:
    """A user's path as text, with a leading `~` expanded as a shell would."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"A path is needed here, not a {type(path).__name__}: save it to a file, and give its name.")
    if path == "":  # an unset shell variable, which would otherwise mean the working folder
        raise InputError("A path is empty: give a name, or . for the working folder.")
    return os.path.expanduser(path)  # noqa: PTH111 (leaves a name such as ~old.tif alone)


def legible(text: str) -> str:
    """A file's name may hold bytes that are not text."""
    return text.encode(errors="backslashreplace").decode()


def zip_members(path: Path) -> list[str]:
    """The names in a zip, at any depth. Any other file has none."""
    if not (path.suffix.lower() == ".zip" and zipfile.is_zipfile(path)):
        return []
    with zipfile.ZipFile(path) as archive:
        return [name for name in archive.namelist() if "__MACOSX" not in name]


def check_name(name: str, vectors: bool = False) -> None:
    """Raise unless GDAL would get this very name. pyogrio reads names as URLs, and takes "a!b.gpkg" for "b.gpkg"."""
    if legible(name) != name:
        raise InputError(f"The path {legible(name)} is not UTF-8, which GDAL needs: rename it.")
    if vectors:
        from pyogrio.util import vsi_path

        if not vsi_path(name).endswith(name):
            raise InputError(f"The path {name!r} would be misread for vectors: use one without ! or ; in it.")


def absolute_name(name: object) -> str:
    """A name that still opens after a change of directory."""
    name = file_name(name)
    if subdataset := SUBDATASET.fullmatch(name):
        return f'{subdataset[1]}"{absolute_name(subdataset[2])}"{subdataset[3]}'
    return name if GDAL_NAME.match(name) and not os.path.lexists(name) else str(Path(name).absolute())


def short_name(name: str) -> str:
    """What people call a scene: the name of its file, or of the product whose manifest that is.

    >>> short_name("/vsizip//data/a.zip/S1A_IW.SAFE/manifest.safe"), short_name('NETCDF:"/data/gcov.h5":/grids/HHHH')
    ('S1A_IW.SAFE', 'gcov.h5')
    """
    path = Path(subdataset[2] if (subdataset := SUBDATASET.fullmatch(name)) else name)
    return path.parent.name if path.name.lower() == "manifest.safe" else path.name


@contextmanager
def quietly() -> Iterator[None]:
    """Without warnings about what is expected here: no georeferencing, heights, unclosed rings and the like."""
    with _filtering, warnings.catch_warnings(action="ignore"):
        yield


def root_cause(error: BaseException) -> str:
    """GDAL's own words, on one line and without advice meant for programmers."""
    if error.__cause__:
        return root_cause(error.__cause__)
    return " ".join(str(error).split(";")[0].split()).rstrip(".")
