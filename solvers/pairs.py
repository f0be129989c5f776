"""A quick pose for data whose lines are whole: two pairs of lines of equal length propose a rigid motion."""

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.segments import lengths
from sar2map.solvers.vote import Spread

MOST_LINES = 100  # the longest data lines, whose lengths are the rarest and whose headings are the best known
MOST_PAIRS = 20_000
MOST_CHECKS = 1e7  # pairs tried against pairs
TOLERANCE = 3.5  # in deviations of an end's noise
FEWEST_AGREEING = 9  # chance brings about five pairs together
LEAST_SHARE = 0.15  # of the lines tried; fewer suggest fragments or a warp, which the field vote copes with
LEAST_SPREAD = 0.7  # the agreeing lines must span this share of the data, or a warp may lie beyond them


def rigid_pose(data: Array, model: Array, noise: float) -> Array | None:
    """The `(2, 3)` motion from data to model that puts the most whole lines on whole lines, if those are enough."""
    tolerance, order = TOLERANCE * noise, np.argsort(lengths(model))
    chosen = np.argsort(-lengths(data), kind="stable")[:MOST_LINES]
    low, high = (np.searchsorted(lengths(model)[order], lengths(data)[chosen] + end) for end in (-tolerance, tolerance))
    chosen = chosen[np.cumsum(high - low) <= MOST_PAIRS]
    partners = [order[low[k] : high[k]] for k in range(len(chosen))]
    if sum(len(each) > 0 for each in partners) < FEWEST_AGREEING:
        return None
    owners = np.repeat(chosen, [len(each) for each in partners])
    mine, theirs = data[owners] @ [1, 1j], model[np.concatenate(partners)] @ [1, 1j]
    agreeing, turn, shift = _consensus(mine, theirs, owners, int(MOST_CHECKS / len(owners)), tolerance)
    if len(agreeing) < max(FEWEST_AGREEING, LEAST_SHARE * len(chosen)):
        return None
    if Spread.of(data[owners[agreeing]]).radius < LEAST_SPREAD * Spread.of(data[chosen]).radius:
        return None
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag]])


@helper
def _squared(z: complex) -> float:
    return z.real * z.real + z.imag * z.imag


@helper
def _lies_on(mine: Array, theirs: Array, k: int, turn: complex, shift: complex, tolerance: float) -> bool:
    one, other = turn * mine[k, 0] + shift, turn * mine[k, 1] + shift
    forward = _squared(one - theirs[k, 0]) + _squared(other - theirs[k, 1])
    return min(forward, _squared(one - theirs[k, 1]) + _squared(other - theirs[k, 0])) < 2 * tolerance**2


@helper
def _motion(points: Array, targets: Array, members: Array) -> tuple[complex, complex]:
    """The least-squares turn (a unit complex number) and shift."""
    start = end = turn = 0j
    for k in members:
        start, end = start + points[k] / len(members), end + targets[k] / len(members)
    for k in members:
        turn += (targets[k] - end) * np.conj(points[k] - start)
    turn *= 1 / (abs(turn) + 1e-300)
    return turn, end - turn * start


@kernel
def _consensus(
    mine: Array, theirs: Array, owners: Array, seeds: int, tolerance: float
) -> tuple[Array, complex, complex]:
    """Ends are complex numbers. Each seed pair gathers the pairs that keep their distance and bearing from it."""
    points, targets = (mine[:, 0] + mine[:, 1]) / 2, (theirs[:, 0] + theirs[:, 1]) / 2
    best, best_turn, best_shift = np.empty(0, np.int64), 1 + 0j, 0j
    friends, turns, found = (
        np.empty(len(mine), np.int64),
        np.empty(len(mine), np.complex128),
        np.empty(len(mine), np.int64),
    )
    for seed in range(min(seeds, len(mine))):
        count = 0
        for k in range(len(mine)):
            here, there = _squared(points[k] - points[seed]), _squared(targets[k] - targets[seed])
            if (here - there) ** 2 > tolerance**2 * (here + there) or min(here, there) < (4 * tolerance) ** 2:
                continue
            turn = (targets[k] - targets[seed]) * np.conj(points[k] - points[seed]) * (1 / np.sqrt(here * there))
            shift = (targets[seed] + targets[k] - turn * (points[seed] + points[k])) * 0.5
            if _lies_on(mine, theirs, seed, turn, shift, tolerance) and _lies_on(
                mine, theirs, k, turn, shift, tolerance
            ):
                friends[count], turns[count] = k, turn
                count += 1
        if count < max(len(best), FEWEST_AGREEING) * 2 // 3:
            continue
        most = 0
        for one in range(count):  # the largest set of friends that agree on the turn
            size = 0
            for other in range(count):
                size += _squared(turns[one] - turns[other]) < 0.04**2
            if size > most:
                most = 0
                for other in range(count):
                    found[most] = friends[other]
                    most += _squared(turns[one] - turns[other]) < 0.04**2
        if most < max(len(best), FEWEST_AGREEING) // 2:
            continue
        turn, shift = _motion(points, targets, found[:most])
        count = 0
        for k in range(len(mine)):
            if (count == 0 or owners[found[count - 1]] != owners[k]) and _lies_on(
                mine, theirs, k, turn, shift, tolerance
            ):
                found[count] = k
                count += 1
        if count > len(best):
            best = found[:count].copy()
            best_turn, best_shift = _motion(points, targets, best)
    return best, best_turn, best_shift
