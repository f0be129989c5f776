"""What the numbers in a raster mean, which decides how they may be resampled."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from sar2map.pipeline.read.bands import ANCILLARY, POLARISATION, band_name

PATCHES, PATCH_PX = 6, 128  # so many patches each way, of this side, are read to tell classes from an image
MOST_CLASSES = 32  # an image has more levels than this
FLAT_SHARE = 0.5  # in an image, fewer pixels than this equal the one beside them
WRAP = 0.9  # neighbours that differ by this share of a band's range lie either side of a phase's wrap,
WRAP_SHARE = 1e-3  # and a wrapped phase has at least this share of them; a random one has ten times more
PHASE = re.compile(r"^(?!.*unw).*phase", re.IGNORECASE)  # an unwrapped one is as smooth as a height


@dataclass(frozen=True)
class Values:
    laws: list[str]  # by band: "power", "amplitude" and "db" are averaged as power, "plain" as is, and "classes" never
    gaps: list[float]  # stored values that stand for no data, though the file does not say so
    nodata: float | None  # for a resampled copy; None if any number may be a value, so that it needs a mask band

    @classmethod
    def of_scene(cls, dataset: Any, detected: dict[str, Any]) -> Values:
        """`detected` is a `Scene`'s. Polarisations that it did not use are in the same units as those that it did."""
        units, kind = detected["units"], common_dtype(dataset).kind
        if detected["palette"] or units == "complex" or kind == "c":
            return cls.of_classes(dataset)
        radar = [band in detected["bands"] or _is_polarisation(band_name(dataset, band)) for band in dataset.indexes]
        laws = [units if is_radar and units != "scaled-db" else "plain" for is_radar in radar]
        laws = ["classes" if _has_no_mean(dataset, k + 1, radar[k]) else law for k, law in enumerate(laws)]
        # Zero is no echo at all, or exactly 0 dB by a remote chance; but in a picture it is the darkest level.
        zero_is_gap = set(laws) <= ({"power", "amplitude", "db"} if kind == "f" else {"power", "amplitude"})
        return cls._of(dataset, laws, [value for value in detected["fill"] if value or zero_is_gap])

    @classmethod
    def of_classes(cls, dataset: Any) -> Values:
        return cls._of(dataset, ["classes"] * dataset.count, [])

    @classmethod
    def _of(cls, dataset: Any, laws: list[str], gaps: list[float]) -> Values:
        spare = [math.nan] if common_dtype(dataset).kind == "f" else gaps
        return cls(laws, gaps, next((float(value) for value in (dataset.nodata, *spare) if value is not None), None))


def _has_no_mean(dataset: Any, band: int, is_radar: bool) -> bool:
    """A phase, in any unit, or a mask beside the radar bands. A lone phase in radians passes for decibels."""
    if PHASE.search(band_name(dataset, band)):
        return True
    if is_radar and "int" in dataset.dtypes[band - 1] and dataset.scales[band - 1] == 1:  # no radians
        return False
    patches = _patches(dataset, band, masked=True).astype(float).filled(np.nan)
    values = patches[np.isfinite(patches)]
    span = float(np.ptp(values)) if values.size else 0.0
    wraps = bool(
        (np.abs(np.diff(np.where(np.isfinite(patches), patches, np.nan))) > WRAP * span).sum()
        > WRAP_SHARE * values.size
    )
    if is_radar:
        return wraps and math.isclose(span * dataset.scales[band - 1], math.tau, rel_tol=0.01)
    return dataset.colorinterp[band - 1] != ColorInterp.alpha and (wraps or len(np.unique(values)) <= MOST_CLASSES)


def _patches(dataset: Any, band: int, masked: bool = False) -> Any:
    width, height = min(PATCH_PX, dataset.width), min(PATCH_PX, dataset.height)
    lefts, tops = (
        np.linspace(0, room, PATCHES, dtype=int) for room in (dataset.width - width, dataset.height - height)
    )
    windows = [Window(x, y, width, height) for y in sorted(set(tops)) for x in set(lefts)]
    return (np.ma if masked else np).stack([dataset.read(band, window=each, masked=masked) for each in windows])


def holds_classes(dataset: Any) -> bool:
    """Whether a raster is a mask or a set of labels: it has a palette, few values, or wide areas of one value."""
    if dataset.colorinterp[0] == ColorInterp.palette:
        return True
    patches = _patches(dataset, 1)
    levels, counts = np.unique(patches, return_counts=True)
    filled = (patches != levels[counts.argmax()]) & ~np.isnan(patches)  # a border or a background is flat in both
    flat = (patches[..., 1:] == patches[..., :-1])[filled[..., 1:]]
    return len(levels) <= MOST_CLASSES or bool(flat.sum() > FLAT_SHARE * flat.size)


def common_dtype(dataset: Any) -> np.dtype[Any]:
    return np.result_type(*(name.replace("complex_int16", "complex64") for name in dataset.dtypes))


def common_type_name(dataset: Any) -> str:
    """A GeoTIFF has one type for all its bands."""
    return dataset.dtypes[0] if len(set(dataset.dtypes)) == 1 else common_dtype(dataset).name


def _is_polarisation(name: str) -> bool:
    return bool(POLARISATION.search(name)) and not ANCILLARY.search(name)
