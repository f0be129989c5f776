"""Terrain correction: its time beside sarsen's, and a full frame over mountains."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from affine import Affine

import sar2map
from sar2map.data.simulation import ORIGIN_M
from sar2map.workflows.benchmark.harness import SAR2MAP, Setup, launch, table, timed
from sar2map.workflows.benchmark.scenes import Recipe

MOUNTAINS = {"shift_px": 15, "relief_px": 30, "look_azimuth_deg": 90, "incidence_deg": 39, "parcel_px": 40}
FRAME = Recipe("mountain-frame", 6, (25788, 16685), MOUNTAINS, gcps=True)
PART = replace(FRAME, name="mountain-part", size=(4600, 4600))
SMALL = replace(FRAME, name="mountain-small", size=(900, 900))  # stands in for either in a smoke run
SARSEN_S = {1800: 22.0, 4000: 79.0}  # sarsen 0.9.6's terrain_correction on two cores, by the side of the grid


def terrain(setup: Setup) -> None:
    """Orthoimages of 3.24 and 16 megapixels, and a full frame over mountains with a 30 m DEM."""
    table(
        "An orthoimage from a registered scene, in process",
        ["Megapixels", "Seconds", "With the mask", "sarsen's seconds, as recorded", "Ratio"],
        _orthoimages(setup, SMALL if setup.smoke else PART),
    )
    recipe = SMALL if setup.smoke else FRAME
    title = f"A simulated scene of {recipe.size[0]} x {recipe.size[1]} pixels over mountains, whole process"
    table(title, ["Work", "Seconds", "Peak GB", "RMS error, px"], _frames(setup, recipe))


def _orthoimages(setup: Setup, recipe: Recipe) -> Iterator[list[Any]]:
    result, simulation = sar2map.register(*recipe.files(setup.cache), dem=_dem(setup, recipe)), recipe.simulation()
    for side, peer_s in SARSEN_S.items():
        like, corner = setup.scratch / f"{side}.tif", np.add(ORIGIN_M, (3000, -3000))
        affine = Affine.translation(*corner) * Affine.scale(simulation.pixel_m, -simulation.pixel_m)
        rasterio.open(like, "w", "GTiff", side, side, 1, simulation.crs, affine, "uint8", sparse_ok=True).close()

        def seconds(outputs: str, like: Path = like) -> float:
            return timed(lambda: result.write(setup.scratch / "out", True, outputs, like=like), setup.repeats)[0]

        yield [side**2 / 1e6, alone_s := seconds("raster"), seconds("raster,mask"), peer_s, peer_s / alone_s]


def _frames(setup: Setup, recipe: Recipe) -> Iterator[list[Any]]:
    (scene, map_), out = recipe.files(setup.cache), setup.scratch / "frame"
    runs: dict[str, list[object]] = {
        "With parcels, writing the orthoimage": [map_, "--outputs", "raster"],
        "With parcels, all outputs": [map_],
        "With the DEM alone, writing the orthoimage": ["--outputs", "raster"],
    }
    for name, words in runs.items():
        run = launch([*SAR2MAP, "register", scene, *words, "--dem", _dem(setup, recipe), "-o", out, "--overwrite"])
        yield [name, *run[:2], float(np.sqrt(np.mean(recipe.simulation().errors_px(sar2map.load(out)) ** 2)))]


def _dem(setup: Setup, recipe: Recipe) -> Path:
    scene, _ = recipe.files(setup.cache)
    dem = scene.with_name("dem.tif")
    is_current = dem.exists() and dem.stat().st_mtime >= scene.stat().st_mtime
    return dem if is_current else recipe.simulation().write_dem(dem)
