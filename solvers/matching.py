"""The solvers by name, and `match_segments`, which matches two plain sets of segments with any of them."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.headings import Lines
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.nearest import match_nearest
from sar2map.solvers.pairs import rigid_pose
from sar2map.solvers.pose import propose_poses
from sar2map.solvers.problem import NULL, TWIST, Problem, Solver
from sar2map.solvers.relaxation.geometric import GeometricLevels
from sar2map.solvers.relaxation.solver import match_relaxation
from sar2map.solvers.relaxation.topological import TopologicalLevels
from sar2map.solvers.rescore import Rescorer
from sar2map.solvers.segments import lengths, normals
from sar2map.solvers.vote import Search, Spread

REACH_PX = 24.0  # the largest warp that `match_segments` follows
NOISES_PX = (1.0, 1.5, 2.2, 3.2)  # deviations of the ends to choose among
NOISE_DOUBT = 2.0  # log likelihood that each step up must gain, since it lets more clutter in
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
    "single-level": partial(match_relaxation, dictionary=partial(GeometricLevels, corners=False), hierarchical=False),
    "topological": partial(match_relaxation, dictionary=TopologicalLevels),
}


class SegmentMatch(NamedTuple):
    labels: Array  # (n,) the model line of each data line, or -1
    matrix: Array  # (2, 3) the affine pose from the data to the model


def pose_problem(data: Array, model: Array) -> tuple[Problem, Array]:
    """Lay the data over the model: by pairs of whole lines if that is decisive, or else by the field vote."""
    sets, matrix = (Lines.plain(data), Lines.plain(model)), rigid_pose(data, model, NOISES_PX[0])
    if matrix is None:
        poses = propose_poses(*sets, Search(), FINEST_PX)
        matrix = poses[0].matrix if poses else np.eye(2, 3)
    else:  # under a warp the pairs fit one part only
        matrix = Rescorer(*sets, FINEST_PX, Search())(matrix).matrix
    placed = Hierarchy(data @ matrix[:, :2].T + matrix[:, 2])
    spacing = Spread.of(data).breadth / math.sqrt(len(data)) if len(data) else 0.0
    relief_px = max(RELIEF_PX, SPACINGS * spacing)
    problem = Problem(placed, Hierarchy(model), np.full(len(data), WEIGHT), REACH_PX, NOISES_PX[0], relief_px)
    return replace(problem, noise_px=_noise_px(problem)), matrix


def _noise_px(problem: Problem) -> float:
    """How noisy the ends are, from each line's twist against its nearest model line."""
    labels = match_nearest(replace(problem, reach_px=REACH_PX / 3, noise_px=NOISES_PX[-1]))
    data, model = problem.data.lines[labels != NULL], problem.model.lines[labels[labels != NULL]]
    twists = ((data[:, 1] - data[:, 0]) * normals(model)).sum(axis=1)
    deviations = np.hypot(math.sqrt(2) * np.array(NOISES_PX)[:, None], TWIST * lengths(data))  # a warp twists too
    true = np.exp(-((twists / deviations) ** 2) / 2) / (math.sqrt(2 * math.pi) * deviations)
    shares = np.array([0.3, 0.6, 0.9])[:, None, None]  # of true lines; clutter's twist is about flat
    support = np.log(shares * true + (1 - shares) / (10 * NOISES_PX[-1])).sum(axis=2).max(axis=0)
    return NOISES_PX[int(np.argmax(support - NOISE_DOUBT * np.arange(len(NOISES_PX))))]


def match_segments(data: Array, model: Array, solver: Solver = match_relaxation) -> SegmentMatch:
    problem, matrix = pose_problem(data, model)
    return SegmentMatch(solver(problem), matrix)
