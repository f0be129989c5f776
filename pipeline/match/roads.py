"""A road, a ditch or a hedge shows as three lines: a ridge between two edges. The solver is given one."""

import math

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.headings import Lines
from sar2map.solvers.segments import directions, lengths, midpoints, near_pairs, normals

FLANK_PX = (0.6, 2.5)  # from the ridge, in multilooked pixels; the sides of anything wider may each be on the map
MAX_TURN = math.radians(15)
FLANKED = 0.5  # of its length, on each side, makes a ridge a road; and an edge a flank, if that much runs beside roads


def gather_roads(lines: Lines) -> Array:
    """New weights: none for the edges that flank a ridge on both its sides, and for the ridge theirs, if it is more."""
    edges, ridges = np.flatnonzero(lines.kinds == 0), np.flatnonzero(lines.kinds > 0)
    segments, sizes = lines.segments, lengths(lines.segments)
    pairs = near_pairs(segments[edges], segments[ridges], FLANK_PX[1], (0.0, MAX_TURN))
    edge, ridge = edges[pairs[:, 0]], ridges[pairs[:, 1]]
    gaps = midpoints(segments)[edge] - midpoints(segments)[ridge]
    along, across = ((gaps * axis(segments)[ridge]).sum(axis=1) for axis in (directions, normals))
    shared = np.clip((sizes[edge] + sizes[ridge]) / 2 - np.abs(along), 0, np.minimum(sizes[edge], sizes[ridge]))
    shared *= (np.abs(across) > FLANK_PX[0]) & (np.abs(across) < FLANK_PX[1])
    sides = np.bincount(2 * ridge + (across > 0), shared, 2 * len(sizes)).reshape(-1, 2)
    shared *= (sides.min(axis=1) > FLANKED * sizes)[ridge]
    is_flank = np.bincount(edge, shared, len(sizes)) > FLANKED * sizes
    theirs = np.bincount(ridge, shared * (lines.weights * is_flank)[edge], len(sizes)) / (2 * sizes)
    return np.maximum(lines.weights, theirs) * ~is_flank
