"""Products of several files, from reading to writing; and folders that also hold earlier outputs."""

import json
import shutil

import numpy as np
import pytest
import rasterio
import tifffile
from known_results import SHIFT, known_result, opened, run, speckle
from product_forms import halves, iceye_slc, snap, snap_i_and_q
from pyproj import Transformer
from scene_forms import SIM, counts, decibels, safe_folder, single_look, write

import sar2map
from sar2map import InputError
from sar2map.pipeline.export.acquisition import acquisition_time
from sar2map.pipeline.read.maps import open_maps
from sar2map.pipeline.read.scene import open_scene


def test_both_i_and_q_reach_every_output(tmp_path):
    result = sar2map.register(snap_i_and_q(tmp_path).path, SIM.map, model="affine")
    assert SIM.errors_px(result).max() < 1
    result.write(tmp_path / "first", outputs="")
    paths = sar2map.load(tmp_path / "first").write(tmp_path / "out", outputs="raster,vrt,stac")
    run("gdal_translate", "-q", paths["vrt"], tmp_path / "copy.tif")
    for path in (
        paths["raster"],
        tmp_path / "copy.tif",
        sar2map.apply(result, tmp_path / "scene.dim", tmp_path / "a.tif"),
    ):
        with opened(path) as file:
            np.testing.assert_array_equal(file.read(), [single_look().real, single_look().imag])


def test_an_iceye_slc_is_registered_from_its_rpcs(tmp_path):
    result = sar2map.register(iceye_slc(tmp_path).path, SIM.map, model="affine")
    paths = result.write(tmp_path / "out", outputs="vrt")
    assert json.loads((tmp_path / "out/result.json").read_text())["detected"]["scene"]["georeferencing"] == "RPCs"
    with opened(paths["vrt"]) as file:
        np.testing.assert_array_equal(file.read(), [single_look().real, single_look().imag])
        gcps, crs = file.gcps
    pixels, xy = np.hsplit(np.array([(gcp.col, gcp.row, gcp.x, gcp.y) for gcp in gcps]), 2)
    truth = sar2map.register(write(tmp_path / "clean.tif", SIM.image), SIM.map, model="affine")
    found = Transformer.from_crs(crs, SIM.crs, always_xy=True).transform(*xy.T)
    np.testing.assert_allclose(found, truth.pixel_to_map(*pixels.T), atol=5)


def test_i_without_q_is_named(tmp_path):
    with open_scene(half := write(tmp_path / "i_VV.tif", single_look().real)) as scene:
        assert "only I or only Q" in scene.flaw
    for path, units in ((half, "db"), (write(tmp_path / "part_i.tif", decibels()), None)):
        with open_scene(path, units=units) as scene:
            assert scene.flaw is None


def test_a_sentinel_1_slc_in_bursts_is_named(tmp_path):
    safe = safe_folder(tmp_path).path
    for path in safe.glob("annotation/*.xml"):
        path.write_text(path.read_text().replace("<swath>IW<", "<swath>IW1<").replace(">GRD<", ">SLC<"))
    tiff = write(tmp_path / "s1a-iw2-slc-vv-20210401t052623-20210401t052648-026269-032297-005.tiff", single_look())
    bursts = '<MDElem name="burstList"><MDElem name="burst"/><MDElem name="burst"/></MDElem>'
    for scene in (safe, safe / "manifest.safe", tiff, snap(tmp_path, halves("i_IW1_VV", "q_IW1_VV"), bursts, place={})):
        with pytest.raises(InputError, match=r"subswath and deburst"), open_scene(scene):
            pass


def test_a_folder_stands_for_the_users_files_and_not_for_earlier_outputs(tmp_path):
    result, folder = known_result(tmp_path, SHIFT, bands=speckle()), tmp_path
    result.write(folder)
    sar2map.extract(folder / "scene.tif", folder / "edges.gpkg")
    sar2map.apply(result, folder / "scene.tif", folder / "sigma0_vv.tif")
    for kind in ("gpkg", "shp", "geojson", "fgb", "parquet"):
        assert open_maps(sar2map.apply(result, folder / "map.gpkg", folder / f"moved.{kind}")).layers
    for given in (folder, shutil.make_archive(tmp_path.with_name(f"{tmp_path.name}-copy"), "zip", folder)):
        assert [layer.layer for layer in open_maps(given).layers] == ["fields"]
        with open_scene(given) as scene:
            assert scene.path.endswith("/scene.tif")
    with pytest.raises(InputError, match=r"own output.*--layer"):
        open_maps(sorted(folder.glob("*.gpkg")))
    assert len(open_maps(folder / "edges.gpkg", layer="corner_graph,segments").layers) >= 1
    (folder / "scene.tif").unlink()
    (folder / "map.gpkg").unlink()
    with pytest.raises(InputError, match="sar2map wrote"), open_scene(folder):
        pass
    with pytest.raises(InputError, match="sar2map did not write"):
        open_maps(folder)
    with open_scene(folder / "registered.tif") as scene:
        assert scene.flaw is None


START = "<PRODUCT_SCENE_RASTER_START_TIME>01-APR-2021 05:26:23.794457</PRODUCT_SCENE_RASTER_START_TIME>"


def tagged(folder, **tags):
    with rasterio.open(path := write(folder / "scene.tif", counts()), "r+") as file:
        file.update_tags(**tags)
    return path


def snap_tiff(folder):
    tifffile.imwrite(folder / "scene.tif", counts(), extratags=[(65000, "s", 0, f"<Dimap_Document>{START}", True)])
    return folder / "scene.tif"


def in_product_folder(folder):
    (home := folder / "S1B_IW_GRDH_1SDV_20210401T052623_20210401T052648_Cal.data").mkdir()
    return write(home / "Sigma0_VV.img", counts(), driver="ENVI")


@pytest.mark.parametrize(
    "stored",
    [
        lambda folder: write(folder / "s1b-iw-grd-vv-20210401t052623-20210401t052648-026269-032297-001.tiff", counts()),
        lambda folder: snap(folder, {"Sigma0_VV": SIM.image}, f"<Production>{START}</Production>"),
        snap_tiff,
        in_product_folder,
        lambda folder: tagged(
            folder, ACQUISITION_END_UTC="2021-04-01T05:26:48", ACQUISITION_START_UTC="2021-04-01T05:26:23"
        ),
        lambda folder: tagged(folder, TIFFTAG_IMAGEDESCRIPTION=json.dumps({"start_timestamp": "2021-04-01T05:26:23Z"})),
    ],
)
def test_the_time_is_that_at_which_the_acquisition_began(stored, tmp_path):
    with open_scene(stored(tmp_path)) as scene, scene.raster.borrow() as dataset:
        assert acquisition_time(dataset)[0].isoformat() == "2021-04-01T05:26:23+00:00"
