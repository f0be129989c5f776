"""How strongly each pixel looks like an edge, a dark line or a bright line, and in which direction.

A response is a vector (s cos 2a, s sin 2a): s is the strength in standard deviations of the local speckle and
texture, and a is the heading of the normal. Doubling the angle makes opposite normals agree.
"""

import math

import numpy as np
from scipy import ndimage
from skimage.feature import hessian_matrix
from skimage.filters import gaussian, scharr

from sar2map.solvers.compute import Array, helper, kernel, together
from sar2map.solvers.lanes import LANES

SCALES_PX = (1.1, 1.5, 2.2, 3.3, 4.4, 6.6)  # smoothing scales to choose from, finest first
STRUCTURE_SHOWS = 1.2  # speckle's gradient is Rayleigh; a tail this much heavier means that structure stands out
SINGLE_LOOK_STEP = 0.75  # median step of log intensity between pixels; such speckle needs more than the finest scale
WHITE_GROWTH = 0.3  # the exponent of the scale by which nearly white noise still grows
SATURATION = 7.0  # strengths level off here, so that one bright building cannot outvote a street
LOCAL_SHARE = 0.15  # of the noise variance; more would let a strong shore damp itself
NOISE_BLOCK = 16  # the local noise is measured over 3 x 3 blocks of this many pixels
STENCIL_PX = 0.55  # the edge and ridge filters smooth by this much themselves
LEVEL, DEFINED = 6, 7  # a pixel's channels after its three responses
FLANK = 0.5  # a step edge curves the image on both its flanks; this share of its slope is taken off the ridges


def smooth(image: Array, sigma_px: float) -> Array:
    """Gaussian smoothing. Stray invalid pixels are filled; invalid areas grow, which hides their rims."""
    _fill_strays(image, filled := image.copy())
    return gaussian(filled, sigma_px, mode="reflect", truncate=3.0, preserve_range=True)


def speckle_scale(image: Array) -> float:
    """The finest smoothing, in pixels, at which the scene's structure stands out of its speckle.

    If it never does, the finest at which the speckle itself is uncorrelated.
    """
    steps = np.abs(np.diff(image[::4]))
    levels, steps = [], steps[np.isfinite(steps)]
    scales = SCALES_PX[1:] if len(steps) and np.median(steps) > SINGLE_LOOK_STEP else SCALES_PX
    for sigma_px in scales:
        smoothed = smooth(image, sigma_px)
        dx, dy = smoothed[1:-1:2, 2::2] - smoothed[1:-1:2, :-2:2], smoothed[2::2, 1:-1:2] - smoothed[:-2:2, 1:-1:2]
        slopes = np.sqrt(dx * dx + dy * dy)
        slopes = slopes[slopes > 0]
        if len(slopes) < 100:
            break
        median, tail = np.percentile(slopes, [50, 99.8])
        if tail >= STRUCTURE_SHOWS * 3 * median:  # a Rayleigh's 99.8th percentile is 3 medians
            return sigma_px
        levels.append(median * sigma_px**2)  # white noise keeps this constant
    growths = np.diff(np.log(levels)) / np.diff(np.log(scales[: len(levels)]))
    return scales[int(np.argmax(np.append(growths, 1) < WHITE_GROWTH))]


def respond(image: Array, sigma_px: float) -> Array:
    """The channels `(rows, columns, 8)`, side by side so that a profile reads a pixel at once.

    They are the responses in the order of LINE_KINDS, the smoothed image in deviations of its own slope, and 1 where
    those are defined.
    """
    if min(image.shape) < 2:
        return np.zeros((*image.shape, LANES), np.float32)
    smoothed = smooth(image, math.sqrt(sigma_px**2 - STENCIL_PX**2))

    def slopes() -> tuple[Array, Array, Array]:
        gy, gx = (scharr(smoothed, axis=axis) for axis in (0, 1))  # twice the slope
        return gx, gy, _noise(gx, gy)

    def curves() -> tuple[Array, Array, Array, Array]:
        yy, xy, xx = hessian_matrix(smoothed, sigma=0, use_gaussian_derivatives=False)
        trace, hx, hy = xx + yy + 0 * xy, xx - yy, 2 * xy
        trace[:2] = trace[-2:] = trace[:, :2] = trace[:, -2:] = np.nan
        return hx, hy, _noise(hx, hy), trace

    sloping, curving = together(slopes, curves)
    channels, level = np.empty((*image.shape, LANES), np.float32), smoothed * (2 / np.median(sloping[2]))
    _responses(*sloping, *curving, level, sigma_px, np.empty((LANES, image.shape[1]), np.float32), channels)
    return channels


def responses(channels: Array) -> Array:
    """Those alone, as a view `(3, 2, rows, columns)`."""
    return np.moveaxis(channels[..., :LEVEL], 2, 0).reshape(3, 2, *channels.shape[:2])


