"""The seeded scene simulator, and the inputs of the demo."""

from sar2map.data.series import Series, simulate_series
from sar2map.data.simulation import Simulation, simulate

__all__ = ["Series", "Simulation", "simulate", "simulate_series"]
