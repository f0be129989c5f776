"""Which pixels hold no data, whether or not the file says so.

A border of zeros is seldom flagged, and its rim would be the strongest edge in the scene. Yet zeros are also what dark
water becomes in 8 bits. They are told apart by their runs: a border's reach the edge of what was read.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from sar2map.solvers.compute import Array

HOLE_PX = 8  # speckle does not repeat one value this often in a row
RIM_PX = 5  # nor, where it was clipped, this often right at the edge
CLIPPED_SHARE = 1e-4  # with more lone zeros than this the data were clipped, and a lake may be all zeros
THIN_MASK = 0.03  # unless fewer than this share of them touch no other zero: then they are thin lines of a mask
STRIDE_PX = 128  # runs from the edge are followed this far at a time
GAP = 0.25  # a fill value lies this far beyond the data, as a share of their range; a clipping level touches them


@dataclass(frozen=True)
class Fill:
    """Stored values that stand for no data where they come in runs."""

    values: tuple[float, ...] = (0.0,)
    holes: bool = True  # whether a patch of them that data enclose is missing too
    masked: bool = False  # whether every zero is, since they come from a mask that may be a pixel wide

    def covers(self, stored: Array) -> Array | None:
        """For stored values (band, row, column), the pixels that are filled in every band; None if there are none."""
        suspect = stored == self.values[0]
        for value in self.values[1:]:
            suspect |= stored == value
        if stored.dtype.kind == "f":
            suspect |= stored == -np.inf  # zero, in decibels
        suspect = suspect.all(axis=0)
        if not suspect.any():
            return None
        suspect |= np.isnan(stored[0])  # a rim of zeros may lie within one of NaN
        found = _in_runs(suspect, HOLE_PX if self.holes else max(suspect.shape))
        return found | (suspect & (stored[0] == 0)) if self.masked else found


def detect_fill(patches: Array, corners: Array, nodata: float | None) -> Fill:
    """From stored values (band, patch, row, column) of patches all over the scene, and of those at its corners."""
    zero = (patches == 0).all(axis=0)
    lone = zero[:, :, 1:-1] & ~zero[:, :, :-2] & ~zero[:, :, 2:]
    around = ndimage.correlate(zero.astype(np.uint8), np.ones((1, 3, 3), np.uint8), mode="constant", cval=1)
    masked = bool(lone.sum() >= HOLE_PX and (zero & (around == 1)).sum() < THIN_MASK * lone.sum())
    holes = nodata == 0 or masked or bool(lone.sum() <= CLIPPED_SHARE * (~zero).sum())
    if patches.dtype.kind == "c":
        return Fill(holes=holes, masked=masked)
    return Fill((0.0, *_unflagged(patches[0], corners[0], nodata)), holes, masked)


def _unflagged(patches: Array, corners: Array, nodata: float | None) -> list[float]:
    """Values far beyond the data, such as -9999 or 9999, and a highest value, such as white, that fills two corners."""
    values = patches[np.isfinite(patches) & (patches != 0) & (patches != nodata)]
    if not values.size:
        return []
    lowest, highest = float(values.min()), float(values.max())
    rest = values[(values > lowest) & (values < highest)]
    if not rest.size:
        return []
    floor, ceiling = float(rest.min()), float(rest.max())
    rims = np.stack([corners[:, 0, :HOLE_PX], corners[:, :HOLE_PX, 0]])
    in_corners = (rims == highest).all(axis=2).any(axis=0).sum() >= 2
    gaps = {lowest: floor - lowest, highest: highest - ceiling}
    far = [value for value, gap in gaps.items() if gap > GAP * (ceiling - floor) and (values == value).sum() >= HOLE_PX]
    return sorted({*far, highest}) if in_corners else far


def _in_runs(suspect: Array, longest: int) -> Array:
    """Suspects in a run, across or down, that is `longest` long or ends in a stretch of them along the array's edge."""
    found, rim = _runs_down(suspect, longest) | _runs_down(suspect.T, longest).T, np.zeros_like(suspect)
    for edge in (np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]):
        rim[edge] |= _runs_down(suspect[edge], RIM_PX)
    for turns in range(4):
        inwards, marked, starts = (np.rot90(each, turns) for each in (suspect, found, rim))
        reached = starts[0]
        for depth in range(0, min(longest, len(inwards)), STRIDE_PX):
            if reached.any():
                block = inwards[depth : depth + STRIDE_PX].copy("K")
                block[0] &= reached
                for step in _doubling(STRIDE_PX):
                    block[step:] &= block[:-step]
                marked[depth : depth + STRIDE_PX] |= block
                reached = block[-1]
    return found


def _runs_down(suspect: Array, length: int) -> Array:
    """Those in a run at least this long: an erosion, then a dilation."""
    found = suspect.copy("K")
    for step in _doubling(length):
        found[:-step] &= found[step:]
        found[-step:] = False
        if not found.any():
            return found
    for step in _doubling(length):
        found[step:] |= found[:-step]
    return found


def _doubling(length: int) -> list[int]:
    """Shifts that together span a length."""
    return [min(2**k, length - 2**k) for k in range((length - 1).bit_length())]
