"""What reading rasters and reading vectors through GDAL have in common."""

from __future__ import annotations

import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

GDAL_NAME = re.compile(r"/vsi|[A-Za-z][A-Za-z0-9_+]+:")  # a virtual file, a URL or a subdataset, not a plain path

_filtering = threading.RLock()  # warning filters are shared by all threads


def absolute_name(name: str) -> str:
    """A name that still opens after a change of directory."""
    if subdataset := re.fullmatch(r'(\w+:)"(.+)"(:.*)', name):
        return f'{subdataset[1]}"{absolute_name(subdataset[2])}"{subdataset[3]}'
    path = Path(name).expanduser()
    return name if GDAL_NAME.match(name) and not os.path.lexists(path) else str(path.absolute())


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
