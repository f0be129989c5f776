"""One correction through the anchors of all the blocks: flat, or with relief as fine as the blocks are dense."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sar2map.pipeline.fit.hypothesis import RELIEF_ODDS, transform_of
from sar2map.pipeline.large.blocks import Anchor
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.field.posterior import Posterior, Sites
from sar2map.solvers.field.relief import TIERS, Relief
from sar2map.solvers.field.trend import Trend

ROUNDS = 4  # in which the relief's size and the anchors' own scatter are learnt
LEAST_SCATTER_PX = 0.03
WORTH_A_WARP_PX = 0.3  # in multilooked pixels: a warp costs a resampling, so it must remove this much scatter


@dataclass(frozen=True, eq=False)
class Joint:
    posterior: Posterior
    scatter_px: float  # of the anchors about the correction, beyond their own errors
    score: float

    @cached_property
    def transform(self) -> Transform:
        return transform_of(self.posterior)


def fit_anchors(anchors: Sequence[Anchor], trend: Trend, block_px: float, looks: int) -> Joint:
    best = _fit(anchors, trend, None)
    spacing_px, axes = block_px * 2 ** max(math.floor(math.log2(trend.half_px / block_px)), 0), 5.0 * looks * np.eye(2)
    misses = 0
    while (
        best.scatter_px > WORTH_A_WARP_PX * looks / (3 if best.posterior.relief else 1)
        and spacing_px >= block_px
        and misses < 2
    ):
        finer = _fit(
            anchors, trend, Relief.over(trend.box, TIERS[1]._replace(spacing_px=spacing_px, unresolved=0.0), axes)
        )
        best, misses = (finer, 0) if finer.score > best.score else (best, misses + 1)
        spacing_px /= 2
    return best


def _fit(anchors: Sequence[Anchor], trend: Trend, relief: Relief | None) -> Joint:
    points, moves, covariances = (np.array(column) for column in zip(*anchors, strict=True))
    variances, axes = np.linalg.eigh(covariances)
    normals: Array = axes.swapaxes(1, 2).reshape(-1, 2)
    points, variances = np.repeat(points, 2, axis=0), variances.ravel()
    offsets, scatter = (np.repeat(moves, 2, axis=0) * normals).sum(axis=1), 0.3**2
    for _ in range(ROUNDS):
        precisions = 1 / (variances + scatter)
        posterior = Posterior.of(Sites(points, normals, precisions, precisions * offsets), trend, relief)
        score = posterior.log_evidence + float((np.log(precisions) - precisions * offsets**2).sum()) / 2
        means, spread = posterior.along(points, normals)
        left = np.maximum(1 - spread * precisions, 0.05)  # the share of each anchor's variance that the fit leaves
        excess = np.average((offsets - means) ** 2 - left * variances, weights=precisions**2) / np.average(
            left, weights=precisions**2
        )
        scatter = max(float(excess), LEAST_SCATTER_PX**2)
        if relief and posterior.inverse is not None:
            relief = relief.learnt(posterior.unknowns(posterior.terms.mean), posterior.inverse)
    return Joint(posterior, math.sqrt(scatter), score + RELIEF_ODDS * bool(relief))
