"""Fit a correction to the solver's matches, and sharpen it on the image: flat, and over ever finer relief."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from sar2map.pipeline.fit.clues import tie_clues
from sar2map.pipeline.fit.hypothesis import Hypothesis, average, transform_of, try_on_image
from sar2map.pipeline.match.lines import Labelling
from sar2map.pipeline.match.overlay import Overlay
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.field.posterior import Posterior
from sar2map.solvers.field.propagation import Clues, Noise, propagate
from sar2map.solvers.field.relief import TIERS, Relief
from sar2map.solvers.field.trend import SLIGHT, Trend
from sar2map.solvers.problem import NULL

FEWEST_MATCHES = 6  # the terms of an affine
TIE_NOISE = Noise(shown=0.9, scatter_px=0.7)
# What each tier of relief gains in a flat town, for each unit of the map's weight, by bending to its layover.
CHANCE_GAINS = dict(zip(TIERS, (0.008, 0.008, 0.016, 0.022), strict=True))
RELIEF_SLACK_PX = 2.5  # how far the matches may have misled a relief
TIE_ROUNDS = 5  # the image finishes what these leave
PLAINLY_FLAT = 80.0  # no relief is tried where a plane has this much evidence,
FLAT_DISPERSION = 2.2  # its pieces do not pull together in patches,
FLAT_DISSENT, DISSENT_PX = 0.02, 4.0  # and the solver found next to no matches away from it
USUAL_RELIEF_PX = 5.0  # until its size is learnt
CAUTION = 0.02  # the share of the evidence by which two accounts can differ through the faults of map and model alone


@dataclass(frozen=True, eq=False)
class Fit:
    overlay: Overlay
    labelling: Labelling
    hypotheses: list[Hypothesis]  # the flat one first

    @cached_property
    def weights(self) -> Array:
        """The probability of each hypothesis. A relief is charged what it could gain by chance."""
        scores = np.array([each.score for each in self.hypotheses])
        doubt = 1 + CAUTION * max(scores[0], 0.0) / 4
        chance = np.array(
            [CHANCE_GAINS[each.posterior.relief.tier] for each in self.hypotheses if each.posterior.relief]
        )
        scores[1:] -= np.maximum(CAUTION * scores[0], chance * self.hypotheses[0].estimate.weight)
        return softmax(scores / doubt)

    @property
    def best(self) -> Hypothesis:
        return self.hypotheses[int(self.weights.argmax())]

    @property
    def score(self) -> float:
        return self.best.score

    @property
    def merit(self) -> float:
        return self.best.merit

    def betters(self, other: Fit) -> bool:
        """By more than two fits of one place differ anyway."""
        return self.score > other.score + max(1.0, CAUTION / 2 * other.score)

    @cached_property
    def transform(self) -> Transform:
        """Their average, in multilooked pixels. Slight ones are left out, so that a flat scene gets no warp at all."""
        weights = np.maximum(self.weights - SLIGHT * self.weights.max(), 0)
        kept = [each.transform for each, weight in zip(self.hypotheses, weights, strict=True) if weight]
        return average(kept, weights[weights > 0] / weights.sum())


def fit_matches(
    overlay: Overlay, labelling: Labelling, start: Transform, trend: Trend, earlier: Fit | None, least: float
) -> Fit | None:
    """None if too few lines are matched. The solver began from `start`, which came from the `earlier` fit if any.

    A relief that scores under `least` is not refined.
    """
    matched = labelling.labels != NULL
    if matched.sum() < FEWEST_MATCHES:
        return None
    ties = tie_clues(overlay.lines.segments[matched], overlay.model.lines[labelling.labels[matched]])
    means = ((start(ties.points) - ties.points) * ties.normals).sum(axis=1)
    plane = propagate(ties, trend, None, means, np.full(len(means), 3.0**2), TIE_NOISE, 2 * TIE_ROUNDS).posterior
    flat = _or_shifted(overlay, try_on_image(overlay, transform_of(plane), 1.0, trend, known=plane))
    if _is_plainly_flat(ties, flat):
        return Fit(overlay, labelling, [flat])
    # Matches that chased clutter may have pulled the plane away from a good pose.
    other = (
        earlier.hypotheses[0] if earlier else try_on_image(overlay, replace(start, warp=None), RELIEF_SLACK_PX, trend)
    )
    flat = max(flat, other, key=lambda each: each.score)
    learnt = overlay.relief and Relief.over(trend.box, overlay.relief.tier, overlay.relief.axes)
    relief = (earlier and earlier.best.posterior.relief) or learnt or usual_relief(trend.box)
    return Fit(overlay, labelling, [flat, *_climb(overlay, ties, trend, relief, max(flat.score, least))])


def usual_relief(box: Array) -> Relief:
    """Rolling, and in no direction yet."""
    return Relief.over(box, TIERS[1], USUAL_RELIEF_PX * np.eye(2))


def _or_shifted(overlay: Overlay, flat: Hypothesis) -> Hypothesis:
    """A slight turn may be left over from the pose, and have held on to lines of its own. A mere shift is tried too."""
    points, trend = flat.clues.points, flat.posterior.trend
    if flat.transform.model == "shift" or trend.seams or not (trend.is_placed and len(points)):
        return flat
    moves = flat.transform(points) - points
    if np.linalg.norm(moves - moves.mean(axis=0), axis=1).mean() > RELIEF_SLACK_PX:
        return flat
    shifted = try_on_image(overlay, Transform().shifted(moves.mean(axis=0)), 1.0, replace(trend, model="shift"))
    return max(flat, try_on_image(overlay, shifted.transform, 0.3, trend), key=lambda each: each.score)


def _is_plainly_flat(ties: Clues, flat: Hypothesis) -> bool:
    misses = flat.posterior.along(ties.points, ties.normals)[0] - ties.centres
    dissent = float((np.abs(misses) > DISSENT_PX).mean())
    return flat.score > PLAINLY_FLAT and flat.estimate.dispersion < FLAT_DISPERSION and dissent < FLAT_DISSENT


def _climb(overlay: Overlay, ties: Clues, trend: Trend, relief: Relief, least: float) -> list[Hypothesis]:
    """Try one tier of relief. If it scores `least`, try finer ones for as long as they gain, or else coarser ones."""

    def attempt(relief: Relief) -> Hypothesis:
        known = propagate(ties, trend, relief, ties.centres, np.full(len(ties.centres), 1.5**2), TIE_NOISE, TIE_ROUNDS)
        return from_(known.posterior)

    def from_(known: Posterior) -> Hypothesis:
        assert known.relief
        return try_on_image(overlay, transform_of(known), RELIEF_SLACK_PX, trend, known.relief.simplified(), known)

    found = [last := attempt(relief)]
    if last.score < least:
        return found
    for step in () if overlay.relief else (1, -1):
        while last.posterior.relief and (further := last.posterior.relief.stepped(trend.box, step)):
            found.append(attempt(further))
            if found[-1].score < last.score - 1:
                break
            last = found[-1]
        if last is not found[0]:
            break
    again = from_(last.posterior)  # loosened once more, a part that locked on to the wrong lines may let go
    return [again if each is last and again.score > last.score else each for each in found]
