"""Registering over mountains, against the simulator's truth, and what is written of it."""

import json
import pickle
import shutil
import subprocess

import geopandas
import numpy as np
import pytest
import rasterio
import shapely
from affine import Affine
from pyproj import Transformer
from rasterio.transform import RPCTransformer
from scenes import rms_px

import sar2map
from sar2map.data import simulate
from sar2map.data.simulation import grid
from sar2map.pipeline.read.scene import open_scene
from sar2map.workflows.cli import main

ALPS = simulate(5, (420, 380), shift_px=(9, -7), relief_px=24, look_azimuth_deg=285, incidence_deg=36)
PIXELS = grid(ALPS.size, (30, 30), inset=5.0)
ALL = "raster,mask,error,vrt,points,rpcs,matches,report,stac"


@pytest.fixture(scope="module")
def dem(tmp_path_factory):
    return ALPS.write_dem(tmp_path_factory.mktemp("dem") / "dem.tif")


@pytest.fixture(scope="module")
def geocoded(tmp_path_factory):
    return ALPS.write(tmp_path_factory.mktemp("geocoded"))


@pytest.fixture(scope="module")
def stored(tmp_path_factory, dem):
    """A scene with RPCs and all its outputs. The DEM that it was given is gone."""
    folder = tmp_path_factory.mktemp("stored")
    copy = shutil.copy(dem, folder / "dem.tif")
    result = sar2map.register(*ALPS.write(folder, rpcs=True), dem=copy, dem_heights="ellipsoid")
    paths = result.write(folder / "out", outputs=ALL, crs=ALPS.crs, resolution=10)
    copy.unlink()
    return result, paths


def pixels_of(result, ground):
    degrees = Transformer.from_crs(ALPS.crs, result.crs, always_xy=True).transform(*ground.T)
    return np.column_stack(result.map_to_pixel(*degrees))


def centres(file):
    return np.column_stack(file.transform @ tuple(np.indices(file.shape)[::-1].reshape(2, -1) + 0.5))


@pytest.mark.parametrize(
    ("form", "options", "has_map", "words"),
    [
        ({"gcps": True}, {}, True, "GCPs"),
        ({"rpcs": True}, {}, False, "RPCs"),
        ({}, {"look_azimuth": 284, "incidence": 36.5}, True, "given"),
        ({}, {}, True, "estimated"),
        ({}, {}, False, "estimated"),
    ],
)
def test_each_geometry_places_the_mountains_within_the_stated_error(form, options, has_map, words, dem, tmp_path):
    scene, map_ = ALPS.write(tmp_path, **form)
    result = sar2map.register(scene, map_ if has_map else [], dem=dem, **options)
    assert rms_px(ALPS, result) < (0.5 if has_map else 1.0)
    assert words in result.terrain["geometry"]
    assert result.terrain["look_azimuth_deg"] == pytest.approx(284.2, abs=1)  # the grid's north is 0.8 degrees off
    assert result.terrain["incidence_deg"] == pytest.approx(36, abs=0.5)
    stated_px = result.ce90_at(*PIXELS.T)[np.isfinite(ALPS.truth(PIXELS)[:, 0])] / ALPS.pixel_m
    assert (ALPS.errors_px(result, PIXELS) < stated_px).mean() > 0.9
    assert np.median(stated_px) < 2


def test_a_look_that_the_scene_contradicts_is_replaced(geocoded, dem):
    result = sar2map.register(*geocoded, dem=dem, look_azimuth=105, incidence=36)
    assert rms_px(ALPS, result) < 0.6
    assert "does not lean as" in result.notes[0]


def test_an_orthoimage_is_not_corrected_twice(stored, geocoded, dem):
    for maps, options in ((geocoded[1], {"look_azimuth": 284, "incidence": 36}), ([], {})):
        result = sar2map.register(stored[1]["raster"], maps, dem=dem, **options)
        assert "terrain-corrected" in result.terrain["geometry"]
        with rasterio.open(stored[1]["raster"]) as file:
            assert np.abs(np.subtract(result.pixel_to_map(*PIXELS.T), file.transform @ PIXELS.T)).max() < 10


