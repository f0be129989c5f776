"""`download`, against stand-ins on loopback, and OpenStreetMap extracts as maps. No test asks a public service."""

import shlex

import geopandas
import numpy as np
import osmium
import pyogrio
import pytest
import shapely
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from known_results import speckle, write_raster
from services import dem_tile, osm_text, serving

import sar2map
from sar2map.data import simulate
from sar2map.pipeline.read.maps import open_maps
from sar2map.workflows.arguments import flag
from sar2map.workflows.cli import main
from sar2map.workflows.download import service
from sar2map.workflows.download.footprint import cells

LAND = ["N47_00_E001_00", "N47_00_E002_00", "N48_00_E001_00"]  # the fourth tile around 2 E, 48 N is sea


def line(k, west=1.99, east=2.01):
    return shapely.LineString([(west, 47.99 + k / 1000), (east, 48 + k / 1000)])


def ring(k):
    return shapely.box(1.99 + k / 1000, 47.99, 1.9905 + k / 1000, 48.01)


FEATURES = {
    "coast": ({"natural": "coastline"}, line(0)),
    "island": ({"natural": "coastline"}, ring(0).exterior),
    "lake": ({"natural": "water"}, ring(1) - ring(1).buffer(-0.0001)),
    "motorway": ({"highway": "motorway"}, line(1)),
    "forest": ({"landuse": "forest"}, ring(2)),
    "street": ({"highway": "residential", "tunnel": "no"}, line(2)),
    "field": ({"landuse": "farmland"}, ring(3)),
    "ditch": ({"waterway": "ditch"}, line(3)),
    "house": ({"building": "yes"}, ring(4)),
    "tunnel": ({"highway": "motorway", "tunnel": "yes"}, line(4)),
    "path": ({"highway": "footway"}, line(5)),
    "border": ({"boundary": "administrative"}, ring(5)),
    "ferry": ({"route": "ferry"}, line(6)),
}
SEEN = {100: list(FEATURES)[:3], 30: list(FEATURES)[:5], 10: list(FEATURES)[:7], 2: list(FEATURES)[:9]}


