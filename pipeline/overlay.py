"""A view with the map around it: the pair that is aligned, refined and weighed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sar2map.pipeline.evidence import Evidence, Witness
from sar2map.pipeline.extract import View
from sar2map.pipeline.read.maps import MapLines
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.segments import midpoints, subdivide

PIECE_PX = 16.0  # long enough to average the speckle, short enough to follow a warp


class Pieces(NamedTuple):
    """The map, cut short, over the valid part of a view."""

    on_map: Array  # (n, 2, 2) in the pixels of the uncorrected georeferencing
    in_view: Array  # (n, 2, 2) in the view's multilooked pixels
    parents: Array  # (n,) the map line of each


class Overlay:
    """`kinds` says how much the map shows as each kind of line."""

    def __init__(self, view: View, map_lines: MapLines, kinds: Array) -> None:
        self.view, self.map_lines, self.kinds = view, map_lines, kinds
        self._pieces, self._parents = subdivide(map_lines.segments, PIECE_PX * view.looks)
        self._witness = Witness(view, kinds)

    def pieces(self, transform: Transform) -> Pieces:
        placed, valid = self.view.to_view(transform.inverse(self._pieces, 0.02)), self.view.valid
        columns, rows = np.floor(midpoints(placed)).astype(int).T
        inside = np.flatnonzero((columns >= 0) & (columns < valid.shape[1]) & (rows >= 0) & (rows < valid.shape[0]))
        inside = inside[valid[rows[inside], columns[inside]]]
        return Pieces(self._pieces[inside], placed[inside], self._parents[inside])

    def weigh(self, transform: Transform) -> Evidence:
        return self._witness.weigh(self.pieces(transform).in_view)
