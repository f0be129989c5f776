"""The coarse pose vote: correlate the data's field with the model's by FFT, over rotation, scale and mirroring."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft

from sar2map.solvers.compute import Array, kernel, parallel_map
from sar2map.solvers.headings import Headings, Lines, bounds, local_energy, spread, whiten
from sar2map.solvers.segments import lengths, midpoints

PEAKS_PER_TURN = 5  # on a regular grid the true shift is often not the first peak
ENERGY_STEP = 4  # the chance level varies slowly, so it is computed on cells this much larger
LEAST_ENERGY = 0.1  # share of the greatest overlap that is added to all, so that a sliver cannot win


@dataclass(frozen=True)
class Search:
    """How far the data may be from where they lie on the model. Turns and scales are about the data's centre."""

    shift: float = math.inf
    turn_deg: float = 180.0
    scale: float = 0.0  # 0.05 allows 0.95 to 1.05
    mirror: bool = False
    by_kind: bool = False  # whether each kind of line also proposes a pose on its own

    @property
    def drift(self) -> float:
        """How far turning and scaling can move a point, for each unit of its distance from the centre."""
        return math.hypot(math.radians(self.turn_deg), self.scale)


class Spread(NamedTuple):
    """Where a set of lines lies."""

    centre: Array
    radius: float  # root mean square distance from the centre
    breadth: float  # the side of a square that is as spread out, by area

    @classmethod
    def of(cls, segments: Array) -> Spread:
        points, weights = midpoints(segments), lengths(segments) + 1e-9
        centre = weights @ points / weights.sum()
        offsets = points - centre
        moments = (offsets.T * weights) @ offsets / weights.sum() + np.eye(2) * np.median(weights) ** 2 / 12
        return cls(centre, math.sqrt(np.trace(moments)), math.sqrt(12) * np.linalg.det(moments) ** 0.25)


def vote(data: Lines, model: Lines, search: Search, cell: float, radius: float) -> Array:
    """Poses `(k, 2, 3)` from data to model, best first.

    Turns and scales are stepped so that a point at `radius` from the centre moves by about one cell.
    """
    centre = Spread.of(data.segments).centre
    centred = data._replace(segments=data.segments - centre)
    grid = _Grid(model, centre, _side(data, model, search), search, cell)
    found = np.concatenate(parallel_map(lambda linear: grid.peaks(centred, linear), _linears(search, cell / radius)))
    poses = found[np.argsort(-found[:, 6], kind="stable"), :6].reshape(-1, 2, 3)
    poses[:, :, 2] -= poses[:, :, :2] @ centre
    return poses


def work(data: Lines, model: Lines, search: Search, cell: float, radius: float) -> float:
    """How many poses such a vote would score."""
    return len(_linears(search, cell / radius)) * len(_symmetries(search)) * (_side(data, model, search) / cell) ** 2


def _linears(search: Search, step: float) -> list[Array]:
    if search.turn_deg >= 180:  # the grid's own symmetries give the other quadrants
        turns = np.linspace(0, math.pi / 2, math.ceil(math.pi / 2 / step), endpoint=False)
    else:
        turns = _steps(math.radians(search.turn_deg), step)
    return [
        math.exp(scale) * np.array([[math.cos(turn), -math.sin(turn)], [math.sin(turn), math.cos(turn)]])
        for turn, scale in itertools.product(turns, _steps(math.log1p(search.scale), step))
    ]


def _symmetries(search: Search) -> list[Array]:
    quarter, flip = np.array([[0.0, -1.0], [1.0, 0.0]]), np.diag([1.0, -1.0])
    turns = [np.linalg.matrix_power(quarter, k) for k in range(4 if search.turn_deg >= 180 else 1)]
    return turns + [turn @ flip for turn in turns if search.mirror]


def _side(data: Lines, model: Lines, search: Search) -> float:
    """How wide the periodic grid must be. Where the search is unbounded, slight overlaps may wrap around."""
    low, high = bounds(data.segments)
    span = (high - low).max() * (1 + search.scale + min(math.radians(search.turn_deg) / 2, 0.2))
    if math.isfinite(search.shift):
        return span + 2 * search.shift
    low, high = bounds(model.segments)
    return max(span, (high - low).max()) + 0.6 * min(span, (high - low).max())


def _steps(limit: float, step: float) -> Array:
    """An odd number of values that leave nothing in (-limit, limit) further than half a step from one."""
    count = math.ceil(limit / step - 0.5)
    return np.arange(-count, count + 1) * limit / (count + 0.5)