def test_a_flat_scene_loses_nothing_to_a_dem(dem, tmp_path):
    files = simulate(6, (300, 300), shift_px=20).write(tmp_path)
    plain, given = sar2map.register(*files), sar2map.register(*files, dem=dem)
    assert np.array_equal(plain.pixel_to_map(*PIXELS.T), given.pixel_to_map(*PIXELS.T))
    assert plain.terrain is None
    assert sar2map.register(files[0], [], dem=dem).reason.endswith("Give a map too.")


def test_without_a_dem_mountains_are_refused_with_that_advice(geocoded):
    assert "--dem" in sar2map.register(*geocoded).reason


def test_gcps_on_mountains_refuse_a_map_that_fits_only_because_it_is_flat(tmp_path):
    flat = simulate(6, ALPS.size)
    scene = tmp_path / "scene.tif"
    with rasterio.open(ALPS.write(tmp_path / "alps", gcps=True)[0]) as file:
        gcps, crs = file.gcps
    with rasterio.open(scene, "w", "GTiff", *flat.size, 1, crs, dtype="float32", gcps=gcps) as file:
        file.write(flat.image, 1)
    with open_scene(scene) as opened:
        lines = shapely.transform(shapely.linestrings(flat.lines).tolist(), opened.georeferencing.to_map)
    result = sar2map.register(scene, geopandas.GeoSeries(lines, crs=crs))
    assert [check.name for check in result.checks if not check.passed] == ["heights"]
    assert "--dem" in result.reason


def test_the_dem_and_the_map_of_another_place_are_refused(stored, tmp_path):
    other = simulate(7, ALPS.size, relief_px=24)
    result = sar2map.register(stored[0].sources.scene, other.map, dem=other.write_dem(tmp_path / "dem.tif"))
    assert result.status == "refused"
    result.write(tmp_path / "out")
    assert sar2map.load(tmp_path / "out").reason == result.reason


def test_beyond_a_partial_dem_the_error_is_large(stored, dem, tmp_path):
    with rasterio.open(dem) as file:
        posts, profile, column = file.read(1), file.profile, file.index(*ALPS.affine @ (250, 0))[1]
    with rasterio.open(tmp_path / "dem.tif", "w", **profile | {"width": column}) as file:
        file.write(posts[:, :column], 1)
    result = sar2map.register(stored[0].sources.scene, ALPS.map, dem=tmp_path / "dem.tif")
    errors_px, is_seen = ALPS.errors_px(result, PIXELS), np.isfinite(ALPS.truth(PIXELS)[:, 0])
    assert np.median(errors_px[PIXELS[is_seen, 0] < 150]) < 0.3
    assert (errors_px < 2 * result.ce90_at(*PIXELS[is_seen].T) / ALPS.pixel_m).mean() > 0.95
    assert "The DEM covers" in result.notes[0]
    with rasterio.open(result.write(tmp_path / "out", outputs="mask")["mask"]) as file:
        assert 0.2 < (file.read(1, masked=True) >= 4).mean() < 0.6


def test_map_to_pixel_is_right_also_in_layover(stored):
    ground = np.column_stack(ALPS.affine @ PIXELS.T)
    assert np.isnan(ALPS.truth(ALPS.to_pixels(ground))).mean() > 0.03
    assert np.abs(pixels_of(stored[0], ground) - ALPS.to_pixels(ground)).max() < 0.3


def test_the_orthoimage_has_each_pixel_where_map_to_pixel_says(stored, tmp_path):
    result, paths = stored
    with rasterio.open(result.sources.scene) as scene:
        profile = {"width": scene.width, "height": scene.height, "rpcs": scene.rpcs}
    with rasterio.open(tmp_path / "ramps.tif", "w", "GTiff", count=2, dtype="float32", **profile) as file:
        file.write(np.indices(ALPS.size[::-1])[::-1] + 0.5)
    sar2map.apply(paths["result"].parent, file.name, tmp_path / "ours.tif", units="power", like=paths["raster"])
    with rasterio.open(tmp_path / "ours.tif") as file:
        ours, expected = file.read().reshape(2, -1).T, pixels_of(result, centres(file))
    inside = ((expected > 1) & (expected < np.subtract(ALPS.size, 2))).all(axis=1)
    assert np.abs(ours - expected)[inside].max() < 0.05
    assert expected[inside].min() < 1.1 and inside.sum() > 0.9 * np.prod(ALPS.size)


