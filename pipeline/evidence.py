"""How well the image bears out a placed map, region by region, against the same map moved aside."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from sar2map.pipeline.align import Alignment
from sar2map.pipeline.refine import visible_pieces
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.segments import lengths, midpoints

REACH = 15  # multilooked pixels that the map is moved aside: more than a warp can be mistaken by
NEAR = 2  # a peak within this distance is the same placement
REGIONS = 40  # about this many regions share the mapped area,
LEAST_REGION_PX = 64.0  # but none is so small that speckle drowns it
MOST_SAMPLES = 16000  # points along the map's lines
_DISTANCE = np.hypot(*np.mgrid[-REACH : REACH + 1, -REACH : REACH + 1])


class Evidence(NamedTuple):
    """Each region's score as the map moves, in that region's own standard deviations: the scene's own null."""

    scores: Array  # (regions, side, side), with no movement in the middle
    lengths: Array  # (regions,) of the map's lines
    boxes: Array  # (regions, 4) in the scene's pixels

    @property
    def here(self) -> Array:
        return self.scores[:, _DISTANCE <= NEAR].max(axis=1)

    @property
    def elsewhere(self) -> Array:
        return self.scores[:, _DISTANCE > NEAR + 1].max(axis=1)

    @property
    def contradicted(self) -> float:
        """The length of map in regions that fit clearly better somewhere else."""
        return float(self.lengths[(self.elsewhere > self.here + 1) & (self.elsewhere > 4)].sum())

    @property
    def overall(self) -> Array:
        """The whole scene's score as the map moves."""
        weights = np.sqrt(self.lengths)
        return np.tensordot(weights, self.scores, 1) / max(np.linalg.norm(weights), 1e-9)

    @property
    def strength(self) -> float:
        return float(self.overall[_DISTANCE <= 1].max())

    @property
    def shifted_strength(self) -> float:
        return float(self.overall[_DISTANCE > 2 * NEAR].max())


def weigh(alignment: Alignment, transform: Transform, kinds: Array) -> Evidence:
    """`kinds` says how much the map shows as each kind of line."""
    view = alignment.view
    placed = visible_pieces(alignment, transform)[1]
    points, sizes = midpoints(placed), lengths(placed)
    occupied = len(np.unique(points // LEAST_REGION_PX @ [1, 1 << 20]))
    side = LEAST_REGION_PX * max(1.0, math.sqrt(occupied / REGIONS))
    cells, regions = np.unique((points // side).astype(np.int64) @ [1, 1 << 20], return_inverse=True)
    mixed = _mix(view.response, (kinds / max(np.linalg.norm(kinds), 1e-9)).astype(np.float32))
    sums = _sums(mixed, placed, regions, len(cells), max(2.0, sizes.sum() / MOST_SAMPLES))
    aside = sums[:, _DISTANCE > NEAR]
    total = np.bincount(regions, sizes, len(cells))
    deviation = np.sqrt(aside.var(axis=1) + 0.1 * total)
    scores = (sums - aside.mean(axis=1)[:, None, None]) / deviation[:, None, None]
    corners = np.column_stack([cells % (1 << 20), cells >> 20]) * side
    boxes = np.hstack([corners, corners + side]) * view.looks + view.box[:2] * 2
    return Evidence(scores, total, np.minimum(boxes, view.box[2:] * 2))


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
    sums = np.zeros((count, side, side + 1), np.float32)  # an even width vectorises
    for n in range(len(pieces)):
        dx, dy = pieces[n, 1, 0] - pieces[n, 0, 0], pieces[n, 1, 1] - pieces[n, 0, 1]
        size = math.sqrt(dx * dx + dy * dy) + 1e-12
        steps = int(size / step_px) + 1
        cosine, sine = np.float32((dy * dy - dx * dx) / (size * steps)), np.float32(-2 * dx * dy / (size * steps))
        for step in range(steps):
            x, y = pieces[n, 0, 0] + (step + 0.5) / steps * dx, pieces[n, 0, 1] + (step + 0.5) / steps * dy
            if not (0 <= x < mixed.shape[2] - side and 0 <= y < mixed.shape[1] - side + 1):
                continue
            for j in range(side):
                total, one, other = sums[regions[n], j], mixed[0, int(y) + j, int(x) :], mixed[1, int(y) + j, int(x) :]
                for i in range(len(total)):
                    total[i] += cosine * one[i] + sine * other[i]
    return sums[:, :, :side]
