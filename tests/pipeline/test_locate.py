"""Faint, far-off and misleading scenes: what the search proposes, and how much is asked of each placement."""

from dataclasses import replace

import numpy as np
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import errors_px, lines_on, rms_px, with_pixels

import sar2map
from sar2map.data import simulate
from sar2map.data.drawing import speckle
from sar2map.pipeline import align
from sar2map.pipeline.fit.hypothesis import try_on_image, with_warp
from sar2map.pipeline.locate import candidates
from sar2map.pipeline.match.roads import gather_roads
from sar2map.pipeline.transform import Transform
from sar2map.solvers.field.relief import TIERS, Relief
from sar2map.solvers.field.spline import Warp
from sar2map.solvers.headings import Lines
from sar2map.solvers.pose import propose_poses
from sar2map.solvers.segments import midpoints
from sar2map.solvers.vote import Search


def evidence_check(result):
    return next(check for check in result.checks if check.name == "evidence")


@pytest.mark.parametrize(
    ("shift_px", "count", "status"), [(8, 18, "registered"), (100, 10, "refused"), (100, 30, "registered")]
)
def test_fewer_lines_will_do_for_a_scene_that_is_nearly_in_place(tmp_path, shift_px, count, status):
    simulation = simulate(4, (256, 256), shift_px=shift_px, parcel_px=30, dropped=0)
    lines = simulation.lines[(np.abs(simulation.lines - 128) < 110).all(axis=(1, 2))]
    map_ = lines_on(simulation, np.random.default_rng(0).permutation(lines)[:count])
    result = sar2map.register(simulation.write(tmp_path)[0], map_, search_radius=1200)
    assert result.status == status
    assert status == "refused" or rms_px(simulation, result) < 1
    assert (evidence_check(result).limit < 15) == (shift_px < 40)


def test_a_faint_kind_of_line_proposes_its_own_pose():
    rng = np.random.default_rng(0)
    model = rng.uniform(0, 400, (300, 1, 2)) + rng.normal(0, 12, (300, 2, 2))
    data = Lines(
        np.concatenate([np.add(model[:60], (15, 0)), model - (0, 9)]), np.ones(360), np.repeat([0, 1], [60, 300])
    )
    *_, faint, clear = propose_poses(data, Lines.plain(model), Search(24, 0, by_kind=True), 2.0)
    assert faint.matrix[:, 2] == pytest.approx([-15, 0], abs=1)
    assert clear.matrix[:, 2] == pytest.approx([0, 9], abs=1)
    assert faint.kinds[0] > 0 == faint.kinds[1]


def test_a_scene_that_has_edges_and_no_ridges(tmp_path):
    simulation = simulate(7, (200, 200))
    rows, columns = np.indices((200, 200)) + 0.5
    lake = shapely.Polygon([(40, 50), (120, 30), (170, 90), (130, 110), (150, 170), (70, 160), (80, 100)])
    power = np.where(shapely.contains_xy(lake, columns, rows), 0.7, 1.0) * speckle(
        np.random.default_rng(0), (200, 200), 60
    )
    shore = shapely.get_coordinates(lake)
    scene, _ = with_pixels(simulation, tmp_path, power)
    map_ = lines_on(simulation, np.stack([shore[:-1], shore[1:]], 1))
    assert rms_px(simulation, sar2map.register(scene, map_, search_radius=300)) < 0.5


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(10, 40_000), st.integers(10, 40_000), st.floats(300, 2000), st.floats(0, 1), st.floats(0, 1))
def test_a_view_lies_wholly_in_one_tile_wherever_it_is_on_the_map(width, height, span_px, across, down):
    tiles = np.array(candidates._tiles((0, 0, width, height), span_px))
    low = np.maximum(np.array([width, height]) - span_px, 0) * (across, down)
    high = np.minimum(low + span_px, (width, height))
    assert ((tiles[:, :2] <= low + 1) & (tiles[:, 2:] >= high - 1)).all(axis=1).any()
    assert (tiles[:, 2:] - tiles[:, :2]).max() <= (candidates.TILE_SPANS + 1) * span_px + 1


