"""The best geometry that a scene's file has."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from rasterio.transform import RPCTransformer

from sar2map.pipeline.read.crs import to_degrees
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.read.viewport import lattice
from sar2map.pipeline.terrain.control import Control
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.heights import Heights
from sar2map.pipeline.terrain.look import Look
from sar2map.pipeline.terrain.sensor import Conversions, Sensor
from sar2map.pipeline.terrain.sentinel1 import find_annotation
from sar2map.pipeline.terrain.vendors import stated_look
from sar2map.solvers.compute import Array

Model = Callable[[Array, Array], Array]  # from longitudes and latitudes, and heights above the ellipsoid, to pixels

STALE_PX = 10.0  # RPCs that miss the file's other georeferencing by more were made for other pixels
MARGIN = 0.05, 700.0  # an exact model is followed this far beyond the scene: a share of it, plus the usual search
LEAST_RANGE_M = 200.0  # of the heights that it is followed over


@dataclass(frozen=True, eq=False)
class Geometry:
    """It has an exact `model`, or a `look`, or neither."""

    own: Georeferencing
    size: tuple[int, int]
    control: Control | None
    source: str | None = None  # of the model or the look, in words
    model: Model | None = None
    bands: Conversions | None = None
    look: Look | None = None
    is_certain: bool = False  # else the scene has the last word on the look
    is_corrected: bool = False  # by the product's own account
    has_rpcs: bool = False  # that fit its pixels

    @classmethod
    def of(cls, scene: Scene, given: tuple[float, float] | None) -> Geometry:
        """`given` are the user's look azimuth and incidence, which yield only to a geometry that is certain."""
        assert scene.georeferencing
        with scene.raster.borrow() as dataset:
            own, size = scene.georeferencing, (scene.width, scene.height)
            bare = cls(own, size, Control.of(dataset, own))
            if not own.affine and (annotation := find_annotation(dataset, scene.path)):
                source = "range-Doppler from the Sentinel-1 annotation"
                return replace(bare, source=source, model=annotation.smooth, bands=annotation.bands, is_certain=True)
            rpcs, stated = dataset.rpcs, stated_look(dataset, scene.path)
            surface_m = bare._surface_of(rpcs) if rpcs else None
        bare = replace(bare, has_rpcs=surface_m is not None)
        if surface_m is not None and not own.affine:
            return replace(bare, source="RPCs", model=rpc_model(rpcs), is_certain=True)
        if bare.control and (look := bare.control.look()):
            return replace(bare, source="GCPs with their heights", look=look, is_certain=True)
        if given:
            height_m = stated[1].height_m if stated and stated[1] else None
            source, look = "the look that was given", Look.from_angles(*given, height_m)
        elif surface_m is not None:
            source, look = "the look of the RPCs", bare._look_of(rpcs, surface_m)
        elif stated:
            source, look = f"{stated[0]}'s metadata", stated[1]
        else:
            return bare
        look = replace(look, height_m=0.0) if look and bare.control else look
        return replace(bare, source=source, look=look, is_corrected=look is None)

    @cached_property
    def to_metres(self) -> Array:
        return self.own.jacobian_m(np.divide(self.size, 2))

    @property
    def pixel_m(self) -> float:
        """Its shorter side."""
        return float(np.linalg.svd(self.to_metres, compute_uv=False).min())

    def terrain(self, look: Look, heights: Heights) -> Terrain:
        """Whose level pixels are the scene's own."""
        return Terrain.of(look.sensor(self.own, self.size, self.to_metres), heights)

    def sensor(self, range_m: tuple[float, float], look: Look | None = None) -> Sensor:
        """By a look, or else by a geometry that is certain, for this range of heights."""
        if look := look or self.look:
            return self.control.sensor(look) if self.control else look.sensor(self.own, self.size, self.to_metres)
        model = self.model
        assert model
        level, whole = Georeferencing(self.own.crs, self.own.matrix), lattice((0, 0, *self.size))
        range_m = range_m[0], max(range_m[1], range_m[0] + LEAST_RANGE_M)

        def project(xy: Array, heights: Array) -> Array:
            return model(to_degrees(level.crs, xy), heights)

        levels = level.to_pixels(self.own.to_map(whole))
        moves = [whole - project(level.to_map(levels), np.full(len(whole), height_m)) for height_m in range_m]
        reached, margin_px = np.vstack([levels + move for move in moves]), MARGIN[0] * max(self.size) + MARGIN[1]
        margin_px = min(margin_px, max(self.size))
        box = np.append(reached.min(axis=0) - margin_px, reached.max(axis=0) + margin_px)
        return replace(Sensor.fitted(project, level, box, range_m), bands=self.bands)

    def _surface_of(self, rpcs: Any) -> float | None:
        """The height at which RPCs agree with the scene's own georeferencing, or None if there is no such height."""
        pixels = self.control.pixels if self.control else lattice((0, 0, *self.size))
        degrees, model = to_degrees(self.own.crs, self.own.to_map(pixels)), rpc_model(rpcs)
        heights = self.control.heights if self.control else np.full(len(pixels), float(rpcs.height_off))
        for _ in range(3):
            here = model(degrees, heights)
            leans = model(degrees, heights + 1) - here
            heights = heights + ((pixels - here) * leans).sum() / max((leans * leans).sum(), 1e-12)
        misses_px = np.linalg.norm(model(degrees, heights) - pixels, axis=1)
        return float(heights.mean()) if np.median(misses_px) < STALE_PX and leans.any() else None

    def _look_of(self, rpcs: Any, height_m: float) -> Look:
        degrees = to_degrees(self.own.crs, self.own.to_map(np.tile(np.divide(self.size, 2), (2, 1))))
        step = np.diff(rpc_model(rpcs)(degrees, height_m + np.arange(2.0)), axis=0)[0]
        look = Look(self.to_metres @ step)
        return Look.from_angles(look.azimuth_deg, look.incidence_deg, height_m)


def rpc_model(rpcs: Any) -> Model:
    """GDAL allows for their counting from pixel centres."""

    def project(degrees: Array, heights: Array) -> Array:
        with RPCTransformer(rpcs) as transformer:
            return np.column_stack(transformer.rowcol(*degrees.T, zs=heights, op=lambda value: value)[::-1])

    return project
