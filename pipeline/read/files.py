"""What reading rasters and reading vectors through GDAL have in common."""

import io
import os
import re
import threading
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.request import urlopen

from sar2map.pipeline.credentials import guard_gdal_logs, public
from sar2map.pipeline.errors import InputError

GDAL_NAME = re.compile(r"/vsi|[A-Za-z][A-Za-z0-9_+]+:")  # a virtual file, a URL or a subdataset, not a plain path
SUBDATASET = re.compile(r'(?i)(\w+(?=:")|hdf5|netcdf):"?((?<=").+(?=")|.+(?=:))"?:(.*)')  # driver, file and part
ZIP_MEMBER = re.compile(r"(?i)/vsizip/\{?((?<=\{).+(?=\})|.+?\.zip)\}?(?:/(.+))?")
SCHEMES = {"http": "/vsicurl/http://", "https": "/vsicurl/https://", "s3": "/vsis3/", "gs": "/vsigs/"}
UNREADABLE = (OSError, KeyError, RuntimeError, zipfile.BadZipFile, zlib.error)  # also what only GDAL can unpack
TIMEOUT_S = 60  # of silence from a server

_filtering = threading.RLock()  # warning filters are shared by all threads
guard_gdal_logs()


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


def suffix(name: str) -> str:
    return Path(public(name)).suffix.lower()


def members(name: str, *subfolders: str) -> dict[str, str]:
    """GDAL's name, by relative path, for what a folder or a zip holds. Hidden files, as macOS leaves, are left out.

    A zip is listed at any depth, and a folder only down to these `subfolders`. GDAL lists no remote zip of one file,
    but opens the zip as that file: its path is then empty.
    """
    root, found = name, []
    if os.path.isdir(name):  # noqa: PTH112 (never raises)
        found = [file.relative_to(name).as_posix() for at in (".", *subfolders) for file in Path(name).glob(f"{at}/*")]
    elif suffix(name) == ".zip" and os.path.isfile(name):  # noqa: PTH113
        if not zipfile.is_zipfile(name):
            raise InputError(f"{name} is not a complete zip: download or copy it again.")
        with zipfile.ZipFile(name) as archive:
            root, found = f"/vsizip/{name}", archive.namelist()
    elif suffix(name) == ".zip" and (remote := re.match(r"(/vsi(?!zip).*)|(https?|s3|gs)://(.*)", name)):
        import pyogrio

        address = remote[1] or SCHEMES[remote[2]] + remote[3]
        for way in (address, address.replace("/vsicurl/", "/vsicurl_streaming/", 1)):  # if the server has no ranges
            try:
                with quietly():
                    found = pyogrio.vsi_listtree(root := f"/vsizip/{{{way}}}")
                break
            except NotADirectoryError:
                return {"": root}
            except FileNotFoundError:
                continue
        found = [each.removeprefix(f"{root}/") for each in found]
    return {each: f"{root}/{each}" for each in sorted(found) if not re.search(r"(^|/)(\.|__MACOSX)", each)}


def is_local(name: str) -> bool:
    """Whether it is a file that can be read here, or lies in such a zip."""
    file = member[1] if (member := ZIP_MEMBER.fullmatch(name)) else name
    return os.path.isfile(file) and os.access(file, os.R_OK)  # noqa: PTH113


@contextmanager
def open_bytes(name: str) -> Iterator[tuple[IO[bytes], int]]:
    """A file, a zip's member or a web address, and its length, for what GDAL cannot do. An address is fetched whole."""
    if member := ZIP_MEMBER.fullmatch(name):
        with open_bytes(member[1]) as (packed, _), zipfile.ZipFile(packed) as archive:
            entry = archive.getinfo(member[2] or next(each for each in archive.namelist() if not each.endswith("/")))
            with archive.open(entry) as stream:
                yield stream, entry.file_size
    elif re.match(r"https?://", address := re.sub(r"^/vsicurl(_streaming)?/", "", name)):
        with urlopen(address, timeout=TIMEOUT_S) as answer:
            yield io.BytesIO(fetched := answer.read()), len(fetched)
    else:
        with Path(name).open("rb") as stream:
            yield stream, Path(name).stat().st_size


def read_bytes(name: str) -> bytes:
    with open_bytes(name) as (stream, _):
        return stream.read()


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
        return f'{subdataset[1].upper()}:"{absolute_name(subdataset[2])}":{subdataset[3]}'
    return name if GDAL_NAME.match(name) and not os.path.lexists(name) else str(Path(name).absolute())


def existing_name(name: object, role: str) -> str:
    if not GDAL_NAME.match(name := absolute_name(name)) and not os.path.lexists(name):
        raise InputError(f"The {role} {name} does not exist: check the path.")
    return name


def short_name(name: str) -> str:
    """What people call a scene: the name of its file, or of the product whose manifest that is.

    >>> short_name("/vsizip//data/a.zip/S1A_IW.SAFE/manifest.safe"), short_name('NETCDF:"/data/gcov.h5":/grids/HHHH')
    ('S1A_IW.SAFE', 'gcov.h5')
    """
    path = Path(public(subdataset[2] if (subdataset := SUBDATASET.fullmatch(name)) else name))
    return path.parent.name if path.name.lower() == "manifest.safe" else path.name


@contextmanager
def quietly() -> Iterator[list[warnings.WarningMessage]]:
    """Holds back warnings about what is expected here: no georeferencing, heights, unclosed rings and the like."""
    with _filtering, warnings.catch_warnings(record=True, action="always") as heard:
        yield heard


def root_cause(error: BaseException) -> str:
    """GDAL's own words, on one line and without advice meant for programmers.

    They may quote a credential, so an error that passes them on is raised `from None`.
    """
    if error.__cause__:
        return root_cause(error.__cause__)
    return " ".join(str(error).split(";")[0].split()).rstrip(".")
