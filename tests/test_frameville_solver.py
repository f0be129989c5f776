"""The Frameville solver on problems with known labels."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import sar2map
from sar2map.data import simulate
from sar2map.solvers.frameville.solver import match_frameville
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.problem import NULL, Problem
from sar2map.solvers.segments import subdivide
from sar2map.workflows.evaluation.problems import REALISTIC, Corruption, make_problem, simulated_lines


@pytest.fixture(scope="module")
def lines():
    return simulated_lines()


def posed(data, model, reach_px):
    return Problem(Hierarchy(np.array(data, float)), Hierarchy(np.array(model, float)), np.ones(len(data)), reach_px)


def score(case, reach_px):
    data = case.data @ case.best_affine[:, :2].T + case.best_affine[:, 2]
    return case.score(match_frameville(posed(data, case.model, reach_px)))


def test_rigid_lines_are_labelled_and_clutter_is_not(lines):
    scores = [score(make_problem(lines, Corruption(replaced=0.5), seed), 5.0) for seed in range(10)]
    assert np.mean([s["correct_of_surviving"] for s in scores]) >= 0.97
    assert np.mean([s["clutter_unmatched"] for s in scores]) >= 0.9


def test_warped_fragments_are_labelled_better_than_by_the_nearest_line(lines):
    cases = [make_problem(lines, REALISTIC, seed) for seed in range(10)]
    ours = np.mean([1 - score(case, 18.0)["correct_of_surviving"] for case in cases])
    nearest = np.mean([1 - case.score(case.nearest_given_affine())["correct_of_surviving"] for case in cases])
    assert ours < nearest / 2


def test_a_warp_wider_than_the_line_spacing_is_followed_through_heavy_clutter(lines):
    rng = np.random.default_rng(0)
    pieces, parents = subdivide(lines, 20.0)
    seen = rng.random(len(pieces)) < 0.3
    decoys = rng.choice(pieces, 9 * seen.sum())
    data = np.concatenate([pieces[seen], decoys + rng.uniform(-40, 40, (len(decoys), 1, 2))])
    data += 11 * np.sin(2 * np.pi * data @ [0.8, 0.6] / 600)[..., None] * [0.6, 0.8] + rng.normal(0, 0.7, data.shape)
    labels = match_frameville(posed(data, lines, 14.0))
    assert np.mean(labels[: seen.sum()] == parents[seen]) >= 0.9


def test_a_part_that_lies_beyond_reach_is_left_unmatched(lines):
    data, parents = subdivide(lines, 20.0)
    data += np.random.default_rng(0).normal(0, 0.7, data.shape)
    beyond_px = data[:, 0, 0] - np.percentile(data[:, 0, 0], 60)
    data[beyond_px > 0] += [35, 45]
    labels = match_frameville(posed(data, lines, 14.0))
    assert np.mean((labels == parents)[beyond_px < -50]) >= 0.95
    assert np.mean(labels[beyond_px > 150] != NULL) <= 0.02


def test_match_segments_takes_frameville(lines):
    case = make_problem(lines, Corruption(replaced=0.27), seed=0)
    labels = sar2map.match_segments(case.data, case.model, solver="frameville").labels
    assert case.score(labels)["correct_of_surviving"] >= 0.97


@pytest.mark.parametrize(("warp_px", "tolerance_px"), [(0.0, 0.3), (10.0, 1.0)])
def test_a_scene_registers_with_frameville(tmp_path, warp_px, tolerance_px):
    truth = simulate(3, shift_px=25.0, rotation_deg=2.0, warp_px=warp_px)
    result = sar2map.register(*truth.write(tmp_path), solver="frameville")
    assert result.status == "registered"
    assert np.median(truth.errors_px(result)) < tolerance_px


def test_a_line_of_the_pyramid_decides_for_a_fragment_that_could_go_either_way():
    model = [[[0, 0], [200, 0]], [[85, 2.4], [115, 2.4]]]
    data = [[[x, 1.4 * (x == 90)], [x + 20, 1.4 * (x == 90)]] for x in range(15, 180, 25)]
    assert match_frameville(posed(data, model, 1.0)).tolist() == [0] * 7
    assert match_frameville(posed(data, model, 1.0), pyramid=False)[3] == 1


def test_a_junction_decides_for_a_fragment_that_could_go_either_way():
    model = [[[0, 0], [0, 60]], [[0, 30], [40, 30]], [[6, 32.4], [40, 32.4]], [[-40, 60], [-10, 60]]]
    data = [model[0], [[4, 31.4], [40, 31.4]], model[3]]
    assert match_frameville(posed(data, model, 1.0)).tolist() == [0, 1, 3]
    assert match_frameville(posed(data, model, 1.0), junctions=False).tolist() == [0, 2, 3]


SEGMENTS = arrays(
    float, st.tuples(st.integers(0, 12), st.just(2), st.just(2)), elements=st.integers(0, 40), fill=st.nothing()
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(SEGMENTS, SEGMENTS, st.sampled_from([0.0, 2.5, 14.0, 100.0]))
@pytest.mark.filterwarnings("error")
def test_labels_are_candidates_and_repeat(data, model, reach_px):
    problem = posed(data, np.concatenate([model, data[::2] + 1]), reach_px)
    labels = match_frameville(problem)
    assert len(labels) == len(data)
    assert all(label == NULL or label in problem.candidates.of(i) for i, label in enumerate(labels))
    assert np.array_equal(labels, match_frameville(problem))


def test_the_relaxation_is_never_imported():
    code = "import sys, sar2map.solvers.frameville.solver; print([m for m in sys.modules if '.relaxation' in m])"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"
