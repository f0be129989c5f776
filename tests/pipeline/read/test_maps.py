"""Every form of a map gives the clean file's lines; a bad map says what is wrong."""

import gzip
import json
import struct
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pyogrio
import pyproj
import pytest
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from map_forms import FORMS, MAP, frame_of, outlines, polygons_and_lines, save
from scene_forms import SIDE, SIM

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read import catalogue, file_source, layers, linework
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import Maps, open_maps
from sar2map.solvers.segments import lengths

SCENE = Georeferencing.from_affine(SIM.affine, SIM.crs)
PLAIN = Georeferencing.from_affine(Affine.identity(), SIM.crs)  # a pixel is a metre
WHOLE = (0, 0, SIDE, SIDE)


def lines_of(*geometries, box=(-100, -100, 1000, 1000), tolerance_px=0.4):
    return open_maps(frame_of(geometries)).lines(PLAIN, box, tolerance_px)


def farthest(segments, geometries):
    """How far the ends and middles of the segments stray from the geometries."""
    points = shapely.points(np.vstack([segments.reshape(-1, 2), segments.mean(axis=1)]))
    return shapely.STRtree(geometries).query_nearest(points, return_distance=True)[1].max()


def length(maps, georeferencing=SCENE, box=WHOLE):
    return lengths(maps.lines(georeferencing, box, 0.1).segments).sum()


@pytest.fixture(scope="module")
def truth():
    """The map within the scene with each border once, by GEOS's overlay."""
    in_pixels = shapely.transform(outlines().geometry.array, SCENE.to_pixels)
    pieces = shapely.linestrings(
        np.vstack([np.stack([xy[:-1], xy[1:]], 1) for xy in map(shapely.get_coordinates, shapely.get_parts(in_pixels))])
    )
    return shapely.get_parts(shapely.clip_by_rect(shapely.union_all(pieces, grid_size=1e-4), *WHOLE))


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_clean_lines(name, truth, tmp_path):
    maps = open_maps(FORMS[name](tmp_path))
    segments = maps.lines(SCENE, WHOLE, 0.1).segments
    assert farthest(segments, truth) < 0.12
    assert lengths(segments).sum() == pytest.approx(length(open_maps(MAP)), rel=0.002)
    assert maps.overlaps(SCENE, WHOLE)
    assert maps.density(SCENE, WHOLE, 100).sum() > 0.9 * lengths(segments).sum()
    assert all(len(frame) and frame.crs == SCENE.crs for frame in maps.features(SCENE, WHOLE))
    json.dumps([maps.detected, maps.to_json()], allow_nan=False)


def test_no_line_is_lost(truth):
    segments = open_maps(MAP).lines(SCENE, WHOLE, 0.4).segments
    pieces = shapely.get_coordinates(shapely.segmentize(truth, 2))
    assert farthest(np.stack([pieces, pieces], axis=1), shapely.linestrings(segments)) < 0.46


@pytest.mark.parametrize("name", ["geopackage_of_several_layers", "shapefile", "flatgeobuf", "geojson", "geodataframe"])
def test_each_line_lies_on_the_feature_that_it_names(name, tmp_path):
    maps = open_maps(FORMS[name](tmp_path))
    found, frames = maps.lines(SCENE, WHOLE, 0.4), maps.features(SCENE, WHOLE)
    shapes = np.array([frames[layer].geometry[fid] for layer, fid in found.features])
    assert (found.areal == (shapely.get_dimensions(shapes) == 2)).all()
    borders = np.where(found.areal, shapely.boundary(shapes), shapes)
    assert shapely.distance(borders, shapely.points(SCENE.to_map(found.segments.mean(axis=1)))).max() < 0.41 * 10
    assert all("kind" in frame for frame in frames)


def test_a_shared_border_comes_once_even_without_shared_vertices():
    found = lines_of(shapely.box(0, 0, 100, 100), shapely.box(100.01, 20, 200, 60), shapely.box(100, 60, 200, 150))
    assert lengths(found.segments).sum() == pytest.approx(400 + 240 + 240, abs=0.1)
    assert len(found.segments) == 4 + 3 + 3


def test_a_winding_border_is_dissolved_before_it_is_simplified():
    xs = np.linspace(0, 300, 400)
    border = np.column_stack([xs, 100 + 9 * np.sin(xs / 11)])
    above, below = shapely.Polygon([*border, (300, 200), (0, 200)]), shapely.Polygon([(0, 0), *border[::-1]])
    alone, both = lines_of(above), lines_of(above, below)
    np.testing.assert_array_equal(both.segments[both.features[:, 1] == 0], alone.segments)
    assert (both.features[:, 1] == 1).sum() == 2


