"""Means and 95 % confidence intervals over the trials at each level."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy import stats

from sar2map.solvers.compute import Array

KEYS = ["sweep", "level", "matcher"]
SCORES = ("correct_of_surviving", "correct_of_all", "clutter_unmatched", "error_px")
OUTCOMES = ("right", "refused", "wrong", "failed")
RESAMPLES = 2000  # settles the ends of an interval to about 1 % of its width
DEPENDABLE = 0.9  # a pair has broken down at a level where fewer trials than this are right


def summarise(trials: pd.DataFrame) -> pd.DataFrame:
    """One row for each sweep, level and matcher. The interval of a score `x` is `x_low` to `x_high`."""
    groups = trials.groupby(KEYS, sort=False)
    return pd.DataFrame({**dict(zip(KEYS, key, strict=True)), **_summary(group)} for key, group in groups)


def breakdown(levels: pd.DataFrame) -> tuple[float | None, float | None]:
    """From one matcher's summary of one sweep: the last level before it breaks down, and the level where it does."""
    broken = ((levels.share_right < DEPENDABLE) | (levels.wrong > 0)).cummax()
    held, lost = levels.level[~broken], levels.level[broken]
    return (held.iloc[-1] if len(held) else None), (lost.iloc[0] if len(lost) else None)


def mean_interval(values: Array) -> tuple[float, float, float]:
    """The mean of the finite values, and its percentile bootstrap interval."""
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return (values[0] if len(values) else np.nan), np.nan, np.nan
    means = np.random.default_rng(0).choice(values, (RESAMPLES, len(values))).mean(1)
    low, high = np.percentile(means, [2.5, 97.5])
    return values.mean(), low, high


def _summary(trials: pd.DataFrame) -> dict[str, float]:
    row: dict[str, float] = {"trials": len(trials)}
    if "outcome" in trials:
        counts = {outcome: int((trials.outcome == outcome).sum()) for outcome in OUTCOMES}
        low, high = stats.binomtest(counts["right"], len(trials)).proportion_ci(method="wilson")
        row |= counts | _named("share_right", (counts["right"] / len(trials), low, high))
    for score in SCORES:
        if score in trials:
            row |= _named(score, mean_interval(trials[score].to_numpy(float)))
    return row | {"median_seconds": trials.seconds.median()}


def _named(score: str, values: tuple[float, float, float]) -> dict[str, float]:
    return dict(zip((score, f"{score}_low", f"{score}_high"), values, strict=True))
