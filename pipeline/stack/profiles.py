"""What each date shows across each border: a step between two fields, or a ridge such as a road or a hedge.

A step has a size of its own on each date, since crops change. A ridge has one size on all. Sizes are in nepers.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from sar2map.pipeline.nodes import Mapping
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.stack.borders import ACROSS_PX, Stations
from sar2map.pipeline.stack.correlation import MEDIAN_SQUARE
from sar2map.pipeline.stack.view import sampled
from sar2map.solvers.compute import Array

OFFSETS_PX = np.arange(-4, 4.1, 0.25)  # at which a border is sought
HERE = len(OFFSETS_PX) // 2
STEPS = special.ndtr((ACROSS_PX - OFFSETS_PX[:, None]) / 0.55)  # blurred by a pixel, and by interpolating between them
RIDGES = np.exp(-(((ACROSS_PX - OFFSETS_PX[:, None]) / 1.1) ** 2) / 2)
USUAL = 0.7  # the deviation of a step or a ridge that shows: 3 dB
UNEVEN = 0.08  # the deviation of a step or a ridge within one field, from its soil and moisture: a third of a decibel
SHARED_SPECKLE = 1.2  # neighbouring pieces share a little of their noise, which their differences do not show
PLACED_PX = 2.0  # a date has a say only where its error is smaller


class Reading(NamedTuple):
    """Of one date. Where it has no say, the weight is zero."""

    profiles: Array  # (borders, len(ACROSS_PX)) about their mean, and zero outside their windows
    levels: Array  # (borders,) that mean, over the date's usual one
    weights: Array  # (borders,) the inverse variance of a profile's values, as a step feels it
    ridge_noise: float  # the variance as a ridge feels it, over that
    along: Array  # (pieces, len(ACROSS_PX)) from each piece's profile to the next; the usual one is of length 1


def read_profiles(
    stations: Stations, unit_m: float, scene: Scene, registration: Registration, to_pixels: Mapping
) -> Reading:
    """`unit_m` is the size of the stations' pixel, and `to_pixels` takes them to the scene's."""
    assert registration.accuracy
    windows, owners = stations.windows, stations.owners
    points, ahead = to_pixels(stations.points), to_pixels(stations.points + stations.normals)
    looks = max(int(unit_m / registration.accuracy.pixel_m + 0.1), 1)
    at = np.column_stack([np.ones(len(ACROSS_PX)), ACROSS_PX]) @ (np.stack([points, ahead - points], 1) / looks)
    counts = np.diff(stations.starts, append=len(points))
    pieces = np.add.reduceat(sampled(scene, at, looks), stations.starts) / counts[:, None]
    pieces = np.where(windows[owners], pieces, 0)
    counts *= np.isfinite(pieces).all(axis=1)
    counts[counts > 0] *= registration.ce90_at(points[stations.starts[counts > 0]]) < PLACED_PX * unit_m
    pieces[counts == 0] = 0
    means = pieces.sum(axis=1) / windows.sum(axis=1)[owners]
    pieces = (pieces - means[:, None]) * windows[owners]
    totals = np.bincount(owners, counts, len(windows))
    profiles, levels = np.zeros(windows.shape), np.bincount(owners, counts * means, len(windows)) / totals.clip(1)
    np.add.at(profiles, owners, counts[:, None] * pieces)
    pairs = np.flatnonzero((np.diff(owners) == 0) & (counts[:-1] * counts[1:] > 0))
    if not len(pairs):
        return Reading(profiles, levels, 0 * totals, 1.0, 0 * pieces)
    changes = np.diff(pieces, axis=0)[pairs] / np.sqrt(1 / counts[pairs] + 1 / counts[pairs + 1])[:, None]
    step_noise, ridge_noise = (_noise(changes, windows[owners[pairs]], each[HERE]) for each in (STEPS, RIDGES))
    squares, along = (changes**2).sum(axis=1) / windows.sum(axis=1)[owners[pairs]], np.zeros_like(pieces)
    along[pairs] = changes / np.sqrt(np.median(squares) * windows.sum(axis=1)[owners[pairs], None] + 1e-9)
    levels -= np.median(levels[totals > 0])
    return Reading(profiles / totals.clip(1)[:, None], levels, totals / step_noise, ridge_noise / step_noise, along)


def _noise(changes: Array, windows: Array, shape: Array) -> float:
    """The variance at one station, from how a shape's size changes from one piece of a border to the next."""
    squares = (changes @ shape) ** 2 / _products(windows, shape[None], shape[None])[:, 0]
    return SHARED_SPECKLE * float(np.median(squares)) / MEDIAN_SQUARE + 1e-9


