"""Reading heights: any CRS, tiles, voids, the sea, datums, and what cannot be a DEM."""

import zipfile

import numpy as np
import pytest
import rasterio
from affine import Affine
from pyproj import CRS, Transformer

from sar2map import InputError
from sar2map.pipeline.read.crs import operation
from sar2map.pipeline.terrain.dem import Dem
from sar2map.pipeline.terrain.geoid import undulation_m

DEGREES, STEP = CRS("EPSG:4326"), 0.001
GRID = Affine(STEP, 0, 9.0, 0, -STEP, 46.4)
POINTS = np.random.default_rng(0).uniform((9.02, 46.22), (9.18, 46.38), (400, 2))


def hills(lons, lats):
    return 1200 + 400 * np.sin(40 * lons) * np.cos(55 * lats)


def posts(affine=GRID, shape=(200, 200), crs=DEGREES):
    xy = affine @ tuple(np.indices(shape)[::-1] + 0.5)
    return hills(*Transformer.from_crs(crs, DEGREES, always_xy=True).transform(*xy))


def written(path, values, affine=GRID, crs="EPSG:4326", dtype="float32", **options):
    path.parent.mkdir(exist_ok=True, parents=True)
    with rasterio.open(path, "w", "GTiff", *values.shape[::-1], 1, crs, affine, dtype, **options) as file:
        file.write(values.astype(dtype), 1)
    return path


def read(given, points=POINTS, datum=None, finest_m=1.0):
    """Heights above the geoid, and whether each is known."""
    heights = Dem(given, datum).read(DEGREES, points, finest_m)
    places = heights.grid.to_pixels(operation(heights.grid.crs, DEGREES, points[0]).backward(points))
    return heights.at(places) - undulation_m(points), heights.is_known(places)


def quarters(folder):
    for top in (0, 100):
        for left in (0, 100):
            part = posts()[top : top + 100, left : left + 100]
            yield written(folder / f"{top}_{left}" / "dem.tif", part, GRID @ Affine.translation(left, top))


def utm(path, left=495_000, width=500):
    affine = Affine(50, 0, left, 0, -50, 5_140_000)
    return written(path, posts(affine, (500, width), CRS(32632)), affine, "EPSG:32632")


def in_a_folder(folder):
    written(folder / "0_0" / "tile_WBM.tif", np.zeros((9, 9)), dtype="uint8")
    return next(iter(list(quarters(folder)))).parents[1]


def zipped(folder):
    with zipfile.ZipFile(folder / "tiles.zip", "w") as archive:
        for tile in quarters(folder):
            archive.write(tile, tile.relative_to(folder))
    return folder / "tiles.zip"


def as_array(_):
    coordinates = {"lat": 46.4 - STEP * (np.arange(200) + 0.5), "lon": 9 + STEP * (np.arange(200) + 0.5)}
    return pytest.importorskip("xarray").DataArray(posts(), coordinates).sortby("lat").T.expand_dims("band")


