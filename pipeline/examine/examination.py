"""A layer that lies elsewhere is set aside. A part beyond a straight seam is followed, and any other is reported."""

from dataclasses import dataclass, field

import numpy as np

from sar2map.pipeline.examine.layers import without_layers_apart
from sar2map.pipeline.examine.seams import Suspect, with_seams
from sar2map.pipeline.examine.seek import STRAY_PX
from sar2map.pipeline.examine.strays import STRAY_ODDS, Stray, found_elsewhere, hidden_by_echoes
from sar2map.pipeline.fit.fit import CAUTION, Fit
from sar2map.pipeline.judge.survey import DOUBTING, Survey
from sar2map.pipeline.read.maps import Maps
from sar2map.solvers.compute import Array
from sar2map.solvers.field.cuts import Cuts
from sar2map.solvers.problem import Solver

WORTH_EXAMINING = 8.0  # with a lower score no part stands out from the rest
SMALL_PART = 0.15  # of the map; less is only doubted, unless it fails here and fits in just one other place


@dataclass(frozen=True, eq=False)
class Examination:
    fit: Fit
    survey: Survey
    seam_cuts: list[Cuts] = field(default_factory=list)  # how well each seam's line is known
    suspects: list[Suspect] = field(default_factory=list)  # seams that the image hints at, and that are not followed
    strays: list[Stray] = field(default_factory=list)  # the parts that belong elsewhere, or may, and are not followed
    layers_apart: dict[int, Array] = field(default_factory=dict)  # by layer, the jump that would fit it instead


def examine(fit: Fit, maps: Maps, solver: Solver, repeats: bool = False) -> Examination:
    """On a map that `repeats`, a part that shows it may still be out of place."""
    if fit.score < WORTH_EXAMINING:
        return Examination(fit, Survey.of(fit.overlay, fit.best))
    fit, layers_apart = without_layers_apart(fit, maps, solver)
    fit, seam_cuts, suspects = with_seams(fit, maps, solver)
    survey = Survey.of(fit.overlay, fit.best)
    proven = [
        Stray(cells, each.jump)
        for each in suspects
        if each.score > (1 + CAUTION) * fit.score + STRAY_ODDS
        if survey.share_of_map(cells := each.seam.beyond(survey.centres)) > SMALL_PART
        or (each.is_alone and survey.gains[cells].sum() < -DOUBTING)
    ]
    found = found_elsewhere(fit, survey, maps)
    if not any(each.is_sure for each in found):
        found += proven or (hidden_by_echoes(fit, survey, maps) if repeats else [])
    strays = [
        Stray(cells & survey.mapped, jump, is_sure)
        for cells, jump, is_sure in found
        if np.linalg.norm(jump) > STRAY_PX and (cells & survey.mapped).any()
    ]
    return Examination(fit, survey, seam_cuts, suspects, strays, layers_apart)
