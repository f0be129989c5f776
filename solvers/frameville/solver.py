"""Frameville as a solver: the map is the model base, and the scene's fragments, lines and junctions are the frames.

Two networks settle in turn. The first finds each region's displacement to within a pixel or two. The second, here,
has a match M for every fragment and map line that this leaves plausible, and refines the displacements with them.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.frameville.dynamics import Schedule, settle
from sar2map.solvers.frameville.network import Network
from sar2map.solvers.frameville.pyramid import group_lines
from sar2map.solvers.frameville.regions import Field, Regions, springs_along
from sar2map.solvers.frameville.search import find_field
from sar2map.solvers.graph import Lists
from sar2map.solvers.problem import MAX_MISFIT, NULL, Problem, misfit
from sar2map.solvers.segments import midpoints, normals

SLACK = 2.0  # the first network's displacements are good to about this many deviations of the noise
FRAGMENT_REWARD = MAX_MISFIT  # so a lone fragment matches out to three deviations
LINE_REWARD = 2.0  # fragments of one line agree on their map line unless another fits clearly better
JUNCTION_REWARD = 1.5  # less than a line's, since clutter forms junctions more readily than it lines up
SCHEDULE = Schedule(steps=10, gain=(0.3, 2.0), parameter_steps=4)  # a gain of 0.5 weighs misfits as probabilities


class Neurons(NamedTuple):
    """The M neurons of the fragments, in the order of the fragments."""

    fragments: Array
    models: Array
    switches: Array


def match_frameville(problem: Problem) -> Array:
    """The model line that each data line lies on, or `NULL`."""
    labels = np.full(len(problem.data.lines), NULL)
    if not len(problem.candidates.items):
        return labels
    regions = Regions.over(midpoints(problem.data.lines), problem.relief_px)
    field, supported = find_field(problem, regions)
    network = Network()
    matches = _match_fragments(network, problem, regions, field, supported)
    _match_lines(network, problem, matches)
    _match_junctions(network, problem, matches)
    on = settle(network.objective(), SCHEDULE).switches[matches.switches] > 0.5
    labels[matches.fragments[on]] = matches.models[on]
    return labels


def _match_fragments(network: Network, problem: Problem, regions: Regions, field: Field, supported: Array) -> Neurons:
    """H is the misfit of the displaced fragment. Its offset across the map line is a spring on the four regions.

    A fragment whose regions match nothing gets no neuron: its matches would be chance, and would mislead the fit.
    """
    data, model, links = problem.data.lines, problem.model.lines, regions.links[0]
    shifts = links.matrix @ field.displacements[: links.size]
    fragments, models = problem.candidates.owners(), problem.candidates.items
    near = supported[fragments] & (
        _misfits(data, model, fragments, models, shifts, SLACK * problem.noise_px) < MAX_MISFIT
    )
    fragments, models = fragments[near], models[near]
    across = normals(model[models]) / problem.noise_px
    offsets = ((midpoints(data[fragments]) - model[models, 0]) * across).sum(axis=1)
    stretch = offsets + (shifts[fragments] * across).sum(axis=1)
    twist_and_overhang = _misfits(data, model, fragments, models, shifts, problem.noise_px) - stretch**2
    ends = regions.frames(network, field)[links.regions[fragments]]
    springs = springs_along(across[:, None], ends, links.shares[fragments], offsets[:, None])
    switches = network.switches(fragments)
    network.terms([switches], FRAGMENT_REWARD - twist_and_overhang, springs)
    return Neurons(fragments, models, switches)


def _match_lines(network: Network, problem: Problem, matches: Neurons) -> None:
    """A line of the pyramid may match any map line that two or more of its fragments may."""
    fragments, which = np.unique(matches.fragments, return_inverse=True)
    top = group_lines(problem.data.lines[fragments], noise_px=problem.noise_px)[-1].fragments
    lines = top.owners()[np.argsort(top.items)][which]
    _, wholes, sizes = np.unique(lines * len(problem.model.lines) + matches.models, False, True, True)
    shared = sizes[wholes] > 1
    _reward_wholes(network, lines[shared], wholes[shared], matches.switches[shared], LINE_REWARD)


def _match_junctions(network: Network, problem: Problem, matches: Neurons) -> None:
    """A junction of two fragments may match any junction of the map whose two lines they may match."""
    arms = problem.data.corners.lines
    options = Lists.from_pairs(matches.fragments, np.arange(len(matches.fragments)), len(problem.data.lines))
    junctions, first = _expand(options, arms[:, 0])
    kept, second = _expand(options, arms[junctions, 1])
    junctions, parts = junctions[kept], np.column_stack([first[kept], second])
    key = np.array([len(problem.model.lines), 1])
    meet = np.isin(np.sort(matches.models[parts], axis=1) @ key, problem.model.corners.lines @ key)
    owners, wholes = np.repeat(junctions[meet], 2), np.repeat(np.flatnonzero(meet), 2)
    _reward_wholes(network, owners, wholes, matches.switches[parts[meet]].ravel(), JUNCTION_REWARD)


def _reward_wholes(network: Network, frames: Array, wholes: Array, parts: Array, reward: float) -> None:
    """The rectangle rule (2.1) for rectangles of a frame, one of its possible matches, and a part's switch.

    The first rectangle of a match only pays for the match itself, so it takes two parts to gain anything.
    """
    _, first, which = np.unique(wholes, return_index=True, return_inverse=True)
    switches = network.switches(frames[first])
    network.terms([switches], -reward)
    network.terms([switches[which], parts], reward)


def _expand(lists: Lists, nodes: Array) -> tuple[Array, Array]:
    """The items of each of `nodes`, after the position in `nodes` that each came from."""
    sizes = np.diff(lists.starts)[nodes]
    positions = np.repeat(np.arange(len(nodes)), sizes)
    return positions, lists.items[np.arange(len(positions)) + (lists.starts[nodes + 1] - np.cumsum(sizes))[positions]]


@kernel
def _misfits(data: Array, model: Array, fragments: Array, models: Array, shifts: Array, noise_px: float) -> Array:
    misfits = np.empty(len(fragments))
    for k, i in enumerate(fragments):
        misfits[k] = misfit(data, i, model, models[k], shifts[i, 0], shifts[i, 1], noise_px)
    return misfits
