"""A few small patches at full resolution, from which a scene's form is detected."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from rasterio.windows import Window

from sar2map.pipeline.read.bands import Bands
from sar2map.pipeline.read.validity import Fill, detect_fill
from sar2map.solvers.compute import Array

PATCH_PX = 16
NARROW_PX = 4096  # in a raster up to this wide, whole rows cost no more to read than patches of them
GRIDS = (15, 8)  # patches each way in a narrow raster and in a wide one, where each may cost a tile
FEWEST_PATCHES = 24  # with fewer that hold data, the data are sought out
SCOUT_PX = 256  # pixels picked each way in that search


@dataclass(frozen=True, eq=False)
class Sample:
    values: Array  # (band, patch, row, column) physical values, NaN where there are no data
    fill: Fill
    whole: bool  # the values are integers as stored


def sample_scene(dataset: Any, bands: Bands) -> Sample:
    side = min(PATCH_PX, dataset.width, dataset.height)
    room = np.array([dataset.width, dataset.height]) - side
    grid = GRIDS[dataset.width > NARROW_PX]
    shares = np.linspace(0, 1, grid)
    places = np.stack(np.meshgrid(shares, shares), axis=-1).reshape(-1, 2) * room
    stored, masks = _patches(dataset, bands, places, side)
    corners = np.stack(  # each turned so that the scene's corner comes first
        [stored[:, 0], stored[:, grid - 1, :, ::-1], stored[:, -grid, ::-1], stored[:, -1, ::-1, ::-1]], axis=1
    )
    sample = _sample(bands, stored, masks, corners)
    if _varied(sample.values).sum() >= FEWEST_PATCHES:
        return sample
    found = _scout(dataset, bands, sample.fill)
    if not len(found):
        return sample
    more, more_masks = _patches(dataset, bands, np.clip(found - side / 2, 0, room), side)
    return _sample(bands, np.concatenate([stored, more], axis=1), masks + more_masks, corners)


def _patches(dataset: Any, bands: Bands, places: Array, side: int) -> tuple[Array, list[Any]]:
    width = dataset.width if dataset.width <= NARROW_PX else side
    read = cache(lambda x, y: bands.read(dataset, Window(x, y, width, side), (side, width)))
    patches, masks = [], []
    for x, y in places.astype(int).tolist():
        left = x if width == side else 0
        (stored, mask), columns = read(left, y), slice(x - left, x - left + side)
        patches.append(stored[..., columns])
        masks.append(None if mask is None else mask[:, columns])
    return np.stack(patches, axis=1), masks


def _sample(bands: Bands, stored: Array, masks: list[Any], corners: Array) -> Sample:
    fill = detect_fill(stored, corners, bands.nodata[0])
    column = stored.reshape(len(stored), -1, stored.shape[-1])
    values = bands.values(column, np.concatenate(masks) if bands.masked else None, fill).reshape(stored.shape)
    return Sample(values, fill, stored.dtype.kind in "iu" and set(bands.scales) == {1})


def _varied(values: Array) -> Array:
    """Which patches hold anything but one value."""
    steps = np.diff(np.where(np.isfinite(values), values, np.nan))
    return np.asarray((np.abs(steps) > 0).any(axis=(0, 2, 3)))


def _scout(dataset: Any, bands: Bands, fill: Fill) -> Array:
    """Places with data, in a scene that is mostly empty or constant."""
    size = np.array([dataset.width, dataset.height])
    columns, rows = np.minimum(size, SCOUT_PX).tolist()
    values = bands.values(*bands.read(dataset, None, (rows, columns)), fill)
    differs = np.isfinite(values) & (values != values[:, :1, :1])
    found = np.argwhere(differs.any(axis=0))[:, ::-1]
    return (found[:: max(len(found) // GRIDS[1] ** 2, 1)] + 0.5) * size / (columns, rows)