def test_a_lost_scene_is_found_among_tiles_and_more_is_asked_of_it(tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "TILE_SPANS", 3)
    simulation = simulate(5, (256, 256), rotation_deg=200, parcel_px=30, margin_px=850)
    result = sar2map.register(*simulation.write(tmp_path, georeferenced=False), pixel_size=10.5)
    assert rms_px(simulation, result) < 0.4
    assert evidence_check(result).limit > 16


@pytest.mark.parametrize("degrees", [0, 6])
def test_one_strip_places_a_shifted_scene_but_not_a_turned_one_that_may_be_stretched_too(tmp_path, degrees):
    simulation = simulate(3, (900, 500), shift_px=20, rotation_deg=degrees, parcel_px=22)
    power = simulation.image.copy()
    power[:, 70:] = simulate(4, simulation.size, parcel_px=22).image[:, 70:]
    x = midpoints(simulation.lines)[:, 0]
    lines = simulation.lines[(x < 70) | ((x > 500) & (np.random.default_rng(0).random(len(x)) < 0.2))]
    result = sar2map.register(
        with_pixels(simulation, tmp_path, power)[0], lines_on(simulation, lines), search_radius=300
    )
    assert [check.name for check in result.checks if not check.passed] == (["precision"] if degrees else [])


@pytest.mark.parametrize("healings", [0, align.MOST_HEALINGS])
def test_a_patch_that_locked_on_to_the_wrong_lines_is_healed(tmp_path, monkeypatch, healings):
    simulation, settle = simulate(2, (512, 512), warp_px=6, wavelengths_px=(600, 900), parcel_px=22), align._settle

    def with_a_bad_patch(*arguments):
        monkeypatch.setattr(align, "_settle", settle)
        fit = settle(*arguments)
        lattice, trend = Warp.over(fit.overlay.box, 16), fit.best.posterior.trend
        nodes = lattice.nodes
        bump = np.exp(-((((nodes - 256) ** 2).sum(axis=2, keepdims=True) / 110**2) ** 2)) * (12, 9)
        bent = with_warp(Transform(), lattice.through(fit.transform(nodes) - nodes + bump))
        locked = try_on_image(fit.overlay, bent, 0.5, trend, Relief.over(trend.box, TIERS[2], 8 * np.eye(2)))
        return replace(fit, hypotheses=[fit.hypotheses[0], locked])

    monkeypatch.setattr(align, "_settle", with_a_bad_patch)
    monkeypatch.setattr(align, "MOST_HEALINGS", healings)
    monkeypatch.setattr(align, "regrown", lambda fit: None)
    result = sar2map.register(*simulation.write(tmp_path), search_radius=200)
    assert (result.status == "registered" and errors_px(simulation, result)[0].max() < 2) == bool(healings)


@pytest.mark.parametrize("kind", [1, 2])
def test_a_ridge_between_two_edges_is_matched_as_one_line(kind):
    along = np.array([[0.0, 0.0], [16.0, 12.0]])
    across = np.array([-0.6, 0.8])
    road, lone_ridge, wide = [(-1.4, 0), (0, kind), (1.4, 0)], [(50, kind), (51.4, 0)], [(96, 0), (100, kind), (104, 0)]
    offsets, kinds = np.array([*road, *lone_ridge, *wide]).T
    weights = np.array([2.0, 1, 2, 1, 1, 1, 1, 1])
    found = gather_roads(Lines(along + offsets[:, None, None] * across, weights, kinds.astype(int)))
    assert found == pytest.approx([0, 2, 0, 1, 1, 1, 1, 1])


def test_a_pixel_size_that_stands_out_ends_the_search(tmp_path, monkeypatch):
    simulation, tried, search = simulate(5, (256, 256), rotation_deg=70, margin_px=60), [], candidates._locate_anywhere
    monkeypatch.setattr(candidates, "_locate_anywhere", lambda *given: tried.append(given) or search(*given))
    assert rms_px(simulation, sar2map.register(*simulation.write(tmp_path, georeferenced=False))) < 0.4
    assert 2 <= len(tried) < 8
