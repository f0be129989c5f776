"""Georeferencing agrees with GDAL's, inverts exactly, and holds at the antimeridian and the poles."""

import json
import pickle

import numpy as np
import pyproj
import pytest
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.transform import GCPTransformer

from sar2map.pipeline.read.georeferencing import Georeferencing

FRAME = (25_788, 16_685)


def grid(size, counts):
    axes = (np.linspace(0, extent, count) for extent, count in zip(size, counts, strict=True))
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)


def swath(pixels, lon, lat):
    """Degrees for a mirrored frame of 10 m pixels about a place."""
    metres = np.column_stack(Affine.rotation(12) @ Affine.scale(-10, -10) @ tuple((pixels - np.divide(FRAME, 2)).T))
    return np.column_stack(pyproj.Proj(proj="aeqd", lon_0=lon, lat_0=lat, ellps="WGS84")(*metres.T, inverse=True))


def hilly():
    pixels = grid(FRAME, (21, 10))
    return pixels, swath(pixels + np.random.default_rng(0).normal(0, 30, (210, 1)) * [1, 0], 11, 47), 4326, FRAME


def slant_range():
    pixels = grid((1000, 800), (7, 7))
    ground = 10 * np.sqrt((pixels[:, 0] + 850) ** 2 - 800**2)
    return pixels, np.column_stack([500_000 + ground, 4_000_000 - 10 * pixels[:, 1]]), 32610, (1000, 800)


def cropped():
    pixels, xy, crs, _ = hilly()
    return pixels - [9000, 7000], xy, crs, (900, 700)


def corners_only():
    pixels = grid(FRAME, (2, 2))
    return pixels, swath(pixels, 5, 60), 4326, FRAME


@pytest.mark.parametrize("make", [hilly, slant_range, cropped, corners_only])
def test_gcps_follow_gdals_thin_plate_spline_and_invert_exactly(make):
    pixels, xy, crs, size = make()
    georeferencing = Georeferencing.from_gcps(pixels, xy, crs, size)
    rng = np.random.default_rng(1)
    inside = np.vstack([rng.uniform(0, 1, (2000, 2)) * size, pixels[((pixels >= 0) & (pixels <= size)).all(axis=1)]])
    # rasterio has GDAL fit its spline from the map to pixels, and gdalwarp the other way: so swap the two.
    with GCPTransformer([GroundControlPoint(*q[::-1], *p) for p, q in zip(pixels, xy, strict=True)], tps=True) as gdal:
        reference = np.column_stack(gdal.rowcol(*inside.T, op=lambda value: value)[::-1])
    assert georeferencing.affine is None
    assert np.hypot(*(georeferencing.to_pixels(reference) - inside).T).max() < 0.05

    assert np.isnan(georeferencing.to_pixels([[np.inf, np.inf], [np.nan, 0]])).all()
    anywhere = rng.uniform(-2, 3, (5000, 1, 2)) * size
    np.testing.assert_allclose(georeferencing.to_pixels(georeferencing.to_map(anywhere)), anywhere, atol=1e-5)


@pytest.mark.parametrize("place", [(180, -17), (-179.5, 66), (40, 89.9), (0, -90), (100, -82)])
def test_gcps_hold_at_the_antimeridian_and_the_poles(place):
    pixels = grid(FRAME, (21, 10))
    georeferencing = Georeferencing.from_gcps(pixels, swath(pixels, *place), "EPSG:4326", FRAME)
    probes = np.random.default_rng(2).uniform(0, 1, (500, 2)) * FRAME
    project = pyproj.Transformer.from_crs(4326, georeferencing.crs, always_xy=True)
    found = georeferencing.to_pixels(np.column_stack(project.transform(*swath(probes, *place).T)))
    np.testing.assert_allclose(found, probes, atol=0.5)
    np.testing.assert_allclose(np.linalg.svd(georeferencing.jacobian_m(np.divide(FRAME, 2)))[1], 10, rtol=1e-3)


def test_repeated_missing_and_thousands_of_gcps_are_taken():
    pixels = np.tile(grid((900, 900), (70, 70)), (2, 1))
    xy = pixels * [10, -10] + [400_000, 5_000_000]
    xy[5] = np.nan
    georeferencing = Georeferencing.from_gcps(pixels, xy, "EPSG:32631", (900, 900))
    np.testing.assert_allclose(georeferencing.to_map(pixels[10:]), xy[10:], atol=0.01, rtol=0)


def test_a_grid_in_degrees_runs_on_across_the_antimeridian():
    georeferencing = Georeferencing.from_affine(Affine(0.001, 0, 179.9, 0, -0.001, 60), "EPSG:4326")
    np.testing.assert_allclose(georeferencing.to_map([[200, 0]]), [[180.1, 60]])
    np.testing.assert_allclose(georeferencing.to_pixels([[180.1, 60], [-179.9, 60]]), [[200, 0], [200, 0]], atol=1e-6)
    np.testing.assert_allclose(georeferencing.jacobian_m((100, 0)), [[55.8, 0], [0, -111.4]], atol=0.05)


@pytest.mark.parametrize(
    ("crs", "origin", "metres"),
    [(32631, (5e5, 0), 1 / 0.9996), (3857, (0, 8_399_738), 0.501), (2263, (1e6, 2e5), 0.3048)],
)
def test_the_jacobian_is_in_metres_on_the_ground(crs, origin, metres):
    georeferencing = Georeferencing.from_affine(Affine.translation(*origin) @ Affine(0, 2, 0, -3, 0, 0), crs)
    np.testing.assert_allclose(georeferencing.jacobian_m((0, 0)) / metres, [[0, 2], [-3, 0]], atol=0.01)


def test_georeferencing_survives_json_and_pickling():
    pixels = np.random.default_rng(3).uniform(-100, 1000, (100, 2))
    affine = Georeferencing.from_affine(Affine(3, 4, 5e5, 4, -3, 4e6), "EPSG:32610")
    for georeferencing in (affine, Georeferencing.from_gcps(*slant_range())):
        stored = Georeferencing.from_json(json.loads(json.dumps(georeferencing.to_json())))
        for again in (stored, pickle.loads(pickle.dumps(georeferencing))):
            assert (again.crs, again.affine) == (georeferencing.crs, georeferencing.affine)
            np.testing.assert_array_equal(again.to_map(pixels), georeferencing.to_map(pixels))
