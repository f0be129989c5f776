"""Find the parts of a placed scene, of any shape, that clearly belong somewhere else."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sar2map.pipeline.examine.seek import FOUND, STRAY_PX, seek, widened
from sar2map.pipeline.fit.clues import image_clues
from sar2map.pipeline.fit.fit import Fit
from sar2map.pipeline.fit.hypothesis import USUAL_NOISE
from sar2map.pipeline.judge.survey import SPANS, Survey, sums_around, totals, weakest
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.field.propagation import support_at
from sar2map.solvers.periods import periods

STRAY_ODDS = 1.5 * FOUND  # a stray refuses the scene, so it must be surer than what is only followed
ECHO_PX, MOST_ECHOES = 48, 12  # the nearest within this distance, which are the likeliest slips
MOST_SOUGHT = 6  # the worst parts; the error of the others is large all the same


class Stray(NamedTuple):
    cells: Array  # of the survey
    jump: Array
    is_sure: bool = True  # or else it is only doubted


def found_elsewhere(fit: Fit, survey: Survey, maps: Maps) -> list[Stray]:
    """Search for each part that should show the map and clearly does not."""
    parts = _failing_parts(survey)
    wide, strays = widened(fit, maps) if parts else fit.overlay, []
    for part in parts:
        here = max(float(fit.best.estimate.support[survey.at(part, fit.best.clues.points)].sum()), 0.0)
        found = sorted(seek(wide, fit.transform, partial(survey.at, part)), key=lambda each: -each.gain)
        if found and found[0].gain > here + FOUND and np.linalg.norm(found[0].jump) > STRAY_PX:
            # On a regular grid many places do about as well. Then the part is only doubted.
            is_sure = found[0].gain > max([here, *(each.gain for each in found[1:])]) + STRAY_ODDS
            strays.append(Stray(part, found[0].jump, is_sure))
    return strays


def hidden_by_echoes(fit: Fit, survey: Survey, maps: Maps) -> list[Stray]:
    """On a map that repeats, a part that lies a field away still shows it, and a relief can bend any other on to it."""
    wide, plane, strays = widened(fit, maps), fit.hypotheses[0], []
    places = [fit.transform.shifted(jump) for jump in periods(fit.best.pieces.on_map, STRAY_PX, ECHO_PX)[:MOST_ECHOES]]
    for part in [] if fit.best is plane else _failing_parts(Survey.of(fit.overlay, plane)):
        if found := seek(wide, plane.transform, partial(survey.at, part)):
            places.append(plane.transform.shifted(max(found, key=lambda each: each.gain).jump))

    def in_cells(place: Transform) -> tuple[Array, Array]:
        clues = image_clues(wide, wide.pieces(place))
        points, shape = clues.points - survey.origin, survey.valid.shape
        return totals(points, support_at(clues, 0.25, USUAL_NOISE), shape), totals(points, clues.weights, shape)

    (here, weights), *elsewhere = parallel_map(in_cells, [fit.transform, *places])
    for place, (there, more) in zip(places, elsewhere, strict=True):
        leads = there * np.minimum(weights / np.maximum(more, 1e-9), 1) - here  # more map is no better a fit
        is_better = (sums_around(leads, SPANS[1]) > 0) & (weights > 0)
        labels, count = ndimage.label(is_better, np.ones((3, 3)))
        for label, lead in enumerate(ndimage.sum_labels(leads, labels, range(1, count + 1)), 1):
            if lead > FOUND / 2:
                points = survey.centres[part := labels == label]
                jump, is_sure = np.median(place(points) - fit.transform(points), axis=0), bool(lead > STRAY_ODDS)
                # How far a doubted part reaches is hard to tell.
                strays.append(Stray(part if is_sure else ndimage.maximum_filter(is_better, SPANS[1]), jump, is_sure))
    return strays


def _failing_parts(survey: Survey) -> list[Array]:
    labels, count = ndimage.label(survey.islands)
    parts = [*survey.flanks, *(labels == label for label in range(1, count + 1))]
    sums, grains = (np.array([values[part].sum() for part in parts]) for values in (survey.gains, survey.grain))
    gains = np.where([survey.slid[part].any() for part in parts], weakest(sums, grains), sums)
    return [parts[k] for k in np.argsort(gains)[:MOST_SOUGHT] if gains[k] < -FOUND / 2]
