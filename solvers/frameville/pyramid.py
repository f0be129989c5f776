"""Line grouping (section 3.2 of the paper): fragments join in pairs, level by level, into long lines.

A line frame has a left part and a right part on the level below. The pyramid overlaps: a line is offered a parent
with each neighbour in its window, and those parents compete for it. A line that joins nothing moves up as it is.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sar2map.solvers.compute import Array, kernel
from sar2map.solvers.frameville.dynamics import Schedule, settle
from sar2map.solvers.frameville.network import Network, Springs
from sar2map.solvers.graph import Lists
from sar2map.solvers.segments import lengths, near_pairs

GAP_PX = 12.0  # speckle breaks a line for a few resolution cells; a longer gap is more often a real end
MAX_BEND = math.radians(30)  # noise turns even the shortest fragments by less than this
MAX_OVERLAP = 3.0  # in deviations of an end; parts that overlap more lie side by side
REWARD = 12.0  # of a grouping; its cross springs leave two degrees of freedom, so 99 % of true pairs cost under 9.2
GAP_COST = 4.0  # of the widest gap, so that the nearer of two collinear neighbours wins
STRIP_PX = 256.0  # lines are stored in strips, so that neighbours share the processor's cache
BATCH = 10_000  # about this many fragments settle at a time, for the same reason
SCHEDULE = Schedule(
    steps=8, gain=(0.3, 10.0), time_step=2.0, penalty=0.5, multiplier_rate=0.2, binary=0.2, parameter_steps=1
)


class Level(NamedTuple):
    lines: Array  # (k, 2, 2)
    fragments: Lists  # the input fragments of each line; every fragment is in exactly one


class _Sticks(NamedTuple):
    """Candidate parents, each in its own axes: along and across the line through the centres of its parts."""

    parts: Array  # (k, 2): left, right
    origins: Array  # (k, 2)
    axes: Array  # (k, 2)
    ends: Array  # (k, 4, 2): the parts' four ends from left to right, as (along, across)


def group_lines(
    fragments: Array, *, gap_px: float = GAP_PX, noise_px: float = 1.0, levels: int | None = None
) -> list[Level]:
    """The pyramid over `(n, 2, 2)` fragments. Level 0 is the fragments themselves; the last has the longest lines.

    It grows until nothing more joins, or by `levels` levels. `gap_px` is the widest break that is bridged, and
    `noise_px` is the standard deviation of a fragment's ends.

    >>> pieces = np.array([[[0.0, 0.0], [10.0, 0.0]], [[14.0, 0.0], [30.0, 0.0]]])
    >>> group_lines(pieces)[-1].lines[:, :, 0].round()
    array([[ 0., 30.]])
    """
    fragments = np.ascontiguousarray(fragments, float)
    order = np.lexsort((fragments[:, 0, 0], fragments[:, 0, 1] // STRIP_PX))
    lines = fragments[order]
    windows = near_pairs(lines, lines, gap_px, (0.0, MAX_BEND))
    batches = [
        _climb(lines[members], order[members], pairs, gap_px, noise_px, levels)
        for members, pairs in _batches(_distinct(windows, len(lines)), len(lines))
    ]
    above = [_merge([batch[min(k, len(batch) - 1)] for batch in batches]) for k in range(1, max(map(len, batches)))]
    return [_singles(fragments, np.arange(len(fragments))), *above]


def _batches(windows: Array, count: int) -> Iterator[tuple[Array, Array]]:
    """Sets of lines that share no window with any other set, each with its windows in its own numbering."""
    graph = sparse.coo_array((np.ones(len(windows), bool), windows.T), (count, count))
    clusters = connected_components(graph, directed=False)[1]
    batch = (np.cumsum(np.bincount(clusters)) // BATCH)[clusters]
    members = Lists.from_pairs(batch, np.arange(count), count // BATCH + 1)
    pairs = Lists.from_pairs(batch[windows[:, 0]], np.arange(len(windows)), count // BATCH + 1)
    for k in range(count // BATCH + 1):
        yield members.of(k), np.searchsorted(members.of(k), windows[pairs.of(k)])


def _climb(
    lines: Array, names: Array, windows: Array, gap_px: float, noise_px: float, levels: int | None
) -> list[Level]:
    """The pyramid over one batch. A parent inherits the windows of both its parts."""
    pyramid, owners = [_singles(lines, names)], np.arange(len(lines))
    while levels is None or len(pyramid) <= levels:
        parts, joined = _join(_sticks(lines, windows, gap_px, noise_px), gap_px, noise_px)
        if not len(parts):
            break
        single = np.bincount(parts.ravel(), minlength=len(lines)) == 0
        parents = np.cumsum(single) - 1 + len(parts)
        parents[parts] = np.arange(len(parts))[:, None]
        lines, owners = np.concatenate([joined, lines[single]]), parents[owners]
        windows = _distinct(parents[windows], len(lines))
        pyramid.append(Level(lines, Lists.from_pairs(owners, names, len(lines))))
    return pyramid


def _singles(lines: Array, names: Array) -> Level:
    return Level(lines, Lists(np.arange(len(lines) + 1), names))


def _merge(levels: list[Level]) -> Level:
    sizes = np.concatenate([[0], *(np.diff(level.fragments.starts) for level in levels)])
    items = np.concatenate([level.fragments.items for level in levels])
    return Level(np.concatenate([level.lines for level in levels]), Lists(np.cumsum(sizes), items))


def _distinct(pairs: Array, count: int) -> Array:
    """Each unordered pair of different lines, once."""
    low, high = np.minimum(pairs[:, 0], pairs[:, 1]), np.maximum(pairs[:, 0], pairs[:, 1])
    keys = np.sort((low * count + high)[low < high])
    return np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], max(count, 1)))


def _sticks(lines: Array, pairs: Array, gap_px: float, noise_px: float) -> _Sticks:
    """The pairs that lie end to end. No neurons are made for the rest, whose springs cost more than the reward."""
    origins, axes, ends = _align(lines, pairs)
    gaps, twists = ends[:, 2, 0] - ends[:, 1, 0], np.maximum(abs(ends[:, 0, 1]), abs(ends[:, 3, 1]))
    keep = (gaps >= -MAX_OVERLAP * noise_px) & (gaps <= gap_px) & (twists <= math.sqrt(REWARD) * noise_px)
    keep &= (lengths(lines) > 0)[pairs].all(axis=1)
    return _Sticks(pairs[keep], origins[keep], axes[keep], ends[keep])


@kernel
def _align(lines: Array, pairs: Array) -> tuple[Array, Array, Array]:
    origins, axes, ends = np.empty((len(pairs), 2)), np.empty((len(pairs), 2)), np.empty((len(pairs), 4, 2))
    for k in range(len(pairs)):
        for axis in range(2):
            left = (lines[pairs[k, 0], 0, axis] + lines[pairs[k, 0], 1, axis]) / 2
            right = (lines[pairs[k, 1], 0, axis] + lines[pairs[k, 1], 1, axis]) / 2
            origins[k, axis], axes[k, axis] = (left + right) / 2, right - left
        size = math.hypot(axes[k, 0], axes[k, 1])  # zero for concentric lines, whose ends become NaN and fail all tests
        ux, uy = axes[k, 0] / size, axes[k, 1] / size
        axes[k, 0], axes[k, 1] = ux, uy
        for side in range(2):
            j = pairs[k, side]
            backward = int((lines[j, 1, 0] - lines[j, 0, 0]) * ux + (lines[j, 1, 1] - lines[j, 0, 1]) * uy < 0)
            for end in range(2):
                x, y = lines[j, end ^ backward, 0] - origins[k, 0], lines[j, end ^ backward, 1] - origins[k, 1]
                ends[k, 2 * side + end, 0], ends[k, 2 * side + end, 1] = x * ux + y * uy, y * ux - x * uy
    return origins, axes, ends


def _join(sticks: _Sticks, gap_px: float, noise_px: float) -> tuple[Array, Array]:
    """Settle one level. Returns the parts and the line of each parent that wins both its parts.

    The spring-stick metric of Figure 4b: the parent is a stick with an offset and a tilt. A spring ties each of the
    four ends to the stick, and one more spans the gap between the inner two.
    """
    along, across = sticks.ends[..., 0], sticks.ends[..., 1]
    network = Network()
    ina = network.switches(sticks.parts.ravel()).reshape(-1, 2)
    pose = network.parameters(np.zeros((len(ina), 2)))
    levers = np.stack([np.ones_like(along), along], axis=-1)
    springs = Springs(np.repeat(pose[:, None], 4, axis=1), levers / noise_px, -across / noise_px)
    gap_spring = GAP_COST * ((along[:, 2] - along[:, 1]) / gap_px) ** 2
    network.terms(list(ina.T), REWARD - gap_spring, springs)
    parents = np.arange(len(ina))
    network.require([(parents, ina[:, 0])], [(parents, ina[:, 1])])  # equation 2.2: both parts or neither
    state = settle(network.objective(), SCHEDULE, np.random.default_rng(0))

    won = (state.switches[ina] > 0.5).all(axis=1)
    tips = np.column_stack([along[won].min(axis=1), along[won].max(axis=1)])
    offsets, tilts = state.parameters[pose[won]].T
    axes = sticks.axes[won, None]
    heights = offsets[:, None] + tilts[:, None] * tips
    lines = sticks.origins[won, None] + tips[..., None] * axes + heights[..., None] * axes[..., ::-1] * [-1, 1]
    return sticks.parts[won], lines
