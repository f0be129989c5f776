"""Time and memory, from the start of the command to a full Sentinel-1 frame."""

import json
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import rasterio

import sar2map
from sar2map.data.simulation import grid
from sar2map.workflows.benchmark.acceptance import PEER, peer_environment
from sar2map.workflows.benchmark.harness import SAR2MAP, Setup, launch, median_run, table, timed
from sar2map.workflows.benchmark.scenes import (
    FRAME,
    LARGE,
    LOST,
    MEGAPIXEL,
    SMALL_FRAME,
    WARPED,
    Recipe,
)

PROBE = Path(__file__).with_name("probe.py")


def startup(setup: Setup) -> None:
    """Whole processes: the help, a megapixel with all outputs, and the first run, which compiles."""
    register = [*SAR2MAP, "register", *MEGAPIXEL.files(setup.cache), "-o", setup.scratch, "--overwrite"]
    runs = {
        "`sar2map --help`": median_run([*SAR2MAP, "--help"], setup.repeats),
        "`sar2map register`, a megapixel, all outputs": median_run(register, setup.repeats),
    }
    if not setup.smoke:
        runs["The same, first run"] = launch(register, {**os.environ, "NUMBA_CACHE_DIR": str(setup.scratch / "cold")})
    table("The command line", ["Command", "Seconds", "Peak GB"], ([name, *run[:2]] for name, run in runs.items()))


def megapixel(setup: Setup) -> None:
    """A simulated megapixel in a warm process, by stage."""
    cases: dict[str, tuple[Recipe, dict[str, Any]]] = {
        "40 px and 2 degrees off": (MEGAPIXEL, {}),
        "The same, Frameville": (MEGAPIXEL, {"solver": "frameville"}),
        "Warped by 12 px": (WARPED, {}),
        "No georeferencing": (LOST, {"pixel_size": 10.6}),
        "No georeferencing or pixel size": (LOST, {}),
        "Another place's map": (MEGAPIXEL, {"maps": WARPED.files(setup.cache)[1]}),
    }

    def row(name: str, recipe: Recipe, options: dict[str, Any]) -> list[Any]:
        scene, map_ = recipe.files(setup.cache)
        seconds, result = timed(lambda: sar2map.register(scene, **{"maps": map_, **options}), setup.repeats)
        stages = ", ".join(f"{stage} {spent:.2f}" for stage, spent in result.registration.seconds.items())
        return [name, seconds, _rms_px(recipe, result), stages]

    header = ["Scene", "Seconds", "RMS error, px", "Seconds by stage"]
    table("A megapixel, in process", header, (row(name, *case) for name, case in cases.items()))


def large(setup: Setup) -> None:
    """8192 x 8192 pixels with 52,000 parcels, beside AROSICS if a peer is given."""
    recipe = MEGAPIXEL if setup.smoke else LARGE
    rows = [["sar2map", *_probe(setup, recipe, setup.repeats)]]
    if setup.peer_python:
        rows.append(["AROSICS, with its preparation", *_probe(setup, recipe, 1, peer=True)])
    table(_title(recipe), ["In process", "Seconds", "Peak GB", "RMS error, px"], rows)


def frame(setup: Setup) -> None:
    """A full Sentinel-1 frame with GCPs, warp and a million parcels; and its raster, beside gdalwarp."""
    recipe, out = SMALL_FRAME if setup.smoke else FRAME, setup.scratch / "result"
    command = [*SAR2MAP, "register", *recipe.files(setup.cache), "-o", out, "--overwrite"]

    def rows() -> Iterator[list[Any]]:
        yield ["`sar2map.register`, in process", *_probe(setup, recipe, setup.repeats)]
        yield ["`sar2map register`, all outputs", *launch(command)[:2], _rms_px(recipe, sar2map.load(out))]
        rewrite = "import sar2map, sys; sar2map.load(sys.argv[1]).write(sys.argv[2], True, 'raster')"
        yield ["Writing `registered.tif`", *launch([sys.executable, "-c", rewrite, out, setup.scratch])[:2], None]
        if shutil.which("gdalwarp"):
            yield ["gdalwarp, same grid and format", *launch(_gdalwarp(out, setup.scratch / "gdal.tif"))[:2], None]

    table(_title(recipe), ["Work", "Seconds", "Peak GB", "RMS error, px"], rows())


def batch(setup: Setup) -> None:
    """40 megapixel scenes on one single-threaded worker, and on two."""
    scene, map_ = MEGAPIXEL.files(setup.cache)
    copies = [shutil.copy(scene, setup.scratch / f"scene-{k}.tif") for k in range(setup.count(40))]
    launch([*SAR2MAP, "register", scene, map_, "-o", setup.scratch / "warm-up"])
    command = [*SAR2MAP, "batch", *copies, "--map", map_, "--workers"]
    runs = {count: launch([*command, count, "-o", setup.scratch / str(count)]) for count in (1, 2)}
    rows = ([count, run.seconds, runs[1].seconds / run.seconds, run.peak_gb] for count, run in runs.items())
    title = f"A batch of {len(copies)} megapixel scenes, all outputs, whole process"
    table(title, ["Workers", "Seconds", "Rate, relative", "Peak GB of a process"], rows)


def _probe(setup: Setup, recipe: Recipe, repeats: int, peer: bool = False) -> list[Any]:
    """Seconds, peak memory and error of the run of median time."""
    pixels = grid(recipe.size, (21, 21), inset=0.5)
    python, registrar = (setup.peer_python, PEER) if peer else (sys.executable, "sar2map:register")
    files = [*recipe.files(setup.cache), *MEGAPIXEL.files(setup.cache)]
    command = [python, "-P", PROBE, registrar, *files, json.dumps(pixels.tolist())]
    runs = [launch(command, peer_environment(setup) if peer else None) for _ in range(repeats)]
    answers = [json.loads(run.output.splitlines()[-1]) for run in runs]
    found = SimpleNamespace(**sorted(answers, key=lambda answer: answer["seconds"])[repeats // 2])
    found.pixel_to_map = lambda *_: found.xy
    return [found.seconds, max(run.peak_gb for run in runs), _rms_px(recipe, found, pixels)]


def _rms_px(recipe: Recipe, result: Any, pixels: Any = None) -> float | str:
    if result.status != "registered":
        return "refused"
    return float(np.sqrt(np.mean(recipe.simulation().errors_px(result, pixels) ** 2)))


def _gdalwarp(folder: Path, target: Path) -> list[object]:
    """The command that makes `registered.tif` from `gcps.vrt`, with the same compression and overviews."""
    with rasterio.open(folder / "registered.tif") as ours:
        place = ["-t_srs", ours.crs.to_wkt(), "-te", *ours.bounds, "-ts", ours.width, ours.height]
    creation = ["COMPRESS=DEFLATE", "LEVEL=1", "BIGTIFF=IF_SAFER", "OVERVIEW_RESAMPLING=RMS", "NUM_THREADS=ALL_CPUS"]
    return [
        *["gdalwarp", "-tps", "-r", "bilinear", "-multi", "-wo", "NUM_THREADS=ALL_CPUS", *place, "-of", "COG"],
        *(word for option in creation for word in ("-co", option)),
        *[folder / "gcps.vrt", target],
    ]


def _title(recipe: Recipe) -> str:
    return f"A simulated scene of {recipe.size[0]} x {recipe.size[1]} pixels"
