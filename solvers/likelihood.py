"""How well each data line lies on the model as it is displaced. Landing on a model line counts by its rarity."""

import math

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.problem import MAX_MISFIT, Problem, line_frame

LEAST_CHANCE = 0.1  # however sparse the map, clutter is dense enough to land on it this often


def summed_evidence(problem: Problem, lines: Array, groups: Array, moves: Array, noise_px: float) -> Array:
    """The log likelihood ratio `(groups, moves)` of each group of `lines`: the problem's own, perhaps displaced."""
    evidence = np.zeros((groups.max(initial=-1) + 1, len(moves)), np.float32)
    dx, dy = moves.T.astype(np.float32, order="C")
    _gather(lines, problem.model.lines, *problem.candidates, problem.weights, groups, dx, dy, noise_px, evidence)
    return evidence


def profiles_across(problem: Problem, lines: Array, across: Array, reach: int) -> Array:
    """Each line's likelihood, with a mean of 1, as it moves by whole pixels along its own direction in `across`."""
    fits = _profiles(lines, problem.model.lines, *problem.candidates, across, reach, problem.noise_px)
    ratios = 1 + fits * (problem.weights / (fits.mean(axis=1) + LEAST_CHANCE / 2))[:, None].astype(np.float32)
    return ratios / ratios.mean(axis=1, keepdims=True)


@helper
def _fits(
    data: Array, i: int, model: Array, candidates: Array, dx: Array, dy: Array, noise_px: float, fits: Array
) -> None:
    """Close to exp(-misfit / 2) for the best of the candidates, at each displacement."""
    fits[:] = 0
    for a in candidates:
        vx, vy, across, along, slack, twist, overhang_variance = line_frame(data, i, model, a, noise_px)
        if twist >= MAX_MISFIT:
            continue
        ux, uy, off, mid, free = (
            np.float32(vx),
            np.float32(vy),
            np.float32(across),
            np.float32(along),
            np.float32(slack),
        )
        top = np.float32(1 - twist / MAX_MISFIT)
        narrow, long = np.float32(1 / (MAX_MISFIT * noise_px**2)), np.float32(1 / (MAX_MISFIT * overhang_variance))
        for d in range(len(dx)):
            sideways = off + dy[d] * ux - dx[d] * uy
            overhang = max(abs(mid + dx[d] * ux + dy[d] * uy) - free, np.float32(0))
            fits[d] = max(fits[d], top - narrow * sideways * sideways - long * overhang * overhang)
    for d in range(len(dx)):
        fits[d] = fits[d] * fits[d] * fits[d]


@kernel
def _gather(
    data: Array, model: Array, starts: Array, candidates: Array, weights: Array, groups: Array, dx: Array, dy: Array,
    noise_px: float, evidence: Array,
) -> None:  # fmt: skip
    fits = np.empty(len(dx), np.float32)
    for i in range(len(data)):
        if starts[i] == starts[i + 1]:
            continue
        _fits(data, i, model, candidates[starts[i] : starts[i + 1]], dx, dy, noise_px, fits)
        chance = np.float32(0)
        for d in range(len(dx)):
            chance += fits[d]
        gain, total = np.float32(math.log1p(weights[i] / (chance / len(dx) + LEAST_CHANCE))), evidence[groups[i]]
        for d in range(len(dx)):
            total[d] += gain * fits[d]


@kernel
def _profiles(
    data: Array, model: Array, starts: Array, candidates: Array, across: Array, reach: int, noise_px: float
) -> Array:
    fits = np.empty((len(data), 2 * reach + 1), np.float32)
    dx, dy = np.empty(2 * reach + 1, np.float32), np.empty(2 * reach + 1, np.float32)
    for i in range(len(data)):
        for d in range(2 * reach + 1):
            dx[d], dy[d] = (d - reach) * across[i, 0], (d - reach) * across[i, 1]
        _fits(data, i, model, candidates[starts[i] : starts[i + 1]], dx, dy, noise_px, fits[i])
    return fits