def test_lines_that_cross_or_run_close_stay_whole():
    ends = [[(0, 0), (200, 0)], [(0, 0.3), (200, 0.3)], [(90, -50), (90, 50)], [(0, -9), (200, 9)]]
    np.testing.assert_allclose(lines_of(*shapely.linestrings(ends)).segments, ends)


def test_clipping_makes_no_line_along_the_box():
    found = lines_of(shapely.box(-50, -50, 60, 500), box=(0, 0, 100, 100))
    np.testing.assert_allclose(found.segments, [[[60, 0], [60, 100]]], atol=1e-9)
    for nothing in (
        lines_of(shapely.box(-50, -50, 500, 500), box=(0, 0, 99, 99)),
        lines_of(shapely.box(-900, 0, -800, 9)),
    ):
        assert (nothing.segments.shape, nothing.features.shape, nothing.areal.shape) == ((0, 2, 2), (0, 2), (0,))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(st.integers(-3, 9), st.integers(-3, 9)), min_size=2, max_size=25), st.floats(0, 3))
def test_any_path_is_covered_once_within_the_tolerance(vertices, tolerance_px):
    path, box = shapely.LineString(np.multiply(vertices, 13.0)), (-0.5, -0.5, 100.5, 90.5)
    segments = lines_of(path, shapely.box(500, 500, 501, 501), box=box, tolerance_px=tolerance_px).segments
    expected = shapely.clip_by_rect(shapely.union_all([path]), *box)
    assert (lengths(segments) > 0).all() and (segments > -0.51).all() and (segments < [100.51, 90.51]).all()
    assert lengths(segments).sum() <= expected.length + 1e-6
    if expected.length > 5:
        assert farthest(segments, [expected]) <= tolerance_px + 1e-6
        dense = shapely.get_coordinates(shapely.segmentize(expected, 1))
        assert farthest(np.stack([dense, dense], axis=1), shapely.linestrings(segments)) <= 1.25 * tolerance_px + 0.03


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
def test_a_vertex_that_is_no_number_costs_only_its_own_edges(bad):
    with np.errstate(invalid="ignore"):
        path = shapely.LineString([(0, 0), (50, 0), (bad, 20), (50, 40), (0, 40)])
    np.testing.assert_allclose(lines_of(path).segments, [[(0, 0), (50, 0)], [(50, 40), (0, 40)]], atol=1e-9)
    assert len(linework.clip(np.array([[[0, 0], [bad, 5]]]), (0, 0, 9, 9))[0]) == 0


def test_features_that_gdal_cannot_read_are_counted_in_a_warning(tmp_path, caplog):
    path = FORMS["geojson"](tmp_path)
    path.write_text(path.read_text().replace('"Polygon"', '"Poligon"', 2))
    open_maps(path)
    assert f"2 of {len(MAP)} features" in caplog.text


def test_a_long_edge_bends_as_it_is_projected():
    parallel = frame_of([shapely.LineString([(-20, 48.6), (25, 48.6)])], 4326)
    segments = open_maps(parallel).lines(SCENE, (0, 0, 9000, 9000), 0.4).segments
    _, latitudes = pyproj.Transformer.from_crs(SIM.crs, 4326, always_xy=True).transform(
        *SCENE.to_map(segments.mean(1)).T
    )
    assert len(segments) > 3 and np.abs(latitudes - 48.6).max() * 111_200 < 0.41 * 10


def test_curves_become_lines(tmp_path):
    arc = struct.pack("<BII6d", 1, 8, 3, 0, 0, 100, 100, 200, 0)
    pyogrio.raw.write(tmp_path / "map.gpkg", np.array([arc], object), [], [], geometry_type="Unknown", crs=SIM.crs)
    assert length(open_maps(tmp_path / "map.gpkg"), PLAIN, (-9, -9, 300, 300)) == pytest.approx(100 * np.pi, rel=0.01)


