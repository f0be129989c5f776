"""The analog dynamics that minimise a Frameville objective: Hopfield and Tank's, with multipliers and annealing.

They descend the augmented Lagrangian

    L = E + sum(multiplier * h + penalty / 2 * h^2) + binary * sum(v * (1 - v))

in the switches v and the parameters F, and ascend it in the multipliers (Platt and Barr). The last sum and the
rising gain together make the switches binary (equation 2.4).
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.frameville.network import ON, Objective, Products, SpringMatrix

SHUT = 1e-4  # the springs behind a gate this far closed pull on nothing, and are skipped
FAINT = -20.0  # exp() of less than this is no different from zero beside 1
START_NOISE = 0.1  # the spread of a random start's potentials, times the first gain


@dataclass(frozen=True)
class Schedule:
    """How a network is annealed. A pair holds the first and the last value of a geometric ramp."""

    steps: int
    gain: tuple[float, float]
    stiffness: tuple[float, float] = (1.0, 1.0)  # scales the gated springs: slack ones tolerate poor parameters
    rate: float = 0.5  # how far a switch's potential moves toward its input in one step
    penalty: float = 0.0
    multiplier_rate: float = 0.0
    binary: float = 0.0
    parameter_steps: int = 2  # of conjugate gradients, in each step


class State(NamedTuple):
    switches: Array
    parameters: Array
    multipliers: Array


def settle(objective: Objective, schedule: Schedule, rng: np.random.Generator | None = None) -> State:
    """Run the network from small potentials, random if `rng` is given, and return where it comes to rest."""
    count = objective.rivals[-1]
    state = State(np.ones(count), objective.parameters.copy(), np.zeros(objective.constraint_count))
    potentials = rng.normal(0, START_NOISE / schedule.gain[0], count) if rng else np.zeros(count)
    _activate(potentials, objective.rivals, schedule.gain[0], state.switches)
    ramps = (np.geomspace(*ends, schedule.steps) for ends in (schedule.gain, schedule.stiffness))
    for gain, stiffness in zip(*ramps, strict=True):
        potentials -= schedule.rate * (potentials + switch_gradient(objective, state, schedule, stiffness))
        _activate(potentials, objective.rivals, gain, state.switches)
        tensions = _tensions(objective.terms, state.switches, stiffness)
        _slacken(objective.springs, tensions, state.parameters, schedule.parameter_steps)
        state.multipliers[:] += schedule.multiplier_rate * violations(objective, state.switches)
    return state


def lagrangian(objective: Objective, state: State, schedule: Schedule) -> float:
    """L, with the springs at their full stiffness."""
    v, h = state.switches, violations(objective, state.switches)
    energy = v[objective.terms.gates].prod(axis=1) @ _costs(objective.terms, objective.springs, state.parameters, 1.0)
    return float(energy + (state.multipliers + schedule.penalty / 2 * h) @ h + schedule.binary * v @ (1 - v))


def violations(objective: Objective, switches: Array) -> Array:
    """The value h of each constraint: zero where it holds."""
    return _sums(objective.monomials, objective.rows, objective.constraint_count, switches)


def switch_gradient(objective: Objective, state: State, schedule: Schedule, stiffness: float = 1.0) -> Array:
    """dL/dv."""
    v, (terms, monomials) = state.switches, (objective.terms, objective.monomials)
    gradient = schedule.binary * (1 - 2 * v)
    _differentiate(terms.gates, _costs(terms, objective.springs, state.parameters, stiffness), v, gradient)
    prices = state.multipliers + schedule.penalty * violations(objective, v)
    _differentiate(monomials.gates, monomials.coefficients * prices[objective.rows], v, gradient)
    return gradient


def parameter_gradient(objective: Objective, state: State) -> Array:
    """dL/dF."""
    return -2 * _pulls(objective.springs, _tensions(objective.terms, state.switches, 1.0), state.parameters)[0]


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
def _sums(monomials: Products, rows: Array, count: int, v: Array) -> Array:
    gates, coefficients = monomials
    sums = np.zeros(count)
    for t in range(len(rows)):
        sums[rows[t]] += coefficients[t] * v[gates[t, 0]] * v[gates[t, 1]] * v[gates[t, 2]]
    return sums


@kernel
def _differentiate(gates: Array, coefficients: Array, v: Array, gradient: Array) -> None:
    """Add the gradient of a sum of products of switches."""
    for t in range(len(gates)):
        a, b, c = gates[t, 0], gates[t, 1], gates[t, 2]
        gradient[a] += coefficients[t] * v[b] * v[c]
        if b != ON:
            gradient[b] += coefficients[t] * v[a] * v[c]
        if c != ON:
            gradient[c] += coefficients[t] * v[a] * v[b]


@kernel
def _costs(terms: Products, springs: SpringMatrix, parameters: Array, stiffness: float) -> Array:
    """H - reward, for each term."""
    starts, slots, slopes, stretches, owners = springs
    costs = terms.coefficients.copy()
    for s in range(len(owners)):
        stretch = stretches[s]
        for at in range(starts[s], starts[s + 1]):
            stretch += slopes[at] * parameters[slots[at]]
        costs[owners[s]] += stiffness * stretch * stretch
    return costs


@kernel
def _tensions(terms: Products, v: Array, stiffness: float) -> Array:
    """What each term's springs are multiplied by."""
    gates = terms.gates
    tensions = np.ones(len(gates))
    for t in range(len(gates)):
        if gates[t, 0] != ON:
            gate = v[gates[t, 0]] * v[gates[t, 1]] * v[gates[t, 2]]
            tensions[t] = stiffness * gate if gate > SHUT else 0.0
    return tensions


@kernel
def _pulls(springs: SpringMatrix, tensions: Array, parameters: Array) -> tuple[Array, Array, Array, Array]:
    """Minus half the gradient in F, and half the Hessian.

    The Hessian comes as its diagonal, the part of that from springs on one parameter, and the other taut springs.
    """
    starts, slots, slopes, stretches, owners = springs
    pulls, diagonal, lone = np.zeros(len(parameters)), np.zeros(len(parameters)), np.zeros(len(parameters))
    coupled, count = np.empty(len(owners), np.int64), 0
    for s in range(len(owners)):
        tension = tensions[owners[s]]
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
    starts, slots, slopes, _, owners = springs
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
                response[slots[at]] += tensions[owners[s]] * stretch * slopes[at]
        curvature = 0.0
        for p in range(len(pulls)):
            curvature += direction[p] * response[p]
        for p in range(len(pulls)):
            parameters[p] += norm / curvature * direction[p]
            pulls[p] -= norm / curvature * response[p]
        previous = norm
