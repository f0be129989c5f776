"""Where a scene has data, roughly. The relief's lines are predicted only there."""

import math
from dataclasses import dataclass

import numpy as np

from sar2map.pipeline.boxes import Box, cell_centres
from sar2map.pipeline.read import georeferencing
from sar2map.pipeline.read.scene import Scene
from sar2map.solvers.compute import Array

CELLS = 200  # along the scene's longer side
AROUND_PX = 256  # the scene's data may truly lie this far from where it says


@dataclass(frozen=True, eq=False)
class Cover:
    valid: Array
    cell_px: int

    @classmethod
    def of(cls, scene: Scene) -> Cover:
        cell_px = min(math.ceil(max(scene.width, scene.height) / CELLS), scene.width, scene.height)
        valid = np.isfinite(scene.read((0, 0, scene.width, scene.height), cell_px))
        return cls(valid | ~valid.any(), cell_px)

    def keeping(self, chosen: Array) -> Cover:
        """With only some of its `centres`."""
        valid = self.valid.copy()
        valid[self.valid] = chosen
        return Cover(valid, self.cell_px)

    @property
    def centres(self) -> Array:
        """Of the cells that have data."""
        return cell_centres(self.valid.shape, self.cell_px)[self.valid.ravel()]

    def at(self, pixels: Array) -> Array:
        columns, rows = np.clip(pixels // self.cell_px, 0, np.subtract(self.valid.shape[::-1], 1)).astype(int).T
        return self.valid[rows, columns]

    def within(self, box: georeferencing.Box, around_px: float = AROUND_PX) -> Box:
        """The part of a box that is on or near the data; it may be empty."""
        centres, margin_px = self.centres, around_px + self.cell_px / 2
        left, top = np.maximum(box[:2], centres.min(axis=0) - margin_px).astype(int).tolist()
        right, bottom = np.minimum(box[2:], centres.max(axis=0) + margin_px).astype(int).tolist()
        return left, top, right, bottom
