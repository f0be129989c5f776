"""Which bands hold backscatter and in what units, judged from a few small patches of the scene.

Samples are arrays (patch, row, column) of one band's values, with NaN where there are no data.
"""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from sar2map.pipeline.read.bands import ANCILLARY
from sar2map.solvers.compute import Array

UNITS = ("power", "amplitude", "db", "scaled-db", "complex")

NEGATIVE_SHARE = 0.25  # resampling and noise removal leave fewer negatives than this in linear data
WIDEST_DB = 100.0  # no scene's 1st and 99th percentiles are this far apart: such values are rescaled
NARROWEST_DB = 3.0  # nor this close
USUAL_RANGE_DB = 20.0  # between those percentiles; it stands in for the unknown gain of rescaled decibels
LINEAR_SLOPES = (0.5, 2.0)  # linear speckle grows as brightness to the power 1; an offset or a log changes that
LINEAR_TAIL = 4.5  # bright targets give linear data a long upper tail; that of logarithmic data is shorter than this,
LOGARITHMIC_TAIL = 1.3  # and that of linear data is longer than this
CLIPPED_SHARE = 0.05  # the logarithm of this many zeros would be mostly noise
STRETCHED_SHARE = 0.004  # a contrast stretch turns at least this share black or white
AMPLITUDE_VARIATION = 0.62  # the coefficient of variation of amplitude speckle is 0.52 at most, at one look
COUNTS_LEVEL = 5.0  # calibrated backscatter lies below this; uncalibrated products hold amplitude
POWER_RANGE = 13.0  # the 99th over the 1st percentile: scenes span more in power, and mostly less in amplitude
# A floor is added to the power, which tames the nulls of speckle and leaves water its contrast. It is the greater of
FLOOR = ((5, 1 / 2), (25, 1 / 12))  # these shares of these percentiles, which are alike for single-look speckle
PATTERN = 15.0  # in percentiles: local means of a phase or of noise differ by about 10 across a scene
SPECKLE = 2.0  # in percentiles: neighbours differ by more than this even after a speckle filter
SMOOTH = 0.25  # a band this much smoother than the roughest has no speckle: an angle, a height or a mask
ALIKE = 0.2  # the brightness of two polarisations correlates at least this well; that of a phase or noise does not
CELL_PX = 4  # local statistics come from cells this wide, small enough to lie within one field


@dataclass(frozen=True)
class Channel:
    """One image of backscatter, and how its values become power."""

    bands: tuple[int, ...]  # one, or I and Q; counted from 0 among the bands sampled
    units: str
    db_per_unit: float = 1.0  # for logarithmic units
    level: float = 1.0  # a typical value, which becomes a power of 1: channels weigh alike, and nothing overflows

    def power(self, values: Array) -> Array:
        """From float32 or complex64 values (band, ...)."""
        image = values[self.bands[0]]
        if self.units in ("db", "scaled-db"):
            return np.exp(np.minimum((image - self.level) * (self.db_per_unit * math.log(10) / 10), 60.0))
        image = image * (1 / self.level)
        if self.units == "complex":
            return image.real**2 + (image.imag if len(self.bands) == 1 else values[self.bands[1]] / self.level) ** 2
        np.maximum(image, 0, out=image)
        return image if self.units == "power" else np.square(image, out=image)


def detect_channels(samples: Array, names: list[str], whole: bool, units: str | None, chosen: bool) -> list[Channel]:
    """From samples of each band. `whole`: stored as integers. `chosen`: the user picked these bands, so use all."""
    bands = list(range(len(samples)))
    if samples.dtype.kind == "c":
        return [_levelled(Channel((band,), "complex"), np.abs(samples[band])) for band in bands]
    pairs = [(k, k + 1) for k in bands[:-1:2] if units == "complex" or (not units and are_iq(*samples[k : k + 2]))]
    if pairs:
        return [_levelled(Channel(pair, "complex"), np.hypot(*samples[list(pair)])) for pair in pairs]
    if len(bands) > 1 and not chosen:
        bands = _radar_bands(samples, names)
    return [_channel(band, samples[band], units or _units(samples[band], names[band], whole)) for band in bands]


def power_floor(power: Array) -> float:
    positive = np.maximum(power, power[power > 0].min(initial=np.inf))
    return max(share * _percentiles(positive, percentile)[0] for percentile, share in FLOOR) or 1.0


def _channel(band: int, sample: Array, units: str) -> Channel:
    if units not in ("db", "scaled-db"):
        return _levelled(Channel((band,), units), sample)
    low, median, high = _percentiles(sample, 1, 50, 99)
    if units == "db" and high - low < WIDEST_DB:
        return Channel((band,), units, 1.0, median)
    return Channel((band,), "scaled-db", USUAL_RANGE_DB / (high - low or 1.0), median)


def _levelled(channel: Channel, sample: Array) -> Channel:
    return replace(channel, level=_percentiles(sample[sample > 0], 50)[0] or 1.0)


def _units(sample: Array, name: str, whole: bool) -> str:
    low, quarter, median, high = _percentiles(sample, 1, 100 * NEGATIVE_SHARE, 50, 99)
    means, spreads = _cells(sample)
    tail = _tail(sample)
    negative = quarter < 0 and not (tail > LINEAR_TAIL and median > 0)
    if negative or re.search(r"(?<![a-z])db(?![a-z])|decibel", name, re.IGNORECASE):
        return "db" if high - low > NARROWEST_DB else "scaled-db"
    if _is_logarithmic(sample, whole, tail, means, spreads):
        return "db" if not whole and NARROWEST_DB < high - low < WIDEST_DB else "scaled-db"
    variation = _percentiles(spreads[means > 0] / means[means > 0], 50)[0]
    if re.search(r"intensity|power", name, re.IGNORECASE) or (variation > AMPLITUDE_VARIATION and not whole):
        return "power"
    if re.search(r"amplitude|magnitude", name, re.IGNORECASE) or whole or median > COUNTS_LEVEL:
        return "amplitude"
    return "power" if high > POWER_RANGE * low else "amplitude"


