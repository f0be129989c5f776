"""The plug-in, the styles and the control points, in real QGIS. The desktop starts once, and does all its jobs."""

import json
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import geopandas
import numpy as np
import pytest
from known_results import SHIFT, SIZE, WARP, known_result, opened, ramp_misses_px, speckle, write_raster
from PIL import Image, ImageColor
from qgis_programs import Qgis

import sar2map
from sar2map.data import simulate, simulate_series
from sar2map.pipeline.export import legend, styles
from sar2map.pipeline.export.folder import BARE
from sar2map.pipeline.registration import ErrorMap
from sar2map.workflows.cli import main

pytestmark = pytest.mark.xdist_group("qgis")

AS_THEY_ARE, NEED_BARE = ("utm", "none"), ("rotated", "turned", "gcps")
UNITS = {
    "power": lambda power: power,
    "amplitude": lambda power: (300 * np.sqrt(power)).astype(np.uint16),
    "db": lambda power: 10 * np.log10(power),
}
RULES = "RuleRenderer"
LAYERS = ("tie_points", "residuals", "matched_lines", "unmatched_lines", "corners", "covered", "map_fields")


@pytest.fixture(scope="module")
def qgis(tmp_path_factory):
    return Qgis(tmp_path_factory.mktemp("qgis"))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """`layers` holds the map, and a wrong one twice: as a layer of its own, and as features to filter out."""
    folder, simulation = tmp_path_factory.mktemp("pair") / "é & $x", simulate(3, (400, 360), shift_px=25)
    (scene, map_), wrong = simulation.write(folder), simulate(9, (400, 360)).map
    wrong.to_file(folder / "wrong.gpkg")
    both = geopandas.GeoDataFrame(geometry=[*simulation.map.geometry, *wrong.geometry], crs=wrong.crs)
    for name, frame in {"wrong": wrong, "right": simulation.map, "both": both}.items():
        frame.to_file(folder / "layers.gpkg", layer=name)
    return SimpleNamespace(simulation=simulation, folder=folder, scene=scene, map=map_, layers=folder / "layers.gpkg")


