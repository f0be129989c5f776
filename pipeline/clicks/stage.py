"""Seek a view where the control points say, weigh that against the usual search, and name those that are wrong."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sar2map.pipeline.boxes import moved_box
from sar2map.pipeline.clicks.evidence import agreeing, credit
from sar2map.pipeline.clicks.points import Clicks
from sar2map.pipeline.clicks.starts import ROUGH_PX, Start, starts_anywhere, starts_near
from sar2map.pipeline.contest import Contest, are_apart, contend
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.examine.examination import examine
from sar2map.pipeline.extract import View
from sar2map.pipeline.fit.fit import Fit
from sar2map.pipeline.judge.verdict import BEYOND_DOUBT, check_place, is_beyond_doubt, passed
from sar2map.pipeline.judge.words import heading
from sar2map.pipeline.locate.candidates import WARP_MARGIN_PX, Candidate, locate_near, read_lines
from sar2map.pipeline.locate.place import Place
from sar2map.pipeline.locate.scope import TURNED, Scope, spacing_m
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.registration import LINE_KINDS, Check, Registration
from sar2map.pipeline.stopwatch import Stopwatch
from sar2map.solvers.problem import Solver
from sar2map.solvers.vote import Search

MOST_LEAD = 8.0  # log odds that clicks can give one placement over another: all of them may be a field off
WIDEST_DRIFT = 0.2  # of turn and scale, that clicks close together leave to be searched
MISS_TO_CE90 = 1.5  # as from a root mean square
MOST_NAMED = 5
CURABLE = ("evidence", "rival", "variety")  # the checks that clicks count in
ADVICE = "Two or three rough clicks, given to register as --control-points, may also settle it."
UNHELPED = "The image does not bear out the control points either: check them."


def guided(
    search_widely: Callable[[Scope], Place], view: View, maps: Maps, scope: Scope, solver: Solver, watch: Stopwatch
) -> Place:
    """Clicks never hide a better place: the usual search runs too, unless theirs is found beyond doubt."""
    clicks, own = scope.clicks, scope.georeferencing
    assert clicks
    usual = search_widely(scope) if own else None
    if usual and usual.contest and is_beyond_doubt(usual.contest):
        return usual
    if own:
        starts = [each for each in starts_near(clicks, own, view.looks) if scope.reaches(each.guess)]
    else:
        starts = starts_anywhere(clicks, maps, scope.spacing_m, view.looks)
    contests, description = [], {"scope": "near the control points"}
    for start in starts:
        with watch("solve"):
            contest = contend(Contest(view), _near(start, view, maps), maps, bool(own), solver)
            if not own:  # its neighbours on a regular grid are its rivals
                contest = contend(contest, _propose(start, view, maps, TURNED), maps, False, solver)
        if not own and is_beyond_doubt(contest):
            return Place(contest, check_place(contest), description)
        contests.append(contest)
    if not own:
        found = _weighed(contests, None, clicks, maps, solver)
        if found.contest and passed(found.checks):  # then only a rival is sought, which has pixels of the same size
            scope = replace(scope, spacing_m=spacing_m(found.contest.fits[0].overlay.georeferencing, scope.size))
        with suppress(InputError):  # the map is too wide to search without the clicks
            usual = search_widely(scope)
    found = _weighed(contests, usual.contest if usual else None, clicks, maps, solver)
    return found._replace(search=usual.search if usual else description)


def _near(start: Start, view: View, maps: Maps) -> list[Candidate]:
    shift = ROUGH_PX * view.looks
    drift = min(shift / 2 / max(math.sqrt(start.pixels.var(axis=0).sum()), 1), WIDEST_DRIFT)
    searches = [Search(shift, 0.0, by_kind=True)] * start.is_shift
    searches += [Search(shift, math.degrees(drift), drift)] * (len(start.pixels) > 1)
    found = [each for search in searches for each in _propose(start, view, maps, search)]
    found = [
        each for each in found if np.abs(each.transform(start.pixels) - start.guess(start.pixels)).max() < 2 * shift
    ]
    found.sort(key=lambda each: -each.score)
    as_clicked = Candidate(
        start.georeferencing, start.guess, found[0].score if found else 0.0, np.ones(len(LINE_KINDS))
    )
    return [*found[:1], as_clicked, *found[1:]]


def _propose(start: Start, view: View, maps: Maps, search: Search) -> list[Candidate]:
    pivot = start.pixels.mean(axis=0)
    margin_px = search.shift + search.drift * np.abs(np.reshape(view.box, (2, 2)) - pivot).max() * math.sqrt(2)
    box = moved_box(view.box, start.guess, margin_px + WARP_MARGIN_PX * view.looks / 2)
    lines = read_lines(maps, start.georeferencing, box, view)
    return locate_near(view, lines, start.georeferencing, start.guess, search, start.guess(pivot))


class _Entry(NamedTuple):
    fit: Fit
    contest: Contest
    credit: float

    @property
    def merit(self) -> float:
        return self.fit.merit - self.contest.breadth


def _weighed(contests: list[Contest], usual: Contest | None, clicks: Clicks, maps: Maps, solver: Solver) -> Place:
    """The best placement of all, with the clicks counted in its checks.

    What the `usual` search found is not charged for clicks that miss it: they may all be wrong.
    """
    entries = [_Entry(fit, each, credit(fit, clicks)) for each in contests for fit in each.fits]
    entries += [_Entry(fit, usual, max(credit(fit, clicks), 0.0)) for fit in usual.fits] if usual else []
    if not entries:
        return Place(None, check_place(None), {})
    best, contest, gain = max(entries, key=lambda entry: entry.merit + entry.credit)
    if best is not contest.fits[0]:
        contest = replace(contest, fits=[best], examination=examine(best, maps, solver))
    leads = [min(gain - each.credit, MOST_LEAD) - each.merit for each in entries if are_apart(best, each.fit)]
    leads += [min(gain, MOST_LEAD) - contest.echo * best.merit] * bool(contest.echo)
    added = {"evidence": gain, "variety": gain, "rival": min([gain, *leads])}
    is_pinned = bool(gain > 0 and agreeing(best, clicks).sum() > 1 and not best.best.is_pliable)
    checks = check_place(replace(contest, fits=[best], echo=0.0), is_pinned)
    checks = [_with(check, added.get(check.name, 0.0)) for check in checks]
    return Place(contest, checks, {}, is_pinned)


def _with(check: Check, added: float) -> Check:
    value = float(check.value + added)
    return Check(check.name, f"{check.meaning}, with the control points", value, check.limit, value >= check.limit)


def accounted(registration: Registration, clicks: Clicks | None) -> Registration:
    """With each click's miss in the record, and a note on those that the image contradicts."""
    if (clicks or not registration.terrain) and any(
        check.name in CURABLE and not check.passed for check in registration.checks
    ):
        registration = replace(registration, reason=f"{registration.reason} {UNHELPED if clicks else ADVICE}")
    if clicks is None:
        return registration
    georeferencing, transform, accuracy = registration.georeferencing, registration.transform, registration.accuracy
    record: dict[str, Any] = {"file": clicks.file}
    if not (registration.reason is None and georeferencing and transform and accuracy):
        return replace(registration, search=registration.search | {"control_points": record})
    placed = transform(clicks.pixels)
    misses_m = (clicks.targets(georeferencing) - placed) @ georeferencing.jacobian_m(placed.mean(axis=0)).T
    sizes_m = np.linalg.norm(misses_m, axis=1)
    wrong = sizes_m > ROUGH_PX * registration.search["looks"] * accuracy.pixel_m + registration.ce90_at(clicks.pixels)
    if not wrong.all() and any(each.name == "evidence" and each.value < BEYOND_DOUBT for each in registration.checks):
        # A faint fit may have taken the wrong side of the streets, and then the clicks are as likely to be right.
        registration = registration.widened(MISS_TO_CE90 * float(np.linalg.norm(misses_m[~wrong].mean(axis=0))))
    notes = [
        f"The image contradicts control point {number}, at column {column:,.0f} and row {row:,.0f}: its coordinates "
        f"lie {heading(miss_m)} of that pixel, and it was not followed."
        for number, (column, row), miss_m in zip(
            clicks.numbers[wrong], clicks.pixels[wrong], misses_m[wrong], strict=True
        )
    ]
    more = [f"It contradicts {len(notes) - MOST_NAMED} more control points."] * (len(notes) > MOST_NAMED)
    record |= {"misses_m": sizes_m.round(1).tolist(), "contradicted": clicks.numbers[wrong].tolist()}
    notes = [*registration.notes, *notes[:MOST_NAMED], *more]
    return replace(registration, notes=tuple(notes), search=registration.search | {"control_points": record})
