"""What the matches of the long lines and junctions lead one to expect of the displacement, by the shared field."""

from __future__ import annotations

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.field.posterior import Posterior, Sites
from sar2map.solvers.field.propagation import Clues, Estimate, Noise, propagate
from sar2map.solvers.field.relief import TIERS, Relief
from sar2map.solvers.field.trend import Trend
from sar2map.solvers.frameville.placements import Expectation
from sar2map.solvers.likelihood import profiles_across
from sar2map.solvers.problem import Problem
from sar2map.solvers.segments import midpoints, normals

FIELD_NOISE = 1.2  # how far even a right field strays from the truth, in deviations of the noise
START_PX = 2.0  # how far the pose, or a field through the first matches, may be out where it fits at all
PROFILE_PX = 8  # a fragment's likelihood is read this far to each side
LINE_NOISE = Noise(shown=0.8, scatter_px=0.5)  # until it is learnt
ROUNDS = 6  # enough to learn the look direction
STEP_SHARE = 0.25  # of the reach: a relief this large that explains less than a plane is straddling a seam


def anywhere(problem: Problem) -> Expectation:
    """A deviation of the whole reach is nearly flat within it, so on a grid the nearest line is not favoured."""
    return Expectation(np.zeros_like, _covariance(problem, problem.reach_px * np.eye(2)))


def along(problem: Problem, look: Array) -> Expectation:
    return Expectation(np.zeros_like, _covariance(problem, problem.reach_px * look[None]))


def about_field(problem: Problem, matched: Sites) -> tuple[Expectation, bool]:
    """Also returns whether a plane will do. What a smooth field misses of rough relief or a seam lies along the look.

    The matches only start the field. It is then held against all the fragments, so that chance earns nothing.
    """
    points = midpoints(problem.data.lines)
    trend = Trend(np.append(points.min(axis=0), points.max(axis=0)))
    relief = Relief.over(trend.box, TIERS[1], max(problem.reach_px / 3, problem.noise_px) * np.eye(2))
    while not relief.is_affordable:
        relief = Relief.over(trend.box, TIERS[0]._replace(spacing_px=2 * relief.tier.spacing_px), relief.axes)
    start = Posterior.of(matched, trend, relief)
    curved = _fit(problem, start.moves(points), start.along(points, normals(problem.data.lines))[1], trend, relief)
    plane = _fit(problem, np.zeros_like(points), np.zeros(len(points)), trend, None)
    assert curved.posterior.relief
    axes = curved.posterior.relief.axes
    size_px = np.linalg.norm(axes[0])
    if plane.log_evidence > curved.log_evidence and size_px < STEP_SHARE * problem.reach_px:
        return Expectation(plane.posterior.moves, _covariance(problem, axes[:0])), True
    axes = np.array([problem.reach_px * axes[0] / size_px, axes[1]])
    return Expectation(curved.posterior.moves, _covariance(problem, axes)), False


def _covariance(problem: Problem, axes: Array) -> Array:
    return (FIELD_NOISE * problem.noise_px) ** 2 * np.eye(2) + axes.T @ axes


def _fit(problem: Problem, moves: Array, variances: Array, trend: Trend, relief: Relief | None) -> Estimate:
    lines, across = problem.data.lines, normals(problem.data.lines)
    ratios = profiles_across(problem, lines + moves[:, None], across, PROFILE_PX)
    clues = Clues(midpoints(lines), across, (moves * across).sum(axis=1), ratios, np.ones(len(lines)))
    return propagate(clues, trend, relief, clues.centres, variances + START_PX**2, LINE_NOISE, ROUNDS)
