"""The choices that steer a registration, checked once."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.transform import MODELS
from sar2map.solvers.matching import SOLVERS
from sar2map.solvers.problem import Solver


@dataclass(frozen=True)
class Options:
    solver: Solver
    solver_name: str
    models: tuple[str, ...]  # to choose among, simplest first
    spacing_m: tuple[float, float] | None  # from column to column, and from row to row
    search_radius_m: float | None
    ignore_georeferencing: bool

    @classmethod
    def checked(
        cls, solver: str | Solver, model: str, pixel_size: Any, search_radius: Any, ignore_georeferencing: bool
    ) -> Options:
        if model != "auto" and model not in MODELS:
            raise InputError(f"There is no model called {model}: choose auto or one of {', '.join(MODELS)}.")
        spacing = _metres(pixel_size, 2, "The pixel size must be one or two positive numbers of metres")
        radius = _metres(search_radius, 1, "The search radius must be a positive number of metres")
        return cls(
            choose_solver(solver),
            getattr(solver, "__name__", "custom") if callable(solver) else solver,
            MODELS if model == "auto" else (model,),
            (spacing[0], spacing[-1]) if spacing else None,
            radius[0] if radius else None,
            bool(ignore_georeferencing),
        )


def choose_solver(solver: str | Solver) -> Solver:
    if not callable(solver) and solver not in SOLVERS:
        raise InputError(f"There is no solver called {solver}: choose one of {', '.join(SOLVERS)}.")
    return solver if callable(solver) else SOLVERS[solver]


def _metres(value: Any, most: int, rule: str) -> list[float]:
    if value is None:
        return []
    try:
        numbers: list[float] = np.asarray(value, float).ravel().tolist()
    except (TypeError, ValueError):
        numbers = []
    if not 1 <= len(numbers) <= most or not all(0 < number < math.inf for number in numbers):
        raise InputError(f"{rule}, not {value}.")
    return numbers
