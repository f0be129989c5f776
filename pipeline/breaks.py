"""Straight breaks in an image, as the seam of a mosaic leaves.

A radar blurs the ground's own edges over a few pixels. A seam is sharp: all along it, one pixel has nothing to do with
the next. Feathered seams, and those in speckle that is already independent from pixel to pixel, do not show.
"""

from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, kernel

MOST_COLUMNS = 400  # that are sampled along a line
SHARP = 6.0  # deviations of the lines of that direction: chance has a million lines to choose from
STANDS_OUT = 1.3  # times the sharpest lines that are no seams: resampling by nearest pixel leaves many slight breaks
MOST_BREAKS = 3
SLIVER = 0.03  # of the data: a break that cuts off less is the rim of a fill
APART_PX = 12  # lines nearer to each other than this are one
COUNTED = 8  # one column in so many tells how much of a line has data
_LEVELS = 60  # a sum over the columns must fit in 16 bits


class Break(NamedTuple):
    """The line `point @ normal = offset`."""

    normal: Array
    offset: float
    sharpness: float


def find_breaks(image: Array) -> list[Break]:
    found = _gentle_lines(image) + [each._replace(normal=each.normal[::-1]) for each in _gentle_lines(image.T)]
    found.sort(key=lambda each: -each.sharpness)
    least = max([SHARP, *(STANDS_OUT * each.sharpness for each in found[MOST_BREAKS : MOST_BREAKS + 1])])
    points = APART_PX * np.argwhere(np.isfinite(image[::APART_PX, ::APART_PX]))[:, ::-1]
    sharp = [each for each in found[:MOST_BREAKS] if each.sharpness > least]
    return [each for each in sharp if SLIVER < (points @ each.normal > each.offset).mean() < 1 - SLIVER]


def _gentle_lines(image: Array) -> list[Break]:
    """The sharpest few within 45 degrees of the rows. Each crosses a column once, between two of its pixels."""
    rows, columns = image.shape
    if min(rows, columns) < 2 * APART_PX:
        return []
    stride, half = -(-columns // MOST_COLUMNS), columns // 2
    steps = np.abs(np.diff(image[:, ::stride].T, axis=1))
    here, around = steps[:, 2:-2], (steps[:, :-4] + steps[:, 4:]) / 2
    sharp = (here - around) / (here + around + 1e-9)
    seen = np.isfinite(sharp) & (around > 0)
    if not seen.any():
        return []
    levels = _LEVELS * np.where(seen, sharp - sharp[seen].mean(), 0)
    across = (np.arange(0, columns, stride) + 0.5 - columns / 2) / half
    starts = half - np.round(np.arange(-half, half + 1)[:, None] * across).astype(int).clip(-half, half)
    counts = _along_lines(seen[COUNTED // 2 :: COUNTED], starts[:, COUNTED // 2 :: COUNTED], half)
    scores = _along_lines(levels, starts, half) / np.sqrt(np.float32(COUNTED) * counts + APART_PX)
    scores /= np.sqrt(np.einsum("ij,ij->i", scores, scores) / np.count_nonzero(scores, axis=1).clip(1) + 1e-9)[:, None]
    found = []
    for _ in range(MOST_BREAKS + 1):
        rise, row = np.unravel_index(scores.argmax(), scores.shape)
        normal = np.array([(half - rise) / half, 1.0])
        size = float(np.linalg.norm(normal))
        found.append(Break(normal / size, float(normal @ [columns / 2, row - half + 3]) / size, scores[rise, row]))
        for other in range(max(rise - half // 4, 0), min(rise + half // 4, 2 * half + 1)):  # and those that cross it
            reach = APART_PX + abs(other - rise)
            scores[other, max(row - reach, 0) : row + reach] = 0
    return found


def _along_lines(columns: Array, starts: Array, half: int) -> Array:
    """The sum along each line, by its rise at the rim and its middle's row. `starts` is how each rise shears them."""
    sums = np.zeros((len(starts), columns.shape[1] + 2 * half), np.int16)
    _add_sheared(np.ascontiguousarray(columns, np.int16), np.ascontiguousarray(starts), sums)
    return sums


@kernel
def _add_sheared(columns: Array, starts: Array, sums: Array) -> None:
    for rise in range(len(starts)):
        for x in range(len(columns)):
            total, column = sums[rise, starts[rise, x] :], columns[x]
            for y in range(len(column)):
                total[y] += column[y]
