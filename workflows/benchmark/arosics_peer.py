"""Time AROSICS on pairs of dates, in its own environment. The arguments: RUNS SCENE REFERENCE [SCENE REFERENCE...]

For each pair it prints the seconds of each run, and the matrix of the affine through the tie points that it keeps.
"""

import contextlib
import json
import sys
import time
from typing import Any

import numpy as np
import rasterio
from arosics import COREG_LOCAL
from geoarray import GeoArray

NODATA, SPACING_PX, WINDOW_PX, REACH_PX = -9999.0, 64, 128, 30


def register(scene: str, reference: str) -> Any:
    """From the scene's pixels to the reference's. AROSICS gets decibels, on grids in metres."""
    with rasterio.open(scene) as own, rasterio.open(reference) as other:
        offset = np.array(~other.transform * (own.transform.c, own.transform.f))
        images = [each.read(1) for each in (other, own)]
    images = [each if (each < 0).mean() > 0.05 else np.log(each + 0.1 * np.median(each)) for each in images]
    wkt = rasterio.CRS.from_epsg(32631).to_wkt()
    grids = [(5e5 + 10 * column, 10, 0, 58e5 - 10 * row, 0, -10) for column, row in ((0, 0), offset)]
    with contextlib.redirect_stdout(None):
        table = COREG_LOCAL(
            *(GeoArray(image, grid, wkt) for image, grid in zip(images, grids, strict=True)),
            SPACING_PX, window_size=(WINDOW_PX, WINDOW_PX), max_shift=REACH_PX, min_reliability=30,
            nodata=(NODATA, NODATA), calc_corners=False, CPUs=1, q=True, progress=False,
        ).CoRegPoints_table  # fmt: skip
    kept = table[(table.ABS_SHIFT != NODATA) & (table.OUTLIER == False)]  # noqa: E712
    pixels = kept[["X_IM", "Y_IM"]].to_numpy(float)
    targets = pixels + offset + kept[["X_SHIFT_M", "Y_SHIFT_M"]].to_numpy(float) / [10, -10]
    return np.linalg.lstsq(np.column_stack([pixels, np.ones(len(pixels))]), targets)[0].T.tolist()


if __name__ == "__main__":
    runs, *names = sys.argv[1:]
    found = []
    for pair in zip(names[::2], names[1::2], strict=True):
        times = []
        for _ in range(int(runs)):
            wall_s, cpu_s = time.perf_counter(), time.process_time()
            matrix = register(*pair)
            times.append((time.perf_counter() - wall_s, time.process_time() - cpu_s))
        found.append((times, matrix))
    print(json.dumps(found))
