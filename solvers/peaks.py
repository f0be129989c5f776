"""Where a correlation peaks, between its samples."""

import numpy as np

from sar2map.solvers.compute import Array


def top_near(surface: Array, row: int, column: int) -> Array:
    """The column and the row at which parabolas through a peak and its neighbours are highest."""
    return np.array([_vertex(surface[row], column), _vertex(surface[:, column], row)])


def _vertex(values: Array, at: int) -> float:
    if not 0 < at < len(values) - 1:
        return float(at)
    before, peak, after = values[at - 1 : at + 2]
    return float(at + (after - before) / (2 * (2 * peak - before - after) + 1e-12))
