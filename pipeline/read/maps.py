"""Vector maps as straight lines in a scene's pixels, read by window."""

import logging
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from affine import Affine
from pyproj import CRS

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read import linework, osm
from sar2map.pipeline.read.catalogue import find_sources, layers_of, source_crs
from sar2map.pipeline.read.crs import Operation, check_datum, metric_crs, middle, operation, to_degrees
from sar2map.pipeline.read.georeferencing import Box, Georeferencing
from sar2map.pipeline.read.layers import EVERYWHERE, Layer, Source
from sar2map.pipeline.read.viewport import Viewport, lattice
from sar2map.solvers.compute import Array

log = logging.getLogger(__name__)

# These two go with the tolerance, so that an overview costs no more than it must.
SAME_LINE = 1 / 8  # lines this close are one; at more, choosing between them would shift the map
PIECE = 50  # a longer edge is cut before it is projected, since it may bend
FINEST_PX = 0.1  # a smaller tolerance counts as this for those two
MOST_SCANNED = 200_000  # the extent of a layer with more features is taken from its stated bounds
TRUE_SCALE = 0.005  # a map's own CRS serves as a metric one if it is this close to true scale


@dataclass(frozen=True, eq=False)
class MapLines:
    segments: Array  # (m, 2, 2) in pixels
    features: Array  # (m, 2) index into `Maps.layers`, and feature id; a shared border goes to the first feature read
    areal: Array  # (m,) whether it came from a polygon


def open_maps(
    maps: Any,
    layer: str | Sequence[str] | None = None,
    where: str | None = None,
    map_crs: Any = None,
    has_dem: bool = False,
    pixel_m: float = osm.USUAL_PIXEL_M,
) -> Maps:
    """Open a path, a GeoDataFrame or a list of them. `where` is an SQL condition; `map_crs` replaces the stated CRS.

    The list may be empty if the scene `has_dem`, which is a map too.
    """
    if has_dem and isinstance(maps, list | tuple) and not maps:
        return Maps([], [])
    sources = find_sources(maps, layer, where, pixel_m)
    log.info("Map: %s", ", ".join(source.name for source in sources))
    return Maps(sources, [source_crs(source, map_crs) for source in sources])


