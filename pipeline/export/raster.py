"""Cloud Optimized GeoTIFFs: with their pixels untouched wherever GIS can place those, or else resampled once."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import rasterio
import rasterio.shutil
import tifffile
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from sar2map.pipeline.export.gcps import ControlPoints, quadratic_points
from sar2map.pipeline.export.grid import Grid, GridChoice, own_grid
from sar2map.pipeline.export.placement import Placement
from sar2map.pipeline.export.resample import TILE_PX, Resampler
from sar2map.pipeline.export.values import Values, common_type_name
from sar2map.pipeline.export.vrt import vrt_text
from sar2map.pipeline.read.files import quietly
from sar2map.pipeline.read.products import PIXELS_TAG
from sar2map.pipeline.read.raster import damaged, open_raster
from sar2map.solvers.compute import thread_count

CACHE_BYTES = 128 * 2**20  # holds a row of tiles of the widest scenes; GDAL's default grows with the machine
TRAILER_BYTES = 4  # follow each tile of a COG
CORRECTION_TAG = "SAR2MAP_CORRECTION"


def write_placed(source: Any, placement: Placement, values: Values, choice: GridChoice, path: Path) -> str:
    """Write the open dataset `source` where `placement` puts it. Returns "untouched" or "resampled"."""
    tags = {CORRECTION_TAG: placement.fingerprint}
    if position := None if choice else _untouched_position(source, placement):
        with _workspace(path):
            _write_cog(source, source, position, values, {**tags, PIXELS_TAG: "untouched"}, path)
        return "untouched"
    grid = choice.grid(placement, own_grid(source))
    write_resampled(
        Resampler(source, grid.to_source(placement), values, grid.to_source_densely(placement)),
        grid.size,
        grid,
        path,
        tags,
    )
    return "resampled"


def write_resampled(
    resampler: Resampler, size: tuple[int, int], grid: Grid | None, path: Path, tags: dict[str, str]
) -> None:
    """GDAL writes a COG only as a copy, so the tiles go to an uncompressed file first."""
    source, values = resampler.source, resampler.values
    dtype = common_type_name(source)
    layout = {"tiled": True, "blockxsize": TILE_PX, "blockysize": TILE_PX, "interleave": "band", "bigtiff": "yes"}
    with _workspace(path) as scratch:
        plain = scratch / "resampled.tif"
        with quietly():
            target = rasterio.open(
                plain, "w", "GTiff", *size, source.count, dtype=dtype, nodata=values.nodata, **layout
            )
        with target:
            resampler.write(target)
        check_whole(plain)
        with open_raster(plain) as pixels:
            _write_cog(pixels, source, grid, values, {**tags, PIXELS_TAG: "resampled"}, path)


def _untouched_position(source: Any, placement: Placement) -> Grid | ControlPoints | None:
    """Control points that need a spline are not offered: QGIS would fit a quadratic and show the scene misplaced."""
    if affine := placement.affine():
        return Grid(placement.crs, affine, placement.size)
    return None if placement.warped or own_grid(source) else quadratic_points(placement)


@contextmanager
def _workspace(path: Path) -> Iterator[Path]:
    settings = rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, GDAL_TIFF_INTERNAL_MASK=True, COG_TMP_COMPRESSION="NONE")
    with settings, tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        yield Path(scratch)


def _write_cog(
    pixels: Any,
    metadata: Any,
    position: Grid | ControlPoints | None,
    values: Values,
    tags: dict[str, str],
    path: Path,
) -> None:
    placed = vrt_text(pixels, metadata, position, tags)  # kept off the disk, as it may hold a signed address
    overviews = "nearest" if "classes" in values.laws else "rms" if set(values.laws) == {"amplitude"} else "average"
    try:
        # Speckle hardly compresses, so the quickest level is as good as any.
        rasterio.shutil.copy(
            placed, path, driver="COG", compress="deflate", level=1, bigtiff="if_safer",
            overviews="ignore_existing", overview_resampling=overviews, num_threads=thread_count(),
        )  # fmt: skip
    except RasterioError, CPLE_BaseError:
        if pixels is metadata:
            _check_readable(pixels.name)
        raise
    check_whole(path, TRAILER_BYTES)


def check_whole(path: Path, trailer_bytes: int = 0) -> None:
    """A write that fails while GDAL closes a file raises nothing, so look for every tile."""
    room = path.stat().st_size - trailer_bytes
    try:
        with tifffile.TiffFile(path) as file:
            tiles = [tile for page in file.pages for tile in zip(page.dataoffsets, page.databytecounts, strict=True)]
    except ValueError:
        tiles = []
    if not (tiles and all(count and 0 < offset <= room - count for offset, count in tiles)):
        raise OSError("the raster was cut short")


def _check_readable(name: str) -> None:
    """Tells a truncated input from a full disk, which GDAL reports alike."""
    with open_raster(name) as source:
        try:
            for band in source.indexes:
                for _, window in source.block_windows(band):
                    source.read(band, window=window)
        except RasterioError as error:
            raise damaged(source, error) from None