def _is_logarithmic(sample: Array, whole: bool, tail: float, means: Array, spreads: Array) -> bool:
    """For values that are mostly positive. Near each limit, the logarithm of the values is much like the values."""
    darkest, dark, bright, brightest = _percentiles(
        sample, 100 * STRETCHED_SHARE, 100 * CLIPPED_SHARE, 100 * (1 - STRETCHED_SHARE), 100
    )
    if whole and brightest <= 255 and (dark == 0 or (darkest <= 1 and brightest == 255)):  # a stretched picture
        return True
    if tail > LINEAR_TAIL or (whole and _percentiles(spreads, 50)[0] < 1):  # the latter: rounding hides the speckle
        return False
    if brightest == 1 or (tail < LOGARITHMIC_TAIL and (bright == brightest or not whole)):  # counts: only if clipped
        return True
    return not LINEAR_SLOPES[0] < _speckle_slope(means, spreads) < LINEAR_SLOPES[1]


def _tail(sample: Array) -> float:
    """How much farther values reach above their median than below it."""
    least, median, most = _percentiles(sample, 0.1, 50, 99.9)
    return (most - median) / (median - least) if median > least else math.inf


def _speckle_slope(means: Array, spreads: Array) -> float:
    """The exponent with which local spread grows with local brightness, from darker to brighter cells."""
    order = np.argsort(means)
    dark, bright = (order[int(start * len(order)) : int(end * len(order))] for start, end in ((0.05, 0.35), (0.6, 0.9)))
    (dark_mean,), (bright_mean,) = _percentiles(means[dark], 50), _percentiles(means[bright], 50)
    (dark_spread,), (bright_spread,) = _percentiles(spreads[dark], 50), _percentiles(spreads[bright], 50)
    if not (0 < dark_mean < bright_mean and dark_spread > 0 and bright_spread > 0):
        return 0.0
    return math.log(bright_spread / dark_spread) / math.log(bright_mean / dark_mean)


def are_iq(first: Array, second: Array) -> bool:
    """I and Q are equally spread about zero, and their signs are unrelated, unlike two bands of decibels."""
    both = np.isfinite(first + second) & (first != 0) & (second != 0)
    i, q = first[both], second[both]
    if not i.size or max(abs(np.mean(signs) - 0.5) for signs in (i < 0, q < 0, (i < 0) == (q < 0))) > 0.06:
        return False
    return bool(0.8 < np.median(np.abs(i)) / np.median(np.abs(q)) < 1.25)


def _radar_bands(samples: Array, names: list[str]) -> list[int]:
    """Those not named as something else that show a pattern, have speckle, and agree with the first such band."""
    bands = [k for k, name in enumerate(names) if not ANCILLARY.search(name)] or list(range(len(names)))
    ranks = {band: _ranks(samples[band]) for band in bands}
    roughness = {band: _percentiles(np.abs(np.diff(ranks[band])), 50)[0] for band in bands}
    brightness = {band: _blocks(ranks[band], 2 * CELL_PX).mean(axis=0) for band in bands}
    patterned = [band for band in bands if np.ptp(_percentiles(brightness[band], 10, 90)) > PATTERN]
    if max((roughness[band] for band in patterned), default=0) > SPECKLE:
        bands = patterned
    first, *others = [band for band in bands if roughness[band] >= SMOOTH * max(roughness[k] for k in bands)]
    return [first, *(band for band in others if _correlation(brightness[band], brightness[first]) > ALIKE)]


def _ranks(sample: Array) -> Array:
    """Values as percentiles, which are the same in any units."""
    shares = np.linspace(0, 100, 21)
    return np.where(np.isfinite(sample), np.interp(sample, _percentiles(sample, *shares), shares), np.nan)


def _correlation(first: Array, second: Array) -> float:
    both = np.isfinite(first + second)
    if not both.any():
        return 0.0
    a, b = first[both] - first[both].mean(), second[both] - second[both].mean()
    return float(a @ b / (math.sqrt((a @ a) * (b @ b)) or 1.0))


def _blocks(sample: Array, side: int) -> Array:
    """The sample cut into squares: (pixel of the square, square)."""
    count, rows, columns = len(sample), sample.shape[1] // side, sample.shape[2] // side
    cut = sample[:, : rows * side, : columns * side].reshape(count, rows, side, columns, side)
    return cut.transpose(2, 4, 0, 1, 3).reshape(side * side, -1)


def _cells(sample: Array) -> tuple[Array, Array]:
    """The mean and standard deviation of each cell that is all data."""
    cells = _blocks(sample, CELL_PX)
    cells = cells[:, np.isfinite(cells).all(axis=0)].astype(float)
    return cells.mean(axis=0), cells.std(axis=0, ddof=1)


def _percentiles(values: Array, *shares: float) -> list[float]:
    """Of the finite values; zeros if there are none."""
    ordered = np.sort(values[np.isfinite(values)])
    return [float(ordered[int(share / 100 * (len(ordered) - 1))]) if len(ordered) else 0.0 for share in shares]
