"""The analog dynamics that minimise a Frameville objective: Hopfield and Tank's, with multipliers and annealing.

They descend the augmented Lagrangian

    L = E + sum(multiplier * h + penalty / 2 * h^2) + binary * sum(v * (1 - v))

in the switches v and the parameters F, and ascend it in the multipliers (Platt and Barr). The last sum and the
rising gain together make the switches binary (equation 2.4).
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.frameville.network import ON, Constraints, Objective, SpringMatrix

SHUT = 1e-4  # the springs behind a gate this far closed pull on nothing, and are skipped
FAINT = -20.0  # exp() of less than this is no different from zero beside 1
START_NOISE = 0.1  # the spread of a random start's potentials, times the first gain


@dataclass(frozen=True)
class Schedule:
    """How a network is annealed."""

    steps: int
    gain: tuple[float, float]  # the first and the last value of a geometric ramp
    time_step: float = math.inf  # below about 1 / penalty, the switches do not overshoot at any gain
    penalty: float = 1.0
    multiplier_rate: float = 0.0  # at most the penalty
    binary: float = 0.0  # at the last gain; it grows with the gain, so that it breaks ties and little else
    parameter_steps: int = 2  # of conjugate gradients, in each step


class State(NamedTuple):
    switches: Array
    parameters: Array
    multipliers: Array


def settle(objective: Objective, schedule: Schedule, rng: np.random.Generator | None = None) -> State:
    """Run the network from small potentials, random if `rng` is given, and return where it comes to rest."""
    count = objective.rivals[-1]
    state = State(np.ones(count), objective.parameters.copy(), np.zeros(len(objective.constraints.floors)))
    potentials = rng.normal(0, START_NOISE / schedule.gain[0], count) if rng else np.zeros(count)
    _activate(potentials, objective.rivals, schedule.gain[0], state.switches)
    for gain in np.geomspace(*schedule.gain, schedule.steps):
        now = replace(schedule, binary=schedule.binary * gain / schedule.gain[1])
        potentials -= min(schedule.time_step / gain, 1.0) * (potentials + switch_gradient(objective, state, now))
        _activate(potentials, objective.rivals, gain, state.switches)
        if len(state.parameters):
            tensions = _tensions(objective.gates, state.switches)
            _slacken(objective.springs, tensions, state.parameters, schedule.parameter_steps)
        state.multipliers[:] += schedule.multiplier_rate * _excess(objective.constraints, state, schedule.penalty)
    return state


def is_consistent(objective: Objective, state: State) -> bool:
    """Whether every constraint holds once the switches are rounded."""
    rounded = State(state.switches.round(), state.parameters, np.zeros_like(state.multipliers))
    return not _excess(objective.constraints, rounded, 1.0).any()


def switch_gradient(objective: Objective, state: State, schedule: Schedule) -> Array:
    """dL/dv."""
    costs = _costs(objective.rewards, objective.springs, state.parameters)
    prices = state.multipliers + schedule.penalty * _excess(objective.constraints, state, schedule.penalty)
    return _differentiate(objective.gates, costs, objective.constraints, prices, schedule.binary, state.switches)


@kernel
def _activate(potentials: Array, rivals: Array, gain: float, switches: Array) -> None:
    """A sigmoid shared among rivals, and "none of them" at potential zero. It keeps equation 3.2 exactly."""
    for group in range(len(rivals) - 1):
        top = 0.0
        for k in range(rivals[group], rivals[group + 1]):
            top = max(top, potentials[k])
        total = math.exp(-gain * top)
        for k in range(rivals[group], rivals[group + 1]):
            exponent = gain * (potentials[k] - top)
            switches[k] = math.exp(exponent) if exponent > FAINT else 0.0
            total += switches[k]
        for k in range(rivals[group], rivals[group + 1]):
            switches[k] /= total


@kernel
def _excess(constraints: Constraints, state: State, penalty: float) -> Array:
    """The h of each constraint. An inequality's slack counts only until its price has fallen to zero."""
    rows, switches, signs, floors = constraints
    h = np.zeros(len(floors))
    for k in range(len(rows)):
        h[rows[k]] += signs[k] * state.switches[switches[k]]
    for row in range(len(h)):
        h[row] = max(h[row], (floors[row] - state.multipliers[row]) / penalty)
    return h


