"""How well two images of one place agree at each shift, in deviations of what chance gives.

An image is compared by its gradient, and by that with its angle doubled. The second is the same whichever side of a
border is the brighter, so two dates still agree after the crops have changed.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage, sparse
from skimage.measure import block_reduce

from sar2map.pipeline.boxes import cell_centres
from sar2map.pipeline.response import smooth
from sar2map.solvers.compute import Array, kernel

SIGMA_PX = 1.0
SATURATION = 4.0  # gradients level off at this many times the usual one, so that one ship cannot outvote a shore
CELL_PX, REACH_PX = 48, 8  # a cell is sought this far; together they make a quick FFT
BLOCK_PX = 16
FULL = 0.25  # a cell is compared if both images have this share of it
CHANNELS, DOUBLED = 2, 0.6  # and the weight of the second
CLEAR = 5.5  # deviations: chance reaches this in fewer than one cell in a thousand
SHARPEST = 0.45  # the curvature of the peak that sharp borders give; only speckle's is greater
HIGHER, HIGHER_TIMES = 2.5, 1.5  # noise, and parallel borders, seldom lift a wrong shift so far over the right one
MEDIAN_SQUARE = 0.455  # of a standard normal deviate
POOLS = (1, 2, 4, 8)  # faint cells are taken together, in squares of so many each way


class Surfaces(NamedTuple):
    """For each cell of an image `(rows, columns, ...)`."""

    sums: Array  # of the products at each shift (down, across), from -REACH_PX to REACH_PX
    variances: Array  # that chance gives the sums, once calibrated; 0 where the images do not overlap
    structures: Array  # the first image's mean square slope over blocks, where speckle cancels; NaN if it has no data
    centres: Array  # of what the two have in common
    curvatures: Array  # of the first image's peak with itself

    def calibrated(self) -> Surfaces:
        """How far neighbouring pixels share their speckle shows in the sums themselves, most of which are chance."""
        compared = self.variances > 0
        squares = self.sums[compared] ** 2 / self.variances[compared][:, None, None]
        return self._replace(variances=self.variances * np.median(squares) / MEDIAN_SQUARE) if squares.size else self

    def scores_at(self, shifts: Array) -> Array:
        """For one shift in each cell, row by row."""
        return self._sums_at(shifts) / np.sqrt(np.maximum(self.variances, 1e-9))

    def _sums_at(self, shifts: Array) -> Array:
        places = [*np.indices(self.variances.shape).reshape(2, -1), *(shifts.T[::-1] + REACH_PX)]
        return ndimage.map_coordinates(self.sums, places, order=1).reshape(self.variances.shape)

    def pooled(self, shape: tuple[int, int]) -> Surfaces:
        """Each cell summed with those around it, in a box of so many rows and columns."""
        sums, variances = (box_sums(each, shape) for each in (self.sums, self.variances))
        return self._replace(sums=sums, variances=np.where(self.variances > 0, variances, np.inf))

    def sharpness(self, shifts: Array) -> float:
        """The least curvature of the peak that all cells give at these shifts, over that of the image with itself.

        It is low between opposite passes, where each building leans its own way.
        """
        near = [self._sums_at(shifts + step).sum() for step in cell_centres((3, 3), 1) - 1.5]
        own = min(np.median(self.curvatures[self.variances > 0]), SHARPEST)
        return float(np.linalg.eigvalsh(_tops(np.reshape(near, (1, 3, 3)))[2][0])[0] / own)

    def departures(self, shifts: Array) -> Array:
        """How far each cell's peak is from these shifts, where it is clearly the higher."""
        heights, scores = self.sums.max(axis=(2, 3)) / np.sqrt(np.maximum(self.variances, 1e-9)), self.scores_at(shifts)
        is_clear = heights > np.maximum(np.maximum(scores + HIGHER, scores * HIGHER_TIMES), CLEAR)
        found = np.zeros(is_clear.shape)
        found[is_clear] = np.linalg.norm(_tops(self.sums[is_clear])[1] - shifts[is_clear.ravel()], axis=1)
        return found


def box_sums(values: Array, shape: tuple[int, int]) -> Array:
    return ndimage.uniform_filter(values, shape, mode="constant", axes=(0, 1)) * math.prod(shape)


class Peaks(NamedTuple):
    """Of the cells, or pools of cells, that clearly agree at some shift."""

    owners: Array  # (rows, columns) the peak of each cell, or -1
    points: Array  # (n, 2)
    shifts: Array  # (n, 2)
    axes: Array  # (n, 2, 2) each peak's two directions
    variances: Array  # (n, 2) of its shift along them; huge along a straight line