@pytest.mark.skipif(not shutil.which("gdalwarp"), reason="needs GDAL's programs")
def test_gdalwarp_puts_the_corrected_rpcs_where_we_do(stored, dem, tmp_path):
    result, paths = stored
    with rasterio.open(paths["rpcs"]) as vrt, rasterio.open(paths["raster"]) as ours:
        profile = {"width": vrt.width, "height": vrt.height, "rpcs": vrt.rpcs}
        place = ["-t_srs", ALPS.crs, "-te", *ours.bounds, "-ts", ours.width, ours.height]
    with rasterio.open(tmp_path / "ramps.tif", "w", "GTiff", count=2, dtype="float32", **profile) as file:
        file.write(np.indices(ALPS.size[::-1])[::-1] + 0.5)
    options = ["-rpc", "-to", f"RPC_DEM={dem}", "-et", 0, "-r", "bilinear", "-wo", "XSCALE=1", "-wo", "YSCALE=1"]
    command = ["gdalwarp", "-q", *options, "-dstnodata", "nan", *place, file.name, tmp_path / "gdal.tif"]
    subprocess.run(list(map(str, command)), check=True)
    with rasterio.open(tmp_path / "gdal.tif") as file:
        theirs, expected = file.read().reshape(2, -1).T, pixels_of(result, centres(file))
    inside = ((expected > 1) & (expected < np.subtract(ALPS.size, 1))).all(axis=1) & np.isfinite(theirs[:, 0])
    assert inside.sum() > 0.9 * np.prod(ALPS.size)
    assert np.abs(theirs - expected)[inside].max() < 0.05


def test_the_corrected_rpcs_give_the_truth(stored):
    ground = np.column_stack(ALPS.affine @ PIXELS.T)
    degrees = Transformer.from_crs(ALPS.crs, 4326, always_xy=True).transform(*ground.T)
    with rasterio.open(stored[1]["rpcs"]) as file, RPCTransformer(file.rpcs) as rpcs:
        found = np.column_stack(rpcs.rowcol(*degrees, zs=ALPS.height_m(ground), op=lambda value: value)[::-1])
    assert np.abs(found - ALPS.to_pixels(ground)).max() < 0.3


def test_the_mask_marks_the_ground_that_shares_its_pixel(stored):
    with rasterio.open(stored[1]["mask"]) as mask, rasterio.open(stored[1]["raster"]) as raster:
        assert (mask.transform, mask.shape, mask.crs) == (raster.transform, raster.shape, raster.crs)
        assert ((mask.read_masks(1) > 0) == (raster.read_masks(1) > 0)).mean() > 0.99
        flags, ground = mask.read(1).ravel()[::37], centres(mask)[::37]
    in_layover = np.isnan(ALPS.truth(ALPS.to_pixels(ground[flags < 255]))[:, 0])
    assert (in_layover == (flags[flags < 255] & 1 > 0)).mean() > 0.98
    assert in_layover.mean() > 0.03


def test_a_stored_result_needs_no_dem(stored, tmp_path):
    result, paths = stored
    assert not {"vrt", "points"} & set(paths)
    assert "terrain correction by RPCs" in paths["report"].read_text()
    assert geopandas.read_file(paths["matches"], layer="map_map").seen_share.median() > 0.3
    for again in (sar2map.load(paths["result"].parent), pickle.loads(pickle.dumps(result))):
        assert np.array_equal(again.pixel_to_map(*PIXELS.T), result.pixel_to_map(*PIXELS.T))
        assert np.array_equal(again.ce90_at(*PIXELS.T), result.ce90_at(*PIXELS.T))
    written = again.write(tmp_path, outputs="raster", crs=ALPS.crs, resolution=10)
    with rasterio.open(written["raster"]) as one, rasterio.open(paths["raster"]) as other:
        assert np.array_equal(one.read(), other.read(), equal_nan=True)


