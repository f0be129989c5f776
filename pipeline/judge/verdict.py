"""The verdict: a scene is registered only if it passes every check."""

import math
from collections.abc import Sequence

import numpy as np

from sar2map.pipeline.contest import Contest
from sar2map.pipeline.examine.examination import Examination
from sar2map.pipeline.fit.hypothesis import Hypothesis
from sar2map.pipeline.judge.findings import Findings
from sar2map.pipeline.judge.survey import CELL_PX, FAINT_SCORE, SELDOM_SHOWN, WIDE_SCATTER_PX
from sar2map.pipeline.registration import Check
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.field.relief import TIERS
from sar2map.solvers.vote import Search

# All in log odds. Chance would reach x once in e^x tries if the pieces of a map were independent, but they share lines.
LEAST_EVIDENCE, LEAST_LEAD, LEAST_REMAINDER = 15.0, 10.0, 4.0
CROWD_RATE = 0.002  # more evidence for each unit of the map's weight, as the more lines, the more they share
NEAR_CREDIT = 6.0  # is taken off each for a plane near the georeferencing, where chance has few lines to choose from
NEAR_PX = (40.0, 80.0)  # it fades between these distances
BENT_LEAD = 30.0  # where only a relief fits, as that can bend one grid on to another,
BENT_LEAD_RATE = 0.03  # or this much for each unit of the map's weight
# On a regular grid many placements score high, so the lead must grow with them: the more for a relief, which may have
# slipped by a field, and more again for a rough one that is steep, or has no georeferencing to hold it.
LEAD_SHARES = (0.15, 0.33, 0.6)
BEYOND_DOUBT = 30.0  # with more than this, and no rival near, a wider search would find nothing better
FAR_AHEAD = 0.6  # that lead, as a share of the evidence
WHOLE = (0.4, 0.95)  # and the share of the map that must be confirmed, by a plane and by a relief alone
LEAST_CONFIRMED = (0.1, 0.33)  # of the map: in a faint scene, and in one whose map shows clearly where it fits
MOSTLY = 0.5  # or this, if its pieces are seldom in place, as on the valley floors of a mountain range
PER_SHARE = 7.0  # or more, if the evidence is under this for each whole: chance may choose which part to fit
LARGEST_ERROR_PX = 12.0  # a larger CE90, in multilooked pixels, is not worth calling registered
MOST_MISSED_IF_FAINT, HILLS_SLOPE = 0.04, 0.1
PATCHY = 1.5  # the dispersion from which pieces scatter by patches, as on hills, and not each on its own
BY_CHANCE = 0.45  # of a faint scene's map: what a relief may seem to confirm by bending on to other lines
MOST_MISSED = (0.02, 0.015)  # under rolling relief and under rough, which is harder to foretell; see `check_relief`
MOST_STRAINED = 0.1  # of the confirmed cells may be left off by a model that was asked for


def check_place(contest: Contest | None, is_pinned: bool = False) -> list[Check]:
    """Is the best placement the right one, and the only one? One that `is_pinned` by control points is near."""
    meaning = "Log odds that the map is of this place, against chance"
    if contest is None or contest.examination is None:
        return [_at_least("evidence", meaning, 0.0, LEAST_EVIDENCE)]
    best = contest.examination.fit.best
    entered = max(contest.fits[0].merit, best.merit / (1 + len(best.transform.seams)))  # rivals are given no seams
    credit, flat = NEAR_CREDIT if is_pinned else _credit(best) - contest.breadth, contest.examination.fit.hypotheses[0]
    is_wild = best.score > FAINT_SCORE and best.is_rough and (best.is_steep or not best.posterior.trend.is_placed)
    crowd = CROWD_RATE * best.estimate.weight
    bent_lead = max(BENT_LEAD, BENT_LEAD_RATE * best.estimate.weight)
    is_bent = best.is_pliable and flat.score < max(LEAST_EVIDENCE, bent_lead / 3)
    least_lead = bent_lead if best.is_rough or best.is_steep else BENT_LEAD
    return [
        _at_least("evidence", meaning, best.score, max(LEAST_EVIDENCE - credit + crowd, bent_lead * is_bent)),
        _at_least(
            "rival",
            "Lead over the best other placement, in the same units",
            entered - contest.rival,
            max(
                least_lead if is_bent else LEAST_LEAD - max(credit, 0.0),
                LEAD_SHARES[best.is_pliable + is_wild] * entered,
            ),
        ),
        _at_least(
            "variety",
            "Log odds without the few best-matched straight lines, which could be fitted anywhere",
            best.remainder,
            LEAST_REMAINDER - credit,
        ),
    ]


def _credit(hypothesis: Hypothesis) -> float:
    points, trend = hypothesis.clues.points, hypothesis.posterior.trend
    if hypothesis.is_pliable or _is_scattered(hypothesis) or trend.seams or not (trend.is_placed and len(points)):
        return 0.0
    moved_px = np.linalg.norm(hypothesis.transform(points) - points, axis=1).max()
    return float(np.interp(moved_px, NEAR_PX, (NEAR_CREDIT, 0.0)))


