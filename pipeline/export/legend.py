"""The colours that the report and the styles for QGIS share. They stay apart with any colour vision."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sar2map.pipeline.registration import Accuracy, Registration
from sar2map.solvers.compute import Array

BEFORE, AFTER, REJECTED, MATCHED, UNMATCHED = "#ff9f1c", "#19e3ff", "#ff7ad9", "#fff35c", "#c98a35"
MOVED, GONE, UNKNOWN = "#ffd23f", "#ff4d4d", "#9a9a9a"
RESIDUAL_BOUNDS_PX = (0.5, 1.0, 2.0)  # of the pixels that were matched, which may be multilooked
RESIDUAL_COLOURS = ("#3ba3ff", "#7fe0d0", "#ffd23f", "#ff4d4d")
ERROR_BOUNDS = (1.0, 1.5, 2.0, 4.0)  # times the scene's stated error
ERROR_COLOURS = ("#2c7bb6", "#abd9e9", "#ffffbf", "#fdae61", "#d7191c")


class Classes(NamedTuple):
    bounds: tuple[float, ...]  # in metres: the upper one of each class but the last
    colours: tuple[str, ...]

    def of(self, values_m: Array) -> Array:
        return np.searchsorted(self.bounds, values_m)

    def labels(self, words: Callable[[float], str] = "{:g} m".format) -> list[str]:
        return [*(f"up to {words(bound)}" for bound in self.bounds), f"over {words(self.bounds[-1])}"]


def error_classes(accuracy: Accuracy) -> Classes:
    return Classes(_rounded(accuracy.ce90_m, ERROR_BOUNDS), ERROR_COLOURS)


def residual_classes(registration: Registration) -> Classes:
    assert registration.accuracy
    pixel_m = registration.accuracy.pixel_m * registration.search.get("looks", 1)
    return Classes(_rounded(pixel_m, RESIDUAL_BOUNDS_PX), RESIDUAL_COLOURS)


def _rounded(unit_m: float, multiples: tuple[float, ...]) -> tuple[float, ...]:
    return tuple(float(f"{unit_m * multiple:.2g}") for multiple in multiples)
