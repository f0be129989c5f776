"""Find the straight seams of a mosaic, and follow those that the image proves."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sar2map.pipeline.align import align
from sar2map.pipeline.examine.seek import FOUND, LAGGING, STRAY_PX, TRIED_JUMPS, seek, widened
from sar2map.pipeline.fit.clues import image_clues
from sar2map.pipeline.fit.fit import CAUTION, Fit
from sar2map.pipeline.fit.hypothesis import USUAL_NOISE, Hypothesis, closest, try_on_image
from sar2map.pipeline.judge.survey import (
    CONFIRMING,
    CUT_DIRECTIONS,
    CUT_SLACK,
    DOUBTING,
    FAINT_SCORE,
    SELDOM_SHOWN,
    gains_of,
)
from sar2map.pipeline.match.overlay import Overlay
from sar2map.pipeline.read.maps import Maps
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.field.cuts import Cuts, best_step
from sar2map.solvers.field.propagation import support_at
from sar2map.solvers.field.trend import Seam
from sar2map.solvers.problem import Solver

SUGGESTIVE = 5.0  # log odds of a jump that is worth a closer look; twice as much casts doubt
RIM_DIRECTIONS = 6  # in a faint scene no part can be seen to lag, so its whole rim is searched for from these sides,
RIM_SHARE = 0.12  # as deep as this share of its support
CLEARLY = 0.8  # what gains less than this share of another is clearly worse
STEP_SHARE = 0.4  # of a relief's variance, if one straight step explains that much
SEAM_GAIN = 0.08  # of the score: on a regular grid, a part that the map has wrong gains less by lying a period away
STEP_GAIN = 0.15  # of a plane's, for a jump so small that a town's layover could make it
SEEN_ODDS = 12.0  # log odds in favour of a seam that runs along a break in the image
LEAST_JUMP_PX = 3.0  # a smaller step is left to the relief
RELIEF_SPAN = 6.0  # deviations of a relief, from its crest to its trough
SEAM_DIRECTIONS = 720  # which places a seam to a few pixels at the ends of a thousand
MOST_SEAMS = 2


class Suspect(NamedTuple):
    """What lies beyond one of these cuts may belong a jump away."""

    cuts: Cuts
    jump: Array
    score: float  # that the scene would have with it
    overlay: Overlay  # with enough of the map to follow it
    is_alone: bool = True  # on a regular grid other jumps may do as well
    is_seen: bool = False  # whether its one cut is a break in the image

    @property
    def seam(self) -> Seam:
        return Seam(*self.cuts.likeliest(CUT_SLACK / 2), self.jump)


def with_seams(fit: Fit, maps: Maps, solver: Solver) -> tuple[Fit, list[Cuts], list[Suspect]]:
    """The fit with each seam that explains the image better, how well their lines are known, and those left open."""
    followed: list[Cuts] = []
    for attempts_left in range(MOST_SEAMS + 1, -1, -1):
        left_open = []
        for base in _bases(fit):
            if (suspect := _suspect(fit, base, maps)) is None:
                continue
            if attempts_left and len(followed) < MOST_SEAMS and (pieced := _pieced(fit, base, suspect, solver)):
                fit = _without_needless_seam(pieced, solver)
                followed += [suspect.cuts] * (fit is pieced)
                break
            if attempts_left and base is fit.best and (mended := _mended(fit, suspect, solver)):
                fit = mended
                break
            if base is fit.best or suspect.score > fit.score or _is_hidden(suspect, base, fit):
                left_open.append(suspect)
        else:
            break
    return fit, followed, left_open + _cut_off(fit)


def _is_hidden(suspect: Suspect, plane: Hypothesis, fit: Fit) -> bool:
    """Whether a seam that a plane shows clearly is not in the relief, which may have bent that part on to a grid."""
    points = plane.clues.points[suspect.seam.beyond(plane.clues.points)][::4]
    if not len(points) or suspect.cuts.gain < SEAM_GAIN * plane.score + FOUND:
        return False
    gaps = np.linalg.norm(plane.transform(points) + suspect.jump - fit.transform(points), axis=1)
    return bool(np.percentile(gaps, 10) > 2 * STRAY_PX)


def _cut_off(fit: Fit) -> list[Suspect]:
    """What lies beyond a break in the image may be anywhere, unless it speaks for itself.

    A relief can bend it on to a grid, so under one it must also show the map nearly as well as the rest.
    """
    best = fit.best
    points, gains = best.clues.points, gains_of(best.clues, best.estimate.support, best)
    gains -= best.is_pliable * LAGGING * best.rate * best.clues.weights
    return [
        Suspect(Cuts.only(side.normal, side.offset, SEEN_ODDS), side.jump, fit.score, fit.overlay, is_alone=False)
        for side in _sides_of_breaks(fit.overlay)
        if gains[side.beyond(points)].sum() < CONFIRMING
    ]


def _sides_of_breaks(overlay: Overlay) -> list[Seam]:
    return [
        Seam(sign * each.normal, sign * each.offset, np.zeros(2)) for each in overlay.view.breaks for sign in (1, -1)
    ]


def _bases(fit: Fit) -> list[Hypothesis]:
    """What a seam might add to: a plane, or the best account so far."""
    flat, best = fit.hypotheses[0], fit.best
    if best.posterior.relief and not best.transform.seams:
        points = best.clues.points[best.estimate.support > 0][::4]
        beyond, share = best_step(points, best.transform(points), CUT_DIRECTIONS)
        if share > STEP_SHARE:  # the relief has hidden a step, and the plane may lie aslant across it
            larger = points[beyond == (beyond.mean() > 0.5)]
            plane = closest(larger, best.transform(larger) - larger, best.posterior.trend)
            flat = try_on_image(fit.overlay, plane, 0.5, best.posterior.trend, rounds=2)  # more would tilt it again
    return [each for each in dict.fromkeys((flat, best)) if each.score > 0]


def _pieced(fit: Fit, base: Hypothesis, suspect: Suspect, solver: Solver) -> Fit | None:
    """The fit with one more seam, if that is better."""
    if not suspect.is_alone or suspect.score < CLEARLY * fit.score + FOUND / 2:
        return None
    seams = (*base.transform.seams, suspect.seam)
    start, trend = replace(base.transform, seams=seams), replace(base.posterior.trend, seams=seams)
    pieced = align(suspect.overlay, start, trend, solver, _to_beat(fit))
    if pieced is None or suspect.is_seen:
        return pieced if pieced and pieced.score > fit.score else None
    # The parts of a mosaic fit as planes. Those of a mountain range hardly do.
    if pieced.hypotheses[0].score + FOUND < fit.score or pieced.best.estimate.noise.shown < SELDOM_SHOWN:
        return None
    if pieced.best.remainder < fit.best.remainder + SUGGESTIVE:  # it only lays a straight road on the one beside it
        return None
    if np.linalg.norm(pieced.transform.seams[-1].jump) < STRAY_PX:
        least = max((1 + STEP_GAIN) * fit.hypotheses[0].score, fit.score + FOUND)
    else:
        least = fit.score + max(SEAM_GAIN * fit.score, FOUND if pieced.best.posterior.relief else 0)
    return pieced if pieced.score > least else None


def _mended(fit: Fit, suspect: Suspect, solver: Solver) -> Fit | None:
    """A jump that is no seam may show where a smooth relief took a wrong turn, as it can along a single line."""
    best, start = fit.best, replace(fit.transform, seams=(suspect.seam,))
    is_within_reach = np.linalg.norm(suspect.jump) < RELIEF_SPAN * best.relief_px
    if not (best.is_pliable and is_within_reach) or best.is_rough or fit.transform.seams:
        return None
    mended = align(suspect.overlay, start, best.posterior.trend, solver, _to_beat(fit))
    return mended if mended and mended.betters(fit) else None


def _to_beat(fit: Fit) -> float:
    """In a faint scene a fresh start can make up for anything, so nothing is given up early."""
    return (1 - CAUTION) * fit.score if fit.score > FAINT_SCORE else 0.0


def _without_needless_seam(pieced: Fit, solver: Solver) -> Fit:
    """On a regular grid the whole scene may have lain a field away, and the seam have put most of it right."""
    *others, seam = pieced.transform.seams
    if seam.beyond(pieced.best.clues.points).mean() < 0.5:
        return pieced
    start = replace(pieced.transform, seams=tuple(others)).shifted(seam.jump)
    trend = replace(pieced.best.posterior.trend, seams=tuple(others))
    whole = align(pieced.overlay, start, trend, solver)
    return whole if whole and pieced.score < (1 + SEAM_GAIN) * whole.score else pieced


def _suspect(fit: Fit, base: Hypothesis, maps: Maps) -> Suspect | None:
    """The likeliest other place of a part beyond a line, under one of the fit's hypotheses."""
    flanks = _doubtful_flanks(base, fit.overlay, base is fit.best and base.score < FAINT_SCORE)
    if not flanks:
        return None
    wide, jumps = widened(fit, maps), [np.zeros(2)]
    found = parallel_map(lambda flank: seek(wide, base.transform, flank.beyond), flanks)
    for jump, gain in sorted((each for some in found for each in some), key=lambda each: -each.gain):
        if gain > SUGGESTIVE and np.linalg.norm(jump - jumps, axis=1).min() > LEAST_JUMP_PX:
            jumps.append(jump)
    suspects = sorted((_cut(base, wide, jump) for jump in jumps[1 : 1 + TRIED_JUMPS]), key=lambda each: -each.score)
    if not suspects or suspects[0].cuts.gain < 2 * SUGGESTIVE:
        return None
    best, *others = suspects
    rivals = [each for each in others if each.seam.normal @ best.seam.normal > 0]  # for the same part, more or less
    return best._replace(is_alone=all(each.cuts.gain < CLEARLY * best.cuts.gain for each in rivals))


