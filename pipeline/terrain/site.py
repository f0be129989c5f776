"""The heights under one scene: which part of the DEM to read, and how much of the scene it covers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sar2map.pipeline.boxes import cell_centres
from sar2map.pipeline.credentials import public
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read.georeferencing import Box, Georeferencing
from sar2map.pipeline.read.viewport import lattice
from sar2map.pipeline.terrain.cover import Cover
from sar2map.pipeline.terrain.dem import MISSES, MOST_POSTS, Dem
from sar2map.pipeline.terrain.geometry import Geometry
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.heights import Heights, sample
from sar2map.pipeline.terrain.look import Look

FARTHEST_M = 10_000.0  # that height displaces a point
STEEPEST_LEAN = 3.0  # that is searched for
SCOUT_POSTS = 2**18  # of a first read, which finds how high the ground is
UNSCOUTED = 0.1  # summits and gorges may reach this share of the range of heights beyond what that read saw
ESTIMATE_POSTS = 2**24  # that a look is estimated on
SURFACE_CELLS = 128  # each way, on which the smooth surface of the GCPs is evaluated


@dataclass(frozen=True, eq=False)
class Site:
    dem: Dem
    geometry: Geometry
    data: Cover  # where the scene has any
    reach_px: float  # how far from its georeferencing it is sought

    def terrain(self, look: Look | None = None) -> Terrain:
        """By the scene's exact model, or by a look; with the heights of all the ground that it may show."""
        low, high = self._scouted.range_m
        range_m = low - UNSCOUTED * (high - low), high + UNSCOUTED * (high - low)
        sensor = self.geometry.sensor(range_m, look)
        levels = sensor.levels_between(self._around(0.0), range_m)
        return Terrain.of(sensor, self._read(sensor.level, (*levels.min(axis=0), *levels.max(axis=0)), MOST_POSTS))

    def for_any_look(self) -> Terrain:
        """Its level pixels are the scene's own, and its heights count from the surface of any GCPs."""
        geometry, (low, high) = self.geometry, self._scouted.range_m
        reach_m = min(STEEPEST_LEAN * (max(high, 0) - min(low, 0)), FARTHEST_M)
        heights = self._read(geometry.own, self._around(reach_m), ESTIMATE_POSTS)
        terrain = geometry.terrain(Look(np.ones(2), 0.0), heights)
        if geometry.control is None:
            return terrain
        shape, cell = heights.posts.shape, max(heights.posts.shape) / SURFACE_CELLS
        xy = terrain.to_dem.forward(heights.grid.to_map(cell_centres((SURFACE_CELLS, SURFACE_CELLS), cell)))
        surface = sample(geometry.control.surface_m(xy).reshape(SURFACE_CELLS, -1), cell_centres(shape, 1 / cell))
        posts = heights.posts - surface.reshape(shape).astype(np.float32)
        return Terrain.of(terrain.sensor, replace(heights, posts=posts))

    def cover(self, terrain: Terrain, is_level: bool = False) -> Cover:
        """The part of the scene that has both data and heights."""
        centres = self.data.centres
        is_known = terrain.is_known(centres if is_level else terrain.levels_of(centres))
        if not is_known.any():
            raise InputError(MISSES)
        return self.data.keeping(is_known)

    def described(self, heights: Heights, cover: Cover) -> dict[str, Any]:
        own = self.geometry.own
        tiles = self.dem.under(own.crs, own.to_map(lattice(self._around(FARTHEST_M))))
        datum, basis = self.dem.datum(tiles[0])
        return {
            "dem": [public(tile.file) for tile in tiles if tile.file],
            "heights_above": datum,
            "heights_above_basis": basis,
            "post_m": round(heights.post_m, 3),
            "dem_cover": round(float(cover.valid.sum() / self.data.valid.sum()), 3),
            "has_rpcs": self.geometry.has_rpcs,
        }

    @cached_property
    def _scouted(self) -> Heights:
        return self._read(self.geometry.own, self._around(FARTHEST_M), SCOUT_POSTS)

    def _around(self, margin_m: float) -> Box:
        (width, height), margin_px = self.geometry.size, self.reach_px + margin_m / self.geometry.pixel_m
        return -margin_px, -margin_px, width + margin_px, height + margin_px

    def _read(self, level: Georeferencing, box: Box, most: int) -> Heights:
        fallback = self.geometry.control.surface_m if self.geometry.control else None
        return self.dem.read(level.crs, level.to_map(lattice(box)), self.geometry.pixel_m / 2, most, fallback)