def _products(windows: Array, one: Array, other: Array) -> Array:
    """Of two shapes at each offset, within each window and about their means there."""
    return windows @ (one * other).T - (windows @ one.T) * (windows @ other.T) / windows.sum(axis=1, keepdims=True)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The first three are for each border and offset. The others are for each date and border, where the map has it."""

    odds: Array  # the log odds that a border shows
    gains: Array  # how much of the profiles' squares a step and a ridge explain, in variances
    remains: Array  # the log odds that, besides those, a step shows where the map has it
    steps: Array
    variances: Array  # of the steps; infinite where the date has no say
    levels: Array

    @classmethod
    def of(cls, stations: Stations, readings: Iterable[Reading]) -> Evidence:
        """Least squares by Gram and Schmidt: the step, then the ridge, then the step on the map's line."""
        windows, here = stations.windows, STEPS[[HERE]]
        step_norms = _products(windows, STEPS, STEPS).clip(1e-9)
        ridge_on_step, here_on_step = (_products(windows, STEPS, each) / step_norms for each in (RIDGES, here))
        ridge_norms = (_products(windows, RIDGES, RIDGES) - ridge_on_step**2 * step_norms).clip(1e-9)
        here_on_ridge = (_products(windows, RIDGES, here) - ridge_on_step * here_on_step * step_norms) / ridge_norms
        here_norms = (step_norms[:, [HERE]] - here_on_step**2 * step_norms - here_on_ridge**2 * ridge_norms).clip(1e-9)
        odds, gains, remains, ridges, total, ridge_total = np.zeros((6, *step_norms.shape))
        by_date, alongs, pairs = [], np.zeros(1), np.zeros(1)
        for profiles, levels, weights, ridge_noise, along in readings:
            alongs, pairs = alongs + along, pairs + along.any(axis=1)
            has_say, weights, step_sums = weights > 0, weights[:, None] + 1e-12, profiles @ STEPS.T
            ridge_sums = profiles @ RIDGES.T - ridge_on_step * step_sums
            here_sums = step_sums[:, [HERE]] - here_on_step * step_sums - here_on_ridge * ridge_sums
            steps, variances = step_sums / step_norms, 1 / (weights * step_norms) + UNEVEN**2
            odds += _on_some_dates(steps, variances)
            remains += _on_some_dates(here_sums / here_norms, 1 / (weights * here_norms) + UNEVEN**2)
            gains += weights * step_sums * steps
            ridges += weights * ridge_sums
            total += weights * ridge_norms
            ridge_total += weights * ridge_norms / ridge_noise
            by_date.append(np.array([steps[:, HERE], np.where(has_say, variances[:, HERE], np.inf), levels], "f4"))
        ridge_odds = log_odds(ridges / total, 1 / ridge_total + UNEVEN**2)
        inside = np.all([windows[:, np.searchsorted(ACROSS_PX, OFFSETS_PX + side)] for side in (-1, 1)], axis=0)
        odds = np.where(inside, np.max([odds, ridge_odds, odds + ridge_odds], axis=0), -np.inf)
        gains, texture = (gains + ridges**2 / total) * inside, _texture(stations, alongs, pairs)[:, None]
        return cls(odds / texture, gains / texture, remains / texture, *np.stack(by_date, axis=1))


def _texture(stations: Stations, alongs: Array, pairs: Array) -> Array:
    """How many times more each border's noise adds up over the dates than speckle would.

    Houses and trees are there on every date, so a hundred dates of a street say little more than one.
    """
    ratios, owners = (alongs**2).sum(axis=1)[pairs > 0] / pairs[pairs > 0], stations.owners[pairs > 0]
    total, count = (np.bincount(owners, each, len(stations.windows)) for each in (ratios, None))
    return np.maximum((total + (np.median(ratios) if len(ratios) else 1)) / (count + 1), 1)


def _on_some_dates(steps: Array, variances: Array) -> Array:
    """A date's log odds of a border, which shows as a step on about every other date."""
    odds = log_odds(steps, variances).astype(np.float32)
    return np.maximum(odds, 0) + np.log1p(np.exp(-np.abs(odds))) - np.float32(np.log(2))


def log_odds(sizes: Array, variances: Array, usual: Array | float = USUAL**2) -> Array:
    """That something with the `usual` variance is there, and not nothing."""
    return (sizes**2 / variances * usual / (usual + variances) - np.log1p(usual / variances)) / 2
