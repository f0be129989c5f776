"""Ground control points (GCPs) that have heights: each is right at its own, and together they tell the look."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from sar2map.pipeline.read.georeferencing import Georeferencing, usable_gcps
from sar2map.pipeline.read.spline import ThinPlate
from sar2map.pipeline.terrain.look import Look
from sar2map.pipeline.terrain.sensor import Sensor
from sar2map.solvers.compute import Array

FEWEST = 20  # twice the terms of the cubic that stands for the product's layout
NEIGHBOURS = 8  # as on a grid
WELL_TOLD = 0.03  # the standard error of a lean that the points tell, as a share of it; else the scene has to


@dataclass(frozen=True, eq=False)
class Control:
    own: Georeferencing
    size: tuple[int, int]
    pixels: Array
    xy: Array
    heights: Array

    @classmethod
    def of(cls, dataset: Any, own: Georeferencing) -> Control | None:
        """None unless the scene is placed by GCPs, and their heights differ."""
        table = np.array([(p.col, p.row, p.x, p.y, p.z or 0.0) for p in dataset.gcps[0]]).reshape(-1, 5)
        pixels, rest = usable_gcps(table[:, :2], table[:, 2:])
        if not (own.control and np.array_equal(pixels, own.control["pixels"]) and np.ptp(rest[:, 2]) > 0):
            return None
        return cls(own, (dataset.width, dataset.height), pixels, np.array(own.control["xy"]), rest[:, 2])

    def surface_m(self, xy: Array) -> Array:
        """The height at which the scene's own georeferencing is right."""
        pixels = np.nan_to_num(self.own.to_pixels(xy)).clip(self.pixels.min(axis=0), self.pixels.max(axis=0))
        spline = ThinPlate(self.pixels, self.heights[:, None])
        return np.concatenate([spline(part)[:, 0] for part in np.array_split(pixels, len(pixels) // 4096 + 1)])

    def roughness_m(self, pixels: Array) -> Array:
        """How far the ground may lie from that surface: as far as the nearest points do from those around them."""
        tree = KDTree(self.pixels)
        gaps_m = self.heights - self.heights[tree.query(self.pixels, NEIGHBOURS + 1)[1][:, 1:]].mean(axis=1)
        return np.sqrt((gaps_m[tree.query(pixels, NEIGHBOURS)[1]] ** 2).mean(axis=1))

    def look(self) -> Look | None:
        """A layout is smooth and the ground is not, so what is rough in the pixels is the roughness of the heights."""
        rows = np.unique(self.pixels[:, 1].round(1), return_inverse=True)[1]
        in_rows = self.heights - (np.bincount(rows, self.heights) / np.bincount(rows))[rows]
        # Older Sentinel-1 products have one height a row, and their columns are laid out anew for each.
        if len(rows) < FEWEST or (2 * rows.max() < len(rows) and in_rows.std() < self.heights.std() / 10):
            return None
        metres = (self.xy - self.xy.mean(axis=0)) @ np.linalg.inv(self.own.matrix[:, :2]).T @ self._to_metres.T
        x, y = (metres / np.abs(metres).max()).T
        cubic = np.column_stack([x**i * y**j for i in range(4) for j in range(4 - i)])
        offsets_m = (self.pixels - np.divide(self.size, 2)) @ self._to_metres.T
        values = np.column_stack([offsets_m, self.heights, self.heights[:, None] * offsets_m])
        try:
            rough = ThinPlate(metres, values - cubic @ np.linalg.lstsq(cubic, values)[0]).weights[:-3]
        except np.linalg.LinAlgError:  # two points at one place
            return None
        terms, misses, rank, _ = np.linalg.lstsq(rough[:, 2:], rough[:, :2])
        size, miss = np.linalg.norm(terms[0]), np.sqrt(misses.sum() / (len(x) - len(cubic.T)))
        if rank < 3 or not miss < WELL_TOLD * size * np.linalg.norm(rough[:, 2]):
            return None
        look = Look(terms[0], 0.0, float(terms[0] @ terms[1:] @ terms[0] / size**3))
        return look if look.is_possible else None

    def sensor(self, look: Look) -> Sensor:
        """With each point moved to where it would be at their mean height. The look's height counts from their own."""
        assert look.height_m is not None
        sensor = replace(look, height_m=float(self.heights.mean())).sensor(self.own, self.size, self._to_metres)
        levels = sensor.to_level(self.pixels, self.heights + look.height_m)
        return replace(sensor, level=Georeferencing.from_gcps(levels, self.xy, self.own.crs, self.size))

    @cached_property
    def _to_metres(self) -> Array:
        return self.own.jacobian_m(np.divide(self.size, 2))
