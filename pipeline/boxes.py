"""Boxes of pixels: left, top, right, bottom."""

from collections.abc import Callable

import numpy as np

from sar2map.solvers.compute import Array

Box = tuple[int, int, int, int]


def corners(box: Box | Array) -> Array:
    return np.array([box[:2], (box[2], box[1]), box[2:], (box[0], box[3])], float)


def side(box: Box) -> int:
    return max(box[2] - box[0], box[3] - box[1])


def moved_box(box: Box, move: Callable[[Array], Array], margin_px: float) -> Box:
    """Around where the box's corners go."""
    moved = move(corners(box))
    (left, top), (right, bottom) = np.floor(moved.min(axis=0) - margin_px), np.ceil(moved.max(axis=0) + margin_px)
    return int(left), int(top), int(right), int(bottom)


def box_around(centre: Array, side_px: float, size: tuple[int, int]) -> Box:
    """A square about a point, slid and cut to lie in the scene."""
    low = np.maximum(np.minimum(centre - side_px / 2, np.subtract(size, side_px)), 0).astype(int)
    high = np.minimum(low + int(side_px), size)
    return int(low[0]), int(low[1]), int(high[0]), int(high[1])


def cell_centres(shape: tuple[int, ...], side_px: float) -> Array:
    """Of a grid of (rows, columns) from the origin, row by row."""
    return (np.mgrid[: max(shape[0], 1), : max(shape[1], 1)][::-1].reshape(2, -1).T + 0.5) * side_px
