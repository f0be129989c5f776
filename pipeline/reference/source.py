"""A reference raster as one layer of the map. Its lines are traced where they are needed, at the scene's scale."""

import copy
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.nodes import span
from sar2map.pipeline.read.condition import BadFilter
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.layers import EVERYWHERE, Source
from sar2map.pipeline.read.linework import clip
from sar2map.pipeline.read.paths import Bounds, Paths
from sar2map.pipeline.read.scene import open_scene
from sar2map.pipeline.read.viewport import lattice
from sar2map.pipeline.reference.lines import NO_LINES, class_lines, image_lines, is_mask
from sar2map.solvers.compute import Array, parallel_map

TILE_PX, RIM_PX = 768, 16  # are traced at a time, in multilooked pixels; the filters see this far across the sides
MOST_TILES = 128  # are kept
OUTLINE_PX = 1024  # lines that serve only to tell where there is any map are traced on so many pixels each way
TOLERANCE_PX = 0.4  # of the pixels on which lines are traced, which is how straight those come out


class Reference(Source):
    """It has one feature, the raster itself, with the id 0."""

    count = 1

    def __init__(self, given: Any, file: str | None, name: str, where: str | None) -> None:
        super().__init__(file, name, None)
        if where:
            raise BadFilter(f"--where selects features, and {self} is a raster: leave it out.")
        with open_scene(given, again=True) as self.image, self.image.raster.borrow() as dataset:
            self.holds_classes, transform = is_mask(dataset), dataset.transform
        own, self.size = self.image.georeferencing, (self.image.width, self.image.height)
        if not own and (transform.is_identity or transform.is_degenerate):
            raise InputError(f"The reference {file or name} has no georeferencing: give the scene first, then the map.")
        self.crs, self.georeferencing = own and own.crs, own or Georeferencing.from_affine(transform, "EPSG:3857")
        xy = self.georeferencing.to_map(lattice((0, 0, *self.size)))
        self.bounds = (*xy.min(axis=0).tolist(), *xy.max(axis=0).tolist())
        self._traced: Callable[[tuple[int, int, int]], tuple[Array, Array]] = lru_cache(MOST_TILES)(self._trace)
        if self.image.flaw and not (self.holds_classes and len(self.paths(self.bounds).ids)):  # a mask may be sparse
            raise InputError(f"The reference {file or name} cannot serve as a map. {self.image.flaw}")

    @property
    def pixel_m(self) -> float:
        """0 if its CRS was not known."""
        jacobian = self.georeferencing.jacobian_m(np.divide(self.size, 2))
        return math.sqrt(abs(np.linalg.det(jacobian))) if self.crs else 0.0

    def blank(self) -> Reference:
        """The same layer with no lines."""
        blank = copy.copy(self)
        blank._traced = lambda _: NO_LINES
        return blank

    def paths(self, within: Bounds) -> Paths:
        box = self._box(within)
        return self._paths(box, math.ceil(math.sqrt((box[2] - box[0]) * (box[3] - box[1])) / OUTLINE_PX))

    def paths_to(self, within: Bounds, tolerance: Array) -> Paths:
        middle = np.divide(self.size, 2)
        steps = self.georeferencing.to_map(middle + np.eye(2)) - self.georeferencing.to_map(middle)
        return self._paths(
            self._box(within), round(math.sqrt(tolerance.prod() / abs(np.linalg.det(steps))) / TOLERANCE_PX)
        )

    def first(self, count: int | None) -> Paths:
        """Its outline."""
        xy = self.georeferencing.to_map(np.array([[0, 0], [1, 0], [1, 1], [0, 1], [0, 0]]) * self.size)
        return Paths(xy, np.array([0, len(xy)]), np.zeros(1, np.int64), np.ones(1, bool))

    def frame(self, within: Bounds = EVERYWHERE) -> Any:
        import geopandas

        return geopandas.GeoDataFrame(geometry=[], crs=self.crs)

    def _box(self, within: Bounds) -> Box:
        near = np.clip(within, np.tile(self.bounds[:2], 2), np.tile(self.bounds[2:], 2))
        box = span(self.georeferencing.to_pixels(lattice(tuple(near)))) or (0, 0, 0, 0)
        left, top, right, bottom = np.clip(box, 0, self.size * 2).tolist()
        return left, top, right, bottom

    def _paths(self, box: Box, looks: int) -> Paths:
        looks = max(looks, 1)
        side = TILE_PX * looks
        rows, columns = range(box[1] // side, -(-box[3] // side)), range(box[0] // side, -(-box[2] // side))
        found = parallel_map(self._traced, [(column * side, row * side, looks) for row in rows for column in columns])
        segments, areal = map(np.concatenate, zip(NO_LINES, *found, strict=True))
        return Paths(segments.reshape(-1, 2), 2 * np.arange(len(areal) + 1), np.zeros(len(areal), np.int64), areal)

    def _trace(self, tile: tuple[int, int, int]) -> tuple[Array, Array]:
        left, top, looks = tile
        inner = left, top, left + TILE_PX * looks, top + TILE_PX * looks
        left, top, right, bottom = np.clip(inner + RIM_PX * looks * np.array([-1, -1, 1, 1]), 0, self.size * 2).tolist()
        segments, areal = (class_lines if self.holds_classes else image_lines)(
            self.image, (left, top, right, bottom), looks
        )
        segments, kept = clip(segments, inner)
        return self.georeferencing.to_map(segments), areal[kept]
