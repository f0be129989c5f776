"""Arrays as scenes, and corrected scenes as arrays."""

import gc
import pickle
from pathlib import Path

import dask.array
import numpy as np
import pyproj
import pytest
import rasterio
import rioxarray
import xarray
from affine import Affine
from scenes import rms_px

import sar2map
from sar2map.data import simulate
from sar2map.pipeline.memory import held, labelled
from sar2map.pipeline.read.scene import open_scene

CORNERS = np.array([[0.0, 0], [90, 0], [0, 70], [90, 70]])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    simulation = simulate(1, (320, 288), shift_px=(14, -9), parcel_px=30)
    scene, _ = simulation.write(tmp_path_factory.mktemp("site"))
    array = rioxarray.open_rasterio(scene).squeeze().load().rename("vv")
    array = array.assign_coords(time=np.datetime64("2021-05-06T17:40:00")).assign_attrs(orbit=88)
    return simulation, array, sar2map.register(array, simulation.map)


def opened(array):
    with open_scene(array) as scene:
        return scene.read((0, 0, scene.width, scene.height)), scene.georeferencing, scene.detected


def test_an_array_gives_what_its_file_gives(site, tmp_path):
    simulation, _, result = site
    from_file = sar2map.register(simulation.write(tmp_path)[0], simulation.map)
    assert rms_px(simulation, result) < 0.3
    np.testing.assert_allclose(result.pixel_to_map(*CORNERS.T), from_file.pixel_to_map(*CORNERS.T), rtol=0, atol=1e-6)


def test_the_corrected_array_is_the_written_raster_with_the_labels_that_came_in(site, tmp_path):
    _, array, result = site
    corrected, written = result.to_xarray(), result.write(tmp_path / "out", outputs="raster,vrt,stac,report")
    raster = rioxarray.open_rasterio(written["raster"]).squeeze()
    assert corrected.rio.crs == raster.rio.crs
    assert corrected.rio.transform().almost_equals(raster.rio.transform(), 1e-6)
    np.testing.assert_array_equal(corrected, array)
    assert (corrected.name, corrected.orbit, corrected.time) == ("vv", 88, array.time)
    assert "2021-05-06T17:40:00Z" in written["stac"].read_text()
    assert "vrt" not in written


def test_a_stored_result_takes_its_array_again(site, tmp_path):
    simulation, array, _ = site
    other = sar2map.register(array[:, :300], simulation.map).write(tmp_path, outputs="")
    gc.collect()
    with pytest.raises(sar2map.InputError, match="was an array"):
        sar2map.load(other["result"]).to_xarray()
    np.testing.assert_array_equal(sar2map.load(other["result"], scene=array[:, :300]).to_xarray(), array[:, :300])


def test_a_turned_scene_is_resampled_so_that_it_has_x_and_y(tmp_path, monkeypatch):
    simulation = simulate(2, (320, 288), rotation_deg=6, parcel_px=30)
    result = sar2map.register(simulation.image, simulation.map, simulation.pixel_m)
    corrected, written = result.to_xarray(), result.write(tmp_path, outputs="raster", crs=result.crs)
    assert rms_px(simulation, result) < 0.4
    xarray.testing.assert_allclose(corrected, rioxarray.open_rasterio(written["raster"]).squeeze(drop=True))
    monkeypatch.setattr(labelled, "CHUNK_PX", 128)
    lazy = result.to_xarray(lazy=True)
    assert len(lazy.chunks[0]) > 1
    xarray.testing.assert_allclose(lazy.compute(), corrected, rtol=1e-3)
    like = corrected[40:200:2, 50:250:2]
    xarray.testing.assert_allclose(result.to_xarray(like=like).x, like.x)


def test_a_copy_of_the_result_takes_the_pixels_with_it(site):
    xarray.testing.assert_identical(pickle.loads(pickle.dumps(site[2])).to_xarray(), site[2].to_xarray())


def in_degrees(array):
    lon, lat = pyproj.Transformer.from_crs(array.rio.crs, 4326, always_xy=True).transform(
        *np.meshgrid(array.x, array.y)
    )
    dims = ("line", "pixel")
    return xarray.DataArray(array.values, {"longitude": (dims, lon), "latitude": (dims, lat)}, dims)


