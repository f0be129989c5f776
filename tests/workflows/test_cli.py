"""The command line: what it prints, what it returns, and that it offers all that the library does."""

import inspect
import json
import math
import re
import subprocess
import sys
from pathlib import Path

import geopandas
import numba
import pandas as pd
import pytest
import rasterio

import sar2map
from sar2map.data import simulate
from sar2map.pipeline.export.carry_vectors import SUFFIXES
from sar2map.pipeline.export.folder import OUTPUTS
from sar2map.pipeline.read.radiometry import UNITS
from sar2map.pipeline.transform import MODELS
from sar2map.solvers.matching import SOLVERS
from sar2map.workflows import arguments, cli
from sar2map.workflows.evaluation.lines import LINE_SWEEPS
from sar2map.workflows.evaluation.scenes import SCENE_SWEEPS
from sar2map.workflows.progress import when_compiling

SCENE = simulate(11, (400, 400), shift_px=(24, -18))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return SCENE.write(tmp_path_factory.mktemp("pair"))


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder, and gives its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        try:
            status = cli.main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


def figure(name, text):
    return float(re.search(rf"{name} +([\d.]+)", text.replace(",", ""))[1])


def test_register_shows_progress_then_the_findings_and_apply_carries_them_over(run, pair):
    status, out, err = run("register", *pair, "-o", "out")
    assert status == 0 and err.count("400 x 400") == 1
    accuracy, east, north = sar2map.load("out").accuracy, figure("Correction", out), figure("and", out)
    assert math.hypot(east, north) == pytest.approx(300, abs=5)
    assert f"m {'east' if accuracy.east_m > 0 else 'west'} and" in out
    assert figure("by", out) == accuracy.matches
    assert figure("Confirmed", out) == round(100 * accuracy.coverage) > 90
    assert 0 < figure("Estimated error", out) < 10
    assert {path.name for path in Path("out").iterdir()} == {
        "result.json",
        "registered.qml",
        "error.qml",
        *OUTPUTS.values(),
    } - {
        "stac.json",
        "layover-shadow.tif",
        "rpcs.vrt",
    }

    assert run("apply", "out", pair[0], "-o", "again.tif", "--units", "power")[0] == 0
    with rasterio.open("again.tif") as again:
        assert again.xy(200, 200, offset="ul") == pytest.approx(SCENE.truth([200, 200]), abs=5)
    assert run("apply", "out", pair[1], "-o", "labels.gpkg", "--to-pixels")[0] == 0
    assert abs(geopandas.read_file("labels.gpkg").total_bounds).max() < 1000


def test_the_help_of_apply_names_the_formats_that_it_writes(run):
    assert ", ".join(SUFFIXES) in " ".join(run("apply", "--help")[1].split())


def test_each_lazy_name_is_the_function_or_class_of_that_name():
    for name in sar2map.__all__ * 2:  # importing a module of the same name must not take its place
        assert callable(getattr(sar2map, name)) and getattr(sar2map, name).__name__ == name


def test_options_reach_the_library(run, pair):
    options = ["--model", "affine", "--where", "kind = 'field'", "--outputs", "raster", "--resolution", 20, "-q"]
    status, out, err = run("register", *pair, "-o", "out", *options)
    assert (status, err) == (0, "") and "affine" in out
    assert sorted(path.name for path in Path("out").iterdir()) == ["registered.qml", "registered.tif", "result.json"]
    with rasterio.open("out/registered.tif") as raster:
        assert raster.res == (20, 20)


def test_a_refusal_has_status_3_and_its_reason(run, pair, tmp_path):
    status, out, _ = run("register", simulate(12, (400, 400)).write(tmp_path)[0], pair[1], "-o", "out")
    assert status == 3 and sar2map.load("out").reason in out
    assert json.loads(Path("out/result.json").read_bytes())["status"] == "refused"
    assert not Path("out/registered.tif").exists()


@pytest.mark.parametrize(
    "words",
    [
        "register absent.tif MAP -o out",
        "register MAP SCENE -o out",
        "register SCENE -o out",
        "register SCENE MAP -o SCENE",
        "register SCENE MAP -o out --pixel-size nan",
        "register SCENE MAP -o out --pixel-size 1,2,3",
        "register SCENE MAP -o out --outputs film",
        "register SCENE MAP -o out --crs nonsense",
        "register SCENE MAP -o out --band 7",
        "extract MAP -o lines.gpkg",
        "apply absent SCENE -o out.tif",
        "evaluate SCENE -o out",
        "evaluate -o out --trials 0",
        "evaluate -o out --map absent.shp",
        "batch SCENE --map absent.shp -o out",
        "batch SCENE --map MAP -o out --workers 2 --scheduler 127.0.0.1:1",
        "fly",
    ],
)
def test_bad_input_gets_one_line_and_status_2_and_leaves_nothing(run, pair, words):
    given = [{"SCENE": pair[0], "MAP": pair[1]}.get(word, word) for word in words.split()]
    status, out, err = run(*given, "-q")
    assert (status, out, len(err.splitlines())) == (2, "", 1) and "error: " in err
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("command", "earlier"), [("register", "result.json"), ("evaluate", "results.csv")])
def test_the_output_folder_is_checked_before_the_work(run, pair, monkeypatch, command, earlier):
    monkeypatch.setattr(sar2map, command, lambda *_, **__: pytest.fail("the work began"))
    Path(earlier).write_text("earlier")
    status, _, err = run(command, *(pair if command == "register" else ()), "-o", ".")
    assert status == 2 and "--overwrite" in err and Path(earlier).read_text() == "earlier"


