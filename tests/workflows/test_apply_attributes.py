"""`apply` moves the geometry of features, and leaves their ids and attributes as they were."""

import json
import sqlite3
import struct
from contextlib import closing
from datetime import date, datetime

import geopandas
import numpy as np
import pandas
import pyogrio
import pytest
import shapely
from known_results import CRS, SHIFT, known_result

from sar2map import InputError, apply

BIG = 617700169958293503
POINTS = shapely.points([[420_500, 5_399_000], [421_500, 5_399_500], [420_100, 5_398_000]])
COLUMNS = {
    "cell": pandas.array([BIG, None, 3], "Int64"),
    "seen": pandas.array([True, None, False], "boolean"),
    "day": [date(2020, 1, 2), None, date(1999, 12, 31)],
    "name": ["=é", None, "007"],
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return known_result(tmp_path_factory.mktemp("result"), SHIFT)


def stored(path, columns, crs=CRS):
    frame = geopandas.GeoDataFrame(columns, geometry=POINTS, crs=CRS).to_crs(crs)
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_file(path, use_arrow=True)
    return path


def attributes(path):
    """By column, with the FIDs under "FID"."""
    if path.suffix == ".parquet":
        return (
            pandas.read_parquet(path, dtype_backend="pyarrow").astype(object).replace({pandas.NA: None}).to_dict("list")
        )
    table = pyogrio.read_arrow(path, read_geometry=False, return_fids=True)[1]
    return {"FID": table[0].to_pylist(), **table.remove_column(0).to_pydict()}


@pytest.mark.parametrize("target", ["gpkg", "shp", "geojson", "fgb", "parquet"])
@pytest.mark.parametrize("source", ["gpkg", "geojson", "parquet"])
def test_every_value_keeps_its_type(result, tmp_path, source, target):
    found = attributes(apply(result, stored(tmp_path / f"a.{source}", COLUMNS), tmp_path / f"b.{target}"))
    assert found["cell"] == [BIG, None, 3] and isinstance(found["cell"][2], int)
    assert found["seen"] == [True, None, False] and found["name"] == COLUMNS["name"]
    assert [day and str(day)[:10] for day in found["day"]] == ["2020-01-02", None, "1999-12-31"]


@pytest.mark.parametrize("to_pixels", [False, True])
@pytest.mark.parametrize(
    ("target", "column"), [("gpkg", "FID"), ("geojson", "FID"), ("shp", "fid"), ("parquet", "fid")]
)
def test_ids_are_kept(result, tmp_path, target, column, to_pixels):
    source = stored(tmp_path / "a.gpkg", {"fid": [17, 40, 5_000_000_000]})
    assert attributes(apply(result, source, tmp_path / f"b.{target}", to_pixels=to_pixels))[column] == [
        17,
        40,
        5_000_000_000,
    ]


def test_the_ids_of_geojson_and_the_order_of_flatgeobuf_are_kept(result, tmp_path):
    frame = geopandas.GeoDataFrame({"n": [1, 2, 3]}, geometry=POINTS, crs=CRS).to_crs(4326)
    features = [
        each | {"id": fid} for each, fid in zip(json.loads(frame.to_json())["features"], (9, 4, 70), strict=True)
    ]
    (source := tmp_path / "a.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    written = json.loads(apply(result, source, tmp_path / "b.geojson").read_text())["features"]
    assert [(each["id"], each["properties"]) for each in written] == [(9, {"n": 1}), (4, {"n": 2}), (70, {"n": 3})]
    assert attributes(apply(result, source, tmp_path / "b.fgb")) == {
        "FID": [0, 1, 2],
        "n": [1, 2, 3],
        "fid": [9, 4, 70],
    }


def test_what_only_parquet_holds_is_not_dropped(result, tmp_path):
    columns = {
        "tags": [["a", "b"], None, []], "more": [{"x": 1}, None, {"x": 2}], "blob": [b"\0\1", None, b""],
        "h3": np.array([BIG, 1, 2], np.uint64), "sort": pandas.Categorical(["u", "v", "u"]), "none": [None] * 3,
        "when": [datetime(2020, 1, 2, 3, 4, 5)] * 3,
    }  # fmt: skip
    frame = geopandas.GeoDataFrame(columns, geometry=POINTS, crs=CRS).set_axis(pandas.Index([7, 8, 9], name="osmid"))
    frame.to_parquet(tmp_path / "a.parquet")
    with closing(sqlite3.connect(apply(result, tmp_path / "a.parquet", tmp_path / "b.gpkg"))) as database:
        row = database.execute('SELECT osmid, tags, more, blob, h3, sort, "none", "when" FROM a').fetchone()
    assert row == (7, '["a", "b"]', '{"x": 1}', b"\0\1", BIG, "u", None, "2020-01-02T03:04:05.000")
    for target in ("shp", "geojson", "fgb", "parquet"):
        found = attributes(apply(result, tmp_path / "a.parquet", tmp_path / f"b.{target}"))
        assert (found["osmid"], found["h3"][0]) == ([7, 8, 9], BIG) and "03:04:05" in str(found["when"][0])


def test_the_maps_whole_numbers_reach_the_matches(tmp_path):
    result = known_result(tmp_path, SHIFT)
    fields = geopandas.read_file(tmp_path / "map.gpkg").assign(cell=pandas.array([BIG, None, 1, 2, 3], "Int64"))
    fields.to_file(tmp_path / "map.gpkg", layer="fields")
    with closing(sqlite3.connect(result.write(tmp_path / "out", outputs="matches")["matches"])) as database:
        assert database.execute("SELECT cell FROM map_fields").fetchall() == [(BIG,), (None,), (1,), (2,)]


def test_curves_and_layers_with_no_fields_are_carried(result, tmp_path):
    arc = struct.pack("<BII6d", 1, 8, 3, 420_100, 5_399_000, 420_200, 5_399_100, 420_300, 5_399_000)
    pyogrio.raw.write(tmp_path / "a.gpkg", np.array([arc], object), [], [], geometry_type="Unknown", crs=CRS)
    moved = geopandas.read_file(apply(result, tmp_path / "a.gpkg", tmp_path / "b.gpkg"))
    assert moved.length.tolist() == pytest.approx([100 * np.pi], rel=0.01)


def test_a_shapefile_says_what_it_renames_and_cuts_no_text(result, tmp_path, caplog):
    columns = {"population_2020": [1, 2, 3], "population_2021": [4, 5, 6], "area": [12345678901.25, 2e10, 0.5]}
    found = attributes(apply(result, stored(tmp_path / "a.gpkg", columns), tmp_path / "a.shp"))
    assert [found[name] for name in ("population", "populati_1", "area")] == list(columns.values())
    assert "'population_2021' to 'populati_1'" in caplog.text and caplog.text.count("of field area") <= 1
    with pytest.raises(InputError, match=r"field note would be truncated.*\.gpkg"):
        apply(result, stored(tmp_path / "b.gpkg", {"note": ["x" * 300] * 3}), tmp_path / "b.shp")
    assert not (tmp_path / "b.shp").exists()


@pytest.mark.parametrize("column", ["cell", "fid"])
@pytest.mark.parametrize(("widest", "step"), [(10**18 - 1, 1), (1 - 10**17, -1)])
def test_a_shapefile_rounds_no_whole_number(result, tmp_path, column, widest, step):
    fits = stored(tmp_path / "a.gpkg", {column: [widest, 2, 3]})
    assert sorted(attributes(apply(result, fits, tmp_path / "a.shp"))[column]) == sorted([widest, 2, 3])
    with pytest.raises(InputError, match=rf"field {column} would be rounded.*\.gpkg"):
        apply(result, stored(tmp_path / "b.gpkg", {column: [widest + step, 2, 3]}), tmp_path / "b.shp")
    assert not (tmp_path / "b.shp").exists()


def test_geojson_from_a_crs_with_no_code_is_in_degrees(result, tmp_path):
    local = "+proj=laea +lat_0=48.7 +lon_0=1.9 +datum=WGS84"
    source = stored(tmp_path / "a.gpkg", {}, local)
    found = geopandas.read_file(apply(result, source, tmp_path / "b.geojson")).to_crs(CRS).get_coordinates()
    assert found.to_numpy() == pytest.approx(shapely.get_coordinates(POINTS) + np.array([72.5, 45]), abs=0.02)
    with pytest.raises(InputError, match="no EPSG code"):
        apply(result, source, tmp_path / "c.geojson", crs=local)


def test_a_map_of_unknown_datum_does_not_come_into_the_pixels(result, tmp_path):
    source = stored(tmp_path / "a.gpkg", {}, "+proj=tmerc +lon_0=2 +ellps=intl")
    with pytest.raises(InputError, match=r"datum.*--map-crs"):
        apply(result, source, tmp_path / "b.gpkg", to_pixels=True)


@pytest.mark.parametrize("suffix", ["gpkg", "gml", "geojson"])
@pytest.mark.parametrize(("given", "kept"), [("03:04:05", "03:04:05.000"), ("03:04:05+02:00", "01:04:05.000Z")])
def test_a_time_neither_gains_a_zone_nor_loses_one(result, tmp_path, suffix, given, kept):
    source, times = tmp_path / f"a.{suffix}", pandas.to_datetime([f"2020-01-02T{given}"] * 3)
    geopandas.GeoDataFrame({"t": times}, geometry=POINTS, crs=CRS).to_file(source)
    with closing(sqlite3.connect(apply(result, source, tmp_path / "b.gpkg"))) as database:
        assert database.execute("SELECT t FROM a").fetchone() == (f"2020-01-02T{kept}",)


def test_measures_and_a_field_with_gdals_name_for_ids_do_no_harm(result, tmp_path):
    point = shapely.from_wkt("POINT ZM (420500 5399000 7 9)")
    geopandas.GeoDataFrame({"OGC_FID": [50]}, geometry=[point], crs=CRS).to_parquet(tmp_path / "a.parquet")
    found = geopandas.read_file(apply(result, tmp_path / "a.parquet", tmp_path / "b.geojson"))
    assert (found["ogc_fid"].tolist(), found.geometry.z.tolist()) == ([50], [7])


@pytest.mark.parametrize("target", ["gpkg", "shp", "geojson", "fgb"])
def test_fields_that_differ_only_in_case_keep_their_own_values(result, tmp_path, target):
    source = stored(tmp_path / "a.parquet", {"Name": list("abc"), "name": list("def")})
    assert list(attributes(apply(result, source, tmp_path / f"b.{target}")).values())[1:] == [list("abc"), list("def")]
