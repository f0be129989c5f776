"""Line segments, as `(n, 2, 2)` arrays: segment, end, then (x, y). A segment has no direction."""

import math

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.graph import Lists


def midpoints(segments: Array) -> Array:
    return (segments[:, 0] + segments[:, 1]) / 2


def lengths(segments: Array) -> Array:
    dx, dy = segments[:, 1, 0] - segments[:, 0, 0], segments[:, 1, 1] - segments[:, 0, 1]
    return np.sqrt(dx * dx + dy * dy)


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
    _subdivide(np.ascontiguousarray(segments, float), counts, pieces := np.empty((counts.sum(), 2, 2)))
    return pieces, np.repeat(np.arange(len(segments)), counts)


@kernel
def _subdivide(segments: Array, counts: Array, pieces: Array) -> None:
    at = 0
    for i in range(len(segments)):
        for piece in range(counts[i]):
            for axis in range(2):
                step = (segments[i, 1, axis] - segments[i, 0, axis]) / counts[i]
                pieces[at, 0, axis] = segments[i, 0, axis] + piece * step
                pieces[at, 1, axis] = segments[i, 0, axis] + (piece + 1) * step
            at += 1


def near_pairs(
    first: Array, second: Array, radius: float, angles: tuple[float, float | Array] = (0.0, math.pi / 2)
) -> Array:
    """Index pairs `(k, 2)` of segments within `radius` of each other, at an acute angle in `angles` (radians).

    The largest angle may be given for each of `first`. The pairs are ordered by their first index.
    The cost is linear in the total length of the segments.
    """
    if not len(first) or not len(second):
        return np.empty((0, 2), np.int64)
    origin = np.array([second[..., 0].min(), second[..., 1].min()])
    first, second = np.ascontiguousarray(first - origin), np.ascontiguousarray(second - origin)
    extent = np.array([second[..., 0].max(), second[..., 1].max()])
    cell = float(max(radius / 2, math.sqrt(extent.prod() / len(second)), extent.max() / 2048, 1e-9))
    columns, rows = (extent // cell).astype(int) + 1
    pieces, parents = subdivide(second, cell)
    x, y = np.minimum((midpoints(pieces) / cell).astype(np.int64), [columns - 1, rows - 1]).T
    starts, members = Lists.from_pairs(y * columns + x, parents, rows * columns)
    cosines = np.cos(np.broadcast_to(angles[1], len(first))) - 1e-9, math.cos(angles[0]) + 1e-9
    along, members_along = directions(first), directions(second)[members]
    grid = starts, members, int(columns), cell, float(radius)
    seen, aligned = np.full(len(second), -1), np.empty(len(members) + 1, np.int64)
    parts, done = [], 0
    while done < len(first):
        found = np.empty((len(members) + 8 * len(first), 2), np.int64)
        done, count = _near_pairs(first, done, second, along, members_along, *grid, *cosines, seen, aligned, found)
        parts.append(found[:count])
    return np.concatenate(parts)


@kernel
def _near_pairs(
    first: Array, done: int, second: Array, along: Array, members_along: Array, starts: Array, members: Array,
    columns: int, cell: float, radius: float, least_cosines: Array, most_cosine: float, seen: Array, aligned: Array,
    found: Array,
) -> tuple[int, int]:  # fmt: skip
    """Go on until `found` is full. Returns how many of `first` are done, and how many pairs it holds."""
    rows, count = (len(starts) - 1) // columns, 0
    margin = radius + cell / 2  # a piece is filed under its midpoint
    for i in range(done, len(first)):
        ax, ay, bx, by = first[i, 0, 0], first[i, 0, 1], first[i, 1, 0], first[i, 1, 1]
        left, right = max(int((min(ax, bx) - margin) / cell), 0), min(int((max(ax, bx) + margin) / cell + 1), columns)
        top, bottom = max(int((min(ay, by) - margin) / cell), 0), min(int((max(ay, by) + margin) / cell + 1), rows)
        tried = 0
        for row in range(top, bottom if left < right else top):
            for at in range(starts[row * columns + left], starts[row * columns + right]):
                cosine = abs(along[i, 0] * members_along[at, 0] + along[i, 1] * members_along[at, 1])
                aligned[tried] = members[at]
                tried += (cosine >= least_cosines[i]) & (cosine <= most_cosine)  # without a branch to mispredict
        if count + tried > len(found):
            return i, count
        for at in range(tried):
            j = aligned[at]
            cx, cy, dx, dy = second[j, 0, 0], second[j, 0, 1], second[j, 1, 0], second[j, 1, 1]
            least = min(_squared_gap(ax, ay, bx, by, cx, cy), _squared_gap(ax, ay, bx, by, dx, dy))
            least = min(least, min(_squared_gap(cx, cy, dx, dy, ax, ay), _squared_gap(cx, cy, dx, dy, bx, by)))
            one = ((bx - ax) * (cy - ay) - (by - ay) * (cx - ax)) * ((bx - ax) * (dy - ay) - (by - ay) * (dx - ax))
            other = ((dx - cx) * (ay - cy) - (dy - cy) * (ax - cx)) * ((dx - cx) * (by - cy) - (dy - cy) * (bx - cx))
            found[count, 0], found[count, 1] = i, j
            count += (seen[j] != i) & ((least <= radius * radius) | ((one < 0) & (other < 0)))
            seen[j] = i
    return len(first), count


@helper
def _squared_gap(ax: float, ay: float, bx: float, by: float, x: float, y: float) -> float:
    """From the point (x, y) to the segment from a to b."""
    dx, dy, x, y = bx - ax, by - ay, x - ax, y - ay
    along = min(max((x * dx + y * dy) / (dx * dx + dy * dy + 1e-24), 0.0), 1.0)
    return (x - along * dx) ** 2 + (y - along * dy) ** 2
