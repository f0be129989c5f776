"""The shifts that lay a set of lines on itself, as those of a grid of fields do."""

import numpy as np
from scipy import fft, ndimage

from sar2map.solvers.compute import Array
from sar2map.solvers.headings import Lines, spread
from sar2map.solvers.peaks import top_near
from sar2map.solvers.segments import midpoints

SIDE = 512  # of the square amid the lines that is looked at, in their own units
RING = np.pad(np.zeros((5, 5), bool), 1, constant_values=True)
HIGH = 0.3  # of the highest peak, above that ring around it; a lower one lays only a few lines on others


def periods(segments: Array, nearest: float, furthest: int) -> Array:
    """The high peaks `(n, 2)` of their autocorrelation between two distances, shortest first."""
    origin = np.median(midpoints(segments), axis=0) - SIDE / 2
    field = spread(Lines.plain(segments), np.eye(2), origin, (SIDE, SIDE), 1.0).values[..., 0]
    shape = (fft.next_fast_len(SIDE + furthest + 1, real=True),) * 2
    power = (np.abs(fft.rfft2(field, shape)) ** 2).sum(axis=0)
    reach = furthest + 1
    overlap = np.roll(fft.irfft2(power, shape), (reach, reach), (0, 1))[: 2 * reach + 1, : 2 * reach + 1]
    distances = np.hypot(*np.indices(overlap.shape) - reach)
    is_peak = (overlap == ndimage.maximum_filter(overlap, 5)) & (distances > nearest) & (distances < furthest)
    # Long lines lie on themselves at any shift along them, which makes a ridge. A peak falls off every way.
    heights = overlap - ndimage.maximum_filter(overlap, footprint=RING)
    is_high = is_peak & (heights > HIGH * heights[is_peak].max(initial=0))
    peaks = np.argwhere(is_high)[np.argsort(distances[is_high], kind="stable")]
    return np.reshape([top_near(overlap, *peak) - reach for peak in peaks], (-1, 2))
