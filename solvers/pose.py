"""Propose poses: a coarse vote, whose best few are rescored on ever finer grids."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from sar2map.solvers.compute import P, Array, parallel_map
from sar2map.solvers.fields import Lines
from sar2map.solvers.rescore import Pose, Rescorer
from sar2map.solvers.vote import Search, Spread, vote

VOTE_CELLS = 48  # across the data or the model, whichever is smaller: enough to tell places apart
NEAR_POSES = 16  # poses rescored after a bounded search
FAR_POSES = 160  # and after an unbounded one, where chance throws up more
KEEP = 0.35  # the share that each finer grid passes on
RIVALS = 4  # poses that are always passed on, so that the best has something to be judged against


def propose_poses(data: Lines, model: Lines, search: Search, finest: float, pivot: Array | None = None) -> list[Pose]:
    """Distinct poses from data to model, best first. `finest` is the cell of the last grid, in the lines' units.

    `search.shift` bounds how far `pivot` moves; by default that is the data's centre.
    """
    if not len(data.segments) or not len(model.segments):
        return []
    VOTE_CELLS, NEAR_POSES, KEEP = P.get("vc",64), P.get("near",20), P.get("keep",.35)
    finest *= P.get("fin",1)
    extent = Spread.of(data.segments)
    smaller = min(extent, Spread.of(model.segments), key=lambda spread: spread.breadth)
    cell = max(smaller.breadth / VOTE_CELLS, smaller.radius / VOTE_CELLS, extent.breadth / (8 * VOTE_CELLS), finest)
    count = FAR_POSES if math.isinf(search.shift) else NEAR_POSES
    if pivot is not None:
        lever = np.linalg.norm(extent.centre - pivot) * search.drift
        search = replace(search, shift=search.shift + float(lever))
    matrices, scores = vote(data, model, search, cell, smaller.radius)
    matrices = matrices[distinct(matrices, extent, 2 * cell, count)]
    levels = max(1, round(math.log2(cell / finest)))
    poses: list[Pose] = []
    for size in np.geomspace(cell, finest, levels + 1)[1:]:
        poses = sorted(parallel_map(Rescorer(data, model, size, search), matrices), key=lambda pose: -pose.score)
        count = max(RIVALS, round(count * KEEP))
        poses = [poses[k] for k in distinct(np.array([pose.matrix for pose in poses]), extent, 2 * size, count)]
        matrices = np.array([pose.matrix for pose in poses])
    return poses


def distinct(matrices: Array, extent: Spread, apart: float, count: int) -> list[int]:
    """The first `count` poses that each put the data at least `apart` from where all earlier ones do."""
    probes = extent.centre + extent.radius * np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    placed = (matrices[:, :, :2] @ probes.T + matrices[:, :, 2:]).reshape(len(matrices), -1)
    free, chosen = np.ones(len(matrices), bool), []
    while free.any() and len(chosen) < count:
        chosen.append(int(free.argmax()))
        free &= ((placed - placed[chosen[-1]]) ** 2).sum(axis=1) > len(probes) * apart**2
    return chosen
