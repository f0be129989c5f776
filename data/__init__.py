"""The seeded scene simulator."""

from sar2map.data.series import Series, simulate_series
from sar2map.data.simulation import Simulation, simulate

__all__ = ["Series", "Simulation", "simulate", "simulate_series"]
