"""`Result`, its stored record, and the safety of its folder."""

import json
import pickle
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import geopandas
import numpy as np
import pytest
from known_results import PROBES, SIZE, TURN, WARP, known_result, opened, speckle, to_map, write_raster

import sar2map
from sar2map import InputError, OutputError, load
from sar2map.pipeline.export import folder as folders
from sar2map.pipeline.read.maps import open_maps
from sar2map.pipeline.read.scene import open_scene
from sar2map.workflows.writing import check_write

EVERYTHING = {"result.json", "registered.tif", "error.tif", "gcps.vrt", "gcps.points", "matches.gpkg", "report.html"}
EVERYTHING |= {"registered.qml", "error.qml"}
VERSION_1 = Path(__file__).parents[1] / "stored" / "result-v1.json"


def contents(folder):
    return {path.name: path.read_bytes() if path.is_file() else None for path in folder.iterdir()}


def test_points_keep_their_shape_and_come_back(tmp_path):
    result = known_result(tmp_path, WARP, "bent")
    xs, ys = result.pixel_to_map(np.arange(6).reshape(2, 3), 5)
    assert xs.shape == ys.shape == (2, 3)
    assert result.map_to_pixel(*result.pixel_to_map(3, 4)) == pytest.approx((3, 4), abs=0.01)
    assert isinstance(result.pixel_to_map(3, 4)[0], float)
    assert result.pixel_to_map([], [])[0].shape == (0,)


def test_a_refused_result_offers_no_position(tmp_path):
    result = known_result(tmp_path, reason="Too few lines.")
    assert (result.status, result.accuracy, result.model) == ("refused", None, None)
    for ask in (lambda: result.pixel_to_map(0, 0), lambda: result.map_to_pixel(0, 0), lambda: result.matches):
        with pytest.raises(sar2map.Sar2MapError, match="Too few lines"):
            ask()


@pytest.mark.parametrize(("transform", "form"), [(TURN, "none"), (WARP, "bent")])
def test_the_record_is_strict_json_and_reopens_whole(tmp_path, transform, form):
    result = known_result(tmp_path, transform, form)
    result.write(tmp_path / "out")
    bare = {"georeferencer.vrt", "georeferencer.vrt.points"} if form == "bent" else set()
    assert set(contents(tmp_path / "out")) == EVERYTHING | bare
    stored = json.loads((tmp_path / "out/result.json").read_text(), parse_constant=pytest.fail)
    assert (stored["status"], stored["format_version"]) == ("registered", 2)
    for again in (load(tmp_path / "out"), load(tmp_path / "out/result.json"), pickle.loads(pickle.dumps(result))):
        assert to_map(again, PROBES) == pytest.approx(to_map(result, PROBES), rel=1e-12)
        assert (again.crs, again.checks, again.sources) == (result.crs, result.checks, result.sources)
        np.testing.assert_equal(asdict(again.accuracy), asdict(result.accuracy))
        for name, values in vars(result.registration.matches).items():
            np.testing.assert_allclose(getattr(again.registration.matches, name), values, atol=1e-3)
    load(tmp_path / "out").write(tmp_path / "again")
    first, second = contents(tmp_path / "out"), contents(tmp_path / "again")
    assert all(first[name] == second[name] for name in ("result.json", "registered.tif", "gcps.points"))


def test_version_1_stays_readable():
    """The file was written from a simulated scene, and must never be written again."""
    result = load(VERSION_1)
    assert (result.status, result.model, result.crs.to_epsg(), len(result.matches)) == ("registered", "spline", 4326, 4)
    assert to_map(result, [[0, 0], [200.5, 100.25]]) == pytest.approx(
        np.array([[1.9102445, 48.7487427], [1.8834494, 48.738728]]), abs=1e-6
    )


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text.replace('"format_version": 1', '"format_version": 3'), "upgrade sar2map"),
        (lambda text: text[: len(text) // 2], "damaged"),
        (lambda text: text.replace('"status": "registered"', '"status": "refused"'), "damaged"),
        (lambda text: text.replace('"matrix"', '"other"'), "damaged"),
        (lambda text: text.replace("GEOGCRS", "NONSENSE"), "damaged"),
        (lambda text: "[]", "not a sar2map result"),
    ],
)
def test_an_unusable_record_is_explained(tmp_path, edit, words):
    with pytest.raises(InputError, match="finished writing"):
        load(tmp_path)
    (tmp_path / "result.json").write_text(edit(VERSION_1.read_text()))
    with pytest.raises(InputError, match=words):
        load(tmp_path)


