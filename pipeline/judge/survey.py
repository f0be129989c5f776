"""Which parts of a view bear a placement out, which fail to, and which have nothing to say.

Each piece of the map brings its log likelihood ratio under what all the others imply. A chance match brings nothing on
average, and a piece that should show and does not counts against its place.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from sar2map.pipeline.boxes import cell_centres
from sar2map.pipeline.fit.hypothesis import Hypothesis
from sar2map.pipeline.match.overlay import Overlay
from sar2map.solvers.compute import Array
from sar2map.solvers.field.cuts import Cuts
from sar2map.solvers.field.propagation import Clues

CELL_PX = 16.0
SPANS = (3, 5, 9, 17)  # of the squares of cells in which evidence is summed: the fainter a map, the wider it takes
EXPECTED = 0.1  # a part must show this share of the scene's mean support to count in favour,
EXPECTED_OF_BLANK, BLANK = 1.5, 0.3  # and this much more where it has under this share of the usual contrast
ROUGH_CHANCE = 0.06  # the support for each unit of weight that a rough relief can win by bending to chance
CONFIRMING = 4.0  # log odds
DOUBTING = 4.0  # log odds against, for what lies beyond a line
DOUBTING_SHARE = 0.04  # or this share of all that is in favour, in a scene so faint that it is less
DOUBTING_ISLAND = 8.0  # and for a square, of which there are more
CUT_SLACK = 4.0  # cuts within these log odds of the best could be the true one
FAINT_SCORE = 160.0  # in a scene with less evidence, a small part has too little to speak for itself
SELDOM_SHOWN = 0.38  # where a smaller share of the pieces is in place, the rest may lie on hills too faint to follow
WIDE_SCATTER_PX = 1.2  # and so may pieces that scatter more than this, which the faults of a map do not explain
TORN_SHARE = 0.3  # of the map
CUT_DIRECTIONS = 72
MOST_CUTS = 4
NEAR_MAP = 5  # cells; a part is mapped if a square this wide holds some of the map


@dataclass(frozen=True, eq=False)
class Survey:
    """On a grid of cells over the view."""

    origin: Array
    valid: Array  # whether each cell has data
    weights: Array  # how much map it holds
    gains: Array  # its support, less what is expected of it
    grain: Array  # see `grain_of`

    @classmethod
    def of(cls, overlay: Overlay, hypothesis: Hypothesis) -> Survey:
        shape = np.ceil(np.divide(overlay.view.valid.shape, CELL_PX)).astype(int)
        step, clues = int(CELL_PX), hypothesis.clues
        valid = np.logical_or.reduceat(overlay.view.valid[::2], np.arange(shape[0]) * step // 2, axis=0)
        valid = np.logical_or.reduceat(valid, np.arange(shape[1]) * step, axis=1)
        own = gains_of(clues, hypothesis.estimate.support, hypothesis)
        grain = grain_of(clues, own)
        weights, gains, real, imaginary = (
            totals(clues.points - overlay.origin, values, valid.shape)
            for values in (clues.weights, own, grain.real, grain.imag)
        )
        return cls(overlay.origin, valid, weights, gains, real + 1j * imaginary)

    @cached_property
    def centres(self) -> Array:
        """`(rows, columns, 2)`"""
        return cell_centres(self.valid.shape, CELL_PX).reshape(*self.valid.shape, 2) + self.origin

    def at(self, cells: Array, points: Array) -> Array:
        columns, rows = np.clip((points - self.origin) // CELL_PX, 0, np.subtract(cells.shape[::-1], 1)).astype(int).T
        return cells[rows, columns]

    @cached_property
    def flanks(self) -> list[Array]:
        """The parts beyond a straight line that do not show the map. They might lie anywhere, as across a seam."""
        found, left = list[Array](), self.weights > 0
        while len(found) < MOST_CUTS and left.any():
            cuts = Cuts.through(self.centres[left], -self.gains[left], CUT_DIRECTIONS)
            if cuts.gain < min(DOUBTING, DOUBTING_SHARE * self.gains.clip(0).sum()):
                break
            found.append(cuts.beyond(self.centres.reshape(-1, 2), CUT_SLACK)[0].reshape(left.shape))
            left = left & ~found[-1]
        return found

    @cached_property
    def islands(self) -> Array:
        """The other parts that do not show it."""
        gains, found = np.where(self.in_flanks, 0, self.gains), self.slid.copy()
        for span in SPANS:
            failing = sums_around(gains, span) < -DOUBTING_ISLAND
            found |= ndimage.maximum_filter(failing, span) & (sums_around(gains, SPANS[0]) < CONFIRMING / 2)
        return found & self.valid & ~self.in_flanks

    @cached_property
    def slid(self) -> Array:
        """The parts that have slid along some of their lines, which still show, while those across them do not."""
        found, worst = np.zeros_like(self.valid), {}
        for span in SPANS:
            worst[span] = weakest(sums := sums_around(self.gains, span), sums_around(self.grain, span))
            found |= ndimage.maximum_filter((worst[span] < -DOUBTING_ISLAND * span**0.5) & (sums > 0), span)
        return ndimage.binary_fill_holes(found & (worst[SPANS[1]] < 0)) & self.valid if found.any() else found

    @cached_property
    def in_flanks(self) -> Array:
        return np.any([np.zeros_like(self.valid), *self.flanks], axis=0)

    @cached_property
    def doubted(self) -> Array:
        return self.islands | self.in_flanks

    @cached_property
    def mapped(self) -> Array:
        return self.valid & ndimage.maximum_filter(self.weights > 0.01, NEAR_MAP)

    @cached_property
    def confirmed(self) -> Array:
        # Where much of a clear scene fails, as in mountains, no place may lean on distant neighbours.
        is_torn = self.share_of_map(self.in_flanks) > TORN_SHARE and self.gains[~self.in_flanks].sum() > FAINT_SCORE
        spans = SPANS[:2] if is_torn else SPANS
        shown = np.any([sums_around(self.gains, span) > CONFIRMING for span in spans], axis=0)
        return shown & (sums_around(self.gains, SPANS[1]) > -1) & self.mapped & ~self.doubted

    def share_of_map(self, cells: Array) -> float:
        return float(self.weights[cells].sum() / max(self.weights.sum(), 1e-9))


def gains_of(clues: Clues, support: Array, usual: Hypothesis) -> Array:
    """Each piece's support, less what is expected of it in a scene that shows the map as well as `usual` does.

    Where the image is blank, as on open water, a piece has neither support nor the opposite, so more is taken off.
    """
    if not len(support):
        return support
    contrast = clues.ratios.std(axis=1)
    is_blank = np.clip(1 - contrast / (BLANK * usual.contrast + 1e-9), 0, 1)
    expected = EXPECTED * usual.rate
    if usual.is_rough:
        expected = np.clip(ROUGH_CHANCE, expected, 3 * expected)
    return support - clues.weights * (expected + EXPECTED_OF_BLANK * usual.rate * is_blank)


def grain_of(clues: Clues, gains: Array) -> Array:
    """Each gain times exp(2i x its piece's heading), so that lines at right angles cancel."""
    return gains * (clues.normals @ [1, 1j]) ** 2


def weakest(gains: Array, grain: Array) -> Array:
    """Of summed gains, the part that speaks for the direction that has least: the sum of gain x cos^2 at its lowest."""
    return (gains - np.abs(grain)) / 2


def totals(points: Array, values: Array, shape: tuple[int, ...]) -> Array:
    """In each cell, for points measured from the first cell's corner."""
    return np.bincount((points // CELL_PX).astype(int) @ [1, shape[1]], values, shape[0] * shape[1]).reshape(shape)


def sums_around(values: Array, span: int) -> Array:
    return ndimage.uniform_filter(values, span, mode="constant") * span**2
