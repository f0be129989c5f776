"""registered.tif and the control points, read back by GDAL's own programs."""

import zipfile

import numpy as np
import pytest
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from known_results import (
    AFFINE,
    CRS,
    PROBES,
    SHIFT,
    SIZE,
    TURN,
    WARP,
    gdalinfo,
    known_result,
    misses_px,
    opened,
    placed,
    ramp_misses_px,
    ramps,
    run,
    speckle,
    write_raster,
)
from rio_cogeo import cog_validate

from sar2map import InputError, Result, apply
from sar2map.pipeline.export import resample
from sar2map.pipeline.export.placement import Placement, affine_mapping
from sar2map.pipeline.read.scene import open_scene
from sar2map.pipeline.transform import Transform

FORMS = ("utm", "rotated", "degrees", "antimeridian", "gcps", "bent", "none")
HALF_PIXEL = Transform("shift", np.array([[1.0, 0, 0.5], [0, 1, 0]]))


def raster(result, folder, **grid):
    return result.write(folder / "out", True, ["raster"], **grid)["raster"]


def gdalwarp(source, *options):
    target = source.with_name("warped.tif")
    """With a kernel that is never widened, since that would shift the ramps a little."""
    exact = ["-et", "0", "-r", "bilinear", "-wo", "XSCALE=1", "-wo", "YSCALE=1"]
    run("gdalwarp", "-q", "-overwrite", *exact, *options, source, target)
    return target


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("transform", [TURN, WARP], ids=["affine", "warped"])
def test_gdal_puts_the_raster_and_the_control_points_where_the_result_does(tmp_path, transform, form):
    result = known_result(tmp_path, transform, form)
    paths = result.write(tmp_path / "out", outputs="raster,vrt")
    assert ramp_misses_px(result, gdalwarp(paths["raster"]), rim_px=4).max() < 0.1
    assert ramp_misses_px(result, gdalwarp(paths["vrt"], "-tps"), rim_px=4).max() < 0.1
    assert "geoTransform" not in gdalinfo(paths["vrt"])
    with opened(paths["raster"]) as file:
        is_untouched = file.shape == SIZE[::-1] and np.array_equal(file.read(), ramps())
        assert file.tags()["SAR2MAP_PIXELS"] == ("untouched" if is_untouched else "resampled")
    assert is_untouched == (transform is TURN and form != "bent")


def test_a_shifted_grid_stays_exactly_north_up(tmp_path):
    west, width, row_skew, north, column_skew, height = gdalinfo(raster(known_result(tmp_path, SHIFT), tmp_path))[
        "geoTransform"
    ]
    assert (row_skew, column_skew) == (0, 0)
    assert (west, north, width, height) == pytest.approx((420_072.5, 5_400_045, 10, -10), abs=1e-6)


@pytest.mark.parametrize("form", ["utm", "rotated", "turned", "gcps", "none"])
def test_qgis_points_are_in_the_frame_that_qgis_expects(tmp_path, form):
    result = known_result(tmp_path, WARP, form)
    crs, header, *rows = result.write(tmp_path / "out", outputs="points")["points"].read_text().splitlines()
    assert result.crs == crs.removeprefix("#CRS: ")
    assert header == "mapX,mapY,sourceX,sourceY,enable,dX,dY,residual"
    table = np.array([row.split(",") for row in rows], float)
    with opened(tmp_path / "scene.tif") as scene:
        left, across, _, top, _, down = scene.transform.to_gdal()  # QGIS 3 ignores the rotation terms
    pixels = (
        table[:, 2:4] * [1, -1]
        if form in ("gcps", "none", "turned")
        else (table[:, 2:4] - [left, top]) / [across, down]
    )
    assert (table[:, 4] == 1).all()
    gcps = [word for row in np.hstack([pixels, table[:, :2]]).tolist() for word in ("-gcp", *row)]
    probes = "".join(f"{col} {row}\n" for col, row in PROBES)
    xy = np.array(run("gdaltransform", "-tps", "-output_xy", *gcps, stdin=probes).split(), float).reshape(-1, 2)
    assert misses_px(result, xy, PROBES).max() < 0.1


