"""Frameville as a solver: the map is the model base, and the scene's fragments, lines and junctions are the frames.

The scene is grouped first. Then one network matches the top of the pyramid, wherever within reach it may lie, and
that gives the field its trend and the look direction. A second matches every frame, about that field.
"""

import numpy as np
from scipy.spatial import KDTree

from sar2map.solvers.compute import Array
from sar2map.solvers.field.posterior import Sites
from sar2map.solvers.frameville.expectation import about_field, along, anywhere
from sar2map.solvers.frameville.frames import FRAGMENT, JUNCTION, LINE, Grouping, group
from sar2map.solvers.frameville.matches import Stage, settle_matches
from sar2map.solvers.problem import NULL, Problem
from sar2map.solvers.segments import normals

TOPS = Stage(neighbours=16, slope=0.08, rigidity=0.6, reward=0.0)  # a wide view, which need not follow every slope
ROUGH = Stage(neighbours=12, slope=0.12, rigidity=0.6, reward=0.5)  # a match that no neighbour backs is chance
FLAT = ROUGH._replace(rigidity=1.0, reward=2.0)  # on a plane a lone fragment matches, out to three deviations
MATCH_PX = 3.0  # the deviation of a first match with the usual support, since some are clutter's
REGION = 64  # fragments; fewer may all be clutter where the map fits
OVERLAP = 8  # the regions that a fragment is in, on average, so that one is centred near it
LEAST_SUPPORT = 0.4  # of the better regions' support; a region that only chance fits gets under a third


def match_frameville(problem: Problem, pyramid: bool = True, junctions: bool = True) -> Array:
    """The model line that each data line lies on, or `NULL`.

    The `pyramid` and the `junctions` can be switched off, to see what they earn.
    """
    count = len(problem.data.lines)
    labels, supports = np.full(count, NULL), np.zeros(count)
    if not len(problem.candidates.items):
        return labels
    grouping = group(problem, pyramid, junctions)
    if problem.look is None:
        expected, is_flat = about_field(problem, _match_tops(problem, grouping))
    else:
        expected, is_flat = along(problem, problem.look), False
    frames, kinds = grouping.frames, grouping.kinds
    # A long line is heard through its fragments, which lie nearer to its neighbours than its middle does.
    found = settle_matches(grouping, np.ones(len(kinds), bool), kinds != LINE, expected, FLAT if is_flat else ROUGH)
    found = found.take(kinds[found.frames] == FRAGMENT)
    labels[found.frames], supports[found.frames] = frames.models[found.matches], found.supports
    in_reach = np.flatnonzero(frames.counts[:count])
    labels[in_reach[~_is_borne_out(frames.points[in_reach], supports[in_reach])]] = NULL
    return labels


def _match_tops(problem: Problem, grouping: Grouping) -> Sites:
    """Match the frames that are in no longer line, and no fainter than the usual fragment. Returns the lines' pulls."""
    frames = grouping.frames
    tops = ~grouping.is_in_line & (frames.weights >= np.median(problem.weights))
    found = settle_matches(grouping, tops, tops, anywhere(problem), TOPS)
    found = found.take((grouping.kinds[found.frames] != JUNCTION) & (found.supports > 0))
    across = normals(problem.model.lines[frames.models[found.matches]])
    precisions = (found.supports / (np.median(found.supports) if len(across) else 1) / MATCH_PX) ** 2
    offsets = (frames.moves[found.matches] * across).sum(axis=1)
    return Sites(frames.points[found.frames], across, precisions, precisions * offsets)


def _is_borne_out(points: Array, supports: Array) -> Array:
    """Where the map is out of date or out of reach, a region's few matches are chance, and would mislead the fit."""
    centres = points[np.argsort(points[:, 1], kind="stable")[:: REGION // OVERLAP]]
    members = KDTree(points).query(centres, min(REGION, len(points)))[1].reshape(len(centres), -1)
    means = np.maximum(supports, 0)[members].mean(axis=1)
    return (means >= LEAST_SUPPORT * np.percentile(means, 75))[KDTree(centres).query(points)[1]]
