"""Sharpen and rescore poses on a finer grid than the vote's, letting each become a full affine."""

import math
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.headings import Lines, local_energy, samples, spread_around, whiten
from sar2map.solvers.lanes import LANES, load, store
from sar2map.solvers.vote import Search

REACH = 4  # cells; a pose from a grid twice as coarse is good to two, plus what it could not express
BLOCKS = 8  # along the longer side of the data; each is small enough to move as a whole
STRAIN_UNIT = 0.05  # stretching one axis by this much
STIFFNESS = 1.3  # costs this many standard deviations of score
SIDE = 2 * REACH + 1


class Pose(NamedTuple):
    matrix: Array  # (2, 3), from data to model
    score: float  # in standard deviations of chance
    kinds: Array  # the score of each kind of data line on its own


class Rescorer:
    """The data's field and the model's samples at one cell size."""

    def __init__(self, data: Lines, model: Lines, cell: float, search: Search, is_rigid: bool = False) -> None:
        self.is_rigid = is_rigid
        self.field = whiten(spread_around(data, cell, 2 * REACH))
        self.energy = local_energy(self.field)
        self.energy += 0.1 * self.energy.mean(axis=(0, 1)) + 1e-9  # a blank sea is not certain to stay blank
        self.values = np.append(self.field.values, np.zeros(LANES, np.float32))  # the last row is read as whole lanes
        self.samples = samples(model.segments, cell)
        self.scale_unit = max(search.scale, STRAIN_UNIT)

    def __call__(self, matrix: Array) -> Pose:
        values, origin, cell = self.field
        to_cells = np.array([[1, 0, -origin[0]], [0, 1, -origin[1]], [0, 0, cell]]) / cell
        back = to_cells @ np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))
        count = values.shape[3]
        volumes = np.zeros((BLOCKS * BLOCKS, SIDE, math.ceil(SIDE * count / LANES) * LANES), np.float32)
        centres, variance, kinds = np.zeros((BLOCKS * BLOCKS, 3)), np.full(count, 1e-9), np.zeros(count)
        _correlate(self.values, self.energy, self.samples, back, volumes, centres, variance)
        occupied = centres[:, 2] > 0
        if not occupied.any():
            return Pose(matrix, 0.0, kinds)
        volumes = volumes[occupied, :, : SIDE * count].reshape(-1, SIDE, SIDE, count)
        volumes, centres = (
            volumes / np.sqrt(variance / 2, dtype=np.float32),
            centres[occupied, :2] / centres[occupied, 2:],
        )
        middle = centres.mean(axis=0)
        half = max(float(np.abs(centres - middle).max()), 1.0)
        strain = (back[:2, :2] @ back[:2, :2].T * cell**2 - np.eye(2)) / 2
        step, mix, where = np.zeros((2, 3)), np.full(count, count**-0.5), (centres - middle) / half
        mixed, stiffness = np.empty((len(where), SIDE, SIDE, 1), np.float32), (strain, 1 / half, self.scale_unit)
        score = _climb(volumes, where, stiffness, self.is_rigid, mixed, mix, step, kinds)
        nudge = np.eye(3)
        nudge[:2, :2] += step[:, :2] / half
        nudge[:2, 2] = step[:, 2] - step[:, :2] @ middle / half
        return Pose((np.linalg.inv(nudge @ back) @ to_cells)[:2], score, np.maximum(kinds, 0))