def features(image: Array) -> Array:
    """`(CHANNELS, rows, columns)` complex, and zero where there are no data."""
    smoothed = smooth(image, SIGMA_PX)
    return _features(smoothed, np.float32(usual_step(smoothed, 2) or 1))


def usual_step(image: Array, apart_px: int = 1) -> float:
    """Between the pixels of a row, which is mostly speckle. It is 0 if there are no data."""
    steps = np.abs(image[::4, apart_px::3] - image[::4, :-apart_px:3])
    return float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0


@kernel
def _features(image: Array, usual: np.float32) -> Array:
    out = np.zeros((CHANNELS, *image.shape), np.complex64)
    for y in range(1, image.shape[0] - 1):
        for x in range(1, image.shape[1] - 1):
            dx, dy = (image[y, x + 1] - image[y, x - 1]) / usual, (image[y + 1, x] - image[y - 1, x]) / usual
            squared = dx * dx + dy * dy
            if squared > 0:
                gain = np.float32(1) / np.sqrt(np.float32(1) + squared * np.float32(SATURATION**-2))
                out[0, y, x] = complex(gain * dx, gain * dy)
                out[1, y, x] = complex(dx * dx - dy * dy, 2 * dx * dy) * (gain * gain * DOUBLED)
    return out


def _correlate(own: Array, other: Array, shape: tuple[int, ...]) -> Array:
    """Cyclic, over the last two axes, and summed over the first."""
    spectra = fft.fft2(own, shape)
    np.conjugate(spectra, out=spectra)
    spectra *= fft.fft2(other, shape)
    return fft.ifft2(spectra.sum(axis=0), overwrite_x=True).real


