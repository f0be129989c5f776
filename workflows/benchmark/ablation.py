"""Registrars that each lack one part of a solver, for the outside scorer's `--registrar`."""

from functools import partial

from sar2map.solvers.frameville.solver import match_frameville
from sar2map.solvers.relaxation.geometric import GeometricLevels
from sar2map.solvers.relaxation.solver import match_relaxation
from sar2map.workflows.register import register

relaxation = register
without_corners = partial(register, solver="single-level")
without_graph = partial(register, solver=partial(match_relaxation, dictionary=partial(GeometricLevels, graph=False)))
nearest_line = partial(register, solver="nearest")
frameville = partial(register, solver="frameville")
without_pyramid = partial(register, solver=partial(match_frameville, pyramid=False, junctions=False))
