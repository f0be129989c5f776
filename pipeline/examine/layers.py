"""Check each layer of the map against the best-seen one, and set aside those that lie elsewhere."""

import numpy as np

from sar2map.pipeline.align import align
from sar2map.pipeline.examine.seek import FOUND, LAGGING, seek, try_jump, widened
from sar2map.pipeline.fit.fit import Fit
from sar2map.pipeline.fit.hypothesis import Hypothesis, try_on_image
from sar2map.pipeline.read.maps import Maps
from sar2map.solvers.compute import Array
from sar2map.solvers.problem import Solver

APART_PX = 2.0  # layers that are nearer than this agree as well as maps do
AS_GOOD = 0.9  # a warp can bend a scene between two layers, so two planes need explain only this share of what it does


def without_layers_apart(fit: Fit, maps: Maps, solver: Solver) -> tuple[Fit, dict[int, Array]]:
    """The fit to the layers that agree and, for each of the others, the jump that would fit it instead."""
    overlay, best, trend = fit.overlay, fit.best, fit.best.posterior.trend
    owners = overlay.layers[best.pieces.parents]
    if len(np.unique(owners)) < 2:
        return fit, {}
    first = int(np.bincount(owners, best.estimate.support).argmax())
    others = {layer: best.clues.weights[owners == layer].sum() for layer in np.setdiff1d(owners, first).tolist()}
    for relief in dict.fromkeys((None, best.posterior.relief)):
        leader = try_on_image(overlay.keeping(overlay.layers == first), fit.transform, 1.0, trend, relief)
        apart, total = _held_against(leader, others, fit, maps)
        needed = fit.score + FOUND if relief else max(AS_GOOD * fit.score, fit.hypotheses[0].score + FOUND / 2)
        if apart and total > needed:
            rest = align(overlay.keeping(~np.isin(overlay.layers, list(apart))), leader.transform, trend, solver)
            return (rest, apart) if rest else (fit, {})
    return fit, {}


def _held_against(leader: Hypothesis, others: dict[int, float], fit: Fit, maps: Maps) -> tuple[dict[int, Array], float]:
    """Which of the other layers, given with their weights, lie apart; and the score of all, each in its own place."""
    apart, total = {}, leader.score
    for layer, weight in others.items():
        found = try_jump(fit.overlay.keeping(fit.overlay.layers == layer), leader.transform, np.zeros(2))
        if found.gain < LAGGING * leader.rate * weight:
            wide = widened(fit, maps)
            further = seek(wide.keeping(wide.layers == layer), leader.transform)
            found = max([found, *(each for each in further if each.gain > found.gain + FOUND)], key=lambda at: at.gain)
        total += max(found.gain, 0.0)
        if found.gain > FOUND and np.linalg.norm(found.jump) > APART_PX:
            apart[layer] = found.jump
    return apart, total
