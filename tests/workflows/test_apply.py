"""Carrying a result to other rasters and to vectors, and a map into the scene's pixels."""

import zipfile
from dataclasses import replace

import geopandas
import numpy as np
import pyogrio
import pytest
import shapely
from affine import Affine
from known_results import (
    AFFINE,
    CRS,
    PROBES,
    SIZE,
    TURN,
    WARP,
    known_result,
    misses_px,
    opened,
    placed,
    ramp_misses_px,
    ramps,
    speckle,
    to_map,
    write_raster,
)
from rasterio.transform import rowcol

from sar2map import InputError, OutputError, Result, apply
from sar2map.pipeline.export.placement import affine_mapping
from sar2map.pipeline.export.values import holds_classes
from sar2map.pipeline.read.maps import open_maps
from sar2map.pipeline.read.scene import open_scene

BOTH = pytest.mark.parametrize("transform", [TURN, WARP], ids=["affine", "warped"])


def labels(count, dtype=np.uint8):
    return np.kron(np.random.default_rng(0).integers(0, count, (30, 40)) * 3, np.ones((8, 8))).astype(dtype)


def write_vectors(path, geometries, crs, **options):
    frame = geopandas.GeoDataFrame({"n": range(len(geometries))}, geometry=list(geometries), crs=crs)
    if path.suffix == ".parquet":
        frame.to_parquet(path)
    else:
        with pytest.warns(UserWarning, match="crs") if crs is None else np.errstate():
            frame.to_file(path, **options)
    return path


@BOTH
@pytest.mark.parametrize("form", ["utm", "bent", "none"])
def test_another_polarisation_lies_as_the_scene_does(tmp_path, transform, form):
    result = known_result(tmp_path, transform, form, bands=speckle())
    registered = result.write(tmp_path / "out", outputs="raster")["raster"]
    other = write_raster(tmp_path / "vh.tif", ramps(), **placed(form))
    path = apply(tmp_path / "out", other, tmp_path / "new.tif", units="power")
    assert ramp_misses_px(result, path).max() < 0.1
    with opened(path) as one, opened(registered) as two:
        assert one.shape == two.shape and one.transform.almost_equals(two.transform, 1e-6)


@BOTH
@pytest.mark.parametrize("kind", ["coarser part", "degrees", "looks", "finer"])
def test_a_product_on_another_grid(tmp_path, transform, kind):
    """Its values are the positions of its pixels in the scene."""
    result = known_result(tmp_path, transform)
    part = {"crs": CRS, "transform": Affine(30, 0, 420_300, 0, -30, 5_399_880)}
    to_scene, size, profile = {
        "coarser part": (lambda p: p * 3 + [30, 12], (80, 60), part),
        "degrees": (None, (200, 100), {"crs": "EPSG:4326", "transform": Affine(1e-4, 0, 1.92, 0, -1e-4, 48.74)}),
        "looks": (lambda p: p * [3, 2], (106, 120), {}),
        "finer": (lambda p: p / 1.5, (480, 360), {}),
    }[kind]  # fmt: skip
    centres = ramps(size).reshape(2, -1).T.astype(float) - 1000
    if to_scene:
        shown = to_scene(centres)
    else:
        ground = geopandas.GeoSeries(shapely.points(affine_mapping(profile["transform"])(centres)), crs=4326).to_crs(
            CRS
        )
        shown = affine_mapping(~AFFINE)(ground.get_coordinates().to_numpy())
    bands = (shown.T.reshape(2, *size[::-1]) + 1000).astype(np.float32)
    path = apply(result, write_raster(tmp_path / "other.tif", bands, **profile), tmp_path / "new.tif", units="power")
    assert ramp_misses_px(result, path).max() < 0.1


def test_georeferencing_that_was_ignored_still_relates_other_files(tmp_path):
    stated = Affine(10, 0, 500_000, 0, -10, 5_000_000)
    lost = known_result(tmp_path, WARP, "none")
    with open_scene(write_raster(tmp_path / "far.tif", speckle(), crs=CRS, transform=stated)) as scene:
        Result.of(lost.registration, scene, open_maps(tmp_path / "map.gpkg")).write(tmp_path / "out", outputs=[])
    part = write_raster(tmp_path / "part.tif", ramps()[:, :, :200], crs=CRS, transform=stated)
    assert ramp_misses_px(lost, apply(tmp_path / "out", part, tmp_path / "new.tif", units="power")).max() < 0.1