@pytest.fixture
def services(monkeypatch):
    """`waits` holds the pauses that would have been made."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as served:
        served.features = [(tags | {"name": name}, shape) for name, (tags, shape) in FEATURES.items()]
        for name in LAND:
            tile = dem_tile(int(name[8:11]), int(name[1:3]), lambda lons, lats: lons + lats)
            served.tiles[30][f"Copernicus_DSM_COG_10_{name}_DEM"] = tile
        served.waits = []
        monkeypatch.setattr(service, "sleep", served.waits.append)
        yield served


def scene_at(folder, pixel_m=10, size=(100, 100), lon=2.0, lat=48.0):
    crs = f"+proj=aeqd +lon_0={lon} +lat_0={lat} +datum=WGS84"
    affine = Affine.scale(pixel_m, -pixel_m) @ Affine.translation(-size[0] / 2, -size[1] / 2)
    return write_raster(folder / "scene.tif", speckle(size=size), crs=crs, transform=affine)


def fetch(services, scene, **options):
    return sar2map.download(scene, scene.with_name("data"), **services.addresses | options)


def command(services, scene, *words):
    addresses = [word for name, address in services.addresses.items() for word in (flag(name), address)]
    return main(["download", str(scene), "-o", str(scene.with_name("data")), *addresses, *words])


def names(path, **options):
    return sorted(name for source in open_maps(path, **options).sources for name in source.frame()["name"])


@pytest.fixture(scope="module")
def extract(tmp_path_factory):
    folder = tmp_path_factory.mktemp("extract")
    (folder / "region.osm").write_text(osm_text([(tags | {"name": k}, shape) for k, (tags, shape) in FEATURES.items()]))
    with osmium.SimpleWriter(str(folder / "region.osm.pbf")) as writer:
        for element in osmium.FileProcessor(str(folder / "region.osm")):
            writer.add(element)
    return folder / "region.osm.pbf"


@pytest.mark.parametrize("pixel_m", SEEN)
def test_a_download_and_an_extract_give_what_radar_sees_once_each(services, extract, tmp_path, pixel_m):
    saved = fetch(services, scene_at(tmp_path, pixel_m), only="map")
    assert names(saved.map) == names(extract, pixel_m=pixel_m) == sorted(SEEN[pixel_m])
    assert len(services.asked) == 4 and saved.dem is None
    assert geopandas.read_file(saved.map, layer="areas").query("name == 'lake'").explode().interiors.map(len).sum() == 1
    assert "OpenStreetMap contributors" in pyogrio.read_info(saved.map, 0)["layer_metadata"]["ATTRIBUTION"]
    assert [path.name for path in saved.map.parent.iterdir()] == ["map.gpkg"]


def test_an_extract_can_be_filtered_or_taken_whole_and_a_damaged_one_is_named(extract, tmp_path):
    assert names(extract, where="highway = 'residential' OR name = 'x'", layer="lines_15m") == ["street"]
    assert {"path", "ferry", "tunnel"} < set(names(extract, layer="lines"))
    (tmp_path / "cut.osm.pbf").write_bytes(extract.read_bytes()[:-30])
    with pytest.raises(sar2map.InputError, match="cannot be read"):
        open_maps(tmp_path / "cut.osm.pbf")


def test_the_command_that_a_download_prints_registers_the_scene(services, tmp_path, monkeypatch, capsys):
    simulation = simulate(3, (400, 360), shift_px=25)
    scene, _ = simulation.write(tmp_path / "my scene")
    parcels = simulation.map.to_crs(4326).geometry.explode()
    services.features = [({"landuse": "farmland"} if each.area else {"highway": "primary"}, each) for each in parcels]
    services.tiles[30] = {"Copernicus_DSM_COG_10_N48_00_E001_00_DEM": dem_tile(1, 48, lambda lons, _: 0 * lons + 80)}
    assert command(services, scene) == 0
    out, said = capsys.readouterr()
    assert services.addresses["osm_url"] in said and "/dem-30m" in said and "1 of 1 tiles" in said
    monkeypatch.chdir(tmp_path)
    assert main([*shlex.split(out.partition("Next")[2])[1:], "--outputs", "matches"]) == 0
    assert simulation.errors_px(sar2map.load("out")).mean() < 0.5

    (tmp_path / "region.osm").write_text(osm_text(services.features))
    result = sar2map.register(scene, tmp_path / "region.osm")
    assert simulation.errors_px(result).mean() < 0.5
    result.write("first", outputs="")
    assert "map_areas_15m" in pyogrio.list_layers(sar2map.load("first").write("again", outputs="matches")["matches"])


def test_sea_has_no_tile_and_a_withheld_tile_comes_from_the_coarser_dem(services, tmp_path):
    withheld = services.tiles[30].pop(f"Copernicus_DSM_COG_10_{LAND[0]}_DEM")
    services.tiles[90] = {f"Copernicus_DSM_COG_30_{name}_DEM": withheld for name in LAND}
    folder = fetch(services, scene_at(tmp_path), only="dem").dem
    tiles = sorted(path.stem[19:-4] for path in folder.glob("*.tif"))
    assert tiles == [f"10_{LAND[1]}", f"10_{LAND[2]}", f"30_{LAND[0]}"] and len(services.asked) == 2 + 3
    assert "Airbus" in (folder / "ATTRIBUTION.txt").read_text("utf-8")


def test_open_sea_gives_nothing_and_says_so(services, tmp_path, capsys):
    scene = scene_at(tmp_path, lon=-30)
    assert fetch(services, scene) == (None, None)
    assert command(services, scene) == 2 and "nothing to download" in capsys.readouterr().err
    assert list((tmp_path / "data").iterdir()) == []


def test_a_busy_service_is_asked_again_later(services, tmp_path):
    services.mishaps = {1: 429, 2: 504, 3: "cut", 5: 503, 10: "cut"}
    saved = fetch(services, scene_at(tmp_path))
    assert names(saved.map) == sorted(SEEN[10]) and services.waits == [15, 30, 60, 7, 15]
    assert {path.read_bytes() for path in saved.dem.glob("*.tif")} == set(services.tiles[30].values())


def test_an_answer_that_timed_out_is_never_taken_for_whole(services, tmp_path):
    spots = np.random.default_rng(0).uniform((2.09, 48.09), (2.11, 48.11), (40, 2))
    services.features = [
        ({"highway": "primary", "name": str(k)}, shapely.LineString([xy, xy + 1e-4])) for k, xy in enumerate(spots)
    ]
    scene, services.most_features = scene_at(tmp_path, lon=2.1, lat=48.1), 0
    with pytest.raises(sar2map.InputError, match=r"gave up.*timed out"):
        fetch(services, scene, only="map", search_radius=1000)
    services.most_features = 20
    assert len(names(fetch(services, scene, only="map", search_radius=1000).map)) == 40


@pytest.mark.parametrize(("after", "mishap"), [(2, 429), (2, b"<html>Sign in</html>"), (4, 404), (6, b"<html>")])
def test_a_failed_run_keeps_what_it_has_and_the_next_goes_on(services, tmp_path, capsys, after, mishap):
    scene, services.mishaps = scene_at(tmp_path), dict.fromkeys(range(after + 1, 99), mishap)
    assert command(services, scene) == 2
    assert "run the same command" in capsys.readouterr().err and (tmp_path / "data/map.gpkg").exists() == (after >= 4)
    done, services.asked, services.mishaps = services.asked[:after], [], {}
    saved = fetch(services, scene)
    assert {each for each in done if "tileList" not in each}.isdisjoint(services.asked)
    assert names(saved.map) == sorted(SEEN[10]) and len(list(saved.dem.glob("*.tif"))) == 3


def test_ctrl_c_keeps_what_has_arrived(services, tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(service, "sleep", interrupt)
    scene, services.mishaps = scene_at(tmp_path), {4: 429}
    assert command(services, scene, "--only", "map") == 130
    assert names(fetch(services, scene, only="map").map) == sorted(SEEN[10]) and len(services.asked) == 5


def test_another_map_is_neither_reused_nor_replaced_unasked(services, tmp_path):
    before = fetch(services, scene_at(tmp_path, 100), only="map").map.read_bytes()
    with pytest.raises(sar2map.OutputError, match="--overwrite"):
        fetch(services, scene_at(tmp_path))
    assert len(services.asked) == 4 and (tmp_path / "data/map.gpkg").read_bytes() == before
    assert names(fetch(services, scene_at(tmp_path), overwrite=True).map) == sorted(SEEN[10])


def test_a_large_area_gets_large_features_and_one_past_the_limit_asks_nothing(services, tmp_path, caplog):
    for options, advice in [({}, r"over the limit.*\.osm\.pbf"), ({"only": "dem"}, "over the limit of 100")]:
        with pytest.raises(sar2map.InputError, match=advice):
            fetch(services, scene_at(tmp_path, 15_000), **options)
    with pytest.raises(sar2map.InputError, match="pole"):
        fetch(services, scene_at(tmp_path, lat=89.99))
    with pytest.raises(sar2map.InputError, match="no georeferencing"):
        fetch(services, write_raster(tmp_path / "plain.tif", speckle()))
    assert not services.asked and not (tmp_path / "data").exists()
    assert names(fetch(services, scene_at(tmp_path), only="map", search_radius=50_000).map) == sorted(SEEN[30])
    assert ".osm.pbf" in caplog.text


def test_both_sides_of_the_antimeridian_are_fetched(services, tmp_path):
    sides = {"E179": line(0, 179.99, 180), "W180": line(0, -180, -179.99)}
    services.features = [({"natural": "coastline", "name": name}, shape) for name, shape in sides.items()]
    services.tiles[30] = {f"Copernicus_DSM_COG_10_N47_00_{name}_00_DEM": b"II*\0" for name in sides}
    saved = fetch(services, scene_at(tmp_path, lon=180))
    assert names(saved.map) == list(sides) and len(list(saved.dem.glob("*.tif"))) == 2


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(-185, 185), st.floats(-80, 80), st.floats(0.001, 0.6), st.sampled_from([1, 2, 4, 20]))
def test_the_cells_cover_the_ground_once(lon, lat, radius, per_degree):
    ground = shapely.Point(lon, lat).buffer(radius, quad_segs=2)
    bounds = np.array(cells(ground, per_degree))
    assert np.abs(bounds[:, ::2]).max() <= 180
    boxes = shapely.box(*(bounds + 360 * np.round((lon - bounds[:, :1]) / 360) * [1, 0, 1, 0]).T)
    assert shapely.area(boxes & ground).sum() == pytest.approx(ground.area)


def test_a_key_in_an_address_is_neither_shown_nor_stored(services, tmp_path, capsys):
    services.addresses = {name: url.replace("://", "://me:secret@") for name, url in services.addresses.items()}
    services.addresses["osm_url"] += "?key=secret"
    services.mishaps = {7: 403}
    assert command(services, scene_at(tmp_path)) == 2
    stored = b"".join(path.read_bytes() for path in (tmp_path / "data").rglob("*") if path.is_file())
    assert b"OpenStreetMap" in stored and b"Airbus" in stored
    assert b"secret" not in stored and "secret" not in "".join(capsys.readouterr())
