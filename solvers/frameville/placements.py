"""Where each frame may be placed on the map, and how well the placements of neighbouring frames agree.

A *placement* is a match that the expected displacement leaves plausible. Its parameter F, the frame's displacement,
is Gaussian and is integrated out. Displacements are measured here in deviations of what is expected, so that their
prior is the standard normal.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.frameville.frames import Frames
from sar2map.solvers.problem import MAX_MISFIT

PLAUSIBLE = 12.0  # of a misfit; one this poor can still win if all its neighbours agree with it
MOST_RIVALS = 8  # of one frame; this bounds the cost on a crowded map
LEAST_CHANCE = 0.05  # however sparse the map, clutter fits it this well on average
LEAST_GAP_PX = 5.0  # frames have a size, so even those with one centre are this far apart
LEAST_RATIO = 0.5  # two placements that are less likely together than this, against chance, earn nothing


class Expectation(NamedTuple):
    """What is known of the displacement before the network settles."""

    moves: Callable[[Array], Array]  # its mean at some points
    covariance: Array  # (2, 2)

    @property
    def deviation_px(self) -> float:
        """Along its longer axis."""
        return math.sqrt(np.linalg.eigvalsh(self.covariance)[-1])


class Placements(NamedTuple):
    matches: Array  # (k,) rising indices of the frames' matches
    owners: Array  # (k,) the frame of each
    log_shares: Array  # (k,) its likelihood, as a share of its frame's and of chance
    moves: Array  # (k, 2)
    covariances: Array  # (k, 3) xx, xy and yy

    def take(self, which: Array) -> Placements:
        return Placements(*(column[which] for column in self))


def place(frames: Frames, chosen: Array, expected: Expectation) -> Placements:
    """The likeliest few placements of each chosen frame."""
    whiten = np.linalg.inv(np.linalg.cholesky(expected.covariance))
    starts, centres = np.append(0, np.cumsum(frames.counts)), expected.moves(frames.points)
    shares, moves, covariances = _weigh(starts, chosen, centres, frames.moves, frames.spreads, frames.costs, whiten)
    kept = np.flatnonzero(shares)
    return Placements(kept, frames.owners()[kept], np.log(shares[kept]), moves[kept], covariances[kept])


def agreements(points: Array, placements: Placements, neighbours: int, slope: float) -> tuple[Array, Array]:
    """The pairs of placements of neighbouring frames that agree, and the log likelihood ratio of each.

    The displacement changes by about `slope` for each pixel. To disagree further costs no more, so a seam can break.
    """
    frames, starts = np.unique(placements.owners, return_index=True)
    count, points = len(frames), points[frames]
    if count < 2:
        return np.empty((0, 2), np.int64), np.empty(0)
    nearest, own = KDTree(points).query(points, min(neighbours + 1, count))[1], np.arange(count)[:, None]
    keys = np.sort((np.minimum(own, nearest) * count + np.maximum(own, nearest))[nearest != own])
    first, second = np.divmod(keys[np.diff(keys, prepend=-1) > 0], count)
    changes = (slope * (np.hypot(*(points[first] - points[second]).T) + LEAST_GAP_PX)) ** 2
    starts = np.append(starts, len(placements.owners))
    return _agree(first, second, 2 * changes / (2 + changes), starts, placements.moves, placements.covariances)


@kernel
def _weigh(
    starts: Array, chosen: Array, centres: Array, moves: Array, spreads: Array, costs: Array, whiten: Array
) -> tuple[Array, Array, Array]:
    """Each match's share, or zero if it is dropped, and its displacement's posterior. `whiten` is lower triangular."""
    shares, means, covariances = np.zeros(len(costs)), np.empty((len(costs), 2)), np.empty((len(costs), 3))
    p, q, r = whiten[0, 0], whiten[1, 0], whiten[1, 1]
    for i in range(len(chosen)):
        if not chosen[i]:
            continue
        total, count = LEAST_CHANCE, 0
        for k in range(starts[i], starts[i + 1]):
            x, y = moves[k, 0] - centres[i, 0], moves[k, 1] - centres[i, 1]
            x, y = p * x, q * x + r * y
            ax, ay = p * spreads[k, 0, 0], q * spreads[k, 0, 0] + r * spreads[k, 0, 1]
            bx, by = p * spreads[k, 1, 0], q * spreads[k, 1, 0] + r * spreads[k, 1, 1]
            xx, xy, yy = 1 + ax * ax + bx * bx, ax * ay + bx * by, 1 + ay * ay + by * by
            det = xx * yy - xy * xy
            means[k, 0], means[k, 1] = (yy * x - xy * y) / det, (xx * y - xy * x) / det
            covariances[k, 0], covariances[k, 1], covariances[k, 2] = 1 - yy / det, xy / det, 1 - xx / det
            misfit = x * means[k, 0] + y * means[k, 1] + costs[k]
            if misfit < PLAUSIBLE:
                shares[k] = abs(ax * by - ay * bx) / math.sqrt(det) * math.exp(-misfit / 2)
                total, count = total + shares[k], count + 1
        for _ in range(count - MOST_RIVALS):
            least, worst = math.inf, 0
            for k in range(starts[i], starts[i + 1]):
                if 0 < shares[k] < least:
                    least, worst = shares[k], k
            shares[worst] = 0
        for k in range(starts[i], starts[i + 1]):
            shares[k] /= total
    return shares, means, covariances


@kernel
def _agree(
    first: Array, second: Array, changes: Array, starts: Array, moves: Array, covariances: Array
) -> tuple[Array, Array]:
    """The density of two displacements' difference, against that for unrelated frames, whose variance is 2."""
    most = 0
    for n in range(len(first)):
        most += (starts[first[n] + 1] - starts[first[n]]) * (starts[second[n] + 1] - starts[second[n]])
    pairs, logs, count = np.empty((most, 2), np.int64), np.empty(most), 0
    for n in range(len(first)):
        for a in range(starts[first[n]], starts[first[n] + 1]):
            for b in range(starts[second[n]], starts[second[n] + 1]):
                x, y = moves[a, 0] - moves[b, 0], moves[a, 1] - moves[b, 1]
                xx = covariances[a, 0] + covariances[b, 0] + changes[n]
                xy = covariances[a, 1] + covariances[b, 1]
                yy = covariances[a, 2] + covariances[b, 2] + changes[n]
                det = xx * yy - xy * xy
                misfit = (yy * x * x - 2 * xy * x * y + xx * y * y) / det
                ratio = 2 / math.sqrt(det) * math.exp(-misfit / 2) if misfit < MAX_MISFIT else 0.0
                if ratio > LEAST_RATIO:
                    pairs[count, 0], pairs[count, 1], logs[count] = a, b, math.log((1 + ratio) / (1 + LEAST_RATIO))
                    count += 1
    return pairs[:count], logs[:count]
