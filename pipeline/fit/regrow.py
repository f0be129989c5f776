"""Fresh starts on the image alone, for a relief that the matches may have led astray.

On a regular grid a relief can slip by a field's width, and still fit well on both sides of the slip. A plane or a
smooth relief that is grown outward from the clearest place, a ring at a time, has no chance to slip.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import ndimage

from sar2map.pipeline.fit.fit import CAUTION, RELIEF_SLACK_PX, Fit, usual_relief
from sar2map.pipeline.fit.hypothesis import Hypothesis, try_on_image
from sar2map.pipeline.judge.survey import CELL_PX, Survey
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.field.relief import Relief

RING_PX = 48.0  # a smooth relief is foretold this far to well within a field's width
SLACK_PX = 1.0
LOOSE_PX, NARROWINGS = 4.0, 2
SEEDS = 5
KEEPING_UP = 0.9  # of the fit's own support in the same circle; with less, the ground is really rough


def loosened(fit: Fit) -> Hypothesis | None:
    """In a faint scene most matches are clutter, and a relief that starts wide and narrows may do better without."""
    trend, points, found = fit.best.posterior.trend, fit.best.clues.points, []
    smooth = usual_relief(trend.box)
    if trend.seams or not smooth.is_affordable:
        return None
    for start in (fit.transform, Transform().shifted(np.median(fit.transform(points) - points, axis=0))):
        last = try_on_image(fit.overlay, start, LOOSE_PX, trend, smooth)
        for _ in range(NARROWINGS if last.score > 0 else 0):
            known = last.posterior
            assert known.relief
            last = try_on_image(fit.overlay, last.transform, RELIEF_SLACK_PX, trend, known.relief.simplified(), known)
        found.append(last)
    best = max(found, key=lambda each: each.score)
    return best if replace(fit, hypotheses=[fit.hypotheses[0], best]).betters(fit) else None


def regrown(fit: Fit) -> Hypothesis | None:
    """None unless it explains the image better than the fit does. The clearest place may itself lie on a slip."""
    relief = fit.best.posterior.relief
    if relief is None or not (relief.is_rough or relief.is_steep):
        return None
    survey = Survey.of(fit.overlay, fit.best)
    clarity = ndimage.gaussian_filter(survey.gains, RING_PX / CELL_PX, mode="constant")
    smooth = usual_relief(fit.best.posterior.trend.box)
    for _ in range(SEEDS):
        centre = survey.centres.reshape(-1, 2)[clarity.argmax()]
        if grown := _grown_from(centre, fit, None) or (smooth.is_affordable and _grown_from(centre, fit, smooth)):
            return grown
        clarity[np.linalg.norm(survey.centres - centre, axis=2) < 3 * RING_PX] = -np.inf
    return None


def _grown_from(centre: Array, fit: Fit, relief: Relief | None) -> Hypothesis | None:
    best, trend = fit.best, fit.best.posterior.trend
    distances = np.linalg.norm(best.clues.points - centre, axis=1)
    start, known = best.transform, None
    for radius_px in np.arange(RING_PX * (1.5 if relief else 1), distances.max() + 2 * RING_PX, RING_PX):
        grown = try_on_image(fit.overlay, start, SLACK_PX, trend, relief, known, (centre, radius_px))
        if grown.estimate.support.sum() < KEEPING_UP * best.estimate.support[distances < radius_px].sum():
            return None
        start, known = grown.transform, grown.posterior
    return grown if grown.score > (1 + CAUTION) * fit.score else None