def style_jobs(folder):
    power = speckle() * np.where(np.arange(SIZE[0]) < 160, 1, 4).astype(np.float32)
    power[100, 100:110] = 1e3  # a few bright targets, which leave a stretch from least to most black
    for units, stored in UNITS.items():
        result = known_result(folder / units, SHIFT, bands=stored(power), units=units)
        errors = ErrorMap(16, np.where(np.mgrid[:15, :20][1] < 10, 2.0, 40.0))
        replace(result, registration=replace(result.registration, errors=errors)).write(folder / units / "out")
        yield units, ("look", {"source": folder / units / "out/registered.tif"})
    yield "error", ("look", {"source": folder / "power/out/error.tif"})
    for name in LAYERS:
        yield name, ("look", {"source": f"{folder}/power/out/matches.gpkg|layername={name}"})
    with opened(folder / "power/scene.tif") as scene:
        flags = np.tile(np.arange(SIZE[0], dtype=np.uint8) // 40 % 3, (SIZE[1], 1))
        styles.style_mask(write_raster(folder / "mask.tif", flags, crs=scene.crs, transform=scene.transform))
    yield "mixed", ("look", {"source": f"{folder}/one layer/matches.gpkg|layername=map_right|geometrytype=LineString"})
    yield "mask", ("look", {"source": folder / "mask.tif"})


def georeferencer_jobs(folder):
    for form in (*AS_THEY_ARE, *NEED_BARE):
        out = folder / form / "out"
        known_result(folder / form, WARP, form).write(out, outputs="points")
        if form != "turned":  # of whose geotransform QGIS keeps nothing
            yield form, ("georeference", {"raster": folder / form / "scene.tif", "points": out / "gcps.points"})
        if form in NEED_BARE:
            yield f"bare {form}", ("georeference", {"raster": out / BARE})


def plugin_jobs(folder, pair):
    def register(name, layer, condition=None, **more):
        layers = {"scene": (pair.scene, None), "map": (f"{pair.layers}|layername={layer}", condition)}
        parameters = {"SCENE": "scene", "MAPS": ["map"], "OUTPUT": folder / name}
        return name, ("process", {"algorithm": "register", "parameters": parameters, "layers": layers, **more})

    yield register("one layer", "right")
    clicks = {"SCENE": pair.scene, "MAPS": [pair.map], "CONTROL_POINTS": folder / "no.points", "OUTPUT": folder / "no"}
    yield "clicks", ("process", {"algorithm": "register", "parameters": clicks})
    yield register("filtered", "both", f"fid <= {len(pair.simulation.map)}")
    yield register("cancelled", "right", cancel_at=10)
    parameters = {"RESULT": folder / "one layer", "INPUT": pair.scene, "CRS": "EPSG:3857", "OUTPUT": folder / "vh.tif"}
    yield "apply", ("process", {"algorithm": "apply", "parameters": parameters})
    dates, map_ = simulate_series(5, 3, (400, 400)).write(folder / "series")
    parameters = {"SCENES": [*dates, pair.scene], "MAPS": [map_], "EXTRA": "--workers 1", "OUTPUT": folder / "stack"}
    yield "stack", ("process", {"algorithm": "stack", "parameters": parameters})
    (folder / "taken").mkdir()
    (folder / "taken/stack.vrt").write_text("mine")
    yield "taken", ("process", {"algorithm": "stack", "parameters": parameters | {"OUTPUT": folder / "taken"}})
    yield "boundaries", ("look", {"source": f"{folder}/stack/boundaries.gpkg|layername=boundaries"})
    yield "dates", ("look", {"source": folder / "stack/stack.vrt"})


@pytest.fixture(scope="module")
def seen(qgis, pair):
    folder = qgis.folder
    return qgis.desktop(dict([*plugin_jobs(folder, pair), *style_jobs(folder), *georeferencer_jobs(folder)]))


def picture(look):
    return np.array(Image.open(look["picture"]).convert("RGBA")).astype(int)


def where(look, colour):
    """The pixels that have a colour, as rows and columns."""
    pixels = picture(look)
    return np.argwhere((np.abs(pixels[..., :3] - ImageColor.getrgb(colour)).max(axis=2) <= 6) & (pixels[..., 3] > 99))


@pytest.mark.parametrize("units", UNITS)
def test_a_scene_opens_stretched(seen, units):
    grey = picture(seen[units])[..., 0]
    dark, bright = np.median(grey[:, :300]), np.median(grey[:, 340:])
    assert 20 < dark < bright - 50 < 180 and (grey == 255).mean() < 0.1


def test_errors_and_the_mask_open_in_their_colours_and_let_the_scene_through(seen):
    assert where(seen["error"], legend.ERROR_COLOURS[0])[:, 1].max() < 330
    assert where(seen["error"], legend.ERROR_COLOURS[-1])[:, 1].min() > 295
    assert picture(seen["error"])[..., 3].max() < 200
    assert picture(seen["mask"])[240, 40, 3] == 0
    assert [where(seen["mask"], styles.MASK[flag][0])[0, 1] for flag in (1, 2)] == [80, 160]


def test_each_layer_of_the_matches_opens_in_its_style(seen):
    wanted = legend.RESIDUAL_COLOURS[0], legend.RESIDUAL_COLOURS[2], legend.MATCHED, legend.UNMATCHED, legend.REJECTED
    for name, colour in zip(LAYERS, (*wanted, legend.AFTER, legend.BEFORE), strict=True):
        assert len(where(seen[name], colour)) > 10, name
    assert len(where(seen["map_fields"], legend.AFTER)) and len(where(seen["map_fields"], legend.UNKNOWN))
    assert len(where(seen["mixed"], legend.AFTER))


def test_residuals_are_arrows_ten_times_as_long(seen):
    """Two of them point a little over 10 m west, from places 400 m apart."""
    rows, columns = where(seen["residuals"], legend.RESIDUAL_COLOURS[2]).T
    assert np.ptp(columns) * seen["residuals"]["map_units_per_px"] == pytest.approx(400 + 100, abs=12)
    assert np.ptp(rows[columns < columns.min() + 10]) > np.ptp(rows[columns > columns.max() - 10]) + 2


@pytest.mark.parametrize("name", [*AS_THEY_ARE, *(f"bare {form}" for form in NEED_BARE)])
def test_the_georeferencer_shows_each_point_on_its_pixel(seen, qgis, name):
    result, markers = sar2map.load(qgis.folder / name.split()[-1] / "out"), np.array(seen[name]["markers"], float)
    pixels = np.column_stack(result.map_to_pixel(*markers[:, :2].T))
    inside = ((pixels > 1) & (pixels < np.subtract(SIZE, 1))).all(axis=1)
    assert inside.sum() > 20 and np.abs(markers[inside, 2:] - 1000 - pixels[inside]).max() < 0.51
    assert (qgis.folder / name.split()[-1] / "out" / BARE).exists() == name.startswith("bare")


@pytest.mark.parametrize("name", [*AS_THEY_ARE, "rotated", "gcps", *(f"bare {form}" for form in NEED_BARE)])
def test_the_georeferencer_warps_the_scene_to_where_the_result_has_it(seen, qgis, name):
    assert ramp_misses_px(sar2map.load(qgis.folder / name.split()[-1] / "out"), seen[name]["warped"]).max() < 0.2


@pytest.mark.parametrize("name", ["one layer", "filtered"])
def test_the_toolbox_registers_to_what_the_project_shows_and_loads_the_outputs(seen, qgis, pair, name):
    assert seen[name]["error"] is None and "Registered, with" in seen[name]["log"]
    assert list(seen[name]["layers"].values()) == [RULES, "singlebandpseudocolor", "singlebandgray"]
    assert len(seen[name]["progress"]) >= 4
    result = sar2map.load(qgis.folder / name)
    assert pair.simulation.errors_px(result).mean() < 0.5
    assert [source.count for source in result.maps().sources] == [len(pair.simulation.map)]


def test_cancelling_stops_the_command_and_leaves_nothing(seen, qgis):
    assert seen["cancelled"]["error"] and not seen["cancelled"]["layers"]
    assert not list(qgis.folder.glob("cancelled/*"))


def test_apply_takes_a_crs_and_loads_its_output(seen, qgis):
    assert list(seen["apply"]["layers"]) == ["vh"]
    with opened(qgis.folder / "vh.tif") as corrected:
        assert corrected.crs.to_epsg() == 3857


def test_a_stack_that_lacks_a_date_is_loaded_with_its_boundaries_by_status(seen, qgis):
    assert "3 registered, 1 refused" in seen["stack"]["log"]
    assert seen["stack"]["layers"] == {"New lines": RULES, "Boundaries": RULES, "Stack": "singlebandgray"}
    statuses = set(geopandas.read_file(qgis.folder / "stack/boundaries.gpkg", layer="boundaries").status)
    colours = {"seen": legend.AFTER, "moved": legend.MOVED, "gone": legend.GONE, "unknown": legend.UNKNOWN}
    assert {status for status, colour in colours.items() if len(where(seen["boundaries"], colour))} == statuses
    assert 60 < np.median(picture(seen["dates"])[100:400, 200:400, 0]) < 200


def test_an_error_is_shown_and_no_older_output_is_loaded(seen):
    assert "already exists" in seen["taken"]["error"] and not seen["taken"]["layers"]
    assert "no.points" in seen["clicks"]["error"]


def test_qgis_process_registers_and_gives_a_refusal_its_reason(qgis, pair, tmp_path):
    done = qgis.process("register", SCENE=pair.scene, MAPS=pair.map, OUTPUT=tmp_path, EXTRA="--outputs 'raster, error'")
    assert done.returncode == 0, done.stderr
    assert f"RASTER:\t{tmp_path / 'registered.tif'}" in done.stdout and not (tmp_path / "report.html").exists()
    assert pair.simulation.errors_px(sar2map.load(tmp_path)).mean() < 0.5

    options = {"MAPS": pair.folder / "wrong.gpkg", "SEARCH_RADIUS": 100, "OVERWRITE": "true"}
    done = qgis.process("register", SCENE=pair.scene, OUTPUT=tmp_path, **options)
    assert done.returncode != 0 and sar2map.load(tmp_path).reason in done.stdout + done.stderr
    assert sar2map.load(tmp_path).sources.options == {"search_radius": "100.0"}


def test_a_plug_in_whose_installation_has_gone_says_what_to_do(pair, tmp_path):
    qgis = Qgis(tmp_path)
    (qgis.plugin / "installation.json").write_text(json.dumps({"command": [str(tmp_path / "gone")], "environment": {}}))
    done = qgis.process("register", SCENE=pair.scene, MAPS=pair.map, OUTPUT=tmp_path / "out")
    assert done.returncode != 0 and "write the plug-in again" in done.stdout + done.stderr


def test_the_zip_is_one_folder_and_replaces_nothing_unasked(tmp_path):
    words = ["qgis-plugin", "-o", str(tmp_path / "a.zip")]
    assert [main(words), main(words), main([*words, "--overwrite"]), main([*words[:2], str(tmp_path)])] == [0, 2, 0, 2]
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert {name.partition("/")[0] for name in archive.namelist()} == {"sar2map_qgis"}
        assert f"version={sar2map.__version__}" in archive.read("sar2map_qgis/metadata.txt").decode()
