"""Line grouping against known lines."""

import itertools

import numpy as np
import pytest
from frameville_cases import broken_lines, pairwise_scores
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sar2map.solvers.frameville import pyramid
from sar2map.solvers.frameville.pyramid import group_lines
from sar2map.solvers.segments import lengths


def groups(level):
    return {frozenset(level.fragments.of(k).tolist()) for k in range(len(level.lines))}


def test_figure_4_four_segments_group_into_two_lines():
    segments = np.array([[[0, 0], [0, 10]], [[6, 0], [6, 10]], [[0.4, 13], [0.4, 23]], [[6, 23], [6, 13]]])
    bottom, top = group_lines(segments)
    assert np.array_equal(bottom.lines, segments)
    assert groups(top) == {frozenset({0, 2}), frozenset({1, 3})}
    assert lengths(top.lines) == pytest.approx([23, 23], abs=0.05)
    assert np.sort(top.lines[..., 0].mean(axis=1)) == pytest.approx([0.2, 6], abs=0.01)


def test_a_line_is_the_stick_of_least_spring_energy():
    segments = np.array([[[0, 0.5], [10, -0.5]], [[14, 0.8], [40, 0.2]]])
    (line,) = group_lines(segments)[-1].lines
    assert line[:, 1] == pytest.approx(np.polyval(np.polyfit(*segments.reshape(-1, 2).T, 1), line[:, 0]), abs=0.01)


@pytest.mark.parametrize("noise_px", [0.5, 1.0])
def test_broken_lines_are_grouped_amid_clutter(noise_px):
    fragments, truth = broken_lines(np.random.default_rng(1), 500, noise_px)
    assert min(pairwise_scores(group_lines(fragments)[-1], truth)) >= 0.9


def test_a_long_chain_takes_as_many_levels_as_it_needs():
    chain = np.array([[[12 * k, 0], [12 * k + 10, 0]] for k in range(100)])
    levels = group_lines(chain)
    assert 8 <= len(levels) <= 16
    assert np.sort(levels[-1].lines[..., 0]) == pytest.approx(np.array([[0, 1198]]))
    assert len(group_lines(chain, levels=2)) == 3


@pytest.mark.parametrize(
    "other",
    [
        [[40, 0], [60, 0]],
        [[2, 1], [22, 1]],
        [[22, 0], [40, 9]],
        [[22, 8], [42, 8]],
        [[20, 0], [0, 0]],
        [[22, 0], [22, 0]],
    ],
    ids=["far", "side by side", "bent", "offset", "duplicate", "point"],
)
def test_what_does_not_continue_a_line_stays_apart(other):
    assert len(group_lines(np.array([[[0, 0], [20, 0]], other]))) == 1


def test_a_fork_gives_the_stem_to_the_straighter_branch():
    fork = np.array([[[0, 0], [20, 0]], [[23, 1], [43, 5]], [[23, 0], [43, 0]]])
    assert groups(group_lines(fork)[-1]) == {frozenset({0, 2}), frozenset({1})}


def test_batches_do_not_change_the_lines(monkeypatch):
    fragments, _ = broken_lines(np.random.default_rng(2), 100)
    whole = groups(group_lines(fragments)[-1])
    monkeypatch.setattr(pyramid, "BATCH", 5)
    assert len(groups(group_lines(fragments)[-1]) & whole) >= 0.98 * len(whole)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    arrays(float, st.tuples(st.integers(0, 30), st.just(2), st.just(2)), elements=st.integers(0, 30), fill=st.nothing())
)
def test_every_level_partitions_the_fragments_and_nests_in_the_next(fragments):
    levels = group_lines(fragments)
    for level in levels:
        assert sorted(level.fragments.items) == list(range(len(fragments)))
        assert level.lines.shape == (len(level.fragments.starts) - 1, 2, 2)
        assert np.isfinite(level.lines).all()
    for below, above in itertools.pairwise(levels):
        assert all(any(part <= whole for whole in groups(above)) for part in groups(below))
