"""The verdict on each border: seen, moved, gone or unknown."""

from typing import NamedTuple

import numpy as np
import shapely
from scipy import spatial

from sar2map.pipeline.stack.profiles import OFFSETS_PX, Evidence, log_odds
from sar2map.solvers.compute import Array

SHOWS, SILENT = 5.0, 2.5  # log odds above which a border shows, and below which nothing does
MOVED_PX = 1.25  # a smaller offset may be the placement's error, or the map's
BETTER = 6.0  # variances more must be explained at an offset than near the map's line, for a border to have moved
SAME_CROP = 0.15  # the chance that two neighbours bear one crop
ONE_FIELD = 2.0  # the log odds with which its two sides must be one field, for a border to have gone
NEIGHBOURS, LEAST_SHOWN = 24, 0.5  # of so many borders around one that has moved or gone, this share must show
CLEAR_STEP = 3.0  # deviations, on one date


class Changes(NamedTuple):
    status: Array
    offsets_px: Array  # along each border's normals; NaN where it does not show
    dates: Array  # how many had a say
    dates_seen: Array  # on how many of them the two sides differ


def judge(evidence: Evidence, borders: Array, layers: Array) -> Changes:
    each, best, near = np.arange(len(borders)), evidence.gains.argmax(axis=1), np.abs(OFFSETS_PX) < MOVED_PX / 2
    offsets_px, is_inner = (
        OFFSETS_PX[best],
        np.isfinite(np.pad(evidence.odds, ((0, 0), (1, 1)), constant_values=-np.inf)),
    )
    is_found = (evidence.odds[each, best] > SHOWS) & is_inner[each, best] & is_inner[each, best + 2]
    lead = evidence.gains[each, best] - evidence.gains[:, near].max(axis=1)
    moved = is_found & (np.abs(offsets_px) > MOVED_PX) & (lead > BETTER) & (evidence.remains[each, best] < SILENT)
    seen = ~moved & (evidence.odds[:, near].max(axis=1) > SHOWS)
    dates_seen = (evidence.steps**2 > CLEAR_STEP**2 * evidence.variances).sum(axis=0)
    gone = (_odds_of_two_fields(evidence, seen) < -ONE_FIELD) & (evidence.odds.max(axis=1) < SILENT)
    dates = np.isfinite(evidence.variances).sum(axis=0)
    is_legible = _share_around(seen | moved, borders, np.where(dates > 0, layers, np.nan)) >= LEAST_SHOWN
    moved, gone = moved & is_legible, gone & is_legible
    status = np.select([seen, moved, gone], ["seen", "moved", "gone"], "unknown")
    offsets_px = np.where(is_found & (moved | (seen & (np.abs(offsets_px) <= MOVED_PX))), offsets_px, np.nan)
    return Changes(status, offsets_px, dates, dates_seen)


def _share_around(shows: Array, borders: Array, groups: Array) -> Array:
    """Of the nearest others in each one's group, by length. In a town, or a wood, a line that shows may be anything."""
    shares, middles = np.zeros(len(borders)), shapely.get_coordinates(shapely.centroid(borders))
    for group in np.unique(groups[np.isfinite(groups)]):
        peers = groups == group
        around = spatial.KDTree(middles[peers]).query(middles[peers], NEIGHBOURS + 1)[1][:, 1:]
        lengths = np.append(shapely.length(borders[peers]), 1e-9)[around]
        shares[peers] = (lengths * np.append(shows[peers], False)[around]).sum(axis=1) / lengths.sum(axis=1)
    return shares


def _odds_of_two_fields(evidence: Evidence, seen: Array) -> Array:
    """The log odds that each border's two sides are farmed apart, and not as one.

    They could differ only by as much as the ground there changes from date to date. Dates on which the other borders
    look alike count as one.
    """
    has_say = np.isfinite(evidence.variances)
    counts = has_say.sum(axis=0)
    levels = evidence.levels - (evidence.levels * has_say).sum(axis=0) / counts.clip(1)
    change = (levels**2 * has_say).sum(axis=0) / (counts - 1).clip(1)
    odds = np.logaddexp(
        np.log(SAME_CROP), np.log(1 - SAME_CROP) + log_odds(evidence.steps, evidence.variances, 2 * change)
    )
    steps = (evidence.steps * has_say)[:, seen]
    products = steps @ steps.T
    distinct = np.trace(products) ** 2 / max((products**2).sum(), 1e-9)
    return odds.sum(axis=0) * distinct / max(has_say.any(axis=1).sum(), 1)
