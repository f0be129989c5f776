"""`match_segments`, on problems with known labels."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sar2map
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.matching import SOLVERS
from sar2map.solvers.problem import Problem
from sar2map.solvers.relaxation.geometric import GeometricLevels
from sar2map.solvers.relaxation.solver import match_relaxation
from sar2map.workflows.evaluation.problems import REALISTIC, Corruption, make_problem, simulated_lines

LINES = simulated_lines()


def mean_score(corruption, name, solver="relaxation", seeds=range(6)):
    problems = [make_problem(LINES, corruption, seed) for seed in seeds]
    return np.mean([p.score(sar2map.match_segments(p.data, p.model, solver).labels)[name] for p in problems])


@pytest.mark.parametrize(("level", "least"), [(0.15, 0.99), (0.34, 0.98), (0.7, 0.93)])
def test_surviving_lines_are_labelled_and_clutter_is_not(level, least):
    assert mean_score(Corruption(replaced=level), "correct_of_surviving") >= least
    assert mean_score(Corruption(replaced=level), "clutter_unmatched") >= 0.9


def test_under_a_warp_the_relaxation_misses_a_twentieth_of_what_nearest_lines_do():
    missed = {
        solver: 1 - mean_score(REALISTIC, "correct_of_surviving", solver, range(16))
        for solver in ("relaxation", "single-level", "nearest")
    }
    assert max(missed["relaxation"], missed["single-level"]) < missed["nearest"] / 20


def stepped_problem(seed):
    """Half the lines, with clutter, displaced one way by waves and by a step of 16 px."""
    rng, model = np.random.default_rng(seed), make_problem(LINES, Corruption(), seed).model
    true = np.flatnonzero(rng.random(len(model)) < 0.7)
    data = np.concatenate([model[true], model[true[::2]] + rng.normal(0, 30, (len(true[::2]), 1, 2))])
    heights = 3 * np.sin(data @ [0.03, 0.02]) + 16 * (data[..., :1].mean(axis=1) > np.median(data[..., 0])) - 8
    data = data + heights[..., None] * np.array([0.6, 0.8]) + rng.normal(0, 0.5, data.shape)
    return Problem(Hierarchy(data), Hierarchy(model), np.full(len(data), 3.0), 24.0), true


def test_the_graph_carries_the_right_rival_up_to_a_seam():
    def missed(graph):
        solve = partial(match_relaxation, dictionary=partial(GeometricLevels, graph=graph))
        return np.mean(
            [(solve(problem)[: len(true)] != true).mean() for problem, true in map(stepped_problem, range(5))]
        )

    assert missed(True) < 0.04
    assert missed(False) > 3 * missed(True)


def test_a_corner_settles_what_its_two_lines_cannot():
    """The data's two lines lie as well on either pair of the model's, but only one of those pairs meets."""
    pair = np.array([[[4.0, 0], [34, 0]], [[0, 4], [0, 34]]])
    apart = pair + np.array([[[2, 0], [2, 0]], [[0, 2], [0, 2]]])
    meeting = pair - np.array([[[2.5, 0], [2.5, 0]], [[0, 2.5], [0, 2.5]]])
    problem = Problem(
        Hierarchy(pair),
        Hierarchy(np.concatenate([apart + 8, meeting - 8])),
        np.full(2, 3.0),
        16.0,
        look=np.sqrt([0.5, 0.5]),
    )
    assert SOLVERS["relaxation"](problem).tolist() == [2, 3]
    assert SOLVERS["single-level"](problem).tolist() == [0, 1]


def test_noisier_ends_are_still_matched():
    assert mean_score(Corruption(replaced=0.2, noise_px=3), "correct_of_surviving") > 0.85


@settings(derandomize=True, deadline=None, max_examples=10)
@given(st.integers(0, 1000), st.floats(0, 6.3), st.floats(-1e6, 1e6))
def test_order_direction_heading_and_position_do_not_matter(seed, turn, shift):
    rng = np.random.default_rng(seed)
    model = make_problem(LINES, Corruption(), seed).model
    order = rng.permutation(len(model))[:60]
    data = model[order, ::-1] @ np.array([[np.cos(turn), np.sin(turn)], [-np.sin(turn), np.cos(turn)]]) + shift
    found = sar2map.match_segments(data, model)
    assert found.labels.tolist() == order.tolist()
    np.testing.assert_allclose(data @ found.matrix[:, :2].T + found.matrix[:, 2], model[order, ::-1], atol=6)


@pytest.mark.parametrize("solver", SOLVERS)
def test_every_solver_repeats_itself_and_copes_with_next_to_nothing(solver):
    problem = make_problem(LINES, Corruption(replaced=0.2), 0)
    first, second = (sar2map.match_segments(problem.data, problem.model, solver).labels for _ in range(2))
    assert first.tolist() == second.tolist()
    assert problem.score(first)["correct_of_surviving"] > 0.5
    assert sar2map.match_segments([], problem.model, solver).labels.tolist() == []
    assert sar2map.match_segments(problem.data[:2], [], solver).labels.tolist() == [-1, -1]
    assert sar2map.match_segments(np.zeros((3, 2, 2)), problem.model, solver).labels.tolist() == [-1] * 3
    assert sar2map.match_segments(problem.data[:2], np.zeros((3, 2, 2)), solver).labels.tolist() == [-1, -1]


@pytest.mark.parametrize("data", [np.zeros((3, 4)), [[[0, 0], [np.nan, 1]]], "lines", [[[0, 0], [1]]]])
def test_bad_segments_get_a_clear_error(data):
    with pytest.raises(sar2map.InputError, match="The data"):
        sar2map.match_segments(data, LINES)
