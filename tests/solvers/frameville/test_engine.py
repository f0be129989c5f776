"""The Frameville engine against the paper's equations and experiments."""

import itertools

import numpy as np
import pytest
from frameville_cases import PLANES, ROLES, SHAPES, T_AND_L, t_and_l_layout
from hypothesis import given, settings
from hypothesis import strategies as st

from sar2map.solvers.frameville.dynamics import Schedule, State, _pulls, _tensions, settle, switch_gradient
from sar2map.solvers.frameville.models import ModelBase, offset
from sar2map.solvers.frameville.network import ON, Network, Springs
from sar2map.solvers.frameville.recognition import IDLE, SCHEDULE, TETHER, build, recognise

RADIUS = 3.5  # an L's bottom stick is 3.2 from its main part
TWO_PLANES = np.array([[0, 0, 0], [1, 0, 0.7], [5, 5, 0], [6, 5, 0.1], [2, 2, 1.5]])


def lagrangian(objective, state, schedule):
    """The L that the dynamics descend, written out with no kernel."""
    v, springs, (rows, switches, signs, floors) = state.switches, objective.springs, objective.constraints
    owners = np.repeat(np.arange(len(springs.terms)), np.diff(springs.starts))
    stretches = springs.stretch + np.bincount(owners, springs.slopes * state.parameters[springs.slots])
    costs = np.bincount(springs.terms, stretches**2, len(objective.rewards)) - objective.rewards
    h = np.maximum(np.bincount(rows, signs * v[switches]), (floors - state.multipliers) / schedule.penalty)
    prices = state.multipliers + schedule.penalty / 2 * h
    return v[objective.gates].prod(axis=1) @ costs + prices @ h + schedule.binary * v @ (1 - v)


def parameter_gradient(objective, state):
    return -2 * _pulls(objective.springs, _tensions(objective.gates, state.switches), state.parameters)[0]


def random_objective(rng):
    """Every kind of term and constraint, on a few neurons."""
    network = Network()
    switches, slots = network.switches(rng.integers(0, 4, 9)), network.parameters(rng.normal(size=6))
    for factors, width in itertools.product(range(3), (1, 3)):
        springs = Springs(rng.choice(slots, (5, 2, width)), rng.normal(size=(5, 2, width)), rng.normal(size=(5, 2)))
        network.terms(list(rng.choice(switches, (factors, 5))), rng.normal(size=5), springs)
    for at_most in (False, True):
        left, right = ([(rng.integers(0, 4, 6), rng.choice(switches, 6))] for _ in range(2))
        network.require(left, right, at_most=at_most)
    return network.objective()


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 2**32), st.booleans())
def test_gradients_agree_with_finite_differences(seed, paper):
    rng = np.random.default_rng(seed)
    objective = build(PLANES, TWO_PLANES, RADIUS)[0] if paper else random_objective(rng)
    schedule = Schedule(1, (1, 1), penalty=0.7, binary=0.3)
    switches = np.append(1.0, rng.random(objective.rivals[-1] - 1))
    parameters = objective.parameters + rng.normal(size=len(objective.parameters))
    state = State(switches, parameters, rng.random(len(objective.constraints.floors)))

    def differences(name, step=1e-6):
        values = getattr(state, name)
        return [
            (
                lagrangian(objective, state._replace(**{name: values + nudge}), schedule)
                - lagrangian(objective, state._replace(**{name: values - nudge}), schedule)
            )
            / (2 * step)
            for nudge in step * np.eye(len(values))
        ]

    free = slice(ON + 1, None)
    assert switch_gradient(objective, state, schedule)[free] == pytest.approx(differences("switches")[free], abs=1e-5)
    assert parameter_gradient(objective, state) == pytest.approx(differences("parameters"), abs=1e-2)