def test_a_stored_result_asks_for_inputs_that_it_cannot_reopen(tmp_path):
    known_result(tmp_path / "file")
    known_result(tmp_path, columns={"a": range(5)}).write(tmp_path / "out", outputs=[])
    with pytest.raises(InputError, match="give the map again"):
        load(tmp_path / "out").write(tmp_path / "again")
    assert load(tmp_path / "out", maps=tmp_path / "file/map.gpkg").write(tmp_path / "again")["matches"].exists()
    write_raster(tmp_path / "scene.tif", speckle(size=(100, 100)))
    with pytest.raises(InputError, match="changed"):
        load(tmp_path / "out").write(tmp_path / "third", outputs="raster")


def test_inputs_that_have_moved_are_given_again_with_the_same_selection(tmp_path):
    known, out, moved = known_result(tmp_path / "old"), tmp_path / "out", tmp_path / "new"
    with open_scene(tmp_path / "old/scene.tif") as scene:
        filtered = open_maps(tmp_path / "old/map.gpkg", where="name <> 'gone'")
        sar2map.Result.of(known.registration, scene, filtered).write(out, outputs=[])
    (tmp_path / "old").rename(moved)
    fields = geopandas.read_file(moved / "map.gpkg")
    fields.to_file(moved / "map.gpkg", layer="other")
    with pytest.raises(InputError, match="scene="):
        load(out).plot()
    with pytest.raises(InputError, match=r"fields\..*layer="):
        load(out, moved / "map.gpkg")
    with pytest.raises(InputError, match="without maps="):
        load(out, layer="fields")
    for maps, selection in [
        (moved / "map.gpkg", {"layer": "fields"}),
        (fields.set_crs(None, allow_override=True), {"map_crs": fields.crs}),
    ]:
        paths = load(out, maps, scene=moved / "scene.tif", **selection).write(tmp_path / "again", overwrite=True)
        written = geopandas.read_file(
            paths["matches"], layer=geopandas.list_layers(paths["matches"]).dropna().name.iloc[-1]
        )
        assert sorted(written.name) == ["neighbour", "seen", "unsearched"]


