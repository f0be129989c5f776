"""Let the poses that a search proposes contend for a view."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from sar2map.pipeline.align import align
from sar2map.pipeline.examine.echo import loudest
from sar2map.pipeline.examine.examination import Examination, examine
from sar2map.pipeline.extract import View
from sar2map.pipeline.fit.fit import Fit
from sar2map.pipeline.fit.hypothesis import try_on_image
from sar2map.pipeline.judge.survey import FAINT_SCORE
from sar2map.pipeline.locate.candidates import Candidate
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.field.trend import Trend
from sar2map.solvers.problem import Solver

CONTENDER = 0.7  # a pose that scores this share of the best is solved too: it may win, or be the rival
MOST_CONTENDERS, LONG_SHOTS = 5, 2
POSE_LOSS = 3.0  # log odds that a faint pose may gain once it is solved
POSE_PX = 2.0  # how well the vote places a view
SAME_PLACE_PX = 4.0  # two placements nearer than this, in multilooked pixels, are one


@dataclass(frozen=True, eq=False)
class Contest:
    """The placements of one view that have been tried, and the best of them examined part by part."""

    view: View
    fits: Sequence[Fit] = ()  # best first
    examination: Examination | None = None
    strongest_pose: float = 0.0  # its score
    breadth: float = 0.0  # the log odds that chance gains from a very wide search
    echo: float = 0.0  # the share of its evidence that the best has at another shift

    @cached_property
    def rival(self) -> float:
        """The merit of the best placement that puts nearly all of the scene somewhere else, or that of none, 0."""
        assert self.examination
        best, looks = self.examination.fit, self.view.looks
        gaps = (gaps_px(best, fit.transform.scaled(looks), fit.overlay.georeferencing) for fit in self.fits[1:])
        apart = [np.percentile(each, 10 if best.transform.seams else 25) > SAME_PLACE_PX for each in gaps]
        return max(
            [
                0.0,
                self.echo * self.fits[0].merit,
                *(fit.merit for fit, is_apart in zip(self.fits[1:], apart, strict=True) if is_apart),
            ]
        )


def contend(contest: Contest, candidates: Sequence[Candidate], maps: Maps, is_placed: bool, solver: Solver) -> Contest:
    """Match and fit from each pose that contends and is new, and examine the best placement."""
    view = contest.view

    def run(to_beat: float, candidate: Candidate) -> Fit | None:
        overlay = candidate.overlay(view, maps)
        return align(
            overlay,
            candidate.transform.scaled(1 / view.looks),
            Trend(overlay.box, is_placed=is_placed),
            solver,
            to_beat,
        )

    def merit(candidate: Candidate) -> float:
        overlay, start = candidate.overlay(view, maps), candidate.transform.scaled(1 / view.looks)
        return try_on_image(overlay, start, POSE_PX, Trend(overlay.box, is_placed=is_placed)).merit

    def is_new(candidate: Candidate, fits: Sequence[Fit]) -> bool:
        return all(
            np.percentile(gaps_px(fit, candidate.transform, candidate.georeferencing), 90)
            > SAME_PLACE_PX + 2 * _bend_px(fit)
            for fit in fits
        )

    strongest = max([contest.strongest_pose, *(each.score for each in candidates)])
    fits, solved = list(contest.fits), list[Candidate]()
    leading = [each for each in candidates[:MOST_CONTENDERS] if each.score >= CONTENDER * strongest]
    fresh = [each for each in leading if is_new(each, fits)]
    for turn, some in enumerate((fresh[:1], fresh[1:2], fresh[2:])):
        to_beat = max([0.0, *(fit.score for fit in fits)])
        # Further poses are rivals to one that could win or, with no georeferencing, the last hope.
        if turn == 0 or to_beat > 0 or not is_placed:
            fits += filter(None, parallel_map(partial(run, to_beat), some))
            solved += some
    to_beat = max([0.0, *(fit.merit for fit in fits)])
    if is_placed and to_beat < FAINT_SCORE:  # the vote then says little, so the image is asked about the other poses
        others = [each for each in candidates if each not in solved]
        shown = sorted(zip(parallel_map(merit, others), others, strict=True), key=lambda pair: -pair[0])
        least = CONTENDER * to_beat - POSE_LOSS
        hopeful = [each for worth, each in shown if worth > (least if is_new(each, fits) else to_beat + 1)]
        fits += filter(None, parallel_map(partial(run, to_beat), hopeful[:LONG_SHOTS]))
    fits.sort(key=lambda fit: -fit.merit)
    is_settled = not fits or (contest.fits and fits[0] is contest.fits[0])
    breadth = max([contest.breadth, *(each.breadth for each in candidates)])
    if is_settled:
        return replace(contest, fits=fits, strongest_pose=strongest, breadth=breadth)
    best, echo = fits[0], 0.0
    if best.score > FAINT_SCORE and (len(fits) > 1 or best.transform.model != "shift"):  # else the vote has said it all
        best, echo = loudest(best, maps, solver)
    fits = list(dict.fromkeys([best, *fits]))
    return Contest(view, fits, examine(best, maps, solver), strongest, breadth, echo)


def _bend_px(fit: Fit) -> float:
    """How far a fit departs from any plane, which is all that a pose can be."""
    points = fit.best.clues.points[::10]
    if not fit.transform.warp or not len(points):
        return 0.0
    design, placed = np.column_stack([points, np.ones(len(points))]), fit.transform(points)
    return float(np.percentile(np.linalg.norm(placed - design @ np.linalg.lstsq(design, placed)[0], axis=1), 90))


def gaps_px(fit: Fit, transform: Transform, georeferencing: Georeferencing) -> Array:
    """How far another placement of the scene is from a fit, in multilooked pixels, at some of the fit's pieces."""
    looks, points = fit.overlay.view.looks, fit.best.clues.points
    points = points[:: len(points) // 200 + 1] if len(points) else fit.overlay.box[None, :2]
    other = transform(points * looks)
    if georeferencing is not fit.overlay.georeferencing:
        other = fit.overlay.georeferencing.to_pixels(georeferencing.to_map(other))
    return np.linalg.norm(other / looks - fit.transform(points), axis=1)