def test_parameters_settle_at_the_least_squares_solution():
    rng = np.random.default_rng(0)
    matrix, targets, network = rng.normal(size=(12, 4)), rng.normal(size=12), Network()
    slots = network.parameters(np.zeros(4))
    network.terms([], 0.0, Springs(np.tile(slots, (12, 1, 1)), matrix[:, None], -targets[:, None]))
    state = settle(network.objective(), Schedule(1, (1, 1), parameter_steps=4))
    assert state.parameters == pytest.approx(np.linalg.lstsq(matrix, targets)[0])


def converged(base, data, seed):
    """The paper's own variables at convergence: M by model, the dense ina, and the wholes' parameters."""
    objective, neurons = build(base, data, RADIUS)
    state = settle(objective, SCHEDULE, np.random.default_rng(seed))
    ina = np.zeros((len(data), len(data)))
    ina[neurons.links[:, 0] - len(data), neurons.links[:, 1]] = state.switches[neurons.ina]
    matches = {name: state.switches[switches] for name, switches in neurons.matches.items()}
    return matches, ina, state.parameters[neurons.slots[0]], objective, state


CONVERGED = [(PLANES, TWO_PLANES), *((T_AND_L, t_and_l_layout(np.random.default_rng(seed))[0]) for seed in range(5))]


@pytest.mark.parametrize(("base", "data"), CONVERGED)
def test_the_papers_constraints_hold_at_convergence(base, data):
    m, ina, _, _, state = converged(base, data, seed=1)
    zero = pytest.approx(0, abs=0.02)
    assert sum(m[whole].sum() for whole in base.parts) > 1.9
    for part in {part for parts in base.parts.values() for part in parts}:
        wholes = sum(m[whole] for whole in base.parts if part in base.parts[whole])
        assert wholes - ina @ m[part] == zero  # 2.2
    wholes = [whole for whole in base.parts if whole not in base.isa]
    parts = {part for whole in wholes for part in base.parts[whole]}
    assert sum(map(m.get, wholes)) @ ina - sum(map(m.get, parts)) == zero  # 2.3, summed over wholes that share parts
    assert state.switches * (1 - state.switches) == zero  # 2.4
    for general in set(base.isa.values()):
        assert m[general] - sum(m[special] for special in base.isa if base.isa[special] == general) == zero  # 2.6
    for one, other in itertools.combinations(m, 2):
        if base.siblings(one) == base.siblings(other):
            assert m[one] * m[other] == zero  # 3.2
    assert ina.sum(axis=0).max() <= 1 + 1e-9  # 3.2


@pytest.mark.parametrize(("base", "data"), CONVERGED)
def test_the_energy_is_the_papers_sum_over_rectangles(base, data):
    m, ina, frames, objective, state = converged(base, data, seed=2)
    m, ina = {name: values.round() for name, values in m.items()}, ina.round()
    energy = IDLE * (ina.sum() + sum(map(np.sum, m.values()))) + ((TETHER * (frames - data)) ** 2).sum()
    for whole, parts in base.parts.items():
        for (part, metric), (i, j) in itertools.product(parts.items(), np.ndindex(ina.shape)):
            energy += ina[i, j] * m[whole][i] * m[part][j] * ((metric(frames[i], data[j]) ** 2).sum() - 1)  # 2.5, 2.1
    binary = State(state.switches.round(), state.parameters, np.zeros_like(state.multipliers))
    assert energy < -3
    assert lagrangian(objective, binary, SCHEDULE) == pytest.approx(energy)


def test_t_and_l_are_found_amid_noise_from_a_random_start():
    right = 0
    for seed in range(100):
        rng = np.random.default_rng(seed)
        sticks, truth = t_and_l_layout(rng)
        found = recognise(T_AND_L, sticks, RADIUS, rng)
        right += truth == {(x.models[0], *map(x.parts.get, SHAPES[x.models[0]])) for x in found}
    assert right >= 95


def test_a_wholes_parameters_fit_all_its_parts():
    sticks = np.array([ROLES[role] for role in SHAPES["T"]]) + np.array([10, 20, 0])
    sticks[0, 0] += 0.3
    (found,) = recognise(T_AND_L, sticks, RADIUS)
    assert found.parameters == pytest.approx([10.1, 20, 0], abs=0.02)