@pytest.mark.parametrize("mask", [labels(2), labels(80), labels(5000, np.uint16), labels(4, np.float32)], ids=range(4))
def test_a_mask_keeps_its_classes(tmp_path, mask):
    result = known_result(tmp_path, WARP)
    with opened(
        apply(result, write_raster(tmp_path / "mask.tif", mask, **placed("utm")), tmp_path / "new.tif")
    ) as file:
        found = file.read(1, masked=True)
        centres = np.mgrid[4:320:8, 4:240:8].reshape(2, -1).T
        assert np.array_equal(
            found[rowcol(file.transform, *to_map(result, centres).T)], mask[centres[:, 1], centres[:, 0]]
        )
    assert set(found.compressed()) == set(mask.ravel())
    assert found.mask.any()


def test_an_image_is_not_taken_for_a_mask(tmp_path):
    image = np.clip(40 * np.log(speckle()) + 200, 0, 255).astype(np.uint8)
    image[:, :220] = 0
    with opened(write_raster(tmp_path / "image.tif", image)) as file:
        assert not holds_classes(file)


def test_a_palette_is_kept(tmp_path):
    path = write_raster(tmp_path / "mask.tif", labels(2))
    with opened(path, "r+") as file:
        file.write_colormap(1, {0: (1, 2, 3, 255), 3: (200, 0, 0, 255)})
    with opened(apply(known_result(tmp_path, WARP), path, tmp_path / "new.tif")) as file:
        assert file.colormap(1)[3] == (200, 0, 0, 255)


@BOTH
@pytest.mark.parametrize(
    ("suffix", "crs"), [(".gpkg", CRS), (".shp", "EPSG:3857"), (".geojson", "EPSG:4326"), (".parquet", CRS)]
)
def test_traced_vectors_move_with_the_scene(tmp_path, transform, suffix, crs):
    result = known_result(tmp_path, transform)
    traced = geopandas.GeoSeries(shapely.points(*affine_mapping(AFFINE)(PROBES).T, 5), crs=CRS).to_crs(crs)
    path = apply(result, write_vectors(tmp_path / f"traced{suffix}", traced, crs), tmp_path / f"new{suffix}")
    moved = geopandas.read_parquet(path) if suffix == ".parquet" else geopandas.read_file(path)
    assert moved.crs == crs and moved["n"].tolist() == list(range(len(PROBES))) and (moved.geometry.z == 5).all()
    assert misses_px(result, moved.get_coordinates(), PROBES, crs).max() < 0.01


@pytest.mark.parametrize(
    ("form", "sign", "crs"), [("none", 1, None), ("none", -1, CRS), ("utm", 1, None), ("utm", 1, CRS)]
)
def test_lines_traced_in_pixels_bend_with_the_warp(tmp_path, form, sign, crs):
    result = known_result(tmp_path, WARP, form)
    source = write_vectors(
        tmp_path / "traced.gpkg", [shapely.LineString([(10, 20 * sign), (310, 220 * sign)]), None], crs
    )
    path = apply(result, source, tmp_path / "new.gpkg", from_pixels=form == "utm" and crs is not None)
    line, nothing = geopandas.read_file(path).geometry
    assert nothing is None
    assert shapely.distance(line, shapely.points(to_map(result, np.linspace([10, 20], [310, 220], 99)))).max() < 1


@BOTH
def test_the_map_comes_into_the_pixel_frame(tmp_path, transform):
    result = known_result(tmp_path, transform)
    boxes = shapely.box(*np.transpose([(20, 30, 90, 60), (300, 100, 400, 150), (900, 0, 990, 50)]))
    ground = shapely.transform(shapely.segmentize(boxes, 4), lambda pixels: to_map(result, pixels))
    source = write_vectors(tmp_path / "labels.gpkg", geopandas.GeoSeries(ground, crs=CRS).to_crs(4326), 4326, layer="a")
    write_vectors(source, shapely.points(to_map(result, [[5, 6]])), CRS, layer="b")
    path = apply(result, source, tmp_path / "new.gpkg", to_pixels=True)
    found = geopandas.read_file(path, layer="a")
    assert found["n"].tolist() == [0, 1] and pyogrio.read_info(path, "a")["crs"] is None
    assert shapely.hausdorff_distance(found.geometry, [boxes[0], shapely.box(300, 100, 320, 150)]).max() < 0.1
    assert geopandas.read_file(path, layer="b").get_coordinates().to_numpy() == pytest.approx(
        np.array([[5, 6]]), abs=0.01
    )
    with pytest.raises(InputError, match="--layer"):
        apply(result, source, tmp_path / "new.shp", to_pixels=True)


def test_a_replaced_shapefile_does_not_keep_its_old_crs(tmp_path):
    result, target = known_result(tmp_path), tmp_path / "new.shp"
    apply(result, tmp_path / "map.gpkg", target)
    apply(result, tmp_path / "map.gpkg", target, to_pixels=True, overwrite=True)
    assert pyogrio.read_info(target)["crs"] is None