@pytest.mark.parametrize("transform", [TURN, WARP], ids=["untouched", "resampled"])
def test_a_cog_keeps_every_band_with_its_metadata(tmp_path, transform):
    bands = np.stack([np.sqrt(speckle(k)) * 500 for k in range(3)]).astype(np.uint16)
    bands[:, 100:120, 100:130] = 65535
    result = known_result(tmp_path, transform, bands=bands, units="amplitude", nodata=65535)
    with opened(tmp_path / "scene.tif", "r+") as scene:
        scene.descriptions, scene.units, scene.scales = ("VV", "VH", "angle <&>"), (None, None, "deg"), (1, 1, 0.01)
        scene.update_tags(MISSION="S1 \N{DEGREE SIGN}", AREA_OR_POINT="Point")
        scene.update_tags(2, POLARIZATION="VH")
        scene.update_tags(ns="ORBIT", NUMBER="37")
    path = raster(result, tmp_path, resolution=None if transform is TURN else 4)
    assert cog_validate(path, strict=True, quiet=True) == (True, [], [])
    info = gdalinfo(path)
    assert [band["description"] for band in info["bands"]] == ["VV", "VH", "angle <&>"]
    assert {(band["type"], band["noDataValue"]) for band in info["bands"]} == {("UInt16", 65535)}
    assert (info["bands"][2]["scale"], info["bands"][2]["unit"]) == (0.01, "deg")
    assert info["bands"][1]["metadata"][""]["POLARIZATION"] == "VH"
    assert (info["metadata"][""]["MISSION"], info["metadata"][""]["ORBIT.NUMBER"]) == ("S1 \N{DEGREE SIGN}", "37")
    with opened(path) as file:
        values = file.read(masked=True)
        assert values.max() <= bands[bands < 65535].max()
        assert values.mask[(slice(None), *file.index(*result.pixel_to_map(115, 110)))].all()
        if transform is TURN:
            assert misses_px(result, affine_mapping(file.transform)(PROBES), PROBES).max() < 1e-3


@pytest.mark.parametrize(
    ("units", "store", "restore"),
    [
        ("power", lambda power: power, lambda value: value),
        ("amplitude", np.sqrt, np.square),
        ("db", lambda power: 10 * np.log10(power), lambda value: 10 ** (value / 10)),
    ],
)
@pytest.mark.parametrize("resolution", [10, 80])
def test_resampling_keeps_the_mean_power(tmp_path, units, store, restore, resolution):
    power = np.random.default_rng(0).exponential(0.1, SIZE[::-1]).astype(np.float32)
    with opened(
        raster(known_result(tmp_path, WARP, bands=store(power), units=units), tmp_path, resolution=resolution)
    ) as file:
        found = restore(file.read(1, masked=True).compressed())
    assert found.mean() == pytest.approx(power.mean(), rel=0.02)
    assert found.std() < (0.75 if resolution == 10 else 0.15) * power.std()


