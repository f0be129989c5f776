"""Propose poses: a coarse vote, whose best few are rescored on ever finer grids."""

import math
from dataclasses import replace

import numpy as np

from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.headings import Lines
from sar2map.solvers.rescore import Pose, Rescorer
from sar2map.solvers.vote import Search, Spread, vote, work

MOST_CELLS, FEWEST_CELLS = 64, 32  # across the data or the model, whichever is smaller; fewer cannot tell places apart
WORK = 6e7  # between those, the cells are as fine as this many scored poses allow
LARGEST_RATIO = 8  # a model this many times smaller than the data no longer makes the cells finer
NEAR_POSES = 20  # poses rescored after a search of less than the data's size
FAR_POSES = 160  # and after a wider one, where chance throws up more
KEEP = 0.3  # the share that each finer grid passes on
RIVALS = 6  # poses that are always passed on, so that the best has something to be judged against


def propose_poses(
    data: Lines, model: Lines, search: Search, finest: float, pivot: Array | None = None, is_rigid: bool = False
) -> list[Pose]:
    """Distinct poses from data to model, best first. `finest` is the cell of the last grid, in the lines' units.

    `search.shift` bounds how far `pivot` moves; by default that is the data's centre. A pose may become any affine
    as it is rescored, unless it `is_rigid`: then it only shifts.
    """
    if not len(data.segments) or not len(model.segments):
        return []
    if search.by_kind:
        search = replace(search, by_kind=False)
        return propose_poses(data, model, search, finest, pivot, is_rigid) + _by_kind(data, model, search, finest)
    extent = Spread.of(data.segments)
    smaller = min(extent, Spread.of(model.segments), key=lambda spread: spread.breadth)
    if pivot is not None:
        search = replace(search, shift=search.shift + float(np.linalg.norm(extent.centre - pivot)) * search.drift)
    size = max(smaller.breadth, smaller.radius, extent.breadth / LARGEST_RATIO)
    cell = max(size / MOST_CELLS, finest)
    while cell < size / FEWEST_CELLS and work(data, model, search, cell, smaller.radius) > WORK:
        cell *= 1.1
    count = FAR_POSES if search.shift > 3 * extent.breadth else NEAR_POSES
    matrices = vote(data, model, search, cell, smaller.radius)
    matrices = matrices[distinct(matrices, extent, 2 * cell, count)]
    poses: list[Pose] = []
    for fine in np.geomspace(cell, finest, max(1, round(math.log2(cell / finest))) + 1)[1:]:
        rescore, count = Rescorer(data, model, fine, search, is_rigid), max(RIVALS, round(count * KEEP))
        for kept in (2 * count, count):  # the second pass finishes what one step could not reach
            poses = sorted(parallel_map(rescore, matrices), key=lambda pose: -pose.score)
            poses = [poses[k] for k in distinct(np.array([pose.matrix for pose in poses]), extent, 2 * fine, kept)]
            matrices = np.array([pose.matrix for pose in poses])
    return poses


def _by_kind(data: Lines, model: Lines, search: Search, finest: float) -> list[Pose]:
    """The best shift of each kind of line alone: the fronts of houses can outvote the faint street between them."""
    found = []
    for kind, alone in enumerate(np.eye(data.kinds.max() + 1)):
        lines = data.take(data.kinds == kind)
        poses = propose_poses(lines._replace(kinds=np.zeros_like(lines.kinds)), model, search, finest, is_rigid=True)
        found += [pose._replace(kinds=pose.score * alone) for pose in poses[:1]]
    return found


def distinct(matrices: Array, extent: Spread, apart: float, count: int) -> list[int]:
    """The first `count` poses that each put the data at least `apart` from where all earlier ones do."""
    probes = extent.centre + extent.radius * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    placed = (matrices[:, :, :2] @ probes.T + matrices[:, :, 2:]).reshape(len(matrices), -1)
    free, chosen = np.ones(len(matrices), bool), list[int]()
    while free.any() and len(chosen) < count:
        chosen.append(int(free.argmax()))
        free &= ((placed - placed[chosen[-1]]) ** 2).sum(axis=1) > len(probes) * apart**2
    return chosen
