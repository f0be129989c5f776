"""How much of each map feature the scene shows, and how far from where the map has it.

This goes by geometry and not by the matches' feature ids, since a border that two parcels share is matched once.
"""

import math
from functools import cached_property

import numpy as np
import shapely

from sar2map.pipeline.export.placement import Placement, bounding_box, lattice
from sar2map.pipeline.export.ties import Ties
from sar2map.pipeline.nodes import span
from sar2map.pipeline.read.layers import EVERYWHERE
from sar2map.pipeline.read.linework import clip
from sar2map.pipeline.read.paths import Paths, touching
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.terrain.sight import flag_step_px, flags_of
from sar2map.solvers.compute import Array
from sar2map.solvers.segments import directions, lengths, midpoints, near_pairs, normals, subdivide

COLUMNS = ("searched_share", "seen_share", "offset_m", "offset_east_m", "offset_north_m")
PIECE_PX = 2.0  # an outline is judged in pieces no longer than this
STRAIGHT_PX = 50.0  # a longer edge is cut before it is projected, since it may bend
SAME_LINE_PX = 1.0  # the matched map lines were simplified, by less than this at one look
COARSENESS = 1.5  # with more looks they were simplified more, but by less than this many median residuals
SAME_HEADING = math.radians(35)  # a piece at a steeper angle to a matched line only crosses it
VALID_LOOKS = 4  # gaps in the data are found to within this many pixels
WEAKEST_DIRECTION = 0.05  # with less of the seen length than this, a direction does not fix an offset


