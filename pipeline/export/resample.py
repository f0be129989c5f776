"""One resampling of a raster, a tile at a time, in a way that suits what its values mean."""

from __future__ import annotations

import math
import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from rasterio.errors import RasterioError
from rasterio.windows import Window

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.export.placement import Mapping, bounding_box, mesh, tiles
from sar2map.pipeline.export.values import Values, common_dtype
from sar2map.pipeline.read.raster import damaged
from sar2map.solvers.compute import Array, kernel, parallel_map

TILE_PX = 512
NODE_SPACING_PX = 32  # at most this many source pixels lie between nodes, where the mapping is evaluated exactly
NODE_ERROR_PX = 0.01  # nodes close up until interpolating between them is this good
MAX_WINDOW_PX = 2048  # a side of the source read at once, which bounds the memory on a much coarser grid
WIDEN_FROM = 1.25  # source pixels to an output pixel; below this, bilinear interpolation skips none of them
DB = math.log(10) / 10


@dataclass(frozen=True)
class Resampler:
    """`to_source` takes output pixels to pixels of the open dataset `source`."""

    source: Any
    to_source: Mapping
    values: Values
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
        coarse = self._nodes(box, max(shape) / 4)
        window, scale = self._window(coarse), _scale(coarse, max(shape) / 4)
        if window is None:
            return values, valid
        if max(shape) > 1 and max(window[2] - window[0], window[3] - window[1]) > MAX_WINDOW_PX:
            for x0, y0, x1, y1 in tiles(shape[::-1], (max(shape) + 1) // 2):
                part = self._tile((left + x0, top + y0, left + x1, top + y1))
                values[:, y0:y1, x0:x1], valid[y0:y1, x0:x1] = part
            return values, valid
        nodes, step = self._close_nodes(box, float(np.clip(NODE_SPACING_PX // scale.max(), 1, 64)))
        radius = np.where(scale < WIDEN_FROM, 1.0, scale)
        if window := self._window(nodes, radius.max()):
            at = _between_nodes(nodes - window[:2], step, *shape)
            for band, (pixels, usable) in enumerate(zip(*self._read(window), strict=True)):
                found, inside = self._sample(band, pixels, usable, at, radius)
                np.copyto(values[band], found, where=inside, casting="unsafe")
                valid |= inside
        return values, valid

    def _close_nodes(self, box: Box, step: float) -> tuple[Array, float]:
        """Linear interpolation misses by an eighth of the second difference, which goes as the step squared."""
        nodes = self._nodes(box, step)
        if step > 1 and np.isnan(nodes).any() and not np.isnan(nodes).all():  # as at the rim of a mosaic's gap
            return self._close_nodes(box, 1.0)
        error_px = sum(np.nan_to_num(np.abs(np.diff(nodes, 2, axis))).max() for axis in range(2)) / 8
        if error_px <= NODE_ERROR_PX or step == 1:
            return nodes, step
        return self._close_nodes(box, max(float(math.floor(step * math.sqrt(NODE_ERROR_PX / error_px))), 1.0))

    def _nodes(self, box: Box, step: float) -> Array:
        """Where output pixels lie in the source, every `step` from the first one's centre to past the last."""
        cols, rows = (box[i] + 0.5 + step * np.arange((box[i + 2] - box[i] - 1) // step + 3) for i in range(2))
        nodes = self.to_source(mesh(cols, rows).reshape(-1, 2))
        return np.where(np.isfinite(nodes), nodes, np.nan).reshape(len(rows), len(cols), 2)

    def _window(self, nodes: Array, radius: float = NODE_SPACING_PX) -> Box | None:
        points = nodes[np.isfinite(nodes).all(axis=2)]
        if not len(points):
            return None
        left, top, right, bottom = bounding_box(points, radius + 1)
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
        return pixels, [(mask > 0) & ~np.isin(band, self.values.gaps) for band, mask in zip(pixels, masks, strict=True)]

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
def _between_nodes(nodes: Array, step: float, height: int, width: int) -> Array:
    at = np.empty((height, width, 2))
    for row in range(height):
        j = int(row / step + 1e-9)
        v = row / step - j
        for col in range(width):
            i = int(col / step + 1e-9)
            u = col / step - i
            for axis in range(2):
                upper = nodes[j, i, axis] * (1 - u) + nodes[j, i + 1, axis] * u
                lower = nodes[j + 1, i, axis] * (1 - u) + nodes[j + 1, i + 1, axis] * u
                at[row, col, axis] = upper * (1 - v) + lower * v
    return at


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
    mean = np.empty(at.shape[:2], values.dtype)
    for row in range(at.shape[0]):
        for col in range(at.shape[1]):
            x, y = at[row, col, 0], at[row, col, 1]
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
