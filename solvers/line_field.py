"""The shared field, fitted to a problem's lines by their likelihood across themselves. Both solvers start from it."""

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.field.propagation import Clues, Estimate, Noise, propagate
from sar2map.solvers.field.relief import TIERS, Relief
from sar2map.solvers.field.trend import Trend
from sar2map.solvers.likelihood import profiles_across
from sar2map.solvers.problem import Problem
from sar2map.solvers.segments import midpoints, normals

PROFILE_PX = 8  # a line's likelihood is read this far to each side
LINE_NOISE = Noise(shown=0.8, scatter_px=0.5)  # until it is learnt
ROUNDS = 6  # enough to learn the look direction


def priors(problem: Problem) -> tuple[Trend, Relief]:
    """A plane over the data, and a rolling relief that is as fine as can be afforded."""
    points = midpoints(problem.data.lines)
    trend = Trend(np.append(points.min(axis=0), points.max(axis=0)))
    relief = Relief.over(trend.box, TIERS[1], max(problem.reach_px / 3, problem.noise_px) * np.eye(2))
    while not relief.is_affordable:
        relief = Relief.over(trend.box, TIERS[0]._replace(spacing_px=2 * relief.tier.spacing_px), relief.axes)
    return trend, relief


def fit_field(problem: Problem, moves: Array, variances: Array, trend: Trend, relief: Relief | None) -> Estimate:
    """Near where `moves` puts the lines, give or take `variances` across each."""
    lines, across = problem.data.lines, normals(problem.data.lines)
    ratios = profiles_across(problem, lines + moves[:, None], across, PROFILE_PX)
    clues = Clues(midpoints(lines), across, (moves * across).sum(axis=1), ratios, np.ones(len(lines)))
    return propagate(clues, trend, relief, clues.centres, variances, LINE_NOISE, ROUNDS)
