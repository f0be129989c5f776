"""A date, or the mean of several, as it looks in the pixels of another."""

from collections.abc import Sequence

import numpy as np

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.nodes import Mapping, at_pixels, span
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.terrain.heights import bilinear
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, kernel


def read_through(scene: Scene, to_scene: Mapping, box: Box, looks: int) -> Array:
    """As `Scene.read`, for a box of other pixels, which `to_scene` takes to the scene's."""
    shape = (box[3] - box[1]) // looks, (box[2] - box[0]) // looks
    if min(shape) <= 0:
        return np.empty(np.maximum(shape, 0), np.float32)
    steps = to_scene(np.add(box[:2], np.eye(3, 2, -1)))
    own_looks = max(round(looks * abs(np.linalg.det(steps[1:] - steps[0])) ** 0.5), 1)
    at = at_pixels(lambda pixels: to_scene(pixels * looks + box[:2]) / own_looks, (0, 0, shape[1], shape[0]))
    return sampled(scene, at, own_looks)


def sampled(scene: Scene, at: Array, looks: int) -> Array:
    """Its log intensity at points `(rows, columns, 2)`, which are in multilooked pixels."""
    limits = np.tile([scene.width // looks, scene.height // looks], 2)
    left, top, right, bottom = np.clip(span(at) or (0, 0, 0, 0), 0, limits).tolist()
    return _bilinear(scene.read((left * looks, top * looks, right * looks, bottom * looks), looks), at, left, top)


@kernel
def _bilinear(image: Array, at: Array, left: int, top: int) -> Array:
    found = np.full(at.shape[:2], np.nan, np.float32)
    for row in range(at.shape[0]):
        for col in range(at.shape[1]):
            x, y = at[row, col, 0] - left, at[row, col, 1] - top
            if 0 <= x < image.shape[1] and 0 <= y < image.shape[0] and min(image.shape) > 1:
                found[row, col] = bilinear(image, x, y)
    return found


class Mean(Scene):
    """The first scene in all but its pixels, which are the mean of all. It is made as it is read."""

    def __init__(self, first: Scene, others: Sequence[tuple[Scene, Transform]]) -> None:
        """Each of the others comes with the way from its pixels to the first one's."""
        vars(self).update(vars(first))
        self._others = others

    def read(self, box: Box, looks: int = 1) -> Array:
        """Each date is brought to the first one's level, so that no step shows where its data end."""
        first = super().read(box, looks)
        total, count = np.zeros_like(first), np.ones_like(first)
        for scene, transform in self._others:
            gaps = read_through(scene, transform.inverse, box, looks) - first
            if (known := np.isfinite(gaps)).any():
                total += np.where(known, gaps - gaps.mean(where=known), 0)
                count += known
        return first + total / count
