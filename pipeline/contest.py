"""Let the poses that a search proposes contend for a view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sar2map.pipeline.align import align
from sar2map.pipeline.boxes import corners
from sar2map.pipeline.examine.echo import loudest
from sar2map.pipeline.examine.examination import Examination, examine
from sar2map.pipeline.extract import View
from sar2map.pipeline.fit.fit import Fit
from sar2map.pipeline.fit.hypothesis import try_on_image
from sar2map.pipeline.judge.survey import FAINT_SCORE
from sar2map.pipeline.locate.candidates import Candidate
from sar2map.pipeline.match.overlay import Overlay
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, parallel_map, together
from sar2map.solvers.field.trend import Trend
from sar2map.solvers.problem import Solver

CONTENDER = 0.7  # a pose that scores this share of the best is solved too: it may win, or be the rival
MOST_CONTENDERS, LONG_SHOTS = 5, 2
POSE_PX = 2.0  # how well the vote places a view
SAME_PLACE_PX = 4.0  # two placements nearer than this, in multilooked pixels, are one


@dataclass(frozen=True, eq=False)
class Contest:
    """The placements of one view that have been tried, and the best of them examined part by part."""

    view: View
    fits: Sequence[Fit] = ()  # best first
    examination: Examination | None = None
    echo: float = 0.0  # the share of its evidence that the best has at another shift
    entries: Sequence[_Entry] = ()  # every pose so far, since a wider search proposes many of them again
    solved: Sequence[_Entry] = ()

    @property
    def breadth(self) -> float:
        """The log odds that chance gains from a very wide search."""
        return max((each.candidate.breadth for each in self.entries), default=0.0)

    @cached_property
    def rival(self) -> float:
        """The merit of the best placement that puts nearly all of the scene somewhere else, or that of none, 0."""
        assert self.examination
        merits = (fit.merit for fit in self.fits[1:] if are_apart(self.examination.fit, fit))
        return max([0.0, self.echo * self.fits[0].merit, *merits])


@dataclass(frozen=True, eq=False)
class _Entry:
    """A pose, laid over its part of the map when that is first needed."""

    candidate: Candidate
    view: View
    maps: Maps
    is_placed: bool

    @cached_property
    def _setting(self) -> tuple[Overlay, Transform, Trend]:
        overlay = self.candidate.overlay(self.view, self.maps)
        return (
            overlay,
            self.candidate.transform.scaled(1 / self.view.looks),
            Trend(overlay.box, is_placed=self.is_placed),
        )

    def solved(self, solver: Solver, to_beat: float) -> Fit | None:
        return align(*self._setting, solver, to_beat)

    @cached_property
    def merit(self) -> float:
        """What the image says of it, unsolved."""
        overlay, start, trend = self._setting
        return try_on_image(overlay, start, POSE_PX, trend).merit

    def is_like(self, other: Candidate) -> bool:
        own, points = self.candidate, corners(self.view.box)
        return bool(
            own.georeferencing is other.georeferencing
            and np.abs(own.transform(points) - other.transform(points)).max() < POSE_PX * self.view.looks
            and np.array_equal(own.kinds > own.kinds.max() / 2, other.kinds > other.kinds.max() / 2)
        )

    def is_new(self, fits: Sequence[Fit]) -> bool:
        pose = self.candidate.transform, self.candidate.georeferencing
        return all(np.percentile(gaps_px(fit, *pose), 90) > SAME_PLACE_PX for fit in fits)


def contend(contest: Contest, candidates: Sequence[Candidate], maps: Maps, is_placed: bool, solver: Solver) -> Contest:
    """Match and fit from each pose that contends and is new, and examine the best placement."""
    view, fits, solved = contest.view, list(contest.fits), list(contest.solved)
    entries = [
        next((old for old in contest.entries if old.is_like(each)), None) or _Entry(each, view, maps, is_placed)
        for each in candidates
    ]

    def solve(chosen: Sequence[_Entry]) -> None:
        to_beat = max([0.0, *(fit.score for fit in fits)])
        fits.extend(filter(None, parallel_map(lambda entry: entry.solved(solver, to_beat), chosen)))
        solved.extend(chosen)

    contest = replace(contest, entries=list(dict.fromkeys([*contest.entries, *entries])), solved=solved)
    strongest = max((each.candidate.score for each in contest.entries), default=0.0)
    leading = [each for each in entries[:MOST_CONTENDERS] if each.candidate.score >= CONTENDER * strongest]
    fresh = [each for each in dict.fromkeys(leading) if each not in solved and each.is_new(fits)]
    together(lambda: solve(fresh[:1]), lambda: fresh and view.breaks)  # the examination will need those
    for rivals in (fresh[1:2], fresh[2:]):
        if not is_placed or any(fit.score > 0 for fit in fits):  # with no georeferencing they are the last hope
            solve(rivals)
    if is_placed and all(fit.merit < FAINT_SCORE for fit in fits):
        solve(_long_shots([each for each in dict.fromkeys(entries) if each not in solved], fits))
    fits.sort(key=lambda fit: -fit.merit)
    if not fits or (contest.fits and _stands(contest.fits[0], fits[0])):
        return replace(contest, fits=list(dict.fromkeys([*contest.fits[:1], *fits])))
    best, echo = fits[0], 0.0
    if best.score > FAINT_SCORE and (len(fits) > 1 or best.transform.model != "shift"):  # else the vote has said it all
        best, echo = loudest(best, maps, solver)
    return replace(contest, fits=list(dict.fromkeys([best, *fits])), examination=examine(best, maps, solver), echo=echo)


def _long_shots(entries: Sequence[_Entry], fits: Sequence[Fit]) -> list[_Entry]:
    """In a faint scene the vote says little, so the image is asked about the poses that it passed over."""
    to_beat = max([0.0, *(fit.merit for fit in fits)])
    shown = sorted(zip(parallel_map(lambda each: each.merit, entries), entries, strict=True), key=lambda pair: -pair[0])
    least = CONTENDER * to_beat
    return [each for merit, each in shown if merit > (least if each.is_new(fits) else to_beat + 1)][:LONG_SHOTS]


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
