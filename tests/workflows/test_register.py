"""`register` from end to end, on simulated scenes with known truth."""

import numpy as np
import pytest
import rasterio
import shapely
from rasterio.features import rasterize
from scenes import lines_on, rms_px, with_pixels
from scipy import ndimage

import sar2map
from sar2map.data import simulate
from sar2map.data.drawing import speckle
from sar2map.solvers.problem import NULL


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    simulation = simulate(1, shift_px=(60, -45))
    return simulation, simulation.write(tmp_path_factory.mktemp("shifted"))


def test_a_shifted_scene_gets_a_shift_and_a_true_account_of_it(shifted):
    simulation, files = shifted
    result = sar2map.register(*files)
    assert rms_px(simulation, result) < 0.2
    assert result.registration.transform.warp is None
    assert result.accuracy.correction_m == pytest.approx(750, abs=2)
    assert result.accuracy.pixel_m == pytest.approx(10, rel=0.01)
    assert 0 < result.accuracy.ce90_m < result.accuracy.rmse_m < 15
    assert result.accuracy.coverage > 0.9


@pytest.mark.parametrize(("seed", "degrees", "scale", "looks"), [(2, 10, (1.05, 0.95), 4), (3, -10, (0.95, 0.95), 1)])
def test_the_limits_of_the_usual_search(tmp_path, seed, degrees, scale, looks):
    simulation = simulate(seed, (640, 560), shift_px=100, rotation_deg=degrees, scale=scale, looks=looks)
    assert rms_px(simulation, sar2map.register(*simulation.write(tmp_path))) < 0.3


def test_a_warp_is_followed_by_the_solver_and_inverts(tmp_path):
    simulation = simulate(4, (700, 700), shift_px=20, warp_px=12, wavelengths_px=(400, 900), parcel_px=22)
    files = simulation.write(tmp_path)
    result = sar2map.register(*files)
    assert rms_px(simulation, result) < 0.6
    pixels = np.random.default_rng(0).uniform(-100, 800, (2, 500))
    np.testing.assert_allclose(result.map_to_pixel(*result.pixel_to_map(*pixels)), pixels, atol=0.01)
    rigid = sar2map.register(*files, model="shift")
    assert rigid.status == "refused"
    assert "--model" in rigid.reason


def test_results_repeat_whatever_the_threads(shifted, monkeypatch):
    matrices = []
    for threads in "122":
        monkeypatch.setenv("SAR2MAP_THREADS", threads)
        matrices.append(sar2map.register(*shifted[1]).registration.transform.matrix.tolist())
    assert matrices[0] == matrices[1] == matrices[2]


def test_no_path_goes_round_the_solver(shifted):
    assert sar2map.register(*shifted[1], solver=lambda problem: np.full(len(problem.weights), NULL)).status == "refused"


@pytest.mark.parametrize("model", ["similarity", "affine", "spline", "polynomial"])
def test_a_model_can_be_forced(shifted, model):
    result = sar2map.register(*shifted[1], model=model)
    assert result.registration.transform.model == model
    assert rms_px(shifted[0], result) < 0.5


@pytest.mark.parametrize(
    ("misplacement", "pixel_size"),
    [
        ({"rotation_deg": 140}, 10.9),
        ({"rotation_deg": 250, "mirrored": True}, 9.1),
        ({"rotation_deg": 30, "scale": (1.5, 1.0)}, (15, 10)),
        ({"rotation_deg": 75}, None),
    ],
)
def test_a_scene_with_no_georeferencing(tmp_path, misplacement, pixel_size):
    simulation = simulate(5, (400, 400), **misplacement)
    result = sar2map.register(*simulation.write(tmp_path, georeferenced=False), pixel_size=pixel_size)
    assert rms_px(simulation, result) < 0.4
    low, high = result.registration.search["pixel_size_m"]
    assert (high / low > 5) == (pixel_size is None)


@pytest.mark.parametrize(("shift_px", "degrees"), [(590, 0), (200, -29), (450, 21)])
def test_the_search_widens_as_far_as_needed_unless_it_is_narrowed(tmp_path, shift_px, degrees):
    simulation = simulate(6, shift_px=shift_px, rotation_deg=degrees, scale=1.04)
    files = simulation.write(tmp_path)
    assert rms_px(simulation, sar2map.register(*files)) < 0.2
    assert sar2map.register(*files, search_radius=500).status == "refused"


def test_a_map_too_dense_to_see_is_thinned_to_what_can_be(shifted):
    simulation, (scene, _) = shifted
    chords = np.random.default_rng(0).uniform(0, 512, (16_000, 2, 2))
    assert sar2map.register(scene, lines_on(simulation, chords)).status == "refused"


