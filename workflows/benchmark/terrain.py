"""Terrain correction of a full frame over mountains."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import sar2map
from sar2map.workflows.benchmark.harness import SAR2MAP, Setup, launch, table
from sar2map.workflows.benchmark.scenes import Recipe

MOUNTAINS = {"shift_px": 15, "relief_px": 30, "look_azimuth_deg": 90, "incidence_deg": 39, "parcel_px": 40}
FRAME = Recipe("mountain-frame", 6, (25788, 16685), MOUNTAINS, gcps=True)
SMALL = replace(FRAME, name="mountain-small", size=(900, 900))  # stands in for it in a smoke run


def terrain(setup: Setup) -> None:
    """A full frame over mountains, with a 30 m DEM."""
    recipe = SMALL if setup.smoke else FRAME
    title = f"A simulated scene of {recipe.size[0]} x {recipe.size[1]} pixels over mountains, whole process"
    table(title, ["Work", "Seconds", "Peak GB", "RMS error, px"], _frames(setup, recipe))


def _frames(setup: Setup, recipe: Recipe) -> Iterator[list[Any]]:
    (scene, map_), out = recipe.files(setup.cache), setup.scratch / "frame"
    runs: dict[str, list[object]] = {
        "With parcels, all outputs": [map_],
        "With the DEM alone, writing the orthoimage": ["--outputs", "raster"],
    }
    for name, words in runs.items():
        run = launch([*SAR2MAP, "register", scene, *words, "--dem", dem_of(setup, recipe), "-o", out, "--overwrite"])
        yield [name, *run[:2], float(np.sqrt(np.mean(recipe.simulation().errors_px(sar2map.load(out)) ** 2)))]


def dem_of(setup: Setup, recipe: Recipe) -> Path:
    scene, _ = recipe.files(setup.cache)
    dem = scene.with_name("dem.tif")
    is_current = dem.exists() and dem.stat().st_mtime >= scene.stat().st_mtime
    return dem if is_current else recipe.simulation().write_dem(dem)
