"""On a nearly regular grid of fields, a correction that is a field off fits too, in part or all over."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from scenes import displaced, lines_on, misleads, rms_px, with_pixels

import sar2map
from sar2map.data import simulate
from sar2map.data.drawing import speckle
from sar2map.pipeline import align, contest
from sar2map.pipeline.examine import echo, examination, strays
from sar2map.pipeline.examine.examination import Examination
from sar2map.pipeline.examine.strays import hidden_by_echoes
from sar2map.pipeline.fit.hypothesis import try_on_image, with_warp
from sar2map.pipeline.judge import survey
from sar2map.pipeline.judge.survey import Survey
from sar2map.pipeline.read.maps import open_maps
from sar2map.pipeline.transform import Transform
from sar2map.solvers.field.relief import TIERS, Relief
from sar2map.solvers.field.spline import Warp
from sar2map.solvers.relaxation.solver import match_relaxation

FIELD_PX = 14
REGISTER = import_module("sar2map.workflows.register")


def grid_of_fields(stray_px):
    """It lies right. Borders stray from the grid, and a third of them are not there."""
    simulation, rng = simulate(0, (400, 400)), np.random.default_rng(0)
    xs, ys = np.arange(-70, 480, FIELD_PX) + rng.normal(0, stray_px, (2, 40))
    crops = np.exp(rng.normal(0, 0.8, (41, 41)))
    for row, column in np.argwhere(rng.random((41, 41)) < 0.33):
        crops[row, column] = crops[row - 1, column]
    rows, columns = (np.searchsorted(edges, np.arange(400) + 0.5) for edges in (ys, xs))
    lines = [[[x, ys[0]], [x, ys[-1]]] for x in xs]
    lines += [
        [[xs[i], y], [xs[i + 1], y]] for j, y in enumerate(ys) for i in range(39) if np.ptp(crops[j : j + 2, i + 1])
    ]
    vars(simulation)["image"] = crops[rows[:, None], columns] * speckle(rng, (400, 400), 4)
    return simulation, lines_on(simulation, lines)


@pytest.fixture(scope="module")
def paddies(tmp_path_factory):
    simulation, lines = grid_of_fields(0.5)
    return simulation, with_pixels(simulation, tmp_path_factory.mktemp("paddies"), simulation.image)[0], lines


def is_right(paddies):
    result = sar2map.register(*paddies[1:], search_radius=60)
    return result.status == "registered" and rms_px(paddies[0], result) < 0.5


def slipped_from(fit):
    """The same, but for a field's width on one side."""
    lattice, trend = Warp.over(fit.overlay.box, 16), fit.best.posterior.trend
    slip = np.clip((lattice.nodes[..., :1] - 250) / 50, 0, 1) * (FIELD_PX, 0)
    start, relief = with_warp(Transform(), lattice.through(slip)), Relief.over(trend.box, TIERS[2], 8 * np.eye(2))
    return replace(fit, hypotheses=[try_on_image(fit.overlay, start, 0.5, trend, relief)])


@pytest.fixture(scope="module")
def right(paddies):
    fits = []
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(align, "hopped", fits.append)
        sar2map.register(*paddies[1:], search_radius=60)
    return max(fits, key=lambda fit: fit.score)


@pytest.mark.parametrize("regrows", [True, False])
def test_a_relief_that_slipped_by_a_field_is_regrown(paddies, monkeypatch, regrows):
    settle = align._settle

    def slipped(*arguments):
        monkeypatch.setattr(align, "_settle", settle)
        return slipped_from(settle(*arguments))

    monkeypatch.setattr(align, "_settle", slipped)
    monkeypatch.setattr(align, "MOST_HEALINGS", 0)
    monkeypatch.setattr(contest, "examine", lambda fit, *_, **__: Examination(fit, Survey.of(fit.overlay, fit.best)))
    monkeypatch.setattr(contest, "loudest", lambda fit, *_: (fit, 0.0))
    monkeypatch.setattr(REGISTER, "is_beyond_doubt", lambda contest: bool(contest.fits))
    monkeypatch.setattr(contest, "MOST_CONTENDERS", 1)
    if not regrows:
        monkeypatch.setattr(align, "regrown", lambda fit: None)
    assert is_right(paddies) == regrows


