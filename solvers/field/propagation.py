"""Fit the field to ambiguous clues, by expectation propagation.

A clue's likelihood has several peaks, and may be all clutter. It is stood in for by the Gaussian (its site) that has
the same effect on what the other clues imply (its cavity). So an ambiguous clue says nothing until the others have
narrowed its choice, a chance match earns no more than chance, and certainty spreads from what is unmistakable.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.field.posterior import Posterior, Sites
from sar2map.solvers.field.relief import Relief
from sar2map.solvers.field.trend import Trend

MOST_ROUNDS = 14
SETTLED = 0.3  # rounds end when the evidence changes by less than this, plus a thousandth of itself
DAMPING = 0.8  # all sites change at once, so each takes only part of its step
PATCH_PX = 48.0  # clues within a square this wide may share an error
SHOWN_RANGE = (0.05, 0.9)  # no map is wholly seen, and one that is seen less than this says nothing
SCATTER_RANGE_PX = (0.7, 2.0)  # a narrower blur would show the steps of the ratios


class Clues(NamedTuple):
    """What each of some points says about its displacement along a normal.

    `ratios` holds its likelihood as a multiple of clutter's, at whole pixels to each side of its centre. They
    average 1, so that a clue laid at random gains nothing, and further off the ratio is 1.
    """

    points: Array  # (n, 2)
    normals: Array  # (n, 2)
    centres: Array  # (n,)
    ratios: Array  # (n, 2 * reach + 1)
    weights: Array  # (n,) how much of an independent observation each is

    def take(self, which: Array) -> Clues:
        return Clues(*(column[which] for column in self))


class Noise(NamedTuple):
    shown: float  # the share of the clues that are not clutter
    scatter_px: float  # how far a true peak lies from the map


@dataclass(frozen=True, eq=False)
class Estimate:
    posterior: Posterior
    sites: Sites
    noise: Noise
    support: Array  # (n,) each clue's weighted log likelihood ratio, under what the others imply
    slopes: Array  # (n,) its derivative
    log_evidence: float  # of the whole, against all the clues being clutter
    weight: float  # of all the clues

    @cached_property
    def dispersion(self) -> float:
        """How many times more the clues of a patch pull together than independent ones would; at least 1."""
        patches = np.unique(self.sites.points // PATCH_PX @ [1, 1j], return_inverse=True)[1]
        pulls = np.array([np.bincount(patches, self.slopes * part) for part in self.sites.normals.T])
        return max(1.0, float((pulls**2).sum() / max(self.slopes @ self.slopes, 1e-9)))


def propagate(
    clues: Clues,
    trend: Trend,
    relief: Relief | None,
    means: Array,
    variances: Array,
    noise: Noise,
    rounds: int = MOST_ROUNDS,
) -> Estimate:
    """Start from a belief about each clue's displacement. The noise and the relief's axes are learnt on the way."""
    sites = Sites(clues.points, clues.normals, np.zeros(len(means)), np.zeros(len(means)))
    extra, best, before = np.zeros(len(means)), None, -math.inf
    design = trend.design(clues.points, clues.normals)
    tilt = _tilted(clues, means, np.minimum(variances, (clues.ratios.shape[1] / 4) ** 2), extra, noise)
    for round_ in range(rounds):
        step = DAMPING if round_ else 1.0
        precisions = sites.precisions + step * (clues.weights * tilt.precisions - sites.precisions)
        sites = sites._replace(
            precisions=precisions, pulls=sites.pulls + step * (clues.weights * tilt.pulls - sites.pulls)
        )
        posterior = Posterior.of(sites, trend, relief, design)
        means, variances = _cavities(sites, *posterior.along(clues.points, clues.normals, design))
        if relief:
            extra = np.einsum("nk,nk->n", clues.normals @ posterior.unresolved, clues.normals)
        tilt = _tilted(clues, means, variances, extra, noise)
        support = clues.weights * tilt.logs
        total = posterior.log_evidence + float(support.sum() - _site_logs(sites, means, variances, clues.weights).sum())
        best = Estimate(
            posterior, sites, noise, support, clues.weights * tilt.slopes, total, float(clues.weights.sum())
        )
        if abs(total - before) < SETTLED + abs(total) / 1000:
            break
        before, noise = total, tilt.noise
        relief = relief and _learnt(best)
    assert best
    return best


def support_at(clues: Clues, variance: float, noise: Noise) -> Array:
    """Each clue's weighted log likelihood ratio if its displacement is the one at its centre, within a variance."""
    zeros = np.zeros(len(clues.centres))
    return clues.weights * _tilted(clues, clues.centres, zeros + variance, zeros, noise).logs


