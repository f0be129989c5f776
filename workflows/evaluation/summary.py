"""Means and 95 % confidence intervals over the trials at each level, and which matcher leads."""

import numpy as np
import pandas as pd
from scipy import stats

from sar2map.solvers.compute import Array

KEYS = ["sweep", "level", "matcher"]
SHARES = ("correct_of_surviving", "correct_of_all", "clutter_unmatched")
OUTCOMES = ("right", "refused", "wrong", "failed")
RISK = 0.05  # that an interval misses, or that noise is called a lead
RESAMPLES = 10_000  # settles the ends of an interval to about 1 % of its width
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


def share_interval(values: Array) -> tuple[float, float, float]:
    """The mean of the finite values, which lie from 0 to 1, and Gaffke's interval for it.

    It weighs the values at random together with one more, at 0 for the lower end and at 1 for the upper: the trial
    that has not been seen. So it stays wide when a few trials agree. For values of 0 and 1 it is Clopper and Pearson's.

    >>> [round(float(end), 1) for end in share_interval(np.ones(10))]
    [1.0, 0.7, 1.0]
    """
    values = values[np.isfinite(values)]
    if not len(values):
        return np.nan, np.nan, np.nan
    weights = np.random.default_rng(0).dirichlet(np.ones(len(values) + 1), RESAMPLES)
    means = weights[:, 1:] @ values
    return values.mean(), np.quantile(means, RISK / 2), min(np.quantile(means + weights[:, 0], 1 - RISK / 2), 1.0)


def mean_interval(values: Array) -> tuple[float, float, float]:
    """The mean of the finite values, which are not negative, and Student's interval for it."""
    values = values[np.isfinite(values)]
    if len(values) < 2:
        return (values[0] if len(values) else np.nan), np.nan, np.nan
    reach = stats.t.isf(RISK / 2, len(values) - 1) * stats.sem(values)
    return values.mean(), max(values.mean() - reach, 0.0), values.mean() + reach


def leader_words(trials: pd.DataFrame) -> str | None:
    """Which matcher leads, and whether that is more than noise. None if there is only one.

    A seed keeps its neighbourhood from level to level, so only seeds are independent: the sign test counts those.
    """
    if trials.matcher.nunique() < 2:
        return None
    is_scene = "outcome" in trials
    score = trials.outcome == "right" if is_scene else trials.correct_of_surviving
    by_seed = score.astype(float).groupby([trials.seed, trials.matcher], sort=False).mean().unstack()
    means = by_seed.mean().sort_values(ascending=False, kind="stable")
    (best, first), (second, next_best) = list(means.items())[:2]
    measure = "of the trials right" if is_scene else "of the surviving lines correct"
    if np.isclose(first, next_best):
        return f"No matcher leads: {best} and {second} both have {first:.3f} {measure}."
    gaps = by_seed.drop(columns=best).rsub(by_seed[best], axis=0).round(12)
    close = [name for name in means.index[1:] if not _is_ahead(gaps[name])]
    words = f"{best} leads, with {first:.3f} {measure} against {next_best:.3f} for {second}."
    if not close:
        return f"{words} That is more than noise: it is ahead on {(gaps[second] > 0).sum()} of {len(gaps)} seeds."
    count = f"{len(gaps)} trial{'s' * (len(gaps) > 1)}"
    return f"{words} With {count} at each level, its lead over {', '.join(close)} could be noise."


def _is_ahead(gaps: pd.Series) -> bool:
    """Two-sided, since the leader was picked from the same trials."""
    wins, losses = (gaps > 0).sum(), (gaps < 0).sum()
    return bool(stats.binom.cdf(losses, wins + losses, 0.5) <= RISK / 2)


def _summary(trials: pd.DataFrame) -> dict[str, float]:
    row: dict[str, float] = {"trials": len(trials)}
    if "outcome" in trials:
        counts = {outcome: int((trials.outcome == outcome).sum()) for outcome in OUTCOMES}
        row |= counts | _named("share_right", share_interval((trials.outcome == "right").to_numpy(float)))
    for score, interval in {**dict.fromkeys(SHARES, share_interval), "error_px": mean_interval}.items():
        if score in trials:
            row |= _named(score, interval(trials[score].to_numpy(float)))
    return row | {"median_seconds": trials.seconds.median()}


def _named(score: str, values: tuple[float, float, float]) -> dict[str, float]:
    return dict(zip((score, f"{score}_low", f"{score}_high"), values, strict=True))
