"""The solvers by name, and `match_segments`, which matches two plain sets of segments with any of them."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sar2map.solvers.compute import Array
from sar2map.solvers.fields import Lines
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.nearest import match_nearest
from sar2map.solvers.pose import propose_poses
from sar2map.solvers.problem import NULL, Problem, Solver
from sar2map.solvers.relaxation.solver import match_relaxation
from sar2map.solvers.relaxation.topological import TopologicalLevels
from sar2map.solvers.segments import lengths
from sar2map.solvers.vote import Search

REACH_PX = 20.0  # the largest warp that `match_segments` follows
FINEST_PX = 5.0  # the pose's last grid; a finer one would fit one part of a warp at the cost of the rest


def _match_frameville(problem: Problem) -> Array:
    from sar2map.solvers.frameville.solver import match_frameville

    return match_frameville(problem)


SOLVERS: dict[str, Solver] = {
    "relaxation": match_relaxation,
    "frameville": _match_frameville,
    "nearest": match_nearest,
    "single-level": partial(match_relaxation, hierarchical=False),
    "topological": partial(match_relaxation, dictionary=TopologicalLevels),
}


class SegmentMatch(NamedTuple):
    labels: Array  # (n,) the model line of each data line, or -1
    matrix: Array  # (2, 3) the affine pose from the data to the model


def pose_problem(data: Array, model: Array) -> tuple[Problem, Array]:
    """Lay the data over the model by pose voting."""
    poses = propose_poses(Lines.plain(data), Lines.plain(model), Search(), FINEST_PX)
    matrix = poses[0].matrix if poses else np.eye(2, 3)
    placed = data @ matrix[:, :2].T + matrix[:, 2]
    return Problem(Hierarchy(placed), Hierarchy(np.ascontiguousarray(model, float)), np.ones(len(data)), REACH_PX), matrix


def match_segments(data: ArrayLike, model: ArrayLike, solver: str | Solver = "relaxation") -> SegmentMatch:
    problem, matrix = pose_problem(np.asarray(data, float), np.asarray(model, float))
    return SegmentMatch((SOLVERS[solver] if isinstance(solver, str) else solver)(problem), matrix)
