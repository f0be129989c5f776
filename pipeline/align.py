"""Match one view's lines to the map: solve, fit, and solve again with a shorter reach."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from sar2map.pipeline.extract import View
from sar2map.pipeline.fit import Ties, choose_model
from sar2map.pipeline.read.maps import MapLines
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.problem import NULL, Problem, Solver
from sar2map.solvers.segments import lengths, midpoints, subdivide

WIDE_PX = 16.0  # the solver's first reach, in multilooked pixels: how much warp it can follow in one round
MIDDLE_PX = 7.0
NARROW_PX = 2.0
SETTLED_PX = 2.0  # a round that moves the matches by less is followed by one of shorter reach
MOST_ROUNDS = 5
MOST_LINES = 5000  # the clearest lines are enough, and the solver's time is proportional to their number
LEAST_SHARE = 0.3  # a kind of line that backs the pose less than this, relative to the best kind, is left out
USUAL_LENGTH_PX = 10.0  # a clear line this long has weight 1
FEWEST_MATCHES = 12  # twice the terms of an affine


@dataclass(frozen=True, eq=False)
class Alignment:
    """One view, matched to the map around it."""

    view: View
    map_lines: MapLines
    labels: Array  # the map line of each of the view's lines, or NULL
    transform: Transform
    corners: Array  # of the lines that the solver was given, in the scene's pixels

    @property
    def ties(self) -> Ties:
        matched = np.flatnonzero(self.labels != NULL)
        lines = self.view.lines.take(matched)
        weights = lines.weights * np.sqrt(lengths(lines.segments) / (USUAL_LENGTH_PX * self.view.looks))
        return Ties.between(lines.segments, self.map_lines.segments[self.labels[matched]], weights)

    @property
    def count(self) -> int:
        return int((self.labels != NULL).sum())


def align(view: View, map_lines: MapLines, start: Transform, kinds: Array, solver: Solver) -> Alignment:
    """`kinds` says how much each kind of line backs the pose `start`."""
    looks, model = view.looks, Hierarchy(map_lines.segments / view.looks)
    chosen, weights = _choose_lines(view, model.lines, start, kinds)
    data = Hierarchy(view.lines.segments[chosen] / looks)
    alignment = Alignment(view, map_lines, np.full(len(view.lines.segments), NULL), start, data.corners.points * looks)
    if len(chosen) < FEWEST_MATCHES:
        return alignment
    for _ in range(MOST_ROUNDS):
        before, labels = alignment.transform, np.full(len(view.lines.segments), NULL)
        moved = data.moved(lambda points: before(points * looks) / looks)  # noqa: B023
        labels[chosen] = solver(Problem(moved, model, weights, WIDE_PX))
        alignment = replace(alignment, labels=labels)
        if alignment.count < FEWEST_MATCHES:
            break
        ties = alignment.ties
        after = choose_model(ties, ("affine", "spline"), looks).transform
        alignment = replace(alignment, transform=after)
        if np.percentile(np.linalg.norm(after(ties.points) - before(ties.points), axis=1), 95) < SETTLED_PX * looks:
            break
    return alignment


def _choose_lines(view: View, model: Array, start: Transform, kinds: Array) -> tuple[Array, Array]:
    """The lines that are worth matching, and the evidence that each carries."""
    lines, shares = view.lines, kinds / max(kinds.max(), 1e-9)
    weights = lines.weights * shares[lines.kinds] * lengths(lines.segments) / (USUAL_LENGTH_PX * view.looks)
    cell_px = 2 * WIDE_PX
    pieces = subdivide(model, cell_px)[0]
    cells = lambda segments: (midpoints(segments) // cell_px).astype(np.int64) @ [1, 1 << 24]
    around = (np.unique(cells(pieces))[:, None] + [x + (y << 24) for x in (-1, 0, 1) for y in (-1, 0, 1)]).ravel()
    near = np.isin(cells(start(lines.segments) / view.looks), around, kind="sort")
    chosen = np.flatnonzero(near & (shares[lines.kinds] >= LEAST_SHARE))
    chosen = np.sort(chosen[np.argsort(-weights[chosen], kind="stable")[:MOST_LINES]])
    return chosen, weights[chosen]
