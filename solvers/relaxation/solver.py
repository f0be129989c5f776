"""The schedule of section 3.1: lines, then corners given the lines, then lines given the corners."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.problem import NULL, Problem
from sar2map.solvers.relaxation.criterion import Dictionary, Measurements, likeliest, relax
from sar2map.solvers.relaxation.geometric import GeometricLevels
from sar2map.solvers.relaxation.levels import given_corners, given_lines


class Levels(Protocol):
    """A source of dictionaries."""

    def lines(self) -> tuple[Dictionary, Measurements]: ...

    def corners(self) -> tuple[Dictionary, Measurements]: ...


def match_relaxation(
    problem: Problem, dictionary: Callable[[Problem], Levels] = GeometricLevels, hierarchical: bool = True
) -> Array:
    if not len(problem.candidates.items):
        return np.full(len(problem.data.lines), NULL)
    levels = dictionary(problem)
    lines, measurements = levels.lines()
    line_labels = relax(lines, measurements, _start(measurements))
    if not hierarchical:
        return line_labels
    children = problem.data.corners.lines, problem.model.corners.lines
    corners, of_corners = levels.corners()
    corner_labels = relax(given_lines(corners, *children, line_labels).normalised(), of_corners, _start(of_corners))
    lines = given_corners(lines, *children, len(problem.model.lines), corner_labels).normalised()
    return relax(lines, measurements, line_labels)


def _start(measurements: Measurements) -> Array:
    return likeliest(*measurements.candidates, measurements.densities)
