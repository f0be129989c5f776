"""Time series: dates that are tied to each other, and go to the map together."""

from sar2map.workflows.stack.result import Stack
from sar2map.workflows.stack.run import stack

__all__ = ["Stack", "stack"]
