"""The survey, the clues and the summing of errors, each on its own."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sar2map.pipeline.judge.accuracy import _boxes, pooled_ce90
from sar2map.pipeline.judge.error import ce90
from sar2map.pipeline.judge.survey import Survey

seeded = settings(derandomize=True, deadline=None, max_examples=10)
seeds = st.integers(0, 1000)


def survey_of(seed, means, weights=1.0, grain=0.0):
    """Forty cells each way, whose gains scatter about `means`."""
    weights = np.broadcast_to(weights, (40, 40))
    gains = weights * np.random.default_rng(seed).normal(means, 0.5, (40, 40))
    return Survey(np.zeros(2), np.ones((40, 40), bool), weights, gains, grain * weights)


@seeded
@given(seeds)
def test_support_everywhere_confirms_everything(seed):
    assert survey_of(seed, 0.6).confirmed.mean() > 0.99


@seeded
@given(seeds)
def test_chance_confirms_nothing(seed):
    assert survey_of(seed, -0.2).confirmed.mean() < 0.02


@seeded
@given(seeds)
def test_a_part_without_map_is_neither_confirmed_nor_doubted(seed):
    survey = survey_of(seed, 0.6, np.arange(40) < 20)
    assert survey.confirmed[:, :20].mean() > 0.99
    assert not (survey.confirmed | survey.islands | survey.in_flanks)[:, 23:].any()


@seeded
@given(seeds)
def test_a_part_that_fails_is_a_flank_at_the_rim_and_an_island_within(seed):
    rows, columns = np.indices((40, 40))
    flank, island = rows + columns > 60, np.hypot(rows - 14, columns - 14) < 5
    survey = survey_of(seed, np.where(flank | island, -0.6, 0.6))
    assert survey.in_flanks[flank].mean() > 0.97 and survey.islands[island].mean() > 0.95
    assert survey.confirmed[~(flank | island)].mean() > 0.85


@seeded
@given(seeds, st.floats(0, np.pi))
def test_a_part_whose_lines_show_one_way_and_fail_the_other_has_slid(seed, heading):
    part, along = np.hypot(*np.indices((40, 40)) - 20) < 7, 2.0
    for across, has_slid in ((-1.0, True), (0.0, False)):  # with no lines across, nothing speaks against it
        grain = part * (along - across) * np.exp(2j * heading)
        survey = survey_of(seed, along + np.where(part, across, along), grain=grain)
        assert (survey.confirmed[part].mean() < 0.3) == has_slid
        assert survey.confirmed[~part].mean() > 0.98


@seeded
@given(seeds)
def test_ce90_holds_nine_in_ten_draws_of_any_gaussian(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(2, 2)) * rng.choice([0.01, 1], (2, 1))
    errors = np.linalg.norm(rng.normal(size=(40_000, 2)) @ root.T, axis=1)
    assert (errors < ce90((root @ root.T)[None])).mean() == pytest.approx(0.9, abs=0.008)


@seeded
@given(seeds)
def test_the_headline_error_holds_nine_in_ten_of_all_places_together(seed):
    rng = np.random.default_rng(seed)
    radii = rng.lognormal(0, 1, 40_000)
    assert (rng.rayleigh(radii / 2.146) < pooled_ce90(radii)).mean() == pytest.approx(0.9, abs=0.008)


@seeded
@given(seeds, st.floats(0, 1))
def test_boxes_cover_the_confirmed_cells_once(seed, share):
    cells, painted = np.random.default_rng(seed).random((9, 13)) < share, np.zeros((9, 13), int)
    for left, top, right, bottom in _boxes(cells):
        painted[top:bottom, left:right] += 1
    assert (painted == cells).all()
