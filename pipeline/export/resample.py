"""One resampling of a raster, a tile at a time, in a way that suits what its values mean."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from rasterio.errors import RasterioError
from rasterio.windows import Window

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.export.placement import tiles
from sar2map.pipeline.export.values import Values, common_dtype
from sar2map.pipeline.nodes import WIDEST_STEP, Mapping, between_nodes, close_nodes, nodes_of, span
from sar2map.pipeline.read.raster import damaged
from sar2map.pipeline.terrain.heights import bilinear
from sar2map.solvers.compute import Array, kernel, parallel_map

TILE_PX = 512
NODE_SPACING_PX = 32  # at most this many source pixels lie between nodes, where the mapping is evaluated exactly
COARSE_NODES = 8  # each way, that find what a tile needs of the source
MAX_WINDOW_PX = 2048  # a side of the source read at once, which bounds the memory on a much coarser grid
WIDEN_FROM = 1.25  # source pixels to an output pixel; below this, bilinear interpolation skips none of them
DB = math.log(10) / 10


@dataclass(frozen=True)
class Resampler:
    """`to_source` takes output pixels to pixels of the open dataset `source`."""

    source: Any
    to_source: Mapping
    values: Values
    densely: Callable[[Box], Array] | None = None  # the same for all of a box, where nodes would not do
    lock: threading.Lock = field(default_factory=threading.Lock)  # GDAL's datasets serve one thread at a time

    def write(self, target: Any) -> None:
        def write_tile(box: Box) -> None:
            values, valid = self._tile(box)
            window = Window.from_slices(box[1::2], box[::2])
            with self.lock:
                target.write(values, window=window)
                if self.values.nodata is None:
                    target.write_mask(valid, window=window)

        boxes = tiles((target.width, target.height), TILE_PX)
        # In the order of the source's rows, a file in strips is decoded once however the grid is turned.
        rows = self.to_source(np.reshape(boxes, (-1, 2, 2)).mean(axis=1))[:, 1]
        parallel_map(write_tile, [boxes[i] for i in np.argsort(rows, kind="stable")])

    def _tile(self, box: Box) -> tuple[Array, Array]:
        left, top, right, bottom = box
        shape = (bottom - top, right - left)
        values = np.full((len(self.values.laws), *shape), self.values.nodata or 0, common_dtype(self.source))
        valid = np.zeros(shape, bool)
        coarse = nodes_of(self.to_source, box, spacing := max(shape) / COARSE_NODES)
        scale = _scale(coarse, spacing)
        window = self._window(coarse, NODE_SPACING_PX + (spacing * scale.max() if self.densely else 0))
        if window is None:
            return values, valid
        if max(shape) > 1 and max(window[2] - window[0], window[3] - window[1]) > MAX_WINDOW_PX:
            for x0, y0, x1, y1 in tiles(shape[::-1], (max(shape) + 1) // 2):
                part = self._tile((left + x0, top + y0, left + x1, top + y1))
                values[:, y0:y1, x0:x1], valid[y0:y1, x0:x1] = part
            return values, valid
        step = float(np.clip(NODE_SPACING_PX // scale.max(), 1, WIDEST_STEP))
        at = self.densely(box) if self.densely else between_nodes(*close_nodes(self.to_source, box, step), *shape)
        radius = np.where(scale < WIDEN_FROM, 1.0, scale)
        if window := self._window(at, radius.max()):
            at.view(complex)[:] -= complex(*window[:2])  # five times as quick as by pairs
            for band, (pixels, usable) in enumerate(zip(*self._read(window), strict=True)):
                found, inside = self._sample(band, pixels, usable, at, radius)
                np.copyto(values[band], found, where=inside, casting="unsafe")
                valid |= inside
        return values, valid

    def _window(self, points: Array, radius: float) -> Box | None:
        left, top, right, bottom = span(points, radius + 1) or (0, 0, 0, 0)
        box = max(left, 0), max(top, 0), min(right, self.source.width), min(bottom, self.source.height)
        return box if box[0] < box[2] and box[1] < box[3] else None

    def _read(self, box: Box) -> tuple[list[Array], list[Array]]:
        window = Window.from_slices(box[1::2], box[::2])
        try:
            with self.lock:
                pixels = [self.source.read(band, window=window) for band in self.source.indexes]
                masks = [self.source.read_masks(band, window=window) for band in self.source.indexes]
        except RasterioError as error:
            raise damaged(self.source, error) from None
        usable = [mask > 0 for mask in masks]
        for band, each in zip(pixels, usable, strict=True):
            for gap in self.values.gaps:
                each &= band != gap
        return pixels, usable

    def _sample(self, band: int, pixels: Array, usable: Array, at: Array, radius: Array) -> tuple[Array, Array]:
        law, gain, offset = self.values.laws[band], self.source.scales[band], self.source.offsets[band]
        if law == "classes":
            nearest = _nearest(usable, at)
            return pixels.ravel()[nearest], nearest >= 0
        with np.errstate(all="ignore"):
            power = _to_power(pixels.astype(np.result_type(pixels, np.float32)) * gain + offset, law)
            mean = _tent_mean(np.where(usable & np.isfinite(power), power, np.nan), at, radius[0], radius[1])
            found = (_from_power(mean, law) - offset) / gain
        inside = ~np.isnan(found)
        if pixels.dtype.kind != "f":
            found = np.rint(found)
        if (clash := found == self.values.nodata).any():  # a mean must not be taken for a gap
            found[clash] = pixels.ravel()[_nearest(usable, at)[clash]]
        return found, inside


def _scale(nodes: Array, step: float) -> Array:
    """How many source columns, and rows, an output pixel spans."""
    spans = np.hypot(np.diff(nodes, axis=0)[:, :-1], np.diff(nodes, axis=1)[:-1]).reshape(-1, 2) / step
    spans = spans[np.isfinite(spans).all(axis=1)]
    return np.median(spans, axis=0) if len(spans) else np.ones(2)


def _to_power(values: Array, law: str) -> Array:
    return values * values if law == "amplitude" else np.exp(values * DB) if law == "db" else values


def _from_power(power: Array, law: str) -> Array:
    return np.sqrt(power) if law == "amplitude" else np.log(power) / DB if law == "db" else power


@kernel
def _nearest(usable: Array, at: Array) -> Array:
    """The flat index of the pixel under each position, or -1."""
    height, width = usable.shape
    index = np.empty(at.shape[:2], np.int64)
    for row in range(at.shape[0]):
        for col in range(at.shape[1]):
            x, y = at[row, col, 0], at[row, col, 1]
            found = 0 <= x < width and 0 <= y < height and usable[int(y), int(x)]
            index[row, col] = int(y) * width + int(x) if found else -1
    return index


@kernel
def _tent_mean(values: Array, at: Array, radius_x: float, radius_y: float) -> Array:
    """Bilinear interpolation when the radii are 1. Gaps (NaN) take no part, and neither grow nor shrink."""
    height, width = values.shape
    mean, is_narrow = np.empty(at.shape[:2], values.dtype), radius_x == radius_y == 1
    for row in range(at.shape[0]):
        for col in range(at.shape[1]):
            x, y = at[row, col, 0], at[row, col, 1]
            if is_narrow and 1 < x < width - 1 and 1 < y < height - 1:  # three times as quick, away from gaps
                mean[row, col] = bilinear(values, x, y)
                if not math.isnan(mean[row, col]):
                    continue
            if not (0 <= x < width and 0 <= y < height) or math.isnan(values[int(y), int(x)]):
                mean[row, col] = math.nan
                continue
            total = weights = 0.0
            for j in range(max(int(y + 0.5 - radius_y), 0), min(int(y + 0.5 + radius_y), height)):
                down = radius_y - abs(j + 0.5 - y)
                for i in range(max(int(x + 0.5 - radius_x), 0), min(int(x + 0.5 + radius_x), width)):
                    if not math.isnan(values[j, i]):
                        weight = down * (radius_x - abs(i + 0.5 - x))
                        total += weight * values[j, i]
                        weights += weight
            mean[row, col] = total / weights
    return mean
