"""Time series, against the simulator's truth."""

import pickle
from dataclasses import replace

import geopandas
import numpy as np
import pandas as pd
import pytest
import rasterio
import xarray
from affine import Affine
from scenes import errors_px, misleads, rms_px

import sar2map
from sar2map.data import simulate, simulate_series
from sar2map.data.simulation import grid
from sar2map.workflows.cli import main

SERIES = simulate_series(5, 4, (400, 400))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return SERIES.write(tmp_path_factory.mktemp("series"))


def altered(path, target, alter=lambda image: image, **profile):
    with rasterio.open(path) as source, rasterio.open(target, "w", **source.profile | profile) as out:
        out.write(alter(source.read(1)), 1)
    return target


def apart_px(dates, results):
    """How far the dates put the same ground from each other, at worst, as a root mean square."""
    ground = dates[0].truth(grid(dates[0].size, (9, 9), inset=40))
    ground = ground[np.isfinite(ground[:, 0])]
    found = np.array([each.pixel_to_map(*date.to_pixels(ground).T) for date, each in zip(dates, results, strict=True)])
    return np.sqrt(((found[:, None] - found) ** 2).sum(axis=2).mean(axis=2)).max() / dates[0].pixel_m


def test_dates_agree_and_come_out_in_order_on_one_grid(files, tmp_path):
    scenes, map_ = files
    stack = sar2map.stack([*scenes[::-1], scenes[0]], geopandas.read_file(map_))
    results = stack.results[3::-1]
    assert stack.order == [3, 2, 1, 0] and stack.results[4] is stack.results[3]
    assert apart_px(SERIES.dates, results) < 0.25
    for date, result in zip(SERIES.dates, results, strict=True):
        true, stated = errors_px(date, result)
        assert rms_px(date, result) < 0.3 and (true < stated).mean() > 0.8 and np.median(stated) < 0.6
        assert result.matches.residual_m.median() < 1.5 * date.pixel_m

    array, paths = stack.to_xarray(), stack.write(tmp_path, outputs="raster,matches,report")
    assert array.dims == ("time", "y", "x") and array.scene.values.tolist() == [each.name for each in scenes]
    assert (array.time.diff("time") == np.timedelta64(12, "D")).all()
    with rasterio.open(paths["raster"]) as whole:
        np.testing.assert_array_equal(whole.read(), array)
        assert whole.descriptions[0] == "2024-01-05T06:00:00" and whole.transform == stack.grid.affine
    assert len(geopandas.read_file(paths["boundaries"], layer="boundaries")) == len(stack.boundaries)
    for folder, result in zip(pd.read_csv(paths["summary"]).folder, stack.results, strict=False):
        assert sar2map.load(tmp_path / folder).pixel_to_map(9, 9) == pytest.approx(result.pixel_to_map(9, 9))
    with pytest.raises(sar2map.OutputError, match="already exists"):
        stack.write(tmp_path)


def test_each_odd_date_is_placed_rightly_or_left_out(files, tmp_path):
    (first, second, third, fourth), map_ = files
    rng, claimed = np.random.default_rng(0), SERIES.dates[0].affine
    foreign = simulate(6, SERIES.dates[0].size).image
    (tmp_path / "cut.tif").write_bytes(first.read_bytes()[:400_000])
    odd = {
        "weak": altered(third, tmp_path / "weak.tif", lambda image: image * rng.gamma(0.25, 4, image.shape)),
        "turned": altered(third, tmp_path / "turned.tif", transform=claimed @ Affine.rotation(9, (200, 200))),
        "seam": altered(third, tmp_path / "seam.tif", lambda a: np.hstack([a[:, :260], np.roll(a, 12, 0)[:, 260:]])),
        "patched": altered(third, tmp_path / "patched.tif", lambda a: np.hstack([a[:, :300], foreign[:, 300:]])),
        "foreign": altered(third, tmp_path / "foreign.tif", lambda _: foreign),
        "empty": altered(third, tmp_path / "empty.tif", np.zeros_like),
        "cut": tmp_path / "cut.tif",
        "missing": tmp_path / "missing.tif",
    }
    stack = sar2map.stack([first, second, fourth, *odd.values()], map_)
    found, date = dict(zip(odd, stack.results[3:], strict=True)), SERIES.dates[2]
    assert stack.statuses[-4:] == ["refused", "refused", "failed", "failed"]
    assert "cannot be read" in found["cut"].reason and "does not exist" in found["missing"].reason
    assert apart_px([*SERIES.dates[:2], date], [*stack.results[:2], found["turned"]]) < 0.25
    assert rms_px(date, found["weak"]) < 1 and not misleads(date, found["weak"])
    assert not misleads(date, found["seam"], lambda at: at - (at[:, :1] > 260) * [0, 12])
    assert found["patched"].reason or found["patched"].ce90_at(370, 200) > 10 * date.pixel_m
    assert stack.to_xarray().sizes["time"] == stack.statuses.count("registered")


