"""Vote on the lean and the shift together, by laying the map's lines on the scene's response.

A change of lean moves all the points of one height alike. So the map is projected for a few leans only, which sets
the headings of its lines and what is foreshortened. Each band of heights is then correlated with the scene once, and
the bands are added up with the offsets that every lean nearby would give them.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sar2map.pipeline.extract import View
from sar2map.pipeline.nodes import mesh
from sar2map.pipeline.response import responses
from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.segments import lengths, midpoints

HEADINGS = 8  # in half a turn
SURROUND = 5  # cells: a common heading alone proves nothing, so a cell counts by how it differs from so many around it
LEAST_STRETCH = 0.3  # ground that is foreshortened more shows no lines
LEAN_STEP = 0.4  # between projections; half of it turns a line on a steep slope by a few degrees
PIECES = (4000, 16000)  # the first so many on the view stand for all: the former for each megapixel, up to the latter
MOST_BANDS = 24  # of heights; with more relief the cells would have to be larger,
MOST_FINE = 17  # and likewise with more leans than this between two projections


class Scan(NamedTuple):
    """How finely and how far one vote looks, in multilooked pixels."""

    cell_px: int
    reach_px: float


class RaisedPieces(NamedTuple):
    """Of the map, in a view's level pixels, multilooked."""

    segments: Array
    rises: Array  # (n, 2) of their ends above the reference, in metres
    slopes: Array  # (n, 2) metres of height to a pixel

    def take(self, which: Array) -> RaisedPieces:
        return RaisedPieces(*(column[which] for column in self))

    def projected(self, lean_px: Array) -> tuple[Array, Array]:
        """Those that can be seen, and their indices."""
        seen = np.flatnonzero(1 + self.slopes @ lean_px > LEAST_STRETCH)
        return self.segments[seen] + self.rises[seen, :, None] * lean_px, seen


class Peak(NamedTuple):
    score: float  # in deviations of chance
    lean_px: Array  # for a metre of height
    shift_px: Array  # from the map to the scene
    kinds: Array  # how much each kind of line backs it


