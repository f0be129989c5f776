"""Coordinate systems: PROJ's operations, each looked up once, and metric systems that suit a place."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from sar2map.pipeline.errors import InputError
from sar2map.solvers.compute import Array

POLAR_DEGREES = 80.0  # beyond this latitude UTM ends, and longitude is no smooth coordinate across a scene
AXES_M = (6_378_137.0, 6_356_752.3)  # of WGS 84's ellipsoid, and of GRS 80's


@lru_cache(maxsize=64)
def crs_of(text: str) -> CRS:
    """The horizontal part of a CRS: heights play no part in registration."""
    crs = CRS.from_user_input(text)
    return crs.to_2d() if len(crs.axis_info) > 2 else crs


def is_on_earth(crs: CRS) -> bool:
    return crs.is_geographic or crs.is_projected


def stated_crs(stated: object) -> CRS | None:
    """None if it is missing or not of the Earth. Raises `CRSError` if it is no CRS."""
    crs = None if stated is None else crs_of(stated if isinstance(stated, str) else CRS(stated).srs)
    return crs if crs and is_on_earth(crs) and not crs.name.startswith("Undefined") else None  # a GeoPackage's none


def check_datum(crs: CRS, way: Operation, layer: object) -> None:
    """Where PROJ knows no datum shift it makes none. Only datums on today's ellipsoid agree to within metres."""
    shape = crs.ellipsoid
    if (
        "ballpark" in way.name.lower()
        and shape
        and math.dist((shape.semi_major_metre, shape.semi_minor_metre), AXES_M) > 1
    ):
        raise InputError(
            f"PROJ knows no shift from the datum of {layer} ({crs.datum and crs.datum.name}, on {shape.name}) to the "
            "scene's, so it may lie hundreds of metres off: give --map-crs an EPSG code, or a string with +towgs84."
        )


def full_turn(crs: CRS) -> float:
    """The period of x: 360 for degrees, and 0 for a projected CRS."""
    return round(2 * np.pi / crs.axis_info[0].unit_conversion_factor, 9) if crs.is_geographic else 0.0


def unwrap(xs: Array, near: float, turn: float) -> Array:
    """Longitudes moved by whole turns to lie within half a turn of `near`."""
    return xs - turn * np.round((xs - near) / turn) if turn else xs


def to_degrees(crs: CRS, xy: Array) -> Array:
    """WGS 84 longitudes and latitudes."""
    return np.column_stack(_transformer(crs.srs, "EPSG:4326").transform(xy[:, 0], xy[:, 1]))


def middle(degrees: Array) -> Array:
    """The longitude and latitude amid some others, also across the antimeridian or a pole."""
    lon, lat = np.radians(degrees.T)
    space = np.array([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
    x, y, z = space.min(axis=1) + space.max(axis=1)
    return np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))])


def metric_crs(lon: float, lat: float) -> CRS:
    """The UTM zone of a place, or the polar stereographic system near a pole.

    >>> metric_crs(4.5, 52.0).to_epsg(), metric_crs(0.0, -85.0).to_epsg()
    (32631, 5042)
    """
    if abs(lat) > POLAR_DEGREES:
        return crs_of("EPSG:5041" if lat > 0 else "EPSG:5042")
    return crs_of(f"EPSG:{(32601 if lat >= 0 else 32701) + int((lon + 180) % 360 // 6)}")


@dataclass(frozen=True)
class Operation:
    """One way from a CRS to another. Holding to one keeps a scene free of steps where PROJ would change datum shift."""

    name: str
    accuracy_m: float | None  # as PROJ states it; None if unknown
    transformer: Transformer | None = None  # None if there is nothing to do

    def forward(self, xy: Array) -> Array:
        return self._apply(xy, "FORWARD")

    def backward(self, xy: Array) -> Array:
        return self._apply(xy, "INVERSE")

    def _apply(self, xy: Array, direction: str) -> Array:
        if self.transformer is None:
            return xy
        return np.column_stack(self.transformer.transform(xy[:, 0], xy[:, 1], direction=direction))


def operation(source: CRS, target: CRS, near: Array) -> Operation:
    """The operation that PROJ prefers at the point `near`, which is given in the target CRS."""
    if source.equals(target, ignore_axis_order=True):
        return Operation("none: the same CRS", 0.0)
    chosen = candidates = _transformer(source.srs, target.srs)
    if not candidates.to_json():  # PROJ has several, and picks one for each point
        candidates.transform(near[0], near[1], direction="INVERSE")
        try:
            chosen = candidates.get_last_used_operation()
        except ProjError:  # the point is beyond them all
            return Operation("unknown", None, candidates)
    name = " + ".join(step for step in chosen.description.split(" + ") if "axis order" not in step)
    return Operation(name, chosen.accuracy if chosen.accuracy >= 0 else None, _pipeline(chosen.definition))


@lru_cache(maxsize=64)
def _transformer(source: str, target: str) -> Transformer:
    try:
        return Transformer.from_crs(source, target, always_xy=True)
    except ProjError as error:
        raise InputError(
            f"PROJ knows no way from {CRS(source).name} to {CRS(target).name}: check that the scene and the map are of "
            "the Earth, and correct the scene's CRS or give --map-crs."
        ) from error


@lru_cache(maxsize=64)
def _pipeline(definition: str) -> Transformer:
    """pyproj rebuilds a transformer in every thread, which for a pipeline needs no search of its database."""
    return Transformer.from_pipeline(definition)
