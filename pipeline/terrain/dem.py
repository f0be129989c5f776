"""A DEM of any CRS and spacing, in any number of tiles, read by window."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS
from rasterio.enums import Resampling
from rasterio.warp import reproject
from rasterio.windows import Window

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.nodes import at_pixels, span
from sar2map.pipeline.options import DATUMS
from sar2map.pipeline.read.crs import full_turn, operation, to_degrees
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.scene import multilook
from sar2map.pipeline.read.viewport import lattice
from sar2map.pipeline.terrain.gaps import fill_gaps
from sar2map.pipeline.terrain.geoid import undulation_m
from sar2map.pipeline.terrain.heights import DOUBT_CODES, Heights, spacing_m
from sar2map.pipeline.terrain.tiles import Tile, find_tiles
from sar2map.solvers.compute import Array

LAND_M = (-500.0, 9000.0)  # from the Dead Sea to Everest; anything else is a void
STEEPEST = 1.5  # no landscape has a greater median slope, but an image or heights in centimetres do
MOST_TOO_HIGH = 0.01  # of the values: more are not stray spikes
MOST_POSTS = 2**27  # half a gigabyte, which holds a Sentinel-1 frame at one second of arc
STRIP_POSTS = 2**20  # read at a time, which bounds the memory
MOST_SAMPLES = 4  # each way, that are averaged into one post of a thinned DEM
STEPS_PER_M = 64  # heights are rounded to this, so that they compress
GUESS_SHARE = 1 / 25

MISSES = "The DEM has no heights under the scene: give one of the same place, and check its CRS."

Surface = Callable[[Array], Array]  # from coordinates in the scene's CRS to heights above the ellipsoid


class Dem:
    def __init__(self, given: Any, datum: str | None = None) -> None:
        self.tiles, self._datum = find_tiles(given), datum

    @property
    def files(self) -> list[str]:
        return [tile.file for tile in self.tiles if tile.file]

    def datum(self, tile: Tile) -> tuple[str, str]:
        """What a tile's heights are above, and how that is known. The global DEMs state nothing, and use the geoid."""
        if self._datum:
            return self._datum, "given"
        if len(tile.crs.axis_info) > 2:
            return DATUMS["ellipsoid" in tile.crs.axis_info[2].name.lower()], "stated by its CRS"
        return "geoid", "assumed"

    def under(self, crs: CRS, xy: Array) -> list[Tile]:
        """The tiles that touch the bounds of some points, finest first."""
        touching = [tile for tile in self.tiles if _window(tile, _places(tile.grid, crs, xy))]
        return sorted(touching, key=lambda tile: float(f"{tile.post_m:.1g}"))

    def read(
        self, crs: CRS, xy: Array, finest_m: float, most: int = MOST_POSTS, fallback: Surface | None = None
    ) -> Heights:
        """Around some points, on the grid of the finest tile, thinned if that is finer than needed or afforded."""
        tiles = self.under(crs, xy)
        box = span(_places(tiles[0].grid, crs, xy), 2) if tiles else None
        if box is None:
            raise InputError(MISSES)
        width, height = box[2] - box[0], box[3] - box[1]
        thinning = max(int(finest_m / tiles[0].post_m), math.ceil(math.sqrt(width * height / most)), 1)
        affine = tiles[0].affine @ Affine.translation(*box[:2]) @ Affine.scale(thinning)
        grid = Georeferencing.from_affine(affine, tiles[0].crs)
        posts = np.full((height // thinning + 2, width // thinning + 2), np.nan, np.float32)
        rows = max(STRIP_POSTS // posts.shape[1], 1)
        strips = [(0, top, posts.shape[1], min(top + rows, len(posts))) for top in range(0, len(posts), rows)]
        counts = np.zeros(2, int)
        for tile in tiles:
            for strip in strips:
                counts += _paste(tile, self.datum(tile)[0], grid, strip, posts[strip[1] : strip[3]])
        post_m = spacing_m(grid, posts.shape[::-1])
        _check_heights(posts, post_m, counts[0], counts[1], tiles[0])

        def above_sea(places: Array) -> Array:
            assert fallback
            xy = operation(crs, grid.crs, grid.matrix[:, 2]).backward(grid.to_map(places))
            return fallback(xy) - _geoid(grid, places)

        doubts = fill_gaps(posts, post_m, fallback and above_sea)
        steps_per_m = _steps_per_m(post_m)
        for strip in strips:
            part = np.s_[strip[1] : strip[3]]
            per_m = STEPS_PER_M if doubts is None else steps_per_m[doubts[part]]
            posts[part] = np.rint((posts[part] + _geoid_over(grid, strip)) * per_m) / per_m
        return Heights(grid, posts, doubts)


def _steps_per_m(post_m: float) -> Array:
    """By the code of a doubt. A guess is rounded to a small share of its doubt, and of the spacing: no slope shows."""
    step_m = GUESS_SHARE * np.minimum(np.arange(256) ** 2 / DOUBT_CODES, post_m)
    return np.exp2(-np.floor(np.log2(np.maximum(step_m, 1 / STEPS_PER_M)))).astype(np.float32)


def _places(grid: Georeferencing, crs: CRS, xy: Array) -> Array:
    """In degrees, all on one side of the antimeridian: that which is nearer to the grid's first column."""
    there = operation(grid.crs, crs, xy[len(xy) // 2]).backward(xy)
    there = there[np.isfinite(there).all(axis=1)]
    if (turn := full_turn(grid.crs)) and len(there):
        there[:, 0] = np.unwrap(there[:, 0], period=turn)
        ahead = np.ceil((grid.matrix[0, 2] - there[:, 0].max()) / turn)  # so that they do not all lie before it
        there[:, 0] += turn * ahead
    return (there - grid.matrix[:, 2]) @ np.linalg.inv(grid.matrix[:, :2]).T


def _window(tile: Tile, places: Array, margin: float = 0.0) -> Box | None:
    if (box := span(places, margin)) is None:
        return None
    left, top, right, bottom = np.clip(box, 0, tile.size * 2).tolist()
    return (left, top, right, bottom) if left < right and top < bottom else None


def _paste(tile: Tile, datum: str, grid: Georeferencing, strip: Box, posts: Array) -> tuple[int, int]:
    """Fill what is missing of a strip, with heights above the sea. Counts the values read, and those too high."""
    own, outline = tile.grid, lattice(strip)
    places = _places(own, grid.crs, grid.to_map(outline))
    if len(places) < len(outline):
        return 0, 0
    thinning = max(
        int(math.sqrt(abs(np.linalg.det(np.linalg.lstsq(outline - outline[0], places - places[0])[0]))) + 1e-6), 1
    )
    offsets = places - outline
    is_aligned = np.abs(offsets - offsets[0].round()).max() < 1e-3
    if (box := _window(tile, places.round(3), 0 if is_aligned else 2 * thinning)) is None:
        return 0, 0
    shape = max((box[3] - box[1]) // thinning, 1), max((box[2] - box[0]) // thinning, 1)
    width, height = min(shape[1] * thinning, box[2] - box[0]), min(shape[0] * thinning, box[3] - box[1])
    samples = min(thinning, MOST_SAMPLES - thinning % 2)  # so that they lie evenly about the middle
    values = tile.read(Window(*box[:2], width, height), (shape[0] * samples, shape[1] * samples))
    high = values[values > LAND_M[1]]
    counts = int(np.isfinite(values).sum()), int((high < high.max(initial=0)).sum())  # the highest may mark voids
    values[(values < LAND_M[0]) | (values > LAND_M[1])] = np.nan
    values = multilook(values, samples)
    found = np.full(posts.shape, np.nan, np.float32)
    if is_aligned:
        left, top = (box[:2] - offsets[0].round() - strip[:2]).astype(int)
        part = found[max(top, 0) : top + height, max(left, 0) : left + width]
        part[:] = values[max(-top, 0) :, max(-left, 0) :][: part.shape[0], : part.shape[1]]
    else:
        target = Affine(*grid.matrix.ravel()) @ Affine.translation(*strip[:2])
        if own.crs == grid.crs:  # in degrees the two may be a whole turn apart
            target = Affine.translation(*(own.to_map(places[0]) - grid.to_map(outline[0]))) @ target
        source = tile.affine @ Affine.translation(*box[:2]) @ Affine.scale(width / shape[1], height / shape[0])
        reproject(
            values, found, src_transform=source, src_crs=own.crs.to_wkt(), src_nodata=np.nan, dst_transform=target,
            dst_crs=grid.crs.to_wkt(), dst_nodata=np.nan, resampling=Resampling.bilinear,
        )  # fmt: skip
    np.copyto(posts, found - _geoid_over(grid, strip) if datum == "ellipsoid" else found, where=np.isnan(posts))
    return counts


def _geoid(grid: Georeferencing, places: Array) -> Array:
    return undulation_m(to_degrees(grid.crs, grid.to_map(places)))


def _geoid_over(grid: Georeferencing, box: Box) -> Array:
    """In hectometres between the nodes, so that they need hold it only to a metre, which is the model's own error."""
    return 100 * at_pixels(lambda places: _geoid(grid, places) / 100, box)[..., 0].astype(np.float32)


def _check_heights(posts: Array, post_m: float, count: int, too_high: int, tile: Tile) -> None:
    rows = posts[:: len(posts) // 256 + 1]
    slopes = np.abs(np.diff(rows, axis=1)) / post_m
    slopes = slopes[np.isfinite(slopes)]
    is_land = too_high <= MOST_TOO_HIGH * count
    if not is_land or (len(slopes) and np.median(slopes) > STEEPEST):
        fault = "are steeper than any landscape" if is_land else f"go far over {LAND_M[1]:g}"
        raise InputError(
            f"The DEM {tile} cannot be heights in metres, since its values {fault}: give a DEM, or set its scale."
        )
    if np.isnan(posts).all():
        raise InputError(MISSES)
