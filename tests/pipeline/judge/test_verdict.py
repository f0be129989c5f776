"""Scenes of which only a part fits, or that fit in two ways. Each fault has a sound twin that must be registered."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.features import geometry_mask
from scenes import displaced, errors_px, lines_on, misleads, rms_px, with_pixels
from scipy import ndimage

import sar2map
from sar2map.data import simulate
from sar2map.data.drawing import speckle
from sar2map.pipeline.large import sweep
from sar2map.pipeline.locate import views


@pytest.fixture(scope="module")
def farm():
    return simulate(8, (640, 640), shift_px=(17, -11), parcel_px=30)


def failed(result):
    return [check.name for check in result.checks if not check.passed]


def test_a_sound_scene_is_confirmed_all_over_and_is_no_mosaic(farm, tmp_path):
    result = sar2map.register(*farm.write(tmp_path))
    true, stated = errors_px(farm, result)
    assert result.accuracy.coverage > 0.9
    assert (result.model, result.notes) == ("shift", ())
    assert true.max() < np.median(stated) < 0.3


@pytest.mark.parametrize(
    ("jump", "across"), [((6, 0), (0, 1)), ((14, 0), (0, 1)), ((0, 25), (1, 0)), ((-90, 110), (0.8, -0.6))]
)
def test_a_mosaic_is_followed_and_its_seam_is_named(farm, tmp_path, jump, across):
    def source_of(pixels):
        return pixels + np.outer((pixels - 320) @ across > 60, jump)

    result = sar2map.register(*with_pixels(farm, tmp_path, displaced(farm, source_of)))
    true, _ = errors_px(farm, result, source_of)
    assert np.percentile(true, 97) < 0.5
    assert not misleads(farm, result, source_of)
    (note,) = result.notes
    assert "mosaic" in note and "columns" in note


@pytest.mark.parametrize("is_mapped", [True, False])
def test_a_seam_that_shows_in_the_image_is_followed_exactly_or_what_it_cuts_off_is_doubted(farm, tmp_path, is_mapped):
    def source_of(pixels):
        return pixels + np.outer(pixels @ (0.8, 0.6) > 640, (-70, -45))

    smooth = SimpleNamespace(size=farm.size, image=ndimage.gaussian_filter(farm.image, 1.0))  # oversampled
    lines = farm.lines[(farm.lines @ (0.8, 0.6) < (1000 if is_mapped else 520)).all(axis=1)][::4]
    result = sar2map.register(with_pixels(farm, tmp_path, displaced(smooth, source_of))[0], lines_on(farm, lines))
    true, stated = errors_px(farm, result, source_of)
    assert np.percentile(true, 99.5 if is_mapped else 70) < 1
    assert not misleads(farm, result, source_of)
    assert np.median(stated) < 2


def test_a_tile_that_belongs_elsewhere_is_refused_and_named(farm, tmp_path):
    def source_of(pixels):
        return pixels + np.outer((np.abs(pixels - 320) < 130).all(axis=1), (60, -40))

    result = sar2map.register(*with_pixels(farm, tmp_path, displaced(farm, source_of)))
    assert failed(result)[0] == "regions"
    found = re.search(
        r"columns (\d+) to (\d+) and rows (\d+) to (\d+) lies (\d+) m east and (\d+) m north", result.reason
    )
    assert [*map(int, found.groups()[:4])] == pytest.approx([190, 450, 190, 450], abs=60)
    assert [*map(int, found.groups()[4:])] == pytest.approx([600, 400], abs=10)


def test_a_part_that_shows_other_ground_is_not_confirmed(farm, tmp_path):
    power = farm.image.copy()
    power[:, 440:] = simulate(9, farm.size, parcel_px=30).image[:, 440:]
    result = sar2map.register(*with_pixels(farm, tmp_path, power))
    assert 0.55 < result.accuracy.coverage < 0.72
    assert result.ce90_at(200, 320) < 3
    assert result.ce90_at(540, 320) > 300


def test_missing_data_count_for_nothing(farm, tmp_path):
    power = farm.image.copy()
    power[:, 440:] = np.nan
    result = sar2map.register(*with_pixels(farm, tmp_path, power))
    assert result.accuracy.coverage > 0.9
    assert np.isfinite(result.ce90_at(540, 320))


@pytest.mark.parametrize("centre", [320, 580])
def test_one_hill_is_followed_or_its_error_is_stated(farm, tmp_path, centre):
    def source_of(pixels):
        return pixels + np.outer(35 * np.exp(-((pixels - centre) ** 2).sum(axis=1) / 16_000), (1, 0))

    result = sar2map.register(*with_pixels(farm, tmp_path, displaced(farm, source_of)))
    assert np.median(errors_px(farm, result, source_of)[0]) < 0.5
    assert not misleads(farm, result, source_of)


def rough_relief(size, seed, deviation_px):
    rng = np.random.default_rng(seed)
    heights = sum(
        scale**2.1 * ndimage.gaussian_filter(rng.normal(size=size[::-1]), scale) for scale in (10, 20, 40, 80)
    )
    heights *= deviation_px / heights.std()
    return lambda pixels: pixels + np.outer(heights[tuple(pixels.astype(int).T[::-1])], (0.8, 0.6))


def test_rough_hills_are_followed_along_the_look_direction(farm, tmp_path):
    source_of = rough_relief(farm.size, 0, 4.0)
    result = sar2map.register(*with_pixels(farm, tmp_path, displaced(farm, source_of)))
    true, stated = errors_px(farm, result, source_of)
    assert np.sqrt(np.mean(true**2)) < 1.2
    assert (true < stated).mean() > 0.85


@pytest.mark.parametrize("seed", range(2))
def test_mountains_do_not_mislead(farm, tmp_path, seed):
    source_of = rough_relief(farm.size, seed, 45.0)
    assert not misleads(farm, sar2map.register(*with_pixels(farm, tmp_path, displaced(farm, source_of))), source_of)


def test_bursts_that_repeat_the_ground_do_not_mislead(tmp_path):
    simulation = simulate(3, (500, 1100), parcel_px=30)

    def source_of(pixels):
        return pixels - np.outer(pixels[:, 1] // 400, (0, 45))

    result = sar2map.register(*with_pixels(simulation, tmp_path, displaced(simulation, source_of)))
    assert "rows" in (result.reason or " ".join(result.notes))
    assert not misleads(simulation, result, source_of)


@pytest.mark.parametrize("apart_px", [0, 4, 10, 60])
@pytest.mark.parametrize("split", ["mixed", "east and west"])
def test_layers_that_disagree_give_one_layers_answer_and_name_the_other(farm, tmp_path, apart_px, split):
    features, middle = farm.map.geometry, farm.truth([250, 0])[0]
    other = np.random.default_rng(1).random(len(features)) < 0.35 if split == "mixed" else features.centroid.x < middle
    layers = [features[~other], features[other].translate(8.0 * apart_px, 6.0 * apart_px)]
    result = sar2map.register(farm.write(tmp_path)[0], layers)
    assert rms_px(farm, result) < 0.3
    assert [("disagree" in note, "layer 2 of 2" in note) for note in result.notes] == [(True, True)] * bool(apart_px)


@pytest.mark.parametrize("fill", [0, np.nan])
@pytest.mark.parametrize("inset_m", [5, 30])
def test_the_rim_of_a_mask_is_no_line(farm, tmp_path, fill, inset_m):
    parcels = farm.map[farm.map.area > 0].sample(frac=0.8, random_state=1)
    shrunk = parcels.buffer(-inset_m)
    outside = geometry_mask(shrunk[~shrunk.is_empty], farm.image.shape, farm.affine)
    scene, _ = with_pixels(farm, tmp_path, np.where(outside, fill, farm.image))
    assert not misleads(farm, sar2map.register(scene, parcels))


def test_the_error_grows_away_from_a_map_of_one_corner_and_no_turn_is_made_up(farm, tmp_path):
    corner = shapely.box(*farm.truth([0, 240]), *farm.truth([240, 0]))
    result = sar2map.register(farm.write(tmp_path)[0], farm.map.boundary.clip(corner))
    near, far = result.ce90_at([120, 620], [120, 620])
    assert 2 * near < far < 100
    assert errors_px(farm, result)[0].max() < 0.3
    assert 0.1 < result.accuracy.coverage < 0.25


def test_a_thin_overlap_is_named_as_the_cause(farm, tmp_path):
    strip = shapely.box(*farm.truth([-120, 700]), *farm.truth([-12, -60]))
    assert "overlap" in sar2map.register(farm.write(tmp_path)[0], farm.map.boundary.clip(strip)).reason


def test_the_same_pixels_land_alike_whatever_their_geotransform(tmp_path):
    simulation = simulate(11, (500, 500), looks=1, rotation_deg=0.03, parcel_px=50)
    (scene, map_), found = simulation.write(tmp_path), []
    for shift in ((0, 0), (3.4, -8.1), (-40.7, 22.2)):
        with rasterio.open(scene, "r+") as file:
            file.transform = simulation.affine @ rasterio.Affine.translation(*shift)
        found.append(sar2map.register(scene, map_).pixel_to_map([0, 500, 500], [0, 0, 500]))
    assert np.ptp(found, axis=0).max() < 0.1 * simulation.pixel_m


def test_the_correction_is_given_as_east_north_turn_and_scale(tmp_path):
    simulation = simulate(2, shift_px=(30, 20), rotation_deg=2, scale=1.02, dropped=0)
    accuracy = sar2map.register(*simulation.write(tmp_path)).accuracy
    assert (accuracy.east_m, accuracy.north_m) == pytest.approx((300, -200), abs=10)
    assert (accuracy.turn_deg, accuracy.scale) == pytest.approx((2, 1.02), rel=0.01)
    assert not accuracy.in_place
    assert sar2map.register(*simulate(2).write(tmp_path)).accuracy.in_place


def test_a_few_long_straight_lines_do_not_make_a_match(tmp_path):
    simulation, rng = simulate(7, (640, 640)), np.random.default_rng(0)
    roads = np.array([[[90, 0], [120, 640]], [[0, 500], [640, 540]], [[330, 0], [640, 400]]], float)
    drawn = ~geometry_mask(shapely.buffer(shapely.linestrings(roads), 1), (640, 640), rasterio.Affine.identity())
    scene, _ = with_pixels(simulation, tmp_path, (1 - 0.9 * drawn) * speckle(rng, (640, 640), 4))
    elsewhere = rng.uniform(0, 640, (30, 1, 2)) + rng.normal(0, 8, (30, 2, 2))
    result = sar2map.register(scene, lines_on(simulation, np.concatenate([roads, elsewhere])))
    assert failed(result) == ["rival", "variety"]
    assert "straight" in result.reason


def test_a_faint_relief_on_a_wrong_pose_does_not_end_the_search(tmp_path):
    simulation = simulate(310, (480, 480), looks=4, shift_px=40, rotation_deg=4, scale=(1.02, 0.98))
    result = sar2map.register(*simulation.write(tmp_path))
    assert rms_px(simulation, result) < 0.3
    assert result.model == "affine"


def test_stated_errors_hold_and_are_not_padded(tmp_path):
    kinds = [{}, {"rotation_deg": 4, "scale": (1.02, 0.98)}, {"warp_px": 8, "wavelengths_px": (400, 900)}]
    ratios = []
    for seed in range(15):
        simulation = simulate(300 + seed, (480, 480), looks=2 ** (seed % 4), shift_px=40, **kinds[seed % 3])
        true, stated = errors_px(simulation, sar2map.register(*simulation.write(tmp_path)))
        ratios.append(true / stated)
    assert np.mean([(each <= 1).mean() for each in ratios]) > 0.85
    assert np.median([np.percentile(each, 90) for each in ratios]) > 0.4  # an exact CE90 of a shift gives 0.55


@pytest.fixture
def small_blocks(monkeypatch):
    for name, value in {"WHOLE_PIXELS": 1e6, "OVERVIEW_PIXELS": 3e5, "SEED_PX": 512}.items():
        monkeypatch.setattr(views, name, value)
    monkeypatch.setattr(sweep, "BLOCK_PX", 256)


@pytest.mark.parametrize(("parcel_px", "warp_px"), [(25, 0), (25, 6), (120, 0)])
def test_a_large_scene_is_examined_block_by_block(tmp_path, small_blocks, parcel_px, warp_px):
    simulation = simulate(
        9, (1800, 1500), shift_px=70, rotation_deg=3, parcel_px=parcel_px, warp_px=warp_px, wavelengths_px=(1500, 2500)
    )
    result = sar2map.register(*simulation.write(tmp_path))
    assert rms_px(simulation, result) < (0.6 if warp_px else 0.25)
    assert len(result.registration.matches.windows) > 3
    assert (result.registration.transform.warp is not None) == bool(warp_px)
    assert result.accuracy.coverage > 0.8
    assert not misleads(simulation, result)


def test_one_part_cannot_vouch_for_a_large_scene(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr(views, "CROWDED_PX", 1e3)
    simulation = simulate(9, (1536, 1536), parcel_px=25)
    power = simulate(10, simulation.size, parcel_px=25).image.copy()
    power[512:1024, 512:1024] = simulation.image[512:1024, 512:1024]
    assert failed(sar2map.register(*with_pixels(simulation, tmp_path, power))) == ["confirmed"]


@pytest.mark.parametrize(("left", "right"), [(256, 512), (130, 400)])
def test_a_strip_of_a_large_scene_that_lies_elsewhere_is_found(tmp_path, small_blocks, monkeypatch, left, right):
    monkeypatch.setattr(views, "CROWDED_PX", 1e3)
    simulation = simulate(9, (1536, 1280), parcel_px=25)

    def source_of(pixels):
        return pixels + np.outer((pixels[:, 0] > left) & (pixels[:, 0] < right), (0, 60))

    result = sar2map.register(*with_pixels(simulation, tmp_path, displaced(simulation, source_of)))
    assert "columns" in result.reason if result.status == "refused" else not misleads(simulation, result, source_of)


def test_hills_are_followed_as_finely_in_a_large_scene(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr(views, "CROWDED_PX", 1e3)
    simulation = simulate(9, (1280, 1024), parcel_px=25)
    source_of = rough_relief(simulation.size, 1, 4.0)
    true, stated = errors_px(
        simulation, sar2map.register(*with_pixels(simulation, tmp_path, displaced(simulation, source_of))), source_of
    )
    assert np.sqrt(np.mean(true**2)) < 1.2
    assert (true < stated).mean() > 0.85


@pytest.mark.parametrize("mapped", ["all", "a corner", "none"])
def test_a_large_scene_with_an_empty_half_and_little_map(tmp_path, small_blocks, mapped):
    simulation = simulate(9, (1280, 1024), shift_px=30, parcel_px=25)
    power = simulation.image.copy()
    power[:, 700:] = np.nan
    right, bottom = {"all": (1400, 1100), "a corner": (500, 450), "none": (-90, 1100)}[mapped]
    lines = simulation.map.boundary.clip(shapely.box(*simulation.truth([-120, bottom]), *simulation.truth([right, 0])))
    result = sar2map.register(with_pixels(simulation, tmp_path, power)[0], lines)
    if mapped == "none":
        assert "overlap" in result.reason
    else:
        true, stated = errors_px(simulation, result)
        assert true.max() < 0.5 and np.isfinite(stated).all()
        assert (result.accuracy.coverage > 0.8) == (mapped == "all")