@kernel
def _differentiate(
    gates: Array, costs: Array, constraints: Constraints, prices: Array, binary: float, v: Array
) -> Array:
    gradient = np.empty(len(v))
    for k in range(len(v)):
        gradient[k] = binary * (1 - 2 * v[k])
    for t in range(len(gates)):
        gradient[gates[t, 0]] += costs[t] * v[gates[t, 1]]
        if gates[t, 1] != ON:
            gradient[gates[t, 1]] += costs[t] * v[gates[t, 0]]
    rows, switches, signs, _ = constraints
    for k in range(len(rows)):
        gradient[switches[k]] += signs[k] * prices[rows[k]]
    return gradient


@kernel
def _costs(rewards: Array, springs: SpringMatrix, parameters: Array) -> Array:
    """H - reward, for each term."""
    starts, slots, slopes, stretches, terms = springs
    costs = np.empty(len(rewards))
    for t in range(len(rewards)):
        costs[t] = -rewards[t]
    for s in range(len(terms)):
        stretch = stretches[s]
        for at in range(starts[s], starts[s + 1]):
            stretch += slopes[at] * parameters[slots[at]]
        costs[terms[s]] += stretch * stretch
    return costs


@kernel
def _tensions(gates: Array, v: Array) -> Array:
    """What each term's springs are multiplied by."""
    tensions = np.ones(len(gates))
    for t in range(len(gates)):
        if gates[t, 0] != ON:
            gate = v[gates[t, 0]] * v[gates[t, 1]]
            tensions[t] = gate if gate > SHUT else 0.0
    return tensions


@helper
def _pulls(springs: SpringMatrix, tensions: Array, parameters: Array) -> tuple[Array, Array, Array, Array]:
    """Minus half the gradient in F, and half the Hessian.

    The Hessian comes as its diagonal, the part of that from springs on one parameter, and the other taut springs.
    """
    starts, slots, slopes, stretches, terms = springs
    pulls, diagonal, lone = np.zeros(len(parameters)), np.zeros(len(parameters)), np.zeros(len(parameters))
    coupled, count = np.empty(len(terms), np.int64), 0
    for s in range(len(terms)):
        tension = tensions[terms[s]]
        if tension == 0:
            continue
        stretch = stretches[s]
        for at in range(starts[s], starts[s + 1]):
            stretch += slopes[at] * parameters[slots[at]]
        for at in range(starts[s], starts[s + 1]):
            pulls[slots[at]] -= tension * stretch * slopes[at]
            diagonal[slots[at]] += tension * slopes[at] ** 2
        if starts[s + 1] - starts[s] == 1:
            lone[slots[starts[s]]] += tension * slopes[starts[s]] ** 2
        else:
            coupled[count] = s
            count += 1
    return pulls, diagonal, lone, coupled[:count]


@kernel
def _slacken(springs: SpringMatrix, tensions: Array, parameters: Array, steps: int) -> None:
    """Move the parameters toward the springs' least energy, by preconditioned conjugate gradients."""
    starts, slots, slopes, _, terms = springs
    pulls, diagonal, lone, coupled = _pulls(springs, tensions, parameters)
    direction, response, previous = np.zeros(len(pulls)), np.zeros(len(pulls)), 1.0
    for _step in range(steps):
        norm = 0.0
        for p in range(len(pulls)):
            norm += pulls[p] ** 2 / (diagonal[p] + 1e-12)
        if norm < 1e-18:
            return
        for p in range(len(pulls)):
            direction[p] = pulls[p] / (diagonal[p] + 1e-12) + norm / previous * direction[p]
            response[p] = lone[p] * direction[p]
        for s in coupled:
            stretch = 0.0
            for at in range(starts[s], starts[s + 1]):
                stretch += slopes[at] * direction[slots[at]]
            for at in range(starts[s], starts[s + 1]):
                response[slots[at]] += tensions[terms[s]] * stretch * slopes[at]
        curvature = 0.0
        for p in range(len(pulls)):
            curvature += direction[p] * response[p]
        for p in range(len(pulls)):
            parameters[p] += norm / curvature * direction[p]
            pulls[p] -= norm / curvature * response[p]
        previous = norm