class Sightings:
    def __init__(self, registration: Registration, scene: Scene, ties: Ties) -> None:
        assert registration.georeferencing and registration.transform
        self._georeferencing, self._transform = registration.georeferencing, registration.transform
        self._scene, self._placement, self._ties = scene, Placement.of(registration), ties
        self._tie_bounds = np.vstack([ties.stretches.min(axis=1).T, ties.stretches.max(axis=1).T])
        self._windows = (registration.matches.windows if registration.matches else np.empty((0, 4))).astype(int)
        residuals_px = np.hypot(*self._ties.residuals_px.T) if len(self._ties.indices) else [0.0]
        self._radius_px = max(SAME_LINE_PX, COARSENESS * float(np.median(residuals_px)))

    def of(self, geometries: Array) -> dict[str, Array]:
        """`COLUMNS` for geometries in the scene's CRS. What was not searched is unknown (NaN), not unseen."""
        columns = {name: np.full(len(geometries), np.nan) for name in COLUMNS}
        columns["searched_share"][:] = 0
        near, windows = map(np.unique, self._searched_areas.query(geometries))
        edges, owners, is_hidden = self._edges(geometries[near])
        total = np.bincount(owners, lengths(edges), len(near))
        edges, owners = edges[~is_hidden], owners[~is_hidden]
        sums = np.zeros((8, len(near)))
        for window in windows:
            pieces, parents = self._searched_pieces(edges, window)
            for row, values in enumerate(self._measures(pieces) * lengths(pieces)):
                sums[row] += np.bincount(owners[parents], values, len(near))
        searched, seen, distance = sums[:3]
        with np.errstate(invalid="ignore"):
            east, north = np.where(seen > 0, self._ties.to_metres @ _shifts(sums[3:]), np.nan)
            found = np.nan_to_num(searched / total).clip(0, 1), seen / searched, distance / seen, east, north
        for name, values in zip(COLUMNS, found, strict=True):
            columns[name][near] = values.round(3)
        return columns

    @cached_property
    def _searched_areas(self) -> shapely.STRtree:
        return shapely.STRtree([shapely.Polygon(self._placement.outline(box, 8)) for box in self._windows.tolist()])

    @cached_property
    def _valid(self) -> list[Array]:
        """A pixel with no data was not searched, though its window was."""
        boxes = self._windows.tolist()
        return [np.pad(np.isfinite(self._scene.read(box, VALID_LOOKS)), (0, 1), "edge") for box in boxes]

    def _edges(self, geometries: Array) -> tuple[Array, Array, Array]:
        """In the uncorrected georeferencing's pixels; each one's geometry; and whether terrain kept it from view."""
        wkb = shapely.to_wkb(geometries, output_dimension=2, byte_order=1)
        paths = Paths.from_wkb(wkb, np.arange(len(geometries)))
        edges, on_path = paths.edges(EVERYWHERE)
        edges, finite = clip(edges, EVERYWHERE)
        pixel = np.linalg.norm(self._georeferencing.matrix[:, :2], axis=0).min()
        step_px = flag_step_px(terrain, PIECE_PX) if (terrain := self._placement.terrain) else STRAIGHT_PX
        edges, parents = subdivide(edges, step_px * pixel)
        pixels, is_hidden = self._georeferencing.to_pixels(edges), np.zeros(len(edges), bool)
        if terrain:
            near = clip(pixels, bounding_box(self._transform(lattice(self._placement.size, 9))))[1]
            is_hidden[near] = flags_of(terrain, terrain.sensor.level.to_pixels(midpoints(edges[near])), step_px) > 0
        return pixels, paths.ids[on_path[finite[parents]]], is_hidden

    def _searched_pieces(self, edges: Array, window: int) -> tuple[Array, Array]:
        """Those in this window and in no earlier one, with the index of each piece's edge."""
        box = self._windows[window]
        reach = bounding_box(self._transform(lattice(box[2:] - box[:2], 9) + box[:2]), PIECE_PX)
        clipped, kept = clip(edges, reach)
        pieces, parents = subdivide(clipped, PIECE_PX)
        pixels = self._transform.inverse(midpoints(pieces), tolerance_px=0.1)
        mine = _within(pixels, box)
        for earlier in self._windows[:window]:
            if (earlier[:2] < box[2:]).all() and (earlier[2:] > box[:2]).all():
                mine &= ~_within(pixels, earlier)
        cols, rows = ((pixels[mine] - box[:2]) // VALID_LOOKS).astype(int).T
        mine[mine] = self._valid[window][rows, cols]
        return pieces[mine], kept[parents[mine]]

    def _measures(self, pieces: Array) -> Array:
        """By piece: 1; whether it was seen; its offset in metres; and the terms of the normal equations of a shift."""
        middles = midpoints(pieces)
        around = np.flatnonzero(touching(self._tie_bounds, span(middles, self._radius_px + PIECE_PX) or (0, 0, 0, 0)))
        stretches = self._ties.stretches[around]
        piece, tie = near_pairs(pieces, stretches, self._radius_px, (0, SAME_HEADING)).T
        gap, across = middles[piece] - stretches[tie, 0], normals(stretches)[tie]
        along, aside = (gap * directions(stretches)[tie]).sum(axis=1), np.abs((gap * across).sum(axis=1))
        beside = np.flatnonzero((along >= 0) & (along <= lengths(stretches)[tie]) & (aside <= self._radius_px))
        beside = beside[np.lexsort((tie[beside], aside[beside]))]
        nearest = beside[np.unique(piece[beside], return_index=True)[1]]
        piece, line = piece[nearest], self._ties.lines[around[tie[nearest]]]
        x, y = across[nearest].T
        offset = ((line[:, 0] - middles[piece]) * normals(line)).sum(axis=1)
        offset *= np.sign((normals(line) * across[nearest]).sum(axis=1))
        metres = np.abs(offset) * np.hypot(*self._ties.to_metres @ [x, y])
        measures = np.zeros((8, len(pieces)))
        measures[0] = 1
        measures[1:, piece] = np.ones(len(piece)), metres, x * x, x * y, y * y, offset * x, offset * y
        return measures


def _within(pixels: Array, box: Array) -> Array:
    cols, rows = pixels.T
    return (cols >= box[0]) & (cols < box[2]) & (rows >= box[1]) & (rows < box[3])


def _shifts(terms: Array) -> Array:
    """`(2, n)` by least squares. A straight feature fixes only the shift across it, and gets none along it."""
    xx, xy, yy, dx, dy = terms
    inverses = np.linalg.pinv(np.array([[xx, xy], [xy, yy]]).T, WEAKEST_DIRECTION, hermitian=True)
    return np.einsum("nij,jn->in", inverses, np.array([dx, dy]))
