"""The frames of a scene, grouped before anything is matched, and the models of the map that each may match.

Fragments are the parts of the pyramid's long lines, and the lines at its top are the parts of junctions (ina). In the
map, a line has its own stretches as parts, and a junction has the two lines that meet there (INA).
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.frameville.pyramid import group_lines
from sar2map.solvers.graph import Lists
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.problem import Problem, line_frame
from sar2map.solvers.segments import midpoints

FRAGMENT, LINE, JUNCTION = range(3)
JUNCTION_NOISE = 1.5  # where two lines meet is less certain than either's ends, by this factor
MOST_JUNCTIONS = 8  # a junction that could be more of the map's than this says nothing
JUNCTION_PX = 8.0  # the junctions within a square this wide are one crossing, seen through several pairs of its arms
LEVELS = 2  # of the pyramid; relief bends a line of more than four fragments too much to match it whole


class Frames(NamedTuple):
    """Some frames, and their possible matches. Each match asks for a displacement, which is Gaussian."""

    points: Array  # (n, 2)
    weights: Array  # (n,)
    counts: Array  # (n,) of each frame's matches, which follow in the frames' order
    models: Array  # (k,) a line or a junction of the map
    moves: Array  # (k, 2) the displacement that fits best
    spreads: Array  # (k, 2, 2) its two principal deviations, as rows
    costs: Array  # (k,) the misfit that no displacement removes

    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.counts)), self.counts)


class Grouping(NamedTuple):
    """The fragments come first, in the problem's order."""

    frames: Frames
    kinds: Array  # (n,) FRAGMENT, LINE or JUNCTION
    is_in_line: Array  # (n,) whether the frame is a part of a long line
    rectangles: Array  # (r, 2) a whole's match and its part's, where ina and INA both hold


def group(problem: Problem, pyramid: bool, junctions: bool) -> Grouping:
    """Without the `pyramid`, junctions are formed by the fragments themselves."""
    count = len(problem.data.lines)
    levels, tops, parents = [_lines(problem, np.ones(count, bool))], problem, np.arange(count)
    if pyramid:
        top = group_lines(problem.data.lines, noise_px=problem.noise_px, levels=LEVELS)[-1]
        parents[top.fragments.items] = top.fragments.owners()
        tops = replace(problem, data=Hierarchy(top.lines), weights=np.bincount(parents, problem.weights))
    is_long = np.bincount(parents) > 1
    levels.append(_lines(tops, is_long))
    frame_of_top = count + np.cumsum(is_long) - 1  # a fragment that joined nothing stands for itself
    frame_of_top[parents[~is_long[parents]]] = np.flatnonzero(~is_long[parents])
    lines = Frames(*map(np.concatenate, zip(*levels, strict=True)))

    parts = np.flatnonzero(is_long[parents][levels[0].owners()])
    wholes = _find(lines, frame_of_top[parents[levels[0].owners()[parts]]], lines.models[parts])
    rectangles = [np.column_stack([wholes, parts])]
    if junctions:
        level, arms = _junctions(tops)
        wholes = len(lines.models) + np.arange(len(level.models))
        for mine in frame_of_top[arms[level.owners()]].T:
            for theirs in problem.model.corners.lines[level.models].T:
                rectangles.append(np.column_stack([wholes, _find(lines, mine, theirs)]))
        levels.append(level)
    kinds = np.repeat(np.arange(len(levels)), [len(level.points) for level in levels])
    found = np.concatenate(rectangles)
    return Grouping(
        Frames(*map(np.concatenate, zip(*levels, strict=True))),
        kinds,
        np.pad(is_long[parents], (0, len(kinds) - count)),
        found[(found >= 0).all(axis=1)],
    )


def _lines(problem: Problem, chosen: Array) -> Frames:
    counts, owners, models = _matches(problem.candidates, chosen)
    fits = _fit_lines(problem.data.lines, problem.model.lines, owners, models, problem.noise_px, 2 * problem.reach_px)
    return Frames(midpoints(problem.data.lines[chosen]), problem.weights[chosen], counts, models, *fits)


def _junctions(problem: Problem) -> tuple[Frames, Array]:
    """The strongest junction of each crossing, and its two lines."""
    (points, arms), options = problem.data.corners, np.diff(problem.corner_candidates.starts)
    weights, chosen = problem.weights[arms].min(axis=1), np.zeros(len(points), bool)
    ranked = np.flatnonzero((options > 0) & (options <= MOST_JUNCTIONS))
    ranked = ranked[np.argsort(-weights[ranked], kind="stable")]
    chosen[ranked[np.unique(points[ranked] // JUNCTION_PX @ [1, 1j], return_index=True)[1]]] = True
    counts, owners, models = _matches(problem.corner_candidates, chosen)
    moves = problem.model.corners.points[models] - points[owners]
    spreads = np.tile(JUNCTION_NOISE * problem.noise_px * np.eye(2), (len(models), 1, 1))
    return Frames(points[chosen], weights[chosen], counts, models, moves, spreads, np.zeros(len(models))), arms[chosen]


def _matches(candidates: Lists, chosen: Array) -> tuple[Array, Array, Array]:
    """How many candidates each chosen node has, and the node and the model of each."""
    owners = candidates.owners()
    return np.diff(candidates.starts)[chosen], owners[chosen[owners]], candidates.items[chosen[owners]]


def _find(frames: Frames, owners: Array, models: Array) -> Array:
    """The index of each frame's match with each model, or -1."""
    keys, wanted = frames.owners() << 32 | frames.models, owners << 32 | models
    order = np.argsort(keys, kind="stable")
    found = order[np.searchsorted(keys[order][:-1], wanted)]
    return np.where(keys[found] == wanted, found, -1)


@kernel
def _fit_lines(
    data: Array, model: Array, lines: Array, models: Array, noise_px: float, farthest_px: float
) -> tuple[Array, Array, Array]:
    """A match fixes the displacement across the map's line, and leaves it free to slide until an end overhangs."""
    moves, spreads, costs = np.empty((len(lines), 2)), np.empty((len(lines), 2, 2)), np.empty(len(lines))
    for k in range(len(lines)):
        vx, vy, across, along, slack, twist, overhang_variance = line_frame(data, lines[k], model, models[k], noise_px)
        back = min(max(-along - max(slack, 0.0), -farthest_px), farthest_px)
        forth = min(max(-along + max(slack, 0.0), -farthest_px), farthest_px)
        slide, play = (back + forth) / 2, math.sqrt((forth - back) ** 2 / 8 + overhang_variance)
        moves[k, 0], moves[k, 1] = slide * vx + across * vy, slide * vy - across * vx
        spreads[k, 0, 0], spreads[k, 0, 1] = -noise_px * vy, noise_px * vx
        spreads[k, 1, 0], spreads[k, 1, 1] = play * vx, play * vy
        costs[k] = twist + min(slack, 0.0) ** 2 / overhang_variance
    return moves, spreads, costs