@pytest.mark.parametrize("listens", [True, False])
def test_the_true_place_is_found_though_the_vote_saw_only_its_echoes(paddies, monkeypatch, listens):
    locate = REGISTER.locate

    def echoes(*arguments):
        found = next(locate(*arguments))[:1]
        moves = [(3 * FIELD_PX, 0), (-3 * FIELD_PX, 3 * FIELD_PX)]
        yield [replace(each, transform=Transform().shifted(move)) for each in found for move in moves]

    monkeypatch.setattr(REGISTER, "locate", echoes)
    monkeypatch.setattr(contest, "examine", lambda fit, *_, **__: Examination(fit, Survey.of(fit.overlay, fit.best)))
    if not listens:
        monkeypatch.setattr(contest, "loudest", lambda fit, *_: (fit, 0.0))
    assert is_right(paddies) == listens


def test_a_faint_relief_on_a_grid_is_held_against_one_at_a_false_shift(paddies, right):
    other = echo.decoy(right, open_maps(paddies[2]), match_relaxation)
    assert contest.are_apart(right, other)
    assert 0.3 * right.score < other.score < right.score


def test_a_part_that_slipped_by_a_field_does_better_at_an_echo(paddies, right):
    maps = open_maps(paddies[2])
    assert not hidden_by_echoes(right, Survey.of(right.overlay, right.best), maps)
    slipped = slipped_from(right)
    cells, jump, _ = hidden_by_echoes(slipped, Survey.of(right.overlay, slipped.best), maps)[0]
    assert jump == pytest.approx([-FIELD_PX, 0], abs=1)
    assert cells[:, 19:].mean() > 0.7 and not cells[:, :14].any()


def hill(pixels):
    return pixels + np.exp(-((pixels - (260, 150)) ** 2).sum(axis=1, keepdims=True) / 4000) * (0, 18)


def tile(pixels):
    return pixels + (np.abs(pixels - (220, 180)) < 85).all(axis=1, keepdims=True) * (0, FIELD_PX)


@pytest.mark.parametrize("is_guarded", [True, False])
@pytest.mark.parametrize(
    ("source_of", "stray_px", "radius_m", "disabled"),
    [
        (hill, 2.5, 60, (survey, "weakest", lambda gains, _: gains)),
        (tile, 1.1, 600, (examination, "hidden_by_echoes", lambda *_: [])),
    ],
)
def test_a_part_that_moved_along_the_rows_of_fields_does_not_pass_for_right(
    tmp_path, monkeypatch, source_of, stray_px, radius_m, disabled, is_guarded
):
    if not is_guarded:
        monkeypatch.setattr(*disabled)
    simulation, lines = grid_of_fields(stray_px)
    scene, _ = with_pixels(simulation, tmp_path, displaced(simulation, source_of))
    result = sar2map.register(scene, lines, search_radius=radius_m)
    assert misleads(simulation, result, source_of) != is_guarded


def test_a_strip_that_a_relief_bent_on_to_the_next_field_is_found_under_the_plane(tmp_path, monkeypatch):
    def source_of(pixels):
        return pixels + (np.abs(pixels[:, 1:] - 200) < 60) * (0, FIELD_PX + 4)

    monkeypatch.setattr(strays, "MOST_ECHOES", 0)
    monkeypatch.setattr(align, "hopped", (fits := []).append)
    simulation, lines = grid_of_fields(2.5)
    sar2map.register(with_pixels(simulation, tmp_path, displaced(simulation, source_of))[0], lines, search_radius=60)
    overlay, trend = fits[0].overlay, fits[0].best.posterior.trend
    lattice = Warp.over(overlay.box, 16)
    bend = with_warp(Transform(), lattice.through((np.abs(lattice.nodes[..., 1:] - 200) < 60) * (0, 4.0)))
    plane = try_on_image(overlay, Transform(), 0.3, trend)
    bent = try_on_image(overlay, bend, 0.5, trend, Relief.over(trend.box, TIERS[3], np.array([[0, 3.0]])))
    fit = replace(fits[0], hypotheses=[plane, bent])
    cells, jump, _ = hidden_by_echoes(fit, Survey.of(overlay, fit.best), open_maps(lines))[0]
    assert jump == pytest.approx([0, FIELD_PX], abs=2) and cells[10:15].mean() > 0.7
