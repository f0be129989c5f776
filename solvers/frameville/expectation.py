"""What the matches of the long lines and junctions lead one to expect of the displacement, by the shared field."""

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.field.posterior import Posterior, Sites
from sar2map.solvers.frameville.placements import Expectation
from sar2map.solvers.line_field import fit_field, priors
from sar2map.solvers.problem import Problem
from sar2map.solvers.segments import midpoints, normals

FIELD_NOISE = 1.2  # how far even a right field strays from the truth, in deviations of the noise
START_PX = 2.0  # how far the pose, or a field through the first matches, may be out where it fits at all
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
    trend, relief = priors(problem)
    start = Posterior.of(matched, trend, relief)
    variances = start.along(points, normals(problem.data.lines))[1] + START_PX**2
    curved = fit_field(problem, start.moves(points), variances, trend, relief)
    plane = fit_field(problem, np.zeros_like(points), np.full(len(points), START_PX**2), trend, None)
    assert curved.posterior.relief
    axes = curved.posterior.relief.axes
    size_px = np.linalg.norm(axes[0])
    if plane.log_evidence > curved.log_evidence and size_px < STEP_SHARE * problem.reach_px:
        return Expectation(plane.posterior.moves, _covariance(problem, axes[:0])), True
    axes = np.array([problem.reach_px * axes[0] / size_px, axes[1]])
    return Expectation(curved.posterior.moves, _covariance(problem, axes)), False


def _covariance(problem: Problem, axes: Array) -> Array:
    return (FIELD_NOISE * problem.noise_px) ** 2 * np.eye(2) + axes.T @ axes