FORMS = {
    "one raster": lambda folder: written(folder / "dem.tif", posts()),
    "open": lambda folder: rasterio.open(written(folder / "dem.tif", posts())),
    "projected": lambda folder: utm(folder / "dem.tif"),
    "tiles": lambda folder: list(quarters(folder)),
    "folder": in_a_folder,
    "zip": zipped,
    "tiles of two kinds": lambda folder: [written(folder / "a.tif", posts()), utm(folder / "b.tif", width=240)],
    "feet": lambda folder: written(folder / "dem.tif", posts() / 0.3048006, crs="EPSG:4326+6360"),
    "array": as_array,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_heights(form, tmp_path):
    found, is_known = read(FORMS[form](tmp_path))
    assert np.abs(found - hills(*POINTS.T)).max() < 1.0
    assert is_known.all()


@pytest.mark.parametrize("finest_m", [200, 400, 600])
def test_a_thinned_dem_does_not_move(finest_m, tmp_path):
    lons, lats = GRID @ tuple(np.indices((200, 200))[::-1] + 0.5)
    found, _ = read(written(tmp_path / "dem.tif", 1e4 * (lons - 9 + lats - 46.2)), finest_m=finest_m)
    assert np.abs(found - 1e4 * (POINTS.sum(axis=1) - 55.2)).mean() < 2  # a post rises by 10 m


def test_heights_are_above_the_geoid_unless_the_crs_or_the_user_says_otherwise(tmp_path):
    plain, stated = written(tmp_path / "a.tif", posts()), written(tmp_path / "b.tif", posts(), crs="EPSG:4979")
    assert 47 < undulation_m(POINTS).mean() < 51
    for given, datum, words, lower_m in [
        (plain, None, ("geoid", "assumed"), 0),
        (plain, "ellipsoid", ("ellipsoid", "given"), undulation_m(POINTS)),
        (stated, None, ("ellipsoid", "stated by its CRS"), undulation_m(POINTS)),
    ]:
        dem = Dem(given, datum)
        assert dem.datum(dem.tiles[0]) == words
        assert np.abs(read(given, datum=datum)[0] + lower_m - hills(*POINTS.T)).max() < 1.0


def test_a_small_void_is_filled_and_a_missing_half_is_doubted(tmp_path):
    values = posts()
    values[50:52, 50:52], values[:, 120:] = -32768, -32768
    points = np.vstack([POINTS, GRID @ np.array([51, 51])])
    found, is_known = read(written(tmp_path / "dem.tif", values, dtype="int16"), points)
    assert abs(found[-1] - hills(*points[-1])) < 25
    assert is_known[points[:, 0] < 9.119].all()
    assert not is_known[points[:, 0] > 9.125].any()
    assert found.min() > 790 and found.max() < 1610


def test_a_missing_tile_beside_the_sea_is_sea(tmp_path):
    values = posts()[:, :100] * (np.arange(100) < 80)
    found, is_known = read(written(tmp_path / "dem.tif", values))
    assert np.abs(found[POINTS[:, 0] > 9.1]).max() < 1
    assert is_known.all()


def test_tiles_join_across_the_antimeridian(tmp_path):
    tiles = [
        written(tmp_path / f"{lon}.tif", np.full((50, 50), height_m), Affine(0.002, 0, lon, 0, -0.002, -16.0))
        for lon, height_m in ((-180.0, 300), (179.9, 100))
    ]
    for order in (tiles, tiles[::-1]):
        for east in (180.05, -179.95):
            points = np.array([[179.92, -16.02], [179.95, -16.05], [east, -16.08]])
            assert read(order, points)[0] == pytest.approx([100, 100, 300], abs=1)


@pytest.mark.parametrize(
    ("values", "options", "words"),
    [
        (posts(), {"affine": Affine(STEP, 0, 20, 0, -STEP, 10)}, "no heights under the scene"),
        (np.full((200, 200), np.nan), {}, "no heights under the scene"),
        (posts(), {"crs": None}, "no CRS"),
        (posts() / 8, {"dtype": "uint8"}, "hillshade"),
        (posts() * 100, {}, "cannot be heights"),
        (posts() ** 2 / 100 - 5000, {}, "cannot be heights"),
        (np.random.default_rng(0).gamma(2, 300, (200, 200)), {}, "steeper than any landscape"),
    ],
)
def test_what_is_no_dem_of_the_place_is_an_error(values, options, words, tmp_path):
    with pytest.raises(InputError, match=words):
        read(written(tmp_path / "dem.tif", values, **options))


def test_what_is_no_raster_is_an_error(tmp_path):
    cases = [(tmp_path, "holds no raster"), (tmp_path / "none.tif", "does not exist"), (posts(), "not a ndarray")]
    for given, words in [*cases, (as_array(None).rename(lon="x", lat="y"), "no CRS")]:
        with pytest.raises(InputError, match=words):
            read(given)
