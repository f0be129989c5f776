"""Robustness to corruption."""

from sar2map.workflows.evaluation.run import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
