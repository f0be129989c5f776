"""The network that matches frames to the map. It has a neuron M for each placement, and three kinds of term.

    E = - sum of M[a] reward[a]                    its own fit (2.5)
        - sum of M[whole] M[part] RECTANGLE        ina and INA both hold (2.1)
        - sum of M[a] M[b] agreement[a, b]         neighbouring frames are displaced alike (2.5)

The placements of a frame are ISA siblings: each specialises "lies on the map", so they compete (2.6).
"""

from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.frameville.dynamics import Schedule, settle, switch_gradient
from sar2map.solvers.frameville.frames import Grouping
from sar2map.solvers.frameville.network import ON, Network
from sar2map.solvers.frameville.placements import Expectation, agreements, place

RECTANGLE = 1.0  # as in equation 2.1
AGREEMENT = 0.5  # neighbours are also each other's neighbours, so they are not independent witnesses
FAINT_WEIGHT = 0.5  # a frame with less evidence than this has little say in where its neighbours lie
SCHEDULE = Schedule(steps=12, gain=(0.3, 2.0))  # rivals share a frame until the gain passes 1


class Stage(NamedTuple):
    neighbours: int  # that each frame hears
    slope: float  # how fast the displacement may change between them
    rigidity: float  # how much a misfit in heading or length counts, since slopes turn and stretch a line
    reward: float  # of any match, against none


class FrameMatches(NamedTuple):
    frames: Array  # those that match anything
    matches: Array  # the winner among each one's rivals
    supports: Array  # what it gains: minus dE/dM

    def take(self, which: Array) -> FrameMatches:
        return FrameMatches(*(column[which] for column in self))


def settle_matches(
    grouping: Grouping, chosen: Array, heard: Array, expected: Expectation, stage: Stage
) -> FrameMatches:
    """Match the `chosen` frames. Those that are `heard` by their neighbours must be among them."""
    frames, network = grouping.frames, Network()
    placements = place(frames._replace(costs=stage.rigidity * frames.costs), chosen, expected)
    owners, neurons = placements.owners, np.full(len(frames.models), ON)  # ON marks a match with no neuron
    neurons[placements.matches] = switches = network.switches(owners)
    network.terms([switches], placements.log_shares + stage.reward * heard[owners])

    rectangles = neurons[grouping.rectangles]
    network.terms(list(rectangles[(rectangles != ON).all(axis=1)].T), RECTANGLE)

    voters = placements.take(heard[owners])
    pairs, logs = agreements(frames.points, voters, stage.neighbours, stage.slope / expected.deviation_px)
    if len(pairs):
        says = np.log1p(frames.weights[voters.owners] / FAINT_WEIGHT)
        says, (one, other) = np.sqrt(says / max(says.mean(), 1e-9)), pairs.T
        network.terms(list(neurons[voters.matches][pairs].T), AGREEMENT * logs * says[one] * says[other])

    objective = network.objective()
    state = settle(objective, SCHEDULE)
    values = state.switches[switches]
    winners = np.lexsort((-values, owners))[np.diff(owners, prepend=-1) > 0]
    # The general match is the sum of its specialisations (2.6), so it holds even if a line drawn twice splits them.
    winners = winners[np.bincount(owners, values)[owners[winners]] > 0.5]
    supports = -switch_gradient(objective, state, SCHEDULE)[switches[winners]]
    return FrameMatches(owners[winners], placements.matches[winners], supports)
