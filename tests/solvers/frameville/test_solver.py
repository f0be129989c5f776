"""The Frameville solver on problems with known labels."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from frameville_cases import displaced_view
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import sar2map
from sar2map.data import simulate
from sar2map.solvers.frameville import matches, placements
from sar2map.solvers.frameville.frames import FRAGMENT, JUNCTION, LINE, group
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


def mislabelled(lines, view, **switches):
    views = [displaced_view(lines, seed, **view) for seed in range(6)]
    labels = [match_frameville(posed(data, model, 20.0), **switches)[: len(truth)] for data, model, truth in views]
    return np.mean(np.concatenate(labels) != np.concatenate([truth for _, _, truth in views]))


ROUGH, SEAM = {"hills_px": 4.0}, {"hills_px": 1.0, "jump_px": 18.0}


def likeliest_only(*args):
    found = placements.place(*args)
    return found.take(np.lexsort((-found.log_shares, found.owners))[np.diff(found.owners, prepend=-1) > 0])


@pytest.mark.parametrize(
    ("view", "name", "off"), [(ROUGH, "AGREEMENT", 0.0), (SEAM, "AGREEMENT", 0.0), (ROUGH, "place", likeliest_only)]
)
def test_rivals_and_neighbours_follow_what_no_smooth_field_can(lines, monkeypatch, view, name, off):
    whole = mislabelled(lines, view)
    assert whole < 0.02
    monkeypatch.setattr(matches, name, off)
    assert mislabelled(lines, view) > 2 * whole


def test_wholes_are_grouped_first_and_tied_to_their_parts_by_the_maps_own_links():
    model = [[[0, 0], [100, 0]], [[0, 0], [0, 40]], [[0, 6], [100, 6]]]
    data = [[[2, 1], [40, 1]], [[45, 1], [90, 1]], [[1, 3], [1, 40]]]
    frames, kinds, is_in_line, rectangles = group(posed(data, model, 8.0), pyramid=True, junctions=True)
    assert kinds.tolist() == [FRAGMENT, FRAGMENT, FRAGMENT, LINE, JUNCTION]
    assert is_in_line.tolist() == [True, True, False, False, False]
    owners, corners = frames.owners(), Hierarchy(np.array(model, float)).corners.lines.tolist()
    found = {(*owners[pair].tolist(), *frames.models[pair].tolist()) for pair in rectangles}
    of_line = {(3, part, line, line) for part in (0, 1) for line in (0, 2)}
    arms = [(3, [0, 1], 0), (2, [0, 1], 1), (3, [1, 2], 2), (2, [1, 2], 1)]
    assert found == of_line | {(4, part, corners.index(corner), line) for part, corner, line in arms}


def test_a_known_look_direction_decides_which_way_the_lines_have_moved():
    model = [[[x, y], [x + 8, y + 8]] for x in range(0, 200, 40) for y in range(0, 200, 40)]
    model = np.array(model, float)
    problem = posed(model, np.concatenate([model + np.array([12, 0]), model - np.array([0, 12])]), 16.0)
    for look, first in (([1.0, 0.0], 0), ([0.0, 1.0], len(model))):
        labels = match_frameville(replace(problem, look=np.array(look)))
        assert labels.tolist() == list(range(first, first + len(model)))


def test_a_line_that_the_map_holds_three_times_is_still_matched(lines):
    data, model, truth = displaced_view(lines, 0, hills_px=0.0)
    labels = match_frameville(posed(data, np.tile(model, (3, 1, 1)), 8.0))[: len(truth)]
    assert np.mean((labels != NULL) & (labels % len(model) == truth)) > 0.97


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
