"""Farmland as the radar sees it and as the map has it. The two differ, as they do in life."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from sar2map.data.distortion import Array, unit_vectors
from sar2map.data.parcels import Borders, blocks, divide

CROPS_DB = (-5.0, -3.0, -1.5, 0.0, 1.0, 2.5, 4.0)  # few, so that some neighbours have no visible border
FIELD_SPREAD_DB = 0.5  # between fields of one crop
LAKE_SHARE = 0.06  # of blocks
ROAD_SHARE = 0.35  # of lattice lines
HEDGE_SHARE = 0.2  # of the other borders
ROAD_PX, TRACK_PX, HEDGE_PX = 3.0, 2.0, 1.6  # widths
HEDGE_POWER, BUILDING_POWER = 3.5, 15.0  # relative to an average field
SHORE_POINTS = 28


@dataclass(frozen=True, eq=False)
class Paint:
    """Quadrilaterals `(n, 4, 2)` of positive signed area, and the value that each adds to the pixels under it."""

    quads: Array
    values: Array

    @classmethod
    def of(cls, *parts: tuple[Array, float]) -> Paint:
        values = [np.full(len(quads), value) for quads, value in parts]
        return cls(np.concatenate([quads for quads, _ in parts]), np.concatenate(values))

    @cached_property
    def _bounds(self) -> Array:
        return np.concatenate([self.quads.min(1).T, self.quads.max(1).T]).astype(np.float32, order="C")

    def within(self, box: Array) -> Paint:
        (left, top), (right, bottom) = box.tolist()
        lefts, tops, rights, bottoms = self._bounds
        near = np.flatnonzero((lefts < right) & (tops < bottom) & (rights > left) & (bottoms > top))
        return Paint(self.quads[near], self.values[near])


@dataclass(frozen=True, eq=False)
class Landscape:
    fields: Paint  # backscatter, in power
    smooth: Paint  # water, roads and tracks: how much of the backscatter they take away
    bright: Paint  # hedges and buildings: the power that they add
    borders: Borders
    shores: Array  # (k, SHORE_POINTS, 2); lake i lies inside parcel i
    road_cuts: Array

    def features(self) -> tuple[Array, Array]:
        """The geometry and the kind of everything that a complete map shows."""
        borders = self.borders
        fields = shapely.polygons(shapely.linearrings(borders.points[borders.rings], indices=borders.parcels))
        lakes = shapely.polygons(self.shores)
        fields[: len(lakes)] = shapely.difference(fields[: len(lakes)], lakes)
        paved = np.isin(borders.cuts, self.road_cuts)
        numbers = np.unique(borders.cuts[paved], return_inverse=True)[1]
        roads = shapely.linestrings(borders.points[paved], indices=numbers) if paved.any() else fields[:0]
        kinds = np.repeat(["field", "water", "road"], [len(fields), len(lakes), len(roads)])
        return np.concatenate([fields, lakes, roads]), kinds


def make_landscape(rng: np.random.Generator, box: Array, parcel_px: float, clutter: float) -> Landscape:
    """Cover `box`. A share `clutter` of the parcels bear two crops; tracks and buildings come in proportion."""
    lattice, lattice_lines = blocks(rng, box, parcel_px)
    flooded = rng.random(len(lattice.corners)) < LAKE_SHARE
    shores = _shores(rng, lattice.quads[flooded])
    parcels = divide(rng, lattice, parcel_px, spared=flooded)
    borders = parcels.borders()
    edges, cuts = borders.edges()
    road_cuts = np.flatnonzero((rng.random(lattice_lines.max() + 1) < ROAD_SHARE)[lattice_lines])
    paved = np.isin(cuts, road_cuts)
    hedges = edges[~paved & (rng.random(len(edges)) < HEDGE_SHARE)]

    crops = parcels.split(rng, rng.random(len(parcels.corners)) < clutter).quads
    decibels = rng.choice(CROPS_DB, len(crops)) + rng.normal(0, FIELD_SPREAD_DB, len(crops))
    strays = round(clutter * np.prod(box[1] - box[0]) / parcel_px**2 / 3)
    tracks, rows = (_sticks(rng, box, strays, (0.4 * parcel_px, 1.5 * parcel_px)) for _ in range(2))
    buildings = _sticks(rng, box, strays, (2.0, 6.0))
    return Landscape(
        Paint(crops, 10 ** (decibels / 10)),
        Paint.of((_fans(shores), 1.0), (_ribbons(edges[paved], ROAD_PX), 0.9), (_ribbons(tracks, TRACK_PX), 0.7)),
        Paint.of(
            (_ribbons(np.concatenate([hedges, rows]), HEDGE_PX), HEDGE_POWER),
            (_ribbons(buildings, 2.5), BUILDING_POWER),
        ),
        borders,
        shores,
        road_cuts,
    )


def _shores(rng: np.random.Generator, quads: Array) -> Array:
    """A winding outline well inside each quadrilateral."""
    angles = np.linspace(0, 2 * np.pi, SHORE_POINTS, endpoint=False)
    phases = rng.uniform(0, 2 * np.pi, (3, len(quads), 1))
    radii = 0.3 + sum(0.05 * np.cos(lobes * angles + phase) for lobes, phase in zip((2, 3, 5), phases, strict=True))
    u, v = 0.5 + radii * np.cos(angles), 0.5 + radii * np.sin(angles)
    return np.stack([(1 - u) * (1 - v), u * (1 - v), u * v, (1 - u) * v], -1) @ quads


def _fans(rings: Array) -> Array:
    """Quadrilaterals whose signed areas add up to each ring."""
    centres = np.broadcast_to(rings.mean(1, keepdims=True), rings[:, ::2].shape)
    return np.stack([centres, rings[:, ::2], rings[:, 1::2], np.roll(rings[:, ::2], -1, 1)], 2).reshape(-1, 4, 2)


def _sticks(rng: np.random.Generator, box: Array, count: int, lengths_px: tuple[float, float]) -> Array:
    starts = rng.uniform(box[0], box[1], (count, 2))
    return np.stack([starts, starts + unit_vectors(rng, count) * rng.uniform(*lengths_px, (count, 1))], 1)


def _ribbons(lines: Array, width_px: float) -> Array:
    along = lines[:, 1] - lines[:, 0]
    across = along[:, ::-1] * [-1, 1] * width_px / 2 / np.linalg.norm(along, axis=1, keepdims=True)
    return lines[:, [0, 1, 1, 0]] + across[:, None] * np.array([-1, -1, 1, 1])[:, None]
