"""The data's displacement, held by an overlapped pyramid of region frames.

Each region's parameters are a displacement, on a spring to the weighted mean of its four parents'. The slack of
those springs, level by level, is what "smoothly varying" means to the solver.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sar2map.solvers.compute import Array
from sar2map.solvers.frameville.network import Network, Springs

CELL = 0.37  # between the finest regions, in correlation lengths: a warp is nearly linear over this distance
SWAYS = (0.04, 0.2, 0.8, 0.9)  # slack by level, in reaches: most goes to regions the size of hills
DRIFT = 1.0  # the slack of all wider regions, which take up the error of the pose itself


class Links(NamedTuple):
    """The four regions round each of some points, and the share that each has in the point."""

    regions: Array  # (n, 4)
    shares: Array  # (n, 4), summing to 1
    size: int  # how many regions the level has

    @property
    def matrix(self) -> sparse.csr_array:
        """The shares, as points by regions. It interpolates from the regions; its transpose pools into them."""
        starts = np.arange(0, self.regions.size + 1, 4)
        return sparse.csr_array((self.shares.ravel(), self.regions.ravel(), starts), (len(self.regions), self.size))


class Field(NamedTuple):
    """The state of the region frames."""

    displacements: Array  # (regions, 2), finest level first
    relief: Array  # (2, 2) the warp's principal axes as rows, each divided by its reach in pixels
    reach_px: float


class Regions(NamedTuple):
    """`links[0]` ties the points to the finest regions, and `links[k]` ties level k - 1 to level k, twice as wide.

    Regions exist only round the points, so their number does not grow with empty space.
    """

    links: list[Links]

    @classmethod
    def over(cls, points: Array, relief_px: float) -> Regions:
        links, places = [], (points - points.min(axis=0)) / (CELL * relief_px)
        for _ in range(1 + max(len(SWAYS), math.ceil(math.log2(1 + places.max())))):
            level, centres = _surround(places)
            links.append(level)
            places = centres / 2 + 0.25  # off the parents' centres, so that each child has four
        return cls(links)

    def at_rest(self, reach_px: float) -> Field:
        """No displacement, and equal slack in all directions."""
        return Field(np.zeros((sum(level.size for level in self.links), 2)), np.eye(2) / reach_px, reach_px)

    def frames(self, network: Network, field: Field) -> Array:
        """Add the regions' parameters and the springs between them. Returns the finest regions' slots."""
        levels = np.split(network.parameters(field.displacements), np.cumsum([level.size for level in self.links[:-1]]))
        for k, children in enumerate(levels):
            ends, shares = children[:, None], np.ones((len(children), 1))
            if k + 1 < len(levels):
                ends = np.hstack([ends, levels[k + 1][self.links[k + 1].regions]])
                shares = np.hstack([shares, -self.links[k + 1].shares])
            axes = field.relief / SWAYS[k] if k < len(SWAYS) else np.eye(2) / (DRIFT * field.reach_px)
            network.terms([], 0.0, springs_along(axes[None], ends, shares, np.zeros(1)))
        return levels[0]


def springs_along(axes: Array, ends: Array, shares: Array, stretch: Array) -> Springs:
    """For each term, springs along its `(s, 2)` axes on a weighted sum of the displacements in `(w, 2)` slots."""
    slopes = shares[:, None, :, None] * axes[:, :, None, :]
    terms, each, width, _ = slopes.shape
    slots = np.broadcast_to(ends[:, None], slopes.shape)
    return Springs(slots.reshape(terms, each, 2 * width), slopes.reshape(terms, each, 2 * width), stretch)


def _surround(places: Array) -> tuple[Links, Array]:
    """Bilinear links to the nodes of the integer grid, and the nodes that are used."""
    cells = places.astype(np.int64)
    x, y = (places - cells).T
    shares = np.column_stack([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y])
    width = cells[:, 0].max() + 2
    occupied, cell_of = np.unique(cells[:, 1] * width + cells[:, 0], return_inverse=True)
    nodes, corners = np.unique(occupied[:, None] + [0, 1, width, width + 1], return_inverse=True)
    return Links(corners.reshape(-1, 4)[cell_of], shares, len(nodes)), np.column_stack([nodes % width, nodes // width])
