"""Where the pixels of a raster truly lie, and the simple forms that can say so."""

import hashlib
import json
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from affine import Affine
from pyproj import CRS

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.nodes import Mapping, mesh
from sar2map.pipeline.read.crs import Operation, full_turn, operation, unwrap
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array

EXPORT_TOLERANCE_PX = 0.05  # half of the 0.1 px within which every output agrees with `pixel_to_map`
PROBES = 65  # points a side at which a form is checked: several to each bend of a warp or a GCP grid


@dataclass(frozen=True)
class Placement:
    """`to_map` takes pixels to coordinates in `crs`, and `to_pixels` takes them back."""

    size: tuple[int, int]  # width, height
    crs: CRS
    to_map: Mapping
    to_pixels: Mapping
    georeferencing: Georeferencing  # the one that was corrected
    from_uncorrected: Mapping  # from its pixels to the raster's; NaN for the ground that a mosaic skips at a seam
    transform: Transform

    @classmethod
    def of(cls, registration: Registration) -> Placement:
        georeferencing, transform = registration.georeferencing, registration.transform
        assert georeferencing and transform

        def from_uncorrected(uncorrected: Array) -> Array:
            pixels, is_shown = transform.nearest_inverse(uncorrected)
            return np.where(is_shown[..., None], pixels, np.nan)

        return cls(
            registration.size,
            georeferencing.crs,
            lambda pixels: georeferencing.to_map(transform(pixels)),
            lambda xy: transform.inverse(georeferencing.to_pixels(xy)),
            georeferencing,
            from_uncorrected,
            transform,
        )

    @property
    def warped(self) -> bool:
        """Whether the correction is non-rigid."""
        return bool(self.terrain) or not self.transform.is_affine

    @cached_property
    def fingerprint(self) -> str:
        """Of the correction, so that a raster which has had it can be recognised."""
        correction = [self.transform.to_json(), self.terrain.to_json()] if self.terrain else self.transform.to_json()
        return hashlib.sha256(json.dumps(correction).encode()).hexdigest()[:16]

    @property
    def terrain(self) -> Terrain | None:
        return self.georeferencing if isinstance(self.georeferencing, Terrain) else None

    def to_shown(self, xy: Array) -> Array:
        """As `to_pixels`, but NaN for the ground that a mosaic skips at a seam."""
        return self.from_uncorrected(self.georeferencing.to_pixels(xy))

    def from_crs(self, crs: CRS) -> Operation:
        """The way from `crs` to this placement's that PROJ prefers here."""
        return operation(crs, self.crs, self.to_map(np.array([self.size]) / 2)[0])

    def outline(self, box: Box | None = None, steps: int = 64) -> Array:
        """A closed ring round the raster, or round a box of its pixels, in `crs`."""
        left, top, right, bottom = box or (0, 0, *self.size)
        at, corners = np.linspace(0, 4, 4 * steps + 1), np.arange(5)
        cols, rows = [left, right, right, left, left], [top, top, bottom, bottom, top]
        return self.to_map(np.column_stack([np.interp(at, corners, cols), np.interp(at, corners, rows)]))

    def footprint(self) -> shapely.Polygon:
        """An outline that runs through layover may cross itself: this is the largest part of it."""
        whole = shapely.Polygon(self.outline())
        parts = [whole] if whole.is_valid else shapely.get_parts(shapely.make_valid(whole, method="structure"))
        return max(parts, key=shapely.area)

    def affine(self) -> Affine | None:
        """The geotransform that places every pixel, if there is one."""
        if self.terrain:
            return None
        pixels = lattice(self.size, PROBES)
        xy, centre = self.to_map(pixels), pixels.mean(axis=0)
        linear = np.linalg.lstsq(pixels - centre, xy - xy.mean(axis=0))[0].T
        # GIS treats a grid as rotated unless these terms are exactly zero, so rounding noise must go.
        linear[np.abs(linear) < 1e-9 * np.abs(linear).max()] = 0
        shift = xy.mean(axis=0) - linear @ centre
        error_px = np.hypot(*np.linalg.solve(linear, (xy - shift).T) - pixels.T).max()
        return Affine(*np.column_stack([linear, shift]).ravel().tolist()) if error_px <= EXPORT_TOLERANCE_PX else None


def lattice(size: tuple[int, int], side: int) -> Array:
    """`side` by `side` evenly spaced pixels, from corner to corner."""
    return mesh(np.linspace(0, size[0], side), np.linspace(0, size[1], side)).reshape(-1, 2)


def tiles(size: tuple[int, ...], side: int) -> list[Box]:
    width, height = size
    return [
        (left, top, min(left + side, width), min(top + side, height))
        for top in range(0, height, side)
        for left in range(0, width, side)
    ]


def bounding_box(points: Array, margin: float = 0) -> Box:
    (left, top), (right, bottom) = points.min(axis=0) - margin, points.max(axis=0) + margin
    return math.floor(left), math.floor(top), math.ceil(right), math.ceil(bottom)


def affine_mapping(affine: Affine) -> Mapping:
    matrix = np.reshape(tuple(affine)[:6], (2, 3))
    return lambda points: points @ matrix[:, :2].T + matrix[:, 2]


def near_longitude(xy: Array, crs: CRS, longitude: float) -> Array:
    """In a geographic CRS, the same points within half a turn of `longitude`, so that the antimeridian is no seam."""
    return np.column_stack([unwrap(xy[:, 0], longitude, full_turn(crs)), xy[:, 1]])