def best_shift(own: Array, other: Array) -> tuple[Array, float]:
    """From a place in one set of features to the same in another, and how far that stands out from all other shifts."""
    shape = tuple(
        fft.next_fast_len(one + two * 2 // 3) for one, two in zip(own.shape[1:], other.shape[1:], strict=True)
    )
    sums = _correlate(own, other, shape)
    energies = [fft.rfft2(_energy(each), shape) for each in (own, other)]
    variances = fft.irfft2(energies[0].conj() * energies[1], shape)
    scores = sums / np.sqrt(np.maximum(variances, variances.max() / 10 + 1e-9))
    at = np.array(np.unravel_index(scores.argmax(), shape))
    rivals = np.roll(scores, REACH_PX - at, (0, 1))
    rivals[: 2 * REACH_PX + 1, : 2 * REACH_PX + 1] = 0
    wraps = at > (np.add(shape, other.shape[1:]) - own.shape[1:]) // 2
    return (at - wraps * shape)[::-1], float(scores.max() / max(rivals.max(), 1e-9))


def surfaces(own: Array, other: Array) -> Surfaces:
    """Both sets of features cover a whole number of cells, and REACH_PX more all round. They are altered."""
    side, inner = CELL_PX + 2 * REACH_PX, np.s_[..., REACH_PX:-REACH_PX, REACH_PX:-REACH_PX]

    def cells(values: Array, size: int = CELL_PX) -> Array:
        return sliding_window_view(values, (size, size), (-2, -1))[..., ::CELL_PX, ::CELL_PX, :, :]

    slopes = own[0][inner].reshape(-1, BLOCK_PX, own.shape[2] - 2 * REACH_PX).sum(axis=1)
    slopes = np.abs(slopes.reshape(len(slopes), -1, BLOCK_PX).sum(axis=2)) ** 2
    structures = block_reduce(slopes, CELL_PX // BLOCK_PX)
    # Where the crops have changed, the sign of a gradient is chance, and so that channel is turned down.
    products = cells((own[0].real * other[0].real + own[0].imag * other[0].imag)[inner]).sum(axis=(2, 3))
    for each in (own, other):
        each[0] *= max(products.sum() / (np.abs(products).sum() + 1e-9), 0) ** 2
    # Where a shift would take a pixel off the other's data, the sums would favour the shifts that do not.
    mine, theirs = _energy(own), _energy(other)
    shared = ndimage.minimum_filter(theirs[::2, ::2] > 0, 3).repeat(2, axis=0).repeat(2, axis=1)[inner]
    sums = _correlate(cells(own[inner] * shared), cells(other, side), (side, side))
    mine, theirs = cells(mine[inner]), cells(theirs[inner])
    weights, counts, steps = mine * cells(shared), np.count_nonzero(mine, axis=(2, 3)), np.arange(CELL_PX) + 0.5
    common, totals = np.count_nonzero(weights, axis=(2, 3)), weights.sum(axis=(2, 3)) + 1e-9
    is_full = common > FULL * CELL_PX**2
    weights *= theirs
    centres = np.stack([weights.sum(axis=2) @ steps, weights.sum(axis=3) @ steps], -1)
    return Surfaces(
        sums[..., : 2 * REACH_PX + 1, : 2 * REACH_PX + 1] * is_full[..., None, None],
        is_full * totals * theirs.sum(axis=(2, 3)) / np.maximum(common, 1),
        structures / np.where(counts > FULL * CELL_PX**2, counts, math.nan),
        centres / (weights.sum(axis=(2, 3))[..., None] + 1e-9),
        np.full(counts.shape, _own_curvature(own)),
    )


def _own_curvature(values: Array) -> float:
    here, right, below = values[:, :-1:4, :-1:4], values[:, :-1:4, 1::4], values[:, 1::4, :-1:4]
    own, across, down = (max(float(np.vdot(here, each).real), 1e-9) for each in (here, right, below))
    return math.log(own / across * own / down)


def _energy(values: Array) -> Array:
    return (values.real**2 + values.imag**2).sum(axis=0)


def find_peaks(cells: Surfaces) -> Peaks:
    shape, waiting = cells.variances.shape, np.flatnonzero(cells.variances)
    sums, variances = cells.sums.reshape(cells.variances.size, -1), cells.variances.ravel()
    points = cells.centres.reshape(-1, 2) + cell_centres(shape, CELL_PX) - CELL_PX / 2
    owners, parts = np.full(variances.shape, -1), list[tuple[Array, ...]]()
    for side in POOLS:
        rows, columns = np.divmod(waiting, shape[1])
        pools = np.unique(rows // side * shape[1] + columns // side, return_inverse=True)[1]
        members = sparse.csr_array((np.ones(len(pools)), (pools, waiting)), (pools.max(initial=0) + 1, len(points)))
        pooled = (members @ sums) / np.sqrt(members @ variances + 1e-9)[:, None]
        heights, shifts, curvatures = _tops(pooled.reshape(-1, *cells.sums.shape[2:]))
        middles = members @ points / members.sum(axis=1).clip(1)[:, None]
        clear = (heights > CLEAR) & curvatures.any(axis=(1, 2))
        owners[waiting] = np.where(clear, sum(len(part[0]) for part in parts) + np.cumsum(clear) - 1, -1)[pools]
        sharpness, axes = np.linalg.eigh(curvatures[clear])
        # Noise alone bends a ridge as much as a peak of height two.
        precisions = heights[clear, None] ** 2 * (sharpness - sharpness[:, 1:] * 2 / heights[clear, None])
        parts.append((middles[clear], shifts[clear], axes.swapaxes(1, 2), 1 / precisions.clip(1e-4)))
        waiting = waiting[~clear[pools]]
    return Peaks(owners.reshape(shape), *map(np.concatenate, zip(*parts, strict=True)))


def _tops(scores: Array) -> tuple[Array, Array, Array]:
    """Of surfaces `(n, k, k)`: each one's height, its shift, and its curvature `(n, 2, 2)`, which is 0 at the rim."""
    count, side = scores.shape[:2]
    at = np.array(np.unravel_index(scores.reshape(count, side * side).argmax(axis=1), (side, side)))
    rows, columns = inside = at.clip(1, side - 2)
    near = sliding_window_view(scores, (3, 3), (1, 2))[np.arange(count), rows - 1, columns - 1]
    heights = scores.max(axis=(1, 2), initial=1e-9)
    logs = np.log(np.maximum(near / heights[:, None, None], 0.02))  # a Gaussian's is a parabola
    slopes = np.column_stack([logs[:, 1, 2] - logs[:, 1, 0], logs[:, 2, 1] - logs[:, 0, 1]]) / 2
    xx, yy = -np.diff(logs[:, 1], 2)[:, 0], -np.diff(logs[:, :, 1], 2)[:, 0]
    xy = (logs[:, 0, 2] + logs[:, 2, 0] - logs[:, 0, 0] - logs[:, 2, 2]) / 4
    curvatures = np.stack([xx, xy, xy, yy], axis=1).reshape(-1, 2, 2) * (at == inside).all(axis=0)[:, None, None]
    steps = (np.linalg.pinv(curvatures, 0.02, hermitian=True) @ slopes[..., None])[..., 0].clip(-1, 1)
    return heights, inside[::-1].T + steps - side // 2, curvatures