@pytest.mark.parametrize("scene_crs", ["EPSG:4326", "EPSG:32760"])
@pytest.mark.parametrize(
    "halves", [[(179.95, 180), (-180, -179.95)], [(179.95, 180.05)], [(-180.05, -179.95)], [(179.95, -179.95)]]
)
def test_a_map_across_the_antimeridian_is_whole_and_has_no_seam(halves, scene_crs, tmp_path):
    maps = open_maps(save(tmp_path / "map.gpkg", frame_of([shapely.box(a, -17, b, -16.9) for a, b in halves], 4326)))
    corner = pyproj.Transformer.from_crs(4326, scene_crs, always_xy=True).transform(179.9, -16.8)
    step = 0.001 if scene_crs == "EPSG:4326" else 108.7
    scene = Georeferencing.from_affine(Affine.translation(*corner) @ Affine.scale(step, -step), scene_crs)
    assert length(maps, scene, (0, 0, 300, 300)) == pytest.approx(400, rel=0.01)
    assert len(maps.features(scene, (0, 0, 300, 300))[0]) == len(halves)
    assert maps.grid(100)[1][2:] == pytest.approx((110, 114), abs=3)


def test_a_map_around_the_pole_is_whole():
    ring = shapely.LineString([(lon, -89.9) for lon in range(-180, 181, 5)])
    scene = Georeferencing.from_affine(Affine(100, 0, -20_000, 0, -100, 15_000), "EPSG:3031")
    assert length(open_maps(frame_of([ring], 4326)), scene, (0, 0, 400, 400)) == pytest.approx(
        2 * np.pi * 108.65, rel=0.005
    )


@pytest.mark.parametrize("name", ["geopackage", "geopackage_without_index", "shapefile", "geojson"])
def test_windows_from_threads_add_up_and_never_rescan_the_file(name, tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "SMALL_BYTES", 0)
    monkeypatch.setattr(layers, "STRIP_FEATURES", 50)
    maps, scans = open_maps(FORMS[name](tmp_path)), []

    def counted(real, *arguments, **options):
        scans.append("fids" not in options and not (name == "geopackage" and options["bbox"]))
        return real(*arguments, **options)

    for module, function in ((pyogrio, "read_bounds"), (pyogrio.raw, "read")):
        monkeypatch.setattr(module, function, partial(counted, getattr(module, function)))
    boxes = [(x, y, x + 48, y + 48) for x in range(0, SIDE, 48) for y in range(0, SIDE, 48)]
    with ThreadPoolExecutor(4) as pool:
        total = sum(pool.map(lambda box: length(maps, box=box), boxes))
    assert total == pytest.approx(length(open_maps(MAP)), rel=0.002)
    assert maps.density(SCENE, WHOLE, 48).sum() == pytest.approx(
        open_maps(MAP).density(SCENE, WHOLE, 48).sum(), rel=0.02
    )
    assert sum(scans) <= 4


def test_a_request_that_is_repeated_gives_lines_of_its_own():
    maps = open_maps(MAP)
    expected = maps.lines(SCENE, WHOLE).segments.copy()
    maps.lines(SCENE, WHOLE).segments[:] = 0
    np.testing.assert_array_equal(maps.lines(SCENE, WHOLE).segments, expected)
    maps.sources = open_maps(MAP[:9]).sources
    assert len(maps.lines(SCENE, WHOLE).segments) < len(expected)


def test_density_follows_one_huge_feature():
    coast = shapely.Polygon([(-1e5, 150), (1e5, 150), (1e5, 1e5), (-1e5, 1e5)])
    density = open_maps(frame_of([coast])).density(PLAIN, (0, 0, 450, 300), 100)
    np.testing.assert_allclose(density, [[0] * 5, [100, 100, 100, 100, 50], [0] * 5], atol=13)


def test_a_distant_map_does_not_overlap(tmp_path):
    maps = open_maps(save(tmp_path / "map.gpkg", MAP.set_crs(32755, allow_override=True)))
    assert not maps.overlaps(SCENE, WHOLE)
    assert (length(maps), len(maps.features(SCENE, WHOLE)[0]), maps.density(SCENE, WHOLE, 99).sum()) == (0, 0, 0)


@pytest.mark.parametrize(("crs", "grid_crs"), [(4326, 32631), (3857, 32631), (2154, 2154), (32631, 32631)])
def test_the_grid_is_true_to_scale_and_holds_the_map(crs, grid_crs):
    maps = open_maps(MAP.to_crs(crs))
    georeferencing, box = maps.grid(5)
    assert georeferencing.crs.to_epsg() == grid_crs
    np.testing.assert_allclose(georeferencing.jacobian_m((0, 0)), [[5, 0], [0, -5]], atol=0.1)
    assert length(maps, georeferencing, box) == pytest.approx(2 * length(maps, box=(-999, -999, 1999, 1999)), rel=0.003)