class _Grid:
    """The model's spectra on a square, periodic grid, once for each symmetry of the grid that the search allows."""

    def __init__(self, model: Lines, centre: Array, side: float, search: Search, cell: float) -> None:
        if math.isinf(search.shift):
            centre = np.mean(bounds(model.segments), axis=0)
        self.cells = ENERGY_STEP * fft.next_fast_len(math.ceil(side / cell / ENERGY_STEP) + 1, real=True)
        self.cell, self.centre, self.reach = cell, centre, min(search.shift / cell + 1.5, self.cells)
        self.origin = np.full(2, -self.cells * cell / 2)
        self.symmetries = np.array(_symmetries(search))
        centred = model._replace(segments=model.segments - centre)
        spectra = [self._spectra(whiten(self._field(centred, symmetry.T))) for symmetry in self.symmetries]
        self.values, self.energy = (np.stack(each) for each in zip(*spectra, strict=True))

    def _field(self, lines: Lines, linear: Array) -> Headings:
        return spread(lines, linear, self.origin, (self.cells, self.cells), self.cell)

    def _spectra(self, field: Headings) -> tuple[Array, Array]:
        energy = local_energy(field)[ENERGY_STEP // 2 :: ENERGY_STEP, ENERGY_STEP // 2 :: ENERGY_STEP]
        return fft.rfft2(np.moveaxis(field.values, 3, 0)), fft.rfft2(np.moveaxis(energy, 2, 0))

    def peaks(self, data: Lines, linear: Array) -> Array:
        """Rows of (pose, score) for the best shifts of the centred data under `linear`, and under its symmetries."""
        values, energy = (spectrum.conj() for spectrum in self._spectra(whiten(self._field(data, linear))))
        chance = np.maximum(fft.irfft2(energy * self.energy, (self.cells // ENERGY_STEP,) * 2), 0)
        chance += LEAST_ENERGY * chance.max(axis=(2, 3), keepdims=True) + 1e-12
        precisions = (np.float32(2 / ENERGY_STEP**2) / chance).repeat(ENERGY_STEP, axis=3)
        products, scores = np.empty(values[:, 0].shape, np.complex64), np.empty((self.cells, self.cells), np.float32)
        best = np.zeros((len(self.symmetries), PEAKS_PER_TURN, 3))
        for model, precision, peaks in zip(self.values, precisions, best, strict=True):
            _multiply(values, model[0], products)
            sums = fft.irfft(fft.ifft(products, axis=1, overwrite_x=True), overwrite_x=True)  # irfft2 would copy
            _find_peaks(sums, precision, self.reach, scores, peaks)
        rows = np.empty((*best.shape[:2], 7))
        rows[..., [0, 1, 3, 4]], rows[..., 6] = (self.symmetries @ linear).reshape(-1, 1, 4), np.sqrt(best[..., 2])
        rows[..., [2, 5]] = self.centre + self.cell * best[..., :2] @ self.symmetries.mT
        return rows.reshape(-1, 7)


@kernel
def _multiply(data: Array, model: Array, out: Array) -> None:
    kinds, _, rows, columns = data.shape
    for kind in range(kinds):
        for y in range(rows):
            for x in range(columns):
                out[kind, y, x] = data[kind, 0, y, x] * model[0, y, x] + data[kind, 1, y, x] * model[1, y, x]


@kernel
def _find_peaks(sums: Array, precision: Array, reach: float, scores: Array, best: Array) -> None:
    """The highest local maxima (x, y, squared score), where the kinds that agree add up in quadrature."""
    cells, least = len(scores), 0
    for y in range(cells):
        for x in range(cells):
            scores[y, x] = 0
        for kind in range(len(sums)):
            for x in range(cells):
                agreeing = max(sums[kind, y, x], np.float32(0))
                scores[y, x] += agreeing * agreeing * precision[kind, np.uint64(y // ENERGY_STEP), x]
    for y in range(cells):
        for x in range(cells):
            here = scores[y, x]
            if here <= best[least, 2]:
                continue
            dx, dy = x - cells if 2 * x > cells else x, y - cells if 2 * y > cells else y
            highest = dx * dx + dy * dy <= reach * reach
            for j in range(y - 1, y + 2):
                for i in range(x - 1, x + 2):
                    highest = highest and scores[j if j < cells else 0, i if i < cells else 0] <= here
            if highest:
                best[least, 0], best[least, 1], best[least, 2] = dx, dy, here
                for k in range(len(best)):
                    least = k if best[k, 2] < best[least, 2] else least
