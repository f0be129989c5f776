"""The default dictionary: a super-clique's mappings are those that one local displacement explains."""

from __future__ import annotations

import math

import numpy as np

from sar2map.solvers.compute import Array, kernel, together
from sar2map.solvers.graph import Lists
from sar2map.solvers.problem import MAX_MISFIT, Problem, misfit
from sar2map.solvers.relaxation.criterion import DUMMY, Dictionary, Measurements, super_cliques
from sar2map.solvers.relaxation.displacement import find_displacements, AROUND, PRIORS
from sar2map.solvers.relaxation.levels import corner_between, corners_of_lines
from sar2map.solvers.segments import midpoints, normals

PERFECT_FIT = 20.0  # the density of a line that lies exactly on a map line, as a multiple of clutter's
SURE = 3.0  # a line whose displacement is less certain than this many times its noise cannot be labelled
CORNER_NOISE = 2.0  # a corner's position is this much less certain than a line's, since both lines add to it


class GeometricLevels:
    """Each level's dictionary and measurements."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.displacements, _ = together(lambda: find_displacements(problem), lambda: _build_graphs(problem))
        mean, covariance = self.displacements.at(midpoints(problem.data.lines))
        across = normals(problem.data.lines)
        sure = np.einsum("ni,nij,nj->n", across, covariance, across) < (SURE * problem.noise_px) ** 2
        vectors, self.priors = mean[:, None] + AROUND * problem.noise_px, np.tile(PRIORS, (len(mean), 1))
        self.table, densities = _place_lines(
            problem.data.lines, problem.model.lines, *problem.candidates, vectors, self.priors * sure[:, None], problem.noise_px
        )
        self.measurements = _plausible(problem.candidates, densities)

    def lines(self) -> tuple[Dictionary, Measurements]:
        """A line's super-clique also holds the lines that it forms corners with: their Voronoi cells touch."""
        graph, pairs, count = self.problem.data.line_graph, self.problem.data.corners.lines, len(self.table)
        links = np.sort(np.concatenate([graph.owners() * count + graph.items, pairs @ [count, 1], pairs @ [1, count]]))
        links = links[np.diff(links, prepend=-1) > 0]
        return _dictionary(Lists.from_pairs(links // count, links % count, count), self.table, self.priors), self.measurements

    def corners(self) -> tuple[Dictionary, Measurements]:
        data, model = self.problem.data, self.problem.model
        mean = self.displacements.at(data.corners.points)[0]
        vectors, priors = mean[:, None] + AROUND * self.problem.noise_px, np.tile(PRIORS, (len(mean), 1))
        table, starts, candidates, densities = _place_corners(
            *data.corners, *model.corners, *corners_of_lines(model.corners.lines, len(model.lines)),
            *self.measurements.candidates, vectors, priors, CORNER_NOISE * self.problem.noise_px,
        )  # fmt: skip
        return _dictionary(data.corner_graph, table, priors), Measurements(Lists(starts, candidates), densities)


def _build_graphs(problem: Problem) -> object:
    return problem.data.line_graph, problem.data.corner_graph, problem.model.corners


def _plausible(candidates: Lists, densities: Array) -> Measurements:
    keep = densities > 0
    return Measurements(Lists(np.concatenate([[0], np.cumsum(keep)])[candidates.starts], candidates.items[keep]), densities[keep])


def _dictionary(graph: Lists, table: Array, priors: Array) -> Dictionary:
    """Mapping k of a super-clique gives each member the label that displacement k puts it on."""
    cliques = super_cliques(graph)
    return Dictionary(cliques, np.arange(len(table) + 1) * table.shape[1], _read_off(*cliques, table), priors.ravel())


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
    data: Array, model: Array, starts: Array, candidates: Array, vectors: Array, priors: Array, noise_px: float
) -> tuple[Array, Array]:
    """The model line that each displacement puts each data line on, and each candidate's density."""
    table, densities = np.full(priors.shape, DUMMY), np.zeros(len(candidates))
    for i in range(len(data)):
        for k in range(priors.shape[1]):
            least = MAX_MISFIT
            for at in range(starts[i], starts[i + 1] if priors[i, k] > 1e-3 else starts[i]):
                cost = misfit(data, i, model, candidates[at], vectors[i, k, 0], vectors[i, k, 1], noise_px)
                if cost < MAX_MISFIT:
                    densities[at] += PERFECT_FIT * priors[i, k] * math.exp(-cost / 2)
                if cost < least:
                    least, table[i, k] = cost, candidates[at]
    return table, densities


@kernel
def _place_corners(
    points: Array, children: Array, model_points: Array, model_children: Array, model_starts: Array, model_corners: Array,
    starts: Array, lines: Array, vectors: Array, priors: Array, noise_px: float,
) -> tuple[Array, Array, Array, Array]:  # fmt: skip
    """The same for corners. A corner's candidates are the corners that its lines' candidates form."""
    table, first = np.full(priors.shape, DUMMY), np.zeros(len(points) + 1, np.int64)
    candidates, densities, least = [0][:0], [0.0][:0], np.empty(priors.shape[1])
    for c in range(len(points)):
        least[:] = MAX_MISFIT
        for one in lines[starts[children[c, 0]] : starts[children[c, 0] + 1]]:
            for other in lines[starts[children[c, 1]] : starts[children[c, 1] + 1]]:
                target = corner_between(model_starts, model_corners, model_children, one, other)
                if target == DUMMY:
                    continue
                density = 0.0
                for k in range(priors.shape[1]):
                    dx = points[c, 0] + vectors[c, k, 0] - model_points[target, 0]
                    dy = points[c, 1] + vectors[c, k, 1] - model_points[target, 1]
                    cost = (dx * dx + dy * dy) / noise_px**2
                    density += PERFECT_FIT * priors[c, k] * math.exp(-cost / 2)
                    if cost < least[k]:
                        least[k], table[c, k] = cost, target
                candidates.append(target)
                densities.append(density)
        first[c + 1] = len(candidates)
    return table, first, np.array(candidates), np.array(densities)