def test_the_datum_operation_is_recorded_with_its_accuracy(tmp_path):
    maps = open_maps(FORMS["another_datum"](tmp_path))
    maps.lines(SCENE, WHOLE, 0.4)
    (layer,) = maps.detected["layers"]
    assert "ED50 to WGS 84" in layer["operation"] and 1 <= layer["operation_accuracy_m"] <= 10


@pytest.mark.parametrize("name", ["geopackage", "geopackage_of_several_layers", "shapefile", "geojson", "geoparquet"])
@pytest.mark.parametrize("small_bytes", [0, 2**30])
def test_where_selects_features_and_is_stored(name, small_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "SMALL_BYTES", small_bytes)
    maps = open_maps(FORMS[name](tmp_path), where="kind = 'road'")
    again = Maps.from_json(json.loads(json.dumps(maps.to_json())))
    assert length(maps) == length(again) == pytest.approx(length(open_maps(polygons_and_lines()[1])), rel=0.002)
    assert set(again.features(SCENE, WHOLE)[0]["kind"]) == {"road"}


def test_where_leaves_a_layer_that_it_does_not_fit_and_says_so(caplog):
    fields, roads = polygons_and_lines()
    maps = open_maps([fields.drop(columns="kind"), MAP], where="kind = 'road'")
    assert [layer.where for layer in maps.layers] == [None, "kind = 'road'"]
    assert length(maps) == pytest.approx(length(open_maps([fields, roads])))
    assert "does not fit" in caplog.text


def test_layers_are_all_those_with_lines_or_those_named(tmp_path):
    path = FORMS["geopackage_of_several_layers"](tmp_path)
    for layer, names in ((None, ["fields", "roads"]), ("roads", ["roads"]), ("fields,roads", ["fields", "roads"])):
        assert [each.layer for each in open_maps(path, layer=layer).layers] == names
    assert len(open_maps([path, MAP], layer=["roads"]).layers) == 2


@pytest.mark.parametrize("file", ["map.shp", "map.gpkg", "map.geojson", None])
def test_a_map_with_no_crs_names_the_option_that_mends_it(file, tmp_path):
    bare = outlines().set_crs(None, allow_override=True)
    given = save(tmp_path / file, bare) if file else bare
    with pytest.raises(InputError, match="--map-crs"):
        open_maps(given)
    for crs in (SIM.crs, 32631, pyproj.CRS(SIM.crs)):
        maps = open_maps(given, map_crs=crs)
        assert length(maps) == pytest.approx(length(open_maps(MAP)), rel=0.002)
        assert len(maps.features(SCENE, WHOLE)[0])


@pytest.mark.parametrize(
    "name", ["geopackage", "shapefile", "geojson", "flatgeobuf", "kml", "geoparquet", "shapefiles_in_a_folder_in_a_zip"]
)
@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_truncated_map_is_named(name, kept, tmp_path):
    path = FORMS[name](tmp_path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{path.name}.*(truncated|complete)"):
        length(open_maps(path), box=(-999, -999, 1999, 1999))


def test_what_is_no_map_is_named(tmp_path, monkeypatch):
    save(tmp_path / "lone.shp", outlines()).with_suffix(".shx").unlink()
    way = {"type": "way", "id": 1, "geometry": [{"lat": 48.0, "lon": 2.0}, {"lat": 48.1, "lon": 2.0}]}
    (tmp_path / "export.json").write_text(json.dumps({"version": 0.6, "elements": [way]}, indent=2))
    (tmp_path / "export.osm").write_text(
        '<?xml version="1.0"?>\n<osm version="0.6" generator="Overpass API 0.7"><way id="1">'
        '<nd ref="1" lat="48" lon="2"/><nd ref="2" lat="48.1" lon="2"/><tag k="highway" v="path"/></way></osm>'
    )
    (tmp_path / "streets.graphml").write_text('<?xml version="1.0"?>\n<graphml><graph/></graphml>')
    (tmp_path / "table.csv").write_text("a,b\n1,2\n")
    (tmp_path / "map.geojson.gz").write_bytes(gzip.compress(MAP.to_json().encode()))
    (tmp_path / "wide.geojson").write_text(MAP.to_json(), encoding="utf-16")
    (tmp_path / "page.gpkg").write_text("<!DOCTYPE html><html>")
    MAP.to_wkt().to_csv(tmp_path / "pandas.csv")
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/map.geojson").write_bytes((tmp_path / "export.json").read_bytes())
    (tmp_path / "outer/inner").mkdir(parents=True)
    for maps, words in (
        (tmp_path / "map.geojson.gz", "unpack"),
        (tmp_path / "wide.geojson", "UTF-16"),
        (tmp_path / "page.gpkg", "web page"),
        (tmp_path / "outer", "lies deeper"),
        (tmp_path / "missing.gpkg", "does not exist"),
        ([], "No map"),
        (SIM.image, "no georeferencing.*scene first"),
        (7, "not a int"),
        (tmp_path / "lone.shp", r"\.shx"),
        (tmp_path / "export.json", "Overpass answer.*osmtogeojson"),
        (tmp_path / "saved", "Overpass answer"),
        (tmp_path / "pandas.csv", "name its column.*WKT"),
        (tmp_path / "export.osm", "Overpass answer"),
        (tmp_path / "streets.graphml", "GraphML.*convert"),
        (tmp_path / "table.csv", "no layer with geometry"),
        (save(tmp_path / "points.gpkg", frame_of(MAP.centroid)), "only points"),
        (frame_of(MAP.centroid), "only points"),
        (save(tmp_path / "empty.gpkg", MAP[:0]), "no features"),
        (save(tmp_path / "empty.geojson", MAP[:0]), "no features"),
        (MAP[:0], "no features"),
    ):
        with pytest.raises(InputError, match=words):
            open_maps(maps)
    monkeypatch.setattr(catalogue, "MOST_FEATURES", 10)
    with pytest.raises(InputError, match="over the limit"):
        open_maps(MAP)


@pytest.mark.parametrize("name", ["geopackage", "shapefile", "geojson", "geodataframe"])
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"where": "colour = 'red'"}, "does not fit.*kind"),
        ({"where": "kind = = 3"}, "does not fit"),
        ({"where": "kind = 'canal'"}, "selects no lines"),
        ({"layer": "rivers"}, "no layer rivers.*--layer"),
        ({"map_crs": "EPSG:0"}, "not a known CRS"),
    ],
)
def test_a_bad_option_is_named(name, options, words, tmp_path):
    with pytest.raises(InputError, match=words):
        open_maps(FORMS[name](tmp_path), **options)


