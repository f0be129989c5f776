"""What corners propose. A corner that lands on one of the model's fixes the displacement in both directions."""

import math

import numpy as np

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.problem import Problem

CORNER_ODDS = 1.0  # that a corner of two clear lines is one of the model's


def corner_votes(
    problem: Problem, points: Array, groups: Array, moves: Array, noise_px: float, evidence: Array
) -> None:
    """Add to each group's evidence the log likelihood ratio of its corners, which lie at `points`, at each move."""
    odds = CORNER_ODDS * problem.weights[problem.data.corners.lines].min(axis=1)
    dx, dy = moves.T.astype(np.float32, order="C")
    _vote(points, problem.model.corners.points, *problem.corner_candidates, odds, groups, dx, dy, noise_px, evidence)


@kernel
def _vote(
    points: Array, targets: Array, starts: Array, candidates: Array, odds: Array, groups: Array, dx: Array, dy: Array,
    noise_px: float, evidence: Array,
) -> None:  # fmt: skip
    fits, narrow = np.empty(len(dx), np.float32), np.float32(1 / (9 * noise_px**2))
    for c in range(len(points)):
        if starts[c] == starts[c + 1]:
            continue
        fits[:] = 0
        for target in candidates[starts[c] : starts[c + 1]]:
            x, y = np.float32(targets[target, 0] - points[c, 0]), np.float32(targets[target, 1] - points[c, 1])
            for d in range(len(dx)):
                fits[d] = max(fits[d], np.float32(1) - narrow * ((dx[d] - x) ** 2 + (dy[d] - y) ** 2))
        gain, total = np.float32(math.log1p(odds[c])), evidence[groups[c]]
        for d in range(len(dx)):
            total[d] += gain * fits[d] * fits[d] * fits[d]
