"""Find a scene's place: try views and searches in turn, until one is solved beyond doubt."""

from __future__ import annotations

import logging
import math
from dataclasses import replace
from typing import NamedTuple

from sar2map.pipeline.extract import View
from sar2map.pipeline.job import Job
from sar2map.pipeline.judge import check_placement, check_regions, passed
from sar2map.pipeline.locate import Candidate, is_plain_shift, locate, searches
from sar2map.pipeline.patch import CONTENDER, Patch, ranked, study_best
from sar2map.pipeline.registration import Check
from sar2map.solvers.vote import Search

log = logging.getLogger(__name__)

BEYOND_DOUBT = 22.0  # standard deviations; a scene that is some whole fields off on a regular grid stays below
FURTHER_PX = 330.0  # so with less, the true place is also sought this far beyond the search


class Placement(NamedTuple):
    patch: Patch | None  # the best that was found, if anything was
    checks: list[Check]

    @property
    def is_sound(self) -> bool:
        return self.patch is not None and passed([*self.checks, check_regions(self.patch.fit, [self.patch])])


def place(view: View, job: Job, fallback: bool) -> Placement:
    """Propose poses for one view, solve from the best of them, and judge the outcome."""
    log.info("Found %d lines in the scene", len(view.lines.segments))
    for search in searches(job, view):
        candidates = locate(view, job, search)
        if not search.turn_deg and not is_plain_shift(candidates, view):
            continue
        patches = study_best(view, candidates, job, job.models)
        placement = _judged(patches, fallback)
        if placement.is_sound and math.isfinite(search.shift) and patches[0].evidence.strength < BEYOND_DOUBT:
            placement = _judged(ranked(patches + _further_off(view, job, search, patches, candidates[0])), fallback)
        if placement.is_sound:
            break
    log.info("Matched %d of them to the map", len(placement.patch.ties.points) if placement.patch else 0)
    return placement


def _judged(patches: list[Patch], fallback: bool) -> Placement:
    return Placement(patches[0] if patches else None, check_placement(patches, fallback))


def _further_off(view: View, job: Job, search: Search, known: list[Patch], best: Candidate) -> list[Patch]:
    """Solve the strong poses that a wider search adds."""
    fresh = [
        candidate
        for candidate in locate(view, job, replace(search, shift=search.shift + FURTHER_PX))
        if candidate.score >= CONTENDER * best.score and not any(patch.is_at(candidate.transform) for patch in known)
    ]
    return study_best(view, fresh, job, job.models)
