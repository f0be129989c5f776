"""Each kind of geometry against an independent one, and what holds for any ground."""

import json
from dataclasses import replace

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from orbits import TO_SPACE, Pass
from pyproj import CRS

from sar2map.data import simulate
from sar2map.data.relief import Mountains
from sar2map.pipeline.nodes import mesh
from sar2map.pipeline.read.crs import operation
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import open_maps
from sar2map.pipeline.read.scene import open_scene
from sar2map.pipeline.terrain.draped import DrapedMaps
from sar2map.pipeline.terrain.errors import ground_errors_m
from sar2map.pipeline.terrain.geometry import Geometry
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.heights import Heights
from sar2map.pipeline.terrain.look import Look
from sar2map.pipeline.terrain.sight import LAYOVER, SHADOW, flags_of
from sar2map.solvers.segments import midpoints, subdivide

LEVEL = Georeferencing.from_affine(Affine(10, 0, 500_000, 0, -10, 5_000_000), "EPSG:32631")
POSTS = 10 * Mountains.random(np.random.default_rng(0), 30, 0, 45).posts[:300, :300].astype(np.float32)
SMALL = simulate(3, (200, 160), relief_px=20, look_azimuth_deg=250, incidence_deg=33)


def geometry_of(path, look=None):
    with open_scene(path) as scene:
        return Geometry.of(scene, look)


def ground(posts, azimuth_deg, incidence_deg, post_px=3):
    """Its posts start 200 px before the scene."""
    affine = LEVEL.affine @ Affine.translation(-200, -200) @ Affine.scale(post_px)
    look = replace(Look.from_angles(azimuth_deg, incidence_deg, 0.0), growth=0.0)
    sensor = look.sensor(LEVEL, (500, 500), np.diag([10.0, -10.0]))
    return Terrain.of(sensor, Heights(Georeferencing.from_affine(affine, LEVEL.crs), posts))


@pytest.mark.parametrize(("lon", "lat"), [(3.0, 45.0), (174.5, -17.0), (10.0, 72.0)])
def test_range_doppler_gives_the_annotations_grid_and_any_other_point(lon, lat, tmp_path):
    orbit, rng = Pass(lon, lat), np.random.default_rng(0)
    grid = orbit.grid(rng)
    geometry = geometry_of(orbit.write(tmp_path, grid))
    assert "range-Doppler" in geometry.source
    sensor, heights = geometry.sensor((-100.0, 4800.0)), rng.uniform(0, 4800, len(grid))
    xy = operation(sensor.level.crs, CRS(4326), grid[0, 2:4]).backward(grid[:, 2:4])
    levels = sensor.level.to_pixels(xy)
    assert np.abs(sensor.project(levels, grid[:, 4]) - grid[:, :2]).max() < 0.05
    others = np.array([orbit.pixel(*point[2:4], height_m) for point, height_m in zip(grid, heights, strict=True)])
    assert np.abs(sensor.project(levels, heights) - others).max() < 0.05
    assert np.abs(sensor.to_level(others, heights) - levels).max() < 0.1


def test_without_its_annotation_a_product_goes_by_its_gcps(tmp_path):
    orbit = Pass(3.0, 45.0, (6000, 5000))
    grid = orbit.grid(np.random.default_rng(1))
    scene = orbit.write(tmp_path, grid)
    (tmp_path / "annotation" / "iw-vv.xml").write_text("<product>")
    geometry = geometry_of(scene)
    assert geometry.source == "GCPs with their heights"
    sensor, point = geometry.sensor((0.0, 3000.0)), grid[22]
    found = sensor.project(sensor.level.to_pixels(point[None, 2:4]), point[4] + 500)
    assert np.abs(found - orbit.pixel(*point[2:4], point[4] + 500)).max() < 1  # of 80 px


def test_gcps_with_one_height_a_row_do_not_tell_the_look(tmp_path):
    orbit = Pass(3.0, 45.0, (6000, 5000))
    grid = orbit.grid(np.random.default_rng(1))
    grid[:, 1], grid[:, 4] = np.repeat(grid[::9, 1], 9), np.repeat(grid[::9, 4], 9)
    scene = orbit.write(tmp_path, grid)
    (tmp_path / "annotation" / "iw-vv.xml").unlink()
    geometry = geometry_of(scene, (80.0, 35.0))
    assert geometry.control and not geometry.is_certain
    assert geometry.look.incidence_deg == pytest.approx(35)


@pytest.mark.parametrize("form", ["gcps", "rpcs"])
def test_gcps_and_rpcs_place_ground_of_any_height(form, tmp_path):
    sensor = geometry_of(SMALL.write(tmp_path, **{form: True})[0]).sensor((500.0, 2500.0))
    xy = SMALL.affine @ tuple(np.random.default_rng(0).uniform(0, 160, (2, 100)))
    xy = np.column_stack(xy)
    levels = sensor.level.to_pixels(operation(sensor.level.crs, CRS(SMALL.crs), xy[0]).backward(xy))
    assert np.abs(sensor.project(levels, SMALL.height_m(xy)) - SMALL.to_pixels(xy)).max() < 0.05


def capella(kind="GEC"):
    """A radar to the west, at 40 degrees, that flies north."""
    target = np.array(TO_SPACE.transform(0, 0, 700))
    state = {"position": (target + 7e5 * np.array([0.766044, -0.642788, 0])).tolist(), "velocity": [0, 0, 7500]}
    image = {
        "center_pixel": {"target_position": target.tolist(), "center_time": "2024-07-09T04:03:43.5Z"},
        "terrain_models": {"reprojection": {"name": "ExplicitInflatedWGS84[700.5]"}},
    }
    states = [{"time": "2024-07-09T04:03:43.000000000Z", **state}]
    return {"product_type": kind, "collect": {"image": image, "state": {"state_vectors": states}}}


