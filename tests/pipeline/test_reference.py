"""A raster as the map: another date, an optical image or a mask, alone or beside vectors."""

import dataclasses

import geopandas
import numpy as np
import pytest
import rasterio
import rioxarray
from affine import Affine
from rasterio.features import rasterize
from scenes import errors_px, misleads, rms_px

import sar2map
from sar2map.data import simulate
from sar2map.data.drawing import backscatter

SIZE, LAND = (384, 352), {"parcel_px": 30, "margin_px": 160}
TRUE = simulate(4, SIZE, **LAND)


def date(seed=1, **misplacement):
    """The same land with other speckle."""
    moved = simulate(seed, SIZE, **LAND, **misplacement)
    vars(moved)["landscape"] = TRUE.landscape
    return moved


def saved(path, pixels, affine=TRUE.affine, crs=TRUE.crs, **profile):
    pixels = pixels.reshape(-1, *pixels.shape[-2:])
    with rasterio.open(path, "w", "GTiff", *pixels.shape[::-1], crs, affine, pixels.dtype, **profile) as file:
        file.write(pixels)
    return path


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, moved = tmp_path_factory.mktemp("dates"), date(shift_px=(21.3, -13.6))
    return moved, saved(folder / "scene.tif", moved.image), saved(folder / "reference.tif", TRUE.image)


def holds(simulation, result):
    true, stated = errors_px(simulation, result)
    return (true <= stated).mean() > 0.85


def test_another_date_is_tied_by_its_pixels_and_writes_every_output(files, tmp_path):
    moved, scene, reference = files
    result = sar2map.register(scene, reference)
    assert rms_px(moved, result) < 0.1
    assert holds(moved, result)
    assert (result.model, result.registration.search["solver"]) == ("shift", "correlation")
    assert result.accuracy.correction_m == pytest.approx(252.7, abs=1)
    written = sar2map.load(result.write(tmp_path / "a")["result"]).write(tmp_path / "b")
    points = geopandas.read_file(written["matches"], layer="tie_points")
    assert len(points) == result.accuracy.matches > 50
    assert points.residual_m.median() < 2
    assert set(points.map_layer) == {"reference"}


def test_a_reference_that_has_changed_is_noticed(files, tmp_path):
    reference = saved(tmp_path / "reference.tif", TRUE.image)
    sar2map.register(files[1], reference).write(tmp_path / "a", outputs="")
    saved(reference, TRUE.image[::-1])
    with pytest.raises(sar2map.InputError, match="has changed"):
        sar2map.load(tmp_path / "a").write(tmp_path / "b")


def test_a_lost_array_is_found_on_a_data_array_in_degrees(files):
    moved = date(rotation_deg=115, mirrored=True)
    reference = rioxarray.open_rasterio(files[2]).rio.reproject(4326, resampling=1, nodata=np.nan)
    result = sar2map.register(moved.image, reference, moved.pixel_m)
    assert rms_px(moved, result) < 0.15
    assert holds(moved, result)


def test_no_tie_is_taken_beyond_the_search_radius(files):
    assert sar2map.register(*files[1:], search_radius=50).registration.search["solver"] != "correlation"


def test_a_date_of_another_place_is_refused(files, tmp_path):
    assert sar2map.register(files[1], saved(tmp_path / "a.tif", simulate(9, SIZE, **LAND).image)).status == "refused"


def test_an_optical_image_with_other_contrasts_and_finer_pixels(files, tmp_path):
    moved, scene, _ = files
    land = dataclasses.replace(
        TRUE.landscape.fields, values=np.random.default_rng(0).uniform(0.3, 2, len(TRUE.landscape.fields.values))
    )
    finer = simulate(4, SIZE, scale=1 / 3).distortion
    finer = dataclasses.replace(finer, offset=np.zeros(2))
    grey = backscatter(dataclasses.replace(TRUE.landscape, fields=land), finer, (0, 0, 3 * SIZE[0], 3 * SIZE[1]))
    grey = 220 - 80 * grey.clip(0, 2.5) + np.random.default_rng(1).normal(0, 3, (3, *grey.shape))
    result = sar2map.register(
        scene, saved(tmp_path / "a.tif", grey.clip(1, 255).astype("u1"), TRUE.affine @ Affine.scale(1 / 3))
    )
    assert rms_px(moved, result) < 0.3
    assert holds(moved, result)


@pytest.mark.parametrize(("kind", "pixel"), [("areas", 1), ("areas", 0.2), ("areas", 3), ("thin lines", 1)])
def test_a_mask_of_classes(files, tmp_path, kind, pixel):
    moved, scene, _ = files
    shapes, affine = TRUE.map.geometry[TRUE.map.kind == "field"], TRUE.affine @ Affine.scale(pixel)
    classes = np.random.default_rng(0).integers(1, 6 if kind == "areas" else 2, len(shapes))
    shapes = shapes if kind == "areas" else shapes.boundary
    mask = rasterize(
        zip(shapes, classes, strict=True), [int(side / pixel) for side in SIZE[::-1]], transform=affine, dtype="u1"
    )
    result = sar2map.register(scene, saved(tmp_path / "mask.tif", mask, affine, nodata=0))
    assert rms_px(moved, result) < 0.3
    assert not misleads(moved, result)


def test_a_reference_places_what_the_vectors_do_not_reach(files):
    moved, scene, reference = files
    corner = TRUE.map.clip((420_000, 5_398_500, 421_500, 5_400_000))
    result = sar2map.register(scene, [corner, reference])
    assert rms_px(moved, result) < 0.15
    assert result.accuracy.coverage > 0.75
    assert not result.notes


@pytest.mark.parametrize("off_px", [3, 25])
def test_a_misplaced_reference_does_not_outvote_the_vectors(files, tmp_path, off_px):
    moved, scene, _ = files
    reference = saved(tmp_path / "vh.tif", TRUE.image, TRUE.affine @ Affine.translation(off_px, 0))
    result = sar2map.register(scene, [reference, TRUE.map[TRUE.map.kind == "field"][::3]])
    assert rms_px(moved, result) < 0.3
    assert "vh" in result.notes[-1]
    assert "set aside" in result.notes[-1]


def test_what_cannot_be_a_reference_is_named(files, tmp_path):
    _, scene, reference = files
    for given, options, words in (
        (saved(tmp_path / "flat.tif", np.ones((99, 99), "f4")), {}, "flat.tif cannot serve.*constant"),
        (saved(tmp_path / "bare.tif", TRUE.image, crs=None), {}, "no CRS.*--map-crs"),
        (saved(tmp_path / "far.tif", TRUE.image, Affine.translation(1e5, 0) @ TRUE.affine), {}, "does not overlap"),
        (reference, {"where": "kind = 'road'"}, "is a raster"),
    ):
        with pytest.raises(sar2map.InputError, match=words):
            sar2map.register(scene, given, **options)
    assert sar2map.register(scene, tmp_path / "bare.tif", map_crs=TRUE.crs).status == "registered"
