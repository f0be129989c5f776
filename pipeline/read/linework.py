"""From a map's edges to the few straight lines that a scene could show: clip, dissolve, simplify.

Edges are `(n, 2, 2)` arrays in order along their paths. Each step also returns the input edge of each output.
"""

import math

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel

MOST_COVERS = 256  # earlier edges that are heeded along one edge


def clip(edges: Array, bounds: tuple[float, float, float, float]) -> tuple[Array, Array]:
    """The parts within (least x, least y, greatest x, greatest y). Edges are cut, so none appears along the bounds."""
    parts, parents = np.empty(edges.shape), np.empty(len(edges), np.int64)
    count = _clip(np.ascontiguousarray(edges, float), np.array(bounds, float), parts, parents)
    return parts[:count], parents[:count]


def dissolve(edges: Array, within: float) -> tuple[Array, Array]:
    """The parts that no earlier edge runs along, `within` a distance. The two need not share any vertex.

    Edges should be short, since each is filed in every cell of a grid that its bounds touch. Where many
    cross in a cell, they are filed by heading too, so that the work grows with the edges and not with their crossings.
    """
    if not len(edges):
        return edges, np.empty(0, np.int64)
    xs, ys = edges[..., 0], edges[..., 1]
    origin = np.array([xs.min(), ys.min()]) - 2 * within
    extent = np.array([xs.max(), ys.max()]) + 2 * within - origin
    usual = float(np.abs(xs[:, 1] - xs[:, 0]).mean() + np.abs(ys[:, 1] - ys[:, 0]).mean())
    cell = max(math.sqrt(extent.prod() / len(edges)), usual, extent.max() / len(edges), 4 * within)
    columns, rows = (extent // cell).astype(int) + 1
    headings = max(round(len(edges) / (columns * rows)), 1)
    heads = np.full((rows, columns, headings if headings > 3 else 1), -1)  # of a linked list of the edges kept so far
    reached = (np.abs(edges[:, 1] - edges[:, 0]) + 2 * within) / cell + 2  # at most so many cells each way
    links = np.empty((int(reached[:, 0] @ reached[:, 1]) + 1, 2), np.int64)  # an edge, and the next entry
    # An end of one edge opens at most one gap in another, so the parts are at most twice as many as the edges.
    parts, parents = np.empty((2 * len(edges), 2, 2)), np.empty(2 * len(edges), np.int64)
    count = _dissolve(edges, origin, cell, float(within), heads, links, np.empty((MOST_COVERS, 2)), parts, parents)
    return parts[:count], parents[:count]


def simplify(edges: Array, paths: Array, tolerance: float) -> tuple[Array, Array]:
    """Douglas-Peucker on each run of edges that join up and belong to one path."""
    breaks = np.ones(len(edges) + 1, bool)
    gaps = np.abs(edges[1:, 0, 0] - edges[:-1, 1, 0]) + np.abs(edges[1:, 0, 1] - edges[:-1, 1, 1])
    breaks[1:-1] = (paths[1:] != paths[:-1]) | (gaps > 1e-5)
    _douglas_peucker(edges, breaks, float(tolerance), np.empty(len(breaks), np.int64), is_cut := breaks.copy())
    cuts = np.flatnonzero(is_cut)
    lines = np.stack([edges[cuts[:-1], 0], edges[cuts[1:] - 1, 1]], axis=1)
    real = np.hypot(*(lines[:, 1] - lines[:, 0]).T) > 1e-5
    return lines[real], cuts[:-1][real]


@helper
def _put(parts: Array, count: int, edges: Array, i: int, start: float, end: float) -> None:
    for axis in range(2):
        step = edges[i, 1, axis] - edges[i, 0, axis]
        parts[count, 0, axis] = edges[i, 0, axis] + start * step
        parts[count, 1, axis] = edges[i, 1, axis] - (1 - end) * step


@kernel
def _clip(edges: Array, bounds: Array, parts: Array, parents: Array) -> int:
    count = 0
    for i in range(len(edges)):
        start, end = 0.0, 1.0
        for axis in range(2):
            first, last, low, high = edges[i, 0, axis], edges[i, 1, axis], bounds[axis], bounds[axis + 2]
            if not abs(first + last) < np.inf or max(first, last) < low or min(first, last) > high:
                end = -1.0
            elif min(first, last) < low or max(first, last) > high:
                one, other = (low - first) / (last - first), (high - first) / (last - first)
                start, end = max(start, min(one, other)), min(end, max(one, other))
        if start < end:
            _put(parts, count, edges, i, start, end)
            parents[count] = i
            count += 1
    return count


@helper
def _cells(edges: Array, i: int, axis: int, origin: Array, cell: float, margin: float) -> range:
    first, last = edges[i, 0, axis] - origin[axis], edges[i, 1, axis] - origin[axis]
    return range(int((min(first, last) - margin) / cell), int((max(first, last) + margin) / cell) + 1)


@kernel
def _dissolve(
    edges: Array, origin: Array, cell: float, within: float, heads: Array, links: Array, covered: Array, parts: Array,
    parents: Array,
) -> int:  # fmt: skip
    count, entries, headings = 0, 0, heads.shape[2]
    for i in range(len(edges)):
        x, y = edges[i, 0, 0], edges[i, 0, 1]
        length = math.sqrt((edges[i, 1, 0] - x) ** 2 + (edges[i, 1, 1] - y) ** 2)
        if length == 0:
            continue
        ux, uy, found = (edges[i, 1, 0] - x) / length, (edges[i, 1, 1] - y) / length, 0
        heading = int((math.atan2(uy, ux) / math.pi + 1) * headings) % headings if headings > 1 else 0
        for row in _cells(edges, i, 1, origin, cell, 0.0):
            for column in _cells(edges, i, 0, origin, cell, 0.0):
                for turn in range(min(headings, 3)):  # its own heading, and the two beside it
                    entry = heads[row, column, (heading + turn - 1) % headings]
                    while entry >= 0 and found < len(covered):
                        start, end = _shared(edges, links[entry, 0], x, y, ux, uy, length, within)
                        if start < end:
                            covered[found, 0], covered[found, 1] = start, end
                            found += 1
                        entry = links[entry, 1]
        before, start = count, 0.0
        while start < length and count < len(parts):
            start, end = _next_gap(covered, found, start, length)
            if end - start > (within if found else 0.0):
                _put(parts, count, edges, i, start / length, end / length)
                parents[count] = i
                count += 1
            start = end
        if count > before:
            for row in _cells(edges, i, 1, origin, cell, within):
                for column in _cells(edges, i, 0, origin, cell, within):
                    links[entries, 0], links[entries, 1] = i, heads[row, column, heading]
                    heads[row, column, heading] = entries
                    entries += 1
    return count


@helper
def _shared(
    edges: Array, j: int, x: float, y: float, ux: float, uy: float, length: float, within: float
) -> tuple[float, float]:
    """The stretch that edge `j` shares with the edge from (x, y) in the direction (ux, uy); empty if none."""
    x0, y0, x1, y1 = edges[j, 0, 0] - x, edges[j, 0, 1] - y, edges[j, 1, 0] - x, edges[j, 1, 1] - y
    along0, along1, aside0, aside1 = x0 * ux + y0 * uy, x1 * ux + y1 * uy, y0 * ux - x0 * uy, y1 * ux - x1 * uy
    start, end = max(min(along0, along1), 0.0), min(max(along0, along1), length)
    if end - start < 1e-6 or abs(aside1 - aside0) > 0.2 * abs(along1 - along0):  # it only touches, or it crosses
        return 0.0, 0.0
    slope = (aside1 - aside0) / (along1 - along0)
    apart = max(abs(aside0 + slope * (start - along0)), abs(aside0 + slope * (end - along0)))
    return (start, end) if apart <= within else (0.0, 0.0)


@helper
def _next_gap(covered: Array, count: int, start: float, length: float) -> tuple[float, float]:
    """The first stretch from `start` on that lies in none of the covered ones."""
    end, k = length, 0
    while k < count:
        if covered[k, 0] <= start < covered[k, 1]:
            start, end, k = covered[k, 1], length, 0
            continue
        if covered[k, 0] > start:
            end = min(end, covered[k, 0])
        k += 1
    return start, end


@helper
def _farthest(edges: Array, first: int, stop: int, tolerance: float) -> int:
    """The edge whose start lies farthest from the chord of edges[first:stop]; -1 if all are within the tolerance."""
    x, y = edges[first, 0, 0], edges[first, 0, 1]
    dx, dy = edges[stop - 1, 1, 0] - x, edges[stop - 1, 1, 1] - y
    inverse, farthest, most = 1 / (dx * dx + dy * dy + 1e-24), -1, tolerance * tolerance
    for i in range(first + 1, stop):
        px, py = edges[i, 0, 0] - x, edges[i, 0, 1] - y
        along = min(max((px * dx + py * dy) * inverse, 0.0), 1.0)
        squared = (px - along * dx) ** 2 + (py - along * dy) ** 2
        if squared > most:
            farthest, most = i, squared
    return farthest


@kernel
def _douglas_peucker(edges: Array, breaks: Array, tolerance: float, stops: Array, cuts: Array) -> None:
    """Mark in `cuts` which edges begin a simplified line. `stops` is room for a stack."""
    first = previous = depth = 0
    while first < len(edges):
        if depth == 0:
            stops[0], depth = first + 1, 1
            while not breaks[stops[0]]:
                stops[0] += 1
        stop = stops[depth - 1]
        farthest = _farthest(edges, first, stop, tolerance)
        if farthest >= 0:
            cuts[farthest], stops[depth] = True, farthest
            depth += 1
            continue
        # On a side parallel to the chord, the farthest vertex is any one: undo a cut that proves needless.
        if not breaks[first] and _farthest(edges, previous, stop, tolerance) < 0:
            cuts[first] = False
        else:
            previous = first
        first, depth = stop, depth - 1
