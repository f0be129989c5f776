"""Whether a scene shows the shading that the relief would give it, and with what shift."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from sar2map.pipeline.boxes import Box, side
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.shading import shading
from sar2map.solvers.compute import Array
from sar2map.solvers.peaks import top_near

BROAD_PX = 6.0  # what varies more slowly than this, in the pixels compared, is land cover or the antenna's pattern
REACH = 0.35  # of the picture's side: a larger shift leaves too little overlap
LEAST_SCORE = 6.0  # the best of some thousand shifts and a hundred looks reaches about 5 by chance
LEAST_CORRELATION = 0.15  # with less, the relief's lines are lost among the others


class Likeness(NamedTuple):
    correlation: float
    score: float  # how far that stands out from the other shifts, in their deviations
    shift_px: Array  # from the prediction to the scene, in the scene's pixels

    @property
    def shows(self) -> bool:
        return self.score > LEAST_SCORE and self.correlation > LEAST_CORRELATION


@dataclass(frozen=True, eq=False)
class Thumbnail:
    box: Box
    looks: int
    image: Array

    @classmethod
    def of(cls, scene: Scene, box: Box, side_px: int) -> Thumbnail:
        looks = min(math.ceil(side(box) / side_px), box[2] - box[0], box[3] - box[1])
        return cls(box, looks, _detail(scene.read(box, looks)))

    def likeness(self, terrain: Terrain, is_corrected: bool = False) -> Likeness:
        picture = _detail(shading(terrain, self.box, self.looks, is_corrected))
        reach = np.ceil(REACH * np.array(picture.shape)).astype(int)
        shape = [fft.next_fast_len(int(count), True) for count in picture.shape + reach]
        sums = fft.irfft2(fft.rfft2(self.image, shape) * fft.rfft2(picture, shape).conj(), shape)
        sums = np.roll(sums, tuple(reach), (0, 1))[: 2 * reach[0] + 1, : 2 * reach[1] + 1]
        row, column = np.unravel_index(sums.argmax(), sums.shape)
        peak, energy = sums[row, column], (picture**2).sum() * (self.image[picture != 0] ** 2).sum()
        shift = top_near(sums, int(row), int(column)) - reach[::-1]
        return Likeness(float(peak / math.sqrt(energy + 1e-12)), float(peak / (sums.std() + 1e-12)), shift * self.looks)


def _detail(image: Array) -> Array:
    """Zero where there are no data. Extremes are clipped, so that a shore or a town does not outweigh the slopes."""
    valid = np.isfinite(image)
    total, count = (
        ndimage.gaussian_filter(each, BROAD_PX, truncate=2) for each in (np.where(valid, image, 0), valid * 1.0)
    )
    detail = np.where(valid, image - total / (count + 1e-9), 0)
    limit = 2.5 * math.sqrt((detail**2).sum() / max(valid.sum(), 1))
    return detail.clip(-limit, limit)
