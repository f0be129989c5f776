"""How much the image looks like an edge, a dark line or a bright line, across each piece of the map."""

from __future__ import annotations

import math

import numpy as np

from sar2map.pipeline.extract import View
from sar2map.pipeline.response import FLANK, saturate
from sar2map.solvers.compute import Array, kernel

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
    profiles, whole = _profiles(view.response, view.valid, view.smoothed, pieces)
    _gather_roads(profiles)
    return profiles - profiles.mean(axis=2, keepdims=True), whole


@kernel
def _gather_roads(profiles: Array) -> None:
    """A road, a ditch or a hedge is one object: a ridge between two edges. Those are moved on to its middle."""
    count = profiles.shape[2]
    kept, middles = np.empty(count, np.float32), np.empty(count, np.float32)
    for n in range(len(profiles)):
        edge = profiles[n, 0]
        kept[:], middles[:] = 1, -np.inf
        for at in range(2, count - 2):
            ridge = RIDGE_GAIN * max(profiles[n, 1, at], profiles[n, 2, at])
            before, after = max(edge[at - 2], edge[at - 1]), max(edge[at + 1], edge[at + 2])
            middles[at] = min(ridge, (before + after) / 2)
            if min(ridge, before, after) > 0:
                for side in (-2, -1, 1, 2):
                    kept[at + side] = min(kept[at + side], 1 - min(ridge / max(before, after), 1.0) ** 2)
        for at in range(count):
            edge[at] += GATHERED * (max(min(edge[at], kept[at] * edge[at]), middles[at]) - edge[at])


@kernel
def _profiles(response: Array, valid: Array, image: Array, pieces: Array) -> tuple[Array, Array]:
    kinds, _, rows, columns = response.shape
    count = 2 * PROFILE_PX + 1
    profiles, whole = np.zeros((len(pieces), kinds + 1, count), np.float32), np.ones(len(pieces), np.bool_)
    levels, slopes, curves = np.empty(count + 2, np.float32), np.empty(count, np.float32), np.empty(count, np.float32)
    for n in range(len(pieces)):
        dx, dy = pieces[n, 1, 0] - pieces[n, 0, 0], pieces[n, 1, 1] - pieces[n, 0, 1]
        size = math.sqrt(dx * dx + dy * dy) + 1e-12
        nx, ny, steps = dy / size, -dx / size, int(size / STEP_PX) + 1
        gain = math.sqrt(size / 2) / steps  # samples 2 px apart are about independent
        cosine, sine, missing = np.float32(gain * (nx * nx - ny * ny)), np.float32(gain * 2 * nx * ny), 0
        slopes[:], curves[:] = 0, 0
        for step in range(steps):
            for offset in range(-1, count + 1):
                x = pieces[n, 0, 0] + (step + 0.5) / steps * dx + (offset - count // 2) * nx - 0.5
                y = pieces[n, 0, 1] + (step + 0.5) / steps * dy + (offset - count // 2) * ny - 0.5
                if not (0 <= x < columns - 1 and 0 <= y < rows - 1 and valid[np.uint32(y), np.uint32(x)]):
                    levels[offset + 1], missing = np.nan, missing + 1
                    continue
                left, top = np.uint32(x), np.uint32(y)
                right, bottom, u, v = np.uint32(left + 1), np.uint32(top + 1), np.float32(x - left), np.float32(y - top)
                a = image[top, left] + u * (image[top, right] - image[top, left])
                b = image[bottom, left] + u * (image[bottom, right] - image[bottom, left])
                levels[offset + 1] = a + v * (b - a)
                for kind in range(kinds if 0 <= offset < count else 0):
                    c, s = response[kind, 0], response[kind, 1]
                    a = cosine * c[top, left] + sine * s[top, left]
                    b = cosine * c[bottom, left] + sine * s[bottom, left]
                    a += u * (cosine * c[top, right] + sine * s[top, right] - a)
                    b += u * (cosine * c[bottom, right] + sine * s[bottom, right] - b)
                    profiles[n, kind, offset] += a + v * (b - a)
            for at in range(count):
                curve = levels[at] - 2 * levels[at + 1] + levels[at + 2]
                if curve == curve:
                    slopes[at], curves[at] = slopes[at] + (levels[at + 2] - levels[at]) / 2, curves[at] + curve
        if 4 * missing > steps * (count + 2):
            profiles[n], whole[n] = 0, False
            continue
        for at in range(count):
            slope, curve = gain * abs(slopes[at]), gain * curves[at]
            profiles[n, 0, at] += SLOPE_GAIN * saturate(slope)
            sign, back = np.sign(slopes[at]), 0.0  # a slope that is undone within a road's width is no shore
            for near in range(max(at - ROAD_PX, 0), min(at + ROAD_PX + 1, count)):
                back = max(back, -sign * gain * slopes[near])
            profiles[n, kinds, at] = SLOPE_GAIN * sign * saturate(max(slope - back, 0.0))
            profiles[n, 1 if curve > 0 else 2, at] += CURVE_GAIN * saturate(max(abs(curve) - FLANK * slope, 0.0))
    return profiles, whole
