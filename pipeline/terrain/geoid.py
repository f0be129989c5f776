"""How far the geoid lies above the WGS 84 ellipsoid. EGM96 comes with the package, so nothing is fetched."""

from functools import cache
from importlib.resources import as_file, files

import numpy as np
import tifffile
from scipy import ndimage

from sar2map.solvers.compute import Array

NODES_PER_DEGREE = 4  # from 180 degrees west and the north pole, in decimetres


def undulation_m(degrees: Array) -> Array:
    """At longitudes and latitudes `(n, 2)`.

    >>> undulation_m(np.array([[0.0, 0.0], [78.75, 4.75]])).round()
    array([  17., -107.])
    """
    lons, lats = np.nan_to_num(degrees, posinf=0, neginf=0).T
    places = np.array([90 - lats, (lons + 180) % 360]) * NODES_PER_DEGREE
    return ndimage.map_coordinates(_decimetres(), places, float, order=1, mode="grid-wrap") / 10


@cache
def _decimetres() -> Array:
    with as_file(files(__package__) / "egm96.tif") as path:
        return tifffile.imread(path)
