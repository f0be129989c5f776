"""Terrain correction beside sarsen's: one Sentinel-1 product, one DEM and one grid, each in a warm process."""

import importlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from affine import Affine
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT

import sar2map
from sar2map.pipeline.read.files import quietly
from sar2map.workflows.benchmark.harness import Setup, clocked, launch, table

SEED = 3
JOBS = ((["VV"], 1800), (["VV", "VH"], 1800), (["VV"], 4000))  # polarisations, and the side of the grid
CALIBRATION_STEPS = 668, 40  # lines and pixels between its values, as in a real product


def sarsen(setup: Setup) -> None:
    """Orthoimages of 3.24 and 16 megapixels beside sarsen's. Needs --acceptance and --sarsen-python."""
    if setup.sarsen_python:
        header = ["Polarisations", "Megapixels", "Clock", "sarsen, s", "Writing, s", "Ratio", "Registering first, s"]
        table("Terrain correction of a Sentinel-1 product with simulated pixels", header, _rows(setup))


def _rows(setup: Setup) -> Iterator[list[Any]]:
    sys.path.insert(0, str(setup.acceptance))
    ortho, folder = importlib.import_module("ortho"), setup.scratch
    with quietly():
        product, map_, *_ = ortho.simulate(folder, SEED)
        _complete(product)

    for polarisations, side in JOBS[: 1 if setup.smoke else None]:
        dem = _dem_on_grid(ortho.DEM, ortho.GEOID_M, folder / "grid.tif", side)
        scene = product if len(polarisations) > 1 else next(product.glob("measurement/*-vv-*"))
        first_s, result = clocked(sar2map.register, scene, map_, dem=ortho.DEM)
        outs = [folder / f"out-{len(polarisations)}-{side}-{k}" for k in range(setup.repeats + 1)]
        own_s = np.median([clocked(result.write, out, outputs="raster", like=dem)[0] for out in outs][1:], axis=0)
        words = [Path(__file__).with_name("sarsen_peer.py"), product, dem, folder / "sarsen.tif", len(outs)]
        peer_s = np.median(json.loads(launch([setup.sarsen_python, "-P", *words, *polarisations]).output)[1:], axis=0)
        for clock, peer, own, first in zip(("Wall", "CPU"), peer_s, own_s, first_s, strict=True):
            yield [" and ".join(polarisations), side**2 / 1e6, clock, peer, own, peer / own, first]


def _dem_on_grid(dem: Path, geoid_m: float, grid: Path, side: int) -> Path:
    """sarsen writes on its DEM's grid, and takes heights above the ellipsoid. Making that DEM is not timed."""
    with rasterio.open(grid) as like, rasterio.open(dem) as source:
        transform = like.transform @ Affine.scale(like.width / side)
        profile = {"crs": like.crs, "transform": transform, "width": side, "height": side, "dtype": "float32"}
        with WarpedVRT(source, resampling=Resampling.bilinear, **profile) as warped:
            heights = warped.read() + geoid_m
    with rasterio.open(path := grid.with_name(f"dem-{side}.tif"), "w", "GTiff", count=1, **profile) as file:
        file.write(heights)
    return path


def _complete(product: Path) -> None:
    """The sample product has no GCPs in its TIFFs, and its calibration files are empty. They get a constant."""
    with rasterio.open(product) as whole:
        gcps, (height, width) = whole.gcps, whole.shape
    for path in product.glob("measurement/*.tiff"):
        with rasterio.open(path, "r+") as file:
            file.gcps = gcps
    pixels = [*range(0, width - 1, CALIBRATION_STEPS[1]), width - 1]
    lists = {"pixel": pixels} | dict.fromkeys(("sigmaNought", "betaNought", "gamma", "dn"), [500.0] * len(pixels))
    values = "".join(f'<{tag} count="{len(each)}">{" ".join(map(str, each))}</{tag}>' for tag, each in lists.items())
    lines = range(0, height + CALIBRATION_STEPS[0], CALIBRATION_STEPS[0])
    for path in product.glob("annotation/calibration/calibration-*.xml"):
        annotation = (path.parents[1] / path.name.removeprefix("calibration-")).read_text()
        header = annotation[annotation.index("<adsHeader>") : annotation.index("</adsHeader>")]
        start = np.datetime64(header.partition("<startTime>")[2].partition("<")[0])
        vectors = "".join(
            f"<calibrationVector><azimuthTime>{start + np.timedelta64(k, 's')}</azimuthTime><line>{line}</line>"
            f"{values}</calibrationVector>"
            for k, line in enumerate(lines)
        )
        path.write_text(
            f"<calibration>{header}</adsHeader><calibrationInformation><absoluteCalibrationConstant>1.0"
            "</absoluteCalibrationConstant></calibrationInformation>"
            f'<calibrationVectorList count="{len(lines)}">{vectors}</calibrationVectorList></calibration>'
        )
