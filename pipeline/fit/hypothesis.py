"""One account of a view's displacement, flat or over relief, held against the image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from sar2map.pipeline.fit.clues import image_clues
from sar2map.pipeline.match.overlay import Overlay, Pieces
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.field.posterior import Posterior, Sites
from sar2map.solvers.field.propagation import MOST_ROUNDS, Clues, Estimate, Noise, propagate
from sar2map.solvers.field.relief import Relief
from sar2map.solvers.field.spline import Warp
from sar2map.solvers.field.trend import Trend
from sar2map.solvers.segments import midpoints, normals

USUAL_NOISE = Noise(shown=0.7, scatter_px=0.7)  # until it is learnt
RELIEF_ODDS = -3.0  # log prior: most scenes are flat, and a relief's size and direction are fitted
ROUGH_ODDS = -6.0  # and a rough one can follow the faults of any one line
SEAM_ODDS = -5.0  # log prior of a seam on one of the few hundred lines that can be told apart
SLIGHT_RELIEF_PX = 1.5  # as large as the faults of a good map
# An affine can lay any three straight lines on any others, so they prove nothing. A seam, two more.
FREE_LINES = 3
IN_LINE_PX = 2.0
STRAIGHT_WORTH = 12.0  # the most that they count for in a contest: about what it costs to choose a plane
DECIMALS_PX = 3  # of a warp's coefficients, which keeps a fine one small in the record
_SHIFT = Trend(np.zeros(4), "shift")
POLYNOMIAL_STEPS = 16  # of the lattice that holds a polynomial, across the scene


@dataclass(frozen=True, eq=False)
class Hypothesis:
    transform: Transform
    estimate: Estimate
    pieces: Pieces  # one for each of the estimate's clues
    clues: Clues

    @property
    def posterior(self) -> Posterior:
        return self.estimate.posterior

    @property
    def is_rough(self) -> bool:
        return bool(self.posterior.relief and self.posterior.relief.is_rough)

    @property
    def is_steep(self) -> bool:
        return bool(self.posterior.relief and self.posterior.relief.is_steep)

    @property
    def rate(self) -> float:
        """The mean support of a unit of weight."""
        return max(float(self.estimate.support.sum()) / max(self.estimate.weight, 1e-9), 0.0)

    @cached_property
    def contrast(self) -> float:
        """How much a piece's likelihood varies across it, on average."""
        return float(self.clues.ratios.std(axis=1) @ self.clues.weights) / max(self.estimate.weight, 1e-9)

    @property
    def score(self) -> float:
        """The log odds of this account against the map being of another place."""
        prior = RELIEF_ODDS * bool(self.posterior.relief) + ROUGH_ODDS * self.is_rough
        return self.estimate.log_evidence + prior + SEAM_ODDS * len(self.transform.seams)

    @property
    def merit(self) -> float:
        """The score by which placements are ranked. Chance can lay long straight lines on others: they count less."""
        return self.score - max(self.on_straight_lines - STRAIGHT_WORTH, 0.0)

    @property
    def remainder(self) -> float:
        """The score without them."""
        return self.score - self.on_straight_lines

    @property
    def is_pliable(self) -> bool:
        """Whether it has a relief that can bend from one line to the next."""
        return self.relief_px > SLIGHT_RELIEF_PX

    @property
    def relief_px(self) -> float:
        """Its deviation."""
        return float(np.linalg.norm(self.posterior.relief.axes[0])) if self.posterior.relief else 0.0

    @cached_property
    def on_straight_lines(self) -> float:
        """How much of the score comes from the few straight lines that bring most."""
        pieces, support, total = self.pieces, self.estimate.support.copy(), 0.0
        count = FREE_LINES + 2 * len(self.transform.seams)
        for _ in range(count if len(support) else 0):
            line = pieces.on_map[pieces.parents == np.bincount(pieces.parents, support).argmax()][:1]
            if not len(line):
                break
            in_line = (np.abs((pieces.on_map - line[0, 0]) @ normals(line)[0]) < IN_LINE_PX).all(axis=1)
            total, support[in_line] = total + max(float(support[in_line].sum()), 0.0), 0
        return total


