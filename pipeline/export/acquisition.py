"""When a scene was taken, as its tags, its product's header or its name tell."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import tifffile

from sar2map.pipeline.credentials import public
from sar2map.pipeline.read.files import short_name
from sar2map.pipeline.read.geolocation import snap_header
from sar2map.pipeline.read.raster import name_of

# Best first. TIFF's own DateTime is when the file was made.
TIME_TAGS = (r"(acqui|sensing|collect).*start|first_line_time", r"start", r"acqui|collect|sensing|centre_time|idatim")
NOT_ACQUISITION = re.compile(r"process|creat|generat", re.IGNORECASE)
IN_TEXT = re.compile(r'(?:PRODUCT_SCENE_RASTER_START_TIME>|"start_timestamp":\s*")([^<"]+)')  # SNAP's and Capella's
SNAP_TIFF_TAG = 65000  # holds the product's header
PRODUCT_SUFFIXES = (".safe", ".data", ".zip")
TIME = re.compile(r"((?:19|20)\d\d)[-:]?(\d\d)[-:]?(\d\d)[T _-]?(\d\d)[-:]?(\d\d)[-:]?(\d\d)", re.IGNORECASE)
DAY = re.compile(r"(?<!\d)((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?(\d\d)(?!\d)")
MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC".split()  # noqa: SIM905 (strptime would go by the locale)
SNAP_DAY = re.compile(rf"(\d\d)-?({'|'.join(MONTHS)})-?(\d{{4}})", re.IGNORECASE)


def acquisition_time(dataset: Any) -> tuple[datetime, str]:
    """With where it was found. STAC needs a time, so if there is none it is now."""
    return stated_time(dataset) or (datetime.now(UTC), "time of writing")


def stated_time(dataset: Any) -> tuple[datetime, str] | None:
    """A day alone counts only if no time of day is given anywhere."""
    texts = [(SNAP_DAY.sub(_in_digits, text), source) for text, source in _texts(dataset)]
    for pattern, (text, source) in itertools.product((TIME, DAY), texts):
        for found in pattern.findall(text):
            with suppress(ValueError):
                return datetime.strptime("".join(found).ljust(14, "0"), "%Y%m%d%H%M%S").replace(tzinfo=UTC), source
    return None


def _in_digits(day: re.Match[str]) -> str:
    return f"{day[3]}-{MONTHS.index(day[2].upper()) + 1:02}-{day[1]}"


def _texts(dataset: Any) -> Iterator[tuple[str, str]]:
    name, tags = (
        name_of(dataset),
        {key: text for key, text in dataset.tags().items() if not NOT_ACQUISITION.search(key)},
    )
    for pattern in TIME_TAGS:
        yield from ((text, "tags") for key, text in tags.items() if re.search(pattern, key, re.IGNORECASE))
    if (header := snap_header(name)) is not None:
        yield header.findtext(".//PRODUCT_SCENE_RASTER_START_TIME") or "", "header"
        yield header.findtext(".//MDATTR[@name='first_line_time']") or "", "header"
    yield from ((text, "tags") for text in IN_TEXT.findall(" ".join(tags.values())))
    if dataset.driver in ("GTiff", "SNAP_TIFF") and Path(name).is_file():
        with tifffile.TiffFile(name) as file:
            yield from ((text, "header") for text in IN_TEXT.findall(str(file.pages.first.tags.valueof(SNAP_TIFF_TAG))))
    yield short_name(name), "file name"
    folders = Path(public(name)).parents
    yield from ((folder.name, "file name") for folder in folders if folder.suffix.lower() in PRODUCT_SUFFIXES)