def test_a_result_with_missing_or_other_heights_or_a_damaged_model_is_an_error(stored, tmp_path):
    record = json.loads(stored[1]["result"].read_text())
    (tmp_path / "result.json").write_text(json.dumps(record))
    with pytest.raises(sar2map.InputError, match="is missing"):
        sar2map.load(tmp_path)
    with rasterio.open(shutil.copy(stored[1]["result"].with_name("result-heights.tif"), tmp_path), "r+") as file:
        file.write(file.read() + 1)
    with pytest.raises(sar2map.InputError, match="not the one"):
        sar2map.load(tmp_path)
    record["georeferencing"]["sensor"]["terms"].pop()
    (tmp_path / "result.json").write_text(json.dumps(record))
    with pytest.raises(sar2map.InputError, match="is not a sar2map result"):
        sar2map.load(tmp_path)


def test_apply_bends_a_straight_road_over_the_relief(stored, tmp_path):
    road = shapely.LineString(np.column_stack(ALPS.affine @ np.array([[120, 300], [40, 330]])))
    geopandas.GeoSeries([road], crs=ALPS.crs).to_file(tmp_path / "road.gpkg")
    sar2map.apply(stored[0], tmp_path / "road.gpkg", tmp_path / "labels.gpkg", to_pixels=True)
    true = ALPS.to_pixels(shapely.get_coordinates(road.segmentize(7)))
    assert shapely.distance(geopandas.read_file(tmp_path / "labels.gpkg").geometry[0], shapely.points(true)).max() < 0.5


def test_the_command_needs_no_map_with_a_dem_and_never_overwrites_that(stored, dem, tmp_path, capsys):
    scene = stored[0].sources.scene
    assert main(["register", scene, "--dem", str(dem), "-o", str(tmp_path), "-q"]) == 0
    assert "RPCs" in capsys.readouterr().out
    assert set(sar2map.load(tmp_path).matches.map_layer) == {"relief of the DEM"}
    assert (
        main(["register", scene, "--dem", str(tmp_path / "result-heights.tif"), "-o", str(tmp_path), "--overwrite"])
        == 2
    )
    assert "never overwritten" in capsys.readouterr().err


def test_a_batch_takes_a_dem_and_notices_when_it_changes(stored, dem, tmp_path):
    copy, scenes = shutil.copy(dem, tmp_path / "dem.tif"), [stored[0].sources.scene]
    assert sar2map.batch(scenes, [], tmp_path / "out", dem=copy, outputs="", workers=1).status[0] == "registered"
    with rasterio.open(copy, "r+") as file:
        file.transform = Affine.translation(1e5, 0) @ file.transform
    assert "no heights" in sar2map.batch(scenes, [], tmp_path / "out", dem=copy, outputs="", workers=1).reason[0]


def test_the_scene_or_the_map_is_no_dem(geocoded):
    for file, words in zip(geocoded, ("The scene itself", "give --dem a raster"), strict=True):
        with pytest.raises(sar2map.InputError, match=words):
            sar2map.register(*geocoded, dem=file)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"incidence": 30, "look_azimuth": 80, "dem": None}, "need a DEM"),
        ({"incidence": 30}, "Give both"),
        ({"incidence": 0.6, "look_azimuth": 80}, "from 10 to 80 degrees"),
        ({"incidence": 30, "look_azimuth": float("nan")}, "Give both"),
        ({"dem_heights": "sea"}, "geoid or ellipsoid"),
        ({"ignore_georeferencing": True}, "roughly placed"),
    ],
)
def test_options_that_cannot_be_used_are_errors(options, words, geocoded, dem):
    with pytest.raises(sar2map.InputError, match=words):
        sar2map.register(*geocoded, **{"dem": dem, **options})