def test_decibels_stored_as_scaled_integers_are_averaged_as_power(tmp_path):
    stored = np.tile(np.array([-2000, -1000], np.int16), (SIZE[1], SIZE[0] // 2))
    result = known_result(tmp_path, HALF_PIXEL, bands=stored, units="db", scales=[0.01])
    with opened(raster(result, tmp_path, resolution=10)) as file:
        assert set(file.read(1)[:, 2:-2].ravel()) == {round(1000 * np.log10(0.055))}


@pytest.mark.parametrize("dtype", ["complex64", "complex_int16"])
def test_complex_values_are_never_blended(tmp_path, dtype):
    values = (np.random.default_rng(0).integers(1, 9999, (*SIZE[::-1], 2)) @ [1, 1j]).astype(np.complex64)
    with opened(raster(known_result(tmp_path, WARP, bands=values, units=None, dtype=dtype), tmp_path)) as file:
        found = file.read(1, masked=True)
        assert file.dtypes == (dtype,)
    assert np.isin(found.compressed(), values).all()
    assert found.count() == pytest.approx(values.size, rel=0.05)


def test_an_unflagged_border_of_zeros_does_not_darken_its_rim(tmp_path):
    amplitude = np.random.default_rng(0).integers(100, 200, SIZE[::-1], np.uint16)
    amplitude[:, :40] = 0
    with opened(raster(known_result(tmp_path, WARP, bands=amplitude, units="amplitude"), tmp_path)) as file:
        assert file.nodata == 0
        assert file.read(1, masked=True).min() >= 100


def test_a_mean_is_never_taken_for_a_gap(tmp_path):
    stored = np.tile(np.array([99, 101], np.uint8), (SIZE[1], SIZE[0] // 2))
    result = known_result(tmp_path, HALF_PIXEL, bands=stored, units="scaled-db", nodata=100)
    with opened(raster(result, tmp_path, resolution=10)) as file:
        assert file.read_masks(1)[:, 2:-2].all()


@pytest.mark.parametrize("transform", [TURN, WARP], ids=["untouched", "resampled"])
def test_a_zipped_stack_of_unlike_types_loses_nothing(tmp_path, transform):
    write_raster(tmp_path / "a.tif", (speckle() * 500).astype(np.uint8), **placed("utm"))
    write_raster(tmp_path / "b.tif", np.full(SIZE[::-1], 300.25, np.float32), **placed("utm"))
    run("gdalbuildvrt", "-q", "-separate", tmp_path / "stack.vrt", tmp_path / "a.tif", tmp_path / "b.tif")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in ("a.tif", "b.tif", "stack.vrt"):
            archive.write(tmp_path / name, name)
    result = known_result(tmp_path, transform)
    with open_scene(f"zip://{tmp_path}/all.zip!stack.vrt", band=1) as scene:
        result = Result.of(result.registration, scene, result.open_maps)
    with opened(raster(result, tmp_path)) as file:
        assert set(file.read(2, masked=True).compressed()) == {300.25}


def test_a_mask_band_is_kept(tmp_path):
    result = known_result(tmp_path, SHIFT)
    mask = speckle() > 0.05
    with opened(tmp_path / "scene.tif", "r+") as scene:
        scene.write_mask(mask)
    with opened(raster(result, tmp_path)) as file:
        assert np.array_equal(file.read_masks(1) > 0, mask)


@pytest.mark.parametrize("form", ["utm", "antimeridian", "bent"])
@pytest.mark.parametrize("grid", [{"crs": "EPSG:4326"}, {"crs": "EPSG:3832", "resolution": 12}], ids=str)
def test_another_grid(tmp_path, form, grid):
    result = known_result(tmp_path, WARP, form)
    path = raster(result, tmp_path, **grid)
    assert ramp_misses_px(result, path).max() < 0.1
    with opened(path) as file:
        assert file.crs == grid["crs"] and max(file.shape) < 1000
        assert file.res == (12, 12) or "resolution" not in grid


def test_like_gives_exactly_that_grid(tmp_path):
    grid = {"crs": CRS, "transform": Affine(6, 2, 420_500, 2, -6, 5_399_500)}
    like = write_raster(tmp_path / "like.tif", np.zeros((90, 700), np.uint8), **grid)
    result = known_result(tmp_path, WARP)
    path = raster(result, tmp_path, like=like)
    with opened(path) as file:
        assert (file.shape, file.transform, file.crs) == ((90, 700), grid["transform"], CRS)
    assert ramp_misses_px(result, path).max() < 0.1


@pytest.mark.parametrize("resolution", [10, 70])
def test_tiles_leave_no_seams(tmp_path, monkeypatch, resolution):
    result = known_result(tmp_path, WARP, bands=speckle())
    with opened(raster(result, tmp_path, resolution=resolution)) as file:
        whole = file.read(1)
    monkeypatch.setattr(resample, "TILE_PX", 96)
    monkeypatch.setattr(resample, "MAX_WINDOW_PX", 100)
    with opened(raster(result, tmp_path, resolution=resolution)) as file:
        tiled = file.read(1)
    assert np.mean(np.isnan(whole) != np.isnan(tiled)) < 0.002
    assert np.nanmax(np.abs(whole - tiled)) < 0.1 * speckle().mean()


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ({"crs": "nonsense"}, "not a CRS"),
        ({"crs": "EPSG:4978"}, "not a CRS for maps"),
        ({"resolution": -1}, "positive"),
        ({"resolution": float("nan")}, "positive"),
        ({"resolution": 1e-4}, "metre"),
        ({"resolution": 0.028}, "limits .* 1,000,000,000 in all"),
        ({"resolution": 1e-300}, "limits"),
        ({"resolution": 1e300}, "limits"),
        ({"like": "huge.vrt"}, "limits.*--like"),
        ({"crs": "EPSG:4326", "resolution": 10}, "degree"),
        ({"like": "missing.tif"}, "cannot be read"),
        ({"like": "plain.tif"}, "no CRS"),
        ({"like": "far.tif"}, "does not overlap"),
        ({"like": "far.tif", "crs": CRS}, "leave out"),
    ],
)
def test_a_bad_grid_is_explained_and_loses_nothing(tmp_path, monkeypatch, grid, words):
    monkeypatch.chdir(tmp_path)
    write_raster("plain.tif", speckle())
    (tmp_path / "huge.vrt").write_text(
        f'<VRTDataset rasterXSize="99999" rasterYSize="99999"><SRS>{CRS}</SRS><VRTRasterBand dataType="Byte" band="1"/>'
        "<GeoTransform>420000, 1, 0, 5400000, 0, -1</GeoTransform></VRTDataset>"
    )
    write_raster("far.tif", speckle(), crs=CRS, transform=Affine(10, 0, 0, *AFFINE[3:6]))
    result = known_result(tmp_path)
    before = raster(result, tmp_path).read_bytes()
    with pytest.raises(InputError, match=words):
        raster(result, tmp_path, **grid)
    assert (tmp_path / "out/registered.tif").read_bytes() == before


@pytest.mark.parametrize("transform", [TURN, WARP], ids=["untouched", "resampled"])
def test_a_truncated_scene_is_bad_input(tmp_path, transform):
    result = known_result(tmp_path, transform)
    scene = tmp_path / "scene.tif"
    scene.write_bytes(scene.read_bytes()[:400_000])
    with pytest.raises(InputError, match="again"):
        raster(result, tmp_path)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(0, 360), st.floats(1e-5, 300), st.floats(0.2, 5), st.sampled_from([-1, 1]))
def test_any_geotransform_is_recognised(angle, pixel, oblong, mirror):
    cos, sin = pixel * np.cos(np.radians(angle)), pixel * np.sin(np.radians(angle))
    affine = Affine(cos * mirror, -sin * oblong, 1e5 * pixel, sin * mirror, cos * oblong, -4e5 * pixel)
    found = Placement((25_000, 16_000), None, affine_mapping(affine), None, None, None, None).affine()
    corners = np.array([[0, 0], [25_000, 16_000]])
    assert affine_mapping(~affine)(affine_mapping(found)(corners)) == pytest.approx(corners, abs=1e-3)


@pytest.mark.parametrize("output", ["vrt", "raster"])
def test_control_points_keep_their_heights(tmp_path, output):
    result, gcps = known_result(tmp_path, SHIFT, "gcps"), placed("gcps")["gcps"]
    for gcp in gcps:
        gcp.z = 500 + 2 * gcp.col - gcp.row
    with opened(tmp_path / "scene.tif", "r+") as scene:
        scene.gcps = gcps, scene.gcps[1]
    with opened(result.write(tmp_path / "out", outputs=output)[output]) as file:
        written = file.gcps[0]
    assert len(written) >= 25
    assert [gcp.z for gcp in written] == pytest.approx([500 + 2 * gcp.col - gcp.row for gcp in written], abs=0.01)


def side_band(kind):
    rows, cols = np.indices(SIZE[::-1])
    noise = np.random.default_rng(5).uniform(-np.pi, np.pi, rows.shape)
    fringes = (0.21 * cols + 0.013 * rows) % (2 * np.pi)
    return {"noise": noise, "degrees": np.degrees(noise), "fringes": fringes, "mask": (cols // 9 % 3) * 2}[kind]


@pytest.mark.parametrize("kind", ["noise", "degrees", "fringes", "mask"])
def test_a_phase_or_a_mask_beside_the_radar_band_is_never_averaged(tmp_path, kind):
    bands = np.stack([speckle(), side_band(kind)]).astype(np.float32)
    with opened(raster(known_result(tmp_path, WARP, bands=bands), tmp_path)) as file:
        power, side = (band.compressed() for band in file.read(masked=True))
    assert side.size > 60_000 and np.isin(side, bands[1]).all()
    assert np.isin(power, bands[0]).mean() < 0.5


@pytest.mark.parametrize("kind", ["noise", "fringes"])
def test_a_phase_in_a_file_of_its_own_is_never_averaged(tmp_path, kind):
    phase = side_band(kind).astype(np.float32)
    source = write_raster(tmp_path / "other.tif", phase, **placed("utm"))
    with opened(apply(known_result(tmp_path, WARP), source, tmp_path / "new.tif")) as file:
        assert np.isin(file.read(1, masked=True).compressed(), phase).all()
