"""Sharpen and rescore poses on a finer grid than the vote's, letting each become a full affine."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.headings import Lines, local_energy, samples, spread_around, whiten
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
        self.samples = samples(model.segments, cell)
        self.scale_unit = max(search.scale, STRAIN_UNIT)

    def __call__(self, matrix: Array) -> Pose:
        values, origin, cell = self.field
        to_cells = np.array([[1, 0, -origin[0]], [0, 1, -origin[1]], [0, 0, cell]]) / cell
        back = to_cells @ np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))
        volumes, centres, variance = _volumes(values.reshape(2, values.shape[1], -1), self.energy, self.samples, back)
        if not len(centres):
            return Pose(matrix, 0.0, np.zeros(values.shape[3]))
        volumes = volumes.reshape(len(centres), SIDE, SIDE, -1) / np.sqrt(variance / 2).astype(np.float32)
        middle = centres.mean(axis=0)
        half = max(float(np.abs(centres - middle).max()), 1.0)
        strain = (back[:2, :2] @ back[:2, :2].T * cell**2 - np.eye(2)) / 2
        step, kinds, score = _climb(
            volumes, (centres - middle) / half, strain, 1 / half, self.scale_unit, self.is_rigid
        )
        nudge = np.eye(3)
        nudge[:2, :2] += step[:, :2] / half
        nudge[:2, 2] = step[:, 2] - step[:, :2] @ middle / half
        return Pose((np.linalg.inv(nudge @ back) @ to_cells)[:2], score, np.maximum(kinds, 0))


@kernel
def _volumes(values: Array, energy: Array, points: Array, back: Array) -> tuple[Array, Array, Array]:
    """Each occupied block's correlation at every nearby shift, the blocks' centres, and each kind's chance variance."""
    rows, columns, kinds = energy.shape
    block = max(rows, columns) // BLOCKS + 1
    volumes = np.zeros((BLOCKS * BLOCKS, SIDE, SIDE * kinds), np.float32)
    centres, variance = np.zeros((BLOCKS * BLOCKS, 3)), np.full(kinds, 1e-9)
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
        at, weight = int(y) // block * BLOCKS + int(x) // block, cosine * cosine + sine * sine
        centres[at, 0], centres[at, 1] = centres[at, 0] + weight * x, centres[at, 1] + weight * y
        centres[at, 2] += weight
        for kind in range(kinds):
            variance[kind] += weight * energy[int(y), int(x), kind]
        left = np.uint64((int(x) - REACH) * kinds)
        for j in range(SIDE):
            row = np.uint64(int(y) - REACH + j)
            for i in range(np.uint64(SIDE * kinds)):
                volumes[at, j, i] += cosine * values[0, row, left + i] + sine * values[1, row, left + i]
    occupied = np.flatnonzero(centres[:, 2] > 0)
    return volumes[occupied], centres[occupied, :2] / centres[occupied, 2:], variance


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
def _penalty(strain: Array, step: Array, unit: float, scale_unit: float) -> float:
    """What a pose pays for its change of scale and of shape, which would otherwise let it chase clutter."""
    xx, yy = strain[0, 0] + step[0, 0] * unit, strain[1, 1] + step[1, 1] * unit
    xy = strain[0, 1] + (step[0, 1] + step[1, 0]) * unit / 2
    return STIFFNESS * (((xx + yy) / scale_unit) ** 2 + ((xx - yy) ** 2 + 4 * xy * xy) / STRAIN_UNIT**2) / 2


@kernel
def _climb(
    volumes: Array, where: Array, strain: Array, unit: float, scale_unit: float, is_rigid: bool
) -> tuple[Array, Array, float]:
    """The affine step that scores best, each kind's score there, and their joint score less the penalty."""
    kinds = volumes.shape[3]
    step, scores, mix = np.zeros((2, 3)), np.zeros(kinds), np.ones(kinds) / math.sqrt(kinds)
    mixed = np.zeros((len(where), SIDE, SIDE, 1), np.float32)
    for stride, extent in ((1.0, 2), (1.0, 1), (0.5, 1), (0.25, 1)):
        for b in range(len(where)):
            for j in range(SIDE):
                for i in range(SIDE):
                    mixed[b, j, i, 0] = 0
                    for kind in range(kinds):
                        mixed[b, j, i, 0] += mix[kind] * volumes[b, j, i, kind]
        best, width = _total(mixed, 0, where, step) - _penalty(strain, step, unit, scale_unit), 2 * extent + 1
        for axis in (0, 1, 0):
            trial, start = step.copy(), step[axis].copy()
            for code in range(width**3):
                for term in range(3):
                    trial[axis, term] = start[term] + stride * (code // width**term % width - extent)
                if is_rigid and (trial[axis, 0] or trial[axis, 1]):
                    continue
                total = _total(mixed, 0, where, trial) - _penalty(strain, trial, unit, scale_unit)
                if total > best:
                    best = total
                    step[axis] = trial[axis]
        for kind in range(kinds):
            scores[kind] = _total(volumes, kind, where, step)
            mix[kind] = max(scores[kind], 0.1)
        mix /= math.sqrt((mix * mix).sum())
    return step, scores, (mix * scores).sum() - _penalty(strain, step, unit, scale_unit)
