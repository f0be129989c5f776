"""The error map and a mosaic's seam in the outputs, and the results that release 0.1.0 stored."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from known_results import PROBES, SIZE, TURN, WARP, known_result, opened, ramp_misses_px, to_map

import sar2map
from sar2map.pipeline.registration import ErrorMap
from sar2map.pipeline.transform import Transform
from sar2map.solvers.field.trend import Seam

STORED = Path(__file__).parents[2] / "stored"


def with_errors(result):
    """The error in metres is 1 plus a tenth of the column."""
    errors = ErrorMap(16.0, np.tile(1 + 1.6 * (np.arange(20) + 0.5), (15, 1)))
    return replace(result, registration=replace(result.registration, errors=errors, notes=("A <b>note</b>.",)))


@pytest.mark.parametrize("name", ["affine", "spline", "gcps", "lost"])
def test_a_result_of_version_1_opens_whole_and_gives_the_same_positions(tmp_path, name):
    path = STORED / f"result-v1-{name}.json"
    result, stored = sar2map.load(path), json.loads(path.read_text())
    cols, rows, xs, ys = np.transpose(json.loads((STORED / "positions-v1.json").read_text())[name])
    np.testing.assert_allclose(result.pixel_to_map(cols, rows), (xs, ys), rtol=1e-12)
    np.testing.assert_allclose(result.map_to_pixel(xs, ys), (cols, rows), atol=0.01)
    assert result.ce90_at([128, 5000], [128, 128]).tolist() == [stored["accuracy"]["ce90_m"], np.inf]
    again = json.loads(result.write(tmp_path, outputs=[])["result"].read_text())
    assert again["accuracy"].items() >= stored.pop("accuracy").items()
    assert {key: again[key] for key in stored} == stored | {"format_version": 2}


@pytest.mark.parametrize(("transform", "form"), [(TURN, "rotated"), (WARP, "bent")])
def test_the_error_raster_lies_over_the_registered_scene(tmp_path, transform, form):
    result = with_errors(known_result(tmp_path, transform, form))
    paths = result.write(tmp_path / "out")
    with opened(paths["error"]) as file:
        assert max(file.shape) < 40 and file.units == ("m",)
        found = np.ravel(list(file.sample(to_map(result, PROBES))))
    np.testing.assert_allclose(found, 1 + PROBES[:, 0] / 10, atol=1.7)
    loaded = sar2map.load(tmp_path / "out")
    np.testing.assert_array_equal(loaded.ce90_at(*PROBES.T), result.ce90_at(*PROBES.T))
    assert loaded.notes == result.notes
    assert "A &lt;b&gt;note&lt;/b&gt;." in paths["report"].read_text()


def test_errors_keep_the_shape_of_their_pixels_and_a_refused_scene_has_none(tmp_path):
    result = with_errors(known_result(tmp_path))
    assert result.ce90_at(np.zeros((2, 3)), 5).shape == (2, 3)
    assert result.ce90_at(100, 50) == pytest.approx(11)
    assert np.isnan(result.ce90_at(np.nan, 50))
    with pytest.raises(sar2map.InputError, match="refused"):
        known_result(tmp_path, reason="No.").ce90_at(0, 0)


@pytest.mark.parametrize("jump", [(30.0, 9.0), (-30.0, 9.0)])
def test_each_part_of_a_mosaic_is_written_where_it_belongs(tmp_path, jump):
    seam = Seam(np.array([1.0, 0.0]), 200.0, np.array(jump))
    result = with_errors(known_result(tmp_path, Transform("shift", np.eye(2, 3), None, (seam,))))
    paths = result.write(tmp_path / "out")
    assert "vrt" not in paths and "points" not in paths
    assert np.percentile(ramp_misses_px(result, paths["raster"]), 99) < 0.1
    with opened(paths["raster"]) as file:
        shown = np.isfinite(file.read(1, masked=True).filled(np.nan)).sum()
    assert shown == pytest.approx(SIZE[0] * SIZE[1] + min(jump[0], 0) * (SIZE[1] - jump[1]), rel=0.01)
    np.testing.assert_array_equal(to_map(sar2map.load(tmp_path / "out"), PROBES), to_map(result, PROBES))