@dataclass(frozen=True, eq=False)
class Ballot:
    planes: Array  # (kinds, HEADINGS, rows, columns) the response to a line of each heading, with a margin of zeros
    origin: Array
    cell_px: int
    reach: int  # of the shift, in cells
    margin: int  # and of the offsets between the bands
    count: int  # of the pieces that vote

    @classmethod
    def of(cls, view: View, scan: Scan, spread_px: float) -> Ballot:
        """`spread_px` is the most that a lean between two projections moves a piece."""
        cell_px, reach_px = scan
        reach, margin = math.ceil(reach_px / cell_px), math.ceil(spread_px / cell_px)
        rows, columns = (count // cell_px for count in view.valid.shape)
        fine = responses(view.channels)[..., : rows * cell_px, : columns * cell_px]
        pooled = fine.reshape(*fine.shape[:2], rows, cell_px, columns, cell_px).sum(axis=3).sum(axis=4)
        pooled -= ndimage.uniform_filter(pooled, (1, 1, SURROUND, SURROUND))
        energy = ndimage.uniform_filter((pooled**2).sum(axis=1, keepdims=True), (1, 1, 3 * SURROUND, 3 * SURROUND))
        pooled /= np.sqrt(energy + energy.mean(axis=(2, 3), keepdims=True) + 1e-12)
        doubled = 2 * np.pi * np.arange(HEADINGS) / HEADINGS
        planes = np.einsum("ph,kpyx->khyx", -np.array([np.cos(doubled), np.sin(doubled)], np.float32), pooled)
        count = int(np.clip(PIECES[0] * view.valid.sum() / 1e6, *PIECES))
        pad = 2 * (reach + margin) + 1
        planes = np.pad(planes, ((0, 0), (0, 0), (pad, pad), (pad, pad)))
        return cls(planes, np.divide(view.box[:2], view.looks) - pad * cell_px, cell_px, reach, margin, count)

    def peak(self, pieces: RaisedPieces, lean_px: Array, others_px: Array) -> Peak:
        """The best of the leans that differ from `lean_px` by `others_px`."""
        segments, seen = pieces.projected(lean_px)
        cells = ((midpoints(segments) - self.origin) // self.cell_px).astype(np.int64)
        rim = self.reach + 2 * self.margin + 1
        near = np.flatnonzero(((cells >= rim) & (cells < np.subtract(self.planes.shape[:1:-1], rim))).all(axis=1))
        segments, seen, cells = (each[near[: self.count]] for each in (segments, seen, cells))
        rises, most_px = pieces.rises[seen].mean(axis=1), float(np.abs(others_px).max())
        band_m = max(self.cell_px / (most_px + 1e-12), 2 * np.abs(pieces.rises).max() / MOST_BANDS)
        heights, bands = np.unique(np.rint(rises / band_m), return_inverse=True)
        dx, dy = (segments[:, 1] - segments[:, 0]).T
        headings = np.rint(np.arctan2(dy, dx) / np.pi * HEADINGS).astype(np.int64) % HEADINGS
        order = np.lexsort((cells[:, 1], headings, bands))
        table = np.column_stack([bands, headings, cells])[order]
        sums = _correlate(
            self.planes, table, lengths(segments)[order].astype(np.float32), len(heights), self.reach + self.margin
        )
        offsets = np.rint(others_px[:, None] * (band_m * heights[:, None]) / self.cell_px).astype(np.int64)
        score, other, x, y, *kinds = _best(
            sums, offsets.clip(-self.margin, self.margin) + self.margin, 2 * self.reach + 1
        )
        shift_px = (np.array([x, y]) - self.reach) * self.cell_px
        return Peak(score, lean_px + others_px[int(other)], shift_px, np.array(kinds))


def fine_steps(rise_m: float, to_px: Array, cell_px: int) -> Array:
    """The leans between two projections, in pixels, so close that none is far from moving a usual rise by one cell."""
    count = min(math.ceil(LEAN_STEP * rise_m * np.linalg.norm(to_px, 2) / cell_px), MOST_FINE) | 1
    steps = (np.arange(count) - count // 2) * LEAN_STEP / count
    return mesh(steps, steps).reshape(-1, 2) @ to_px.T


@kernel
def _correlate(planes: Array, table: Array, weights: Array, bands: int, reach: int) -> Array:
    side = 2 * reach + 1
    sums = np.zeros((len(planes), bands, side, side), np.float32)
    for kind in range(len(planes)):
        for n in range(len(table)):
            left, top = table[n, 2] - reach, table[n, 3] - reach
            if 0 <= left <= planes.shape[3] - side and 0 <= top <= planes.shape[2] - side:
                plane, total, weight = planes[kind, table[n, 1]], sums[kind, table[n, 0]], weights[n]
                for y in range(side):
                    source, target = plane[top + y, left : left + side], total[y]
                    for x in range(side):
                        target[x] += weight * source[x]
    return sums


@kernel
def _best(sums: Array, offsets: Array, side: int) -> Array:
    """The score, the lean's index, the shift, and each kind's score. The kinds that agree add up in quadrature."""
    kinds, width = len(sums), sums.shape[3]
    flat, length = sums.reshape(kinds, sums.shape[1], width * width), (side - 1) * width + side
    totals, scores = np.empty((kinds, length), np.float32), np.empty(length, np.float32)
    scales, best = np.empty(kinds, np.float32), np.zeros(4 + kinds)
    for kind in range(kinds):
        scales[kind] = 1 / (sums[kind].sum(axis=0).std() + 1e-12)
    for other in range(len(offsets)):
        totals[:], scores[:] = 0, 0
        for kind in range(kinds):
            total, scale = totals[kind], scales[kind]
            for band in range(sums.shape[1]):
                source = flat[kind, band, offsets[other, band, 1] * width + offsets[other, band, 0] :]
                for at in range(length):
                    total[at] += source[at]
            for at in range(length):
                scores[at] += max(total[at] * scale, np.float32(0)) ** 2
        for y in range(side):
            for x in range(side):
                if scores[y * width + x] > best[0]:
                    best[0], best[1], best[2], best[3] = scores[y * width + x], other, x, y
                    best[4:] = np.maximum(totals[:, y * width + x] * scales, 0)
    best[0] = math.sqrt(best[0])
    return best
