"""Give the solver a view's lines, laid over the map by the best correction so far."""

import math
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sar2map.pipeline.match.overlay import Overlay
from sar2map.pipeline.match.roads import gather_roads
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.problem import NULL, Problem, Solver
from sar2map.solvers.segments import lengths, midpoints

SOLVER_REACH_PX = 16.0  # how far the solver looks in one round
LINES_PER_MEGAPIXEL = 5000  # the clearest lines are enough, and the solver's time is proportional to their number
FEWEST_LINES = 3000  # a small scene keeps more: its faint lines are all that it has
LEAST_SHARE = 0.3  # a kind of line that backs the pose less than this, relative to the best kind, is left out
USUAL_LENGTH_PX = 10.0  # a clear line this long has weight 1


class Labelling(NamedTuple):
    labels: Array  # the map line of each of the view's lines, or NULL
    corners: Array  # of the lines that the solver was given


def match_lines(overlay: Overlay, transform: Transform, solver: Solver, look: Array | None = None) -> Labelling:
    chosen, weights = _choose_lines(overlay, transform)
    data, labels = Hierarchy(overlay.lines.segments[chosen]), np.full(len(overlay.lines.segments), NULL)
    if len(chosen):
        labels[chosen] = solver(Problem(data.moved(transform), overlay.model, weights, SOLVER_REACH_PX, look=look))
    return Labelling(labels, data.corners.points)


def _choose_lines(overlay: Overlay, transform: Transform) -> tuple[Array, Array]:
    """The lines that are worth matching, and the evidence that each carries."""
    lines, shares = overlay.lines, overlay.kinds / max(overlay.kinds.max(), 1e-9)
    cell_px = 1.5 * SOLVER_REACH_PX
    mapped = np.zeros([math.ceil(size / cell_px) + 2 for size in overlay.view.valid.shape], bool)
    columns, rows = ((midpoints(overlay.pieces(transform).in_scene) - overlay.origin) // cell_px).astype(int).T
    mapped[rows, columns] = True
    mapped = ndimage.maximum_filter(mapped, 3)
    columns, rows = ((midpoints(lines.segments) - overlay.origin) // cell_px).astype(int).T
    chosen = np.flatnonzero(mapped[rows, columns] & (shares[lines.kinds] >= LEAST_SHARE))
    lines = lines.take(chosen)
    weights = gather_roads(lines._replace(weights=lines.weights * shares[lines.kinds]))
    weights *= lengths(lines.segments) / USUAL_LENGTH_PX
    most = max(FEWEST_LINES, int(LINES_PER_MEGAPIXEL * mapped.sum() * cell_px**2 / 1e6))
    kept = np.sort(np.argsort(-weights, kind="stable")[: min(most, np.count_nonzero(weights))])
    return chosen[kept], weights[kept]
