"""The two-level description of a scene or a map: lines, the corners they form, and a Delaunay graph of each."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.graph import Lists, delaunay
from sar2map.solvers.segments import directions, lengths, midpoints, near_pairs

MIN_CORNER_ANGLE = math.radians(35)  # at a shallower angle the meeting point slides along the lines
CORNER_GAP_PX = 5.0  # smoothing rounds a corner off, so extracted lines stop short of it


class Corners(NamedTuple):
    points: Array  # (k, 2): where the two lines meet
    lines: Array  # (k, 2): the indices of those lines, the corner's children


def meeting_points(first: Array, second: Array) -> Array:
    """Where the infinite lines through paired segments cross."""
    u, v, gap = directions(first), directions(second), second[:, 0] - first[:, 0]
    along = (gap[:, 0] * v[:, 1] - gap[:, 1] * v[:, 0]) / (u[:, 0] * v[:, 1] - u[:, 1] * v[:, 0])
    return first[:, 0] + along[:, None] * u


def find_corners(lines: Array, gap_px: float = CORNER_GAP_PX) -> Corners:
    """Pairs of lines that meet, as an L, a T or an X, when each is extended by up to `gap_px`."""
    pairs = near_pairs(lines, lines, 1.5 * gap_px, (MIN_CORNER_ANGLE, math.pi / 2))
    sizes = lengths(lines)
    pairs = pairs[(pairs[:, 0] < pairs[:, 1]) & (sizes[pairs[:, 0]] > 0) & (sizes[pairs[:, 1]] > 0)]
    points = meeting_points(lines[pairs[:, 0]], lines[pairs[:, 1]])
    beyond = np.linalg.norm(points[:, None] - midpoints(lines)[pairs], axis=2) - sizes[pairs] / 2
    keep = (beyond <= gap_px).all(axis=1)
    return Corners(points[keep], pairs[keep])


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """Lines `(n, 2, 2)`. The corners and the graphs are built when first asked for."""

    lines: Array

    @cached_property
    def corners(self) -> Corners:
        return find_corners(self.lines)

    @cached_property
    def line_graph(self) -> Lists:
        return delaunay(midpoints(self.lines))

    @cached_property
    def corner_graph(self) -> Lists:
        return delaunay(self.corners.points)

    def moved(self, move: Callable[[Array], Array]) -> Hierarchy:
        """The same corners and graphs, displaced by a smooth function of points."""
        return _Moved(move(self.lines), self, move)


@dataclass(frozen=True, eq=False)
class _Moved(Hierarchy):
    source: Hierarchy
    move: Callable[[Array], Array]

    @cached_property
    def corners(self) -> Corners:
        return Corners(self.move(self.source.corners.points), self.source.corners.lines)

    @cached_property
    def line_graph(self) -> Lists:
        return self.source.line_graph

    @cached_property
    def corner_graph(self) -> Lists:
        return self.source.corner_graph
