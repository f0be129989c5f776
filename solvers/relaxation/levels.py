"""Hierarchy-preserving mappings (equations 8 to 11): one level's labels weigh the other's dictionary."""

import numpy as np

from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.graph import Lists
from sar2map.solvers.relaxation.criterion import DUMMY, P_DUMMY, Dictionary, label_probability

P_ERROR_OTHER_LEVEL = 0.1  # the prevailing rate of label errors on the level that is held fixed


def corners_of_lines(children: Array, line_count: int) -> Lists:
    """The corners that each line is a child of."""
    return Lists.from_pairs(children.ravel(), np.repeat(np.arange(len(children)), 2), line_count)


def given_lines(corners: Dictionary, data_children: Array, model_children: Array, line_labels: Array) -> Dictionary:
    """Weigh each mapping of corners by the two ways in which each corner's lines can map."""
    factors = _downward(
        *corners.cliques, corners.first, corners.offsets(), corners.labels, line_labels[data_children], model_children
    )
    return corners._replace(weights=corners.weights * factors)


def given_corners(
    lines: Dictionary, data_children: Array, model_children: Array, model_count: int, corner_labels: Array
) -> Dictionary:
    """Weigh each mapping of lines by the corners that its centre forms with its other members (Figure 2)."""
    factors = _upward(
        *lines.cliques, lines.first, lines.offsets(), lines.labels,
        *corners_of_lines(data_children, len(lines.first) - 1), data_children,
        *corners_of_lines(model_children, model_count), model_children, corner_labels,
    )  # fmt: skip
    return lines._replace(weights=lines.weights * factors)


@helper
def corner_between(starts: Array, corners: Array, children: Array, one: int, other: int) -> int:
    """The corner that two lines form, or DUMMY."""
    if one != DUMMY and other != DUMMY:
        for at in range(starts[one], starts[one + 1]):
            if children[corners[at], 0] + children[corners[at], 1] - one == other:
                return corners[at]
    return DUMMY


@kernel
def _downward(
    starts: Array, members: Array, first: Array, offsets: Array, mapped: Array, child_labels: Array, children: Array
) -> Array:
    factors = np.ones(len(offsets))
    for j in range(len(starts) - 1):
        for m in range(first[j], first[j + 1]):
            for k in range(starts[j + 1] - starts[j]):
                corner, target = members[starts[j] + k], mapped[offsets[m] + k]
                if target == DUMMY:
                    factors[m] *= P_DUMMY**2
                    continue
                total = 0.0
                for order in range(2):
                    one = label_probability(child_labels[corner, 0], children[target, order], P_ERROR_OTHER_LEVEL)
                    two = label_probability(child_labels[corner, 1], children[target, 1 - order], P_ERROR_OTHER_LEVEL)
                    total += one * two
                factors[m] *= total
    return factors


@kernel
def _upward(
    starts: Array, members: Array, first: Array, offsets: Array, mapped: Array,
    data_starts: Array, data_corners: Array, data_children: Array,
    model_starts: Array, model_corners: Array, model_children: Array, corner_labels: Array,
) -> Array:  # fmt: skip
    factors = np.ones(len(offsets))
    for j in range(len(starts) - 1):
        for k in range(1, starts[j + 1] - starts[j]):
            corner = corner_between(data_starts, data_corners, data_children, j, members[starts[j] + k])
            if corner == DUMMY:
                continue
            for m in range(first[j], first[j + 1]):
                centre, other = mapped[offsets[m]], mapped[offsets[m] + k]
                target = corner_between(model_starts, model_corners, model_children, centre, other)
                factors[m] *= label_probability(corner_labels[corner], target, P_ERROR_OTHER_LEVEL)
    return factors
