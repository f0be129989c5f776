"""A seeded division of the plane into four-sided parcels: a crooked lattice of blocks, each cut again and again."""

from dataclasses import dataclass

import numpy as np

from sar2map.data.distortion import Array, rotation

BLOCK_PARCELS = 4.0  # a block's side, in sides of a parcel
JITTER = 0.24  # of a block's side; under a quarter, blocks stay convex
SKEW = 0.07  # how far a cut strays from parallel, as a share of the side that it meets
LARGEST = 1.46  # cutting whatever is over this many times an area leaves pieces of that area on average


@dataclass(frozen=True, eq=False)
class Parcels:
    """Quadrilaterals of positive signed area. Side k runs from corner k to corner k + 1, along a numbered cut."""

    vertices: Array  # (v, 2)
    corners: Array  # (n, 4) indices of vertices
    cuts: Array  # (n, 4)

    @property
    def quads(self) -> Array:
        return self.vertices[self.corners]

    @property
    def areas(self) -> Array:
        quads = self.quads
        one, other = quads[:, 2] - quads[:, 0], quads[:, 3] - quads[:, 1]
        return (one[:, 0] * other[:, 1] - one[:, 1] * other[:, 0]) / 2

    def split(self, rng: np.random.Generator, chosen: Array) -> Parcels:
        """Cut the chosen parcels (a mask) in two, mostly across their length. The halves come last."""
        count, quads = int(chosen.sum()), self.vertices[self.corners[chosen]]
        sides = np.linalg.norm(np.roll(quads, -1, 1) - quads, axis=2)
        turn = (sides[:, 1] + sides[:, 3]) * rng.lognormal(0, 0.45, count) > sides[:, 0] + sides[:, 2]
        order = (np.arange(4) + turn[:, None]) % 4
        a, b, c, d = np.take_along_axis(self.corners[chosen], order, 1).T
        ab, bc, cd, da = np.take_along_axis(self.cuts[chosen], order, 1).T
        shares = rng.uniform(0.3, 0.7, (count, 1)) + rng.uniform(-SKEW, SKEW, (2, count, 1))
        starts, ends = self.vertices[np.stack([a, d])], self.vertices[np.stack([b, c])]
        p, q = len(self.vertices) + np.arange(2 * count).reshape(2, count)
        pq = 2 * p  # even numbers below this are taken, two for each vertex
        return Parcels(
            np.concatenate([self.vertices, *(starts + shares * (ends - starts))]),
            np.concatenate([self.corners[~chosen], np.column_stack([a, p, q, d]), np.column_stack([p, b, c, q])]),
            np.concatenate([self.cuts[~chosen], np.column_stack([ab, pq, cd, da]), np.column_stack([ab, bc, cd, pq])]),
        )

    def borders(self) -> Borders:
        """Node every side at the corners that touch it, so that neighbours share their vertices exactly."""
        count = len(self.vertices)
        ends = self.cuts * count + np.stack([self.corners, np.roll(self.corners, -1, 1)])
        keys, inverse = np.unique(ends.ravel(), return_inverse=True)
        cuts, vertices = np.divmod(keys, count)
        order = np.lexsort((self.vertices[vertices] @ [1.0, np.pi], cuts))  # a slant that no cut is square to
        first, last = np.argsort(order)[inverse].reshape(2, -1)
        steps = np.abs(last - first)
        side = np.repeat(np.arange(len(steps)), steps)
        along = np.arange(len(side)) - (np.cumsum(steps) - steps)[side]
        rings = first[side] + np.sign(last - first)[side] * along
        return Borders(self.vertices[vertices[order]], cuts[order], rings, side // 4)


@dataclass(frozen=True, eq=False)
class Borders:
    points: Array  # (p, 2) the vertices of each cut in order, cut after cut
    cuts: Array  # (p,) the cut of each point
    rings: Array  # (r,) indices of points: the outline of each parcel, parcel after parcel
    parcels: Array  # (r,) the parcel of each of those

    def edges(self) -> tuple[Array, Array]:
        """Each stretch of border between two vertices, once, and its cut."""
        starts = np.flatnonzero(np.diff(self.cuts) == 0)
        return self.points[np.column_stack([starts, starts + 1])], self.cuts[starts]


def blocks(rng: np.random.Generator, box: Array, parcel_px: float) -> tuple[Parcels, Array]:
    """Blocks that cover `box` (its two corners), and for each of their cuts the lattice line that it is part of."""
    side = BLOCK_PARCELS * parcel_px
    count = int(np.linalg.norm(box[1] - box[0]) / side) + 4
    index = np.arange(count * count).reshape(count, count)
    rows, columns = np.divmod(index.ravel(), count)
    lattice = np.column_stack([columns, rows]) - count / 2 + rng.random(2) + rng.uniform(-JITTER, JITTER, (count**2, 2))
    vertices = side * lattice @ rotation(rng.uniform(0, 90)).T + box.mean(0)
    corners = index[:-1, :-1].reshape(-1, 1) + np.array([0, 1, count + 1, count])
    corners = corners[((vertices[corners].max(1) > box[0]) & (vertices[corners].min(1) < box[1])).all(1)]
    cuts = 2 * corners[:, [0, 1, 3, 0]] + [0, 1, 0, 1]  # two leave each vertex: along its row and down its column
    return Parcels(vertices, corners, cuts), np.column_stack([rows, count + columns]).ravel()


def divide(rng: np.random.Generator, parcels: Parcels, parcel_px: float, spared: Array) -> Parcels:
    """Cut until the mean area is about `parcel_px` squared. The `spared` blocks (a mask) stay whole, and come first."""
    order = np.argsort(~spared, kind="stable")
    parcels = Parcels(parcels.vertices, parcels.corners[order], parcels.cuts[order])
    while True:
        chosen = parcels.areas > LARGEST * parcel_px**2
        chosen[: spared.sum()] = False
        if not chosen.any():
            return parcels
        parcels = parcels.split(rng, chosen)
