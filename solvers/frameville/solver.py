"""Frameville as a solver: the map is the model base, and the scene's lines and junctions are the frames."""

from __future__ import annotations

import numpy as np

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.frameville.dynamics import Schedule, settle
from sar2map.solvers.frameville.network import Network, Springs
from sar2map.solvers.frameville.pyramid import group_lines
from sar2map.solvers.frameville.regions import Regions
from sar2map.solvers.frameville.search import find_displacement
from sar2map.solvers.problem import MAX_MISFIT, NULL, Problem, misfit
from sar2map.solvers.segments import midpoints, normals

SLACK = 2.0
REWARD = 9.0
LINE_REWARD = 2.0
JUNCTION_REWARD = 1.5
SCHEDULE = Schedule(steps=10, gain=(0.3, 2.0), rate=0.8, parameter_steps=4)


def match_frameville(problem: Problem) -> Array:
    """The model line that each data line lies on, or `NULL`."""
    data, model = problem.data.lines, problem.model.lines
    labels = np.full(len(data), NULL)
    if not len(problem.candidates.items):
        return labels
    regions = Regions.over(midpoints(data))
    start = find_displacement(problem, regions)
    shifts = regions.links[0].matrix(len(start)) @ start

    lines, models = problem.candidates.owners(), problem.candidates.items
    near = _misfits(data, model, lines, models, shifts, SLACK * problem.noise_px) < MAX_MISFIT
    lines, models = lines[near], models[near]
    network = Network()
    frames = regions.frames(network, problem.reach_px, start)[0]
    matches = network.switches(lines)
    across = normals(model)[models] / problem.noise_px
    offsets = ((midpoints(data)[lines] - model[models, 0]) * across).sum(axis=1)
    fixed = (
        _misfits(data, model, lines, models, shifts, problem.noise_px)
        - (offsets + (shifts[lines] * across).sum(axis=1)) ** 2
    )
    slots = frames[regions.links[0].regions[lines]].reshape(-1, 1, 8)
    slopes = (regions.links[0].shares[lines, :, None] * across[:, None]).reshape(-1, 1, 8)
    network.terms([matches], REWARD - fixed, Springs(slots, slopes, offsets[:, None]))

    # Long lines
    owner = np.empty(len(data), np.int64)
    fragments = group_lines(data, noise_px=problem.noise_px)[-1].fragments
    owner[fragments.items] = fragments.owners()
    keys, whole, counts = np.unique(owner[lines] * len(model) + models, return_inverse=True, return_counts=True)
    wholes = np.zeros(len(keys), np.int64)
    wholes[counts > 1] = network.switches(keys[counts > 1] // len(model))
    part = counts[whole] > 1
    network.terms([wholes[whole[part]], matches[part]], np.full(part.sum(), LINE_REWARD))
    network.terms([wholes[counts > 1]], np.full((counts > 1).sum(), -LINE_REWARD))

    on = settle(network.objective(), SCHEDULE).switches[matches] > 0.5
    labels[lines[on]] = models[on]
    return labels


@kernel
def _misfits(data: Array, model: Array, lines: Array, models: Array, shifts: Array, noise_px: float) -> Array:
    misfits = np.empty(len(lines))
    for k, i in enumerate(lines):
        misfits[k] = misfit(data, i, model, models[k], shifts[i, 0], shifts[i, 1], noise_px)
    return misfits
