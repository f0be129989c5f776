"""Line segments, as `(n, 2, 2)` arrays: segment, end, then (x, y). A segment has no direction."""

from __future__ import annotations

import math

import numpy as np

from sar2map.solvers.compute import Array, kernel


def midpoints(segments: Array) -> Array:
    return (segments[:, 0] + segments[:, 1]) / 2


def lengths(segments: Array) -> Array:
    return np.hypot(*(segments[:, 1] - segments[:, 0]).T)


def directions(segments: Array) -> Array:
    """Unit vectors from the first end to the second."""
    return (segments[:, 1] - segments[:, 0]) / np.maximum(lengths(segments), 1e-12)[:, None]


def normals(segments: Array) -> Array:
    return directions(segments)[:, ::-1] * [-1.0, 1.0]


def subdivide(segments: Array, longest: float) -> tuple[Array, Array]:
    """Cut each segment into equal pieces no longer than `longest`. Returns the pieces and the parent of each.

    >>> subdivide(np.array([[[0.0, 0.0], [4.0, 0.0]]]), 2.0)[0][:, :, 0]
    array([[0., 2.],
           [2., 4.]])
    """
    counts = np.maximum(np.ceil(lengths(segments) / longest), 1).astype(np.int64)
    return _subdivide(np.ascontiguousarray(segments, float), counts), np.repeat(np.arange(len(segments)), counts)


@kernel
def _subdivide(segments: Array, counts: Array) -> Array:
    pieces = np.empty((counts.sum(), 2, 2))
    at = 0
    for i in range(len(segments)):
        for piece in range(counts[i]):
            for axis in range(2):
                step = (segments[i, 1, axis] - segments[i, 0, axis]) / counts[i]
                pieces[at, 0, axis] = segments[i, 0, axis] + piece * step
                pieces[at, 1, axis] = segments[i, 0, axis] + (piece + 1) * step
            at += 1
    return pieces


def near_pairs(first: Array, second: Array, radius: float, angles: tuple[float, float] = (0.0, math.pi / 2)) -> Array:
    """Index pairs `(k, 2)` of segments within `radius` of each other, at an acute angle in `angles` (radians).

    The pairs are ordered by their first index. The cost is linear in the total length of the segments.
    """
    if not len(first) or not len(second):
        return np.empty((0, 2), np.int64)
    first, second = np.ascontiguousarray(first, float), np.ascontiguousarray(second, float)
    origin = np.array([second[..., 0].min(), second[..., 1].min()])
    extent = np.array([second[..., 0].max(), second[..., 1].max()]) - origin
    cell = float(max(radius, math.sqrt(extent.prod() / len(second)), extent.max() / 2048, 1e-9))
    columns, rows = (extent // cell).astype(int) + 1
    pieces, parents = subdivide(second, cell)
    where = ((midpoints(pieces) - origin) / cell).astype(np.int64)
    cells = np.minimum(where[:, 1], rows - 1) * columns + np.minimum(where[:, 0], columns - 1)
    starts = np.concatenate([[0], np.cumsum(np.bincount(cells, minlength=rows * columns))])
    members = parents[np.argsort(cells, kind="stable")]
    cosines = (math.cos(angles[1]) - 1e-9, math.cos(angles[0]) + 1e-9)
    return _near_pairs(
        first - origin, second - origin, directions(first), directions(second), starts, members, columns, cell,
        float(radius), cosines,
    )  # fmt: skip


@kernel
def _near_pairs(
    first: Array, second: Array, along_first: Array, along_second: Array, starts: Array, members: Array,
    columns: int, cell: float, radius: float, cosines: tuple[float, float],
) -> Array:  # fmt: skip
    rows = (len(starts) - 1) // columns
    margin = radius + cell / 2  # a piece is filed under its midpoint
    seen = np.full(len(second), -1)
    found = [0][:0]
    for i in range(len(first)):
        left = max(int((min(first[i, 0, 0], first[i, 1, 0]) - margin) // cell), 0)
        right = min(int((max(first[i, 0, 0], first[i, 1, 0]) + margin) // cell) + 1, columns)
        top = max(int((min(first[i, 0, 1], first[i, 1, 1]) - margin) // cell), 0)
        bottom = min(int((max(first[i, 0, 1], first[i, 1, 1]) + margin) // cell) + 1, rows)
        if left >= right:
            continue
        for row in range(top, bottom):
            for at in range(starts[row * columns + left], starts[row * columns + right]):
                j = members[at]
                if seen[j] == i:
                    continue
                seen[j] = i
                cosine = abs(along_first[i, 0] * along_second[j, 0] + along_first[i, 1] * along_second[j, 1])
                if cosines[0] <= cosine <= cosines[1] and _within(first, i, second, j, radius):
                    found.append(i)
                    found.append(j)
    return np.array(found).reshape(-1, 2)


@kernel
def squared_distance(segments: Array, i: int, x: float, y: float) -> float:
    """From the point (x, y) to segment `i`."""
    dx, dy = segments[i, 1, 0] - segments[i, 0, 0], segments[i, 1, 1] - segments[i, 0, 1]
    x, y = x - segments[i, 0, 0], y - segments[i, 0, 1]
    along = min(max((x * dx + y * dy) / (dx * dx + dy * dy + 1e-24), 0.0), 1.0)
    return (x - along * dx) ** 2 + (y - along * dy) ** 2


@kernel
def _straddles(first: Array, i: int, second: Array, j: int) -> bool:
    x, y = first[i, 0, 0], first[i, 0, 1]
    dx, dy = first[i, 1, 0] - x, first[i, 1, 1] - y
    one = dx * (second[j, 0, 1] - y) - dy * (second[j, 0, 0] - x)
    return one * (dx * (second[j, 1, 1] - y) - dy * (second[j, 1, 0] - x)) < 0


@kernel
def _within(first: Array, i: int, second: Array, j: int, radius: float) -> bool:
    for end in range(2):
        if squared_distance(second, j, first[i, end, 0], first[i, end, 1]) <= radius * radius:
            return True
        if squared_distance(first, i, second[j, end, 0], second[j, end, 1]) <= radius * radius:
            return True
    return _straddles(first, i, second, j) and _straddles(second, j, first, i)
