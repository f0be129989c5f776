"""What relief adds to the error of a position: the DEM's own error, its gaps, foreshortening and layover."""

import numpy as np

from sar2map.pipeline.terrain.ground import Terrain
from sar2map.solvers.compute import Array

HEIGHT_ERROR_POSTS = 0.1  # the deviation of a DEM's heights is about this share of its spacing, from lidar to SRTM,
HEIGHT_ERROR_SHARE = 0.25  # but however coarse it is, no more than this share of its range of heights,
COARSE_ERROR_M = 10.0  # or than SRTM's error if that is more
LEAST_STRETCH = 0.1  # a slope that foreshortens more does not go on for long
NINE_IN_TEN = 1.645  # deviations, of an error along one direction


def ground_errors_m(terrain: Terrain, pixels: Array, flat_m: Array, with_layover: bool = True) -> Array:
    """The CE90 on the ground, from `flat_m`, which is that of the same pixels on flat ground of known height.

    A slope that faces the radar widens it. In layover it spans all the places that the pixel shows.
    """
    sensor, sighting = terrain.sensor, terrain.sighting(pixels)
    levels = sensor.to_level(pixels, sighting.height_m)
    cotangents = np.linalg.norm(sensor.lean(levels, sighting.height_m) @ sensor.to_metres.T, axis=1)
    most_m = max(HEIGHT_ERROR_SHARE * float(np.ptp(terrain.heights.range_m)), COARSE_ERROR_M)
    heights_m = np.hypot(
        min(HEIGHT_ERROR_POSTS * terrain.heights.post_m, most_m), terrain.heights.doubt_m(terrain.places(levels))
    )
    errors_m = np.hypot(flat_m, NINE_IN_TEN * heights_m * cotangents) / np.clip(sighting.stretch, LEAST_STRETCH, 1)
    apart_m = np.maximum(sighting.highest_m - sighting.height_m, sighting.height_m - sighting.lowest_m) * cotangents
    return np.hypot(errors_m, apart_m * with_layover)
