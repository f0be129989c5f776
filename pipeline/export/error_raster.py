"""`error.tif`: the CE90 of every position, on a coarse north-up grid that lies over the registered scene."""

import math
from pathlib import Path

import numpy as np
import rasterio
from affine import Affine

from sar2map.pipeline.export.grid import Grid, GridChoice
from sar2map.pipeline.export.placement import Placement
from sar2map.pipeline.nodes import mesh
from sar2map.pipeline.read.products import PIXELS_TAG
from sar2map.pipeline.registration import Registration

USUAL_CELL_PX = 16.0  # for a result that has no error map of its own


def write_error_raster(registration: Registration, path: Path) -> None:
    placement = Placement.of(registration)
    fine, cell_px = (
        GridChoice().grid(placement, None),
        registration.errors.cell_px if registration.errors else USUAL_CELL_PX,
    )
    width, height = (math.ceil(extent / cell_px) for extent in fine.size)
    grid = Grid(fine.crs, fine.affine @ Affine.scale(cell_px), (width, height))
    pixels = grid.to_source(placement)(mesh(np.arange(width) + 0.5, np.arange(height) + 0.5).reshape(-1, 2))
    touches = ((pixels > -cell_px) & (pixels < np.add(placement.size, cell_px))).all(axis=1)
    errors = np.where(touches, registration.ce90_at(np.clip(pixels, 0, placement.size)), np.nan)
    profile = {"crs": grid.crs.to_wkt(), "transform": grid.affine, "nodata": np.nan, "compress": "deflate"}
    with rasterio.MemoryFile() as memory:  # so that a full disk raises
        with memory.open(driver="GTiff", width=width, height=height, count=1, dtype="float32", **profile) as file:
            file.write(np.where(np.isfinite(errors), errors, np.nan).reshape(height, width).astype(np.float32), 1)
            file.descriptions, file.units = ("CE90",), ("m",)
            file.update_tags(**{PIXELS_TAG: "error"})
        path.write_bytes(memory.read())