def umbra(squint_deg):
    facts = {"view:azimuth": 100 + squint_deg, "view:incidence_angle": 45, "sar:observation_direction": "right"}
    facts["umbra:squint_angle_engineering_degrees"] = 90 + squint_deg
    return {"properties": facts, "geometry": {"coordinates": [[[3, 48, 540], [3.1, 48, 550]]]}}


ICEYE = {"HEADING": 350, "LOOK_SIDE": "left", "INCIDENCE_NEAR": 31, "INCIDENCE_FAR": 32, "AVG_SCENE_HEIGHT": 110}


@pytest.mark.parametrize(
    ("tags", "beside", "vendor", "expected"),
    [
        (ICEYE, {}, "ICEYE", (260, 31.5, 110)),
        ({"TIFFTAG_IMAGEDESCRIPTION": json.dumps(capella())}, {}, "Capella", (90, 40, 700.5)),
        ({}, {"scene_extended.json": capella()}, "Capella", (90, 40, 700.5)),
        ({}, {"scene.stac.v2.json": umbra(0)}, "Umbra", (280, 45, 545)),
        ({}, {"scene.stac.v2.json": umbra(20)}, "Umbra", (280, 43.22, 545)),
        ({}, {"scene.json": capella("GEO")}, "Capella", None),
        ({}, {"other.json": capella(), "scene.json": [1]}, None, None),
        (ICEYE | {"HEADING": "unknown"}, {}, None, None),
    ],
)
def test_vendors_metadata_give_the_look(tags, beside, vendor, expected, tmp_path):
    scene, _ = SMALL.write(tmp_path)
    with rasterio.open(scene, "r+") as file:
        file.update_tags(**tags)
    for name, document in beside.items():
        (tmp_path / name).write_text(json.dumps(document))
    geometry = geometry_of(scene)
    look = geometry.look
    assert geometry.source == (vendor and f"{vendor}'s metadata")
    assert geometry.is_corrected == bool(vendor and not expected)
    assert (look and (look.azimuth_deg, look.incidence_deg, look.height_m)) == (
        expected and pytest.approx(expected, abs=0.01)
    )


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.floats(0, 360), st.floats(20, 60))
def test_every_pixel_shows_ground_that_appears_there(azimuth_deg, incidence_deg):
    terrain, pixels = ground(POSTS, azimuth_deg, incidence_deg), np.random.default_rng(0).uniform(0, 500, (500, 2))
    assert np.abs(terrain.to_pixels(terrain.to_map(pixels)) - pixels).max() < 1e-3
    centres = mesh(np.arange(40) + 0.5, np.arange(30) + 0.5)
    assert np.abs(terrain.draped(lambda at: at, (0, 0, 40, 30)) - terrain.to_pixels(LEVEL.to_map(centres))).max() < 0.01


def wall(incidence_deg):
    """Seen from the west: 400 m high at column 200, and 100 m wide on each side."""
    profile = np.maximum(400 - 40 * np.abs(np.arange(900) + 0.5 - 400), 0)
    return ground(np.tile(profile, (900, 1)).astype(np.float32), 90, incidence_deg, post_px=1)


@pytest.mark.parametrize("incidence_deg", [30, 45, 55])
def test_a_wall_lies_over_the_ground_before_it_and_shades_that_behind(incidence_deg):
    columns, tangent = np.arange(100.0, 300), np.tan(np.radians(incidence_deg))
    flags = flags_of(wall(incidence_deg), np.column_stack([columns, 0 * columns + 50]), 0.5)
    assert columns[flags & LAYOVER > 0][0] == pytest.approx(200 - 38 / tangent, abs=1.5)
    assert columns[flags & SHADOW > 0][[0, -1]] == pytest.approx([200, 200 + 38 * tangent], abs=2)


def test_in_layover_a_pixel_gives_the_ground_at_the_nearer_rim_and_its_error_spans_the_rest():
    terrain, pixels = wall(45), np.array([[120.0, 50], [165, 50], [186, 50]])
    (_, *in_layover), errors_m = LEVEL.to_pixels(terrain.to_map(pixels)), ground_errors_m(terrain, pixels, np.ones(3))
    assert np.array(in_layover)[:, 0] == pytest.approx([165, 205.2], abs=0.05)  # before the wall, and on its back
    assert errors_m[0] < 3
    assert errors_m[1] == pytest.approx(360, abs=5)  # to the back of the wall, at column 201


def test_draped_lines_follow_the_relief_and_leave_out_what_is_hidden():
    road = shapely.LineString(LEVEL.to_map(np.array([[100.0, 20], [300, 220]])))
    terrain, maps = wall(45), DrapedMaps(open_maps(geopandas.GeoDataFrame(geometry=[road], crs=LEVEL.crs)))
    points = midpoints(subdivide(maps.lines(terrain, (0, 0, 500, 500)).segments, 1.0)[0])
    columns = points[:, 1] + 80
    assert np.abs(points[:, 0] - columns).max() < 0.5
    assert not ((columns > 164) & (columns < 236)).any()
    assert np.histogram(columns, [100, 160, 240, 300])[0][[0, 2]].min() > 80