def test_a_refusal_names_the_options_that_cure_it(tmp_path):
    simulation = simulate(6, shift_px=800)
    files = simulation.write(tmp_path)
    refused = sar2map.register(*files)
    assert refused.status == "refused"
    assert "--search-radius" in refused.reason
    assert "--ignore-georeferencing" in refused.reason
    assert rms_px(simulation, sar2map.register(*files, search_radius=9000)) < 0.2
    assert rms_px(simulation, sar2map.register(*files, ignore_georeferencing=True)) < 0.2


@pytest.mark.parametrize("seed", range(4))
def test_another_places_map_and_pure_speckle_are_refused(tmp_path, seed):
    simulation = simulate(10 + seed, (400, 400))
    power = simulate(20 + seed, (400, 400)).image if seed % 2 else speckle(np.random.default_rng(seed), (400, 400), 2)
    result = sar2map.register(*with_pixels(simulation, tmp_path, power), ignore_georeferencing=seed > 1)
    assert result.status == "refused"


@pytest.mark.parametrize("layout", ["coast", "parallel", "grid"])
def test_what_the_map_cannot_determine_is_refused(tmp_path, layout):
    simulation, rng = simulate(7, shift_px=(30, 20)), np.random.default_rng(0)
    places = {"coast": [250], "parallel": np.sort(rng.choice(512, 20)), "grid": np.arange(-300, 800, 32)}[layout]
    strips = np.searchsorted(places, np.arange(512) + 0.5)
    crossing = strips[:, None] if layout == "grid" else 0
    power = np.exp(rng.normal(0, 1, (40, 40)))[crossing, strips] * speckle(rng, (512, 512), 4)
    lines = np.array([[[x, -300], [x, 800]] for x in places], float)
    lines = np.concatenate([lines, lines[..., ::-1]]) if layout == "grid" else lines
    scene, _ = with_pixels(simulation, tmp_path, power)
    assert sar2map.register(scene, lines_on(simulation, lines)).status == "refused"


@pytest.mark.parametrize("slip_px", [12, 25, 40, 80])
def test_no_half_of_a_scene_is_left_a_field_width_off(tmp_path, slip_px):
    simulation = simulate(8, (640, 640))
    power = simulation.image.copy()
    power[:, 320:] = ndimage.shift(power, (slip_px, 0), order=0, mode="reflect")[:, 320:]
    result = sar2map.register(*with_pixels(simulation, tmp_path, power))
    if result.status == "registered":  # a small step may be followed
        pixels = np.array([[120.0, 320], [520, 320]])
        found = simulation.to_pixels(np.column_stack(result.pixel_to_map(*pixels.T)))
        np.testing.assert_allclose(found, pixels - [[0, 0], [0, slip_px]], atol=2)


def test_a_map_of_part_of_the_scene_says_so(shifted):
    simulation, (scene, _) = shifted
    west = simulation.map.cx[: simulation.truth([200, 0])[0], :]
    result = sar2map.register(scene, west)
    assert rms_px(simulation, result) < 0.5
    assert 0.3 < result.accuracy.coverage < 0.7


def test_a_thin_overlap_is_refused_and_none_is_an_error(shifted):
    simulation, (scene, _) = shifted
    assert sar2map.register(scene, lines_on(simulation, np.array([[[-20, 0], [3, 4.0]]]))).status == "refused"
    with pytest.raises(sar2map.InputError, match="does not overlap"):
        sar2map.register(scene, lines_on(simulation, np.array([[[5000, 0], [5000, 90.0]]])))


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "magic"},
        {"model": "rubber"},
        {"pixel_size": -1},
        {"pixel_size": (1, 2, 3)},
        {"search_radius": "far"},
        {"search_radius": 1e9},
        {"model": "shift", "ignore_georeferencing": True},
        {"pixel_size": 0.01, "ignore_georeferencing": True},
    ],
)
def test_bad_options_get_a_clear_error(shifted, options):
    with pytest.raises(sar2map.InputError):
        sar2map.register(*shifted[1], **options)


@pytest.mark.parametrize("seed", range(4))
def test_a_near_regular_grid_beyond_the_search_is_never_placed_some_fields_off(tmp_path, seed):
    rng, simulation = np.random.default_rng(seed), simulate(7, shift_px=(192 + 48 * seed, 96))
    places = np.arange(-480, 1000, 48)
    sides = np.array([[[x, y], [x, y + 48]] for x in places for y in places], float)
    sides = np.concatenate([sides, sides[..., ::-1]])
    sides = sides[rng.random(len(sides)) < 0.45]
    hedges = rasterize(shapely.linestrings(sides + 0.5), (512, 512), transform=rasterio.Affine.identity())
    scene, _ = with_pixels(simulation, tmp_path, (1 + 4 * hedges) * speckle(rng, (512, 512), 4))
    result = sar2map.register(scene, lines_on(simulation, sides + 0.5))
    assert result.status == "refused" or rms_px(simulation, result) < 1
