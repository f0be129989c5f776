"""Which parts of a scene to look at: first views to find the place, then well-spread windows to fit it.

A scene of a few megapixels is its own first view and its only window.
"""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator

import numpy as np
from scipy.spatial import cKDTree

from sar2map.pipeline.extract import Box, Scale, View, choose_scale, extract_view
from sar2map.pipeline.fit import Fit, Ties, choose_model
from sar2map.pipeline.job import Job
from sar2map.pipeline.judge import check_placement, passed
from sar2map.pipeline.locate import locate_window, spacings_m
from sar2map.pipeline.patch import Patch, study_best
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.smoothness import RELIEF_PX

log = logging.getLogger(__name__)

WHOLE_PIXELS = 12e6  # a scene up to this size is one view, which takes about 50 bytes a pixel
OVERVIEW_PIXELS = 3e6
SMALLEST_RETRY_PX = 200  # a coarser second look needs this many pixels a side to hold enough lines
CROWDED_PX = 10.0  # an overview is of no use where the map's lines are closer together than this, in its pixels
SEED_PX = 1024  # a window that must find the place alone; all sizes are in multilooked pixels
SEEDS = 3
WINDOW_PX = 512
LEAST_MAP_PX = 300.0  # a window with less map line than this cannot be matched
BATCHES = (6, 10, 16, 32, 40, 48, 48)  # windows added at a time
SETTLED_PX = 0.3  # once the fit foretells new windows this well, more cannot improve it
IMPROVEMENT = 0.85  # nor if a batch after the first four fails to bring the error down to this share
SLOPE = 0.03  # how fast a fit can go wrong with distance from its windows
RELIEF_SHARE = 0.75  # a warp's correlation length, as a share of the distance between windows


def first_views(job: Job) -> Iterator[View]:
    """Views in which to search for the scene's place, the most promising first. Each is made when it is asked for."""
    whole, pixels = (0, 0, *job.size), job.size[0] * job.size[1]
    if pixels <= WHOLE_PIXELS:
        yield (view := _extract(job, whole))
        for _ in range(2):  # roads may be many pixels wide
            if math.sqrt(view.valid.sum()) >= 2 * SMALLEST_RETRY_PX:
                yield (view := _extract(job, whole, 2 * view.looks))
        return
    looks = math.ceil(math.sqrt(pixels / OVERVIEW_PIXELS))
    if job.georeferencing:
        density = job.maps.density(job.georeferencing, whole, SEED_PX)
    else:
        density = job.maps.density(*job.maps.grid(spacings_m(job, whole)[0][0]), SEED_PX)
    if density.any() and SEED_PX**2 / np.median(density[density > 0]) > CROWDED_PX * looks / 2:
        yield _extract(job, whole, looks)
    centres = _centres(density.shape, SEED_PX) if job.georeferencing else np.divide([job.size], 2)
    merit = np.sqrt(density.ravel()) if job.georeferencing else np.ones(1)
    merit = merit / (1 + np.linalg.norm(centres - np.divide(job.size, 2), axis=1) / (2 * SEED_PX))
    for at in np.argsort(-merit, kind="stable")[: min(SEEDS, np.count_nonzero(merit))]:
        scale = _scale_at(job, centres[at])
        side_px = (SEED_PX if job.georeferencing else math.sqrt(OVERVIEW_PIXELS)) * scale.looks
        yield _extract(job, _box(centres[at], side_px, job.size), scale=scale)


def add_windows(first: Patch, job: Job) -> list[Patch]:
    """The patches to fit the scene from: windows at full resolution, added until more would not help."""
    if job.size[0] * job.size[1] <= WHOLE_PIXELS:
        return [first]
    scale = _scale_at(job, first.ties.points[len(first.ties.points) // 2])
    if first.looks <= scale.looks and first.box == (0, 0, *job.size):
        return [first]
    side_px, guess, error_px = WINDOW_PX * scale.looks, first.fit.transform, math.inf
    queue, patches = _spread_out(first, job, side_px), [first] if first.looks <= scale.looks else []
    for round_, count in enumerate(BATCHES):
        known = cKDTree(Ties.join([patch.ties for patch in (first, *patches)]).points)

        def look(centre: Array) -> Patch | None:
            shift_px = 16 * scale.looks + 3 * first.looks + SLOPE * known.query(centre)[0]  # noqa: B023
            view = _extract(job, _box(centre, side_px, job.size), scale=scale)
            with job.timing("pose"):
                candidates = locate_window(view, job.maps, first.georeferencing, guess, shift_px)  # noqa: B023
            found = study_best(view, candidates, job, ("affine", "spline"))
            return found[0] if passed(check_placement(found)) else None

        added = [patch for patch in parallel_map(look, queue[:count]) if patch]
        queue, patches, before_px = queue[count:], patches + added, error_px
        log.info("Matched %d windows", len(patches))
        if added:
            error_px = float(np.percentile([patch.distance_px(guess) for patch in added], 75))
            if error_px < SETTLED_PX * scale.looks or (round_ >= 4 and error_px > IMPROVEMENT * before_px):
                break
        if not len(queue) or (round_ >= 2 and len(patches) < 2):
            break
        if len(patches) > 1:
            guess = fit_patches(patches, ("affine", "spline")).transform
    return patches if len(patches) > 2 else [first]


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
    centres = _centres((job.size[1] // side_px, job.size[0] // side_px), side_px) + np.mod(job.size, side_px) / 2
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


def _extract(job: Job, box: Box, looks: int = 1, scale: Scale | None = None) -> View:
    with job.timing("extract"):
        return extract_view(job.scene, box, looks, scale)


def _scale_at(job: Job, centre: Array) -> Scale:
    return choose_scale(job.scene.read(_box(centre, SEED_PX, job.size)))


def _centres(shape: tuple[int, ...], side_px: int) -> Array:
    return (np.mgrid[: max(shape[0], 1), : max(shape[1], 1)][::-1].reshape(2, -1).T + 0.5) * side_px


def _box(centre: Array, side_px: float, size: tuple[int, int]) -> Box:
    """A square about a point, slid and cut to lie in the scene."""
    low = np.maximum(np.minimum(centre - side_px / 2, np.subtract(size, side_px)), 0).astype(int)
    high = np.minimum(low + int(side_px), size)
    return int(low[0]), int(low[1]), int(high[0]), int(high[1])
