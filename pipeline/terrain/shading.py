"""How the relief alone would shade a scene, with the slopes that face the radar bright; and the lines in that."""

import math

import numpy as np
from scipy import ndimage

from sar2map.pipeline.boxes import Box
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.heights import sample
from sar2map.pipeline.terrain.sight import NO_HEIGHT, SHADOW, Swath
from sar2map.pipeline.tracing import trace_segments
from sar2map.solvers.compute import Array, kernel

SAMPLES = 2  # of the ground, each way, to a pixel of the picture
ROUNDING_POSTS = 0.4  # smoothing by this much takes the creases out of a bilinear surface
DARKEST = 0.15  # noise and volume scattering keep even a shadow at this share of flat ground's power
SIGMA_PX = 1.3  # the scale at which lines are traced, about that of the scene's own
LEAST_CONTRAST = 0.5  # in log power, about 2 dB: a fainter line is lost among the fields and forests
LEAST_MASS = 4.0  # of a line's contrast over that, summed along it


def shading(terrain: Terrain, box: Box, looks: int, is_corrected: bool = False) -> Array:
    """Log power over that of flat ground, in a box of pixels; NaN where the DEM has no height.

    A scene that `is_corrected` has the same brightness, moved back to the level pixels.
    """
    shown = box
    if is_corrected:
        corners = np.reshape(box, (2, 2)).astype(float)
        reach = np.vstack([terrain.sensor.project(corners, height_m) for height_m in terrain.heights.range_m])
        shown = (*map(math.floor, reach.min(axis=0)), *map(math.ceil, reach.max(axis=0)))
    swath = Swath.over(terrain, terrain.levels_under(shown), looks / SAMPLES, with_layover=False)
    heights = ndimage.gaussian_filter(swath.heights, ROUNDING_POSTS * terrain.heights.post_m / swath.cell_m)
    facing = 1 + np.gradient(heights, axis=1) / (swath.lean * swath.cell_m**2)  # the area that the beam meets
    power = np.where(swath.flags & SHADOW, 0.0, facing.clip(0)) / SAMPLES**2
    power[swath.flags & NO_HEIGHT > 0] = np.nan
    pixels = (terrain.draped(swath.to_levels, swath.box, heights) - shown[:2]) / looks
    picture = splat(pixels, power, (shown[3] - shown[1]) // looks, (shown[2] - shown[0]) // looks)
    if is_corrected:
        whole = 0, 0, (box[2] - box[0]) // looks, (box[3] - box[1]) // looks
        picture = sample(picture, (terrain.draped(lambda at: at * looks + box[:2], whole) - shown[:2]) / looks)
    return np.log(picture + DARKEST)


def ridge_lines(picture: Array) -> tuple[Array, Array]:
    """Segments in the picture's pixels, and whether each is a bright slope's edge, not a narrow one's crest."""
    smooth = ndimage.gaussian_filter(picture, SIGMA_PX, truncate=3.0)
    dy, dx = np.gradient(smooth)
    (yy, xy), xx = np.gradient(dy), np.gradient(dx, axis=1)
    slope, unequal = np.hypot(dx, dy) + 1e-12, np.hypot(xx - yy, 2 * xy) + 1e-12
    # Each is scaled to the contrast of the step or the line that would cause it.
    edges = math.sqrt(2 * math.pi) * SIGMA_PX * np.array([dx * dx - dy * dy, 2 * dx * dy]) / slope
    crest = 4 * SIGMA_PX**2 * (np.minimum(unequal, (unequal - xx - yy) / 2) - slope / SIGMA_PX).clip(0)
    crests = crest * np.array([yy - xx, -2 * xy]) / unequal
    found = [
        trace_segments(np.nan_to_num(response).astype(np.float32), LEAST_CONTRAST, LEAST_MASS)[0]
        for response in (edges, crests)
    ]
    return np.concatenate(found), np.repeat([True, False], [len(each) for each in found])


@kernel
def splat(pixels: Array, amounts: Array, rows: int, columns: int) -> Array:
    """Share out each amount among the four pixels around its position. Both come as grids."""
    total = np.zeros((rows + 2, columns + 2))
    for j in range(amounts.shape[0]):
        for i in range(amounts.shape[1]):
            x, y = pixels[j, i, 0] + 0.5, pixels[j, i, 1] + 0.5
            if 0 <= x < columns + 1 and 0 <= y < rows + 1:
                left, top = int(x), int(y)
                u, lower = x - left, amounts[j, i] * (y - top)
                total[top, left] += (amounts[j, i] - lower) * (1 - u)
                total[top, left + 1] += (amounts[j, i] - lower) * u
                total[top + 1, left] += lower * (1 - u)
                total[top + 1, left + 1] += lower * u
    return total[1:-1, 1:-1].copy()
