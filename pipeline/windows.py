"""Fit a large scene from well-spread windows at full resolution. A small scene is its own only window."""

from __future__ import annotations

import logging
import math
from functools import partial

import numpy as np
from scipy.spatial import cKDTree

from sar2map.pipeline.extract import Scale
from sar2map.pipeline.fit import Fit, Ties, choose_model
from sar2map.pipeline.job import Job
from sar2map.pipeline.judge import check_confirmed, check_placement, passed
from sar2map.pipeline.locate import locate_window
from sar2map.pipeline.patch import Patch, study_best
from sar2map.pipeline.registration import Check
from sar2map.pipeline.transform import Transform
from sar2map.pipeline.views import box_around, cell_centres, is_large, scale_at, view_of
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.smoothness import RELIEF_PX

log = logging.getLogger(__name__)

WINDOW_PX = 512  # multilooked
LEAST_MAP_PX = 300.0  # a window with less map line than this cannot be matched
BATCHES = (6, 10, 16, 32, 40, 48, 48)  # windows added at a time
SETTLED_PX = 0.3  # once the fit foretells new windows this well, more cannot improve it
IMPROVEMENT = 0.85  # nor if a batch after the first four fails to bring the error down to this share
SLOPE = 0.03  # how fast a fit can go wrong with distance from its windows
RELIEF_SHARE = 0.75  # a warp's correlation length, as a share of the distance between windows
TRIAL_MODELS = ("affine", "spline")


def add_windows(first: Patch, job: Job) -> tuple[list[Patch], list[Check]]:
    """The patches to fit the scene from and, if the first view was a single window, whether others bear it out."""
    if not is_large(job):
        return [first], []
    scale, is_overview = scale_at(job, first.ties.points[len(first.ties.points) // 2]), first.box == (0, 0, *job.size)
    if is_overview and first.looks <= scale.looks:
        return [first], []
    queue = _spread_out(first, job, WINDOW_PX * scale.looks)
    windows = _grow(first, job, scale, queue, [] if is_overview else [first])
    if is_overview:
        return windows if len(windows) > 2 else [first], []
    return windows, [check_confirmed(len(windows) - 1, len(queue))]


def _grow(first: Patch, job: Job, scale: Scale, queue: Array, patches: list[Patch]) -> list[Patch]:
    """Match windows from the queue, a batch at a time, until more would not improve the fit."""
    guess, error_px = first.fit.transform, math.inf
    for round_, batch in enumerate(np.split(queue, np.cumsum(BATCHES))):
        if not len(batch) or (round_ > 2 and len(patches) < 2):
            break
        if len(patches) > 1:
            guess = fit_patches(patches, TRIAL_MODELS).transform
        known = cKDTree(Ties.join([patch.ties for patch in (first, *patches)]).points)
        added = [patch for patch in parallel_map(partial(_match, first, job, scale, guess, known), batch) if patch]
        patches, before_px = patches + added, error_px
        log.info("Matched %d windows", len(patches))
        if added:
            error_px = float(np.percentile([patch.distance_px(guess) for patch in added], 75))
            if error_px < SETTLED_PX * scale.looks or (round_ >= 4 and error_px > IMPROVEMENT * before_px):
                break
    return patches


def _match(first: Patch, job: Job, scale: Scale, guess: Transform, known: cKDTree, centre: Array) -> Patch | None:
    shift_px = 16 * scale.looks + 3 * first.looks + SLOPE * known.query(centre)[0]
    view = view_of(job, box_around(centre, WINDOW_PX * scale.looks, job.size), scale=scale)
    with job.timing("pose"):
        candidates = locate_window(view, job.maps, first.georeferencing, guess, shift_px)
    found = study_best(view, candidates, job, TRIAL_MODELS)
    return found[0] if passed(check_placement(found)) else None


def fit_patches(patches: list[Patch], models: tuple[str, ...]) -> Fit:
    """One transform for all. A warp can be no finer than the windows are dense."""
    if len(patches) == 1:
        return patches[0].fit
    looks, centres = patches[0].looks, np.array([patch.ties.points.mean(axis=0) for patch in patches])
    spacing_px = float(np.median(cKDTree(centres).query(centres, min(3, len(centres)))[0][:, -1]))
    ties = Ties.join([patch.fit.condensed(WINDOW_PX * looks / 2) for patch in patches])
    return choose_model(ties, models, looks, max(RELIEF_PX, RELIEF_SHARE * spacing_px))


def _spread_out(first: Patch, job: Job, side_px: int) -> Array:
    """The centres of windows with map content, each as far from those before it as its content allows."""
    corners = first.fit.transform(np.array([[0, 0], [job.size[0], 0], [0, job.size[1]], job.size]))
    low, high = np.floor(corners.min(axis=0)).astype(int), np.ceil(corners.max(axis=0)).astype(int)
    density = job.maps.density(first.georeferencing, (low[0], low[1], high[0], high[1]), side_px / 2)
    centres = cell_centres((job.size[1] // side_px, job.size[0] // side_px), side_px) + np.mod(job.size, side_px) / 2
    quarters = first.fit.transform(centres[:, None] + side_px / 4 * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]]))
    columns, rows = np.clip((quarters - low) // (side_px / 2), 0, np.subtract(density.shape[::-1], 1)).astype(int).T
    content = density[rows, columns].sum(axis=0)
    usable = content > LEAST_MAP_PX * side_px / WINDOW_PX
    if first.box != (0, 0, *job.size):
        usable &= ((centres + side_px / 2 <= first.box[:2]) | (centres - side_px / 2 >= first.box[2:])).any(axis=1)
    centres, content = centres[usable], content[usable]
    merit = np.minimum(content / np.percentile(content, 60), 1) ** 0.5 if len(content) else content
    gaps, order = np.linalg.norm(centres - first.ties.points.mean(axis=0), axis=1) + 1, []
    for _ in range(min(sum(BATCHES), len(centres))):
        order.append(int(np.argmax(gaps * merit)))
        gaps = np.minimum(gaps, np.linalg.norm(centres - centres[order[-1]], axis=1))
    return centres[order]
