"""Two general graph matchers from pygmtools, as functions that `sar2map evaluate --matcher` takes."""

import numpy as np
import pygmtools

from sar2map.solvers.compute import Array
from sar2map.solvers.segments import directions, lengths, midpoints

DISTANCE_PX, ANGLE_RADIANS, LENGTH_PX = 3.0, 0.25, 4.0  # about twice what 1 px of noise on the ends does to each


def rrwm(data: Array, model: Array) -> Array:
    """Reweighted random walks."""
    return _labels(pygmtools.rrwm(_affinity(data, model), len(data), len(model)))


def ipfp(data: Array, model: Array) -> Array:
    """Integer projected fixed point."""
    return _labels(pygmtools.ipfp(_affinity(data, model), len(data), len(model)))


def _affinity(data: Array, model: Array) -> Array:
    """Complete graphs. Two pairs of lines are alike if they agree in distance, angle and lengths, whatever the pose."""
    cost = np.zeros((len(model), len(data)) * 2, np.float32)
    for ours, theirs in zip(_relations(data), _relations(model), strict=True):
        cost += (theirs[:, None, :, None] - ours[None, :, None, :]) ** 2
    unlike = ((lengths(model)[:, None] - lengths(data)) / LENGTH_PX).astype(np.float32) ** 2 / 2
    cost += unlike[:, :, None, None] + unlike
    return np.exp(-np.minimum(cost, 30)).reshape(unlike.size, unlike.size)  # smaller values would be slow denormals


def _relations(lines: Array) -> tuple[Array, Array]:
    distances = np.linalg.norm(midpoints(lines)[:, None] - midpoints(lines), axis=2)
    angles = np.arccos(np.minimum(np.abs(directions(lines) @ directions(lines).T), 1))
    return (distances / DISTANCE_PX).astype(np.float32), (angles / ANGLE_RADIANS).astype(np.float32)


def _labels(scores: Array) -> Array:
    assignment = pygmtools.hungarian(scores)
    return np.where(assignment.any(1), assignment.argmax(1), -1)