def test_a_zip_is_a_raster_if_it_holds_one_and_else_vectors(tmp_path):
    result = known_result(tmp_path)
    with zipfile.ZipFile(tmp_path / "download.zip", "w") as archive:
        archive.write(tmp_path / "map.gpkg", "folder/map.gpkg")
    assert (
        len(geopandas.read_file(apply(result, tmp_path / "download.zip", tmp_path / "new.gpkg", to_pixels=True))) == 4
    )
    with zipfile.ZipFile(tmp_path / "download.zip", "a") as archive:
        archive.write(write_raster(tmp_path / "vv.tif", speckle()), "vv.tif")
        archive.write(tmp_path / "scene.tif", "vh.tif")
    assert ramp_misses_px(result, apply(result, tmp_path / "download.zip", tmp_path / "new.tif", band="vh")).max() < 0.1


def test_a_raster_map_comes_into_the_pixel_frame(tmp_path):
    result = known_result(tmp_path, WARP)
    source = write_raster(tmp_path / "map.tif", ramps((400, 300)), **placed("utm"))
    with opened(apply(result, source, tmp_path / "new.tif", to_pixels=True, units="power")) as file:
        assert file.shape == SIZE[::-1] and file.crs is None
        shown = file.read()[:, 30:-30, 30:-30].reshape(2, -1).T - 1000
    assert shown == pytest.approx(WARP(ramps()[:, 30:-30, 30:-30].reshape(2, -1).T - 1000), abs=0.05)


@BOTH
def test_nothing_is_corrected_twice(tmp_path, transform):
    result = known_result(tmp_path, transform)
    registered = result.write(tmp_path / "out", outputs="raster")["raster"]
    with opened(registered) as file:
        derived = write_raster(tmp_path / "mask.tif", labels(2), crs=CRS, transform=file.transform)
    for source in [registered, derived] if transform is TURN else [registered]:
        with pytest.raises(InputError, match="already has this correction"):
            apply(result, source, tmp_path / "new.tif")


def test_bad_input_is_explained_and_writes_nothing(tmp_path):
    result, scene, map_ = known_result(tmp_path), tmp_path / "scene.tif", tmp_path / "map.gpkg"
    far = write_raster(tmp_path / "far.tif", speckle(), crs=CRS, transform=Affine(10, 0, 0, 0, -10, 9000))
    odd, cut = write_raster(tmp_path / "odd.tif", speckle(size=(300, 100))), tmp_path / "cut.gpkg"
    cut.write_bytes(map_.read_bytes()[:3000])
    bare = write_vectors(tmp_path / "bare.gpkg", shapely.points([[420_500, 5_399_000]]), None)
    elsewhere = write_vectors(tmp_path / "elsewhere.gpkg", shapely.points([[5, 5]]), CRS)
    mixed = write_vectors(tmp_path / "mixed.gpkg", [shapely.Point(5, 5), shapely.box(1, 1, 9, 9), None], None)
    refused = replace(result, registration=replace(result.registration, reason="No."))
    for stored, source, name, options, words in [
        (refused, scene, "new.tif", {}, "refused"),
        (result, tmp_path / "missing.tif", "new.tif", {}, "does not exist"),
        (result, cut, "new.gpkg", {}, "cannot be read"),
        (result, far, "new.tif", {}, "does not overlap"),
        (result, far, "new.tif", {"to_pixels": True}, "does not overlap"),
        (result, odd, "new.tif", {}, "whole scene"),
        (result, odd, "new.tif", {"to_pixels": True}, "no georeferencing"),
        (result, scene, "new.png", {}, r"\.tif"),
        (result, scene, "new.tif", {"units": "volts"}, "classes"),
        (result, scene, "new.tif", {"band": "VH"}, "all of whose bands"),
        (result, map_, "new.tif", {}, r"\.gpkg"),
        (result, map_, "new.gpkg", {"resolution": 5}, "--resolution"),
        (result, map_, "new.gpkg", {"layer": "roads"}, "it has fields"),
        (result, mixed, "new.shp", {}, "Point and Polygon"),
        (result, mixed, "new.fgb", {}, "no geometry"),
        (result, bare, "new.gpkg", {}, "--map-crs"),
        (result, bare, "new.gpkg", {"to_pixels": True}, "--map-crs"),
        (result, elsewhere, "new.gpkg", {}, "does not overlap"),
        (result, elsewhere, "new.gpkg", {"to_pixels": True}, "lies in the scene"),
    ]:
        with pytest.raises(InputError, match=words):
            apply(stored, source, tmp_path / name, **options)
    assert not [path for path in tmp_path.iterdir() if path.name.startswith(("new", "."))]
    for source, target in [(odd, odd), (odd, scene), (bare, map_)]:
        with pytest.raises(OutputError, match="inputs"):
            apply(result, source, target, overwrite=True)
    with pytest.raises(OutputError, match="--overwrite"):
        apply(result, scene, odd)
