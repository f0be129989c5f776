"""Fill the gaps in a DEM from their rims, and say how far off each filled post may be."""

import math
from collections.abc import Callable

import numpy as np

from sar2map.pipeline.boxes import cell_centres
from sar2map.pipeline.terrain.heights import DOUBT_CODES, bilinear
from sar2map.solvers.compute import Array, kernel

UNKNOWN_SLOPE = 0.3  # ground may rise or fall this steeply away from the last known post
FAR_M = 1500.0  # further into a gap than this, its rim says less than the heights that come with a scene


def fill_gaps(posts: Array, post_m: float, fallback: Callable[[Array], Array] | None = None) -> Array | None:
    """Replace each NaN, in place. Returns the doubts' codes, or None if there was no gap.

    Heights are above the sea. A doubt is at most the height that was filled in, so a gap with the sea all round it, as
    a missing tile has, is taken for sea. `fallback` gives rough heights at places far from any post.
    """
    if not np.isnan(posts.min()):
        return None
    levels = [posts, _halved(posts, True)]
    while max(levels[-1].shape) > 2:
        levels.append(_halved(levels[-1], False))
    levels[-1][np.isnan(levels[-1])] = np.nanmean(levels[-1])
    depths = np.zeros(levels[-1].shape, np.uint8)
    for k in reversed(range(len(levels) - 1)):
        gaps = np.isnan(levels[k]) if fallback and k == max(round(math.log2(FAR_M / post_m)), 1) else None
        depths = _filled(levels[k], levels[k + 1], depths, UNKNOWN_SLOPE * post_m * 2**k / 2, k == 0)
        if fallback and gaps is not None and gaps.any():
            levels[k][gaps] = fallback(cell_centres(gaps.shape, 2**k)[gaps.ravel()])
    return depths


@kernel
def _halved(fine: Array, only_rims: bool) -> Array:
    """The mean of the known posts in each square of four, or of those among them that are beside a gap."""
    rows, columns = fine.shape
    coarse = np.empty((max((rows + 1) // 2, 2), max((columns + 1) // 2, 2)), np.float32)
    for j in range(coarse.shape[0]):
        for i in range(coarse.shape[1]):
            total, count = 0.0, 0
            for y in range(2 * j, min(2 * j + 2, rows)):
                for x in range(2 * i, min(2 * i + 2, columns)):
                    beside = fine[y, max(x - 1, 0)] + fine[y, min(x + 1, columns - 1)]
                    beside += fine[max(y - 1, 0), x] + fine[min(y + 1, rows - 1), x]
                    if not math.isnan(fine[y, x]) and (math.isnan(beside) or not only_rims):
                        total, count = total + fine[y, x], count + 1
            coarse[j, i] = total / count if count else np.nan
    return coarse


@kernel
def _filled(fine: Array, coarse: Array, coarse_doubts: Array, rise_m: float, is_last: bool) -> Array:
    doubts = np.zeros(fine.shape, np.uint8)
    for y in range(fine.shape[0]):
        for x in range(fine.shape[1]):
            if math.isnan(fine[y, x]):
                fine[y, x] = bilinear(coarse, x / 2 + 0.25, y / 2 + 0.25)
                doubt_m = bilinear(coarse_doubts, x / 2 + 0.25, y / 2 + 0.25) ** 2 / DOUBT_CODES + rise_m
                doubt_m = min(doubt_m, abs(fine[y, x])) if is_last else doubt_m
                doubts[y, x] = min(round(math.sqrt(DOUBT_CODES * doubt_m)), 255)
    return doubts
