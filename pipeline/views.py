"""The first views of a scene, in which its place is sought. A scene of a few megapixels is seen whole."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from sar2map.pipeline.extract import Box, Scale, View, choose_scale, extract_view
from sar2map.pipeline.job import Job
from sar2map.pipeline.locate import WIDEST_SEARCH, spacings_m
from sar2map.solvers.compute import Array

WHOLE_PIXELS = 12e6  # a scene up to this size is one view, which takes about 50 bytes a pixel
OVERVIEW_PIXELS = 3e6
SMALLEST_RETRY_PX = 200  # a coarser second look needs this many pixels a side to hold enough lines
CROWDED_PX = 5.0  # an overview is of no use where the map's lines are closer together than this, in its pixels
SEED_PX = 1024  # the side, in multilooked pixels, of a window that must find the place alone
SEEDS = 3


def is_large(job: Job) -> bool:
    return job.size[0] * job.size[1] > WHOLE_PIXELS


def first_views(job: Job) -> Iterator[View]:
    """The most promising comes first, and each is made only when it is asked for."""
    if is_large(job):
        yield from _views_of_large(job)
        return
    yield (view := view_of(job, (0, 0, *job.size)))
    for _ in range(2):  # roads may be many pixels wide
        if math.sqrt(view.valid.sum()) >= 2 * SMALLEST_RETRY_PX:
            yield (view := view_of(job, view.box, 2 * view.looks))


def _views_of_large(job: Job) -> Iterator[View]:
    """An overview if the map is sparse enough for one, then windows near the centre, where turns matter least."""
    whole, middle = (0, 0, *job.size), np.divide(job.size, 2)
    looks = math.ceil(math.sqrt(job.size[0] * job.size[1] / OVERVIEW_PIXELS))
    grid, box = (job.georeferencing, whole) if job.georeferencing else job.maps.grid(spacings_m(job, whole)[0][0])
    density = job.maps.density(grid, box, SEED_PX)
    is_sparse = density.any() and SEED_PX**2 / np.median(density[density > 0]) > CROWDED_PX * looks
    if is_sparse:
        yield view_of(job, whole, looks)
    if job.georeferencing:
        centres, side_px = cell_centres(density.shape, SEED_PX), float(SEED_PX)
        merit = np.sqrt(density.ravel()) / (1 + np.linalg.norm(centres - middle, axis=1) / (2 * SEED_PX))
        seeds = centres[np.argsort(-merit, kind="stable")[: min(SEEDS, np.count_nonzero(merit))]]
    else:
        seeds, side_px = middle[None], math.sqrt(OVERVIEW_PIXELS)
        if is_sparse and max(box) > WIDEST_SEARCH * side_px:
            return
    for centre in seeds:
        scale = scale_at(job, centre)
        yield view_of(job, box_around(centre, side_px * scale.looks, job.size), scale=scale)


def view_of(job: Job, box: Box, looks: int = 1, scale: Scale | None = None) -> View:
    with job.timing("extract"):
        return extract_view(job.scene, box, looks, scale)


def scale_at(job: Job, centre: Array) -> Scale:
    return choose_scale(job.scene.read(box_around(centre, SEED_PX, job.size)))


def cell_centres(shape: tuple[int, ...], side_px: int) -> Array:
    return (np.mgrid[: max(shape[0], 1), : max(shape[1], 1)][::-1].reshape(2, -1).T + 0.5) * side_px


def box_around(centre: Array, side_px: float, size: tuple[int, int]) -> Box:
    """A square about a point, slid and cut to lie in the scene."""
    low = np.maximum(np.minimum(centre - side_px / 2, np.subtract(size, side_px)), 0).astype(int)
    high = np.minimum(low + int(side_px), size)
    return int(low[0]), int(low[1]), int(high[0]), int(high[1])