def _noise(x: Array, y: Array) -> Array:
    """The deviation of each component by block: the scene's own, raised where the texture is rough."""
    sizes = np.sqrt(x[::2, ::2] ** 2 + y[::2, ::2] ** 2)
    textured = sizes[::2, ::2][sizes[::2, ::2] > 0]
    overall = np.median(textured) / math.sqrt(math.log(4)) if len(textured) else 1.0
    sums = np.zeros((2, *(np.floor_divide(sizes.shape, NOISE_BLOCK // 2) + 1)))
    _add_by_block(sizes, NOISE_BLOCK // 2, sums)
    totals, counts = ndimage.correlate(sums, np.ones((1, 3, 3)), mode="constant")
    local = totals / np.maximum(counts, 1) / math.sqrt(math.pi / 2)
    return np.sqrt((1 - LOCAL_SHARE) * overall**2 + LOCAL_SHARE * local**2).astype(np.float32)


@kernel
def _fill_strays(image: Array, filled: Array) -> None:
    for y in range(1, image.shape[0] - 1):
        for x in range(1, image.shape[1] - 1):
            if math.isnan(image[y, x]):
                total, count = 0.0, 0
                for j in range(y - 1, y + 2):
                    for i in range(x - 1, x + 2):
                        if not math.isnan(image[j, i]):
                            total, count = total + image[j, i], count + 1
                if count >= 5:
                    filled[y, x] = total / count


@kernel
def _add_by_block(values: Array, block: int, sums: Array) -> None:
    """The positive values, and their number."""
    for y in range(values.shape[0]):
        for x in range(values.shape[1]):
            if values[y, x] > 0:
                sums[0, y // block, x // block] += values[y, x]
                sums[1, y // block, x // block] += 1


@kernel
def _responses(
    gx: Array, gy: Array, slope_noise: Array, hx: Array, hy: Array, curve_noise: Array, trace: Array, level: Array,
    sigma_px: float, row: Array, channels: Array,
) -> None:  # fmt: skip
    """From the gradient, the Hessian's traceless part, and its trace, which is NaN where they are not defined."""
    rows, columns = trace.shape
    slope_scale, curve_scale, flank = row[-2], row[-1], np.float32(FLANK / sigma_px / 2)
    for y in range(rows):
        for x in range(0 if y % NOISE_BLOCK else columns):
            slope_scale[x] = 1 / slope_noise[y // NOISE_BLOCK, x // NOISE_BLOCK]
            curve_scale[x] = 1 / curve_noise[y // NOISE_BLOCK, x // NOISE_BLOCK]
        _edge_row(gx[y], gy[y], trace[y], slope_scale, row[0], row[1])
        for kind in range(1, 3):
            sign = np.float32(3 - 2 * kind)
            _ridge_row(gx[y], gy[y], hx[y], hy[y], trace[y], sign, flank, curve_scale, row[2 * kind], row[2 * kind + 1])
        for x in range(columns):
            for channel in range(LEVEL):
                channels[y, x, channel] = row[channel, x]
            channels[y, x, LEVEL], channels[y, x, DEFINED] = level[y, x], trace[y, x] == trace[y, x]


@helper
def saturate(strength: np.float32) -> np.float32:
    return strength / np.sqrt(np.float32(1) + strength * strength * np.float32(SATURATION**-2))


@helper
def _edge_row(gx: Array, gy: Array, trace: Array, scale: Array, cosine: Array, sine: Array) -> None:
    for x in range(len(gx)):
        squared = gx[x] * gx[x] + gy[x] * gy[x] + np.float32(1e-30)
        gain = saturate(np.sqrt(squared) * scale[x]) / squared
        defined = trace[x] == trace[x]
        cosine[x] = gain * (gx[x] * gx[x] - gy[x] * gy[x]) if defined else np.float32(0)
        sine[x] = gain * np.float32(2) * gx[x] * gy[x] if defined else np.float32(0)


@helper
def _ridge_row(
    gx: Array, gy: Array, hx: Array, hy: Array, trace: Array, sign: np.float32, flank: np.float32, scale: Array,
    cosine: Array, sine: Array,
) -> None:  # fmt: skip
    """A line curves the image across itself only; a blob, both ways, and a saddle, in opposite senses."""
    for x in range(len(gx)):
        unequal = np.sqrt(hx[x] * hx[x] + hy[x] * hy[x]) + np.float32(1e-20)
        across = min(unequal, np.float32(0.5) * (sign * trace[x] + unequal))
        strength = across - flank * np.sqrt(gx[x] * gx[x] + gy[x] * gy[x])
        gain = sign * saturate(strength * scale[x]) / unequal
        shows = strength > 0 and trace[x] == trace[x]
        cosine[x] = gain * hx[x] if shows else np.float32(0)
        sine[x] = gain * hy[x] if shows else np.float32(0)
