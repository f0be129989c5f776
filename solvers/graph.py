"""Sparse adjacency, and the Delaunay graph that is the dual of a Voronoi tessellation."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import Delaunay

from sar2map.solvers.compute import Array, kernel


class Lists(NamedTuple):
    """A list of integers for each node: those of node `i` are `items[starts[i]:starts[i + 1]]`."""

    starts: Array
    items: Array

    @classmethod
    def from_pairs(cls, owners: Array, items: Array, count: int) -> Lists:
        """Group `items` by their owner, keeping their order. There are at least `count` lists."""
        count = max(count, owners.max(initial=-1) + 1)
        ends, grouped = np.zeros(count + 2, np.int64), np.empty(len(items), np.int64)
        _group(np.ascontiguousarray(owners, np.int64), np.ascontiguousarray(items, np.int64), ends, grouped)
        return cls(ends[:-1], grouped)

    def owners(self) -> Array:
        """The node that each item belongs to."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def of(self, node: int) -> Array:
        return self.items[self.starts[node] : self.starts[node + 1]]


@kernel
def _group(owners: Array, items: Array, ends: Array, grouped: Array) -> None:
    """A counting sort."""
    for owner in owners:
        ends[owner + 2] += 1
    for owner in range(len(ends) - 2):
        ends[owner + 2] += ends[owner + 1]
    for k in range(len(items)):
        grouped[ends[owners[k] + 1]] = items[k]
        ends[owners[k] + 1] += 1


def delaunay(points: Array) -> Lists:
    """Each point's Voronoi neighbours, in cyclic order."""
    if len(points) < 4:
        owners, others = np.nonzero(~np.eye(len(points), dtype=bool))
    else:
        # A fixed jitter separates coincident and collinear points, so that each gets its own cell.
        extent = max(float(np.ptp(points)), 1.0)
        jitter = np.random.default_rng(0).normal(0, 1e-6 * extent, points.shape)
        starts, others = Delaunay(points - points.mean(axis=0) + jitter).vertex_neighbor_vertices
        owners = np.repeat(np.arange(len(points)), np.diff(starts))
    dx, dy = (points[others] - points[owners]).T
    order = np.argsort(8 * owners + np.arctan2(dy, dx))
    return Lists.from_pairs(owners[order], others[order], len(points))
