"""The default dictionary: a super-clique's mappings are those that one local displacement explains."""

from __future__ import annotations

import math

import numpy as np

from sar2map.solvers.compute import Array, kernel, together
from sar2map.solvers.graph import Lists
from sar2map.solvers.problem import MAX_MISFIT, Problem, misfit
from sar2map.solvers.relaxation.criterion import DUMMY, Dictionary, Measurements, super_cliques
from sar2map.solvers.relaxation.displacement import find_displacements
from sar2map.solvers.relaxation.levels import corner_between, corners_of_lines
from sar2map.solvers.segments import midpoints, normals

AROUND = np.array([[0.0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])  # the likeliest displacement, and one deviation aside
PRIORS = np.array([0.4, 0.15, 0.15, 0.15, 0.15])
CORNERS_TO_TRUST = 8.0  # matched corners weigh as much as the pooled displacement when there are this many
PERFECT_FIT = 20.0  # the density of a line that lies exactly on a map line, as a multiple of clutter's
SURE = 3.0  # a line whose displacement is less certain than this many times its noise cannot be labelled
CORNER_NOISE = 2.0  # a corner's position is this much less certain than a line's, since both lines add to it


class GeometricLevels:
    """Each level's dictionary and measurements."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.displacements, self.graph = together(lambda: find_displacements(problem), lambda: _line_graph(problem))
        self.moves, covariance = self.displacements.at(midpoints(problem.data.lines))
        across = normals(problem.data.lines)
        self.sure = np.einsum("ni,nij,nj->n", across, covariance, across) < (SURE * problem.noise_px) ** 2
        self.corner_moves = self.displacements.at(problem.data.corners.points)[0]

    def lines(self, corner_labels: Array | None = None) -> tuple[Dictionary, Measurements]:
        problem = self.problem
        moves = self.moves if corner_labels is None else self.moves + self._corrections(corner_labels)
        table, densities = _place_lines(
            problem.data.lines, problem.model.lines, *problem.candidates, moves, self.sure, problem.noise_px
        )
        keep = densities > 0
        starts = np.concatenate([[0], np.cumsum(keep)])[problem.candidates.starts]
        return _dictionary(self.graph, table), Measurements(
            Lists(starts, problem.candidates.items[keep]), densities[keep]
        )

    def corners(self, line_candidates: Lists) -> tuple[Dictionary, Measurements]:
        data, model = self.problem.data, self.problem.model
        table, starts, candidates, densities = _place_corners(
            data.corners.points + self.corner_moves, data.corners.lines, *model.corners,
            *corners_of_lines(model.corners.lines, len(model.lines)), *line_candidates,
            CORNER_NOISE * self.problem.noise_px,
        )  # fmt: skip
        return _dictionary(data.corner_graph, table), Measurements(Lists(starts, candidates), densities)

    def _corrections(self, corner_labels: Array) -> Array:
        """What the matched corners around each line add to its displacement: they fix both directions."""
        corners, count, matched = self.problem.data.corners, len(self.moves), corner_labels != DUMMY
        misses = (
            self.problem.model.corners.points[corner_labels[matched]] - (corners.points + self.corner_moves)[matched]
        )
        owners, sums = self.graph.owners(), []
        for values in (*misses.T, np.ones(len(misses))):
            own = np.bincount(corners.lines[matched].ravel(), np.repeat(values, 2), count)
            sums.append(own + np.bincount(owners, own[self.graph.items], count))
        return np.column_stack(sums[:2]) / (sums[2] + CORNERS_TO_TRUST)[:, None]


def _line_graph(problem: Problem) -> Lists:
    """A line's Delaunay neighbours, and the lines that it forms corners with, since their Voronoi cells touch too."""
    graph, pairs, count = problem.data.line_graph, problem.data.corners.lines, len(problem.data.lines)
    _ = problem.data.corner_graph, problem.model.corners  # built now, while the other thread is busy
    links = np.sort(np.concatenate([graph.owners() * count + graph.items, pairs @ [count, 1], pairs @ [1, count]]))
    links = links[np.diff(links, prepend=-1) > 0]
    return Lists.from_pairs(links // count, links % count, count)


def _dictionary(graph: Lists, table: Array) -> Dictionary:
    """Mapping k of a super-clique gives each member the label that displacement k puts it on."""
    cliques, first = super_cliques(graph), np.arange(len(table) + 1) * len(PRIORS)
    return Dictionary(cliques, first, _read_off(*cliques, table), np.tile(PRIORS, len(table)))


@kernel
def _read_off(starts: Array, members: Array, table: Array) -> Array:
    labels, at = np.empty(len(members) * table.shape[1], np.int64), 0
    for j in range(len(starts) - 1):
        for k in range(table.shape[1]):
            for place in range(starts[j], starts[j + 1]):
                labels[at] = table[members[place], k]
                at += 1
    return labels


@kernel
def _place_lines(
    data: Array, model: Array, starts: Array, candidates: Array, moves: Array, sure: Array, noise_px: float
) -> tuple[Array, Array]:
    """The model line that each displacement puts each data line on, and each candidate's density."""
    table, densities = np.full((len(data), len(PRIORS)), DUMMY), np.zeros(len(candidates))
    least = np.empty(len(PRIORS))
    for i in range(len(data)):
        least[:] = MAX_MISFIT
        for at in range(starts[i], starts[i + 1] if sure[i] else starts[i]):
            for k in range(len(PRIORS)):
                dx, dy = moves[i, 0] + noise_px * AROUND[k, 0], moves[i, 1] + noise_px * AROUND[k, 1]
                cost = misfit(data, i, model, candidates[at], dx, dy, noise_px)
                if cost > 3 * MAX_MISFIT:  # one deviation aside cannot mend that
                    break
                if cost < MAX_MISFIT:
                    densities[at] += PERFECT_FIT * PRIORS[k] * math.exp(-cost / 2)
                if cost < least[k]:
                    least[k], table[i, k] = cost, candidates[at]
    return table, densities


@kernel
def _place_corners(
    points: Array, children: Array, model_points: Array, model_children: Array, model_starts: Array,
    model_corners: Array, starts: Array, lines: Array, noise_px: float,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    """The same for displaced corners. A corner's candidates are the corners that its lines' candidates form."""
    table, first = np.full((len(points), len(PRIORS)), DUMMY), np.zeros(len(points) + 1, np.int64)
    candidates, densities, least = [0][:0], [0.0][:0], np.empty(len(PRIORS))
    for c in range(len(points)):
        least[:] = MAX_MISFIT
        for one in lines[starts[children[c, 0]] : starts[children[c, 0] + 1]]:
            for other in lines[starts[children[c, 1]] : starts[children[c, 1] + 1]]:
                target = corner_between(model_starts, model_corners, model_children, one, other)
                if target == DUMMY:
                    continue
                density = 0.0
                for k in range(len(PRIORS)):
                    dx = (points[c, 0] - model_points[target, 0]) / noise_px + AROUND[k, 0] / CORNER_NOISE
                    dy = (points[c, 1] - model_points[target, 1]) / noise_px + AROUND[k, 1] / CORNER_NOISE
                    density += PERFECT_FIT * PRIORS[k] * math.exp(-(dx * dx + dy * dy) / 2)
                    if dx * dx + dy * dy < least[k]:
                        least[k], table[c, k] = dx * dx + dy * dy, target
                candidates.append(target)
                densities.append(density)
        first[c + 1] = len(candidates)
    return table, first, np.array(candidates), np.array(densities)
