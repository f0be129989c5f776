"""A stored result knows its inputs, and a damaged one never becomes a position."""

import json
import shutil
from functools import reduce
from operator import getitem

import geopandas
import numpy as np
import pytest
from affine import Affine
from known_results import AFFINE, CRS, PROBES, TURN, WARP, known_result, placed, speckle, to_map, write_raster

from sar2map import InputError, load
from sar2map.pipeline.transform import Transform
from sar2map.solvers.field.spline import Warp


def stored(folder, version, **options):
    known_result(folder, bands=speckle(), **options).write(folder / "out", outputs="")
    record = json.loads((folder / "out/result.json").read_text())
    if version == 1:
        del record["fingerprints"]
        (folder / "out/result.json").write_text(json.dumps(record | {"format_version": 1}))
    return folder / "out"


@pytest.mark.parametrize(
    ("version", "image", "place"),
    [
        (2, speckle(1), placed("utm")),
        (2, speckle(), {"crs": CRS, "transform": AFFINE @ Affine.translation(1, 0)}),
        (2, speckle(), {"crs": "EPSG:32632", "transform": AFFINE}),
        (2, speckle(), {}),
        (1, speckle(), {"crs": CRS, "transform": AFFINE @ Affine.translation(1, 0)}),
    ],
)
def test_another_scene_is_not_written_at_the_old_position(tmp_path, version, image, place):
    out = stored(tmp_path, version)
    other = write_raster(tmp_path / "scene.tif", image, **place)
    for result in (load(out), load(out, scene=shutil.copy(other, tmp_path / "other.tif"))):
        with pytest.raises(InputError, match="not the scene that was registered"):
            result.write(tmp_path / "again", outputs="raster")
    assert not (tmp_path / "again").exists()


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("form", ["utm", "bent", "none"])
def test_the_same_inputs_saved_anew_are_known(tmp_path, version, form):
    out = stored(tmp_path, version, form=form)
    write_raster(tmp_path / "scene.tif", speckle(), compress="deflate", tiled=True, **placed(form))
    geopandas.read_file(tmp_path / "map.gpkg").to_file(tmp_path / "map.gpkg", layer="another")
    assert len(load(out).write(tmp_path / "again")) == 7


def test_a_warp_of_a_million_numbers_is_stored_in_little_room_and_comes_back():
    warp = Warp.over((0, 0, 11_000, 11_000), 16.0)
    warp.coefficients[100:130, 200:240] = np.random.default_rng(0).normal(0, 3, (30, 40, 2))
    text = json.dumps(Transform("spline", warp=warp).to_json())
    again = Transform.from_json(json.loads(text))
    np.testing.assert_allclose(again.warp.coefficients, warp.coefficients, atol=1e-5)
    assert len(text) < 200_000 and json.dumps(again.to_json()) == text


def test_writing_the_pixels_out_detects_nothing_again(tmp_path, monkeypatch):
    result = known_result(tmp_path, bands=speckle())
    monkeypatch.delattr("sar2map.pipeline.read.scene.Form")
    assert result.write(tmp_path / "out", outputs="raster")["raster"].exists()


def test_a_changed_map_is_used_only_on_request(tmp_path):
    out, path = stored(tmp_path, 2), tmp_path / "map.gpkg"
    fields = geopandas.read_file(path)
    fields.loc[[1], "geometry"] = fields.translate(10)
    fields.to_file(path, layer="fields")
    with pytest.raises(InputError, match=r"map\.gpkg has changed.*maps="):
        load(out).write(tmp_path / "again")
    load(out, path).write(tmp_path / "again")
    assert load(tmp_path / "again").write(tmp_path / "third")["matches"].exists()


def places(value, path=()):
    """Of every value, but in a list only of its first item."""
    children = value.items() if isinstance(value, dict) else enumerate(value[:1]) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


@pytest.mark.parametrize(("transform", "form"), [(TURN, "utm"), (WARP, "gcps")])
@pytest.mark.parametrize("bad", [None, 1e300, "nan"])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_value_that_is_spoilt_is_refused_or_does_no_harm(tmp_path, transform, form, bad):
    file = stored(tmp_path, 2, transform=transform, form=form) / "result.json"
    text, expected, refused = file.read_text(), to_map(load(file), PROBES), 0
    for *parents, key in places(json.loads(text)):
        record = json.loads(text)
        reduce(getitem, parents, record)[key] = bad
        file.write_text(json.dumps(record))
        try:
            result = load(file)
            np.testing.assert_array_equal(to_map(result, PROBES), expected, str([*parents, key]))
            assert np.isfinite(result.matches["residual_m"]).all() and "nan m" not in repr(result)
            result.write(tmp_path / "again", True, "report,stac" if bad is None and form == "utm" else "")
        except InputError:
            refused += 1
    assert refused > 60
