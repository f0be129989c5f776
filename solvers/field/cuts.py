"""Straight cuts through scattered gains: where a seam runs, or beyond which line a scene is not borne out."""

from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, kernel

STEP_PX = 2.0  # between parallel cuts


class Cuts(NamedTuple):
    """What lies beyond the line `point @ normals[i] = offsets[i, j]` gains `totals[i, j]`."""

    normals: Array
    offsets: Array
    totals: Array

    @classmethod
    def through(cls, points: Array, gains: Array, directions: int) -> Cuts:
        angles = np.arange(directions) * 2 * np.pi / directions
        normals, centre = (
            np.column_stack([np.cos(angles), np.sin(angles)]),
            (points.min(axis=0) + points.max(axis=0)) / 2,
        )
        half = int(np.linalg.norm(points - centre, axis=1).max() / STEP_PX) + 2
        _add_by_step((points - centre) / STEP_PX, gains, normals, half, sums := np.zeros((directions, 2 * half)))
        totals = sums[:, ::-1].cumsum(axis=1)[:, ::-1]
        return cls(normals, (normals @ centre)[:, None] + STEP_PX * np.arange(-half, half), totals)

    @classmethod
    def only(cls, normal: Array, offset: float, gain: float) -> Cuts:
        return cls(normal[None], np.array([[offset]]), np.array([[gain]]))

    @property
    def gain(self) -> float:
        return float(self.totals.max())

    def likeliest(self, unit: float) -> tuple[Array, float]:
        """The normal and the offset of the mean cut, where a gain of `unit` makes one e times as likely."""
        weights = np.exp((self.totals - self.gain) / unit)
        mean = weights.sum(axis=1) @ self.normals
        nearest = int((self.normals @ mean).argmax())
        if self.totals[nearest].max() < self.gain - 3 * unit:  # the mean of two rival cuts is neither
            nearest = int(self.totals.max(axis=1).argmax())
        weights = np.exp((self.totals[nearest] - self.totals[nearest].max()) / unit)
        return self.normals[nearest], float(weights @ self.offsets[nearest] / weights.sum())

    def beyond(self, points: Array, slack: float) -> tuple[Array, Array]:
        """Which points lie beyond some of the cuts that gain within `slack` of the best, and which beyond all.

        Only cuts that gain something, and that face much as the best does, count.
        """
        best = self.normals[self.totals.max(axis=1).argmax()]
        good = self.totals >= max(self.gain - slack, self.gain / 4)
        good &= (self.normals @ best > 0.5)[:, None]
        rows = good.any(axis=1)
        offsets, along = np.where(good, self.offsets, np.nan)[rows], points @ self.normals[rows].T
        return (along > np.nanmin(offsets, axis=1)).any(axis=1), (along > np.nanmax(offsets, axis=1)).all(axis=1)


def best_step(points: Array, values: Array, directions: int) -> tuple[Array, float]:
    """Which points lie beyond the step that best explains what a plane leaves of `values`, and how much of that."""
    plane = np.linalg.qr(np.column_stack([points, np.ones(len(points))]))[0]
    left = values - plane @ (plane.T @ values)
    counts, *rest = (Cuts.through(points, each, directions) for each in (np.ones(len(points)), *plane.T, *left.T))
    squares = np.array([each.totals for each in rest]) ** 2
    explained = counts._replace(totals=squares[3:].sum(axis=0) / (counts.totals - squares[:3].sum(axis=0) + 1))
    normal, offset = explained.likeliest(1e-6)
    return points @ normal > offset, explained.gain / float((left**2).sum() + 1e-9)


@kernel
def _add_by_step(points: Array, gains: Array, normals: Array, half: int, sums: Array) -> None:
    for i in range(len(normals)):
        for n in range(len(points)):
            sums[i, np.uint32(points[n, 0] * normals[i, 0] + points[n, 1] * normals[i, 1] + half)] += gains[n]
