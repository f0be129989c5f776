"""A SAR scene as log intensity, read by window.

`Scene.detected["units"]` says what the bands hold once their scale and offset tags are applied, and so how to resample:

- "power": interpolate or average as it is.
- "amplitude": square, resample, take the root.
- "db": raise to power (10 ** (value / 10)), resample, return to decibels.
- "scaled-db": logarithmic with an unknown gain and offset, as in most 8-bit pictures. Resample as it is, or as "db"
  after multiplying by `detected["db_per_unit"]`, which is a nominal figure.
- "complex": complex values, or bands of I and Q. Nearest neighbour only: interpolation would lose the phase.

If `detected["palette"]` is true, values are indices: nearest neighbour only. `detected["bands"]` lists the radar bands,
counted from 1; other bands are not in these units. `detected["fill"]` lists stored values that make an empty border.
"""

import logging
import math
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import rasterio
from rasterio.windows import Window

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.memory.held import Held, hold
from sar2map.pipeline.read.bands import BandChoice, Bands, band_name, candidate_bands, split_choice
from sar2map.pipeline.read.georeferencing import read_georeferencing
from sar2map.pipeline.read.products import find_raster
from sar2map.pipeline.read.radiometry import UNITS, are_iq, detect_channels, power_floor
from sar2map.pipeline.read.raster import Raster, is_named_as_half, name_of
from sar2map.pipeline.read.sample import sample_scene
from sar2map.solvers.compute import Array, parallel_map

log = logging.getLogger(__name__)

MOST_PIXELS = 20_000_000_000  # over forty Sentinel-1 frames
SMALLEST_PX = 64  # a narrower scene holds too few lines to tell a match from chance
CACHE_BYTES = 192 * 2**20  # GDAL's default grows with the machine; this holds a window's strips of a full frame
EXACT_LOOKS = 4  # up to here every pixel is averaged, whatever the cost
MOST_SAMPLES = 2**24  # beyond that, a read picks about this many pixels,
FEWEST_SAMPLES = 3  # but at least this many each way in each look
STRIP_SAMPLES = 2**22  # pixels converted at a time, which bounds memory


@contextmanager
def open_scene(
    scene: Any, band: BandChoice = None, units: str | None = None, again: bool = False, exact: bool = False
) -> Iterator[Scene]:
    """Open a path, or take an array or an open dataset. `band` (numbers or names) and `units` override detection.

    Its form is detected and logged at once, unless it is being opened `again`. An `exact` name is a scene's `path`, and
    no other raster is sought in its place.
    """
    if isinstance(scene, Scene):  # such as the mean of a stack's dates
        yield scene
        return
    if units is not None and str(units).lower() not in UNITS:
        raise InputError(f"There are no units called {units}: give --units one of {', '.join(UNITS)}.")
    choice = split_choice(band)
    part = choice[0] if len(choice) == 1 and isinstance(choice[0], str) else None
    given = scene = hold(scene)
    is_open, is_part = hasattr(scene, "read") and hasattr(scene, "transform"), False
    if not is_open and not isinstance(scene, str | os.PathLike):
        raise InputError(
            f"The scene must be a path, an open rasterio dataset or an array, not a {type(scene).__name__}: "
            "the scene comes first, then the map."
        )
    if not is_open:
        scene, is_part = (os.fspath(scene), False) if exact else find_raster(scene, part)
    cache = {} if "GDAL_CACHEMAX" in os.environ else {"GDAL_CACHEMAX": CACHE_BYTES}
    with rasterio.Env(**cache), closing(Raster(scene)) as raster:
        opened = Scene(raster, [] if is_part else choice, units and units.lower())
        opened.held = given if isinstance(given, Held) else None
        if not again:
            log.info("Scene: %s", str(opened))
        yield opened


