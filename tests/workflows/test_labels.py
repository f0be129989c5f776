"""Training labels, from `apply` and from `batch`."""

import geopandas
import numpy as np
import pytest
import rasterio
import shapely

import sar2map
from sar2map.data import simulate
from sar2map.pipeline.export import labels
from sar2map.workflows.cli import main
from sar2map.workflows.labels import write_labels

SIZE = (300, 260)
CENTRES = np.moveaxis(np.indices(SIZE[::-1])[::-1], 0, 2) + 0.5


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, simulation = tmp_path_factory.mktemp("site"), simulate(3, SIZE, shift_px=17, rotation_deg=3, parcel_px=28)
    scene, map_ = simulation.write(folder)
    sar2map.register(scene, map_).write(folder / "out", outputs="")
    fields = simulation.map[simulation.map.kind == "field"].reset_index(drop=True)
    return simulation, folder, fields.assign(crop=np.take(["wheat", "maïs", "<b>rye"], fields.index % 3))


def burnt(site, tmp_path, frame, attribute):
    frame.to_file(tmp_path / "map.gpkg")
    target = tmp_path / "labels.tif"
    sar2map.apply(site[1] / "out", tmp_path / "map.gpkg", target, to_pixels=True, attribute=attribute, overwrite=True)
    with rasterio.open(target) as file:
        return file.read(1), file.profile, file.tags()


def test_each_pixel_gets_the_class_of_the_ground_that_it_shows(site, tmp_path, monkeypatch):
    simulation, _, fields = site
    monkeypatch.setattr(labels, "PART_PX", 128)
    found, profile, tags = burnt(site, tmp_path, fields.to_crs(4326), "crop")
    pixels, owners = fields.sindex.query(shapely.points(simulation.truth(CENTRES.reshape(-1, 2))), "within")
    true = np.full(found.size, "", object)
    true[pixels] = fields.crop.to_numpy()[owners]
    names = np.array(["", *(tags[f"CLASS_{code}"] for code in (1, 2, 3))], object)
    assert (names[found.ravel()] == true).mean() > 0.985
    assert (profile["transform"], profile["dtype"], profile["nodata"]) == (simulation.affine, "uint8", None)


@pytest.mark.parametrize(
    ("values", "dtype", "background"),
    [
        ([7, 300], "uint16", 0),
        ([0, 5], "uint8", 255),
        ([-2, 5], "int16", 0),
        ([3.0, None], "uint8", 0),
        ([True, False], "uint8", 255),
        ([0.1, 2.0], "float64", np.nan),
        ([2**40, 1], "int64", 0),
    ],
)
def test_numbers_are_burnt_as_they_are_and_none_is_lost_in_the_background(site, tmp_path, values, dtype, background):
    boxes = shapely.transform(shapely.box([20, 120], 20, [80, 180], 80), site[0].truth)
    found, *_ = burnt(site, tmp_path, geopandas.GeoDataFrame({"n": values}, geometry=boxes, crs=site[0].crs), "n")
    assert found.dtype == dtype
    expected = [*(background if each is None else each for each in values), background]
    np.testing.assert_array_equal(found[50, [50, 150, 250]], expected)


def test_codes_go_by_the_whole_map_and_lines_lie_over_areas(site, tmp_path):
    shapes = [shapely.LineString([(0, 50.5), (300, 50.5)]), shapely.box(0, 0, 300, 99), shapely.box(900, 0, 990, 90)]
    kinds, shapes = {"kind": ["road", "field", "beach"]}, shapely.transform(shapes, site[0].truth)
    found, _, tags = burnt(site, tmp_path, geopandas.GeoDataFrame(kinds, geometry=shapes, crs=site[0].crs), "kind")
    assert (tags["CLASS_1"], found[20, 100], found[50, 100], found[200, 100]) == ("beach", 2, 3, 0)


def test_what_cannot_be_burnt_is_named_and_leaves_no_file(site, tmp_path):
    fields = site[2]
    for frame, attribute, words in (
        (fields, "Crop", "no attribute Crop.*kind, name, crop"),
        (fields.assign(n=np.nan), "n", "empty in every"),
        (fields.set_geometry(fields.translate(1e5)), None, "No feature"),
    ):
        with pytest.raises(sar2map.InputError, match=words):
            burnt(site, tmp_path, frame, attribute)
    with pytest.raises(sar2map.InputError, match="--attribute does not go"):
        sar2map.apply(site[1] / "out", site[1] / "map.gpkg", tmp_path / "a.gpkg", to_pixels=True, attribute="kind")
    assert [each.name for each in tmp_path.iterdir()] == ["map.gpkg"]


def test_a_finished_batch_gets_labels_and_loses_them_with_its_result(site, tmp_path):
    _, folder, fields = site
    expected = burnt(site, tmp_path, fields, "crop")[0]
    scene = tmp_path / "chip.tif"
    scene.write_bytes((folder / "scene.tif").read_bytes())
    words = ["batch", scene, "--map", folder / "map.gpkg", "-o", tmp_path / "all", "--outputs", "error", "--workers", 1]
    assert main(list(map(str, words))) == 0
    assert main(list(map(str, [*words, "--labels", tmp_path / "map.gpkg", "--attribute", "crop"]))) == 0
    (written,) = (tmp_path / "all").glob("*/labels.tif")
    with rasterio.open(written) as file:
        np.testing.assert_array_equal(file.read(1), expected)
    sar2map.register(np.ones((80, 80)), fields).write(written.parent, overwrite=True, outputs="")
    write_labels(None, [written.parent], overwrite=False)
    assert not written.exists()
