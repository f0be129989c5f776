"""The simulator is every other test's truth, so it is checked against geometry that it does not use."""

import geopandas
import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from sar2map.data import simulate, simulation
from sar2map.data.drawing import backscatter, fill, speckle

quick = settings(derandomize=True, deadline=None, max_examples=20)
BENT = {"shift_px": 30, "rotation_deg": 25, "scale": (1.05, 0.97), "warp_px": 8}


@quick
@given(st.integers(0, 2**32))
def test_a_pixel_gets_exactly_the_area_that_a_shape_covers(seed):
    hull = shapely.orient_polygons(shapely.multipoints(np.random.default_rng(seed).uniform(-3, 11, (6, 2))).convex_hull)
    ring = shapely.get_coordinates(hull)[:-1]
    columns, rows = np.meshgrid(np.arange(8), np.arange(7))
    areas = shapely.area(shapely.intersection(hull, shapely.box(columns, rows, columns + 1, rows + 1)))
    assert fill(ring, np.array([0, len(ring)]), np.ones(1), 7, 8) == pytest.approx(areas, abs=1e-5)


@pytest.mark.parametrize("mirrored", [False, True])
def test_lakes_are_drawn_where_the_truth_and_the_map_put_them(mirrored):
    scene = simulate(3, (900, 900), mirrored=mirrored, clutter=0, dropped=0, **BENT)
    power = backscatter(scene.landscape, scene.distortion, (0, 0, 900, 900))
    lakes = shapely.transform(scene.map.geometry[scene.map.kind == "water"].segmentize(10), scene.to_pixels)
    lakes = [lake for lake in lakes if lake.buffer(3).within(shapely.box(0, 0, 900, 900))]
    assert lakes
    columns, rows = np.meshgrid(np.arange(900) + 0.5, np.arange(900) + 0.5)
    for lake in lakes:
        near = shapely.contains_xy(lake.buffer(2), columns, rows)
        wet = np.interp(power[near], [power[near].min(), power[near].max()], [1, 0])
        centre = np.average(np.column_stack([columns[near], rows[near]]), axis=0, weights=wet)
        assert centre == pytest.approx(lake.centroid.coords[0], abs=0.02)


@quick
@given(st.integers(0, 2**32), st.floats(0, 18), st.booleans())
def test_the_truth_has_an_inverse(seed, warp_px, mirrored):
    scene = simulate(seed, (300, 200), **{**BENT, "warp_px": warp_px}, mirrored=mirrored)
    pixels = np.random.default_rng(seed).uniform(-100, 400, (50, 2))
    assert scene.to_pixels(scene.truth(pixels)) == pytest.approx(pixels, abs=1e-5)


def test_a_warp_that_would_fold_is_refused():
    with pytest.raises(ValueError, match="fold"):
        simulate(warp_px=500)


@pytest.mark.parametrize("looks", [1, 4.4])
def test_speckle_has_its_number_of_looks_and_is_correlated(looks):
    factors = speckle(np.random.default_rng(0), (500, 500), looks)
    assert (factors.mean(), factors.var() * looks) == pytest.approx((1, 1), abs=0.03)
    assert 0.35 < np.corrcoef(factors[:, 1:].ravel(), factors[:, :-1].ravel())[0, 1] < 0.5


def test_the_map_is_a_clean_coverage_that_reaches_past_the_scene():
    scene = simulate(5, dropped=0, **BENT)
    polygons = scene.map.geometry[scene.map.kind != "road"].to_numpy()
    assert shapely.coverage_is_valid(polygons)
    footprint = shapely.multipoints(scene.truth(simulation.grid(scene.size, (9, 9)))).convex_hull
    assert shapely.coverage_union_all(polygons).contains(footprint.buffer(1000))
    assert len(simulate(5, dropped=0.3, **BENT).map) / len(scene.map) == pytest.approx(0.7, abs=0.06)


def test_a_seed_settles_everything():
    one, same, other = (simulate(seed, (128, 96), **BENT) for seed in (1, 1, 2))
    assert np.array_equal(one.image, same.image) and one.map.equals(same.map)
    assert not np.array_equal(one.image, other.image)


def test_windows_join_without_seams(monkeypatch):
    whole = simulate(1, (300, 200), looks=1e9, **BENT).image
    monkeypatch.setattr(simulation, "TILE_PX", 64)
    assert np.allclose(simulate(1, (300, 200), looks=1e9, **BENT).image, whole, rtol=1e-3)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_files_hold_the_scene_with_each_kind_of_georeferencing(tmp_path):
    scene = simulate(1, (200, 100))
    path, map_path = scene.write(tmp_path)
    with rasterio.open(path) as file:
        assert np.array_equal(file.read(1), scene.image)
        assert file.xy(7, 9, offset="ul") == pytest.approx(scene.truth([9, 7]))
    assert len(geopandas.read_file(map_path)) == len(scene.map)
    with rasterio.open(scene.write(tmp_path, gcps=True, dtype="uint16")[0]) as file:
        assert np.allclose(file.read(1), simulation.AMPLITUDE_GAIN * np.sqrt(scene.image), atol=0.51)
        point, to_metres = file.gcps[0][30], pyproj.Transformer.from_crs(file.gcps[1], scene.crs, always_xy=True)
        assert to_metres.transform(point.x, point.y) == pytest.approx(scene.truth([point.col, point.row]), abs=0.01)
    with rasterio.open(scene.write(tmp_path, georeferenced=False)[0]) as file:
        assert file.crs is None and not file.gcps[0]
