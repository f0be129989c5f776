"""Each rule of the verdict on figures alone: the kind of fit that it refuses, beside a twin that it lets pass."""

from types import SimpleNamespace

import numpy as np
import pytest

from sar2map.pipeline.fit.hypothesis import with_warp
from sar2map.pipeline.judge.survey import Survey
from sar2map.pipeline.judge.verdict import check_parts, check_place, check_relief
from sar2map.pipeline.transform import Transform
from sar2map.solvers.field.propagation import Clues, Noise
from sar2map.solvers.field.relief import TIERS, Relief
from sar2map.solvers.field.spline import Warp
from sar2map.solvers.field.trend import Trend

BOX = np.array([0.0, 0, 640, 640])
POINTS = np.random.default_rng(0).uniform(0, 640, (2000, 2))


def examined(
    score=100, flat=None, weight=500, straight=5, shift_px=100, tier=None, relief_px=0, slope=0, is_placed=True,
    scatter_px=0.7, dispersion=1, confirmed=1.0,
):  # fmt: skip
    relief = None if tier is None else Relief.over(BOX, TIERS[tier], np.array([[relief_px, 0.0]]))
    transform, lattice = Transform().shifted(np.array([shift_px, 0.0])), Warp.over(BOX, 16)
    if relief:
        waves = np.sin(lattice.nodes[..., :1] / 30) * (30 * slope * 2**0.5, 0)
        transform = with_warp(transform, lattice.through(waves))
    best = SimpleNamespace(
        score=score, merit=score, remainder=score - straight, transform=transform, contrast=0.5,
        is_pliable=relief_px > 1.5,
        is_rough=bool(relief and relief.is_rough), is_steep=bool(relief and relief.is_steep),
        posterior=SimpleNamespace(relief=relief, trend=Trend(BOX, is_placed=is_placed)),
        estimate=SimpleNamespace(weight=weight, noise=Noise(0.7, scatter_px), dispersion=dispersion),
        clues=Clues(POINTS, None, None, np.tile([0.5, 1.5], (2000, 1)), np.ones(2000)),
    )  # fmt: skip
    plane = SimpleNamespace(score=score if flat is None else flat)
    fit = SimpleNamespace(best=best, hypotheses=[plane, best], score=score, merit=score, transform=transform)
    survey = Survey(np.zeros(2), *np.ones((4, 40, 40), bool))
    vars(survey)["confirmed"] = np.tile(np.arange(40) < 40 * confirmed, (40, 1))
    return SimpleNamespace(fit=fit, survey=survey)


def failed(checks):
    return [check.name for check in checks if not check.passed]


def of_place(rival=0, breadth=0, **figures):
    examination = examined(**figures)
    contest = SimpleNamespace(examination=examination, fits=[examination.fit], rival=rival, breadth=breadth)
    return failed(check_place(contest))


ROLLING, STEEP, ROUGH = {"tier": 1, "relief_px": 5}, {"tier": 1, "relief_px": 12}, {"tier": 3, "relief_px": 3}


@pytest.mark.parametrize(
    ("name", "refused", "mended"),
    [
        ("evidence", {"score": 12}, {"shift_px": 10}),
        ("evidence", {"score": 12, "shift_px": 10, "scatter_px": 1.3, "dispersion": 1.6}, {"dispersion": 1}),
        ("evidence", {"score": 20, "weight": 5000}, {"weight": 500}),
        ("evidence", {"score": 20, "breadth": 8}, {"breadth": 0}),
        ("evidence", {"score": 45, "flat": 0, "weight": 2000, **ROLLING}, {"weight": 500}),
        ("rival", {"score": 1000, "rival": 900}, {"rival": 800}),
        ("rival", {"score": 1000, "rival": 750, **ROLLING}, {"tier": None, "relief_px": 0}),
        ("rival", {"score": 1000, "rival": 500, "tier": 3, "relief_px": 12}, STEEP),
        ("rival", {"score": 1000, "rival": 500, "is_placed": False, **ROUGH}, {"is_placed": True}),
        ("rival", {"score": 60, "flat": 0, "rival": 35, **ROUGH}, {"flat": 40}),
        ("rival", {"score": 45, "flat": 0, "rival": 22, **ROLLING}, {"rival": 10}),
        ("variety", {"score": 100, "straight": 98}, {"straight": 80}),
    ],
)
def test_a_place_needs_more_where_chance_has_more_to_choose_from(name, refused, mended):
    assert of_place(**refused) == [name]
    assert of_place(**refused | mended) == []


def test_a_faint_fit_that_only_a_relief_makes_needs_more_evidence_and_more_lead():
    assert of_place(score=25, flat=0, **ROLLING) == ["evidence", "rival"]
    assert of_place(score=25, flat=18, **ROLLING) == []


@pytest.mark.parametrize(
    ("refused", "mended"),
    [
        ({"score": 500, "slope": 0.1, "confirmed": 0.7, **ROLLING}, {"confirmed": 0.9}),
        ({"score": 500, "slope": 0.1, "confirmed": 0.7, **ROLLING}, {"score": 100}),
        ({"score": 500, "slope": 0.1, "confirmed": 0.825, **ROUGH}, ROLLING),
        ({"slope": 0.02, "confirmed": 0.5, **ROUGH}, ROLLING),
        ({"scatter_px": 1.5, "dispersion": 2, "confirmed": 0.6}, {"dispersion": 1}),
        ({"slope": 0.1, **STEEP}, {"score": 500}),
    ],
)
def test_steep_ground_must_be_confirmed(refused, mended):
    assert failed(check_relief(examined(**refused))) == ["relief"]
    assert failed(check_relief(examined(**refused | mended))) == []


def of_parts(evidence=100, confirmed=0.9, shown=0.7, misplaced=(), ce90_m=10, stretch_px=0, is_pinned=False):
    findings = SimpleNamespace(
        shown=shown, misplaced=misplaced, stretch_px=stretch_px, looks=1, to_metres=10 * np.eye(2),
        confirmed=confirmed, share_of_map=float,
    )  # fmt: skip
    return failed(check_parts(findings, ce90_m, evidence, is_pinned))


@pytest.mark.parametrize(
    ("name", "refused", "mended"),
    [
        ("regions", {"misplaced": ["a strip"]}, {"misplaced": []}),
        ("confirmed", {"evidence": 500, "confirmed": 0.25}, {"evidence": 100}),
        ("confirmed", {"evidence": 20, "confirmed": 0.25}, {"is_pinned": True}),
        ("confirmed", {"confirmed": 0.4, "shown": 0.3}, {"shown": 0.6}),
        ("precision", {"ce90_m": 150}, {"ce90_m": 100}),
        ("precision", {"stretch_px": 15}, {"stretch_px": 10}),
    ],
)
def test_enough_of_the_scene_must_be_right(name, refused, mended):
    assert of_parts(**refused) == [name]
    assert of_parts(**refused | mended) == []
