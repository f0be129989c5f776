"""The local displacements that the geometric dictionary is built from.

One line fixes only the displacement across it, and most lines are clutter. So the lines' evidence is summed in
the cells of a lattice, and pooled under the prior that displacement varies smoothly.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.problem import MAX_MISFIT, Problem, line_frame
from sar2map.solvers.relaxation.pooling import pool
from sar2map.solvers.segments import midpoints

CELL = 0.3  # of the correlation length; a cell this size moves almost as a whole
MOST_STEPS = 11  # displacements tried on each side of zero; a longer reach takes longer steps
LEAST_CHANCE = 0.1  # however sparse the map, clutter is dense enough to land on it this often
UNMAPPED = 0.05  # the probability that a cell shows none of the map, whatever its lines suggest


class Displacements(NamedTuple):
    """The displacement's mean and covariance on a lattice."""

    origin: Array
    cell_px: float
    moments: Array  # (rows, columns, 7): mean (2), covariance (4), and 1 in the cells that hold lines

    def at(self, points: Array) -> tuple[Array, Array]:
        """The mean `(n, 2)` and the covariance `(n, 2, 2)`."""
        found = _interpolate(self.moments, (points - self.origin) / self.cell_px - 0.5)
        return found[:, :2], found[:, 2:6].reshape(-1, 2, 2)


def find_displacements(problem: Problem) -> Displacements:
    points = midpoints(problem.data.lines)
    origin, cell_px = points.min(axis=0), CELL * problem.relief_px
    columns, rows = (np.ptp(points, axis=0) // cell_px).astype(int) + 1
    occupied, cells = np.unique(((points - origin) // cell_px).astype(np.int64) @ [1, columns], return_inverse=True)
    steps = min(MOST_STEPS, math.ceil(problem.reach_px / problem.noise_px) + 1)
    step_px = (problem.reach_px + problem.noise_px) / steps
    dy, dx = (step_px * np.mgrid[-steps : steps + 1, -steps : steps + 1]).reshape(2, -1).astype(np.float32)
    evidence = np.zeros((len(occupied), len(dx)), np.float32)
    noise_px = math.hypot(problem.noise_px, step_px / 3)
    _gather(
        problem.data.lines, problem.model.lines, *problem.candidates, problem.weights, cells, dx, dy, noise_px, evidence
    )
    ratios = np.exp(np.maximum(evidence - evidence.max(axis=1, keepdims=True), -30))
    ratios = UNMAPPED + (1 - UNMAPPED) * ratios / ratios.mean(axis=1, keepdims=True)
    centres = (np.column_stack(np.divmod(occupied, columns)[::-1]) + 0.5) * CELL
    mean, covariance = pool(centres, ratios.reshape(len(occupied), 2 * steps + 1, -1), step_px, problem.reach_px)
    moments = np.zeros((rows * columns, 7))
    moments[occupied] = np.column_stack([mean, covariance.reshape(-1, 4), np.ones(len(mean))])
    return Displacements(origin, cell_px, moments.reshape(rows, columns, 7))


@kernel
def _gather(
    data: Array, model: Array, starts: Array, candidates: Array, weights: Array, cells: Array, dx: Array, dy: Array,
    noise_px: float, evidence: Array,
) -> None:  # fmt: skip
    """Add each line's log likelihood ratio at every displacement. Landing on a map line counts by its rarity."""
    fit = np.empty(len(dx), np.float32)
    zero = np.float32(0)
    for i in range(len(data)):
        if starts[i] == starts[i + 1]:
            continue
        fit[:] = 0
        for at in range(starts[i], starts[i + 1]):
            vx, vy, across, along, slack, twist, overhang_variance = line_frame(
                data, i, model, candidates[at], noise_px
            )
            if twist >= MAX_MISFIT:
                continue
            ux, uy, off, mid, free = (
                np.float32(vx),
                np.float32(vy),
                np.float32(across),
                np.float32(along),
                np.float32(slack),
            )
            top = np.float32(1 - twist / MAX_MISFIT)
            narrow, long = np.float32(1 / (MAX_MISFIT * noise_px**2)), np.float32(1 / (MAX_MISFIT * overhang_variance))
            for d in range(len(dx)):
                sideways = off + dy[d] * ux - dx[d] * uy
                overhang = max(abs(mid + dx[d] * ux + dy[d] * uy) - free, zero)
                fit[d] = max(fit[d], top - narrow * sideways * sideways - long * overhang * overhang)
        chance = zero
        for d in range(len(dx)):
            fit[d] = fit[d] * fit[d] * fit[d]  # close to exp(-misfit / 2)
            chance += fit[d]
        gain = np.float32(math.log1p(weights[i] / (chance / len(dx) + LEAST_CHANCE)))
        total = evidence[cells[i]]
        for d in range(len(dx)):
            total[d] += gain * fit[d]


@kernel
def _interpolate(moments: Array, points: Array) -> Array:
    """Bilinear, among the known cells."""
    rows, columns, count = moments.shape
    found = np.zeros((len(points), count))
    for n in range(len(points)):
        x, y = min(max(points[n, 0], 0.0), columns - 1.0), min(max(points[n, 1], 0.0), rows - 1.0)
        for row in range(int(y), min(int(y) + 2, rows)):
            for column in range(int(x), min(int(x) + 2, columns)):
                for k in range(count):
                    found[n, k] += (1 - abs(x - column)) * (1 - abs(y - row)) * moments[row, column, k]
        for k in range(count):
            found[n, k] /= max(found[n, count - 1], 1e-9)
    return found
