"""matches.gpkg, the STAC item and `extract`."""

import json
from datetime import date

import geopandas
import numpy as np
import pyogrio
import pystac.validation
import pytest
import shapely
from known_results import SHIFT, SIZE, TURN, WARP, known_result, misses_px, opened, run, speckle, to_map, write_raster

import sar2map
from sar2map.data import simulate
from sar2map.pipeline.export import geopackage
from sar2map.pipeline.extract import extract_scene
from sar2map.pipeline.read.scene import open_scene

LAYERS = {
    "tie_points": 4, "residuals": 4, "matched_lines": 4, "unmatched_lines": 1, "corners": 4, "footprint": 1,
    "searched": 1, "covered": 1, "map_fields": 4, "layer_styles": 9,
}  # fmt: skip


def matches(result, folder):
    return result.write(folder / "out", True, ["matches"])["matches"]


def ogr(path, layer):
    """Read by Debian's or conda-forge's GDAL, not by the one that wrote it."""
    features = json.loads(run("ogr2ogr", "-f", "GeoJSON", "/vsistdout/", path, layer))["features"]
    return geopandas.GeoDataFrame.from_features(features)


def features(result, folder):
    path = matches(result, folder)
    return geopandas.read_file(path, layer=pyogrio.list_layers(path)[-2, 0]).set_index("name")


@pytest.mark.parametrize(("transform", "form"), [(TURN, "utm"), (WARP, "utm"), (WARP, "bent")])
def test_layers_lie_where_the_result_says(tmp_path, transform, form):
    result = known_result(tmp_path, transform, form)
    path = matches(result, tmp_path)
    summary = run("ogrinfo", "-so", "-al", path).splitlines()
    names, counts = (
        [line.split(": ")[1] for line in summary if line.startswith(key)] for key in ("Layer n", "Feature C")
    )
    assert dict(zip(names, map(int, counts), strict=True)) == LAYERS
    for layer in ("tie_points", "corners"):
        points = ogr(path, layer)
        assert misses_px(result, points.get_coordinates(), points[["col", "row"]].to_numpy()).max() < 0.1
    for layer in ("matched_lines", "unmatched_lines"):
        lines = ogr(path, layer)
        ends = result.registration.matches.lines[lines["line"]].reshape(-1, 2)
        assert misses_px(result, lines.get_coordinates(), ends).max() < 0.1
    rim = ogr(path, "footprint").get_coordinates().to_numpy()[::64]
    assert misses_px(result, rim, np.multiply([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]], SIZE)).max() < 0.1


def test_residuals_point_from_the_scene_to_the_map_in_metres(tmp_path):
    result = known_result(tmp_path, SHIFT)
    points = result.matches
    assert points.crs == result.crs
    assert points["residual_east_m"].tolist() == pytest.approx([0, -10, 0, -10], abs=0.01)
    assert points["residual_m"].tolist() == pytest.approx([0, 10, 0, 10], abs=0.01)
    assert (points["map_x"] - points.geometry.x).tolist() == pytest.approx([0, -10, 0, -10], abs=1e-6)
    assert set(zip(points["map_layer"], points["feature_id"], strict=True)) == {("fields", 1)}


@pytest.mark.parametrize(
    ("transform", "form", "east_m"), [(SHIFT, "utm", 10), (WARP, "gcps", -10), (TURN, "antimeridian", 7.4)]
)
def test_each_feature_says_how_much_was_seen_and_where(tmp_path, transform, form, east_m):
    found = features(known_result(tmp_path, transform, form), tmp_path)
    assert found["searched_share"].to_dict() == {"seen": 1, "neighbour": 1, "gone": 1, "unsearched": 0}
    assert found["seen_share"].tolist() == pytest.approx([1, 0.25, 0, np.nan], abs=0.03, nan_ok=True)
    assert found["offset_east_m"].tolist() == pytest.approx([east_m, east_m, np.nan, np.nan], abs=0.3, nan_ok=True)
    assert found["offset_north_m"].tolist() == pytest.approx([0, 0, np.nan, np.nan], abs=0.5, nan_ok=True)
    assert found.loc["seen", "offset_m"] == pytest.approx(abs(east_m) / 2, abs=0.3)  # two of its sides slid along
    assert found["feature_id"].tolist() == [1, 2, 3, 4]


def test_a_feature_over_a_gap_in_the_data_is_unknown_and_not_gone(tmp_path):
    image = speckle()
    image[110:] = np.nan
    gone = features(known_result(tmp_path, SHIFT, bands=image), tmp_path).loc["gone"]
    assert gone["searched_share"] == 0 and np.isnan(gone["seen_share"])


def test_overlapping_windows_and_chunks_count_nothing_twice(tmp_path, monkeypatch):
    result = known_result(tmp_path, WARP)
    whole = features(result, tmp_path).drop(columns="geometry")
    monkeypatch.setattr(geopackage, "CHUNK_PX", 70)
    object.__setattr__(result.registration.matches, "windows", np.array([[0, 0, 70, 240], [40, 0, 160, 240]]))
    parts = features(result, tmp_path).drop(columns="geometry").loc[whole.index]
    assert parts.to_numpy() == pytest.approx(whole.to_numpy(), abs=0.1, rel=0.02, nan_ok=True)