FORMS = {
    "lazy": lambda a: a.chunk(32),
    "transposed": lambda a: a.T,
    "one date": lambda a: a.expand_dims("time"),
    "float32 coordinates": lambda a: a.assign_coords(x=a.x.astype("f4"), y=a.y.astype("f4")),
    "big-endian": lambda a: a.astype(">f8"),
    "a dataset": lambda a: a.to_dataset().reset_coords("spatial_ref"),
    "stackstac": lambda a: a.drop_vars("spatial_ref").assign_coords(epsg=32631),
    "a crs attribute": lambda a: a.drop_vars("spatial_ref").assign_attrs(crs="EPSG:32631"),
    "no coordinates": lambda a: a.rio.write_transform(a.rio.transform(recalc=True)).drop_vars(["x", "y"]),
    "grids of degrees": in_degrees,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_slice_reads_alike(site, form):
    simulation, array, _ = site
    part = array[30:170:2, 20:200:2]
    image, georeferencing, _ = opened(FORMS[form](part))
    np.testing.assert_allclose(image, opened(part.values)[0], atol=1e-5)
    found = pyproj.Transformer.from_crs(georeferencing.crs, simulation.crs, always_xy=True)
    expected = simulation.affine @ (2 * CORNERS + [19.5, 29.5]).T
    np.testing.assert_allclose(found.transform(*georeferencing.to_map(CORNERS).T), expected, rtol=0, atol=0.3)


@pytest.mark.parametrize("placed_by", ["gcps", "turn"])
def test_an_array_of_a_file_that_is_not_north_up_keeps_its_place(site, tmp_path, placed_by):
    simulation = site[0]
    affine = simulation.affine @ Affine.rotation(20)
    gcps = [rasterio.control.GroundControlPoint(row, col, *(affine @ (col, row))) for col, row in 3 * CORNERS]
    place = {"gcps": gcps} if placed_by == "gcps" else {"transform": affine}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 320, 288, 1, simulation.crs, dtype="float32", **place) as file:
        file.write(simulation.image, 1)
    left, top = (0, 0) if placed_by == "gcps" else (20, 30)  # rioxarray keeps no trace of a slice beside GCPs
    georeferencing = opened(rioxarray.open_rasterio(tmp_path / "a.tif")[:, top:, left:])[1]
    expected = affine @ np.add(CORNERS, [left, top]).T
    np.testing.assert_allclose(georeferencing.to_map(CORNERS).T, expected, rtol=0, atol=0.01)


def test_bands_keep_their_names_and_gaps_are_gaps(site):
    array = site[1]
    both = xarray.Dataset({"vv": array, "vh": array / 5, "angle": 0 * array + 35})
    assert opened(both)[2]["band_names"] == ["vv", "vh"]
    gap = np.indices(array.shape)[1] // 40 == 3
    for form in (np.ma.array(array.values, mask=gap), array.where(~gap, -9999).assign_attrs(_FillValue=-9999)):
        np.testing.assert_array_equal(np.isnan(opened(form)[0]), gap)
    assert opened(np.dstack([array.values] * 3))[0].shape == array.shape


def test_a_large_lazy_array_is_computed_once_and_leaves_nothing_behind(site, monkeypatch):
    monkeypatch.setattr(held, "MOST_IN_MEMORY", 1000)
    monkeypatch.setattr(held, "STRIP_BYTES", 50_000)
    computed = []
    lazy = dask.array.from_array(site[1].values, chunks=100)
    copy = held.hold(lazy.map_blocks(lambda block: computed.append(block.size) or block, meta=lazy._meta))
    np.testing.assert_array_equal(opened(copy)[0], opened(site[1])[0])
    assert sum(computed) == lazy.size
    path = Path(copy)
    assert path.is_file()
    del copy
    gc.collect()
    assert not path.parent.exists()


@pytest.mark.parametrize(
    ("array", "words"),
    [
        (np.ones(100), "rows and columns"),
        (np.ones((0, 100)), "rows and columns"),
        (np.full((80, 80), "a"), "numbers"),
        (np.ones((2, 2, 80, 80)), "only rows, columns and bands"),
        (xarray.DataArray(np.ones((3, 80, 80)), dims=("time", "y", "x")), "sar2map.stack"),
        (xarray.DataArray(np.ones((80, 80)), attrs={"crs": "here"}), "CRS cannot be read"),
        (xarray.Dataset(), "no image"),
    ],
)
def test_what_is_no_image_is_named(site, array, words):
    with pytest.raises(sar2map.InputError, match=words):
        sar2map.register(array, site[0].map)


def test_a_result_shows_itself_and_users_text_stays_text(site, tmp_path):
    simulation, _, result = site
    assert result._repr_html_().count("<image") == 2
    assert "Registered</b>: vv" in result._repr_html_()
    scene = simulation.write(tmp_path)[0].rename(tmp_path / "<i>.tif")
    refused = sar2map.register(np.ones((80, 80)), simulation.map)._repr_html_()
    assert "one constant value" in refused
    sar2map.register(scene, simulation.map).write(tmp_path / "out", outputs="")
    scene.unlink()
    page = sar2map.load(tmp_path / "out")._repr_html_()
    assert "&lt;i&gt;.tif" in page
    assert "<image" not in page


@pytest.mark.parametrize(("turn_deg", "is_upright"), [(0.0, True), (0.3, False)])
def test_a_turn_that_is_too_small_to_matter_is_dropped(tmp_path, turn_deg, is_upright):
    simulation = simulate(5, (320, 288), rotation_deg=turn_deg, parcel_px=20, looks=16)
    scene, _ = simulation.write(tmp_path)
    with rasterio.open(scene, "r+") as file:
        file.transform = file.transform @ Affine.rotation(2)
    result = sar2map.register(scene, simulation.map)
    with rasterio.open(result.write(tmp_path / "out", outputs="raster")["raster"]) as file:
        assert (file.transform.b == file.transform.d == 0) == is_upright
        np.testing.assert_array_equal(file.read(1), simulation.image)
        np.testing.assert_allclose(file.transform @ CORNERS.T, result.pixel_to_map(*CORNERS.T), rtol=0, atol=0.01)
    assert rms_px(simulation, result) < 0.2
