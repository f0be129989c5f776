"""The part of a DEM that a scene needs, in memory: metres above the ellipsoid, with no gaps, bilinear between posts."""

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sar2map.pipeline.nodes import span
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.solvers.compute import Array, helper, kernel

DOUBT_CODES = 16.0  # a doubt is stored in a byte, as the root of this many times its metres: fine if small, up to 4 km
KNOWN_POSTS = 0.5  # a gap counts as known if its doubt is under this share of the spacing: a small void, or the sea
BLOCK_POSTS = 16  # the lowest and the highest post are kept for squares of this side
MARKED_POSTS = 256  # so many each way stand for all in a fingerprint


@dataclass(frozen=True, eq=False)
class Heights:
    """A place is a position in the pixels of `grid`, each of which has a post at its centre."""

    grid: Georeferencing
    posts: Array  # float32
    doubts: Array | None = None  # uint8: how far off a post that fills a gap may be, as a code; None if there is no gap

    @cached_property
    def range_m(self) -> tuple[float, float]:
        """From just under the lowest post to just over the highest."""
        return float(self.posts.min()) - 1, float(self.posts.max()) + 1

    def range_within(self, places: Array) -> tuple[float, float]:
        """Of the posts around some places, or a little more."""
        lows, highs = self._blocks
        box = np.reshape(span(places, 2) or (0, 0, *self.posts.shape[::-1]), (2, 2)) // BLOCK_POSTS
        (left, top), (right, bottom) = box.clip(0, np.subtract(lows.shape[::-1], 1))
        part = np.s_[top : bottom + 1, left : right + 1]
        return float(lows[part].min()), float(highs[part].max())

    @cached_property
    def _blocks(self) -> tuple[Array, Array]:
        rows, columns = (np.arange(0, count, BLOCK_POSTS) for count in self.posts.shape)
        lows, highs = (way.reduceat(way.reduceat(self.posts, columns, 1), rows, 0) for way in (np.minimum, np.maximum))
        return lows, highs

    @cached_property
    def post_m(self) -> float:
        return spacing_m(self.grid, self.posts.shape[::-1])

    @cached_property
    def fingerprint(self) -> str:
        rows, columns = (count // MARKED_POSTS + 1 for count in self.posts.shape)
        parts = np.array(self.posts.shape, "<i8"), self.posts[::rows, ::columns].astype("<f4")
        doubts = b"" if self.doubts is None else self.doubts[::rows, ::columns].tobytes()
        return hashlib.sha256(b"".join(part.tobytes() for part in parts) + doubts).hexdigest()[:16]

    def at(self, places: Array) -> Array:
        """Beyond the outermost posts it continues level."""
        return sample(self.posts, places)

    def doubt_m(self, places: Array) -> Array:
        return np.zeros(places.shape[:-1]) if self.doubts is None else sample(self.doubts, places) ** 2 / DOUBT_CODES

    def is_known(self, places: Array) -> Array:
        return self.doubt_m(places) < KNOWN_POSTS * self.post_m


def spacing_m(grid: Georeferencing, size: tuple[int, ...]) -> float:
    return math.sqrt(abs(np.linalg.det(grid.jacobian_m(np.divide(size, 2)))))


def sample(grid: Array, places: Array) -> Array:
    """Bilinear, at places of any shape that ends in 2."""
    return _sampled(grid, np.ascontiguousarray(places, float).reshape(-1, 2)).reshape(places.shape[:-1])


@helper
def bilinear(grid: Array, x: float, y: float) -> float:
    if not abs(x) + abs(y) < np.inf:
        return np.nan
    x, y = min(max(x - 0.5, 0.0), grid.shape[1] - 1.000001), min(max(y - 0.5, 0.0), grid.shape[0] - 1.000001)
    left, top = np.uint32(x), np.uint32(y)
    right, bottom, u, v = np.uint32(left + 1), np.uint32(top + 1), x - left, y - top
    upper = grid[top, left] * (1 - u) + grid[top, right] * u
    return upper + v * (grid[bottom, left] * (1 - u) + grid[bottom, right] * u - upper)


@kernel
def _sampled(grid: Array, places: Array) -> Array:
    found = np.empty(len(places))
    for n in range(len(places)):
        found[n] = bilinear(grid, places[n, 0], places[n, 1])
    return found
