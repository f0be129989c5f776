"""A raster's bands: their names, and their stored values as physical ones."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read.validity import Fill
from sar2map.solvers.compute import Array

BandChoice = int | str | Sequence[int | str] | None

MOST_BANDS = 16  # of a longer stack, such as a time series, only the first are used unless others are chosen
NAME_TAGS = ("POLARIZATION", "POLARIMETRIC_INTERP", "long_name", "NETCDF_VARNAME")
POLARISATION = re.compile(r"(?<![a-z])(vv|hh|vh|hv)\1?(?![a-z])", re.IGNORECASE)
ANCILLARY = re.compile(
    r"angle|incid|phase|elevation|height|mask|layover|shadow|coherence|ratio(?!n)|looks|factor|noise|latitude|longitude"
    r"|(?<![a-z])(dem|inc|lia|lat|lon|area)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Bands:
    """Some bands of a raster, with what their tags say of the stored values."""

    indexes: list[int]  # counted from 1, as in GDAL
    nodata: list[float | None]
    scales: list[float]
    offsets: list[float]
    masked: bool  # by an alpha band or a mask
    greys: Array | None  # the brightness of each entry of a palette, which stands in for the stored index

    @classmethod
    def of(cls, dataset: Any, indexes: list[int]) -> Bands:
        nodata, scales, offsets = (
            [tag[index - 1] for index in indexes] for tag in (dataset.nodatavals, dataset.scales, dataset.offsets)
        )
        flags = dataset.mask_flag_enums[indexes[0] - 1]
        if dataset.colorinterp[indexes[0] - 1] != ColorInterp.palette:
            return cls(indexes, nodata, scales, offsets, MaskFlags.per_dataset in flags, None)
        greys = np.array([sum(colour[:3]) // 3 for colour in dataset.colormap(indexes[0]).values()], np.uint8)
        return cls(indexes, [None] * len(indexes), scales, offsets, MaskFlags.all_valid not in flags, greys)

    def read(self, dataset: Any, window: Any, shape: tuple[int, int]) -> tuple[Array, Array | None]:
        """Stored values (band, row, column) and the file's mask. A smaller `shape` picks pixels, evenly spread."""
        planes = [dataset.read(index, window=window, out_shape=shape) for index in self.indexes]
        mask = dataset.read_masks(self.indexes[0], window=window, out_shape=shape) if self.masked else None
        stored = planes[0][None] if len(planes) == 1 else np.stack(planes)
        return stored if self.greys is None else self.greys.take(stored, mode="clip"), mask

    def values(self, stored: Array, mask: Array | None, fill: Fill) -> Array:
        """Physical values as float32 or complex64, with NaN where there are no data."""
        filled = fill.covers(stored)
        with np.errstate(over="ignore"):  # a nodata value may be the lowest float64
            values = stored.astype(np.complex64 if stored.dtype.kind == "c" else np.float32)
            for k, (nodata, scale, offset) in enumerate(zip(self.nodata, self.scales, self.offsets, strict=True)):
                if nodata:  # a zero is left to `fill`: alone, it is a dark pixel
                    values[k][stored[k] == nodata] = np.nan
                if (scale, offset) != (1, 0):
                    values[k] = values[k] * scale + offset
        if stored.dtype.kind == "f":
            np.copyto(values, np.nan, where=values == np.inf)
        if filled is not None:
            np.copyto(values, np.nan, where=filled)
        if mask is not None:
            np.copyto(values, np.nan, where=mask == 0)
        return values


def band_name(dataset: Any, index: int) -> str:
    """What the file calls a band, with its unit; empty if nothing."""
    tags = dataset.tags(index)
    words = [dataset.descriptions[index - 1], *(tags.get(tag) for tag in NAME_TAGS), dataset.units[index - 1]]
    return " ".join(dict.fromkeys(word for word in words if word))


def split_choice(band: BandChoice) -> list[int | str]:
    """
    >>> split_choice("1, VH"), split_choice(2), split_choice(None)
    ([1, 'VH'], [2], [])
    """
    words = [] if band is None else band if isinstance(band, list | tuple) else str(band).split(",")
    return [int(word) if word.lstrip("-").isdecimal() else word for word in (str(each).strip() for each in words)]


def candidate_bands(dataset: Any, choice: list[int | str]) -> list[int]:
    """The bands that were asked for by number or by name; else all but alpha."""
    if not choice:
        kinds = dataset.colorinterp
        return [index for index in dataset.indexes if kinds[index - 1] != ColorInterp.alpha][:MOST_BANDS] or [1]
    names = {index: band_name(dataset, index) for index in dataset.indexes}
    chosen: list[int] = []
    for wanted in choice:
        if isinstance(wanted, int):
            found = [wanted] if wanted in names else []
        else:
            exact = [index for index, name in names.items() if wanted.lower() == name.lower()]
            found = exact or [index for index, name in names.items() if wanted.lower() in name.lower()]
        if not found:
            listed = ", ".join(f"{index} ({name})" if name else str(index) for index, name in names.items())
            raise InputError(f"The scene has no band {wanted}: give --band one of {listed}.")
        chosen += found
    return list(dict.fromkeys(chosen))
