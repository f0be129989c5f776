"""Match and fit in turn, from one pose, until the correction settles."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from sar2map.pipeline.fit.fit import PLAINLY_FLAT, Fit, fit_matches
from sar2map.pipeline.fit.hypothesis import Hypothesis, closest
from sar2map.pipeline.fit.regrow import hopped, loosened, regrown
from sar2map.pipeline.judge.survey import FAINT_SCORE, Survey
from sar2map.pipeline.match.lines import match_lines
from sar2map.pipeline.match.overlay import Overlay
from sar2map.pipeline.transform import Transform
from sar2map.solvers.field.trend import Trend
from sar2map.solvers.problem import NULL, Solver
from sar2map.solvers.segments import midpoints

MOST_ROUNDS = 6
SETTLED_PX = 3.0  # after a round that moves the map by less, another would find the same matches
STEADY = 0.75  # a bend is steady if a polynomial leaves less than this share of what a plane does
MOST_HEALINGS = 2
WORTH_LOOSENING = 20.0  # with less than this, a fresh start would only find more of chance
SORE_SHARE = 0.02  # of the map: less is not worth healing
WORTH_PURSUING = 0.55  # of the score to beat: further rounds and finer relief seldom make up more


def align(overlay: Overlay, start: Transform, trend: Trend, solver: Solver, to_beat: float = 0.0) -> Fit | None:
    """None if the solver matches too few lines. A pose that falls far short of the score `to_beat` is not pursued."""
    found = _settle(overlay, start, trend, solver, WORTH_PURSUING * to_beat)
    if found is None:
        return None
    if found.score >= to_beat and (bent := _steady_bend(found)):
        again = _settle(overlay, bent, replace(trend, model="polynomial"), solver, WORTH_PURSUING * found.score)
        found = again if again and again.score > found.score else found
    for _ in range(MOST_HEALINGS):
        healed = _healed(found, solver) if found.score >= to_beat else None
        if healed is None:
            break
        found = healed
    for afresh in (hopped, _started_afresh):
        if found and found.score >= to_beat and (better := afresh(found)):
            hypotheses = [found.hypotheses[0], better] if better.posterior.relief else [better]
            found = Fit(overlay, match_lines(overlay, better.transform, solver), hypotheses)
            found = _settle(overlay, better.transform, trend, solver, 0.0, found)
    return found


def _started_afresh(fit: Fit) -> Hypothesis | None:
    if fit.score >= FAINT_SCORE:
        return regrown(fit)
    is_plainly_flat = len(fit.hypotheses) == 1 and fit.score >= PLAINLY_FLAT
    return loosened(fit) if fit.score > WORTH_LOOSENING and not is_plainly_flat else None


def _healed(fit: Fit, solver: Solver) -> Fit | None:
    """A relief may have locked on to the wrong lines in places. Those are fitted afresh from their surroundings."""
    overlay, trend = fit.overlay, fit.best.posterior.trend
    if not fit.best.posterior.relief:
        return None
    survey = Survey.of(overlay, fit.best)
    if survey.share_of_map(survey.doubted) < SORE_SHARE:
        return None
    dropped = survey.at(ndimage.binary_dilation(survey.doubted), midpoints(overlay.lines.segments))
    labelling = fit.labelling._replace(labels=np.where(dropped, NULL, fit.labelling.labels))
    bridged = fit_matches(overlay, labelling, fit.transform, trend, None, WORTH_PURSUING * fit.score)
    if bridged is None or not bridged.betters(fit):
        return None
    return _settle(overlay, bridged.transform, trend, solver, 0.0, bridged)


def _steady_bend(fit: Fit) -> Transform | None:
    """Slant range bends a scene steadily, and can carry its rim out of reach. The rest then foretells where that is."""
    best = fit.best
    points = best.clues.points[best.estimate.support > 0][::4]
    if not best.posterior.relief or fit.score < FAINT_SCORE or fit.transform.seams:
        return None
    if not Survey.of(fit.overlay, best).flanks:
        return None
    moves = fit.transform(points) - points
    bent, plane = (
        closest(points, moves, replace(best.posterior.trend, model=model)) for model in ("polynomial", "affine")
    )
    left, whole = (np.median(np.linalg.norm(each(points) - points - moves, axis=1)) for each in (bent, plane))
    gaps = np.linalg.norm(bent(best.clues.points) - fit.transform(best.clues.points), axis=1)
    return replace(bent, model="spline") if left < STEADY * whole and np.percentile(gaps, 97) > 2 * SETTLED_PX else None


def _settle(
    overlay: Overlay, start: Transform, trend: Trend, solver: Solver, least: float, best: Fit | None = None
) -> Fit | None:
    for _ in range(MOST_ROUNDS):
        earlier = best if best and best.best.posterior.relief else None
        relief = earlier.best.posterior.relief if earlier else overlay.relief
        labelling = match_lines(overlay, start, solver, relief.look if relief else None)
        fit = fit_matches(overlay, labelling, start, trend, earlier, least)
        if fit is None or (best and not fit.betters(best)):
            return max(filter(None, (best, fit)), key=lambda each: each.score, default=None)
        points = fit.best.clues.points
        moves = np.linalg.norm(fit.transform(points) - start(points), axis=1)
        best, start = fit, fit.transform
        if fit.score < least or not len(moves) or np.percentile(moves, 98 if start.warp else 90) < SETTLED_PX:
            break
    return best