def test_two_parts_of_three_are_not_a_shape():
    assert recognise(T_AND_L, np.array([ROLES["upper"], ROLES["lower"], (3, -1, np.pi / 2)]), RADIUS) == []


def test_the_better_of_two_candidates_gets_the_role():
    sticks = np.array([ROLES["upper"], ROLES["lower"], (1.5, -1, np.pi / 2), (1.1, -1, np.pi / 2)])
    (found,) = recognise(T_AND_L, sticks, RADIUS)
    assert found.parts == {"upper": 0, "lower": 1, "middle": 3}


@pytest.mark.parametrize(
    ("sweep", "kind"), [(0.9, "jet"), (0.6, "jet"), (0.2, "propeller plane"), (-0.1, "propeller plane")]
)
def test_figure_2_isa_siblings_compete_for_a_frame(sweep, kind):
    for seed in range(3):
        (found,) = recognise(PLANES, np.array([[0, 0, 0], [1, 0, sweep]]), RADIUS, np.random.default_rng(seed))
        assert found.models == ["plane", kind]
        assert found.parts == {"body": 0, "wing": 1, next(iter(PLANES.parts[kind])): 1}


def test_wholes_can_be_parts():
    base = ModelBase(
        {
            "roof": {"left slope": offset(0, 0, 1), "right slope": offset(2, 0, -1)},
            "walls": {"left wall": offset(0, 0, 0), "right wall": offset(2, 0, 0)},
            "house": {"walls": offset(0, 0, 0), "roof": offset(0, 2, 0)},
        }
    )
    *_, house = recognise(base, np.array([[0, 0, 0], [2, 0, 0], [0, 2, 1], [2, 2, -1], [5, 3, 1.5]]), RADIUS)
    assert house.models == ["house"]
    assert house.parts["roof"].parts == {"left slope": 2, "right slope": 3}
    assert house.parts["walls"].parts == {"left wall": 0, "right wall": 1}


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(0, 2**32), st.integers(0, 25), st.sampled_from([T_AND_L, PLANES]))
def test_instances_are_complete_and_share_no_data_frame(seed, count, base):
    rng = np.random.default_rng(seed)
    data = np.column_stack([rng.uniform(0, 5, (count, 2)), rng.choice([0, np.pi / 2], count)])
    found = recognise(base, data, RADIUS, rng)
    for instance in found:
        assert set(instance.parts) == {part for model in instance.models for part in base.parts[model]}
    held = [j for instance in found for j in set(instance.parts.values())]
    assert len(held) == len(set(held))


def test_neurons_grow_with_the_data_not_with_its_square():
    sticks = t_and_l_layout(np.random.default_rng(0))[0]
    many = np.concatenate([sticks + np.array([20 * k, 0, 0]) for k in range(50)])
    one, fifty = (build(T_AND_L, data, RADIUS)[0] for data in (sticks, many))
    assert fifty.rivals[-1] <= 50 * one.rivals[-1]
    assert len(fifty.springs.slots) == 50 * len(one.springs.slots)


@pytest.mark.parametrize(
    ("parts", "isa"),
    [
        ({}, {}),
        ({"a": {}}, {}),
        ({"a": {"b": offset(0, 0)}, "b": {"a": offset(0, 0)}}, {}),
        ({"a": {"b": offset(0, 0)}}, {"b": "a"}),
        ({"a": {"b": offset(0, 0)}}, {"c": "d", "d": "c"}),
    ],
)
def test_an_impossible_model_base_is_rejected(parts, isa):
    with pytest.raises(ValueError, match=r"at least one|itself"):
        ModelBase(parts, isa)


@pytest.mark.parametrize("data", [np.zeros(3), np.zeros((3, 1)), np.full((3, 3), np.nan)])
def test_malformed_frames_are_rejected(data):
    with pytest.raises(ValueError, match="finite"):
        recognise(T_AND_L, data, RADIUS)
