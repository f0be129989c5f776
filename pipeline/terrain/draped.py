"""A map as the radar sees it: bent by the heights, without what is hidden, and with the relief's own lines."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sar2map.pipeline.boxes import cell_centres, moved_box
from sar2map.pipeline.locate.candidates import SIMPLIFY_PX
from sar2map.pipeline.nodes import span
from sar2map.pipeline.read import georeferencing as flat
from sar2map.pipeline.read import linework
from sar2map.pipeline.read.maps import MapLines, Maps
from sar2map.pipeline.terrain.cover import Cover
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.shading import ridge_lines, shading
from sar2map.pipeline.terrain.sight import flag_step_px, flags_of
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.segments import midpoints, subdivide

RIDGES = "relief of the DEM"  # the name of their layer
TILE_PX = 256  # of the shading that is drawn at a time, in multilooked pixels
RIM_PX = 8  # drawn around each tile, so that the filters see across its sides
POST_PX = 2.0  # it is drawn in pixels of which a post spans at most this many
FACING = 0.25  # a slope this steep towards the radar makes a line,
RIDGE_POSTS = 8.0  # and where all slopes do, such lines lie about this many posts apart


@dataclass(frozen=True, eq=False)
class Ridges:
    """The relief's lines, as one more layer."""

    terrain: Terrain
    cover: Cover
    is_corrected: bool = False  # whether the scene shows them at their level pixels
    _tiles: dict[tuple[int, int, int], tuple[Array, Array]] = field(default_factory=dict)

    @cached_property
    def least_looks(self) -> int:
        """At which they can be drawn and matched."""
        return math.ceil(2 * flag_step_px(self.terrain, 0.0) / POST_PX)

    def lines(self, box: flat.Box, looks: int, layer: int) -> MapLines:
        looks = max(looks, self.least_looks)
        side, (left, top, right, bottom) = TILE_PX * looks, self.cover.within(box)
        rows, columns = range(top // side, -(-bottom // side)), range(left // side, -(-right // side))
        found = parallel_map(self._traced, [(column * side, row * side, looks) for row in rows for column in columns])
        segments, are_edges = map(np.concatenate, zip((np.empty((0, 2, 2)), np.empty(0, bool)), *found, strict=True))
        segments, kept = linework.clip(segments, box)
        return MapLines(segments, np.tile([layer, 0], (len(kept), 1)), are_edges[kept])

    def _traced(self, tile: tuple[int, int, int]) -> tuple[Array, Array]:
        if tile not in self._tiles:
            left, top, looks = tile
            box, rim = (left, top, left + TILE_PX * looks, top + TILE_PX * looks), RIM_PX * looks
            picture = shading(self.terrain, moved_box(box, Transform(), rim), looks, self.is_corrected)
            segments, are_edges = ridge_lines(picture)
            inside, kept = linework.clip(segments * looks + box[:2] - rim, box)
            self._tiles[tile] = inside, are_edges[kept]
        return self._tiles[tile]

    def density(self, centres: Array, cell_px: float) -> Array:
        """Roughly, from the slopes at a few places in each cell."""
        sensor, heights = self.terrain.sensor, self.terrain.heights
        spots = (centres[:, None] + cell_centres((2, 2), cell_px / 2) - cell_px / 2).reshape(-1, 2)
        places = self.terrain.places(sensor.to_level(spots, sensor.height_m))
        rises = [heights.at(places + step / 2) - heights.at(places - step / 2) for step in np.eye(2)]
        is_steep = (np.hypot(*rises) > FACING * heights.post_m) & self.cover.at(spots)
        return is_steep.reshape(-1, 4).mean(axis=1) * cell_px**2 / (RIDGE_POSTS * 2 * flag_step_px(self.terrain, 1.0))


class DrapedMaps(Maps):
    """It takes a `Terrain` as a georeferencing. The ridges' layer comes after those in `layers`."""

    def __init__(self, maps: Maps, ridges: Ridges | None = None) -> None:
        vars(self).update(vars(maps))
        self.ridges = ridges

    def lines(self, georeferencing: flat.Georeferencing, box: flat.Box, tolerance_px: float = SIMPLIFY_PX) -> MapLines:
        looks = max(round(tolerance_px / SIMPLIFY_PX), 1)
        if isinstance(georeferencing, Terrain):
            levels = super().lines(*_level(georeferencing, box), tolerance_px / 2)
            lines = _draped(georeferencing, levels, box, tolerance_px)
        else:
            lines = super().lines(georeferencing, box, tolerance_px)
        if not self.ridges:
            return lines
        parts = vars(lines).values(), vars(self.ridges.lines(box, looks, len(self.layers))).values()
        return MapLines(*map(np.concatenate, zip(*parts, strict=True)))

    def density(self, georeferencing: flat.Georeferencing, box: flat.Box, cell_px: float) -> Array:
        shape = math.ceil((box[3] - box[1]) / cell_px), math.ceil((box[2] - box[0]) / cell_px)
        if isinstance(georeferencing, Terrain):
            level, reach = _level(georeferencing, box)
            lengths = super().density(level, reach, cell_px / 2)
            levels = cell_centres(lengths.shape, cell_px / 2)[lengths.ravel() > 0] + reach[:2]
            edges = [box[k] + cell_px * np.arange(shape[1 - k] + 1) for k in (1, 0)]
            total = np.histogramdd(georeferencing.pixels_of(levels)[:, ::-1], edges, weights=lengths[lengths > 0])[0]
        else:
            total = super().density(georeferencing, box, cell_px)
        if self.ridges:
            total += self.ridges.density(cell_centres(shape, cell_px) + box[:2], cell_px).reshape(shape)
        return total

    def overlaps(self, georeferencing: flat.Georeferencing, box: flat.Box) -> bool:
        """With no vector layer, the DEM is the map."""
        return not self.layers or super().overlaps(*_level(georeferencing, box))

    def features(self, georeferencing: flat.Georeferencing, box: flat.Box) -> list[Any]:
        return super().features(*_level(georeferencing, box))


def _level(georeferencing: flat.Georeferencing, box: flat.Box) -> tuple[flat.Georeferencing, flat.Box]:
    """The flat georeferencing under a terrain, and the box in it that holds all that this box can show."""
    if not isinstance(georeferencing, Terrain):
        return georeferencing, box
    return georeferencing.sensor.level, span(georeferencing.levels_under(box), 2) or box


def _draped(terrain: Terrain, lines: MapLines, box: flat.Box, tolerance_px: float) -> MapLines:
    """Cut short enough to follow the relief, projected, and simplified again."""
    step_px = flag_step_px(terrain, tolerance_px / SIMPLIFY_PX)
    levels, parents = subdivide(lines.segments, 1.5 * step_px)
    pieces, kept = linework.clip(terrain.pixels_of(levels.reshape(-1, 2)).reshape(-1, 2, 2), box)
    is_seen = flags_of(terrain, midpoints(levels[kept]), step_px) == 0
    parents = parents[kept][is_seen]
    paths = np.cumsum(np.diff(lines.features, axis=0, prepend=-1).any(axis=1))
    segments, firsts = linework.simplify(pieces[is_seen], paths[parents], tolerance_px)
    return MapLines(segments, lines.features[parents[firsts]], lines.areal[parents[firsts]])
