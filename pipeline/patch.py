"""All that one view says about where the scene lies, kept without the view's pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sar2map.pipeline.align import WORTH_MENDING, Alignment, align, merit
from sar2map.pipeline.evidence import Evidence
from sar2map.pipeline.extract import Box, View
from sar2map.pipeline.fit import Fit, Ties, choose_model
from sar2map.pipeline.job import Job
from sar2map.pipeline.locate import Candidate
from sar2map.pipeline.overlay import Overlay
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.refine import image_ties, refine
from sar2map.pipeline.registration import Matches
from sar2map.pipeline.transform import WARPS, Transform
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.problem import NULL

CONTENDER = 0.7  # a pose that scores this share of the best is solved too: it may win, or be the rival
MOST_CONTENDERS = 4
DOUBTFUL = 13.0  # with less evidence than this, more poses are solved, to see what the solver can make of chance
MOST_DECOYS = 6
SAME_PLACE_PX = 8.0  # two solutions nearer than this, in multilooked pixels, are one placement


@dataclass(frozen=True, eq=False)
class Patch:
    box: Box
    looks: int
    georeferencing: Georeferencing
    matches: Matches
    ties: Ties  # of the solver's matches
    fit: Fit
    evidence: Evidence
    remainder: float  # the strength of the evidence without its best few straight lines
    misplaced: Array  # the regions of the evidence that fit clearly better somewhere else
    valid_px: int  # the view's area with data, in the scene's pixels

    def distance_px(self, transform: Transform, georeferencing: Georeferencing | None = None) -> float:
        """How far, as a median over the matches, another placement of the scene is from this patch's own."""
        points = self.ties.points[:: len(self.ties.points) // 100 + 1]
        other = transform(points)
        if georeferencing:
            other = self.georeferencing.to_pixels(georeferencing.to_map(other))
        return float(np.median(np.linalg.norm(other - self.fit.transform(points), axis=1)))

    def is_at(self, transform: Transform, georeferencing: Georeferencing | None = None) -> bool:
        return self.distance_px(transform, georeferencing) <= SAME_PLACE_PX * self.looks


def study_best(view: View, candidates: Sequence[Candidate], job: Job, models: Sequence[str]) -> list[Patch]:
    """Solve from each contending pose. The one that the image bears out best comes first."""

    def study(some: Sequence[Candidate]) -> list[Patch]:
        return [patch for patch in parallel_map(lambda each: _study(view, each, job, models), some) if patch]

    contenders = sum(each.score >= CONTENDER * candidates[0].score for each in candidates[:MOST_CONTENDERS])
    patches = study(candidates[:contenders])
    if patches and WORTH_MENDING < max(patch.evidence.strength for patch in patches) < DOUBTFUL:
        patches += study(candidates[contenders:MOST_DECOYS])
    return ranked(patches)


def ranked(patches: list[Patch]) -> list[Patch]:
    return sorted(patches, key=lambda patch: -merit(patch.fit.transform, patch.evidence))


def join_matches(patches: Sequence[Patch]) -> Matches:
    columns = zip(*(vars(patch.matches).values() for patch in patches), strict=True)
    return Matches(*(np.concatenate(column) for column in columns))


def _study(view: View, candidate: Candidate, job: Job, models: Sequence[str]) -> Patch | None:
    with job.timing("solve"):
        overlay = Overlay(view, candidate.lines_around(view, job.maps), candidate.kinds)
        alignment = align(overlay, candidate.transform, job.options.solver)
    if alignment is None:
        return None
    with job.timing("fit"):
        suitable = [model for model in models if (model in WARPS) == (alignment.transform.model in WARPS)]
        fit = choose_model(alignment.ties, suitable or models, view.looks)
        measured = image_ties(overlay, fit.transform)
        measured = measured.scaled(alignment.evidence.trust(measured.points))
        fit = refine(fit, measured)
    with job.timing("judge"):
        evidence = overlay.weigh(fit.transform)
        support = np.bincount(
            alignment.labels[alignment.labels != NULL], alignment.ties.weights, len(overlay.map_lines.segments)
        )
        remainder, misplaced = overlay.weigh_remainder(fit.transform, support).strength, evidence.contradicted
        if evidence.strength > DOUBTFUL:  # a weaker fit shows too little anywhere to tell a silent part from the rest
            misplaced = misplaced | overlay.astray(fit.transform, evidence)
    matches, valid_px = _matches(overlay, alignment), int(view.valid.sum()) * view.looks**2
    return Patch(
        view.box,
        view.looks,
        candidate.georeferencing,
        matches,
        alignment.ties,
        fit,
        evidence,
        remainder,
        misplaced,
        valid_px,
    )


def _matches(overlay: Overlay, alignment: Alignment) -> Matches:
    view, map_lines, labels = overlay.view, overlay.map_lines, alignment.labels
    matched: Array = labels != NULL
    return Matches(
        view.lines.segments,
        view.lines.kinds,
        np.where(matched[:, None, None], map_lines.segments[labels], np.nan),
        np.where(matched[:, None], map_lines.features[labels], -1),
        alignment.corners,
        np.array([view.box], float),
    )
