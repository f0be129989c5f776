"""The seeded scene simulator, and the inputs of the demo."""

from sar2map.data.simulation import Simulation, simulate

__all__ = ["Simulation", "simulate"]