def _doubtful_flanks(base: Hypothesis, overlay: Overlay, with_rim: bool) -> list[Seam]:
    """The part that lags the rest most, if any does, and each that lags beyond a break."""
    points, support = base.clues.points, base.estimate.support
    lags = LAGGING * base.rate * base.clues.weights - support
    lines = [side[:2] for side in _sides_of_breaks(overlay) if lags[side.beyond(points)].sum() > 0]
    lagging = Cuts.through(points, lags, CUT_DIRECTIONS)
    lines += [lagging.likeliest(1.0)] if lagging.gain > DOUBTING else []
    if with_rim:
        rim = Cuts.through(points, support, RIM_DIRECTIONS)
        depths = (rim.totals > RIM_SHARE * support.sum()).sum(axis=1)
        lines += zip(rim.normals, rim.offsets[np.arange(len(depths)), depths], strict=True)
    return [Seam(normal, offset, np.zeros(2)) for normal, offset in lines]


def _cut(base: Hypothesis, overlay: Overlay, jump: Array) -> Suspect:
    """Beyond a seam the map lies a jump away: the pieces there count, and those here no longer do."""
    here, there = base.clues, image_clues(overlay, overlay.pieces(base.transform.shifted(jump)))
    lost, won = gains_of(here, base.estimate.support, base), gains_of(there, support_at(there, 0.25, USUAL_NOISE), base)
    points, gains = np.vstack([here.points, there.points]), np.append(-lost, won)
    cuts = Cuts.through(points, gains, SEAM_DIRECTIONS)
    for side in _sides_of_breaks(overlay):
        gain = gains[side.beyond(points)].sum()
        if gain > max(SUGGESTIVE, min(cuts.gain - SEEN_ODDS, CLEARLY * cuts.gain)):
            gain += SEEN_ODDS
            return Suspect(Cuts.only(side.normal, side.offset, gain), jump, base.score + gain, overlay, is_seen=True)
    return Suspect(cuts, jump, base.score + cuts.gain, overlay)
