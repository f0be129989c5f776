"""A layer that lies elsewhere is set aside. A part beyond a straight seam is followed, and any other is reported."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sar2map.pipeline.examine.layers import without_layers_apart
from sar2map.pipeline.examine.seams import Suspect, with_seams
from sar2map.pipeline.examine.seek import FOUND, STRAY_PX, seek, widened
from sar2map.pipeline.fit.fit import CAUTION, Fit
from sar2map.pipeline.judge.survey import Survey
from sar2map.pipeline.read.maps import Maps
from sar2map.solvers.compute import Array
from sar2map.solvers.field.cuts import Cuts
from sar2map.solvers.problem import Solver

WORTH_EXAMINING = 8.0  # with a lower score no part stands out from the rest
STRAY_ODDS = 1.5 * FOUND  # a stray refuses the scene, so it must be surer than what is only followed
SMALL_PART = 0.15  # of the map; if so little fits better in several other places, it is only doubted
MOST_SOUGHT = 6  # the worst parts; the error of the others is large all the same


class Stray(NamedTuple):
    cells: Array  # of the survey
    jump: Array


@dataclass(frozen=True, eq=False)
class Examination:
    fit: Fit
    survey: Survey
    seam_cuts: list[Cuts] = field(default_factory=list)  # how well each seam's line is known
    suspects: list[Suspect] = field(default_factory=list)  # seams that the image hints at, and that are not followed
    strays: list[Stray] = field(default_factory=list)  # the parts that clearly belong elsewhere, and are not followed
    layers_apart: dict[int, Array] = field(default_factory=dict)  # by layer, the jump that would fit it instead


def examine(fit: Fit, maps: Maps, solver: Solver) -> Examination:
    if fit.score < WORTH_EXAMINING:
        return Examination(fit, Survey.of(fit.overlay, fit.best))
    fit, layers_apart = without_layers_apart(fit, maps, solver)
    fit, seam_cuts, suspects = with_seams(fit, maps, solver)
    survey = Survey.of(fit.overlay, fit.best)
    proven = [
        Stray(cells, each.jump)
        for each in suspects
        if each.score > (1 + CAUTION) * fit.score + STRAY_ODDS
        if survey.share_of_map(cells := each.seam.beyond(survey.centres)) > SMALL_PART or each.is_alone
    ]
    strays = [
        Stray(cells & survey.mapped, jump)
        for cells, jump in _found_elsewhere(fit, survey, maps) or proven
        if np.linalg.norm(jump) > STRAY_PX and (cells & survey.mapped).any()
    ]
    return Examination(fit, survey, seam_cuts, suspects, strays, layers_apart)


def _found_elsewhere(fit: Fit, survey: Survey, maps: Maps) -> list[Stray]:
    """Search for each part that should show the map and clearly does not."""
    labels, count = ndimage.label(survey.islands)
    parts = [*survey.flanks, *(labels == label for label in range(1, count + 1))]
    gains = np.array([survey.gains[part].sum() for part in parts])
    parts = [parts[k] for k in np.argsort(gains)[:MOST_SOUGHT] if gains[k] < -FOUND / 2]
    wide, strays = widened(fit, maps) if parts else fit.overlay, []
    for part in parts:
        here = max(float(fit.best.estimate.support[survey.at(part, fit.best.clues.points)].sum()), 0.0)
        found = sorted(seek(wide, fit.transform, partial(survey.at, part)), key=lambda each: -each.gain)
        # On a regular grid many places do about as well. Then the part is only doubted.
        if found and found[0].gain > max([here, *(each.gain for each in found[1:])]) + STRAY_ODDS:
            strays += [Stray(part, found[0].jump)] if np.linalg.norm(found[0].jump) > STRAY_PX else []
    return strays
