"""How much the image looks like an edge, a dark line or a bright line, across each piece of the map."""

import math

import numpy as np

from sar2map.pipeline.extract import View
from sar2map.pipeline.response import DEFINED, FLANK, LEVEL, saturate
from sar2map.solvers.compute import Array, helper, kernel
from sar2map.solvers.lanes import LANES, load, store

PROFILE_PX = 8  # a piece's profile reaches this far to each side
# The filters' responses find a ragged line. A faint one shows better if the image is averaged along it first, and its
# slope and curvature are taken then. These give the two ways about the same say.
SLOPE_GAIN, CURVE_GAIN = 2.0, 0.9
RIDGE_GAIN = 1.25  # a road's flanks respond about this much more than its ridge
GATHERED = 0.5  # of the flanks' response goes to the ridge, since the map may as well have drawn a flank
ROAD_PX = 4
STEP_PX = 2.5  # between the samples along a piece


def profiles_across(view: View, pieces: Array) -> tuple[Array, Array]:
    """The profiles `(n, 4, offsets)` at whole pixels, less their means, and whether each is whole.

    After the three kinds of line comes the slope with its sign: a coast is usually drawn with the water to one side.
    The offsets run against the normal: a peak found to one side asks the scene to move the other way. A profile that
    runs into missing data is blank, so that the rim of a mask is no line.
    """
    count = 2 * PROFILE_PX + 1
    profiles, whole = np.zeros((len(pieces), 4, count), np.float32), np.zeros(len(pieces), bool)
    scratch = np.empty((count + 2, LANES), np.float32), np.empty((3, count + 2), np.float32)
    _profiles(view.channels, pieces, *scratch, profiles, whole)
    _gather_roads(profiles, scratch[1])
    return profiles - (profiles.reshape(-1, count) @ np.full(count, 1 / count, np.float32)).reshape(-1, 4, 1), whole


@kernel
def _gather_roads(profiles: Array, scratch: Array) -> None:
    """A road, a ditch or a hedge is one object: a ridge between two edges. Those are moved on to its middle."""
    count, kept, middles = profiles.shape[2], scratch[0], scratch[1]
    for n in range(len(profiles)):
        edge = profiles[n, 0]
        for at in range(count):
            kept[at], middles[at] = 1, -np.inf
        for at in range(2, count - 2):
            ridge = RIDGE_GAIN * max(profiles[n, 1, at], profiles[n, 2, at])
            before, after = max(edge[at - 2], edge[at - 1]), max(edge[at + 1], edge[at + 2])
            middles[at] = min(ridge, (before + after) / 2)
            if min(ridge, before, after) > 0:
                moved = min(ridge / max(before, after), 1.0)
                for near in range(at - 2, at + 3):
                    kept[near] = min(kept[near], 1 - moved * moved * (near != at))
        for at in range(count):
            edge[at] += GATHERED * (max(min(edge[at], kept[at] * edge[at]), middles[at]) - edge[at])


@kernel
def _profiles(channels: Array, pieces: Array, sums: Array, scratch: Array, profiles: Array, whole: Array) -> None:
    count, levels, slopes, curves = 2 * PROFILE_PX + 1, scratch[0], scratch[1], scratch[2]
    for n in range(len(pieces)):
        dx, dy = pieces[n, 1, 0] - pieces[n, 0, 0], pieces[n, 1, 1] - pieces[n, 0, 1]
        size = math.sqrt(dx * dx + dy * dy) + 1e-12
        nx, ny, steps, missing = dy / size, -dx / size, int(size / STEP_PX) + 1, 0
        for at in range(count + 2):
            slopes[at] = curves[at] = 0
            for channel in range(LANES):
                sums[at, channel] = 0
        for step in range(steps):
            x = pieces[n, 0, 0] + (step + 0.5) / steps * dx - (PROFILE_PX + 1) * nx - 0.5
            y = pieces[n, 0, 1] + (step + 0.5) / steps * dy - (PROFILE_PX + 1) * ny - 0.5
            missing += _sample(channels, x, y, nx, ny, sums, levels)
            for at in range(count):
                slope, curve = (
                    levels[at + 2] - levels[at],
                    (levels[at] - levels[at + 1]) + (levels[at + 2] - levels[at + 1]),
                )
                slopes[at] += slope if curve == curve else np.float32(0)
                curves[at] += curve if curve == curve else np.float32(0)
        whole[n] = 4 * missing <= steps * (count + 2)
        gain = np.float32(math.sqrt(size / 2) / steps)  # samples 2 px apart are about independent
        cosine, sine = np.float32(gain * (nx * nx - ny * ny)), np.float32(gain * 2 * nx * ny)
        for at in range(count if whole[n] else 0):
            for kind in range(3):
                profiles[n, kind, at] = cosine * sums[at + 1, 2 * kind] + sine * sums[at + 1, 2 * kind + 1]
            sign, back = np.float32(math.copysign(0.5, slopes[at])), np.float32(0)
            slope, curve = gain * sign * slopes[at], gain * curves[at]
            profiles[n, 0, at] += SLOPE_GAIN * saturate(slope)
            for near in range(max(at - ROAD_PX, 0), min(at + ROAD_PX + 1, count)):  # a slope that is undone within
                back = max(back, -sign * gain * slopes[np.uint64(near)])  # a road's width is no shore
            profiles[n, 3, at] = SLOPE_GAIN * 2 * sign * saturate(max(slope - back, np.float32(0)))
            ridge = np.float32(max(abs(curve) - FLANK * slope, 0.0))
            profiles[n, 2 - (curve > 0), at] += CURVE_GAIN * saturate(ridge)


@helper
def _sample(channels: Array, x: float, y: float, dx: float, dy: float, sums: Array, levels: Array) -> int:
    """Add the channels at steps of (dx, dy) to `sums`, and note their levels. Returns how many had no data."""
    rows, columns, missing = channels.shape[0], channels.shape[1], 0
    for at in range(len(levels)):
        if 0 <= x < columns - 1 and 0 <= y < rows - 1 and channels[np.uint32(y), np.uint32(x), DEFINED]:
            u, v, top = np.float32(x - int(x)), np.float32(y - int(y)), LANES * (int(y) * columns + int(x))
            bottom, rest = top + LANES * columns, np.float32(1) - u
            upper = rest * load(channels, top) + u * load(channels, top + LANES)
            lower = rest * load(channels, bottom) + u * load(channels, bottom + LANES)
            sample = (np.float32(1) - v) * upper + v * lower
            store(sums, LANES * at, load(sums, LANES * at) + sample)
            levels[at] = sample[LEVEL]
        else:
            levels[at], missing = np.nan, missing + 1
        x, y = x + dx, y + dy
    return missing
