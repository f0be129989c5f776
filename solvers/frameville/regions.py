"""The data's displacement, held by an overlapped pyramid of region frames."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sar2map.solvers.compute import Array
from sar2map.solvers.frameville.network import Network, Springs
from sar2map.solvers.problem import Problem

CELL_PX = 48.0  # the finest regions; terrain bends a scene by well under a pixel within one
HILL_PX = 300.0  # regions this far apart may be displaced independently
SWAY = 0.9  # the slack of their springs to their parents, as a share of the reach
ROUGHNESS = 1.3  # a smaller region's slack falls with its size to this power; above 1, the displacement is smooth


class Links(NamedTuple):
    """The four regions round each of some points, and the share that each has in the point."""

    regions: Array  # (n, 4)
    shares: Array  # (n, 4), summing to 1

    def matrix(self, count: int) -> sparse.csr_array:
        """The shares as an `(n, count)` matrix."""
        starts = np.arange(0, self.regions.size + 1, 4)
        return sparse.csr_array((self.shares.ravel(), self.regions.ravel(), starts), (len(self.regions), count))


class Regions(NamedTuple):
    """`links[0]` ties the points to the finest regions, and `links[k]` ties level k - 1 to level k, twice as wide.

    Regions exist only round the points, so their number does not grow with empty space.
    """

    links: list[Links]
    counts: list[int]

    @classmethod
    def over(cls, points: Array) -> Regions:
        links, counts = [], []
        places = (points - points.min(axis=0)) / CELL_PX
        for _ in range(1 + math.ceil(math.log2(max(places.max(), 2 * HILL_PX / CELL_PX)))):
            level, centres = _surround(places)
            links.append(level)
            counts.append(len(centres))
            places = centres / 2 + 0.25  # off the parents' centres, so that each child has four
        return cls(links, counts)

    def frames(self, network: Network, problem: Problem, start: Array | None = None) -> list[Array]:
        """Give every region a displacement, on a spring to that of its parents. Returns the slots, by level."""
        slots = network.parameters(np.zeros((sum(self.counts), 2)) if start is None else start)
        levels = np.split(slots, np.cumsum(self.counts)[:-1])
        for k, children in enumerate(levels):
            size = CELL_PX * 2**k / HILL_PX
            sway_px = SWAY * max(problem.reach_px, problem.noise_px) * min(size**ROUGHNESS, 1 / size)
            ends, slopes = children[:, :, None], np.ones((len(children), 1))
            if k + 1 < len(levels):
                parents = self.links[k + 1]
                ends = np.concatenate([ends, levels[k + 1][parents.regions].transpose(0, 2, 1)], axis=2)
                slopes = np.concatenate([slopes, -parents.shares], axis=1)
            network.terms([], 0.0, Springs(ends, slopes[:, None] / sway_px, np.zeros(1)))
        return levels


def _surround(places: Array) -> tuple[Links, Array]:
    """Bilinear links to the nodes of the integer grid, and the nodes that are used."""
    cells = places.astype(np.int64)
    x, y = (places - cells).T
    shares = np.column_stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y])
    width = cells[:, 0].max() + 2
    occupied, cell_of = np.unique(cells[:, 1] * width + cells[:, 0], return_inverse=True)
    nodes, corners = np.unique(occupied[:, None] + [0, 1, width, width + 1], return_inverse=True)
    return Links(corners.reshape(-1, 4)[cell_of], shares), np.column_stack([nodes % width, nodes // width])
