"""All that one view says about where the scene lies, kept without the view's pixels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sar2map.pipeline.align import FEWEST_MATCHES, Alignment, align
from sar2map.pipeline.evidence import Evidence, weigh
from sar2map.pipeline.extract import Box, View
from sar2map.pipeline.fit import Fit, Ties, choose_model
from sar2map.pipeline.locate import Candidate
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.refine import image_ties, refine
from sar2map.pipeline.registration import Matches
from sar2map.pipeline.timing import Stopwatch
from sar2map.solvers.problem import NULL, Solver


@dataclass(frozen=True, eq=False)
class Patch:
    box: Box
    looks: int
    georeferencing: Georeferencing
    matches: Matches
    ties: Ties  # of the solver's matches
    image_ties: Ties  # measured on the image
    fit: Fit
    evidence: Evidence
    valid_px: int  # the view's area with data, in the scene's pixels

    def on_ground(self, pixels: np.ndarray) -> np.ndarray:
        return self.georeferencing.to_map(self.fit.transform(pixels))


def study(
    view: View, candidate: Candidate, maps: Maps, solver: Solver, models: Sequence[str], watch: Stopwatch
) -> Patch | None:
    """Solve, fit and refine from one candidate pose. None if the solver matches too little."""
    with watch("solve"):
        alignment = align(view, candidate.lines_around(view, maps), candidate.transform, candidate.kinds, solver)
    if alignment.count < FEWEST_MATCHES:
        return None
    with watch("fit"):
        ties = alignment.ties
        fit = choose_model(ties, models, view.looks, alignment.transform)
        measured = image_ties(alignment, fit.transform)
        fit = refine(fit, measured, view.looks)
    with watch("judge"):
        evidence = weigh(alignment, fit.transform, candidate.kinds)
    valid_px = int(view.valid.sum()) * view.looks**2
    return Patch(view.box, view.looks, candidate.georeferencing, _matches(alignment), ties, measured, fit, evidence, valid_px)


def _matches(alignment: Alignment) -> Matches:
    view, map_lines, labels = alignment.view, alignment.map_lines, alignment.labels
    matched = labels != NULL
    return Matches(
        view.lines.segments,
        view.lines.kinds,
        np.where(matched[:, None, None], map_lines.segments[labels], np.nan),
        np.where(matched[:, None], map_lines.features[labels], -1),
        alignment.corners,
        np.array([view.box], float),
    )


def join_matches(patches: Sequence[Patch]) -> Matches:
    columns = zip(*(vars(patch.matches).values() for patch in patches), strict=True)
    return Matches(*(np.concatenate(column) for column in columns))