def test_a_stored_map_that_is_gone_or_was_never_a_file_is_named(tmp_path):
    stored = open_maps(path := save(tmp_path / "map.gpkg")).to_json()
    path.unlink()
    for record, words in ((stored, "does not exist"), (open_maps(MAP).to_json(), "was a GeoDataFrame")):
        with pytest.raises(InputError, match=words):
            Maps.from_json(record)


OLD_ELLIPSOID = "+proj=tmerc +lon_0=2 +x_0=100000 +ellps=intl +units=m"
SHIFTED = OLD_ELLIPSOID + " +towgs84=-87,-98,-121"


@pytest.mark.parametrize("file", ["map.shp", "map.gpkg", None])
def test_an_unknown_datum_on_an_old_ellipsoid_needs_its_shift(file, truth, tmp_path):
    frame = outlines().to_crs(SHIFTED).set_crs(OLD_ELLIPSOID, allow_override=True)
    given = save(tmp_path / file, frame) if file else frame
    with pytest.raises(InputError, match=r"datum.*--map-crs"):
        open_maps(given).overlaps(SCENE, WHOLE)
    assert farthest(open_maps(given, map_crs=SHIFTED).lines(SCENE, WHOLE, 0.1).segments, truth) < 0.12


def test_an_unknown_datum_needs_no_shift_on_todays_ellipsoid_or_within_itself(truth):
    modern = open_maps(outlines().to_crs(OLD_ELLIPSOID.replace("intl", "GRS80")))
    assert farthest(modern.lines(SCENE, WHOLE, 0.1).segments, truth) < 0.12
    own = open_maps(outlines().to_crs(SHIFTED).set_crs(OLD_ELLIPSOID, allow_override=True))
    assert length(own, *own.grid(10)) > length(modern)


@pytest.mark.parametrize("count", [30, 300, 3000])
def test_among_crossing_lines_each_copy_is_dissolved_and_nothing_else(count):
    rng = np.random.default_rng(count)
    edges = rng.uniform(0, 100, (count, 2, 2))
    edges[:5, 1, 1], edges[5:10, 1, 0] = edges[:5, 0, 1], edges[5:10, 0, 0]
    halves = np.stack([edges[:, 1], edges.mean(axis=1)], axis=1) + rng.uniform(-5e-4, 5e-4, edges.shape)
    parts, parents = linework.dissolve(np.vstack([edges, halves]), 1e-3)
    np.testing.assert_array_equal(parents, np.arange(count))
    np.testing.assert_allclose(parts, edges)
