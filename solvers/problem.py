"""The matching problem that every solver takes, once a pose has laid the data roughly over the model."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.graph import Lists
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.segments import lengths, near_pairs

NULL = -1  # the label of clutter
MAX_TURN = math.radians(10)  # how far a warp may turn a line, beyond what the noise of its ends does
MAX_MISFIT = 9.0  # beyond three standard deviations a data line does not lie on a model line


@dataclass(frozen=True, eq=False)
class Problem:
    """Which model line, if any, does each data line lie on? Several data lines may share one.

    Both sets are in one frame. What is left of the pose's error is a smoothly varying displacement of the data,
    of at most `reach_px`. Beyond that, the ends of a data line are off by about `noise_px` (one standard deviation).
    """

    data: Hierarchy
    model: Hierarchy
    weights: Array  # (n,) the evidence that each data line carries; about 1 for a clear line of usual length
    reach_px: float
    noise_px: float = 1.0

    @cached_property
    def candidates(self) -> Lists:
        """The model lines within reach of each data line, and parallel to it within its noise."""
        data, model = self.data.lines, self.model.lines
        pairs = near_pairs(data, model, self.reach_px + 2 * self.noise_px)
        allowed = np.sin(np.minimum(MAX_TURN + 4 * self.noise_px / np.maximum(lengths(data), 1e-9), math.pi / 2))
        pairs = pairs[_sines(data, model, pairs) <= allowed[pairs[:, 0]]]
        return Lists.from_pairs(pairs[:, 0], pairs[:, 1], len(data))


Solver = Callable[[Problem], Array]
"""Returns one label for each data line: the index of a model line, or `NULL`."""


@kernel
def _sines(data: Array, model: Array, pairs: Array) -> Array:
    sines = np.empty(len(pairs))
    for k in range(len(pairs)):
        i, a = pairs[k, 0], pairs[k, 1]
        ux, uy = data[i, 1, 0] - data[i, 0, 0], data[i, 1, 1] - data[i, 0, 1]
        vx, vy = model[a, 1, 0] - model[a, 0, 0], model[a, 1, 1] - model[a, 0, 1]
        sines[k] = abs(ux * vy - uy * vx) / math.sqrt((ux * ux + uy * uy) * (vx * vx + vy * vy))
    return sines


@kernel
def misfit(data: Array, i: int, model: Array, a: int, dx: float, dy: float, noise_px: float) -> float:
    """How badly data line `i`, displaced by (dx, dy), lies on model line `a`, as a squared number of deviations.

    It sums the offset across the model line, the twist (which a warp adds to) and the overhang past its ends.
    """
    vx, vy = model[a, 1, 0] - model[a, 0, 0], model[a, 1, 1] - model[a, 0, 1]
    size = math.sqrt(vx * vx + vy * vy) + 1e-12
    vx, vy = vx / size, vy / size
    x0, y0 = data[i, 0, 0] + dx - model[a, 0, 0], data[i, 0, 1] + dy - model[a, 0, 1]
    x1, y1 = data[i, 1, 0] + dx - model[a, 0, 0], data[i, 1, 1] + dy - model[a, 0, 1]
    across0, across1 = y0 * vx - x0 * vy, y1 * vx - x1 * vy
    along0, along1 = x0 * vx + y0 * vy, x1 * vx + y1 * vy
    span = abs(along1 - along0)
    overhang = max(-min(along0, along1), 0.0) + max(max(along0, along1) - size, 0.0)
    variance = noise_px * noise_px
    return (
        (across0 + across1) ** 2 / (4 * variance)
        + (across0 - across1) ** 2 / (2 * variance + (0.04 * span) ** 2)
        + overhang**2 / (2 * variance + (0.25 * span) ** 2)
    )
