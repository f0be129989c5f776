"""From where a radar saw a scene, for a product that has no exact model of that."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sar2map.pipeline.options import INCIDENCES_DEG
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.terrain.sensor import UNIT_M, Sensor
from sar2map.solvers.compute import Array

EARTH_M = 6_371_000.0
USUAL_ALTITUDE_M = 600_000.0  # of a radar satellite, to within a fifth
POWERS = np.array([[0, 0, 1], [1, 0, 1], [0, 1, 1], [2, 0, 1], [1, 1, 1], [0, 2, 1]])


@dataclass(frozen=True, eq=False)
class Look:
    """A point appears nearer to the radar by its height above `height_m`, times the cotangent of the incidence."""

    lean: Array  # metres east and north for each metre of height, at the scene's centre
    height_m: float | None = None  # above the ellipsoid, of the surface that the scene was laid on; None if unknown
    growth: float = 0.0  # the share by which the lean grows with each metre towards the radar

    @classmethod
    def from_angles(cls, azimuth_deg: float, incidence_deg: float, height_m: float | None = None) -> Look:
        """From orbit. The azimuth is that in which the beam travels, clockwise from north.

        >>> Look.from_angles(90, 45).lean.round(9) + 0
        array([-1.,  0.])
        """
        azimuth, incidence = math.radians(azimuth_deg), math.radians(incidence_deg)
        steepening = math.cos(incidence) ** 2 / USUAL_ALTITUDE_M + 1 / EARTH_M  # radians a metre
        lean = -np.array([math.sin(azimuth), math.cos(azimuth)]) / math.tan(incidence)
        return cls(lean, height_m, 2 * steepening / math.sin(2 * incidence))

    @property
    def azimuth_deg(self) -> float:
        return math.degrees(math.atan2(*-self.lean)) % 360

    @property
    def incidence_deg(self) -> float:
        return math.degrees(math.atan2(1, np.linalg.norm(self.lean)))

    @property
    def is_possible(self) -> bool:
        return INCIDENCES_DEG[0] <= self.incidence_deg <= INCIDENCES_DEG[1]

    @property
    def described(self) -> dict[str, Any]:
        return {"look_azimuth_deg": round(self.azimuth_deg, 3), "incidence_deg": round(self.incidence_deg, 3)}

    def sensor(self, level: Georeferencing, size: tuple[int, int], to_metres: Array) -> Sensor:
        """`to_metres` is the level georeferencing's Jacobian at the scene's centre."""
        assert self.height_m is not None
        reach = np.array(size, float)
        x, y = self.growth * (self.lean / np.linalg.norm(self.lean)) @ to_metres * reach
        terms = np.outer([1, x, y, x * x, 2 * x * y, y * y], UNIT_M * np.linalg.solve(to_metres, self.lean))
        return Sensor(level, self.height_m, np.append(-reach / 2, 3 * reach / 2), POWERS, terms)