def _cavities(sites: Sites, means: Array, variances: Array) -> tuple[Array, Array]:
    widened = variances / np.maximum(1 - sites.precisions * variances, 0.05)
    return means + widened * (sites.precisions * means - sites.pulls), widened


def _site_logs(sites: Sites, means: Array, variances: Array, weights: Array) -> Array:
    """The logarithm of each whole site's mean under its cavity, times its weight."""
    precisions, pulls = sites.precisions / weights, sites.pulls / weights
    slopes, gains = pulls - precisions * means, 1 + precisions * variances
    return weights * (means * (pulls + slopes) + slopes**2 * variances / gains - np.log(gains)) / 2


def _learnt(estimate: Estimate) -> Relief:
    posterior, sites = estimate.posterior, estimate.sites
    assert posterior.relief and posterior.inverse is not None
    unknowns = posterior.unknowns(posterior.terms.mean)
    relief = posterior.relief.learnt(unknowns, posterior.inverse)
    if len(relief.axes) > 1:
        return relief
    quarter = np.array([[0.0, 1], [-1, 0]])  # a lone axis is turned by one step of Gauss and Newton
    gains = ((posterior.relief.warp(unknowns)(sites.points) @ quarter) * sites.normals).sum(axis=1)
    turn = estimate.slopes @ gains / (sites.precisions @ gains**2 + 10)
    return replace(relief, axes=relief.axes * math.cos(turn) + relief.axes @ quarter * math.sin(turn))


class _Tilt(NamedTuple):
    logs: Array
    slopes: Array
    precisions: Array
    pulls: Array
    noise: Noise  # a better guess of it


def _tilted(clues: Clues, means: Array, variances: Array, extra: Array, noise: Noise) -> _Tilt:
    logs, slopes, precisions = np.empty((3, len(means)))
    shown, scatter = _tilt(
        clues.ratios, clues.weights, means - clues.centres, variances, extra + noise.scatter_px**2, noise.shown,
        logs, slopes, precisions,
    )  # fmt: skip
    better = Noise(
        min(max(noise.shown + shown, SHOWN_RANGE[0]), SHOWN_RANGE[1]),
        min(math.sqrt(max(noise.scatter_px**2 + scatter, SCATTER_RANGE_PX[0] ** 2)), SCATTER_RANGE_PX[1]),
    )
    return _Tilt(logs, slopes, precisions, slopes + precisions * (means + variances * slopes), better)


@kernel
def _tilt(
    ratios: Array, weights: Array, means: Array, variances: Array, scatters: Array, shown: float,
    logs: Array, slopes: Array, precisions: Array,
) -> tuple[float, float]:  # fmt: skip
    """The log of each clue's mean likelihood under its cavity, its slope, and the precision that matches its curvature.

    A clue may not widen the posterior, which keeps that proper. Returns a step of Fisher scoring for `shown`,
    and one for the scatter's variance.
    """
    shown_slope = scatter_slope = 0.0
    shown_information = scatter_information = 4.0
    for n in range(len(means)):
        sharpness, middle = 1 / (variances[n] + scatters[n]), means[n] + ratios.shape[1] // 2
        reach = 4 / math.sqrt(sharpness)
        first, last = math.ceil(max(middle - reach, 0.0)), math.floor(min(middle + reach, ratios.shape[1] - 1.0))
        miss, value, slope, curve = first - middle, 0.0, 0.0, 0.0
        density = math.sqrt(sharpness / (2 * math.pi)) * math.exp(-miss * miss * sharpness / 2)
        step, decay = math.exp(-(miss + 0.5) * sharpness), math.exp(-sharpness)  # the Gaussian, by recurrence
        for k in range(first, last + 1):
            share = density * (ratios[n, k] - 1)
            value, slope, curve = value + share, slope + share * miss, curve + share * miss * miss
            miss, density, step = miss + 1, density * step, step * decay
        total, curve = 1 + shown * value, (curve * sharpness - value) * sharpness
        logs[n], slopes[n] = math.log(total), shown * slope * sharpness / total
        bend = max(slopes[n] ** 2 - shown * curve / total, 0.0)
        precisions[n] = bend / max(1 - variances[n] * bend, 0.02)
        shown_slope += weights[n] * value / total
        shown_information += weights[n] * (value / total) ** 2
        scatter_slope += weights[n] * shown * curve / (2 * total)
        scatter_information += weights[n] * (shown * curve / (2 * total)) ** 2
    return shown_slope / shown_information, scatter_slope / scatter_information