def test_a_run_resumes_and_a_new_date_moves_none_of_the_others(files, tmp_path, capsys):
    scenes, map_ = files

    def run(chosen, *words):
        status = main(["stack", *map(str, chosen), "--map", str(map_), "-o", str(tmp_path), "-q", *words])
        return status, {path.parent.name: path.stat().st_mtime_ns for path in tmp_path.glob("*/registered.tif")}

    def placed():
        return [sar2map.load(each) for each in sorted(tmp_path.glob("date-*"))]

    status, written = run(scenes[:3])
    assert status == 0 and "3 registered" in capsys.readouterr().out
    assert run(scenes[:3]) == (0, written)
    before = [each.pixel_to_map(5, 5) for each in placed()]
    assert run(scenes)[0] == 0 and [each.pixel_to_map(5, 5) for each in placed()[:3]] == before
    assert apart_px(SERIES.dates, placed()) < 0.25
    with rasterio.open(tmp_path / "stack.vrt") as whole:
        for band, path in enumerate(sorted(tmp_path.glob("*/registered.tif")), 1):
            with rasterio.open(path) as one:
                assert one.transform == whole.transform
                np.testing.assert_array_equal(one.read(1), whole.read(band))
    assert run(scenes, "--model", "affine")[0] == 2 and "other settings" in capsys.readouterr().err
    assert run(scenes, "--model", "similarity", "--overwrite", "--workers", "1")[0] == 0
    assert {each.model for each in placed()} == {"similarity"}


def test_dates_stored_in_different_ways_make_one_raster(files, tmp_path):
    (first, second, *_), map_ = files
    flipped = SERIES.dates[0].affine @ Affine(1, 0, 0, 0, -1, 400)
    numbers = altered(second, tmp_path / "dn.tif", lambda a: 150 * a[::-1] ** 0.5, dtype="uint16", transform=flipped)
    stack = sar2map.stack([first, numbers], map_, folder=tmp_path / "out")
    with rasterio.open(stack.paths["raster"]) as whole:
        np.testing.assert_array_equal(values := whole.read(), stack.to_xarray())
    assert np.isnan(values).any(axis=(1, 2)).all() and stack.to_xarray().time.values.tolist() == [0, 1]


def test_a_users_file_is_not_replaced(files, tmp_path):
    (tmp_path / "boundaries.gpkg").write_text("mine")
    with pytest.raises(sar2map.OutputError, match="already exists"):
        sar2map.stack(*files, folder=tmp_path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["mine"]


def test_an_array_with_a_time_dimension(files):
    dates, times = SERIES.dates[:2], np.array(["2021-06-01", "2020-01-01"], "datetime64[ns]")
    xs, ys = dates[0].affine @ (np.arange(400) + 0.5, np.arange(400) + 0.5)
    cube = xarray.DataArray(
        [each.image for each in dates], {"time": times, "y": ys, "x": xs}, attrs={"crs": dates[0].crs}
    )
    stack = pickle.loads(pickle.dumps(sar2map.stack(cube.chunk(time=1), files[1])))
    assert apart_px(dates, stack.results) < 0.25
    assert (stack.to_xarray().time.values == times[::-1]).all()


def test_dates_with_no_georeferencing_and_no_time(files):
    stack = sar2map.stack([each.image for each in SERIES.dates[:2]], files[1], pixel_size=10)
    assert apart_px(SERIES.dates[:2], stack.results) < 0.25 and rms_px(SERIES.dates[0], stack.results[0]) < 0.5
    assert stack.to_xarray().time.values.tolist() == [0, 1]


def test_over_mountains_opposite_passes_meet_through_the_map(tmp_path):
    series = simulate_series(2, 4, (400, 400), relief_px=8, rotation_deg=0)
    opposite = simulate(2, (400, 400), relief_px=8, look_azimuth_deg=280).relief
    series.dates[2:] = [replace(each, relief=opposite) for each in series.dates[2:]]
    scenes, map_ = series.write(tmp_path, gcps=True)
    dem = simulate(2, (400, 400), relief_px=8).write_dem(tmp_path / "dem.tif")
    stack = sar2map.stack(scenes, map_, dem=dem, dem_heights="ellipsoid", folder=tmp_path / "out")
    anchors = pd.read_csv(stack.paths["summary"]).anchor.tolist()
    assert anchors[0] == anchors[1] != anchors[2] == anchors[3]
    for date, result in zip(series.dates, stack.results, strict=True):
        assert np.median(date.errors_px(result)) < 0.5 and result.terrain
        assert result.accuracy.correction_m == pytest.approx(10 * date.pixel_m, rel=0.1)
    assert len(list(tmp_path.glob("out/*/layover-shadow.tif"))) == 4
    assert (stack.boundaries.status == "seen").mean() > 0.4


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"scenes": []}, "at least one"), ({"model": "bent"}, "no model"), ({"maps": "none.gpkg"}, "none.gpkg")],
)
def test_what_fails_every_date_is_an_error(files, options, cause):
    with pytest.raises(sar2map.InputError, match=cause):
        sar2map.stack(**{"scenes": files[0][:2], "maps": files[1]} | options)
