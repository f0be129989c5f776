"""The verdict: a scene is registered only if it passes every check."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from sar2map.pipeline.fit import DRAWS, Fit
from sar2map.pipeline.job import Job
from sar2map.pipeline.patch import DOUBTFUL, Patch
from sar2map.pipeline.registration import Check

LEAST_STRENGTH = 7.5  # standard deviations; an affine fit lifts an unrelated map to 5 or 6
LEAST_LEAD = 2.5  # over the best other placement; by chance the best two lie within about 1.5
WARP_EXTRA = 0.8  # a warp can make more of chance, so it must do this much better on both
LEAST_REMAINDER = 5.5  # the rest of the map was fitted less, so chance lifts it less
LEAD_SHARE = 0.13  # on a regular grid both score high, and their difference must grow with them
MOST_CONTRADICTED = 0.1  # real maps are out of date in places, but not in more than this share
STRAY_PX = 3.0  # a window this far from the joint fit contradicts it
FEWEST_WINDOWS = 2
LARGEST_ERROR_PX = 5.0  # beyond this the position is not worth calling registered

_REASONS = {
    "evidence": "The scene's lines agree with the map no better than chance would.",
    "rival": "Another placement fits about as well: the map is too regular here, or its lines all run one way, or it "
    "shows another place. A layer with other features, such as roads or water, may settle it.",
    "variety": "Only a few straight lines match, and those could fit anywhere. Add a layer with more features.",
    "regions": "The map fits part of the scene, but another part clearly belongs elsewhere. The scene may be a mosaic "
    "or too distorted: terrain-correct it, or register its parts separately.",
    "windows": "One part of the scene matches the map, but the others do not bear it out. If the map is right only "
    "there, cut the scene to that part.",
    "precision": "The matches are too few or too nearly parallel to fix the position. Add a layer with more features.",
}


def check_placement(patches: Sequence[Patch], fallback: bool = False) -> list[Check]:
    """Is the first of these the right place, and the only one?

    A `fallback` view is another try at chance, so it must be decisive.
    """
    best, rivals = patches[0] if patches else None, patches[1:]
    strength = best.evidence.strength if best else 0.0
    extra = WARP_EXTRA if best and best.fit.transform.warp else 0.0
    meaning = "Agreement of image and map, in standard deviations of chance"
    checks = [_at_least("evidence", meaning, strength, DOUBTFUL if fallback else LEAST_STRENGTH + extra)]
    if best:
        apart = [
            rival.evidence.strength for rival in rivals if not best.is_at(rival.fit.transform, rival.georeferencing)
        ]
        lead = strength - max([best.evidence.shifted_strength, *apart])
        meaning = "Lead over the best other placement, in the same units"
        checks.append(_at_least("rival", meaning, lead, max(LEAST_LEAD + extra, LEAD_SHARE * strength)))
        meaning = "Agreement without the three best-matched straight lines, which an affine could fit anywhere"
        checks.append(_at_least("variety", meaning, best.remainder, LEAST_REMAINDER))
    return checks


def check_confirmed(matched: int, available: int) -> Check:
    """One window cannot vouch for a large scene that has map elsewhere too."""
    meaning = "Other windows of the scene that match the map near where the first one puts them"
    return _at_least("windows", meaning, matched, min(FEWEST_WINDOWS, available // 3))


def check_regions(fit: Fit, patches: Sequence[Patch]) -> Check:
    """Is it right everywhere?"""
    total = contradicted = 1e-9
    for patch in patches:
        strays = patch.distance_px(fit.transform) > STRAY_PX * fit.looks
        total += patch.evidence.lengths.sum()
        contradicted += patch.evidence.lengths[patch.misplaced | strays].sum()
    meaning = "Share of the map in regions that fit clearly better somewhere else"
    return _at_most("regions", meaning, round(float(contradicted / total), 6), MOST_CONTRADICTED)


def check_precision(fit: Fit, patches: Sequence[Patch]) -> Check:
    """Do the matches fix the position wherever there is map, and not only where they lie?"""
    centres = np.concatenate([patch.evidence.centres for patch in patches])
    lengths = np.concatenate([patch.evidence.lengths for patch in patches])
    squares = (fit.draw_errors(centres, DRAWS, np.random.default_rng(0)) ** 2).sum(axis=2).mean(axis=0)
    error_px = math.sqrt(np.average(squares, weights=lengths + 1e-9))
    meaning = "Expected error over all of the scene that the map covers, in pixels"
    return _at_most("precision", meaning, error_px, LARGEST_ERROR_PX * fit.looks)


def passed(checks: Sequence[Check]) -> bool:
    return all(check.passed for check in checks)


def reason_for(checks: Sequence[Check], job: Job) -> str | None:
    """Why the first failed check refuses the scene, and which option might cure that."""
    failed = next((check.name for check in checks if not check.passed), None)
    if failed is None:
        return None
    if failed == "regions" and len(job.options.models) == 1:
        return f"A {job.options.models[0]} model cannot fit all parts of the scene. Leave out --model."
    return f"{_REASONS[failed]} {_remedy(job)}" if failed in ("evidence", "rival", "variety") else _REASONS[failed]


def _remedy(job: Job) -> str:
    if job.georeferencing:
        return (
            "If the scene may be further off than was searched, give a wider --search-radius or, if it may be turned "
            "or mirrored, --ignore-georeferencing."
        )
    if job.options.spacing_m:
        return "Check that the map covers the scene, and that --pixel-size is good to 10 %."
    return "Check that the map covers the scene, and give --pixel-size if you know it."


def _at_most(name: str, meaning: str, value: float, limit: float) -> Check:
    return Check(name, meaning, value, limit, value <= limit)


def _at_least(name: str, meaning: str, value: float, limit: float) -> Check:
    return Check(name, meaning, value, limit, value >= limit)
