"""A map's lines and polygon rings as flat arrays.

They are taken straight from the well-known binary (WKB) that GDAL hands over. That is several times quicker than
building geometry objects, and an invalid polygon's rings serve as well as any.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel

Bounds = tuple[float, float, float, float]  # least x, least y, greatest x, greatest y, in a layer's own CRS

SHORTEST_BYTES = 36  # of a path of two vertices


@dataclass(frozen=True, eq=False)
class Paths:
    xy: Array  # (n, 2) all vertices
    starts: Array  # (p + 1,) where each path begins
    ids: Array  # (p,) the feature that it belongs to
    areal: Array  # (p,) whether it is a polygon's ring

    @classmethod
    def from_wkb(cls, geometries: Array, ids: Array) -> Paths:
        """From two-dimensional little-endian WKB, or None, for each feature. Points are left out."""
        present = geometries.astype(bool)
        blobs = geometries[present].tolist()
        ends = np.cumsum(np.fromiter(map(len, blobs), np.int64, len(blobs)))
        wkb = np.frombuffer(b"".join(blobs), np.uint8)
        copied, table = np.empty(len(wkb), np.uint8), np.zeros((3, len(wkb) // SHORTEST_BYTES + 2), np.int64)
        starts, owners, areal = table[:, : _parse(wkb, ends, copied, *table) + 1].copy()
        xy = copied[: 16 * starts[-1]].view("<f8").reshape(-1, 2)
        return cls(xy, starts, np.asarray(ids, np.int64)[present][owners[:-1]], areal[:-1].astype(bool))

    @cached_property
    def bounds(self) -> Array:
        """(4, p) of each path."""
        xy = np.where(np.isinf(self.xy), np.nan, self.xy).T
        return np.array([way.reduceat(axis, self.starts[:-1]) for way in (np.fmin, np.fmax) for axis in xy])

    def edges(self, within: Bounds) -> tuple[Array, Array]:
        """The edges (m, 2, 2) of the paths that touch these bounds, in order along them, and the path of each."""
        near = np.flatnonzero(touching(self.bounds, within))
        counts = self.starts[near + 1] - self.starts[near] - 1
        first = np.arange(counts.sum()) + np.repeat(self.starts[near] + counts - np.cumsum(counts), counts)
        return self.xy.take(np.column_stack([first, first + 1]), axis=0), np.repeat(near, counts)


def touching(bounds: Array, other: Bounds) -> Array:
    return (bounds[0] <= other[2]) & (bounds[1] <= other[3]) & (bounds[2] >= other[0]) & (bounds[3] >= other[1])


def enclosing(bounds: Array) -> Bounds:
    low, high = np.fmin.reduce(bounds[:2], 1, initial=np.inf), np.fmax.reduce(bounds[2:], 1, initial=-np.inf)
    return low[0], low[1], high[0], high[1]


@helper
def _integer(wkb: Array, at: int) -> int:
    return int(wkb[at] + 256 * (wkb[at + 1] + 256 * (wkb[at + 2] + 256 * np.int64(wkb[at + 3]))))


@kernel
def _parse(wkb: Array, ends: Array, xy: Array, starts: Array, owners: Array, areal: Array) -> int:
    """A collection's members follow its header, each with a header of its own, so one flat loop reads any nesting."""
    count = written = 0
    for feature in range(len(ends)):
        at, end = ends[feature - 1] if feature else 0, ends[feature]
        while at + 9 <= end:
            kind = _integer(wkb, at + 1)
            is_polygon = kind == 3 or kind == 17  # or a triangle
            rings = _integer(wkb, at + 5) if is_polygon else 1 if kind == 2 else 0
            at += 21 if kind == 1 else 5 if kind == 2 else 9
            while rings > 0 and at + 4 <= end:
                size = 16 * _integer(wkb, at)
                if size >= 32 and at + 4 + size <= end:
                    source, target = wkb[at + 4 : at + 4 + size], xy[written : written + size]
                    for k in range(size):
                        target[k] = source[k]
                    written += size
                    owners[count], areal[count], starts[count + 1] = feature, is_polygon, written // 16
                    count += 1
                at, rings = at + 4 + size, rings - 1
    return count
