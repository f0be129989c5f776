"""Lines spread on a grid as length x exp(2i x heading), so that two sets can be compared by correlation."""

import math
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.segments import lengths


class Lines(NamedTuple):
    """Segments `(n, 2, 2)`, with the weight of each unit of their length and a kind, numbered from 0."""

    segments: Array
    weights: Array
    kinds: Array

    @classmethod
    def plain(cls, segments: Array) -> Lines:
        return cls(np.ascontiguousarray(segments, float), np.ones(len(segments)), np.zeros(len(segments), np.int64))

    def take(self, which: Array) -> Lines:
        return Lines(self.segments[which], self.weights[which], self.kinds[which])


class Headings(NamedTuple):
    values: Array  # (2, rows, columns, kinds): the cosine and sine parts
    origin: Array  # the top-left corner of the first cell
    cell: float


def spread(lines: Lines, linear: Array, origin: Array, shape: tuple[int, int], cell: float) -> Headings:
    """Grid the lines, mapped by `linear`. Crowded cells are damped, so that a town does not outvote everything else."""
    values = np.zeros((3, *shape, int(lines.kinds.max(initial=0)) + 1), np.float32)
    turned = (lines.segments.reshape(-1, 2) @ (linear.T / cell)).reshape(-1, 2, 2)
    _spread(turned, lines.weights, lines.kinds, -origin / cell - 0.5, values)
    return Headings(values[:2] / np.sqrt(1 + values[2]), origin, cell)


def spread_around(lines: Lines, cell: float, margin_cells: int) -> Headings:
    """Grid the lines on their own bounds, plus a margin."""
    low, high = bounds(lines.segments)
    columns, rows = np.ceil((high - low) / cell).astype(int) + 2 * margin_cells
    return spread(lines, np.eye(2), low - margin_cells * cell, (int(rows), int(columns)), cell)


def whiten(field: Headings) -> Headings:
    return field._replace(values=field.values - np.stack([_surround(part) for part in field.values]))


def local_energy(field: Headings) -> Array:
    """The mean square `(rows, columns, kinds)` around each cell: how much it could score by chance."""
    return _surround(field.values[0] ** 2 + field.values[1] ** 2)


def _surround(values: Array) -> Array:
    """The mean over 5 x 5 cells. A field is compared with it, since a common heading alone proves nothing."""
    flat, kinds = values.reshape(len(values), -1), values.shape[2]
    _average(flat, kinds, np.zeros(flat.shape[1] + 4 * kinds, np.float32), means := np.empty_like(flat))
    return means.reshape(values.shape)


@kernel
def _average(values: Array, kinds: int, sums: Array, means: Array) -> None:
    rows, width = values.shape
    left, middle, right, far_right = sums[kinds:], sums[2 * kinds :], sums[3 * kinds :], sums[4 * kinds :]
    for y in range(rows):
        for x in range(width):
            middle[x] = 0
        for row in range(max(y - 2, 0), min(y + 3, rows)):
            for x in range(width):
                middle[x] += values[row, x]
        for x in range(width):
            means[y, x] = (sums[x] + left[x] + middle[x] + right[x] + far_right[x]) * np.float32(1 / 25)


def bounds(segments: Array) -> tuple[Array, Array]:
    xs, ys = segments[..., 0], segments[..., 1]
    return np.array([xs.min(), ys.min()]), np.array([xs.max(), ys.max()])


def samples(segments: Array, cell: float) -> Array:
    """The lines as one sample `(x, y, cosine part, sine part)` for each cell that they cross."""
    low, high = bounds(segments)
    most = int(1.5 * lengths(segments).sum() / cell) + len(segments) + 1
    sums, table = np.zeros((most, 5)), np.full((2 * most + 1, 2), -1)
    sums = sums[: _add_by_cell((segments - low) / cell, int((high[0] - low[0]) / cell) + 1, table, sums)]
    return np.hstack([sums[:, :2] * (cell / sums[:, 4:]) + low, sums[:, 2:4] / np.sqrt(1 + sums[:, 4:])])


@helper
def _pieces(segments: Array, i: int) -> tuple[int, float, float, float, float, float]:
    """Split a segment into steps of less than a cell: their count, vector, length and doubled-angle vector."""
    dx, dy = segments[i, 1, 0] - segments[i, 0, 0], segments[i, 1, 1] - segments[i, 0, 1]
    size = math.sqrt(dx * dx + dy * dy) + 1e-12
    steps = int(1.5 * size) + 1
    return (
        steps,
        dx / steps,
        dy / steps,
        size / steps,
        (dx * dx - dy * dy) / (size * steps),
        2 * dx * dy / (size * steps),
    )


@kernel
def _spread(segments: Array, weights: Array, kinds: Array, shift: Array, values: Array) -> None:
    rows, columns = values.shape[1:3]
    for i in range(len(segments)):
        steps, dx, dy, size, cosine, sine = _pieces(segments, i)
        for step in range(steps):
            x, y = segments[i, 0, 0] + (step + 0.5) * dx + shift[0], segments[i, 0, 1] + (step + 0.5) * dy + shift[1]
            if not (0 <= x < columns - 1 and 0 <= y < rows - 1):
                continue
            left, top, kind = np.uint32(x), np.uint32(y), np.uint32(kinds[i])
            u, v = np.float32(x - left), np.float32(y - top)
            right, bottom = np.uint32(left + 1), np.uint32(top + 1)
            for part in range(3):
                amount = np.float32((cosine, sine, size)[part] * weights[i])
                lower = amount * v
                upper = amount - lower
                values[part, top, left, kind] += upper - upper * u
                values[part, top, right, kind] += upper * u
                values[part, bottom, left, kind] += lower - lower * u
                values[part, bottom, right, kind] += lower * u


@kernel
def _add_by_cell(segments: Array, columns: int, table: Array, sums: Array) -> int:
    """Returns the number of cells. The table is an open-addressed hash of (cell, its row in sums)."""
    count = 0
    for i in range(len(segments)):
        steps, dx, dy, size, cosine, sine = _pieces(segments, i)
        for step in range(steps):
            x, y = segments[i, 0, 0] + (step + 0.5) * dx, segments[i, 0, 1] + (step + 0.5) * dy
            cell = int(y) * columns + int(x)
            slot = (cell * 2654435761) % len(table)
            while table[slot, 0] >= 0 and table[slot, 0] != cell:
                slot = (slot + 1) % len(table)
            if table[slot, 0] < 0:
                table[slot, 0], table[slot, 1], count = cell, count, count + 1
            row = sums[table[slot, 1]]
            row[0], row[1], row[4] = row[0] + size * x, row[1] + size * y, row[4] + size
            row[2], row[3] = row[2] + cosine, row[3] + sine
    return count
