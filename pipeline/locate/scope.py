"""What is searched, and in which order: the likely first, then ever wider."""

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sar2map.pipeline.boxes import Box, corners, moved_box, side
from sar2map.pipeline.clicks.points import Clicks
from sar2map.pipeline.clicks.starts import starts_near
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.options import Options
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.transform import Transform
from sar2map.solvers.vote import Search

log = logging.getLogger(__name__)

# Each has a margin on its round figure.
SHIFTED = Search(shift=120.0, turn_deg=0.0)  # most scenes are only shifted, which is quick to find
TURNED = Search(shift=120.0, turn_deg=10.5, scale=0.055)
NEAR = Search(shift=24.0, turn_deg=0.0, by_kind=True)  # a faint pose stands out here that a wider search would drown
FAINT = replace(SHIFTED, by_kind=True)
FAR = Search(shift=630.0, turn_deg=31.0, scale=0.055)
ANYWHERE = Search(scale=0.115, mirror=True)  # a stated pixel size is good to 10 %
WIDEST_SEARCH = 24  # sides of the view; the vote's time grows with the square of this
WIDEST_MAP = 128  # the same with no georeferencing, when the map is searched a tile at a time
MAP_SHARES = (1 / 6, 2.0)  # with no pixel size, the view is taken to span between these shares of the map's side


@dataclass(frozen=True, eq=False)
class Scope:
    size: tuple[int, int]
    georeferencing: Georeferencing | None  # the scene's own, unless it has none or is to be ignored
    searches: tuple[Search, ...]
    spacing_m: tuple[float, float] | None  # from column to column and from row to row, if it is known
    clicks: Clicks | None = None

    @classmethod
    def of(cls, scene: Scene, maps: Maps, options: Options, clicks: Clicks | None = None) -> Scope:
        """Raises if no search could succeed."""
        size, own = (scene.width, scene.height), scene.georeferencing
        if own is None or options.ignore_georeferencing:
            if options.models == ("shift",):
                raise InputError("A shift cannot place a scene that has no georeferencing: choose another --model.")
            if clicks and len(clicks.pixels) < 2:
                raise InputError(
                    "One control point cannot start a scene that has no georeferencing: give two or three."
                )
            return cls(size, None, (ANYWHERE,), options.spacing_m or (spacing_m(own, size) if own else None), clicks)
        if options.spacing_m:
            log.warning("The scene is georeferenced, so --pixel-size is not used without --ignore-georeferencing")
        spacing = spacing_m(own, size)
        radius_px = options.search_radius_m / min(spacing) if options.search_radius_m else FAR.shift
        narrower = [replace(search, shift=min(search.shift, radius_px)) for search in (SHIFTED, TURNED, NEAR, FAINT)]
        scope = cls(size, own, tuple(dict.fromkeys([*narrower, replace(FAR, shift=radius_px)])), spacing, clicks)
        limit_px = max(WIDEST_SEARCH // 2 * max(size), FAR.shift)
        if radius_px > limit_px:
            raise InputError(
                f"The search radius is over the limit of {limit_px:.0f} pixels for this scene: give a smaller one, or "
                "place the scene roughly first."
            )
        whole = (0, 0, *size)
        if not maps.overlaps(own, moved_box(whole, Transform(), scope.margin_px(whole, scope.searches[-1]))):
            if afresh := scope.afresh(options):
                return afresh
            raise InputError(
                "The map does not overlap the scene: check the map and its CRS or, if the scene is badly placed, "
                "give --search-radius or --ignore-georeferencing."
            )
        return scope

    def reaches(self, guess: Transform) -> bool:
        """Whether the widest search around the georeferencing takes in this affine correction."""
        search, centre = self.searches[-1], np.divide(self.size, 2)
        is_near = np.linalg.norm(guess(centre) - centre) <= search.shift
        return bool(is_near and np.linalg.norm(guess.matrix[:, :2] - np.eye(2), 2) <= search.drift)

    def afresh(self, options: Options) -> Scope | None:
        """The same with the georeferencing ignored, if most of the control points say that it is beyond correcting."""
        clicks, own = self.clicks, self.georeferencing
        if not (clicks and own and len(clicks.pixels) > 1) or options.models == ("shift",):
            return None
        reached = [len(each.pixels) for each in starts_near(clicks, own, 1) if self.reaches(each.guess)]
        if 2 * max(reached, default=0) > len(clicks.pixels):
            return None
        return replace(self, georeferencing=None, searches=(ANYWHERE,), spacing_m=options.spacing_m or self.spacing_m)

    def margin_px(self, box: Box, search: Search) -> float:
        """How far a search can move any part of a box. It turns and scales about the scene's centre."""
        return search.shift + search.drift * np.linalg.norm(corners(box) - np.divide(self.size, 2), axis=1).max()

    def spacings_m(self, maps: Maps, box: Box) -> list[tuple[float, float]]:
        """The pixel spacings to search with: the known one, or else a wide range."""
        if self.spacing_m:
            return [self.spacing_m]
        low, high = np.multiply(MAP_SHARES, side(maps.grid(1.0)[1]) / side(box))
        count = math.ceil(math.log(high / low) / (2 * math.log1p(ANYWHERE.scale))) + 1
        return [(size, size) for size in np.geomspace(high, low, count).tolist()]

    def describe(self, maps: Maps, box: Box, search: Search) -> dict[str, Any]:
        """How far the search went, for the record."""
        if self.georeferencing:
            reach = {"shift_px": search.shift, "turn_deg": search.turn_deg, "scale": search.scale}
            return {"scope": "near the georeferencing", **reach}
        sizes_m = [math.sqrt(across * down) for across, down in self.spacings_m(maps, box)]
        return {
            "scope": "anywhere on the map, at any heading, mirrored or not",
            "pixel_size_m": [min(sizes_m) / (1 + search.scale), max(sizes_m) * (1 + search.scale)],
        }


def spacing_m(georeferencing: Georeferencing, size: tuple[int, int]) -> tuple[float, float]:
    across, down = np.linalg.norm(georeferencing.jacobian_m(np.divide(size, 2)), axis=0).tolist()
    return across, down
