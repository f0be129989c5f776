"""The default dictionary: a super-clique's mappings are those that its rival displacements explain."""

import math

import numpy as np

from sar2map.solvers.compute import Array, kernel, together
from sar2map.solvers.graph import Lists
from sar2map.solvers.problem import MAX_MISFIT, Problem, misfit
from sar2map.solvers.relaxation.criterion import DUMMY, Dictionary, Measurements, super_cliques
from sar2map.solvers.relaxation.rivals import RivalFinder, moved
from sar2map.solvers.segments import midpoints

PERFECT_FIT = 20.0  # the density of a line that lies exactly on a map line, as a multiple of clutter's
ALIKE = 4.0  # deviations of the noise within which two neighbours' rivals are the same one


class GeometricLevels:
    """Each level's dictionary and measurements. `corners` and `graph` can be switched off, to see what they earn."""

    def __init__(self, problem: Problem, corners: bool = True, graph: bool = True) -> None:
        self.problem, self.with_graph = problem, graph
        self.rivals, links = together(RivalFinder(problem, corners, graph).find, lambda: _line_graph(problem, corners))
        self.links = self._if_linked(links)

    def lines(self) -> tuple[Dictionary, Measurements]:
        problem = self.problem
        moves, weights = self.rivals.at(midpoints(problem.data.lines))
        table, densities = _place_lines(
            moved(problem.data.lines, self.rivals.common),
            problem.model.lines,
            *problem.candidates,
            moves,
            weights,
            self.rivals.noise_px,
        )
        return self._level(self.links, problem.candidates, table, densities, moves, weights)

    def corners(self) -> tuple[Dictionary, Measurements]:
        problem, points = self.problem, self.problem.data.corners.points
        moves, weights = self.rivals.at(points)
        table, densities = _place_corners(
            moved(points, self.rivals.common), problem.model.corners.points, *problem.corner_candidates, moves, weights,
            self.rivals.noise_px,
        )  # fmt: skip
        return self._level(
            self._if_linked(problem.data.corner_graph), problem.corner_candidates, table, densities, moves, weights
        )

    def _if_linked(self, graph: Lists) -> Lists:
        return graph if self.with_graph else Lists(0 * graph.starts, graph.items[:0])

    def _level(
        self, graph: Lists, candidates: Lists, table: Array, densities: Array, moves: Array, weights: Array
    ) -> tuple[Dictionary, Measurements]:
        cliques, keep = super_cliques(graph), densities > 0
        labels = _read_off(*cliques, table, moves, ALIKE * self.problem.noise_px)
        starts = np.concatenate([[0], np.cumsum(keep)])[candidates.starts]
        return (
            Dictionary(cliques, np.arange(len(table) + 1) * table.shape[1], labels, weights.ravel() + 1e-12),
            Measurements(Lists(starts, candidates.items[keep]), densities[keep]),
        )


def _line_graph(problem: Problem, corners: bool) -> Lists:
    """A line's Delaunay neighbours, and the lines that it forms corners with, since their Voronoi cells touch too."""
    graph, count = problem.data.line_graph, len(problem.data.lines)
    if not corners:
        return graph
    pairs, _ = problem.data.corners.lines, problem.data.corner_graph  # built now, while the other thread is busy
    links = np.sort(np.concatenate([graph.owners() * count + graph.items, pairs @ [count, 1], pairs @ [1, count]]))
    links = links[np.diff(links, prepend=-1) > 0]
    return Lists.from_pairs(links // count, links % count, count)


@kernel
def _read_off(starts: Array, members: Array, table: Array, moves: Array, alike_px: float) -> Array:
    """Mapping k of a super-clique follows its centre's rival k. Each member takes its own that is most like that."""
    labels, at = np.full(len(members) * table.shape[1], DUMMY), 0
    for j in range(len(starts) - 1):
        for k in range(table.shape[1]):
            for member in members[starts[j] : starts[j + 1]]:
                least = alike_px**2
                for own in range(table.shape[1]):
                    gap = (moves[member, own, 0] - moves[j, k, 0]) ** 2 + (moves[member, own, 1] - moves[j, k, 1]) ** 2
                    if gap < least:
                        least, labels[at] = gap, table[member, own]
                at += 1
    return labels


@kernel
def _place_lines(
    data: Array, model: Array, starts: Array, candidates: Array, moves: Array, weights: Array, noise_px: float
) -> tuple[Array, Array]:
    """The model line that each rival puts each data line on, and each candidate's density."""
    table, densities = np.full(weights.shape, DUMMY), np.zeros(len(candidates))
    for i in range(len(data)):
        for k in range(weights.shape[1]):
            least = MAX_MISFIT
            for at in range(starts[i], starts[i + 1]):
                cost = misfit(data, i, model, candidates[at], moves[i, k, 0], moves[i, k, 1], noise_px)
                if cost < MAX_MISFIT:
                    densities[at] += PERFECT_FIT * weights[i, k] * math.exp(-cost / 2)
                if cost < least:
                    least, table[i, k] = cost, candidates[at]
    return table, densities


@kernel
def _place_corners(
    points: Array, targets: Array, starts: Array, candidates: Array, moves: Array, weights: Array, noise_px: float
) -> tuple[Array, Array]:
    """The same for corners."""
    table, densities = np.full(weights.shape, DUMMY), np.zeros(len(candidates))
    for c in range(len(points)):
        for k in range(weights.shape[1]):
            least = MAX_MISFIT
            for at in range(starts[c], starts[c + 1]):
                dx = points[c, 0] + moves[c, k, 0] - targets[candidates[at], 0]
                dy = points[c, 1] + moves[c, k, 1] - targets[candidates[at], 1]
                cost = (dx * dx + dy * dy) / noise_px**2
                if cost < MAX_MISFIT:
                    densities[at] += PERFECT_FIT * weights[c, k] * math.exp(-cost / 2)
                if cost < least:
                    least, table[c, k] = cost, candidates[at]
    return table, densities
