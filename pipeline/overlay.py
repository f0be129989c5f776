"""A view with the map around it: the pair that is aligned, refined and weighed."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sar2map.pipeline.evidence import REACH, Evidence, Witness
from sar2map.pipeline.extract import View
from sar2map.pipeline.read.maps import MapLines
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.fields import Lines
from sar2map.solvers.pose import propose_poses
from sar2map.solvers.segments import midpoints, normals, subdivide
from sar2map.solvers.vote import Search

FREE_LINES = 3  # an affine can lay any three straight lines on any others, however long, so they prove nothing
IN_LINE_PX = 2.0
LARGE_PART = 0.15  # of the map; a smaller part that shows nothing is taken to be out of date
FAR_PX = 100.0  # how far such a part is searched for
CLEAR_POSE, CLEAR_RATIO = 14.0, 2.0  # the score of a pose that cannot be chance, and its ratio to the other poses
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

    def weigh_remainder(self, transform: Transform, support: Array) -> Evidence:
        """The evidence without the best-matched straight lines. `support` is the matched weight on each map line."""
        pieces, segments, support = self.pieces(transform), self.map_lines.segments, support.copy()
        kept, across = np.ones(len(segments), bool), normals(segments)
        for _ in range(FREE_LINES):
            best = support.argmax()
            in_line = (np.abs((segments - segments[best, 0]) @ across[best]) < IN_LINE_PX * self.view.looks).all(axis=1)
            kept[in_line], support[in_line] = False, 0
        return self._witness.weigh(pieces.in_view[kept[pieces.parents]])

    def astray(self, transform: Transform, evidence: Evidence) -> Array:
        """The regions that do not show the map, if together they clearly match it somewhere else."""
        silent, looks = evidence.silent, self.view.looks
        if evidence.lengths[silent].sum() < LARGE_PART * evidence.lengths.sum():
            return np.zeros_like(silent)
        lines = self.view.lines.take(silent[evidence.region_of(midpoints(self.view.lines.segments))])
        lines = lines._replace(segments=transform(lines.segments))
        poses = propose_poses(lines, Lines.plain(self.map_lines.segments), Search(FAR_PX * looks, 0.0), 3.0 * looks)
        if not poses or poses[0].score < CLEAR_POSE:
            return np.zeros_like(silent)
        points = midpoints(lines.segments)
        moves = [np.linalg.norm(Transform("affine", pose.matrix)(points) - points, axis=1).mean() for pose in poses]
        chance = np.median([pose.score for pose in poses])
        return silent & (moves[0] > REACH * looks / 2) & (poses[0].score > CLEAR_RATIO * chance)
