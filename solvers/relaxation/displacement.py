"""The local displacements that the geometric dictionary is built from, and how probable each is.

One line fixes only the displacement across it, and most lines are clutter. So the lines' evidence is summed in
the cells of a lattice, and passed between cells under the prior that displacement varies smoothly.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.problem import MAX_MISFIT, Problem, line_frame
from sar2map.solvers.segments import midpoints

CELL_PX = 32.0  # terrain moves a cell this size almost as a whole
LINES_PER_CELL = 2.0  # sparser data get larger cells, which keeps the cost linear in the number of lines
MOST_STEPS = 10  # displacements tried on each side of zero; a longer reach takes longer steps
DRIFT = 0.11  # the displacement's deviation from one cell to the next, as a share of the reach
MAPPED_ODDS = 0.3  # the prior odds that a line of weight 1 is on the map
PASSES = 2  # of messages in each of the four directions
AROUND = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])  # the best displacement and its neighbours


class Displacements(NamedTuple):
    """For each cell, a few displacements: the best, four beside it, and the best that is apart from those."""

    origin: Array
    cell_px: float
    vectors: Array  # (rows, columns, 6, 2)
    priors: Array  # (rows, columns, 6), summing to 1

    def at(self, points: Array) -> tuple[Array, Array]:
        """The displacements `(n, 6, 2)` and their probabilities `(n, 6)`."""
        return _interpolate(self.vectors, self.priors, (points - self.origin) / self.cell_px - 0.5)


def find_displacements(problem: Problem) -> Displacements:
    points = midpoints(problem.data.lines)
    origin, extent = points.min(axis=0), np.ptp(points, axis=0)
    cell_px = max(CELL_PX, math.sqrt(LINES_PER_CELL * extent.prod() / len(points)), extent.max() / len(points))
    columns, rows = (extent // cell_px).astype(int) + 1
    steps = min(MOST_STEPS, math.ceil(problem.reach_px / problem.noise_px) + 1)
    step_px = (problem.reach_px + problem.noise_px) / steps
    dy, dx = (step_px * np.mgrid[-steps : steps + 1, -steps : steps + 1]).reshape(2, -1).astype(np.float32)
    cells = ((points - origin) // cell_px).astype(np.int64) @ [1, columns]
    evidence = np.zeros((rows * columns, len(dx)), np.float32)
    noise_px = math.hypot(problem.noise_px, step_px / 3)
    _gather(problem.data.lines, problem.model.lines, *problem.candidates, problem.weights, cells, dx, dy, noise_px, evidence)
    evidence -= (dx**2 + dy**2) * np.float32(2 * CELL_PX**2 / (problem.reach_px + problem.noise_px) ** 2 / 200**2)
    likelihood = np.exp(np.maximum(evidence - evidence.max(axis=1, keepdims=True), -12))
    drift = DRIFT * problem.reach_px / step_px * math.sqrt(cell_px / CELL_PX)
    side = 2 * steps + 1
    blur = ndimage.gaussian_filter1d(np.eye(side, dtype=np.float32), max(drift, 0.4), mode="constant")
    beliefs = _propagate(likelihood.reshape(rows, columns, side, side), blur)
    vectors, priors = _modes(beliefs, problem.noise_px / step_px)
    return Displacements(origin, cell_px, (vectors - steps) * step_px, priors)


@kernel
def _gather(
    data: Array, model: Array, starts: Array, candidates: Array, weights: Array, cells: Array, dx: Array, dy: Array,
    noise_px: float, evidence: Array,
) -> None:  # fmt: skip
    """Add each line's log likelihood ratio at every displacement. Landing on a map line counts by its rarity."""
    fit = np.empty(len(dx), np.float32)
    zero, one = np.float32(0), np.float32(1)
    for i in range(len(data)):
        if starts[i] == starts[i + 1]:
            continue
        fit[:] = 0
        for at in range(starts[i], starts[i + 1]):
            vx, vy, across, along, slack, twist, overhang_variance = line_frame(data, i, model, candidates[at], noise_px)
            if twist >= MAX_MISFIT:
                continue
            ux, uy, off, mid, free = np.float32(vx), np.float32(vy), np.float32(across), np.float32(along), np.float32(slack)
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
        gain = np.float32(math.log1p(MAPPED_ODDS * weights[i] / (chance / len(dx) + 0.03))) * one
        total = evidence[cells[i]]
        for d in range(len(dx)):
            total[d] += gain * fit[d]


