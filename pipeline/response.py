"""How strongly each pixel looks like an edge, a dark line or a bright line, and in which direction.

A response is a vector (s cos 2a, s sin 2a): s is the strength in standard deviations of the local speckle and
texture, and a is the heading of the normal. Doubling the angle makes opposite normals agree.
"""

from __future__ import annotations

import math

import numpy as np
from skimage.feature import hessian_matrix
from skimage.filters import gaussian, scharr

from sar2map.solvers.compute import Array, helper, kernel

SCALES_PX = (1.1, 1.5, 2.2, 3.3, 4.4, 6.6)  # smoothing scales to choose from, finest first
STRUCTURE_SHOWS = 1.2  # speckle's gradient is Rayleigh; a tail this much heavier means that structure stands out
SINGLE_LOOK_STEP = 0.75  # median step of log intensity between pixels; such speckle needs more than the finest scale
WHITE_GROWTH = 0.3  # the exponent of the scale by which nearly white noise still grows
SATURATION = 7.0  # strengths level off here, so that one bright building cannot outvote a street
LOCAL_SHARE = 0.15  # of the noise variance; more would let a strong shore damp itself
NOISE_BLOCK = 16  # the local noise is measured over 3 x 3 blocks of this many pixels
STENCIL_PX = 0.55  # the edge and ridge filters smooth by this much themselves
FLANK = 0.5  # a step edge curves the image on both its flanks; this share of its slope is taken off the ridges


def smooth(image: Array, sigma_px: float) -> Array:
    """Gaussian smoothing. Stray invalid pixels are filled; invalid areas grow, which hides their rims."""
    return gaussian(_fill_strays(image), sigma_px, mode="reflect", truncate=3.0, preserve_range=True)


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


def respond(image: Array, sigma_px: float) -> tuple[Array, Array, Array]:
    """The responses `(3, 2, rows, columns)` in the order of LINE_KINDS, the mask of where they are defined, and the
    smoothed image, in deviations of its own slope."""
    if min(image.shape) < 2:
        return np.zeros((3, 2, *image.shape), np.float32), np.zeros(image.shape, bool), image
    smoothed = smooth(image, math.sqrt(sigma_px**2 - STENCIL_PX**2))
    gy, gx = (scharr(smoothed, axis=axis) for axis in (0, 1))  # twice the slope
    yy, xy, xx = hessian_matrix(smoothed, sigma=0, use_gaussian_derivatives=False)
    trace, hx, hy = xx + yy + 0 * xy, xx - yy, 2 * xy
    trace[:2] = trace[-2:] = trace[:, :2] = trace[:, -2:] = np.nan
    slope_noise = _noise(gx, gy)
    responses = _responses(gx, gy, hx, hy, trace, slope_noise, _noise(hx, hy), sigma_px)
    return responses, np.isfinite(trace), (smoothed * (2 / np.median(slope_noise))).astype(np.float32, copy=False)


def _noise(x: Array, y: Array) -> Array:
    """The deviation of each component by block: the scene's own, raised where the texture is rough."""
    sizes = np.sqrt(x[::2, ::2] ** 2 + y[::2, ::2] ** 2)
    textured = sizes[::2, ::2][sizes[::2, ::2] > 0]
    overall = np.median(textured) / math.sqrt(math.log(4)) if len(textured) else 1.0
    local = _block_means(sizes, NOISE_BLOCK // 2) / math.sqrt(math.pi / 2)
    return np.sqrt((1 - LOCAL_SHARE) * overall**2 + LOCAL_SHARE * local**2).astype(np.float32)


@kernel
def _fill_strays(image: Array) -> Array:
    filled = image.copy()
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
    return filled


@kernel
def _block_means(values: Array, block: int) -> Array:
    rows, columns = values.shape[0] // block + 1, values.shape[1] // block + 1
    totals, counts = np.zeros((rows + 2, columns + 2)), np.zeros((rows + 2, columns + 2))
    for y in range(values.shape[0]):
        for x in range(values.shape[1]):
            if values[y, x] > 0:
                totals[y // block + 1, x // block + 1] += values[y, x]
                counts[y // block + 1, x // block + 1] += 1
    means = np.empty((rows, columns))
    for y in range(rows):
        for x in range(columns):
            means[y, x] = totals[y : y + 3, x : x + 3].sum() / max(counts[y : y + 3, x : x + 3].sum(), 1)
    return means


@kernel
def _responses(
    gx: Array, gy: Array, hx: Array, hy: Array, trace: Array, slope_noise: Array, curve_noise: Array, sigma_px: float
) -> Array:
    """From the gradient, the Hessian's traceless part, and its trace, which is NaN where they are not defined."""
    rows, columns = trace.shape
    out = np.empty((3, 2, rows, columns), np.float32)
    slope_scale, curve_scale = np.empty(columns, np.float32), np.empty(columns, np.float32)
    for y in range(rows):
        if y % NOISE_BLOCK == 0:
            for x in range(columns):
                slope_scale[x] = 1 / slope_noise[y // NOISE_BLOCK, x // NOISE_BLOCK]
                curve_scale[x] = 1 / curve_noise[y // NOISE_BLOCK, x // NOISE_BLOCK]
        _edge_row(gx[y], gy[y], trace[y], slope_scale, out[0, 0, y], out[0, 1, y])
        for kind, sign in ((1, np.float32(1)), (2, np.float32(-1))):
            flank = np.float32(FLANK / sigma_px / 2)
            _ridge_row(gx[y], gy[y], hx[y], hy[y], trace[y], sign, flank, curve_scale, out[kind, 0, y], out[kind, 1, y])
    return out


@helper
def saturate(strength: float) -> float:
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
