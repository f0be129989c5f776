"""A map that repeats, as a grid of fields does, also fits a field away. The vote may have seen only that echo."""

from typing import NamedTuple

import numpy as np

from sar2map.pipeline.align import align
from sar2map.pipeline.examine.seek import STRAY_PX, seek, try_jump, widened
from sar2map.pipeline.fit.fit import Fit
from sar2map.pipeline.read.maps import Maps
from sar2map.solvers.problem import Solver

LOUD = 0.85  # an echo with this share of the evidence may be the true place, and is solved
MOST_MOVES = 3


class Heard(NamedTuple):
    fit: Fit
    echo: float  # the share of its evidence that the same correction has when it is shifted to the next best place


def loudest(fit: Fit, maps: Maps, solver: Solver) -> Heard:
    """Search again under the fit's own turn, scale and relief, and move on for as long as another shift does better."""
    for moves_left in range(MOST_MOVES, -1, -1):
        wide = widened(fit, maps)
        others = [each for each in seek(wide, fit.transform) if np.linalg.norm(each.jump) > STRAY_PX]
        if not others:
            return Heard(fit, 0.0)
        jump, gain = max(others, key=lambda each: each.gain)
        echo = gain / max(try_jump(wide, fit.transform, np.zeros(2)).gain, 1.0)
        if echo < LOUD or not moves_left:
            break
        moved = align(wide, fit.transform.shifted(jump), fit.best.posterior.trend, solver)
        if moved is None or moved.merit <= fit.merit:
            break
        fit = moved
    return Heard(fit, echo)


def decoy(fit: Fit, maps: Maps, solver: Solver) -> Fit | None:
    """What a relief gains by chance in this scene, as by bending one grid on to another: its fit at a false shift."""
    wide, plane = widened(fit, maps), fit.hypotheses[0].transform
    others = [each for each in seek(wide, plane) if np.linalg.norm(each.jump) > STRAY_PX + 2 * fit.best.relief_px]
    if not others:
        return None
    return align(wide, plane.shifted(max(others, key=lambda each: each.gain).jump), fit.best.posterior.trend, solver)