@kernel
def _propagate(likelihood: Array, blur: Array) -> Array:
    """Sum-product belief propagation on the lattice, sweeping right, left, down and up."""
    rows, columns, side = likelihood.shape[:3]
    flat = likelihood.reshape(rows * columns, side * side)
    incoming = np.ones((4, rows * columns, side * side), np.float32)
    product, half = np.empty((side, side), np.float32), np.empty((side, side), np.float32)
    out = product.reshape(-1)
    for sweep in range(4 * PASSES):
        way = sweep % 4
        stride = (1, -1, columns, -columns)[way]
        for count in range(rows * columns):
            cell = count if stride > 0 else rows * columns - 1 - count
            target = cell + stride
            if not 0 <= target < rows * columns or (way < 2 and target // columns != cell // columns):
                continue
            own, one, two, three = flat[cell], incoming[way, cell], incoming[way ^ 2, cell], incoming[way ^ 3, cell]
            total = np.float32(0)
            for d in range(len(out)):
                out[d] = own[d] * one[d] * two[d] * three[d]
                total += out[d]
            np.dot(blur, product, half)
            np.dot(half, blur, product)
            message, scale = incoming[way, target], np.float32(1) / total
            for d in range(len(out)):
                message[d] = out[d] * scale + np.float32(1e-7)  # no displacement is ever ruled out
    return (flat * incoming[0] * incoming[1] * incoming[2] * incoming[3]).reshape(likelihood.shape)


@kernel
def _peak(belief: Array) -> tuple[float, float, float]:
    """The centroid and the mass of the 3 x 3 patch around the maximum, whose surroundings are then erased."""
    side = len(belief)
    top, left = divmod(belief.argmax(), side)
    x = y = 0.0
    mass = 1e-300
    for j in range(max(top - 2, 0), min(top + 3, side)):
        for i in range(max(left - 2, 0), min(left + 3, side)):
            if abs(j - top) < 2 and abs(i - left) < 2:
                x, y, mass = x + i * np.float64(belief[j, i]), y + j * np.float64(belief[j, i]), mass + belief[j, i]
            belief[j, i] = 0
    return x / mass, y / mass, mass


@kernel
def _modes(beliefs: Array, spacing: float) -> tuple[Array, Array]:
    rows, columns = beliefs.shape[:2]
    vectors, priors = np.empty((rows, columns, 6, 2)), np.empty((rows, columns, 6))
    for row in range(rows):
        for column in range(columns):
            x, y, mass = _peak(beliefs[row, column])
            rival_x, rival_y, rival = _peak(beliefs[row, column])
            for k in range(5):
                vectors[row, column, k, 0] = x + spacing * AROUND[k, 0]
                vectors[row, column, k, 1] = y + spacing * AROUND[k, 1]
                priors[row, column, k] = (0.4 if k == 0 else 0.15) * mass / (mass + rival)
            vectors[row, column, 5, 0], vectors[row, column, 5, 1] = rival_x, rival_y
            priors[row, column, 5] = rival / (mass + rival)
    return vectors, priors


@kernel
def _interpolate(vectors: Array, priors: Array, points: Array) -> tuple[Array, Array]:
    """Bilinear for the best displacement, which is smooth; the rival is that of the nearest cell."""
    rows, columns = priors.shape[:2]
    moved, probable = np.zeros((len(points), 6, 2)), np.empty((len(points), 6))
    for n in range(len(points)):
        x, y = min(max(points[n, 0], 0.0), columns - 1.0), min(max(points[n, 1], 0.0), rows - 1.0)
        for row in range(int(y), min(int(y) + 2, rows)):
            for column in range(int(x), min(int(x) + 2, columns)):
                share = (1 - abs(x - column)) * (1 - abs(y - row))
                for k in range(5):
                    moved[n, k, 0] += share * vectors[row, column, k, 0]
                    moved[n, k, 1] += share * vectors[row, column, k, 1]
        for axis in range(2):
            moved[n, 5, axis] = vectors[round(y), round(x), 5, axis]
        for k in range(6):
            probable[n, k] = priors[round(y), round(x), k]
    return moved, probable
