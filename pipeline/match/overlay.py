"""A view with the map around it. Here, and wherever an overlay is used, all lengths are in multilooked pixels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sar2map.pipeline.extract import View
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import MapLines
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.field.relief import Relief
from sar2map.solvers.headings import Lines
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.segments import midpoints, subdivide

PIECE_PX = 16.0  # long enough to average the speckle, short enough to follow a warp; known hills take half


class Pieces(NamedTuple):
    """The map, cut short, over the valid part of a view."""

    on_map: Array  # (n, 2, 2)
    in_scene: Array  # (n, 2, 2)
    parents: Array  # (n,) the map line of each

    def take(self, which: Array) -> Pieces:
        return Pieces(*(column[which] for column in self))


def take_lines(lines: MapLines, which: Array) -> MapLines:
    return MapLines(*(column[which] for column in vars(lines).values()))


@dataclass(frozen=True, eq=False)
class Overlay:
    view: View
    georeferencing: Georeferencing
    map_lines: MapLines  # in its pixels, which are not multilooked
    kinds: Array  # how much the map shows as each kind of line
    relief: Relief | None = None  # its tier and axes, if another view of the scene has learnt them

    def keeping(self, which: Array) -> Overlay:
        """With some of the map's lines only."""
        return replace(self, map_lines=take_lines(self.map_lines, which))

    @property
    def layers(self) -> Array:
        """Of each of the map's lines."""
        return self.map_lines.features[:, 0]

    @cached_property
    def lines(self) -> Lines:
        return self.view.lines._replace(segments=self.view.lines.segments / self.view.looks)

    @cached_property
    def model(self) -> Hierarchy:
        return Hierarchy(self.map_lines.segments / self.view.looks)

    @cached_property
    def origin(self) -> Array:
        return np.divide(self.view.box[:2], self.view.looks)

    @cached_property
    def box(self) -> Array:
        """Around the valid pixels."""
        columns, rows = (np.flatnonzero(self.view.valid.any(axis=axis)) for axis in (0, 1))
        return np.array([columns[0], rows[0], columns[-1] + 1, rows[-1] + 1]) + np.tile(self.origin, 2)

    @cached_property
    def _cut(self) -> tuple[Array, Array]:
        return subdivide(self.model.lines, PIECE_PX / 2 if self.relief else PIECE_PX)

    def is_valid(self, points: Array) -> Array:
        valid = self.view.valid
        columns, rows = np.floor(points - self.origin).astype(int).T
        inside = (columns >= 0) & (columns < valid.shape[1]) & (rows >= 0) & (rows < valid.shape[0])
        return inside & valid[rows * inside, columns * inside]

    def pieces(self, transform: Transform) -> Pieces:
        """Ground that a mosaic shows twice comes twice."""
        (on_map, parents), parts = self._cut, []
        for ends, trespass in transform.inverses(on_map.reshape(-1, 2), 0.02):
            placed = ends.reshape(-1, 2, 2)
            kept = self.is_valid(midpoints(placed)) & (trespass[::2] + trespass[1::2] == 0)
            parts.append(Pieces(on_map, placed, parents).take(kept))
        return Pieces(*(np.concatenate(column) for column in zip(*parts, strict=True)))
