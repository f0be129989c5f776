"""The rival displacements that each super-clique holds, and from which its dictionary is built.

One line fixes only the displacement across it, and most lines are clutter. So the lines, and the corners that they
form, vote in small groups, and the groups relax their beliefs through their Delaunay graph. A coarse pass over all
displacements gives the field its trend and the radar's look direction. A fine pass along that direction then follows
rough relief, and breaks at a seam.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.graph import Lists, delaunay
from sar2map.solvers.likelihood import summed_evidence
from sar2map.solvers.line_field import fit_field, priors
from sar2map.solvers.problem import Problem
from sar2map.solvers.relaxation.beliefs import pass_beliefs
from sar2map.solvers.relaxation.corners import corner_votes
from sar2map.solvers.segments import midpoints, normals

Move = Callable[[Array], Array]  # from points (n, 2) to their displacements


class Pass(NamedTuple):
    side_px: float  # of a group
    slope: float  # how fast the displacement may change between groups
    gain: float  # of a group's own evidence, against that of its half dozen neighbours


COARSE, FINE = Pass(45.0, 0.08, 1.5), Pass(20.0, 0.2, 2.5)
MOST_STEPS = 8  # displacements that the coarse pass tries on each side of zero
UNMAPPED = 0.05  # the probability that a group shows none of the map, whatever its lines suggest
MODES = 3  # the rivals that are kept
ROUGH_NOISE = 1.8  # over relief a line strays from its group, which widens its noise by this factor
DISSENT = 0.1  # a plane will do unless more than this share of the groups is sure of something else


@dataclass(frozen=True, eq=False)
class Rivals:
    common: Move  # what all the rivals share
    anchors: cKDTree  # the groups' centres
    moves: Array  # (groups, k, 2) what each adds
    weights: Array  # (groups, k)
    noise_px: float  # of a line's ends about a rival

    def at(self, points: Array) -> tuple[Array, Array]:
        nearest = self.anchors.query(points)[1]
        return self.moves[nearest], self.weights[nearest]


def moved(points: Array, move: Move) -> Array:
    return points + move(points.reshape(-1, 2)).reshape(points.shape)


@dataclass(frozen=True, eq=False)
class RivalFinder:
    problem: Problem
    with_corners: bool
    with_graph: bool

    def find(self) -> Rivals:
        problem, lines = self.problem, self.problem.data.lines
        if problem.look is not None:
            return self._along(problem.look, np.zeros_like)
        points = midpoints(lines)
        (trend, relief), (means, spreads), across = priors(problem), self._roughly(), normals(lines)
        plane = fit_field(problem, np.zeros_like(points), np.full(len(lines), 2.0**2), trend, None)
        curved = fit_field(problem, means, np.einsum("ni,nij,nj->n", across, spreads, across), trend, relief)
        gaps = means - plane.posterior.moves(points)
        dissent = np.einsum("ni,nij,nj->n", gaps, np.linalg.inv(spreads), gaps) > 4.0**2
        if plane.log_evidence > curved.log_evidence and dissent.mean() < DISSENT:
            return Rivals(
                plane.posterior.moves, cKDTree(points[:1]), np.zeros((1, 1, 2)), np.ones((1, 1)), 1.2 * problem.noise_px
            )
        field, warp = curved.posterior, curved.posterior.warp
        assert field.relief and warp
        look = field.relief.axes[0] / np.linalg.norm(field.relief.axes[0])
        return self._along(look, lambda at: field.moves(at) - np.outer(warp(at) @ look, look))

    def _roughly(self) -> tuple[Array, Array]:
        """The mean and the covariance of each line's displacement, from the coarse pass."""
        steps = min(MOST_STEPS, math.ceil(self.problem.reach_px / self.problem.noise_px))
        step_px = self.problem.reach_px / steps
        grid = step_px * np.moveaxis(np.mgrid[-steps : steps + 1, -steps : steps + 1][::-1], 0, 2)
        _, groups, beliefs = self._relax(np.zeros_like, grid, COARSE)
        beliefs, moves = beliefs.reshape(len(beliefs), -1), grid.reshape(-1, 2)
        means, squares = (
            beliefs @ moves,
            (beliefs @ (moves[:, :, None] * moves[:, None]).reshape(-1, 4)).reshape(-1, 2, 2),
        )
        return means[groups], (squares - means[:, :, None] * means[:, None] + np.eye(2) * step_px**2 / 2)[groups]

    def _along(self, look: Array, common: Move) -> Rivals:
        step_px = self.problem.noise_px
        steps = math.ceil(self.problem.reach_px / step_px)
        anchors, _, beliefs = self._relax(common, step_px * np.arange(-steps, steps + 1.0)[None, :, None] * look, FINE)
        places, weights = _modes(beliefs[:, 0])
        return Rivals(
            common, cKDTree(anchors), step_px * (places - steps)[:, :, None] * look, weights, ROUGH_NOISE * step_px
        )

    def _relax(self, common: Move, grid: Array, how: Pass) -> tuple[Array, Array, Array]:
        """The groups' centres, each line's group, and the groups' beliefs about adding each displacement in `grid`."""
        problem, data = self.problem, self.problem.data
        points, moves = midpoints(data.lines), grid.reshape(-1, 2)
        groups = np.unique((points - points.min(axis=0)) // how.side_px @ [1j, 1], return_inverse=True)[1]
        anchors = np.column_stack([np.bincount(groups, each) for each in points.T]) / np.bincount(groups)[:, None]
        step_px = float(np.linalg.norm(moves[1] - moves[0]))
        noise_px = math.hypot(problem.noise_px, step_px / 3, how.slope * how.side_px / 4)
        evidence = summed_evidence(problem, moved(data.lines, common), groups, moves, noise_px)
        if self.with_corners:
            corner_votes(
                problem, moved(data.corners.points, common), groups[data.corners.lines[:, 0]], moves, noise_px, evidence
            )
        ratios = np.exp(np.maximum(how.gain * (evidence - evidence.max(axis=1, keepdims=True)), -30))
        ratios = UNMAPPED + (1 - UNMAPPED) * ratios / ratios.mean(axis=1, keepdims=True)
        edges = delaunay(anchors) if self.with_graph else Lists.from_pairs(groups[:0], groups[:0], len(anchors))
        gaps_px = np.linalg.norm(anchors[edges.items] - anchors[edges.owners()], axis=1)
        deviations = how.slope * (gaps_px + how.side_px / 4) / step_px
        return anchors, groups, pass_beliefs(anchors, edges, ratios.reshape(-1, *grid.shape[:2]), deviations)


@kernel
def _modes(beliefs: Array) -> tuple[Array, Array]:
    """The heaviest few humps of each belief: their mean places, and their masses."""
    places, weights = np.zeros((len(beliefs), MODES)), np.zeros((len(beliefs), MODES))
    for n in range(len(beliefs)):
        left = beliefs[n].copy()
        for k in range(MODES):
            top = left.argmax()
            for at in range(max(top - 2, 0), min(top + 3, len(left))):
                places[n, k], weights[n, k], left[at] = places[n, k] + at * left[at], weights[n, k] + left[at], 0
            places[n, k] /= weights[n, k] + 1e-30
    return places, weights