class Scene:
    least_looks = 1  # that it is matched at; more where the map is no finer than that, as a DEM's relief is
    held: Held | None = None  # the copy of an array, which `path` names

    def __init__(self, raster: Raster, choice: list[int | str], units: str | None) -> None:
        self.raster, self.path = raster, raster.path
        with raster.borrow() as dataset:
            self.width: int = dataset.width
            self.height: int = dataset.height
            if self.width * self.height > MOST_PIXELS:
                raise InputError(
                    f"The scene is {self.width} x {self.height} pixels, over the limit of {MOST_PIXELS:,}: "
                    "cut it into parts, for example with gdal_retile."
                )
            self.georeferencing, self._placed_by = read_georeferencing(dataset)
            self._asked = candidate_bands(dataset, choice), bool(choice), units

    def __str__(self) -> str:
        units, bands, placed_by = (self.detected[key] for key in ("units", "bands", "georeferencing"))
        used = f"band{'s' if len(bands) > 1 else ''} {', '.join(map(str, bands))}"
        return f"{self.width} x {self.height}, {units} in {used}, georeferencing: {placed_by}"

    @cached_property
    def detected(self) -> dict[str, Any]:
        """A result puts here what it recorded, so that writing the pixels out takes no detection."""
        return self._form.described | {"georeferencing": self._placed_by}

    @property
    def flaw(self) -> str | None:
        """Why the scene cannot be registered to any map: it is empty, constant, too small or half of I and Q."""
        return self._form.flaw

    @cached_property
    def _form(self) -> Form:
        with self.raster.borrow() as dataset:
            return Form(dataset, *self._asked)

    def read(self, box: tuple[int, int, int, int], looks: int = 1) -> Array:
        """Natural-log intensity as float32, with NaN where there are no data, as outside the scene.

        `box` is (left, top, right, bottom). Each output pixel is the mean power of `looks` x `looks` pixels, and is
        NaN unless most of them are valid. The level is arbitrary. Several threads may read at once.
        """
        left, top, right, bottom = map(int, box)
        image = np.full((max(bottom - top, 0) // looks, max(right - left, 0) // looks), np.nan, np.float32)
        first_column, last_column = max(-(left // looks), 0), min((self.width - left) // looks, image.shape[1])
        first_row, last_row = max(-(top // looks), 0), min((self.height - top) // looks, image.shape[0])
        columns, rows = last_column - first_column, last_row - first_row
        if columns <= 0 or rows <= 0:
            return image
        affordable = max(math.isqrt(MOST_SAMPLES // (rows * columns)), FEWEST_SAMPLES)
        samples = looks if looks <= EXACT_LOOKS else min(looks, affordable)
        step, form = max(STRIP_SAMPLES // (columns * samples**2), 1), self._form

        def read_strip(row: int) -> None:
            height = min(step, last_row - row)
            window = Window(left + first_column * looks, top + row * looks, columns * looks, height * looks)
            with self.raster.borrow() as dataset:
                stored, mask = form.bands.read(dataset, window, (height * samples, columns * samples))
            power = multilook(form.power(form.bands.values(stored, mask, form.fill)), samples)
            power += form.floor
            np.log(power, out=image[row : row + height, first_column:last_column])

        parallel_map(read_strip, range(first_row, last_row, step))
        return image


class Form:
    """Which stored values are backscatter, and how they become power."""

    def __init__(self, dataset: Any, indexes: list[int], is_chosen: bool, units: str | None) -> None:
        bands, names = Bands.of(dataset, indexes), [band_name(dataset, index) for index in indexes]
        sample = sample_scene(dataset, bands)
        if units == "complex" and sample.values.dtype.kind != "c" and len(names) < 2:
            raise InputError("--units complex needs a complex band, or two bands of I and Q: choose other units.")
        channels = detect_channels(sample.values, names, sample.whole, units, is_chosen)
        used = [k for channel in channels for k in channel.bands]
        if len(used) < len(names):
            sample = sample_scene(dataset, bands := Bands.of(dataset, [indexes[k] for k in used]))
        self._channels = [replace(each, bands=tuple(map(used.index, each.bands))) for each in channels]
        self.bands, self.fill, self.floor = bands, sample.fill, power_floor(self.power(sample.values))
        may_be_half = not units and channels[0].units != "complex" and is_named_as_half(name_of(dataset))
        self.flaw = _flaw(dataset.width, dataset.height, sample.values, may_be_half)
        self.described = {
            "units": channels[0].units,
            **({"db_per_unit": channels[0].db_per_unit} if channels[0].units == "scaled-db" else {}),
            "bands": bands.indexes,
            "band_names": [names[k] for k in used],
            "palette": bands.greys is not None,
            "fill": list(sample.fill.values) if bands.greys is None else [],
        }

    def power(self, values: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            power = self._channels[0].power(values)
            for channel in self._channels[1:]:
                power += channel.power(values)
        return np.minimum(power, 1e30, out=power)  # so that sums stay finite in float32


def multilook(power: Array, looks: int) -> Array:
    if looks == 1:
        return power
    missing = np.isnan(power)
    if not missing.any():
        return _block_sums(power, looks) / looks**2
    counts = _block_sums((~missing).astype(np.float32), looks)
    power[missing] = 0
    return _block_sums(power, looks) / np.where(2 * counts > looks**2, counts, np.nan)


def _block_sums(image: Array, side: int) -> Array:
    rows = image.reshape(-1, side, image.shape[1]).sum(axis=1)
    return sum((rows[:, k::side] for k in range(1, side)), rows[:, ::side])


def _flaw(width: int, height: int, sample: Array, may_be_half: bool) -> str | None:
    if min(width, height) < SMALLEST_PX:
        return f"The scene is only {width} x {height} pixels: give one of at least {SMALLEST_PX} each way."
    values = [band[np.isfinite(band)] for band in sample]
    if not all(band.size for band in values):
        return "The scene is empty, all nodata or zeros: check the export that made it, or choose another --band."
    if all((band == band[0]).all() for band in values):
        return "The scene has one constant value: check the export that made it, or choose another --band."
    if may_be_half and are_iq(sample[0, 1:], sample[0, :-1]):  # as each patch and the next would be
        return "The scene is only I or only Q: put the other half beside it under a like name, or give --units."
    return None
