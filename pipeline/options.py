"""The choices that steer a registration, checked once."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.transform import MODELS
from sar2map.solvers.matching import SOLVERS
from sar2map.solvers.problem import Solver

PIXEL_M = (0.001, 10_000.0)  # from a laboratory's radar to a scatterometer
MOST_OBLONG = 20.0  # a Sentinel-1 SLC's pixel is 6 times as long as it is wide; a search's memory grows with this
RADIUS_M = (0.0, 1_000_000.0)  # a scene that is farther off is found by ignoring its georeferencing

INCIDENCES_DEG = (10.0, 80.0)  # no imaging radar looks more steeply, or more flatly
DATUMS = ("geoid", "ellipsoid")  # that a DEM's heights may be above


@dataclass(frozen=True)
class Options:
    solver: Solver
    solver_name: str
    models: tuple[str, ...]  # to choose among, simplest first
    spacing_m: tuple[float, float] | None  # from column to column, and from row to row
    search_radius_m: float | None
    ignore_georeferencing: bool
    dem_heights: str | None = None  # one of DATUMS
    look: tuple[float, float] | None = None  # azimuth and incidence, in degrees

    @classmethod
    def checked(
        cls,
        solver: str | Solver,
        model: str,
        pixel_size: Any,
        search_radius: Any,
        ignore_georeferencing: bool,
        dem: Any = None,
        dem_heights: str | None = None,
        look_azimuth: Any = None,
        incidence: Any = None,
    ) -> Options:
        if model != "auto" and model not in MODELS:
            raise InputError(f"There is no model called {model}: choose auto or one of {', '.join(MODELS)}.")
        spacing = _metres(pixel_size, 2, PIXEL_M, "The pixel size must be one or two positive numbers of metres")
        radius = _metres(search_radius, 1, RADIUS_M, "The search radius must be a positive number of metres")
        if spacing and max(spacing) > MOST_OBLONG * min(spacing):
            raise InputError(
                f"A pixel of {spacing[0]:g} by {spacing[1]:g} m is over the limit of {MOST_OBLONG:g} times as long as "
                "it is wide: check --pixel-size, or multilook the scene."
            )
        if dem is None and any(each is not None for each in (dem_heights, look_azimuth, incidence)):
            raise InputError("--dem-heights, --look-azimuth and --incidence need a DEM: give --dem, or leave them out.")
        if dem_heights is not None and dem_heights not in DATUMS:
            raise InputError(f"Heights cannot be above {dem_heights}: give --dem-heights {' or '.join(DATUMS)}.")
        return cls(
            choose_solver(solver),
            getattr(solver, "__name__", "custom") if callable(solver) else solver,
            MODELS if model == "auto" else (model,),
            (spacing[0], spacing[-1]) if spacing else None,
            radius[0] if radius else None,
            bool(ignore_georeferencing),
            dem_heights,
            _look(look_azimuth, incidence),
        )


def choose_solver(solver: str | Solver) -> Solver:
    if not callable(solver) and solver not in SOLVERS:
        raise InputError(f"There is no solver called {solver}: choose one of {', '.join(SOLVERS)}.")
    return solver if callable(solver) else SOLVERS[solver]


def _look(azimuth: Any, incidence: Any) -> tuple[float, float] | None:
    if azimuth is None and incidence is None:
        return None
    if not (isinstance(azimuth, Real) and isinstance(incidence, Real) and abs(float(azimuth)) <= 360):
        raise InputError("Give both --look-azimuth and --incidence, in degrees, or neither: they are then estimated.")
    if not INCIDENCES_DEG[0] <= float(incidence) <= INCIDENCES_DEG[1]:
        raise InputError(
            f"The incidence must be from {INCIDENCES_DEG[0]:g} to {INCIDENCES_DEG[1]:g} degrees off the vertical, "
            f"not {incidence}."
        )
    return float(azimuth), float(incidence)


def _metres(value: Any, most: int, limits: tuple[float, float], rule: str) -> list[float]:
    if value is None:
        return []
    try:
        numbers: list[float] = np.asarray(value, float).ravel().tolist()
    except TypeError, ValueError, OverflowError:
        numbers = []
    if not 1 <= len(numbers) <= most or not all(n > 0 and limits[0] <= n <= limits[1] for n in numbers):
        raise InputError(f"{rule}, within the limits of {limits[0]:g} and {limits[1]:,.0f}, not {value}.")
    return numbers