@kernel
def _correlate(
    values: Array, energy: Array, points: Array, back: Array, volumes: Array, centres: Array, variance: Array
) -> None:
    """Each block's correlation at every nearby shift, its weighted centre, and each kind's chance variance."""
    rows, columns, kinds = energy.shape
    per_cell, width = 1 / (max(rows, columns) // BLOCKS + 1), volumes.shape[2]
    mirrored = back[0, 0] * back[1, 1] < back[0, 1] * back[1, 0]
    flip = -1 if mirrored else 1
    turn = 2 * math.atan2(back[1, 0] - flip * back[0, 1], back[0, 0] + flip * back[1, 1])
    c, s = math.cos(turn), math.sin(turn)
    for k in range(len(points)):
        x = back[0, 0] * points[k, 0] + back[0, 1] * points[k, 1] + back[0, 2]
        y = back[1, 0] * points[k, 0] + back[1, 1] * points[k, 1] + back[1, 2]
        if not (REACH <= x < columns - REACH and REACH <= y < rows - REACH):
            continue
        cosine = np.float32(c * points[k, 2] - s * flip * points[k, 3])
        sine = np.float32(s * points[k, 2] + c * flip * points[k, 3])
        at, weight = int(y * per_cell) * BLOCKS + int(x * per_cell), cosine * cosine + sine * sine
        centres[at, 0], centres[at, 1] = centres[at, 0] + weight * x, centres[at, 1] + weight * y
        centres[at, 2] += weight
        for kind in range(kinds):
            variance[kind] += weight * energy[int(y), int(x), kind]
        for j in range(SIDE):
            first, target = ((int(y) - REACH + j) * columns + int(x) - REACH) * kinds, (at * SIDE + j) * width
            for i in range(0, width, LANES):
                found = cosine * load(values, first + i) + sine * load(values, energy.size + first + i)
                store(volumes, target + i, load(volumes, target + i) + found)


@helper
def _total(volumes: Array, kind: int, where: Array, step: Array) -> float:
    """The sum of the blocks' correlations, each read where the affine `step` puts it."""
    total = 0.0
    for b in range(len(where)):
        x = step[0, 0] * where[b, 0] + step[0, 1] * where[b, 1] + step[0, 2] + REACH
        y = step[1, 0] * where[b, 0] + step[1, 1] * where[b, 1] + step[1, 2] + REACH
        if 0 <= x < SIDE - 1 and 0 <= y < SIDE - 1:
            i, j = int(x), int(y)
            u, v = x - i, y - j
            total += (1 - v) * ((1 - u) * volumes[b, j, i, kind] + u * volumes[b, j, i + 1, kind])
            total += v * ((1 - u) * volumes[b, j + 1, i, kind] + u * volumes[b, j + 1, i + 1, kind])
    return total


@helper
def _penalty(step: Array, stiffness: tuple[Array, float, float]) -> float:
    """What a pose pays for its change of scale and of shape, which would otherwise let it chase clutter."""
    strain, unit, scale_unit = stiffness
    xx, yy = strain[0, 0] + step[0, 0] * unit, strain[1, 1] + step[1, 1] * unit
    xy = strain[0, 1] + (step[0, 1] + step[1, 0]) * unit / 2
    return STIFFNESS * (((xx + yy) / scale_unit) ** 2 + ((xx - yy) ** 2 + 4 * xy * xy) / STRAIN_UNIT**2) / 2


@kernel
def _climb(
    volumes: Array, where: Array, stiffness: tuple[Array, float, float], is_rigid: bool, mixed: Array, mix: Array,
    step: Array, scores: Array,
) -> float:  # fmt: skip
    """Find the best affine `step`, and each kind's score there. Returns their joint score, less the penalty."""
    joint = 0.0
    for stride, extent in ((1.0, 2), (1.0, 1), (0.5, 1), (0.25, 1)):
        for b in range(len(where)):
            for j in range(SIDE):
                for i in range(SIDE):
                    total = 0.0
                    for kind in range(len(mix)):
                        total += mix[kind] * volumes[b, j, i, kind]
                    mixed[b, j, i, 0] = total
        for turn in range(3):
            _try_steps(mixed, where, stiffness, step, step[turn % 2], stride, 0 if is_rigid else extent, extent)
        joint = size = 0.0
        for kind in range(len(mix)):
            scores[kind] = _total(volumes, kind, where, step)
            mix[kind] = max(scores[kind], 0.1)
            joint, size = joint + mix[kind] * scores[kind], size + mix[kind] * mix[kind]
        joint /= math.sqrt(size)
        for kind in range(len(mix)):
            mix[kind] /= math.sqrt(size)
    return joint - _penalty(step, stiffness)


@helper
def _try_steps(
    mixed: Array, where: Array, stiffness: tuple[Array, float, float], step: Array, row: Array, stride: float,
    slopes: int, shifts: int,
) -> None:  # fmt: skip
    """Move one `row` of the step to the best of its neighbours, so many strides away in its slopes and its shift."""
    start = chosen = row[0], row[1], row[2]
    best = -np.inf
    for k in range(-shifts, shifts + 1):
        for j in range(-slopes, slopes + 1):
            for i in range(-slopes, slopes + 1):
                row[0], row[1], row[2] = start[0] + stride * i, start[1] + stride * j, start[2] + stride * k
                total = _total(mixed, 0, where, step) - _penalty(step, stiffness) + 1e-9 * (i == j == k == 0)
                if total > best:
                    best, chosen = total, (row[0], row[1], row[2])
    row[0], row[1], row[2] = chosen
