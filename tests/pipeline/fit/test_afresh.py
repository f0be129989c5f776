"""Fits that settle beside the truth, and what brings them on to it."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import shapely
from affine import Affine
from rasterio.features import rasterize
from scenes import errors_px, lines_on, rms_px, with_pixels

import sar2map
from sar2map.data import simulate
from sar2map.data.drawing import speckle
from sar2map.pipeline import align
from sar2map.pipeline.examine import seams
from sar2map.pipeline.fit.hypothesis import USUAL_NOISE, try_on_image, with_warp
from sar2map.pipeline.fit.regrow import regrown
from sar2map.pipeline.transform import Transform
from sar2map.solvers.field.relief import TIERS, Relief
from sar2map.solvers.field.spline import Warp
from sar2map.solvers.field.trend import Seam, Trend


def test_a_clear_thin_line_is_matched_on_its_middle_and_not_its_flank(tmp_path):
    simulation, rng = simulate(7, shift_px=(20, 10)), np.random.default_rng(0)
    starts = rng.integers(0, 512, (150, 1, 2)) + 0.5
    lines = starts + np.array([[[0, 0], [48, 0]], [[0, 0], [0, 48]]])[rng.integers(0, 2, 150)]
    hedges = rasterize(shapely.linestrings(lines), (512, 512), transform=Affine.identity())
    scene, _ = with_pixels(simulation, tmp_path, (1 + 4 * hedges) * speckle(rng, (512, 512), 4))
    result = sar2map.register(scene, lines_on(simulation, lines))
    assert rms_px(simulation, result) < 0.2


def test_a_fit_on_the_wrong_side_of_its_streets_hops_over(tmp_path, monkeypatch):
    fits, hopped = [], align.hopped
    monkeypatch.setattr(align, "hopped", fits.append)
    sar2map.register(*simulate(4, (256, 256), shift_px=8, parcel_px=30).write(tmp_path))
    right = fits[0]
    wrong = try_on_image(right.overlay, right.transform.shifted((5, 4)), 0.3, right.best.posterior.trend)
    assert np.abs(wrong.transform.matrix - right.transform.matrix).max() > 2
    assert hopped(replace(right, hypotheses=[wrong])).transform.matrix == pytest.approx(right.transform.matrix, abs=0.3)


@pytest.mark.parametrize("mends", [True, False])
def test_a_relief_that_took_a_wrong_turn_is_mended_from_the_jump_that_shows_it(tmp_path, monkeypatch, mends):
    simulation = simulate(2, (400, 400), warp_px=10, wavelengths_px=(400, 600), parcel_px=30)

    settle = align._settle

    def turned(overlay, start, trend, *rest):
        fit = settle(overlay, start, trend, *rest)
        if start.seams or not fit:
            return fit
        lattice = Warp.over(fit.overlay.box, 16)
        nodes = lattice.nodes
        moves = fit.transform(nodes) - nodes + np.clip((nodes[..., :1] - 200) / 60, 0, 1) * (0, 16)
        start, relief = with_warp(Transform(), lattice.through(moves)), Relief.over(trend.box, TIERS[1], 8 * np.eye(2))
        return replace(fit, hypotheses=[fit.hypotheses[0], try_on_image(overlay, start, 0.5, trend, relief, rounds=2)])

    monkeypatch.setattr(align, "_settle", turned)
    for name in ("_healed", "_started_afresh", "_steady_bend"):
        monkeypatch.setattr(align, name, lambda *_: None)
    if not mends:
        monkeypatch.setattr(seams, "_mended", lambda *_: None)
    result = sar2map.register(*simulation.write(tmp_path), search_radius=200)
    assert (result.status == "registered" and np.percentile(errors_px(simulation, result)[0], 90) < 1.5) == mends


def test_a_gentle_relief_that_strayed_in_one_part_is_regrown(tmp_path, monkeypatch):
    fits = []
    monkeypatch.setattr(align, "hopped", fits.append)
    sar2map.register(*simulate(2, (400, 400), warp_px=10, wavelengths_px=(400, 600), parcel_px=30).write(tmp_path))
    right, lattice = fits[0], Warp.over(fits[0].overlay.box, 16)
    nodes, trend = lattice.nodes, right.best.posterior.trend
    moves = right.transform(nodes) - nodes + np.clip((nodes[..., :1] - 250) / 100, 0, 1) * (0, 14)
    start, relief = with_warp(Transform(), lattice.through(moves)), Relief.over(trend.box, TIERS[1], 5 * np.eye(2))
    strayed = try_on_image(right.overlay, start, 0.5, trend, relief, rounds=1)
    assert not strayed.is_steep and strayed.score < 0.9 * right.score
    assert regrown(replace(right, hypotheses=[right.hypotheses[0], strayed])).score > 0.97 * right.score


@pytest.mark.parametrize(("remainder", "is_followed"), [(8, False), (25, True)])
def test_no_seam_is_made_only_to_lay_straight_roads_on_those_beside_them(monkeypatch, remainder, is_followed):
    seam, trend = Seam(np.array([0.0, 1.0]), 300.0, np.array([28.0, 4.0])), Trend(np.array([0, 0, 512.0, 512]))

    def fit(score, remainder, *found):
        best = SimpleNamespace(score=score, remainder=remainder, transform=Transform(seams=found))
        best.posterior, best.estimate = SimpleNamespace(trend=trend, relief=None), SimpleNamespace(noise=USUAL_NOISE)
        return SimpleNamespace(score=score, best=best, hypotheses=[best], transform=best.transform)

    whole, suspect = fit(54, 9), SimpleNamespace(is_alone=True, is_seen=False, score=70, seam=seam, overlay=None)
    monkeypatch.setattr(seams, "align", lambda *_: fit(70, remainder, seam))
    assert bool(seams._pieced(whole, whole.best, suspect, None)) == is_followed
