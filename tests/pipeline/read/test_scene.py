"""Every form of a scene gives the clean file's image and position; a bad scene says what is wrong."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import product_forms  # noqa: F401 (adds to FORMS)
import pyproj
import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from scene_forms import FORMS, SIDE, SIM, control_points, counts, decibels, picture, safe_folder, write

from sar2map.data import simulate
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read import scene as scene_module
from sar2map.pipeline.read import validity
from sar2map.pipeline.read.scene import open_scene

WHOLE = (0, 0, SIDE, SIDE)


def read(path, box=None, looks=1, **options):
    with open_scene(path, **options) as scene:
        return scene.read(box or (0, 0, scene.width, scene.height), looks)


def detected(path, **options):
    with open_scene(path, **options) as scene:
        return scene.detected


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return write(tmp_path_factory.mktemp("clean") / "scene.tif", SIM.image)


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_clean_image_in_the_same_place(name, clean, tmp_path):
    stored = FORMS[name](tmp_path)
    with open_scene(stored.path) as scene:
        image = scene.read((0, 0, scene.width, scene.height))
    assert (scene.detected["units"], scene.detected["bands"], scene.flaw) == (stored.units, stored.bands, None)
    json.dumps(scene.detected, allow_nan=False)

    empty = np.zeros(image.shape, bool) if stored.empty is None else stored.empty
    assert image.dtype == np.float32
    assert np.isnan(image[empty]).all()
    assert np.isfinite(image[~empty]).all()
    rows, columns = np.nonzero(~empty)
    xs, ys = stored.to_clean @ (columns + 0.5, rows + 0.5)
    assert np.corrcoef(image[~empty], read(clean)[ys.astype(int), xs.astype(int)])[0, 1] > stored.likeness

    pixels = np.random.default_rng(0).uniform(0, 1, (50, 2)) * (scene.width, scene.height)
    to_clean_crs = pyproj.Transformer.from_crs(scene.georeferencing.crs, SIM.crs, always_xy=True)
    found = ~SIM.affine @ to_clean_crs.transform(*scene.georeferencing.to_map(pixels).T)
    np.testing.assert_allclose(found, stored.to_clean @ tuple(pixels.T), atol=0.15 if "degrees" in name else 0.02)
    with rasterio.open(scene.path) as again:
        assert again.shape == image.shape


@pytest.mark.parametrize("looks", [1, 4, 30])
@pytest.mark.parametrize("seed", range(3))
def test_units_are_told_apart_at_any_number_of_looks(seed, looks, tmp_path):
    power = simulate(seed, (256, 256), looks=looks).image
    scaled = ((decibels(power) + 30) * 7).clip(0, 255).astype("uint8")
    for units, image in {
        "power": power,
        "amplitude": counts(power),
        "db": decibels(power),
        "scaled-db": scaled,
    }.items():
        assert detected(write(tmp_path / f"{units}.tif", image))["units"] == units


@pytest.mark.parametrize("looks", [2, 3, 4, 8])
def test_looks_are_averaged_in_power_even_from_decibels(looks, tmp_path):
    path = write(tmp_path / "scene.tif", decibels())
    single = np.exp(read(path).astype(float))
    expected = np.log(single.reshape(SIDE // looks, looks, -1, looks).mean(axis=(1, 3)))
    np.testing.assert_allclose(read(path, looks=looks), expected, atol=1e-4)
    assert np.corrcoef(single.ravel(), SIM.image.ravel())[0, 1] > 0.99999


def test_an_overview_picks_pixels_by_strip_and_stays_in_place(clean, monkeypatch):
    exact = read(clean, looks=12)
    monkeypatch.setattr(scene_module, "MOST_SAMPLES", 2**14)
    monkeypatch.setattr(scene_module, "STRIP_SAMPLES", 2**11)
    picked = read(clean, looks=12)
    assert not np.array_equal(picked, exact)
    assert np.corrcoef(picked.ravel(), exact.ravel())[0, 1] > 0.9


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.integers(-500, 500), st.integers(-500, 500), st.integers(0, 500), st.integers(0, 500), st.integers(1, 5))
def test_any_box_is_cut_from_the_whole_with_nan_outside(clean, left, top, width, height, looks):
    whole = np.pad(np.exp(read(clean)), 1000, constant_values=np.nan)
    rows, columns = height // looks, width // looks
    part = whole[1000 + top :, 1000 + left :][: rows * looks, : columns * looks]
    expected = np.log(part.reshape(rows, looks, columns, looks).mean(axis=(1, 3)))
    np.testing.assert_allclose(read(clean, (left, top, left + width, top + height), looks), expected, atol=1e-4)


def test_a_look_is_valid_if_most_of_its_pixels_are(tmp_path):
    image = SIM.image.copy()
    image[:, :5] = image[:7] = 0
    assert np.isnan(read(write(tmp_path / "scene.tif", image), (0, 0, 12, 12), 4)).tolist() == [
        [True, True, True],
        [True, True, True],
        [True, False, False],
    ]


@pytest.mark.parametrize("nodata", [None, 0])
def test_zeros_in_dark_water_are_data_and_a_thin_border_is_not(nodata, tmp_path):
    image = picture()
    image[100:250, 100:250] = np.random.default_rng(0).integers(0, 6, (150, 150))
    image[:, -2:] = image[0] = 0
    found = read(write(tmp_path / "scene.tif", image, nodata=nodata))
    assert np.isfinite(found[1:, :-2]).all()
    assert np.isnan(found[:, -2:]).all() and np.isnan(found[0]).all()


@pytest.mark.parametrize("holes", [True, False])
def test_fill_is_the_runs_that_are_long_or_reach_a_filled_edge(holes, monkeypatch):
    def runs(line):
        return [np.s_[a:b] for a, b in np.flatnonzero(np.diff(line, prepend=False, append=False)).reshape(-1, 2)]

    monkeypatch.setattr(validity, "STRIDE_PX", 4)
    rng = np.random.default_rng(0)
    for share in np.linspace(0.5, 0.99, 60):
        zero = rng.random(rng.integers(2, 30, 2)) < share
        rim, expected = np.zeros_like(zero), np.zeros_like(zero)
        for edge in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]):
            for run in runs(zero[edge]):
                rim[edge][run] |= run.stop - run.start >= validity.RIM_PX
        longest = validity.HOLE_PX if holes else max(zero.shape)
        for turned in (np.asarray, np.transpose):
            for line, ends, marked in zip(*map(turned, (zero, rim, expected)), strict=True):
                for run in runs(line):
                    marked[run] |= run.stop - run.start >= longest or ends[run.start] or ends[run.stop - 1]
        np.testing.assert_array_equal(validity.Fill(holes=holes).covers(~zero[None] * 1), expected)


def test_a_lake_clipped_to_black_is_data_but_a_hole_is_not(tmp_path):
    clipped, holed = picture().clip(70, 255) - 70, SIM.image.copy()
    clipped[100:200, 100:200] = holed[100:200, 100:200] = 0
    assert np.isfinite(read(write(tmp_path / "clipped.tif", clipped))[100:200, 100:200]).all()
    assert np.isnan(read(write(tmp_path / "holed.tif", holed))).sum() == 100 * 100


@pytest.mark.parametrize("null", [-np.inf, -300.0])
def test_a_lone_null_is_dark_but_no_outlier(null, tmp_path):
    image = decibels()
    image[50, 50] = null
    found = read(write(tmp_path / "scene.tif", image))
    assert np.median(found) - 4 < found[50, 50] == found.min()


def test_a_sliver_of_data_between_the_sampled_patches_is_found(tmp_path):
    image = np.zeros((1400, 1400), "float32")
    image[40:200, 300:684] = decibels()[:160]
    with open_scene(write(tmp_path / "scene.tif", image)) as scene:
        assert (scene.flaw, scene.detected["units"]) == (None, "db")


def test_bands_and_units_can_be_chosen(tmp_path):
    safe = safe_folder(tmp_path).path
    assert detected(safe)["band_names"] == ["VH", "VV"]
    for band, expected in ((2, [2]), ("2", [2]), ("vv", [2]), ("VV,VH", [2, 1]), ([1, "VV"], [1, 2])):
        assert detected(safe, band=band)["bands"] == expected
    as_power, as_amplitude = (read(safe, band=2, units=units) for units in ("power", "Amplitude"))
    assert as_amplitude.std() > 1.8 * as_power.std()


@pytest.mark.parametrize(("name", "band"), [("nisar_hdf5", "HVHV"), ("snap_product", "VH")])
def test_a_band_name_chooses_among_the_rasters_of_a_product(name, band, tmp_path):
    path = FORMS[name](tmp_path).path
    with open_scene(path, band=band) as scene:
        assert band in scene.path
    with pytest.raises(InputError, match=f"no raster named XX.*{band}.*--band"):
        detected(path, band="XX")


def test_an_open_dataset_is_read_and_left_open(clean):
    with rasterio.MemoryFile(clean.read_bytes()) as memory, memory.open() as dataset:
        np.testing.assert_array_equal(read(dataset), read(clean))
        assert not dataset.closed
    with pytest.raises(InputError, match="is closed"):
        read(dataset)


def test_threads_read_what_one_does(tmp_path, monkeypatch):
    write(tmp_path / "scene.tif", counts(), tiled=True, blockxsize=32, blockysize=32, compress="deflate")
    boxes = [(k, 2 * k, k + 150, 2 * k + 150) for k in range(0, 100, 2)]
    monkeypatch.chdir(tmp_path)
    with open_scene("scene.tif") as scene, ThreadPoolExecutor(4) as pool:
        monkeypatch.chdir(tmp_path.parent)
        np.testing.assert_array_equal(list(pool.map(scene.read, boxes)), [scene.read(box) for box in boxes])


@pytest.mark.parametrize("place", [{}, {"transform": SIM.affine}, {"crs": SIM.crs}])
def test_a_scene_without_both_crs_and_coordinates_has_no_georeferencing(place, tmp_path):
    with open_scene(write(tmp_path / "scene.tif", picture(), place=place)) as scene:
        assert scene.georeferencing is None


@pytest.mark.parametrize(
    ("image", "words"),
    [
        (np.zeros((100, 100), "uint16"), "empty"),
        (np.full((100, 100), np.nan, "float32"), "empty"),
        (np.full((100, 100), -np.inf, "float32"), "empty"),
        (np.zeros((2, 100, 100), "complex64"), "empty"),
        (np.full((3, 100, 100), 7, "uint8"), "constant"),
        (np.full((100, 100), -12.5, "float32"), "constant"),
        (np.arange(1000, dtype="float32").reshape(5, 200), "only 200 x 5"),
        (np.ones((2, 1, 1), "uint8"), "only 1 x 1"),
    ],
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_useless_scene_opens_and_names_its_flaw(image, words, tmp_path):
    with open_scene(write(tmp_path / "scene.tif", *image.reshape(-1, *image.shape[-2:]))) as scene:
        assert words in scene.flaw
        assert not np.isinf(scene.read((0, 0, scene.width, scene.height))).any()


@pytest.mark.parametrize("name", ["power", "amplitude_counts", "big_endian_envi", "rgb_png", "safe_zip", "nisar_hdf5"])
@pytest.mark.parametrize("kept", [0, 0.0002, 0.6])
def test_a_truncated_scene_is_named(name, kept, tmp_path):
    path = FORMS[name](tmp_path).path
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{path.name}.*(truncated|complete)"):
        read(path)


def test_damage_between_the_sampled_patches_is_named_when_it_is_read(tmp_path):
    path = write(tmp_path / "scene.tif", counts(), blockysize=1, compress="deflate")
    with rasterio.open(path) as file:
        offset = int(file.get_tag_item("BLOCK_OFFSET_0_20", "TIFF", 1))
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(50))
    with open_scene(path) as scene, pytest.raises(InputError, match="truncated or damaged"):
        scene.read(WHOLE)


def test_what_is_no_scene_is_named(tmp_path):
    SIM.map.to_file(tmp_path / "map.gpkg")
    (tmp_path / "folder").mkdir()
    (tmp_path / "huge.vrt").write_text(
        '<VRTDataset rasterXSize="900000" rasterYSize="900000"><VRTRasterBand dataType="Byte" band="1"/></VRTDataset>'
    )
    in_line = control_points()
    in_line["gcps"] = in_line["gcps"][:7]
    for scene, words in (
        (tmp_path / "missing.tif", "does not exist"),
        (tmp_path / "folder", "cannot be read"),
        (tmp_path / "map.gpkg", "vector map.*scene first"),
        (SIM.map, "not a GeoDataFrame.*scene comes first"),
        ([SIM.image], "not a list"),
        (tmp_path / "huge.vrt", "over the limit"),
        (write(tmp_path / "line.tif", counts(), place=in_line), "lie on one line"),
    ):
        with pytest.raises(InputError, match=words):
            read(scene)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"band": 0}, "no band 0.*--band"),
        ({"band": 2}, "no band 2"),
        ({"band": "HH"}, "no band HH"),
        ({"units": "kelvin"}, "--units one of power"),
        ({"units": "complex"}, "I and Q"),
    ],
)
def test_a_bad_option_is_named(options, words, clean):
    with pytest.raises(InputError, match=words):
        read(clean, **options)