def try_on_image(
    overlay: Overlay,
    start: Transform,
    slack_px: float,
    trend: Trend,
    relief: Relief | None = None,
    known: Posterior | None = None,
    circle: tuple[Array, float] | None = None,
    rounds: int = MOST_ROUNDS,
) -> Hypothesis:
    """Fit the image's response near `start`, which is good to `slack_px` beyond what `known` leaves uncertain.

    A `circle`, as its centre and radius, limits the fit to that part of the view.
    """
    pieces = overlay.pieces(start)
    if circle:
        pieces = pieces.take(np.linalg.norm(midpoints(pieces.in_scene) - circle[0], axis=1) < circle[1])
    clues = image_clues(overlay, pieces)
    variances = slack_px**2 + (known.along(clues.points, clues.normals)[1] if known else np.zeros(len(clues.points)))
    estimate = propagate(clues, trend, relief, clues.centres, variances, USUAL_NOISE, rounds)
    return Hypothesis(transform_of(estimate.posterior), estimate, pieces, clues)


def find_shift(clues: Clues, slack_px: float) -> Estimate:
    """The one shift, of about `slack_px`, that the image adds to wherever the clues' pieces were placed."""
    zeros = np.zeros(len(clues.centres))
    return propagate(clues._replace(centres=zeros), _SHIFT, None, zeros, zeros + slack_px**2, USUAL_NOISE)


def closest(points: Array, moves: Array, trend: Trend) -> Transform:
    """The trend that comes nearest to moving some points as given."""
    ways, precisions = np.tile(np.eye(2), (len(points), 1)), np.full(2 * len(points), 100.0)
    sites = Sites(np.repeat(points, 2, axis=0), ways, precisions, precisions * moves.ravel())
    return transform_of(Posterior.of(sites, trend))


def transform_of(posterior: Posterior) -> Transform:
    trend, terms = posterior.trend, posterior.terms.estimate
    seams = tuple(seam._replace(jump=terms[6 + 2 * k : 8 + 2 * k]) for k, seam in enumerate(trend.seams))
    plane = Transform(MODELS_BY_TERMS[np.count_nonzero(terms[:6]) // 2], trend.matrix(terms), None, seams)
    if trend.model == "polynomial":
        lattice = posterior.warp or Warp.over(trend.box, 2 * trend.half_px / POLYNOMIAL_STEPS, margin=4)
        nodes = lattice.nodes.reshape(-1, 2)
        bends = (posterior.moves(nodes) + nodes - plane(nodes)).reshape(lattice.coefficients.shape)
        return with_warp(plane, lattice.through(bends))
    return with_warp(plane, posterior.warp) if posterior.warp else plane


MODELS_BY_TERMS = ("shift", "shift", "similarity", "affine")


def with_warp(plane: Transform, warp: Warp) -> Transform:
    warp = warp.unfolded(plane.matrix[:, :2])
    return replace(plane, model="spline", warp=replace(warp, coefficients=warp.coefficients.round(DECIMALS_PX) + 0.0))


def average(transforms: Sequence[Transform], weights: Array) -> Transform:
    """They share their seams' lines. The warp is on the finest of their lattices."""
    if len(transforms) == 1:
        return transforms[0]
    seams = tuple(
        alike[0]._replace(jump=weights @ [seam.jump for seam in alike])
        for alike in zip(*(each.seams for each in transforms), strict=True)
    )
    plane = Transform("affine", np.tensordot(weights, [each.matrix for each in transforms], 1), None, seams)
    warps = [(weight, each.warp) for weight, each in zip(weights, transforms, strict=True) if each.warp]
    lattice = min((warp for _, warp in warps), key=lambda warp: warp.spacing_px)
    moves = sum(weight * warp(lattice.nodes.reshape(-1, 2)) for weight, warp in warps)
    return with_warp(plane, lattice.through(np.reshape(moves, lattice.coefficients.shape)))
