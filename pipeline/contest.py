"""Let the poses that a search proposes contend for a view."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sar2map.pipeline.align import align
from sar2map.pipeline.boxes import corners
from sar2map.pipeline.examine.echo import decoy, loudest
from sar2map.pipeline.examine.examination import Examination, examine
from sar2map.pipeline.examine.seek import FOUND
from sar2map.pipeline.extract import View
from sar2map.pipeline.fit.fit import Fit
from sar2map.pipeline.judge.survey import FAINT_SCORE
from sar2map.pipeline.locate.candidates import Candidate
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, parallel_map, together
from sar2map.solvers.field.trend import Trend
from sar2map.solvers.problem import Solver

CONTENDER = 0.7  # a pose that scores this share of the best is solved too: it may win, or be the rival
MUTED = 1 / 3  # and if all the others are under this share, the map does not repeat
MOST_CONTENDERS = 5  # from one search, which bounds its time
SAME_PLACE_PX = 4.0  # two placements nearer than this, in multilooked pixels, are one


@dataclass(frozen=True, eq=False)
class Contest:
    """The placements of one view that have been tried, and the best of them examined part by part."""

    view: View
    fits: Sequence[Fit] = ()  # best first
    examination: Examination | None = None
    echo: float = 0.0  # the share of its evidence that the best has at another shift
    solved: Sequence[Candidate] = ()
    strongest_pose: float = 0.0  # its score
    breadth: float = 0.0  # the log odds that chance gains from a very wide search

    @cached_property
    def rival(self) -> float:
        """The merit of the best placement that puts nearly all of the scene somewhere else, or that of none, 0."""
        assert self.examination
        merits = (fit.merit for fit in self.fits[1:] if are_apart(self.examination.fit, fit))
        return max([0.0, self.echo * self.fits[0].merit, *merits])


def contend(contest: Contest, candidates: Sequence[Candidate], maps: Maps, is_placed: bool, solver: Solver) -> Contest:
    """Match and fit from each pose that contends and is new, and examine the best placement."""
    view, fits = contest.view, list(contest.fits)
    strongest = max([contest.strongest_pose, *(each.score for each in candidates)])
    breadth = max([contest.breadth, *(each.breadth for each in candidates)])
    leading = [each for each in candidates[:MOST_CONTENDERS] if each.score >= CONTENDER * strongest]
    fresh, solved = [each for each in leading if _is_new(each, contest)], list(contest.solved)

    def solve(chosen: Sequence[Candidate]) -> None:
        to_beat = max([0.0, *(fit.score for fit in fits)])
        found = parallel_map(lambda each: _solved(each, view, maps, is_placed, solver, to_beat), chosen)
        fits.extend(filter(None, found))
        solved.extend(chosen)

    together(lambda: solve(fresh[:1]), lambda: fresh and view.breaks)  # the examination will need those
    for rivals in (fresh[1:2], fresh[2:]):
        if not is_placed or any(fit.score > 0 for fit in fits):  # with no georeferencing they are the last hope
            solve(rivals)
    contest = replace(contest, solved=solved, strongest_pose=strongest, breadth=breadth)
    fits.sort(key=lambda fit: -fit.merit)
    if not fits or (contest.fits and _stands(contest.fits[0], fits[0])):
        return replace(contest, fits=list(dict.fromkeys([*contest.fits[:1], *fits])))
    best, echo = fits[0], 0.0
    is_unrivalled = best.transform.model == "shift" or all(each.score < MUTED * strongest for each in candidates[1:])
    if best.score > FAINT_SCORE and not (len(fits) == 1 and is_unrivalled):  # else the vote has said it all
        best, echo = loudest(best, maps, solver)
    elif FOUND < best.score <= FAINT_SCORE and best.best.is_pliable and (other := decoy(best, maps, solver)):
        best, *_ = fits = sorted([*fits, other], key=lambda fit: -fit.merit)
    examination = examine(best, maps, solver, repeats=echo > MUTED)
    return replace(contest, fits=list(dict.fromkeys([best, *fits])), examination=examination, echo=echo)


def _solved(pose: Candidate, view: View, maps: Maps, is_placed: bool, solver: Solver, to_beat: float) -> Fit | None:
    overlay = pose.overlay(view, maps)
    trend = Trend(overlay.box, is_placed=is_placed)
    return align(overlay, pose.transform.scaled(1 / view.looks), trend, solver, to_beat)


def _is_new(pose: Candidate, contest: Contest) -> bool:
    """A wider search proposes many poses again: as they were, or as their fits are now."""
    points, view = corners(contest.view.box), contest.view
    is_solved = any(
        pose.georeferencing is old.georeferencing
        and np.abs(pose.transform(points) - old.transform(points)).max() < SAME_PLACE_PX / 2 * view.looks
        and np.array_equal(pose.kinds > pose.kinds.max() / 2, old.kinds > old.kinds.max() / 2)
        for old in contest.solved
    )
    gaps = (gaps_px(fit, pose.transform, pose.georeferencing) for fit in contest.fits)
    return not is_solved and all(np.percentile(each, 90) > SAME_PLACE_PX for each in gaps)


def _stands(holder: Fit, best: Fit) -> bool:
    """Whether the best is only the earlier winner, found again."""
    return not best.betters(holder) and bool(_gaps_between(holder, best).max() < SAME_PLACE_PX)


def are_apart(fit: Fit, other: Fit) -> bool:
    """Whether the other puts nearly all of the scene somewhere else."""
    return bool(np.percentile(_gaps_between(fit, other), 25) > SAME_PLACE_PX)


def _gaps_between(fit: Fit, other: Fit) -> Array:
    return gaps_px(fit, other.transform.scaled(other.overlay.view.looks), other.overlay.georeferencing)


def gaps_px(fit: Fit, transform: Transform, georeferencing: Georeferencing) -> Array:
    """How far another placement of the scene is from a fit, in multilooked pixels, at some of the fit's pieces."""
    looks, points = fit.overlay.view.looks, fit.best.clues.points
    points = points[:: len(points) // 200 + 1] if len(points) else fit.overlay.box[None, :2]
    other = transform(points * looks)
    if georeferencing is not fit.overlay.georeferencing:
        other = fit.overlay.georeferencing.to_pixels(georeferencing.to_map(other))
    return np.linalg.norm(other / looks - fit.transform(points), axis=1)
