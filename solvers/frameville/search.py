"""The first network of the solver: each region chooses among displaced copies of the map."""

from __future__ import annotations

import math

import numpy as np

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.frameville.dynamics import Schedule, settle
from sar2map.solvers.frameville.network import Network, Springs
from sar2map.solvers.frameville.regions import Regions
from sar2map.solvers.problem import MAX_MISFIT, Problem, misfit

STEP = 2.0
MAX_STEPS = 9
ODDS = 0.5
POOLS = (1.0, 1.0)
KEEP = 6.0
STEPS = 16
WIDE = 0.5
NARROW = 1.0
GAIN = (1.0, 1.0)
CG = 8


def find_displacement(problem: Problem, regions: Regions) -> Array:
    half = min(math.ceil(problem.reach_px / (STEP * problem.noise_px)), MAX_STEPS)
    step_px = max(STEP * problem.noise_px, problem.reach_px / MAX_STEPS)
    shifts = step_px * (np.indices((2 * half + 1, 2 * half + 1)).reshape(2, -1).T - half)
    shifts = shifts[np.hypot(*shifts.T) <= problem.reach_px + step_px / 2]
    evidence = _evidence(
        problem.data.lines, problem.model.lines, *problem.candidates, problem.weights, *shifts.T.copy(),
        math.hypot(problem.noise_px, 0.4 * step_px), ODDS
    )  # fmt: skip
    network = Network()
    frames = regions.frames(network, problem.reach_px)
    for level, trust in enumerate(POOLS):
        evidence = regions.links[level].matrix(regions.counts[level]).T @ evidence
        if not trust:
            continue
        rewards = trust * (evidence - evidence.max(axis=1, keepdims=True))
        owners, which = np.nonzero(rewards > -KEEP)
        matches = network.switches(owners)
        springs = Springs(frames[level][owners, :, None], np.ones(1), -shifts[which])
        network.terms([matches], rewards[owners, which] + KEEP, springs)
    wide, narrow = max(WIDE * problem.reach_px, NARROW * step_px), NARROW * step_px
    schedule = Schedule(STEPS, GAIN, (0.5 / wide**2, 0.5 / narrow**2), rate=1.0, parameter_steps=CG)
    return settle(network.objective(), schedule).parameters.reshape(-1, 2)


@kernel
def _evidence(
    data: Array,
    model: Array,
    starts: Array,
    candidates: Array,
    weights: Array,
    dxs: Array,
    dys: Array,
    blur_px: float,
    odds: float,
) -> Array:
    evidence = np.zeros((len(data), len(dxs)), np.float32)
    for i in range(len(data)):
        for a in candidates[starts[i] : starts[i + 1]]:
            for k in range(len(dxs)):
                fit = max(1 - misfit(data, i, model, a, dxs[k], dys[k], blur_px) / MAX_MISFIT, 0.0)
                evidence[i, k] = max(evidence[i, k], fit * fit)
        worth = weights[i] * math.log1p(odds / (evidence[i].mean() + 0.05))
        for k in range(len(dxs)):
            evidence[i, k] *= worth
    return evidence
