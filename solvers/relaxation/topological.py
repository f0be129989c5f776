"""The paper's dictionary: every cyclic rotation of a candidate's Delaunay ring, padded with dummy nodes."""

import itertools
from functools import cache

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.graph import Lists
from sar2map.solvers.problem import Problem
from sar2map.solvers.relaxation.criterion import DUMMY, P_DUMMY, Dictionary, Measurements, super_cliques
from sar2map.solvers.segments import directions, midpoints, near_pairs, normals

MOST_PADDING = 3  # rings that differ by more nodes have too many paddings to list, each of them improbable
MOST_CANDIDATES = 5  # the nearest few; each brings dozens of mappings
PERFECT_FIT = 3.0  # the density of a node that the pose puts exactly on a candidate, as a multiple of clutter's


class TopologicalLevels:
    """Each level's dictionary and measurements. Only the measurements know of geometry."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.spread_px = problem.noise_px + problem.reach_px / 2

    def lines(self) -> tuple[Dictionary, Measurements]:
        data, model, candidates = self.problem.data, self.problem.model, self.problem.candidates
        pairs = np.column_stack([candidates.owners(), candidates.items])
        mine, theirs = data.lines[pairs[:, 0]], model.lines[pairs[:, 1]]
        ends = mine - midpoints(theirs)[:, None]
        across = np.einsum("nea,na->ne", ends, normals(theirs))
        half = np.einsum("na,na->n", theirs[:, 1] - theirs[:, 0], directions(theirs))[:, None] / 2
        beyond = np.maximum(np.abs(np.einsum("nea,na->ne", ends, directions(theirs))) - half, 0)
        return self._level(data.line_graph, model.line_graph, pairs, (across**2 + beyond**2).mean(axis=1))

    def corners(self) -> tuple[Dictionary, Measurements]:
        data, model = self.problem.data, self.problem.model
        mine, theirs = data.corners.points, model.corners.points
        pairs = near_pairs(np.stack([mine, mine], 1), np.stack([theirs, theirs], 1), 2 * self.spread_px)
        squares = ((mine[pairs[:, 0]] - theirs[pairs[:, 1]]) ** 2).sum(axis=1)
        return self._level(data.corner_graph, model.corner_graph, pairs, squares)

    def _level(self, data: Lists, model: Lists, pairs: Array, squares: Array) -> tuple[Dictionary, Measurements]:
        order = np.lexsort((squares, pairs[:, 0]))
        owners = pairs[order, 0]
        order = order[np.arange(len(order)) - np.searchsorted(owners, owners) < MOST_CANDIDATES]
        candidates = Lists.from_pairs(pairs[order, 0], pairs[order, 1], len(data.starts) - 1)
        densities = PERFECT_FIT * np.exp(-squares[order] / (2 * self.spread_px**2))
        return topological_dictionary(data, model, candidates), Measurements(candidates, densities)


def topological_dictionary(data: Lists, model: Lists, candidates: Lists) -> Dictionary:
    """All of a super-clique's mappings are equally probable: P(S) = 1 / |P|."""
    rings = [np.concatenate([[a], model.of(a), [DUMMY]]) for a in range(len(model.starts) - 1)]
    labels, weights, first = [np.empty(0, np.int64)], [np.empty(0)], [0]
    for j, size in enumerate(np.diff(data.starts).tolist()):
        mine = [rings[a] for a in candidates.of(j) if abs(len(rings[a]) - 2 - size) <= MOST_PADDING]
        mappings = [ring[_alignments(size, len(ring) - 2)] for ring in mine]
        count = sum(map(len, mappings))
        for ring, block in zip(mine, mappings, strict=True):
            labels.append(block.ravel())
            weights.append(np.full(len(block), P_DUMMY ** max(len(ring) - 2 - size, 0) / count))
        first.append(first[-1] + count)
    return Dictionary(super_cliques(data), np.array(first), np.concatenate(labels), np.concatenate(weights))


@cache
def _alignments(data_size: int, model_size: int) -> Array:
    """Every way to lay one ring on another in cyclic order, as indices into (centre, ring..., dummy)."""
    shared, found = min(data_size, model_size), set()
    for places in itertools.combinations(range(data_size), shared):
        for chosen in itertools.combinations(range(1, model_size + 1), shared):
            for turn in range(max(shared, 1)):
                row = np.full(data_size, model_size + 1)
                row[list(places)] = chosen[turn:] + chosen[:turn]
                found.add((0, *row.tolist()))
    return np.array(sorted(found))
