"""What a result over terrain adds: the mask of layover and shadow, and the heights that it cannot do without."""

from pathlib import Path

import numpy as np
import rasterio
import shapely
from affine import Affine
from rasterio.errors import RasterioError
from rasterio.features import geometry_mask
from rasterio.windows import Window

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.grid import Grid
from sar2map.pipeline.export.placement import Placement, tiles
from sar2map.pipeline.export.raster import check_whole
from sar2map.pipeline.nodes import at_pixels
from sar2map.pipeline.read.files import quietly
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.products import PIXELS_TAG
from sar2map.pipeline.read.raster import open_raster, opened_if_raster
from sar2map.pipeline.read.viewport import lattice
from sar2map.pipeline.terrain.heights import Heights
from sar2map.pipeline.terrain.sight import LAYOVER, NO_HEIGHT, SHADOW, Swath, flag_step_px
from sar2map.solvers.compute import Array, parallel_map, thread_count

OUTSIDE = 255
TILE_PX = 1024  # each is drawn with all the slopes around it that can matter, so smaller ones waste time
LAYOUT = {"driver": "GTiff", "tiled": True, "bigtiff": "if_safer"}
FOR_GIS = LAYOUT | {"compress": "deflate", "zlevel": 1}
QUICKEST = LAYOUT | {"compress": "zstd", "zstd_level": 1, "predictor": 2}  # twice as quick on heights, and no larger


def write_mask(placement: Placement, grid: Grid, path: Path) -> None:
    terrain = placement.terrain
    assert terrain
    footprint = shapely.make_valid(shapely.Polygon(grid.outline_of(placement)), method="structure").simplify(0.5)
    to_levels = grid.to_pixels_of(terrain.sensor.level.to_pixels, placement)

    def draw(box: Box, inside: Array) -> Array:
        levels = to_levels(lattice(box))
        swath = Swath.over(terrain, levels, flag_step_px(terrain, float(np.ptp(levels, axis=0).max()) / TILE_PX / 2))
        flags = swath.flags_at(at_pixels(lambda pixels: swath.to_cells(to_levels(pixels)), box))
        return np.where(inside, flags, np.uint8(OUTSIDE))

    profile = {"crs": grid.crs.to_wkt(), "transform": grid.affine, "nodata": OUTSIDE, "num_threads": thread_count()}
    boxes = [box for box in tiles(grid.size, TILE_PX) if footprint.intersects(shapely.box(*box))]
    with rasterio.open(
        path, "w", width=grid.size[0], height=grid.size[1], count=1, dtype="uint8", **profile, **FOR_GIS
    ) as file:
        file.descriptions = (f"Sum of {LAYOVER} for layover, {SHADOW} for shadow and {NO_HEIGHT} for no height",)
        file.update_tags(**{PIXELS_TAG: "mask"})
        for start in range(0, len(boxes), batch := 4 * thread_count()):
            some = [(box, _inside(footprint, box)) for box in boxes[start : start + batch]]
            for (box, _), flags in zip(some, parallel_map(lambda each: draw(*each), some), strict=True):
                file.write(flags, 1, window=Window.from_slices(box[1::2], box[::2]))
    check_whole(path)


def _inside(footprint: shapely.Geometry, box: Box) -> Array:
    part = shapely.clip_by_rect(footprint, box[0] - 1, box[1] - 1, box[2] + 1, box[3] + 1)
    if part.contains(shapely.box(*box)):
        return np.array(True)
    with quietly():
        return geometry_mask([part], (box[3] - box[1], box[2] - box[0]), Affine.translation(*box[:2]), invert=True)


def write_heights(heights: Heights, path: Path) -> None:
    """Any doubts are a second image in the file, since the bands of one share their type."""
    (rows, columns), grid = heights.posts.shape, heights.grid
    profile = {"width": columns, "height": rows, "count": 1, "crs": grid.crs.to_wkt(), "transform": grid.affine}
    images = {"Metres above the ellipsoid": heights.posts, "Doubt of a filled gap, as a code": heights.doubts}
    for name, image in images.items():
        if image is None:
            break
        is_second = image is heights.doubts
        with rasterio.open(path, "w", dtype=image.dtype, append_subdataset=is_second, **profile, **QUICKEST) as file:
            file.descriptions = (name,)
            file.update_tags(**{PIXELS_TAG: "heights"})
            for top in range(0, rows, TILE_PX):
                file.write(part := image[None, top : top + TILE_PX], window=Window(0, top, columns, part.shape[1]))
    check_whole(path)


def read_heights(path: Path, grid: Georeferencing, fingerprint: str) -> Heights:
    remedy = "keep it beside result.json, or register the scene again."
    if not path.is_file():
        raise InputError(f"{path} is missing, and holds the heights of this result: {remedy}")
    try:
        with open_raster(path) as file, opened_if_raster(f"GTIFF_DIR:2:{path}") as doubts:
            heights = Heights(grid, file.read(1), doubts and doubts.read(1))
    except RasterioError:
        heights = None
    if not (heights and heights.fingerprint == fingerprint and np.isfinite(heights.range_m).all()):
        raise InputError(f"{path} is damaged, or is not the one that was written with this result: {remedy}")
    return heights