def _is_scattered(hypothesis: Hypothesis) -> bool:
    """Widely and by patches, as over hills that are not followed."""
    return hypothesis.estimate.noise.scatter_px > WIDE_SCATTER_PX and hypothesis.estimate.dispersion > PATCHY


def check_relief(examination: Examination) -> list[Check]:
    """On steep ground, a part that does not show the map is most likely a hill that was not followed.

    In a faint scene it is as likely a part where the map does not show, so more is allowed. But such a scene shows
    only its gentlest slopes, so a hint of rough ground is taken for usual hills.
    """
    fit, survey, clues = examination.fit, examination.survey, examination.fit.best.clues
    is_faint, scatter_px = fit.score < FAINT_SCORE, fit.best.estimate.noise.scatter_px
    is_hilly = is_faint and (fit.best.is_rough or _is_scattered(fit.best))
    relief = fit.best.posterior.relief
    if not (is_hilly or relief):
        return []
    textured = clues.weights * np.minimum(clues.ratios.std(axis=1) / fit.best.contrast, 1)  # open water hides no hill
    unconfirmed = textured[~survey.at(survey.confirmed, clues.points)].sum() / textured.sum()
    slope = max(_slope(fit.transform, clues.points), HILLS_SLOPE * max(scatter_px, 1) * is_hilly)
    meaning = "Slope of the relief, times the share of the map that it leaves unconfirmed"
    limit = MOST_MISSED_IF_FAINT if is_faint else MOST_MISSED[fit.best.is_rough]
    bent = BY_CHANCE * relief.usual_slope if relief and is_faint and relief.tier != TIERS[0] else 0.0
    return [_at_most("relief", meaning, max(slope * unconfirmed, bent), limit)]


def _slope(transform: Transform, points: Array) -> float:
    """As a root mean square. A steady bend, as of slant range, is no hill."""
    if not (warp := transform.warp):
        return 0.0
    slopes = np.hstack([warp(points + step) - warp(points - step) for step in np.eye(2) * CELL_PX / 2]) / CELL_PX
    plane = np.column_stack([points, np.ones(len(points))])
    slopes -= plane @ np.linalg.lstsq(plane, slopes)[0]
    return math.sqrt((slopes**2).sum() / len(points))


def is_worth_trying(search: Search, contest: Contest) -> bool:
    """Each kind of line is searched for on its own only while no placement is clear."""
    return not (search.by_kind and contest.fits and contest.fits[0].merit > FAINT_SCORE)


def is_beyond_doubt(contest: Contest) -> bool:
    if contest.examination is None:
        return False
    _, lead, remainder = (check.value for check in check_place(contest))
    survey, fit = contest.examination.survey, contest.examination.fit
    # A relief can make much of a wrong pose, so it must be clear, and the more it adds the less may be unexplained.
    if fit.best.posterior.relief and fit.score < FAINT_SCORE:
        return False
    added = 1 - fit.hypotheses[0].score / max(fit.score, 1.0)
    is_whole = survey.share_of_map(survey.confirmed) >= float(np.interp(added, (0, 1), WHOLE))
    return remainder >= BEYOND_DOUBT and lead >= FAR_AHEAD * contest.fits[0].merit and is_whole


def check_parts(findings: Findings, ce90_m: float, evidence: float, is_pinned: bool = False) -> list[Check]:
    """Is it right everywhere, and precisely enough?"""
    least = max(
        LEAST_CONFIRMED[evidence > FAINT_SCORE], 0.0 if is_pinned else PER_SHARE / max(evidence, LEAST_EVIDENCE)
    )
    least = max(least, MOSTLY * (findings.shown < SELDOM_SHOWN))
    pixel_m = math.sqrt(abs(np.linalg.det(findings.to_metres)))
    return [
        _at_most("regions", "Parts of the scene that clearly belong somewhere else", len(findings.misplaced), 0),
        _at_least(
            "confirmed",
            "Share of the map in the scene that the image bears out",
            findings.share_of_map(findings.confirmed),
            least,
        ),
        _at_most(
            "precision",
            "CE90 in pixels of the confirmed part, or of the rest of the map under a stretch that it leaves open",
            max(ce90_m / pixel_m, findings.stretch_px),
            LARGEST_ERROR_PX * findings.looks,
        ),
    ]


def check_model(strained: float) -> Check:
    return _at_most(
        "model", "Share of the confirmed part that the chosen model leaves clearly off", strained, MOST_STRAINED
    )


def passed(checks: Sequence[Check]) -> bool:
    return all(check.passed for check in checks)


def _at_most(name: str, meaning: str, value: float, limit: float) -> Check:
    return Check(name, meaning, float(value), limit, bool(value <= limit))


def _at_least(name: str, meaning: str, value: float, limit: float) -> Check:
    return Check(name, meaning, float(value), limit, bool(value >= limit))
