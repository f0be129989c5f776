"""The solvers by name, and `match_segments`, which matches two plain sets of segments with any of them."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.fields import Lines
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.nearest import match_nearest
from sar2map.solvers.pairs import rigid_pose
from sar2map.solvers.pose import propose_poses
from sar2map.solvers.problem import Problem, Solver
from sar2map.solvers.relaxation.solver import match_relaxation
from sar2map.solvers.relaxation.topological import TopologicalLevels
from sar2map.solvers.rescore import Rescorer
from sar2map.solvers.vote import Search, Spread

REACH_PX = 24.0  # the largest warp that `match_segments` follows
NOISE_PX = 1.0
WEIGHT = 3.0  # a given segment is far likelier to be on the map than one found in speckle
RELIEF_PX = 100.0  # plain segments are cleaner than a scene's, so they can follow a tighter warp,
SPACINGS = 4  # but none tighter than this many times the distance between lines
FINEST_PX = 8.0  # the pose's last grid; a finer one would fit one part of a warp at the cost of the rest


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
    """Lay the data over the model: by pairs of whole lines if that is decisive, or else by the field vote."""
    sets, matrix = (Lines.plain(data), Lines.plain(model)), rigid_pose(data, model, NOISE_PX)
    if matrix is None:
        poses = propose_poses(*sets, Search(), FINEST_PX)
        matrix = poses[0].matrix if poses else np.eye(2, 3)
    else:  # under a warp the pairs fit one part only
        matrix = Rescorer(*sets, FINEST_PX, Search())(matrix).matrix
    placed = Hierarchy(data @ matrix[:, :2].T + matrix[:, 2])
    spacing = Spread.of(data).breadth / math.sqrt(len(data)) if len(data) else 0.0
    relief_px = max(RELIEF_PX, SPACINGS * spacing)
    return Problem(placed, Hierarchy(model), np.full(len(data), WEIGHT), REACH_PX, NOISE_PX, relief_px), matrix


def match_segments(data: Array, model: Array, solver: Solver = match_relaxation) -> SegmentMatch:
    problem, matrix = pose_problem(data, model)
    return SegmentMatch(solver(problem), matrix)
