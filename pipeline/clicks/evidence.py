"""What control points are worth to a placement, in the log odds of the image's own evidence.

A score is charged for all the places that the search allowed. Clicks that agree with a placement hand back the charge
for those that they rule out: the credit is their likelihood given the fit, over their likelihood without it.
"""

import math

import numpy as np
from scipy.special import logsumexp

from sar2map.pipeline.clicks.points import Clicks
from sar2map.pipeline.clicks.starts import ROUGH_PX
from sar2map.pipeline.fit.fit import Fit
from sar2map.solvers.compute import Array
from sar2map.solvers.field.posterior import Posterior, Sites

DEVIATIONS_PX = (2.0, 3.0, 5.0)  # of a user's clicks, each as likely as the others
WRONG = 0.05  # the share of clicks that are of something else
MOST_COUNTED = 4  # further clicks would share the faults of these


def agreeing(fit: Fit, clicks: Clicks) -> Array:
    looks = fit.overlay.view.looks
    misses = clicks.targets(fit.overlay.georeferencing) / looks - fit.transform(clicks.pixels / looks)
    return np.linalg.norm(misses, axis=1) < ROUGH_PX


def credit(fit: Fit, clicks: Clicks) -> float:
    from scipy.stats import multivariate_normal, norm  # a quarter of a second, which a run without clicks is spared

    looks, posterior = fit.overlay.view.looks, fit.best.posterior
    points, targets = clicks.pixels / looks, clicks.targets(fit.overlay.georeferencing) / looks
    misses, agrees = targets - fit.transform(points), agreeing(fit, clicks)
    counted = np.flatnonzero(agrees)[:: -(-max(agrees.sum(), 1) // MOST_COUNTED)]
    wrong = math.log(WRONG) * (1 - agrees.mean()) * min(len(points), MOST_COUNTED)
    if not len(counted):
        return float(wrong)
    at, ways = points[counted].repeat(2, axis=0), np.tile(np.eye(2), (len(counted), 1))
    moves, design = (targets - points)[counted].ravel(), posterior.trend.design(at, ways)
    spread = design @ posterior.terms.covariance @ design.T
    spread += np.diag((posterior.along(at, ways)[1] - spread.diagonal()).clip(0))  # what a relief adds
    with_fit, without = [], []
    for deviation in DEVIATIONS_PX:
        with_fit.append(
            multivariate_normal.logpdf(misses[counted].ravel(), cov=spread + deviation**2 * np.eye(len(at)))
        )
        sites = Sites(at, ways, np.full(len(at), deviation**-2), moves / deviation**2)
        prior = Posterior.of(sites, posterior.trend, posterior.relief)
        without.append(prior.log_evidence + norm.logpdf(moves, scale=deviation).sum())
    return float(logsumexp(with_fit) - logsumexp(without) + wrong)