def test_a_leading_tilde_is_the_home_folder_in_every_path(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    known_result(tmp_path / "home", bands=speckle()).write("~/out", outputs="raster", like="~/scene.tif")
    assert sar2map.apply("~/out", "~/scene.tif", "~/vh.tif") == tmp_path / "home/vh.tif"
    sar2map.extract("~/scene.tif", "~/lines.gpkg")
    with pytest.raises(OutputError, match="one of the inputs"):
        sar2map.apply("~/out", "~/vh.tif", "home/vh.tif", overwrite=True)
    with pytest.raises(InputError, match="does not exist"):
        sar2map.extract("~old scene.tif", "lines.gpkg")
    assert list(contents(tmp_path)) == ["home"]


@pytest.mark.parametrize(
    ("name", "words"),
    [("a!map.gpkg", "misread"), ("map.gpkg;a.gpkg", "misread"), ("\udce9.gpkg", "UTF-8"), ("", "empty"),
     ("/vsimem/a.gpkg", "local"), ("file:///a.gpkg", "local"), ("A.SHP", "ends in")],
)  # fmt: skip
def test_an_output_name_that_would_be_misread_is_refused_and_nothing_is_touched(tmp_path, monkeypatch, name, words):
    monkeypatch.chdir(tmp_path)
    result, before = known_result(tmp_path), contents(tmp_path)
    with pytest.raises(sar2map.Sar2MapError, match=words):
        sar2map.apply(result, "map.gpkg", name, overwrite=True)
    assert contents(tmp_path) == before


def test_an_input_name_that_would_be_misread_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = known_result(tmp_path)
    for name in ("other!map.gpkg", "\udce9.gpkg", "\udce9.tif"):
        Path(name).symlink_to("scene.tif" if name.endswith(".tif") else "map.gpkg")
    for scene, map_, words in [
        ("scene.tif", "other!map.gpkg", "misread"),
        ("scene.tif", "\udce9.gpkg", "UTF-8"),
        ("\udce9.tif", "map.gpkg", "UTF-8"),
        ("", "map.gpkg", "empty"),
        ("scene.tif", "", "empty"),
    ]:
        with pytest.raises(InputError, match=words):
            sar2map.register(scene, map_)
    with pytest.raises(InputError, match="UTF-8"):
        result.write("out", like="\udce9.tif")
    assert sar2map.apply(result, "map.gpkg", "long" * 58 + ".gpkg").exists()


def test_a_crs_that_proj_cannot_reach_is_explained(tmp_path):
    result, mars = known_result(tmp_path), "IAU_2015:49910"
    for call in (
        lambda: sar2map.register(tmp_path / "scene.tif", tmp_path / "map.gpkg", map_crs=mars),
        lambda: result.write(tmp_path / "out", crs=mars),
    ):
        with pytest.raises(InputError, match="Mars"):
            call()


def test_an_object_in_the_place_of_a_path_is_explained(tmp_path):
    result, out = known_result(tmp_path), tmp_path / "out"
    fields = geopandas.read_file(tmp_path / "map.gpkg")
    with opened(tmp_path / "scene.tif") as dataset:
        for call in (
            lambda: sar2map.apply(result, fields, out / "a.gpkg"),
            lambda: sar2map.apply(result, dataset, out / "a.tif"),
            lambda: sar2map.batch(tmp_path / "scene.tif", fields, out),
            lambda: result.write(out, like=dataset),
        ):
            with pytest.raises(InputError, match=r"not a (GeoDataFrame|DatasetReader)"):
                call()
    with pytest.raises(InputError, match="one positive number"):
        result.write(out, resolution=(10, 20))
    assert not out.exists()


def test_earlier_results_are_replaced_only_on_request_and_then_wholly(tmp_path):
    out, result = tmp_path / "out", known_result(tmp_path)
    result.write(out, outputs=list(folders.OUTPUTS))
    for name in ("notes.txt", "registered.tif.aux.xml"):
        (out / name).write_text("<PAMDataset/>")
    before = contents(out)
    for attempt in (check_write, result.write):
        with pytest.raises(OutputError, match="--overwrite"):
            attempt(out)
    assert contents(out) == before
    assert set(result.write(out, True, "points")) == {"result", "points"}
    assert set(contents(out)) == {"result.json", "gcps.points", "notes.txt"}
    result.write(out, True)
    known_result(tmp_path / "other", reason="No.").write(out, True)
    assert set(contents(out)) == {"result.json", "report.html", "notes.txt"}


@pytest.mark.parametrize("name", ["registered.tif", "error.tif", "gcps.vrt", "matches.gpkg"])
@pytest.mark.parametrize("reason", [None, "No."])
def test_inputs_are_never_overwritten(tmp_path, name, reason):
    out, result = tmp_path / "out", known_result(tmp_path, reason=reason)
    out.mkdir()
    original = tmp_path / ("map.gpkg" if name == "matches.gpkg" else "scene.tif")
    original.rename(out / name)
    original.symlink_to(out / name)
    before = contents(out)
    with pytest.raises(OutputError, match="inputs"):
        check_write(out, True, inputs=[original])
    with pytest.raises(OutputError, match="inputs"):
        result.write(out, True)
    assert contents(out) == before


def test_a_bad_place_or_choice_is_found_before_any_work(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "taken/report.html").mkdir(parents=True)
    for place in ("file", "file/below", "taken", "x" * 300):
        with pytest.raises(OutputError, match="place"):
            check_write(tmp_path / place, overwrite=True)
    with pytest.raises(InputError, match="choose from raster"):
        check_write(tmp_path / "new", outputs="raster,tiff")
    with pytest.raises(InputError, match="raster is not among"):
        check_write(tmp_path / "new", outputs="report", resolution=5)
    check_write(tmp_path / "new/deeper")
    assert not (tmp_path / "new").exists()


def test_the_record_comes_last_and_an_old_one_goes_first(tmp_path, monkeypatch):
    out, result, seen, replace = tmp_path / "out", known_result(tmp_path), [], Path.replace
    result.write(out)
    monkeypatch.setattr(Path, "replace", lambda *paths: (seen.append(set(contents(out)) & EVERYTHING), replace(*paths)))
    result.write(out, True)
    assert seen[0] == set() and seen[-1] == EVERYTHING - {"result.json"}


@pytest.mark.parametrize("transform", [TURN, WARP], ids=["untouched", "resampled"])
@pytest.mark.parametrize("output", ["raster", "matches", "report"])
def test_a_full_disk_leaves_the_earlier_result(tmp_path, transform, output):
    """A limit on the size of files makes writes fail part-way, as a full disk does."""
    resource = pytest.importorskip("resource")
    out, result = tmp_path / "out", known_result(tmp_path, transform, bands=speckle())
    size = result.write(out, outputs=[output])[output].stat().st_size
    before, limits = contents(out), resource.getrlimit(resource.RLIMIT_FSIZE)
    for limit in (size // 20, size // 2, size - 5000, size - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limits[1]))
        try:
            with pytest.raises(OutputError, match="free some space"):
                result.write(out, True, [output])
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert contents(out) == before


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
def test_a_kill_leaves_nothing_under_a_final_name(tmp_path):
    result = known_result(tmp_path)
    result.write(tmp_path / "stored", outputs=[])
    script = (
        "import os, sar2map, sar2map.workflows.writing as module;"
        "module.write_record = lambda *_: os.kill(os.getpid(), 9);"
        "sar2map.load('stored').write('out', outputs='raster,points')"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    assert [name[0] for name in contents(tmp_path / "out")] == ["."]
    result.write(tmp_path / "out")
    assert set(contents(tmp_path / "out")) == EVERYTHING
    with opened(tmp_path / "out/registered.tif") as file:
        assert file.shape == SIZE[::-1]
