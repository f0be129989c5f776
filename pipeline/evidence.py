"""How well the image bears out a placed map, region by region, against the same map moved aside."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sar2map.pipeline.extract import View
from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.segments import lengths, midpoints

REACH = 19  # multilooked pixels that the map is moved aside: more than a warp can be mistaken by
NEAR = 2  # a peak within this distance is the same placement
REGIONS = 48  # about this many regions share the mapped area,
LEAST_REGION_PX = 56.0  # but none is so small that speckle drowns it
MOST_SAMPLES = 12000  # points along the map's lines
USUAL_SHARE = 0.4  # of a region's null comes from the scene's median, since one strong shore inflates its own
SHOWN = (3.0, 6.0)  # a fit to clutter lifts a neighbourhood to the first score; at the second the map surely shows
LEAST_TRUST = 0.03
CLEARLY = 1.5  # standard deviations by which another offset must beat a region's own to contradict it,
BEYOND_CHANCE = 4.5  # while also beating the best that chance finds among all the offsets
_DISTANCE = np.hypot(*np.mgrid[-REACH : REACH + 1, -REACH : REACH + 1]).ravel()


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each region's score as the map moves, in that region's own standard deviations: a null from the scene itself."""

    scores: Array  # (regions, offsets)
    lengths: Array  # (regions,) of the map's lines
    centres: Array  # (regions, 2) in the scene's pixels
    side_px: float  # of a region, in the scene's pixels

    @cached_property
    def _overall(self) -> Array:
        return self._pooled(np.ones((1, len(self.lengths)), bool))[0]

    @cached_property
    def _with_neighbours(self) -> Array:
        return self._pooled(np.abs(self.centres[:, None] - self.centres).max(axis=2) < 1.5 * self.side_px)

    @property
    def strength(self) -> float:
        """The whole map's score where it lies."""
        return float(self._overall[_DISTANCE <= 1].max())

    @property
    def shifted_strength(self) -> float:
        """Its best score anywhere else nearby."""
        return float(self._overall[_DISTANCE > 2 * NEAR].max())

    @cached_property
    def contradicted(self) -> Array:
        """The regions that fit clearly better at another offset, alone or together with their neighbours."""
        found = np.zeros(len(self.lengths), bool)
        for scores in (self.scores, self._with_neighbours):
            elsewhere = scores[:, _DISTANCE > NEAR + 1].max(axis=1)
            found |= elsewhere > np.maximum(self._here(scores) + CLEARLY, BEYOND_CHANCE)
        return found

    @property
    def silent(self) -> Array:
        """The regions in which the image shows no more of the map than chance would."""
        return self._here(self.scores) < SHOWN[0]

    def trust(self, points: Array) -> Array:
        """From 0 to 1: how far the image around each point shows the map. Elsewhere a match is as likely chance."""
        own, shared = self._here(self.scores), self._here(self._with_neighbours)
        shown = np.interp(np.maximum(own, shared), SHOWN, (LEAST_TRUST, 1)) * np.clip(own / SHOWN[0], 0.2, 1)
        return shown[self.region_of(points)] ** 2

    def region_of(self, points: Array) -> Array:
        return ((self.centres**2).sum(axis=1) - 2 * points @ self.centres.T).argmin(axis=1)

    @staticmethod
    def _here(scores: Array) -> Array:
        return scores[:, _DISTANCE < NEAR].max(axis=1)

    def _pooled(self, members: Array) -> Array:
        weights = (members * np.sqrt(self.lengths)).astype(np.float32)
        return weights @ self.scores / np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-9)


class Witness:
    """A view's response, with the kinds of line mixed as the map shows in it."""

    def __init__(self, view: View, kinds: Array) -> None:
        self.view = view
        self._mixed = _mix(view.response, (kinds / max(np.linalg.norm(kinds), 1e-9)).astype(np.float32))

    def weigh(self, pieces: Array) -> Evidence:
        """`pieces` are the map's lines, cut short and placed in the view's pixels."""
        if not len(pieces):
            return Evidence(np.zeros((1, len(_DISTANCE))), np.zeros(1), np.zeros((1, 2)), 1.0)
        points, sizes = midpoints(pieces), lengths(pieces)
        occupied = len(np.unique(points // LEAST_REGION_PX @ [1, 1 << 20]))
        side = LEAST_REGION_PX * max(1.0, math.sqrt(occupied / REGIONS))
        cells, regions = np.unique((points // side).astype(np.int64) @ [1, 1 << 20], return_inverse=True)
        sums = _sums(self._mixed, pieces, regions, len(cells), max(2.0, sizes.sum() / MOST_SAMPLES))
        sums, totals = sums.reshape(len(cells), -1), np.bincount(regions, sizes, len(cells))
        aside = sums[:, _DISTANCE > NEAR]
        variances = aside.var(axis=1)
        usual = (np.median(variances / totals) + 0.25) * totals  # even blank sea could have scored a little
        deviations = np.sqrt((1 - USUAL_SHARE) * variances + USUAL_SHARE * usual)
        scores = (sums - aside.mean(axis=1)[:, None]) / deviations[:, None].astype(np.float32)
        centres = (np.column_stack(np.divmod(cells, 1 << 20)[::-1]) + 0.5) * side * self.view.looks + self.view.box[:2]
        return Evidence(scores, totals, centres, side * self.view.looks)


@kernel
def _mix(response: Array, shares: Array) -> Array:
    """The kinds' weighted sum, with a margin of zeros."""
    rows, columns = response.shape[2:]
    mixed = np.zeros((2, rows + 2 * REACH, columns + 2 * REACH + 1), np.float32)
    for part in range(2):
        for y in range(rows):
            row = mixed[part, y + REACH, REACH:]
            edge, dark, bright = response[0, part, y], response[1, part, y], response[2, part, y]
            for x in range(columns):
                row[x] = shares[0] * edge[x] + shares[1] * dark[x] + shares[2] * bright[x]
    return mixed


@kernel
def _sums(mixed: Array, pieces: Array, regions: Array, count: int, step_px: float) -> Array:
    side = 2 * REACH + 1
    sums = np.zeros((count, side, side + 1), np.float32)  # a width of 40 vectorises
    for n in range(len(pieces)):
        dx, dy = pieces[n, 1, 0] - pieces[n, 0, 0], pieces[n, 1, 1] - pieces[n, 0, 1]
        size = math.sqrt(dx * dx + dy * dy) + 1e-12
        steps = int(size / step_px) + 1
        cosine, sine = np.float32((dy * dy - dx * dx) / (size * steps)), np.float32(-2 * dx * dy / (size * steps))
        for step in range(steps):
            x, y = pieces[n, 0, 0] + (step + 0.5) / steps * dx, pieces[n, 0, 1] + (step + 0.5) / steps * dy
            if not (0 <= x < mixed.shape[2] - side and 0 <= y < mixed.shape[1] - side + 1):
                continue
            region, left, top = np.uint64(regions[n]), np.uint64(x), np.uint64(y)
            for j in range(np.uint64(side)):
                for i in range(np.uint64(side + 1)):
                    sums[region, j, i] += cosine * mixed[0, top + j, left + i] + sine * mixed[1, top + j, left + i]
    return sums[:, :, :side].copy()
