"""`--where` selects the same features in every format."""

from datetime import date

import geopandas
import pandas
import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st
from map_forms import save

from sar2map import InputError
from sar2map.pipeline.read import file_source
from sar2map.pipeline.read.maps import open_maps

BIG = 617700169958293503
TABLE = geopandas.GeoDataFrame(
    {
        "Kind": ["road", "Road", "rail", None, 'a "b"', "forêt"],
        "lanes": pandas.array([2, 4, None, 1, 2, 10], "Int64"),
        "cell": pandas.array([BIG, BIG + 1, None, 0, 0, 0], "Int64"),
        "code": ["5", "05", "7", "7", None, "10"],
        "a b": [0.5, 1.5, 2.5, None, 4.5, 5.5],
        "seen": pandas.date_range("2020-01-01", periods=6, freq="12h").astype("datetime64[ms]"),
        "wet": [True, False] * 3,
        "minx": [7, 8, 9] * 2,  # as in a GeoPackage's index
        "day": [date(2020, 1, k + 1) for k in range(6)],
    },
    geometry=[shapely.LineString([(k, 0), (k, 1)]) for k in range(6)],
    crs=4326,
)
FORMATS = ("gpkg", "shp", "geojson", "fgb", "parquet", "frame")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("where")
    TABLE.to_parquet(folder / "map.parquet")
    files = {kind: save(folder / f"map.{kind}", TABLE, use_arrow=True) for kind in FORMATS[:4]}
    return files | {"parquet": folder / "map.parquet", "frame": TABLE}


def selected(given, where):
    source = open_maps(given, where=where).sources[-1]
    bounds = (-1, -1, 4.5, 2), (4.5, -1, 9, 2)
    rows = sorted({int(x) for within in bounds for x in source.paths(within).xy[:, 0]})
    assert rows == sorted(source.frame().bounds.minx) == sorted({*source.first(None).xy[:, 0]})
    return rows


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("small_bytes", [0, 2**30])
def test_each_condition_means_one_thing(stored, kind, small_bytes, monkeypatch):
    monkeypatch.setattr(file_source, "SMALL_BYTES", small_bytes)
    for where, rows in {
        "kind = 'road'": [0],
        "\"KIND\" IN ('Road', 'rail')": [1, 2],
        "kind LIKE 'RO%'": [0, 1],
        "kind ILIKE 'RO%'": [0, 1],
        "upper(kind) = 'ROAD' -- either": [0, 1],
        "kind <> 'road'": [1, 2, 4, 5],
        "kind IS NULL": [3],
        "kind = 'a \"b\"' OR kind = 'forêt'": [4, 5],
        "lanes > 2": [1, 5],
        "lanes = '2'": [0, 4],
        "code = 5": [0],
        f"cell = {BIG}": [0],
        '"a b" BETWEEN 1 AND 3': [1, 2],
        "day = '2020-01-02' OR day >= '2020-01-06'": [1, 5],
        "wet AND minx > 7": [2, 4],
        "upper(kind) = 'FORêT' OR lower(kind) = 'rail'": [2, 5],
        "fid >= 0": [0, 1, 2, 3, 4, 5],
    }.items():
        assert selected(stored[kind], where) == rows, where
    assert kind == "shp" or selected(stored[kind], "seen IN ('2020-01-01T12:00:00', '2020-01-02')") == [1, 2]


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("where", ["\"knid\" <> 'admin'", 'kind = "road"', "knid IS NULL", "kind = 'road", "1; 2"])
def test_a_misspelt_field_is_named(stored, kind, where):
    with pytest.raises(InputError, match=r"does not fit.*Kind, lanes"):
        open_maps(stored[kind], where=where)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_layer_that_lacks_a_quoted_field_is_used_whole(stored, kind, caplog):
    assert selected([TABLE.assign(highway="path"), stored[kind]], "\"highway\" = 'path'") == [0, 1, 2, 3, 4, 5]
    assert "does not fit" in caplog.text


def test_a_shapefile_that_does_not_name_its_encoding(tmp_path):
    save(tmp_path / "map.shp", TABLE[["Kind", "geometry"]], encoding="cp1252").with_suffix(".cpg").unlink()
    assert selected(tmp_path / "map.shp", "kind = 'forêt'") == [5]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(*[st.text(st.sampled_from("aB \"'`%?=é"), min_size=1, max_size=6)] * 2)
def test_any_name_and_any_text_can_be_quoted(name, text):
    frame = geopandas.GeoDataFrame({name: ["other", text]}, geometry=TABLE.geometry[:2])
    assert selected(frame, "\"{}\" = '{}'".format(name.replace('"', '""'), text.replace("'", "''"))) == [1]
