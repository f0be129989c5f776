"""The error of every position: what the posterior leaves open, and what the survey could not confirm."""

import numpy as np
from scipy import ndimage

from sar2map.pipeline.examine.examination import Examination
from sar2map.pipeline.examine.seek import FOUND
from sar2map.pipeline.fit.fit import USUAL_RELIEF_PX, Fit
from sar2map.pipeline.judge.survey import CELL_PX, CUT_SLACK, SELDOM_SHOWN, WIDE_SCATTER_PX, Survey
from sar2map.solvers.compute import Array
from sar2map.solvers.field.trend import WIDEST_SCALE

SHARED = 0.05  # of the scatter of single lines: what all of them may share, as layover or a tide makes them
# A posterior about one peak of each clue knows nothing of the others. These are set so that the stated errors hold.
INFLATION, ROLLING_INFLATION, ROUGH_INFLATION = 1.1, 1.2, 2.0
DISPERSION_POWER = 1.5  # under a plane, errors that a patch shares are also shared, in part, with the next
FAINTNESS = 100.0  # with this score the variance doubles, as other peaks then rival the one taken
UNSEEN_SLOPE = 0.002  # how fast a displacement that no evidence shows may grow
ISLAND_SLOPE = 0.3  # the same, where the map should show and does not: as steep as hills
ROUNDING_PX = 12**-0.5  # a mosaic moves one part on to the whole pixels of another
STRIP_BIAS_PX = 2.0  # the map's faults can differ by this much from one side of a strip to the other
LARGE_FLANK = 0.03  # of the map
UNKNOWN_PX = 150.0  # the error of a flank that does not show the map, and was not found elsewhere


def covariances(fit: Fit, points: Array) -> Array:
    """The mean square error `(n, 2, 2)` of a fit's transform, over all the hypotheses."""
    total, moves = np.zeros((len(points), 2, 2)), fit.transform(points) - points
    for weight, hypothesis in zip(fit.weights, fit.hypotheses, strict=True):
        if weight > 1e-3:
            relief, (means, spread) = hypothesis.posterior.relief, hypothesis.posterior.at(points)
            factor = (ROUGH_INFLATION if relief.is_rough else ROLLING_INFLATION) if relief else INFLATION
            inflation = factor**2 * hypothesis.estimate.dispersion ** (1 if relief else DISPERSION_POWER)
            shared = (SHARED * hypothesis.estimate.noise.scatter_px) ** 2 * np.eye(2)
            total += weight * (inflation * spread + shared + (means - moves)[:, :, None] * (means - moves)[:, None])
    total *= 1 + FAINTNESS / max(fit.score, FOUND)
    total += (USUAL_RELIEF_PX * max(1 - fit.best.estimate.noise.shown / SELDOM_SHOWN, 0.0)) ** 2 * np.eye(2)
    total += 2 * max(fit.best.estimate.noise.scatter_px**2 - WIDE_SCATTER_PX**2, 0.0) * np.eye(2)
    return total + bool(fit.transform.seams) * ROUNDING_PX**2 * np.eye(2)


def ce90(covariances: Array) -> Array:
    """The radius that holds nine in ten of a Gaussian's draws, to within 1 %.

    >>> ce90(np.array([np.eye(2), np.diag([1.0, 0.0])])).round(2)
    array([2.15, 1.64])
    """
    least, most = np.sqrt(np.linalg.eigvalsh(covariances).clip(1e-18)).T
    return most * (1.645 + 0.501 * (least / most) ** 2.5)


def errors_m(examination: Examination, to_metres: Array) -> tuple[Array, Array]:
    """The CE90 at the centre of each of the survey's cells, and which of them are confirmed beyond any doubt.

    `to_metres` takes a step in multilooked pixels.
    """
    survey = examination.survey
    spread = covariances(examination.fit, survey.centres.reshape(-1, 2))
    doubts_px = np.maximum(_silences_px(survey), _jumps_px(examination))
    confirmed = survey.confirmed & (doubts_px == 0)
    unseen_px = UNSEEN_SLOPE * _gaps_px(confirmed)
    errors = ce90(to_metres @ spread @ to_metres.T).reshape(confirmed.shape)
    return np.hypot(errors, np.hypot(doubts_px, unseen_px) * np.linalg.norm(to_metres, 2)), confirmed


def open_stretch_px(examination: Examination) -> float:
    """A scene that came turned or scaled may be stretched as much, which one strip of it, such as a coast, cannot show.

    This is how far that would move the map's lines, as a root mean square.
    """
    fit, survey = examination.fit, examination.survey
    weights = (survey.weights * survey.confirmed).ravel()
    if not (fit.best.posterior.trend.is_placed and weights.any()):
        return 0.0
    points = survey.centres.reshape(-1, 2)
    points = points - np.average(points, axis=0, weights=weights)
    variances, axes = np.linalg.eigh((points.T * weights) @ points / weights.sum())
    reach_px = np.sqrt(np.average((points @ axes[:, 0]) ** 2, weights=survey.weights.ravel()))
    stretch = min(float(np.linalg.norm(fit.transform.matrix[:, :2] - np.eye(2), 2)), WIDEST_SCALE)
    bias_px = np.hypot(STRIP_BIAS_PX, fit.best.relief_px)  # a relief can make up for a wrong stretch across the strip
    return float(reach_px * min(stretch, bias_px / np.sqrt(variances[0] + CELL_PX**2 / 12)))


def _gaps_px(confirmed: Array) -> Array:
    return (
        CELL_PX * ndimage.distance_transform_edt(~confirmed)
        if confirmed.any()
        else np.full(confirmed.shape, UNKNOWN_PX)
    )


def _silences_px(survey: Survey) -> Array:
    """How far off the parts may be that should show the map and do not.

    A small one may be a hill, no steeper than hills are. A large flank may be across a seam, and so may all that is
    unconfirmed beside it.
    """
    large = [flank for flank in survey.flanks if survey.share_of_map(flank) > LARGE_FLANK]
    unknown = np.any([np.zeros_like(survey.valid), *large], axis=0)
    unknown = ndimage.binary_propagation(unknown, mask=survey.mapped & ~survey.confirmed)
    parts, count = ndimage.label(survey.doubted & ~unknown)
    gaps_px = _gaps_px(survey.confirmed)
    depths_px = np.array([0, *ndimage.maximum(gaps_px * survey.mapped, parts, range(1, count + 1))])[parts]
    return np.where(
        unknown,
        UNKNOWN_PX + gaps_px,
        ISLAND_SLOPE * np.maximum(depths_px, gaps_px * (parts > 0)),
    )


def _jumps_px(examination: Examination) -> Array:
    """The jump that each cell may need: on either side of a seam's line, or in a part that may belong elsewhere."""
    survey = examination.survey
    points, seams = survey.centres.reshape(-1, 2), examination.fit.transform.seams
    parts = [
        (each.cuts.beyond(points, CUT_SLACK)[0], each.jump if each.is_alone else UNKNOWN_PX)
        for each in examination.suspects
    ]
    for cuts, seam in zip(examination.seam_cuts, seams, strict=True):
        some, every = cuts.beyond(points, 2 * CUT_SLACK)
        near = np.abs(points @ seam.normal - seam.offset) < CELL_PX / 2
        parts.append(((some & ~every) | near | survey.doubted.ravel(), seam.jump))
    jumps_px = np.zeros(survey.valid.shape)
    for cells, jump in (*parts, *(each[:2] for each in examination.strays)):
        jumps_px = np.maximum(jumps_px, np.linalg.norm(jump) * cells.reshape(jumps_px.shape))
    return jumps_px