def test_ctrl_c_ends_quietly(run, pair, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(sar2map, "register", interrupt)
    assert run("register", *pair, "-o", "out") == (130, "", "sar2map: interrupted.\n")


def test_extract_counts_what_it_wrote(run, pair):
    status, out, _ = run("extract", pair[0], "-o", "lines.gpkg")
    assert status == 0 and figure("segments", out) == len(geopandas.read_file("lines.gpkg", layer="segments")) > 100


def test_evaluate_takes_a_matcher_from_a_file(run):
    Path("mine.py").write_text("def idle(data, model):\n    return [-1] * len(data)\n")
    options = ["--matcher", "mine.py:idle", "--sweep", "missing", "--trials", 1, "--workers", 2]
    status, out, _ = run("evaluate", "-o", "out", *options)
    assert status == 0 and "report.html" in out
    assert pd.read_csv("out/results.csv").query("matcher == 'idle'").clutter_unmatched.tolist() == [1] * 4


def test_the_demo_lands_on_its_truth_and_replaces_only_an_earlier_demo(run):
    for _ in range(2):
        status, out, _ = run("demo")
        assert status == 0 and figure("True error", out) < 10 and Path(out.split()[-1]).is_file()
    Path("scene.tif").write_text("mine")
    assert run("demo", "-o", ".")[0] == 2 and Path("scene.tif").read_text() == "mine"


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "sar2map.workflows.cli", "register", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--pixel-size" in done.stdout and "argparse" in done.stderr and "numpy" not in done.stderr


def test_the_command_imports_what_it_needs_and_leaves_the_collector_on(pair, tmp_path):
    script = "import gc, sys, sar2map.workflows.cli as cli; print(cli.main(), gc.isenabled(), *sys.modules)"
    command = [sys.executable, "-c", script, "register", *pair, "-o", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    status, is_collecting, *modules = done.stdout.splitlines()[-1].split()
    assert (status, is_collecting) == ("0", "True") and "jinja2" in modules
    assert not {"dask", "matplotlib", "pystac", "requests", "xarray"} & set(modules)


@pytest.mark.parametrize("command", ["register", "extract", "apply", "evaluate", "batch"])
def test_every_option_of_the_library_is_offered_and_documented(run, command):
    functions = [getattr(sar2map, command), *([sar2map.Result.write] if command == "register" else [])]
    parameters = [each for function in functions for each in inspect.signature(function).parameters.values()]
    names = {each.name for each in parameters if each.default is not each.empty} - {"scene"}
    flags = set(re.findall(r"--[\w-]+", run(command, "--help")[1]))
    spelt = {"maps": "map", "matchers": "matcher", "sweeps": "sweep", "tolerance_px": "tolerance"}
    assert {f"--{spelt.get(name, name).replace('_', '-')}" for name in names} <= flags
    assert flags <= set(re.findall(r"--[\w-]+", (Path(__file__).parents[2] / "docs/cli.md").read_text("utf-8")))


def test_the_help_names_what_the_library_defines(run):
    for name, defined in {"SOLVERS": SOLVERS, "MODELS": MODELS, "UNITS": UNITS, "OUTPUTS": OUTPUTS}.items():
        assert set(getattr(arguments, name)) == set(defined)
    assert {*LINE_SWEEPS, *SCENE_SWEEPS} <= set(re.findall(r"\w+", run("evaluate", "--help")[1]))


def test_compiling_is_announced_once_and_only_when_it_happens():
    notices, double = [], numba.njit(lambda x: 2 * x)
    with when_compiling(lambda: notices.append("first")):
        assert (double(1), double(1.5)) == (2, 3)
    with when_compiling(lambda: notices.append("second")):
        assert double(2) == 4
    assert notices == ["first"]


@pytest.mark.parametrize(
    "words",
    ["--search-radius 1e300", "--search-radius 2e6", "--pixel-size 0.01,10000", "--pixel-size 1e-300",
     "--pixel-size 1e300", "--resolution 0.02"],
)  # fmt: skip
def test_an_absurd_number_is_refused_at_a_stated_limit_before_any_search(words, tmp_path, monkeypatch, capsys):
    scene, map_ = simulate(1, (256, 256)).write(tmp_path)
    monkeypatch.setattr("sar2map.workflows.register.open_maps", pytest.fail)
    assert cli.main(["register", str(scene), str(map_), "-o", str(tmp_path / "out"), *words.split()]) == 2
    assert "limit" in capsys.readouterr().err
