"""Fit the lean to the image, and weigh the evidence for it, as the field is fitted: by expectation propagation."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sar2map.pipeline.fit.clues import image_clues
from sar2map.pipeline.fit.hypothesis import USUAL_NOISE
from sar2map.pipeline.judge.verdict import BEYOND_DOUBT
from sar2map.pipeline.match.overlay import Overlay, Pieces
from sar2map.solvers.compute import Array
from sar2map.solvers.field.propagation import propagate
from sar2map.solvers.field.trend import Trend
from sar2map.solvers.segments import midpoints

SHIFT_PX = 100.0  # the deviation of the shift, the same for every account of a scene
SLOPE = 0.002  # of each term of an affine: enough that a slight one is not taken for a lean
GROWTH_PER_M = 2e-6  # of the lean's growth towards the radar, which is about this from orbit
ROUNDS = 6
AROUND = 8  # pieces of the relief's lines whose heights are averaged: enough to take in both edges of a slope
BANDS = 8  # of heights, with as many pieces in each
MIXED = np.ones(3)  # every kind of line, until the fit knows better


class Belief(NamedTuple):
    """What is known of the lean beforehand, in multilooked pixels for a metre of height."""

    lean_px: Array
    deviation_px: float
    growth: float = 0.0  # for each metre

    def scaled(self, factor: float) -> Belief:
        """For pixels that are `factor` times smaller."""
        return self._replace(lean_px=self.lean_px * factor, deviation_px=self.deviation_px * factor)


class Account(NamedTuple):
    """How the map, at its heights, lies on a view."""

    lean_px: Array
    shift_px: Array
    growth: float = 0.0
    kinds: Array = MIXED
    evidence: float = -math.inf  # log odds against chance, with the freedom of the lean paid for
    spread: float = 0.0  # the share of the support that is not from the best quarter of the heights

    def scaled(self, factor: float) -> Account:
        return self._replace(lean_px=self.lean_px * factor, shift_px=self.shift_px * factor)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Leaning(Trend):
    """For one set of clues. Its terms are an affine's (6), the lean (2) and the lean's growth."""

    rises: Array
    growths: Array  # (n, 2) how far the growth moves each
    deviation_px: float

    def design(self, points: Array, directions: Array) -> Array:
        growing = (self.growths * directions).sum(axis=1)
        return np.column_stack([super().design(points, directions), self.rises[:, None] * directions, growing])

    @cached_property
    def _mixture(self) -> tuple[Array, Array]:
        deviations = [SHIFT_PX] * 2 + [SLOPE * self.half_px] * 4 + [self.deviation_px] * 2 + [GROWTH_PER_M]
        return np.array([deviations]), np.zeros(1)


def polish(
    overlay: Overlay, segments: Array, rises: Array, nearer_m: Array, start: Account, belief: Belief, slack_px: float
) -> Account:
    """`segments` are the overlay's lines, cut short and placed by `start`, which is good to `slack_px`.

    Each has a rise above the reference, and lies `nearer_m` to the radar than the scene's centre does.
    """
    inside = np.flatnonzero(overlay.is_valid(midpoints(segments)))
    if not len(inside):
        return start._replace(evidence=-math.inf)
    clues = image_clues(replace(overlay, kinds=start.kinds), Pieces(segments[inside], segments[inside], inside))
    growths = (rises * nearer_m)[inside, None] * start.lean_px
    trend = _Leaning(overlay.box, rises=rises[inside], growths=growths, deviation_px=belief.deviation_px)
    # The field takes the scene to the map, so its terms are the opposite of how the map moves from the belief.
    terms = -np.concatenate(
        [start.shift_px, np.zeros(4), start.lean_px - belief.lean_px, [start.growth - belief.growth]]
    )
    centres = trend.design(clues.points, clues.normals) @ terms
    variances = np.full(len(centres), slack_px**2)
    estimate = propagate(clues._replace(centres=centres), trend, None, centres, variances, USUAL_NOISE, ROUNDS)
    found = -estimate.posterior.terms.mean
    bands = np.argsort(np.argsort(rises[inside])) * BANDS // len(inside)
    supports = np.sort(np.bincount(bands, estimate.support, BANDS).clip(0))
    spread = float(supports[: -BANDS // 4].sum() / (supports.sum() + 1e-9))
    growth = belief.growth + found[8]
    return Account(belief.lean_px + found[6:8], found[:2], growth, start.kinds, estimate.log_evidence, spread)


def polish_ridges(
    overlay: Overlay, segments: Array, rises: Array, nearer_m: Array, start: Account, belief: Belief, slack_px: float
) -> Account:
    """A bright slope's two edges lie at unlike heights, so one that shows wider than it is drawn passes for more lean.

    So each piece takes the mean height of those around it and, if there are enough crests, those alone place it.
    """
    points, are_crests = midpoints(segments), ~overlay.map_lines.areal
    means = rises[KDTree(points).query(points, AROUND)[1]].mean(axis=1) if len(rises) > AROUND else rises
    whole = polish(overlay, segments, means, nearer_m, start, belief, slack_px)
    segments, rises, nearer_m = segments[are_crests], rises[are_crests], nearer_m[are_crests]
    crests = polish(overlay.keeping(are_crests), segments, rises, nearer_m, start, belief, slack_px)
    return crests._replace(evidence=whole.evidence, spread=whole.spread) if crests.evidence > BEYOND_DOUBT else whole
