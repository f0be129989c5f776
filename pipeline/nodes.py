"""A smooth mapping, evaluated exactly at the nodes of a lattice and interpolated between them."""

import math
from collections.abc import Callable

import numpy as np

from sar2map.pipeline.boxes import Box
from sar2map.solvers.compute import Array, helper, kernel

Mapping = Callable[[Array], Array]  # from points to points, as arrays that end in 2

NODE_ERROR_PX = 0.01  # nodes close up until interpolating between them is this good
WIDEST_STEP = 64.0  # no bend of a correction or of a projection hides between nodes this far apart


def mesh(cols: Array, rows: Array) -> Array:
    return np.stack(np.meshgrid(cols, rows), axis=-1).astype(float)


def nodes_of(mapping: Mapping, box: Box, step: float) -> Array:
    """Its values `(rows, columns, k)` every `step` from the centre of the box's first pixel to past its last."""
    cols, rows = (box[i] + 0.5 + step * np.arange((box[i + 2] - box[i] - 1) // step + 3) for i in range(2))
    nodes = mapping(mesh(cols, rows).reshape(-1, 2))
    return np.where(np.isfinite(nodes), nodes, np.nan).reshape(len(rows), len(cols), -1)


def close_nodes(mapping: Mapping, box: Box, step: float = WIDEST_STEP) -> tuple[Array, float]:
    """Linear interpolation misses by an eighth of the second difference, which goes as the step squared."""
    nodes = nodes_of(mapping, box, step)
    if step > 1 and np.isnan(nodes).any() and not np.isnan(nodes).all():  # as at the rim of a mosaic's gap
        return close_nodes(mapping, box, 1.0)
    error_px = sum(np.nan_to_num(np.abs(np.diff(nodes, 2, axis))).max() for axis in range(2)) / 8
    if error_px <= NODE_ERROR_PX or step == 1:
        return nodes, step
    return close_nodes(mapping, box, max(float(math.floor(step * math.sqrt(NODE_ERROR_PX / error_px))), 1.0))


def at_pixels(mapping: Mapping, box: Box) -> Array:
    """Its values `(rows, columns, k)` at the centres of a box's pixels."""
    return between_nodes(*close_nodes(mapping, box), box[3] - box[1], box[2] - box[0])


def at_points(mapping: Mapping, points: Array) -> Array:
    """Its values at a dense cloud of points `(rows, columns, 2)`, whose memory they may take."""
    box = span(points)
    if box is None or (box[2] - box[0]) * (box[3] - box[1]) > WIDEST_STEP * points.size:  # too sparse to gain by it
        return mapping(points.reshape(-1, 2)).reshape(points.shape)
    return _looked_up(*close_nodes(mapping, box), box[0] + 0.5, box[1] + 0.5, points)


def span(points: Array, margin: float = 1.0) -> Box | None:
    """The box around the finite ones of some points; None if there are none."""
    left, top, right, bottom = _extremes(points.reshape(-1, 2))
    if left > right:
        return None
    return math.floor(left - margin), math.floor(top - margin), math.ceil(right + margin), math.ceil(bottom + margin)


@kernel
def _extremes(points: Array) -> tuple[float, float, float, float]:
    left, top, right, bottom = np.inf, np.inf, -np.inf, -np.inf
    for n in range(len(points)):
        x, y = points[n, 0], points[n, 1]
        if abs(x) + abs(y) < np.inf:
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
    return left, top, right, bottom


@helper
def row_of_nodes(nodes: Array, step: float, row: int, values: Array) -> None:
    """Fill `values` `(k, width)` with what lies between the nodes along one row of pixels."""
    j, width, stride = int(row / step + 1e-9), values.shape[1], int(step)
    v = row / step - j
    for k in range(nodes.shape[2]):
        for i in range((width - 1) // stride + 1):
            first = nodes[j, i, k] * (1 - v) + nodes[j + 1, i, k] * v
            slope = (nodes[j, i + 1, k] * (1 - v) + nodes[j + 1, i + 1, k] * v - first) / step
            part = values[k, i * stride : (i + 1) * stride]
            for col in range(len(part)):
                part[col] = first + slope * col


@kernel
def between_nodes(nodes: Array, step: float, height: int, width: int) -> Array:
    at, values = np.empty((height, width, nodes.shape[2])), np.empty((nodes.shape[2], width))
    for row in range(height):
        row_of_nodes(nodes, step, row, values)
        for k in range(nodes.shape[2]):
            for col in range(width):
                at[row, col, k] = values[k, col]
    return at


@kernel
def _looked_up(nodes: Array, step: float, left: float, top: float, points: Array) -> Array:
    for row in range(points.shape[0]):
        for col in range(points.shape[1]):
            x, y = (points[row, col, 0] - left) / step, (points[row, col, 1] - top) / step
            if not abs(x) + abs(y) < np.inf:
                points[row, col] = np.nan
                continue
            i, j = np.uint32(x), np.uint32(y)
            u, v, right, below = x - i, y - j, np.uint32(i + 1), np.uint32(j + 1)
            for axis in range(2):
                upper = nodes[j, i, axis] * (1 - u) + nodes[j, right, axis] * u
                lower = nodes[below, i, axis] * (1 - u) + nodes[below, right, axis] * u
                points[row, col, axis] = upper * (1 - v) + lower * v
    return points
