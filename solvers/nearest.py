"""Nearest-line matching: the baseline that trusts the pose and uses no structure."""

import numpy as np

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.problem import MAX_MISFIT, NULL, Problem, misfit


def match_nearest(problem: Problem) -> Array:
    """Give each data line the candidate that it lies closest to, if that is within reach."""
    limit = MAX_MISFIT + (problem.reach_px / problem.noise_px) ** 2
    return _nearest(problem.data.lines, problem.model.lines, *problem.candidates, problem.noise_px, limit)


@kernel
def _nearest(data: Array, model: Array, starts: Array, candidates: Array, noise_px: float, limit: float) -> Array:
    labels = np.full(len(data), NULL)
    for i in range(len(data)):
        least = limit
        for a in candidates[starts[i] : starts[i + 1]]:
            cost = misfit(data, i, model, a, 0.0, 0.0, noise_px)
            if cost < least:
                least, labels[i] = cost, a
    return labels