def test_a_failure_elsewhere_does_not_wait_for_the_whole_map(tmp_path, monkeypatch):
    def fill_disk(*_):
        raise OSError("No space left on device")

    def once_abandoned(*arguments):
        assert arguments[-1].wait(30)
        geopackage.write_geopackage(*arguments)
        layers.extend(pyogrio.list_layers(arguments[-2])[:, 0])

    layers = []
    monkeypatch.setenv("SAR2MAP_THREADS", "2")
    monkeypatch.setattr("sar2map.pipeline.export.outputs.write_placed", fill_disk)
    monkeypatch.setattr("sar2map.workflows.writing.write_geopackage", once_abandoned)
    with pytest.raises(sar2map.OutputError, match="No space"):
        known_result(tmp_path).write(tmp_path / "out")
    assert "tie_points" in layers and not any(name.startswith("map_") for name in layers)
    assert not list((tmp_path / "out").iterdir())


def test_awkward_attributes_are_kept(tmp_path):
    columns = {
        "fid": [7] * 5, "geom": ["<script>"] * 5, "NAME": list("abcde"), "seen_share": ["mine"] * 5,
        3: [[1, 2]] * 5, "when": [date(2020, 1, 2), None, None, None, None], "mixed": [1, "two", None, 4.0, {}],
    }  # fmt: skip
    seen = features(known_result(tmp_path, SHIFT, columns=columns), tmp_path).loc["seen"]
    assert seen[["fid", "geom", "NAME_2", "seen_share_2", "mixed"]].tolist() == [7, "<script>", "a", "mine", "1"]
    assert seen["seen_share"] > 0.9 and "2020-01-02" in str(seen["when"])


@pytest.mark.parametrize("form", ["utm", "gcps", "none", "antimeridian"])
def test_the_stac_item_validates(tmp_path, form):
    result = known_result(tmp_path, TURN, form)
    with opened(tmp_path / "scene.tif", "r+") as scene:
        scene.update_tags(ACQUISITION_START_TIME="2021-04-01T05:26:23.794457")
    paths = result.write(tmp_path / "out", outputs="raster,points,stac")
    stored = json.loads(paths["stac"].read_text())
    pystac.validation.validate_dict({**stored, "stac_extensions": []})  # PySTAC holds only the core schemas
    item = pystac.Item.from_file(paths["stac"])
    assert item.datetime.isoformat() == "2021-04-01T05:26:23+00:00"
    assert {asset.get_absolute_href() for asset in item.assets.values()} == {
        str(paths[k]) for k in paths if k != "stac"
    }
    projection = item.assets["raster"].ext.proj
    with opened(paths["raster"]) as file:
        assert (result.crs, projection.shape) == (projection.code, list(file.shape))
        assert projection.transform == (None if form == "gcps" else list(file.transform)[:6])
    footprint = shapely.geometry.shape(item.geometry)
    inside = geopandas.GeoSeries(shapely.points(to_map(result, [[9, 9]])), crs=result.crs).to_crs(4326)
    assert footprint.is_valid and footprint.area < 1e-3 and footprint.contains(inside[0])
    assert (item.bbox[0] > item.bbox[2]) == (footprint.geom_type == "MultiPolygon") == (form == "antimeridian")


@pytest.mark.parametrize("georeferenced", [True, False])
def test_extract_writes_lines_corners_graphs_and_levels(tmp_path, georeferenced):
    simulation = simulate(3, (256, 256), looks=8, clutter=0)
    scene, _ = simulation.write(tmp_path, georeferenced)
    counts = sar2map.extract(scene, tmp_path / "lines.gpkg", solver="frameville")
    layers = {name: ogr(tmp_path / "lines.gpkg", name) for name in counts}
    assert {name: len(frame) for name, frame in layers.items()} == counts
    assert list(counts)[:5] == ["segments", "corners", "line_graph", "corner_graph", "level_1"]
    segments, graph, level = layers["segments"], layers["line_graph"], layers["level_1"]
    middles = segments.centroid.get_coordinates().to_numpy()
    pixels = simulation.to_pixels(middles) if georeferenced else middles
    with open_scene(scene) as read:
        assert pixels == pytest.approx(extract_scene(read)[0].mean(axis=1), abs=0.01)
    assert graph.get_coordinates().to_numpy() == pytest.approx(middles[graph[["line_a", "line_b"]].to_numpy().ravel()])
    assert sorted(map(int, ",".join(level["lines"]).split(","))) == segments["line"].tolist()


def test_extract_copes_with_no_lines_and_explains_bad_input(tmp_path, monkeypatch):
    monkeypatch.setattr("sar2map.workflows.extract.extract_scene", lambda _: (np.empty((0, 2, 2)), np.empty(0, int)))
    scene = write_raster(tmp_path / "scene.tif", speckle())
    assert sar2map.extract(scene, tmp_path / "lines.gpkg", solver="frameville")["corners"] == 0
    with pytest.raises(sar2map.OutputError, match="--overwrite"):
        sar2map.extract(scene, tmp_path / "lines.gpkg")
    with pytest.raises(sar2map.InputError, match=r"\.gpkg"):
        sar2map.extract(scene, tmp_path / "lines.shp")
    with pytest.raises(sar2map.InputError, match="constant"):
        sar2map.extract(write_raster(tmp_path / "flat.tif", speckle() * 0 + 1), tmp_path / "flat.gpkg")


def test_after_a_real_registration_fields_that_are_not_there_stand_out(tmp_path):
    simulation = simulate(5, (512, 512), shift_px=(12, -7))
    scene, _ = simulation.write(tmp_path)
    phantoms = simulation.map[simulation.map["kind"] == "field"][::8]
    phantoms = phantoms.set_geometry(phantoms.translate(170, 130))
    path = matches(sar2map.register(scene, [simulation.map, phantoms]), tmp_path)
    real, unreal = (geopandas.read_file(path, layer=name)["seen_share"] for name in pyogrio.list_layers(path)[-3:-1, 0])
    assert real.median() > 2 * unreal.median()
