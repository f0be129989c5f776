"""Time series: dates that are tied to each other, and go to the map together."""

from sar2map.workflows.stack.run import stack
from sar2map.workflows.stack.series import Stack

__all__ = ["Stack", "stack"]
