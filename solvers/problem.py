"""The matching problem that every solver takes, once a pose has laid the data roughly over the model."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.graph import Lists
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.segments import lengths, near_pairs

RELIEF_PX = 150.0  # the correlation length of rolling terrain
NULL = -1  # the label of clutter
MAX_TURN = math.radians(15)  # how far a warp may turn a line, beyond what the noise of its ends does
TWIST = 0.08  # the deviation, in radians, of the turn that a warp gives a line
OVERHANG = 0.25  # share of its length by which a line may run past the end of a map line that continues in the next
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
    relief_px: float = RELIEF_PX  # the displacement's correlation length
    look: Array | None = None  # the one direction in which the data are displaced, if an earlier round has learnt it

    @cached_property
    def candidates(self) -> Lists:
        """The model lines within reach of each data line, and parallel to it within its noise."""
        data, model = self.data.lines, self.model.lines
        allowed = np.minimum(MAX_TURN + 4 * self.noise_px / np.maximum(lengths(data), 1e-9), math.pi / 2)
        pairs = near_pairs(data, model, self.reach_px + 2 * self.noise_px, (0.0, allowed))
        pairs = pairs[(lengths(data) > 0)[pairs[:, 0]] & (lengths(model) > 0)[pairs[:, 1]]]
        return Lists.from_pairs(pairs[:, 0], pairs[:, 1], len(data))

    @cached_property
    def corner_candidates(self) -> Lists:
        """The model corners within reach of each data corner whose two lines are candidates of its own two."""
        mine, theirs = self.data.corners, self.model.corners
        parents = Lists.from_pairs(
            theirs.lines.ravel(), np.repeat(np.arange(len(theirs.lines)), 2), len(self.model.lines)
        )
        most = np.bincount(self.candidates.owners(), np.diff(parents.starts)[self.candidates.items], len(self.weights))
        first = np.zeros(len(mine.points) + 1, np.int64)
        found = np.empty(int(most[mine.lines[:, 0]].sum()), np.int64)
        marks = np.full(len(parents.starts), -1), np.full(len(theirs.points), -1)
        reach_px = self.reach_px + 2 * self.noise_px
        _corner_candidates(*mine, *theirs, *parents, *self.candidates, reach_px, *marks, first, found)
        return Lists(first, found[: first[-1]])


Solver = Callable[[Problem], Array]
"""Returns one label for each data line: the index of a model line, or `NULL`."""


@helper
def line_frame(
    data: Array, i: int, model: Array, a: int, noise_px: float
) -> tuple[float, float, float, float, float, float, float]:
    """Data line `i` as seen from model line `a`: everything in `misfit` that a displacement leaves unchanged.

    That is the model line's unit direction (2); the data's midpoint across it and along it, from its middle; how far
    that midpoint can slide before an end overhangs; the twist's cost; and the variance of an overhang.
    """
    vx, vy = model[a, 1, 0] - model[a, 0, 0], model[a, 1, 1] - model[a, 0, 1]
    size = math.sqrt(vx * vx + vy * vy) + 1e-12
    vx, vy = vx / size, vy / size
    ux, uy = data[i, 1, 0] - data[i, 0, 0], data[i, 1, 1] - data[i, 0, 1]
    x = (data[i, 0, 0] + data[i, 1, 0] - model[a, 0, 0] - model[a, 1, 0]) / 2
    y = (data[i, 0, 1] + data[i, 1, 1] - model[a, 0, 1] - model[a, 1, 1]) / 2
    span, variance = abs(ux * vx + uy * vy), 2 * noise_px * noise_px
    twist = (uy * vx - ux * vy) ** 2 / (variance + (TWIST * span) ** 2)
    return vx, vy, y * vx - x * vy, x * vx + y * vy, (size - span) / 2, twist, variance + (OVERHANG * span) ** 2


@helper
def misfit(data: Array, i: int, model: Array, a: int, dx: float, dy: float, noise_px: float) -> float:
    """How badly data line `i`, displaced by (dx, dy), lies on model line `a`, as a squared number of deviations.

    It sums the offset across the model line, the twist and the overhang past its ends.
    """
    vx, vy, across, along, slack, twist, overhang_variance = line_frame(data, i, model, a, noise_px)
    overhang = max(abs(along + dx * vx + dy * vy) - slack, 0.0)
    return ((across + dy * vx - dx * vy) / noise_px) ** 2 + twist + overhang**2 / overhang_variance


@kernel
def _corner_candidates(
    points: Array, children: Array, targets: Array, target_children: Array, parent_starts: Array, parents: Array,
    starts: Array, candidates: Array, reach_px: float, marks: Array, seen: Array, first: Array, found: Array,
) -> None:  # fmt: skip
    count = 0
    for c in range(len(points)):
        for at in range(starts[children[c, 1]], starts[children[c, 1] + 1]):
            marks[candidates[at]] = c
        for line in candidates[starts[children[c, 0]] : starts[children[c, 0] + 1]]:
            for target in parents[parent_starts[line] : parent_starts[line + 1]]:
                other = target_children[target, 0] + target_children[target, 1] - line
                gap = (targets[target, 0] - points[c, 0]) ** 2 + (targets[target, 1] - points[c, 1]) ** 2
                if marks[other] == c and seen[target] != c and gap < reach_px**2:
                    seen[target], found[count], count = c, target, count + 1
        first[c + 1] = count
