"""The solver's first network: each region frame matches one of many displaced copies of the map.

The copies are ISA siblings that compete for the region. Each rewards the region by how well the fragments in it
then lie on map lines, and its metric is a spring from the region's displacement to its own. The springs start
slack, so that the regions settle on what suits a wide neighbourhood, and stiffen until each follows its own peak.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from sar2map.solvers.compute import Array
from sar2map.solvers.frameville.dynamics import Schedule, settle
from sar2map.solvers.frameville.network import Network, Springs
from sar2map.solvers.frameville.regions import Field, Regions
from sar2map.solvers.likelihood import summed_evidence
from sar2map.solvers.problem import Problem

STEP = 2.0  # between displaced copies, in deviations of the noise: a peak cannot fall between two
MAX_STEPS = 9  # on each side of zero; a longer reach takes longer steps, which bounds the cost
BLUR = 0.4  # in steps: how far, on average, the nearest copy lies from the true displacement
TRUST = 3.0  # a fragment's evidence is split among four regions, which flattens each one's peak; this restores it
KEEP = 3.0  # a copy whose log likelihood is this far below the region's best gets no neuron
WIDE = 0.4  # the springs' first slack, as a share of the reach; more blurs neighbouring peaks into one
NARROW = 0.6  # their last slack, in steps; less would snap displacements to the copies' lattice
STEPS = 14  # twice as many change little
PARAMETER_STEPS = 16  # enough to carry a pull up and down the pyramid
REACH_DEVIATIONS = 4.0  # a warp's reach, in its standard deviations
REACH_SHARES = (0.02, 1.3)  # a measured reach stays within these shares of the problem's, since it is itself uncertain
LEAST_SUPPORT = 0.6  # of the better regions' support; a region that can only chase chance peaks gets less


def find_field(problem: Problem, regions: Regions) -> tuple[Field, Array]:
    """The displacements that carry the data on to the map, and for each fragment whether its regions bear that out.

    The network is annealed twice. The second time, its springs have only the slack that the first found use for:
    little in a flat scene, and in a hilly one little across the radar's look direction.
    """
    reach_px = max(problem.reach_px, problem.noise_px)
    step_px = max(STEP * problem.noise_px, reach_px / MAX_STEPS)
    shifts = _lattice(reach_px, step_px)
    blur_px = math.hypot(problem.noise_px, BLUR * step_px)
    evidence = summed_evidence(problem, problem.data.lines, np.arange(len(problem.weights)), shifts, blur_px)
    pooled = TRUST * regions.links[0].matrix.T @ evidence
    pooled -= pooled.mean(axis=1, keepdims=True)

    field = _anneal(regions, regions.at_rest(reach_px), pooled, shifts, step_px)
    field = _anneal(regions, _measure_relief(field, pooled.max(axis=1)), pooled, shifts, step_px)
    support = _support(regions, field, pooled, shifts, step_px)
    return field, support >= LEAST_SUPPORT * np.percentile(support[problem.candidates.owners()], 75)


def _anneal(regions: Regions, field: Field, pooled: Array, shifts: Array, step_px: float) -> Field:
    peaks = pooled.max(axis=1, keepdims=True)
    owners, copies = np.nonzero((pooled > peaks - KEEP) & (peaks > 0))
    network = Network()
    springs = Springs(regions.frames(network, field)[owners, :, None], np.ones(1), -shifts[copies])
    network.terms([network.switches(owners)], pooled[owners, copies] - peaks[owners, 0] + KEEP, springs)
    wide_px, narrow_px = max(WIDE * field.reach_px, NARROW * step_px), NARROW * step_px
    stiffness = (0.5 / wide_px**2, 0.5 / narrow_px**2)  # energies are log likelihoods, so the gain stays at 1
    schedule = Schedule(STEPS, (1.0, 1.0), stiffness, parameter_steps=PARAMETER_STEPS)
    return field._replace(displacements=settle(network.objective(), schedule).parameters.reshape(-1, 2))


def _measure_relief(field: Field, peaks: Array) -> Field:
    """Take the warp's size and direction from the finest regions, each counted by the height of its peak."""
    covariance = np.cov(field.displacements[: len(peaks)].T, aweights=np.maximum(peaks, 1e-9), ddof=0)
    variances, axes = np.linalg.eigh(covariance)
    reaches_px = np.clip(REACH_DEVIATIONS * np.sqrt(abs(variances)), *np.multiply(field.reach_px, REACH_SHARES))
    return field._replace(relief=axes.T / reaches_px[:, None])


def _support(regions: Regions, field: Field, pooled: Array, shifts: Array, step_px: float) -> Array:
    """How much of their peaks' height the regions round each fragment reach at the displacements that they took."""
    squares = cdist(field.displacements[: len(pooled)], shifts, "sqeuclidean")
    reached = (softmax(-squares / (2 * (NARROW * step_px) ** 2), axis=1) * pooled).sum(axis=1)
    finest, parents = regions.links[0].matrix, regions.links[1].matrix
    reached, peaks = (finest @ (parents @ (parents.T @ np.column_stack([reached, pooled.max(axis=1)])))).T
    return reached / (peaks + 1e-9)


def _lattice(reach_px: float, step_px: float) -> Array:
    """Displacements a step apart that cover the disc of the reach."""
    half = math.ceil(reach_px / step_px)
    shifts = step_px * (np.indices((2 * half + 1, 2 * half + 1)).reshape(2, -1).T - half)
    return shifts[np.hypot(*shifts.T) <= reach_px + step_px / 2]
