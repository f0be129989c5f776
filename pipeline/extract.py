"""Edge and ridge segments of a scene, one view at a time."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.breaks import Break, find_breaks
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.response import DEFINED, SCALES_PX, respond, responses, speckle_scale
from sar2map.pipeline.tracing import trace_segments
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.headings import Lines
from sar2map.solvers.segments import midpoints

FLOORS = (1.2, 0.84, 0.84)  # the strength that a crest needs, by kind; ridges are rectified, so run lower
FAINT_MASS = 3.0  # in floors; speckle makes crests this heavy, yet in a town they are most of the streets
CLEAR_MASS = 19.0  # speckle alone seldom makes a crest this heavy
COMPANY = 5  # so faint lines are kept only where this many clear crests lie in the 3 x 3 blocks around
COMPANY_BLOCK = 32
SAMPLE_PX = 512  # the speckle is judged on a sample this wide
TILE_PX = 1024  # a whole scene is extracted in tiles of this many multilooked pixels


@dataclass(frozen=True, eq=False)
class View:
    """A window of the scene, with `looks` x `looks` pixels averaged into one."""

    box: Box
    looks: int
    image: Array  # as it was read
    channels: Array  # see `respond`
    lines: Lines  # in the scene's pixels; kinds index LINE_KINDS

    @cached_property
    def valid(self) -> Array:
        return self.channels[..., DEFINED] > 0

    @cached_property
    def breaks(self) -> list[Break]:
        """In multilooked pixels, from the scene's corner."""
        origin = np.divide(self.box[:2], self.looks)
        return [each._replace(offset=each.offset + each.normal @ origin) for each in find_breaks(self.image)]


class Scale(NamedTuple):
    looks: int
    sigma_px: float  # of the smoothing, in multilooked pixels


def choose_scale(image: Array) -> Scale:
    """Heavy speckle is multilooked first, so that the filters always work at about the same size."""
    sigma_px = speckle_scale(_sample(image))
    looks = int(sigma_px / SCALES_PX[0] + 0.01)
    return Scale(looks, sigma_px / looks)


def extract_view(scene: Scene, box: Box, looks: int = 1, scale: Scale | None = None, traced: bool = True) -> View:
    """Extract at `scale`, or else at the one that the speckle asks for once it is multilooked by `looks`.

    A view that is not `traced` has its response, but no lines.
    """
    looks = max(looks, scene.least_looks)
    image = scene.read(box, scale.looks if scale else looks)
    if scale is None:
        scale = choose_scale(image)
        scale = scale._replace(looks=scale.looks * looks)
        image = scene.read(box, scale.looks) if scale.looks > looks else image
    channels = respond(image, scale.sigma_px)
    lines = find_lines(responses(channels), scale.sigma_px) if traced else Lines.plain(np.empty((0, 2, 2)))
    lines = lines._replace(segments=lines.segments * scale.looks + box[:2])
    return View(box, scale.looks, image, channels, lines)


def extract_scene(scene: Scene) -> tuple[Array, Array]:
    """All of a scene's segments `(n, 2, 2)` and their kinds, tile by tile."""
    margin = 16  # so that the filters see across the seams
    corners = [(x, y) for y in range(0, scene.height, TILE_PX) for x in range(0, scene.width, TILE_PX)]

    def extract(corner: tuple[int, int]) -> Lines:
        x, y = corner
        right, bottom = min(x + TILE_PX + margin, scene.width), min(y + TILE_PX + margin, scene.height)
        lines = extract_view(scene, (max(x - margin, 0), max(y - margin, 0), right, bottom)).lines
        where = midpoints(lines.segments) - corner
        return lines.take(np.flatnonzero(((where >= 0) & (where < TILE_PX)).all(axis=1)))

    tiles = parallel_map(extract, corners)
    return np.concatenate([tile.segments for tile in tiles]), np.concatenate([tile.kinds for tile in tiles])


def _sample(image: Array) -> Array:
    """Nine patches from across the valid area, side by side with invalid seams between them."""
    side = SAMPLE_PX // 3
    if image.size <= SAMPLE_PX**2 or min(image.shape) < side:
        return image
    rows, columns = image.shape[0] // side, image.shape[1] // side
    patches = image[: rows * side, : columns * side].reshape(rows, side, columns, side).swapaxes(1, 2)
    coarse = patches[:, :, ::8, ::8].reshape(rows * columns, -1)
    filled = np.isfinite(coarse).mean(axis=1)
    usable = np.flatnonzero(filled >= filled.max() / 2)
    chosen = usable[np.unique(np.linspace(0, len(usable) - 1, 9).round().astype(int))]
    strip = np.pad(patches[chosen // columns, chosen % columns], ((0, 0), (0, 2), (0, 0)), constant_values=np.nan)
    return strip.reshape(-1, side)


def find_lines(response: Array, sigma_px: float) -> Lines:
    traced = parallel_map(
        lambda kind: trace_segments(response[kind], FLOORS[kind], FAINT_MASS * FLOORS[kind]), range(3)
    )
    segments, strengths, masses = (np.concatenate(part) for part in zip(*traced, strict=True))
    kinds = np.repeat(np.arange(3), [len(part[0]) for part in traced])
    strengths, masses = strengths / np.take(FLOORS, kinds), masses / np.take(FLOORS, kinds)
    clear = masses >= CLEAR_MASS * sigma_px / SCALES_PX[0]  # more smoothing makes longer crests of speckle
    columns, rows = (midpoints(segments) // COMPANY_BLOCK).astype(int).T
    counts = np.zeros([math.ceil(size / COMPANY_BLOCK) for size in response.shape[2:]], int)
    crests = np.unique((rows * counts.shape[1] + columns + 1j * masses)[clear])  # a crest's pieces share its mass
    np.add.at(counts.ravel(), crests.real.astype(int), 1)
    company = ndimage.correlate(counts, np.ones((3, 3), int))[rows, columns] >= COMPANY
    weights = strengths / 2 * masses / (masses + 2 * FAINT_MASS)
    return Lines(segments, weights, kinds).take(clear | company)
