"""The first network of the solver: each region chooses among displaced copies of the map."""

from __future__ import annotations

import math

import numpy as np

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.frameville.dynamics import Schedule, settle
from sar2map.solvers.frameville.network import Network, Springs
from sar2map.solvers.frameville.regions import Regions
from sar2map.solvers.problem import MAX_MISFIT, Problem, line_frame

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


def find_displacements(problem: Problem, regions: Regions) -> Array:
    half = min(math.ceil(problem.reach_px / (STEP * problem.noise_px)), MAX_STEPS)
    step_px = max(STEP * problem.noise_px, problem.reach_px / MAX_STEPS)
    shifts = step_px * (np.indices((2 * half + 1, 2 * half + 1)).reshape(2, -1).T - half)
    shifts = shifts[np.hypot(*shifts.T) <= problem.reach_px + step_px / 2]
    evidence = _evidence(
        problem.data.lines, problem.model.lines, *problem.candidates, problem.weights, *shifts.T.astype(np.float32, order='C'),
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
    schedule = Schedule(STEPS, GAIN, (0.5 / wide**2, 0.5 / narrow**2), parameter_steps=CG)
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
        fits = evidence[i]
        for a in candidates[starts[i] : starts[i + 1]]:
            vx, vy, across, along, slack, twist, variance = line_frame(data, i, model, a, blur_px)
            if twist < MAX_MISFIT:
                for k in range(len(dxs)):
                    overhang = max(abs(along + dxs[k] * vx + dys[k] * vy) - slack, 0.0)
                    cost = ((across + dys[k] * vx - dxs[k] * vy) / blur_px) ** 2 + twist + overhang**2 / variance
                    fits[k] = max(fits[k], 1 - cost / MAX_MISFIT)
        chance = np.float32(0)
        for k in range(len(dxs)):
            fits[k] *= fits[k] * fits[k]
            chance += fits[k]
        worth = np.float32(math.log1p(odds * weights[i] / (chance / len(dxs) + 0.05)))
        for k in range(len(dxs)):
            fits[k] *= worth
    return evidence
