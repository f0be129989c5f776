"""Match two plain sets of segments, with no image and no map."""

import numpy as np
from numpy.typing import ArrayLike

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.options import choose_solver
from sar2map.solvers import matching
from sar2map.solvers.compute import Array, own_threads_only
from sar2map.solvers.problem import Solver


def match_segments(data: ArrayLike, model: ArrayLike, solver: str | Solver = "relaxation") -> matching.SegmentMatch:
    """Find the model line of each data line.

    Both are `(n, 2, 2)` arrays of end points at the same scale, with unknown rotation and shift, in any order and
    direction. Their unit should be like a pixel: ends good to 1 to 3, and any warp within about 20.
    `labels[i]` of the result is the model line of data line `i`, or -1.
    """
    with own_threads_only():
        return matching.match_segments(_segments(data, "data"), _segments(model, "model"), choose_solver(solver))


def _segments(values: ArrayLike, name: str) -> Array:
    try:
        segments = np.array(values, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"The {name} must be an (n, 2, 2) array of end points: {error}") from error
    if segments.shape == (0,):
        return segments.reshape(0, 2, 2)
    if segments.shape[1:] != (2, 2):
        raise InputError(f"The {name} must be an (n, 2, 2) array of end points, not one of shape {segments.shape}.")
    if not np.isfinite(segments).all():
        raise InputError(f"The {name} has end points that are NaN or infinite: drop those lines.")
    return segments