class Maps:
    """Boxes are (left, top, right, bottom) in the pixels of a georeferencing. Several threads may read at once."""

    def __init__(self, sources: list[Source], systems: list[CRS], again: bool = False) -> None:
        self.layers = [Layer(s.file, s.name, crs, s.where) for s, crs in zip(sources, systems, strict=True)]
        self.sources, self._again = sources, again  # maps that are opened again move no scene
        self._operations: dict[tuple[int, str], Operation] = {}
        self._latest: dict[int, Operation] = {}
        self._last: tuple[Any, Any] = None, None  # a request and its lines: rival poses often ask alike

    @property
    def detected(self) -> dict[str, Any]:
        """Each layer, with the operation that last took it to a scene's CRS and that operation's stated accuracy."""
        described = []
        for k, layer in enumerate(self.layers):
            entry: dict[str, Any] = {"file": layer.file, "layer": layer.layer, "crs": layer.crs.name}
            if layer.where:
                entry["where"] = layer.where
            if k in self._latest:
                entry |= {"operation": self._latest[k].name, "operation_accuracy_m": self._latest[k].accuracy_m}
            described.append(entry)
        return {"layers": described}

    def lines(self, georeferencing: Georeferencing, box: Box, tolerance_px: float = 0.4) -> MapLines:
        """The map within a box, with each shared border once, simplified to the tolerance."""
        request, (answered, lines) = (georeferencing, *box, tolerance_px, *self.sources), self._last
        if request != answered:
            self._last = request, (lines := self._lines(georeferencing, box, tolerance_px))
        return deepcopy(lines)

    def _lines(self, georeferencing: Georeferencing, box: Box, tolerance_px: float) -> MapLines:
        scale_px = max(tolerance_px, FINEST_PX)
        reads, count = [(np.empty((0, 2, 2)), np.empty(0, int), np.empty((0, 2), int), np.empty(0, bool))], 0
        for k, viewport in enumerate(self._viewports(georeferencing, box)):
            for found, edges, paths in viewport.edges(PIECE * scale_px, tolerance_px):
                reads.append((edges, paths + count, np.insert(found.ids[:, None], 0, k, axis=1), found.areal))
                count += len(found.ids)
        edges, paths, features, areal = map(np.concatenate, zip(*reads, strict=True))
        inside, clipped = linework.clip(edges, box)
        single, dissolved = linework.dissolve(inside, SAME_LINE * scale_px)
        owners = paths[clipped[dissolved]]
        segments, simplified = linework.simplify(single, owners, tolerance_px)
        return MapLines(segments, features[owners[simplified]], areal[owners[simplified]])

    def density(self, georeferencing: Georeferencing, box: Box, cell_px: float) -> Array:
        """Roughly the length of line, in pixels, in each cell (row, column) of a grid from the box's top-left corner.

        The last cells may overhang the box. A shared border counts twice.
        """
        columns, rows = (int(np.ceil((box[k + 2] - box[k]) / cell_px)) for k in range(2))
        total = np.zeros(rows * columns)
        for viewport in self._viewports(georeferencing, box):
            for points, length_px in viewport.spread(cell_px / 8):
                inside = ((points >= box[:2]) & (points < box[2:])).all(axis=1)
                column, row = ((points[inside] - box[:2]) // cell_px).astype(int).T
                total += length_px * np.bincount(row * columns + column, minlength=total.size)
        return total.reshape(rows, columns)

    def overlaps(self, georeferencing: Georeferencing, box: Box) -> bool:
        """Whether the bounds of any layer touch the box."""
        return any(viewport.regions for viewport in self._viewports(georeferencing, box))

    def features(self, georeferencing: Georeferencing, box: Box) -> list[Any]:
        """A GeoDataFrame for each layer: its whole features that touch the box, indexed by id, in the scene's CRS."""
        return [viewport.features() for viewport in self._viewports(georeferencing, box)]

    def grid(self, pixel_m: float) -> tuple[Georeferencing, tuple[int, int, int, int]]:
        """A north-up grid that is true to scale at the map, and the box of the whole map in its pixels."""
        outlines = [_outline(source) for source in self.sources]
        degrees = np.vstack([to_degrees(layer.crs, xy) for layer, xy in zip(self.layers, outlines, strict=True)])
        degrees = degrees[np.isfinite(degrees).all(axis=1)]
        if not len(degrees):
            raise InputError("The map's coordinates lie outside its CRS: set the true one with --map-crs.")
        crs = self.layers[0].crs
        if not _is_true_to_scale(crs, outlines[0].mean(axis=0)):
            crs = metric_crs(*middle(degrees))
        xy = operation(crs, CRS("EPSG:4326"), middle(degrees)).backward(degrees)
        xy = xy[np.isfinite(xy).all(axis=1)]
        low, high = np.floor(xy.min(axis=0) / pixel_m) - 1, np.ceil(xy.max(axis=0) / pixel_m) + 1
        affine = Affine(pixel_m, 0, low[0] * pixel_m, 0, -pixel_m, high[1] * pixel_m)
        return Georeferencing.from_affine(affine, crs), (0, 0, int(high[0] - low[0]), int(high[1] - low[1]))

    def to_json(self) -> dict[str, Any]:
        return {"layers": [vars(layer) | {"crs": layer.crs.to_wkt()} for layer in self.layers]}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Maps:
        """Reopen the same layers, in the same order."""
        sources, systems = [], []
        for layer in stored["layers"]:
            if layer["file"] is None:
                raise InputError("The map was a GeoDataFrame or an array, which no result stores: give the map again.")
            openers = dict(layers_of(layer["file"]))
            if layer["layer"] not in openers:
                raise InputError(f"{layer['file']} no longer has the layer {layer['layer']}: give the map again.")
            sources.append(openers[layer["layer"]](layer["where"]))
            systems.append(source_crs(sources[-1], layer["crs"]))
        return cls(sources, systems, again=True)

    def _viewports(self, georeferencing: Georeferencing, box: Box) -> list[Viewport]:
        """Each layer keeps to the operation chosen for the first box, so that all windows of a scene agree."""
        centre = georeferencing.to_map(np.reshape(box, (2, 2)).mean(axis=0))
        viewports = []
        for k, (layer, source) in enumerate(zip(self.layers, self.sources, strict=True)):
            key = k, georeferencing.crs.srs
            if key not in self._operations:  # of two threads, the first to finish chooses
                self._operations.setdefault(key, operation(layer.crs, georeferencing.crs, centre))
            self._latest[k] = self._operations[key]
            viewports.append(Viewport(source, layer.crs, self._operations[key], georeferencing, box))
            if viewports[-1].regions and not self._again:
                check_datum(layer.crs, self._operations[key], source)
        return viewports


def _outline(source: Source) -> Array:
    """Points that span a layer's lines."""
    if source.count > MOST_SCANNED and not source.where:
        return lattice(source.bounds)
    xy = source.paths(EVERYWHERE).xy
    xy = xy[np.isfinite(xy[:, 0] + xy[:, 1])]
    if not len(xy):
        return lattice(source.bounds)
    extremes = [find(xy @ way) for way in ((1, 0), (0, 1), (1, 1), (1, -1)) for find in (np.argmin, np.argmax)]
    return np.vstack([xy[extremes], xy[:: len(xy) // 2000 + 1]])


def _is_true_to_scale(crs: CRS, xy: Array) -> bool:
    if not crs.is_projected:
        return False
    jacobian = Georeferencing.from_affine(Affine.translation(*xy), crs).jacobian_m((0, 0))
    is_upright = np.isfinite(jacobian).all() and (np.diag(jacobian) > 0).all()
    return bool(is_upright and np.abs(np.linalg.svd(jacobian, compute_uv=False) - 1).max() < TRUE_SCALE)
