"""Fresh starts on the image alone, for a fit that the matches may have led astray.

On a regular grid a relief can slip by a field's width, and still fit well on both sides of the slip. A plane or a
smooth relief that is grown outward from the clearest place, a ring at a time, has no chance to slip.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
from scipy import ndimage

from sar2map.pipeline.fit.fit import CAUTION, RELIEF_SLACK_PX, Fit, usual_relief
from sar2map.pipeline.fit.hypothesis import Hypothesis, try_on_image
from sar2map.pipeline.judge.survey import CELL_PX, Survey
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.field.relief import Relief

RING_PX = 48.0  # a smooth relief is foretold this far to well within a field's width
SLACK_PX = 1.0
LOOSE_PX, NARROWINGS = 4.0, 2
SEEDS = 5
WORTH_HOPPING = 40.0  # with a higher score the map lies on the right side of its streets
AROUND, HOP_PX = 6, 5.0  # a start finds what lies within half of this
ASTRAY_SHARE = 0.05  # of the map: a gentle relief that leaves more in doubt may have strayed there
KEEPING_UP = 0.9  # of the fit's own support in the same circle; with less, the ground is really rough


def hopped(fit: Fit) -> Hypothesis | None:
    """A faint map also fits a street's width aside, where its lines look like another kind. So look all round."""
    best = flat = fit.hypotheses[0]
    trend, turns = flat.posterior.trend, np.arange(AROUND) * 2 * np.pi / AROUND
    hops = HOP_PX * np.column_stack([np.cos(turns), np.sin(turns)])

    if trend.seams or fit.score >= WORTH_HOPPING:
        return None

    def tried(start: Transform) -> Hypothesis:
        return try_on_image(fit.overlay, start, 2 * SLACK_PX, trend, rounds=3)

    while len(points := best.clues.points):
        moves = best.transform(points) - points
        is_shift = np.linalg.norm(moves - moves.mean(axis=0), axis=1).mean() < 2 * HOP_PX
        start = Transform().shifted(moves.mean(axis=0)) if is_shift and trend.is_placed else best.transform
        found = max(parallel_map(tried, map(start.shifted, hops)), key=lambda each: each.score)
        found = try_on_image(fit.overlay, found.transform, SLACK_PX, trend)
        if found.score < best.score + 2:
            break
        best = found
    return best if best is not flat and best.score > fit.score else None


def loosened(fit: Fit) -> Hypothesis | None:
    """In a faint scene most matches are clutter, and a relief that starts wide and narrows may do better without."""
    trend, points = fit.best.posterior.trend, fit.best.clues.points
    smooth = usual_relief(trend.box)
    if trend.seams or not smooth.is_affordable:
        return None
    starts = [fit.transform, Transform().shifted(np.median(fit.transform(points) - points, axis=0))]
    if fit.best.is_pliable and (survey := Survey.of(fit.overlay, fit.best)).flanks:  # it may have taken a wrong turn
        *_, (grown, _) = _rings(next(_clearest(survey)), fit, smooth)
        starts.append(grown.transform)

    def narrowed(start: Transform) -> Hypothesis:
        last = try_on_image(fit.overlay, start, LOOSE_PX, trend, smooth)
        for _ in range(NARROWINGS if last.score > 0 else 0):
            known = last.posterior
            assert known.relief
            last = try_on_image(fit.overlay, last.transform, RELIEF_SLACK_PX, trend, known.relief.simplified(), known)
        return last

    best = max(parallel_map(narrowed, starts), key=lambda each: each.score)
    return best if replace(fit, hypotheses=[fit.hypotheses[0], best]).betters(fit) else None


def regrown(fit: Fit) -> Hypothesis | None:
    """None unless it explains the image better than the fit does. The clearest place may itself lie on a slip."""
    best, survey = fit.best, Survey.of(fit.overlay, fit.best)
    is_odd = best.is_pliable and (best.is_rough or best.is_steep or survey.share_of_map(survey.doubted) > ASTRAY_SHARE)
    if not ((is_odd and not fit.overlay.relief) or survey.slid.any()):
        return None
    smooth = usual_relief(best.posterior.trend.box)

    def grown_from(centre: Array, relief: Relief | None) -> Hypothesis | None:
        for grown, inside in _rings(centre, fit, relief):
            if grown.estimate.support.sum() < KEEPING_UP * best.estimate.support[inside].sum():
                return None
        return grown if grown.score > (1 + CAUTION) * fit.score else None

    def seeded(centre: Array) -> Hypothesis | None:
        return grown_from(centre, None) or (grown_from(centre, smooth) if smooth.is_affordable else None)

    return next(filter(None, map(seeded, islice(_clearest(survey), SEEDS))), None)


def _clearest(survey: Survey) -> Iterator[Array]:
    """Places that are well apart, from the one that shows the map best."""
    clarity = ndimage.gaussian_filter(survey.gains, RING_PX / CELL_PX, mode="constant")
    while True:
        yield (centre := survey.centres.reshape(-1, 2)[clarity.argmax()])
        clarity[np.linalg.norm(survey.centres - centre, axis=2) < 3 * RING_PX] = -np.inf


def _rings(centre: Array, fit: Fit, relief: Relief | None) -> Iterator[tuple[Hypothesis, Array]]:
    """The fit to ever wider circles, and which of the earlier fit's clues lie in each."""
    distances = np.linalg.norm(fit.best.clues.points - centre, axis=1)
    start, known, trend = fit.best.transform, None, fit.best.posterior.trend
    for radius_px in np.arange(RING_PX * (1.5 if relief else 1), distances.max() + 2 * RING_PX, RING_PX):
        grown = try_on_image(fit.overlay, start, SLACK_PX, trend, relief, known, (centre, radius_px))
        yield grown, distances < radius_px
        start, known = grown.transform, grown.posterior
