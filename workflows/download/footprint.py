"""The ground around a scene in longitude and latitude, and the cells of a grid that it touches."""

import math

import numpy as np
import shapely

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read.crs import to_degrees, unwrap
from sar2map.pipeline.read.georeferencing import ELLIPSOID
from sar2map.pipeline.read.paths import Bounds
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.read.viewport import lattice

WIDEST_DEGREES = 120.0  # of longitude: a footprint that spans more lies at a pole, or is of a continent


def footprint(scene: Scene, margin_m: float) -> shapely.Polygon:
    """Longitudes run on past 180 degrees where the scene does."""
    if not (georeferencing := scene.georeferencing):
        raise InputError(
            "The scene has no georeferencing, so there is no telling what to download: place it roughly first, "
            "for example with gdal_edit, or get a map of its region."
        )
    size = np.array([scene.width, scene.height])
    margin_px = margin_m / np.linalg.norm(georeferencing.jacobian_m(size / 2), axis=0)
    degrees = to_degrees(georeferencing.crs, georeferencing.to_map(lattice((*-margin_px, *size + margin_px))))
    if np.isfinite(degrees).all():
        degrees[:, 0] = unwrap(degrees[:, 0], degrees[len(degrees) // 2, 0], 360.0)
    if not (np.ptp(degrees[:, 0]) <= WIDEST_DEGREES and np.abs(degrees[:, 1]).max() < 90):
        raise InputError("The scene reaches a pole, or much of the way round the Earth: cut out a smaller part.")
    return shapely.multipoints(degrees).convex_hull


def area_km2(ground: shapely.Polygon) -> float:
    return abs(ELLIPSOID.geometry_area_perimeter(ground)[0]) / 1e6


def cells(ground: shapely.Polygon, per_degree: int) -> list[Bounds]:
    """The bounds of the ground in each cell that has some: west, south, east and north, from -180 to 180 degrees."""
    west, south, east, north = np.multiply(ground.bounds, per_degree)
    found = []
    for row in range(math.floor(south), math.ceil(north)):
        for column in range(math.floor(west), math.ceil(east)):
            part = ground & shapely.box(*np.divide((column, row, column + 1, row + 1), per_degree))
            if part.area:
                turns, (left, bottom, right, top) = 360 * ((column / per_degree + 180) // 360), part.bounds
                found.append((left - turns, bottom, right - turns, top))
    return found
