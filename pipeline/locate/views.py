"""The first views of a scene, in which its place is sought. A scene of a few megapixels is seen whole."""

import math
from collections.abc import Iterator

import numpy as np

from sar2map.pipeline.boxes import box_around, cell_centres
from sar2map.pipeline.extract import Scale, View, choose_scale, extract_view
from sar2map.pipeline.locate.scope import WIDEST_MAP, Scope
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene
from sar2map.solvers.compute import Array

WHOLE_PIXELS = 12e6  # a scene up to this size is one view, which takes about 50 bytes a pixel
OVERVIEW_PIXELS = 3e6
SMALLEST_RETRY_PX = 200  # a coarser second look needs this many pixels a side to hold enough lines
ROAD_M = 12.0  # and helps only while a road may be several pixels wide
CROWDED_PX = 5.0  # an overview is of no use where the map's lines are closer together than this, in its pixels
SEED_PX = 1024  # the side, in multilooked pixels, of a window that must find the place alone
SEEDS = 3


def is_large(size: tuple[int, int]) -> bool:
    return size[0] * size[1] > WHOLE_PIXELS


def first_views(scene: Scene, maps: Maps, scope: Scope) -> Iterator[View]:
    """The most promising comes first, and each is made only when it is asked for."""
    if is_large(scope.size):
        yield from _views_of_large(scene, maps, scope)
        return
    yield (view := extract_view(scene, (0, 0, *scope.size)))
    pixel_m = min(scope.spacing_m) if scope.spacing_m else 0.0
    for _ in range(2):
        if math.sqrt(view.valid.sum()) >= 2 * SMALLEST_RETRY_PX and 2 * view.looks * pixel_m <= ROAD_M:
            yield (view := extract_view(scene, view.box, 2 * view.looks))


def _views_of_large(scene: Scene, maps: Maps, scope: Scope) -> Iterator[View]:
    """An overview if the map is sparse enough for one, then windows near the centre, where turns matter least."""
    size, georeferencing = scope.size, scope.georeferencing
    whole, middle = (0, 0, *size), np.divide(size, 2)
    looks = math.ceil(math.sqrt(size[0] * size[1] / OVERVIEW_PIXELS))
    grid, box = (georeferencing, whole) if georeferencing else maps.grid(scope.spacings_m(maps, whole)[0][0])
    density = maps.density(grid, box, SEED_PX)
    is_sparse = density.any() and SEED_PX**2 / np.median(density[density > 0]) > CROWDED_PX * looks
    if is_sparse and scene.least_looks == 1:  # else a window is already wide
        yield extract_view(scene, whole, looks)
    if georeferencing:
        centres, side_px = cell_centres(density.shape, SEED_PX), float(SEED_PX)
        merit = np.sqrt(density.ravel()) / (1 + np.linalg.norm(centres - middle, axis=1) / (2 * SEED_PX))
        seeds = centres[np.argsort(-merit, kind="stable")[: min(SEEDS, np.count_nonzero(merit))]]
    else:
        seeds, side_px = middle[None], math.sqrt(OVERVIEW_PIXELS)
        if is_sparse and max(box) > WIDEST_MAP * side_px:
            return
    for centre in seeds:
        scale = scale_at(scene, centre)
        yield extract_view(scene, box_around(centre, side_px * scale.looks, size), scale=scale)


def scale_at(scene: Scene, centre: Array) -> Scale:
    looks = scene.least_looks
    scale = choose_scale(scene.read(box_around(centre, SEED_PX * looks, (scene.width, scene.height)), looks))
    return scale._replace(looks=scale.looks * looks)
