"""One layer of a map as seen through a box of a scene's pixels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from pyproj import CRS

from sar2map.pipeline.nodes import mesh
from sar2map.pipeline.read.crs import Operation, full_turn, unwrap
from sar2map.pipeline.read.georeferencing import Box, Georeferencing
from sar2map.pipeline.read.layers import Source
from sar2map.pipeline.read.linework import clip
from sar2map.pipeline.read.paths import Bounds, Paths, touching
from sar2map.solvers.compute import Array
from sar2map.solvers.segments import lengths, subdivide

LATTICE = 9  # points each way at which a box is projected
BULGE = 0.02  # between those points the box may reach this much farther, as a share of its size
SAME_PX = 1e-6  # ends that are this close differ only by rounding
MOST_SPREAD = 100_000  # points that stand for one read's lines in a rough count


def lattice(box: Box) -> Array:
    return mesh(*np.linspace(box[:2], box[2:], LATTICE).T).reshape(-1, 2)


class Viewport:
    def __init__(self, source: Source, crs: CRS, operation: Operation, georeferencing: Georeferencing, box: Box):
        self._source, self._operation, self._georeferencing, self._box = source, operation, georeferencing, box
        self._turn = full_turn(crs)
        xy = operation.backward(georeferencing.to_map(lattice(box)))
        regions = _regions(xy[np.isfinite(xy).all(axis=1)], self._turn)
        self.regions = [region for region in regions if touching(np.array(source.bounds), region)]
        self._px_per_unit = self._scales(xy) if self.regions else np.ones(2)

    def _scaled_to_pixels(self, scaled: Array) -> Array:
        return self._georeferencing.to_pixels(self._operation.forward(scaled @ np.diag(1 / self._px_per_unit)))

    def edges(self, longest_px: float, tolerance_px: float) -> Iterator[tuple[Paths, Array, Array]]:
        """For each read: its paths, their edges in pixels in pieces of about this length, and each piece's path."""
        for region in self.regions:
            paths = self._source.paths_to(region, tolerance_px / self._px_per_unit)
            edges, owners = self._clipped(paths, region)
            pieces, parents = subdivide(edges, longest_px)
            ends = pieces.view(complex).ravel()
            is_new = np.abs(np.diff(ends, prepend=np.inf)) > SAME_PX  # a vertex that two pieces share is projected once
            pixels = self._scaled_to_pixels(ends[is_new, None].view(float)).take(np.cumsum(is_new) - 1, axis=0)
            yield paths, pixels.reshape(-1, 2, 2), owners[parents]

    def spread(self, step_px: float) -> Iterator[tuple[Array, float]]:
        """For each read: pixels at even steps along its lines, and the length of a step."""
        for region in (strip for whole in self.regions for strip in self._source.strips(whole)):
            edges, _ = self._clipped(self._source.paths(region), region)
            if (sizes := lengths(edges)).any():
                ends = np.cumsum(sizes)
                step = max(min(step_px, ends[-1] / 64), ends[-1] / MOST_SPREAD)
                marks = np.arange(step / 2, ends[-1], step)
                on = np.searchsorted(ends, marks)
                back = ((ends[on] - marks) / sizes[on])[:, None]
                yield self._scaled_to_pixels(edges[on, 1] + back * (edges[on, 0] - edges[on, 1])), step

    def features(self) -> Any:
        import geopandas
        import pandas

        frames = [self._source.frame(region) for region in self.regions]
        if not frames:
            return geopandas.GeoDataFrame(geometry=[], crs=self._georeferencing.crs)
        frame = pandas.concat(frames)
        frame = frame[~frame.index.duplicated()].sort_index()
        moved = shapely.transform(np.asarray(frame.geometry.array), self._to_scene_crs)
        frame = frame.set_geometry(geopandas.array.from_shapely(moved, crs=self._georeferencing.crs))
        rim = shapely.segmentize(shapely.box(*self._box), (self._box[2] - self._box[0]) / 32)
        footprint = shapely.transform(rim, self._georeferencing.to_map)
        shapely.prepare(footprint)
        with np.errstate(invalid="ignore"):
            return frame[shapely.intersects(footprint, moved)]

    def _to_scene_crs(self, xy: Array) -> Array:
        """With longitudes on the scene's side of the antimeridian."""
        xs, ys = self._operation.forward(xy).T
        scene = self._georeferencing
        return np.column_stack([unwrap(xs, scene.matrix[0, 2], full_turn(scene.crs)), ys])

    def _clipped(self, paths: Paths, region: Bounds) -> tuple[Array, Array]:
        """In the layer's coordinates, scaled so that a unit is about a pixel."""
        edges, owners = paths.edges(region)
        if self._turn and max(-region[0], region[2]) >= self._turn / 2:
            edges, owners = _across_antimeridian(edges, owners, (region[0] + region[2]) / 2, self._turn)
        edges, kept = clip(edges, region)
        return (edges.reshape(-1, 2) @ np.diag(self._px_per_unit)).reshape(-1, 2, 2), owners[kept]

    def _scales(self, xy: Array) -> Array:
        """Pixels to a unit of the layer's x and of its y, as is usual within the box."""
        xy = xy[np.isfinite(xy).all(axis=1)]
        step = -1e-7 * self._turn * np.sign(xy[0, 1] or 1) if self._turn else 1.0  # away from the nearer pole
        moved = self._operation.forward((xy + step * np.eye(3, 2, -1)[:, None]).reshape(-1, 2))
        here, *others = self._georeferencing.to_pixels(moved).reshape(3, -1, 2)
        scales = np.linalg.norm(others - here, axis=2) / abs(step)
        return np.median(np.nan_to_num(scales, posinf=0), axis=1).clip(1e-12)


def _regions(xy: Array, turn: float) -> list[Bounds]:
    """Bounds around some points. In degrees they repeat every turn, and around a pole they take in all longitudes."""
    if not len(xy):
        return []
    xy = np.column_stack([unwrap(xy[:, 0], xy[len(xy) // 2, 0], turn), xy[:, 1]])
    margin = BULGE * np.ptp(xy, axis=0)
    (left, bottom), (right, top) = (xy.min(axis=0) - margin).tolist(), (xy.max(axis=0) + margin).tolist()
    if not turn:
        return [(left, bottom, right, top)]
    if right - left > turn / 2:
        return [(-turn, bottom, turn, turn / 4) if top > -bottom else (-turn, -turn / 4, turn, top)]
    return [(left + shift, bottom, right + shift, top) for shift in (0, -turn, turn)]


def _across_antimeridian(edges: Array, owners: Array, near: float, turn: float) -> tuple[Array, Array]:
    """Drop the seam along which polygons were cut there, and take the short way where they were not cut."""
    xs = edges[..., 0]
    seam = (np.abs(np.abs(xs) - turn / 2) < 1e-9).all(axis=1)
    around = np.abs(np.abs(xs[:, 1] - xs[:, 0]) - 0.95 * turn) < 0.05 * turn - 1e-9  # all but a whole turn
    edges[around, :, 0] = unwrap(xs[around], near, turn)
    return edges[~seam], owners[~seam]
