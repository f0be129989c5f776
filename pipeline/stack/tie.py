"""Ties one date to another, cell by cell, from an overview down to the finest scale."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import ndimage, stats

from sar2map.pipeline.boxes import box_around, cell_centres, moved_box
from sar2map.pipeline.export.carry import pixel_mappings
from sar2map.pipeline.export.placement import lattice, tiles
from sar2map.pipeline.extract import choose_scale
from sar2map.pipeline.fit.hypothesis import transform_of
from sar2map.pipeline.judge.error import UNKNOWN_PX, UNSEEN_SLOPE, ce90
from sar2map.pipeline.nodes import Mapping
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.response import SINGLE_LOOK_STEP
from sar2map.pipeline.stack.correlation import (
    CELL_PX,
    CHANNELS,
    MEDIAN_SQUARE,
    REACH_PX,
    Peaks,
    Surfaces,
    best_shift,
    box_sums,
    features,
    find_peaks,
    surfaces,
    usual_step,
)
from sar2map.pipeline.stack.view import read_through
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.field.posterior import Posterior, Sites
from sar2map.solvers.field.relief import TIERS, Relief
from sar2map.solvers.field.trend import Trend

OVERVIEW_PX = 256  # the side at which a date is first sought
TURNS_DEG = (0, 1.2, -1.2, 2.4, -2.4, 3.6, -3.6)  # each step moves the overview's rim by about a peak's width
LEAST_LEAD = 1.25  # of the best shift over any other; among thousands of chance peaks none leads by so much
FINER = 3  # from one scale to the next, so that an error of two pixels stays within reach
PINNED_PX = 0.7  # a peak that is less sharp may be of one straight line, along which the cell could slide
MOST_PIXELS = 32e6  # of the finest scale
SAMPLE_PX, MOST_LOOKS = 384, 4  # the side of the part whose speckle may ask for a coarser one, and how much coarser
TILE_CELLS = 22  # are compared at a time, each way
SETTLED_PX = 0.25  # after a larger move the finest scale is compared once more, since peaks lean to whole pixels
FLOORS_PX = (2.0, 0.7, 0.2, 0.05)  # added to each peak's noise, from one round of the fit to the next
STRAY, STRAY_PX = 3.5, 1.0  # a peak that misses the fit by more deviations and more pixels is of something else
BEND_PX = 4.0  # the deviation of a warp between two dates
DECISIVE, MOST_ODDS = 8.0, 3.0  # log odds: that settle a question, and that one cell can give
PARTS = ((1, 4), (4, 1), (1, 9), (9, 1), (3, 3), (5, 5), (9, 9))  # rows and columns of cells that are judged together
FEATURELESS = 0.35  # a cell with a smaller share of the structure of those that agree best may be all speckle
INFLATION = 2.0  # of the posterior's variance, which knows of no peak but the one that was taken
TIGHT, MANY = 0.38, 16  # the least sharpness between dates of one geometry, and the cells that it takes to tell
PLANE_PX, FEW = 0.1, 0.05  # no warp is tried if the peaks scatter less about a plane, and a smaller share strays
WHOLE = 0.9  # of the cells with data
LEAST_SHARE = 0.2  # of the cells that show something: with fewer tied, they are not of one place
SHARED_PX = 0.04  # the error that all cells may share, as the resampling and the peaks' shapes make it


@dataclass(frozen=True, eq=False)
class Tie:
    """The arrays are of square cells, which start at the scene's top-left corner."""

    transform: Transform  # from the scene's pixels to the reference's
    cell_px: int
    errors_px: Array  # the CE90, in the scene's pixels
    valid: Array  # whether the scene has data
    tied: Array  # whether the reference bears it out
    doubted: Array  # whether it may lie anywhere
    sharpness: float  # 1 for an image with itself, and less the more the two differ in geometry
    points: Array  # (n, 2) the scene's sharp peaks that agree with the transform,
    targets: Array  # and where they say that they belong

    @property
    def share(self) -> float:
        """Of what can be told: open water is neither tied nor doubted."""
        return float(self.tied.sum() / (self.tied | (self.doubted & self.valid)).sum())

    @property
    def usual_error_px(self) -> float:
        return float(np.median(self.errors_px[self.tied]))

    @property
    def is_tight(self) -> bool:
        """Whether the two are of one geometry."""
        return self.sharpness >= TIGHT

    @property
    def is_whole(self) -> bool:
        return self.is_tight and 1 - float(self.doubted[self.valid].mean()) >= WHOLE


class _Fit(NamedTuple):
    posterior: Posterior
    strays: float  # the share of the peaks that miss it by more than their noise explains
    scatter_px: float  # of the peaks about it, beyond their noise


def guess_between(scene: Scene, reference: Scene) -> Array | None:
    """From the scene's pixels to the reference's, as their files have it. If one says nothing, they are centred."""
    sizes = [(each.width, each.height) for each in (scene, reference)]
    if scene.georeferencing and reference.georeferencing:
        return nearest_affine(pixel_mappings(scene.georeferencing, reference.georeferencing, sizes[1])[0], sizes[0])
    return np.column_stack([np.eye(2), np.subtract(sizes[1], sizes[0]) / 2])


def nearest_affine(mapping: Mapping, size: tuple[int, int]) -> Array | None:
    """As a 2 x 3 matrix, or None if the mapping fails."""
    pixels = lattice(size, 9)
    moved = mapping(pixels)
    if not np.isfinite(moved).all():
        return None
    return np.linalg.lstsq(np.column_stack([pixels, np.ones(len(pixels))]), moved)[0].T


def tie(scene: Scene, reference: Scene, guess: Array | None) -> Tie | None:
    """`guess` takes the scene's pixels to the reference's, to within half the scene and 4 degrees.

    None if the two are not seen to be of one place.
    """
    if guess is None:
        return None
    rough = Transform("affine", guess)
    found = correct(scene, reference, rough, rough.inverse)
    return found and replace(found, transform=followed_by(found.transform, guess), targets=rough(found.targets))


def correct(scene: Scene, reference: Scene, rough: Mapping, back: Mapping) -> Tie | None:
    """The same for any `rough` way to the reference's pixels. The tie's transform is then to be followed by that."""
    size = scene.width, scene.height
    if (guess := nearest_affine(rough, size)) is None:
        return None
    finest = _finest_looks(scene, reference, guess)
    looks = max(round(math.sqrt(math.prod(size)) / OVERVIEW_PX), finest)
    if (correction := _seek(scene, reference, rough, back, looks)) is None:
        return None
    steps = math.ceil(math.log(looks / finest, FINER) - 1e-9)
    scales = np.geomspace(looks, finest, steps + 1).round().astype(int).tolist()
    for looks in [*scales, finest]:
        if (found := _refine(scene, reference, rough, correction, looks)) is None:
            return None
        centres = cell_centres(found.tied.shape, found.cell_px)[found.tied.ravel()]
        moves, correction = (found.transform(centres) - correction(centres)), found.transform
        if looks == finest and np.sqrt((moves**2).mean()) < SETTLED_PX * looks:
            break
    return found


def _finest_looks(scene: Scene, reference: Scene, guess: Array) -> int:
    """At which the reference's structure stands out, and the scene's speckle is lighter than a single look's."""
    size, scale = (scene.width, scene.height), abs(np.linalg.det(guess[:, :2])) ** 0.5
    centre = np.divide(size, 2)
    sample = reference.read(box_around(guess @ [*centre, 1], SAMPLE_PX, (reference.width, reference.height)))
    looks = max(round(choose_scale(sample).looks / scale), math.ceil(math.sqrt(math.prod(size) / MOST_PIXELS)))
    while looks < MOST_LOOKS and usual_step(scene.read(box_around(centre, SAMPLE_PX, size), looks)) > SINGLE_LOOK_STEP:
        looks += 1
    return looks


def followed_by(transform: Transform, matrix: Array) -> Transform:
    linear, warp = matrix[:, :2], transform.warp
    warp = warp and replace(warp, coefficients=warp.coefficients @ linear.T)
    return Transform("spline" if warp else "affine", linear @ transform.matrix, warp).shifted(matrix[:, 2])


def _seek(scene: Scene, reference: Scene, rough: Mapping, back: Mapping, looks: int) -> Transform | None:
    whole, centre = (0, 0, scene.width, scene.height), np.array([scene.width, scene.height]) / 2
    under = moved_box((0, 0, reference.width, reference.height), back, 0)
    low, high = np.maximum(under[:2], -centre).astype(int), np.minimum(under[2:], 3 * centre).astype(int)
    if (high - low).min() < CELL_PX * looks // 2 or min(whole[2:]) < 2 * REACH_PX * looks:
        return None
    other, image = features(read_through(reference, rough, (*low, *high), looks)), scene.read(whole, looks)
    for turn_deg, first in itertools.product(TURNS_DEG, range(CHANNELS)):  # with the gradient's sign, and without
        turned = ndimage.rotate(image, -turn_deg, reshape=False, order=1, cval=np.nan) if turn_deg else image
        shift, lead = best_shift(features(turned)[first:], other[first:])
        if lead > LEAST_LEAD:
            cos, sin = math.cos(math.radians(turn_deg)), math.sin(math.radians(turn_deg))
            linear = np.array([[cos, -sin], [sin, cos]])
            return Transform("affine", np.column_stack([linear, centre - linear @ centre + low + shift * looks]))
    return None


def _refine(scene: Scene, reference: Scene, rough: Mapping, correction: Transform, looks: int) -> Tie | None:
    """Its transform is a better correction, which the guess is still to follow."""
    cells = _compare(scene, reference, lambda pixels: rough(correction(pixels)), looks)
    found, before = find_peaks(cells), correction.scaled(1 / looks)
    if not len(found.points):
        return None
    fit = _fit(found, before, np.array([0, 0, scene.width, scene.height]) / looks)
    after, centres = transform_of(fit.posterior), cell_centres(cells.structures.shape, CELL_PX)
    shifts = before.inverse(after(centres)) - centres
    departures_px = {shape: cells.pooled(shape).departures(shifts) for shape in ((1, 1), *PARTS[:-2])}
    is_sharp = found.variances.max(axis=1) < PINNED_PX**2
    is_pinned = np.append(is_sharp, False)[found.owners]
    tied, doubted = _survey(cells, cells.scores_at(shifts), departures_px[1, 1] > STRAY_PX, is_pinned)
    if tied.sum() < max(LEAST_SHARE * np.count_nonzero(cells.variances[tied | doubted]), 1):
        return None
    spread = INFLATION * fit.posterior.at(centres)[1] + (fit.scatter_px**2 + SHARED_PX**2) * np.eye(2)
    gaps_px = CELL_PX * ndimage.distance_transform_edt(~tied)
    terms_px = (
        ce90(spread).reshape(tied.shape),
        np.where(doubted, UNKNOWN_PX + gaps_px, UNSEEN_SLOPE * gaps_px),
        np.max([ndimage.maximum_filter(each, np.maximum(shape, 3)) for shape, each in departures_px.items()], axis=0),
    )
    errors_px, valid = np.linalg.norm(terms_px, axis=0) * looks, np.isfinite(cells.structures)
    sharpness = cells.sharpness(np.where(tied.reshape(-1, 1), shifts, 2.0 * CELL_PX)) if tied.sum() >= MANY else 1.0
    targets = before(found.points + found.shifts)
    agree = is_sharp & (np.linalg.norm(after(found.points) - targets, axis=1) < STRAY_PX)
    ends = found.points[agree] * looks, targets[agree] * looks
    return Tie(after.scaled(looks), CELL_PX * looks, errors_px, valid, tied, doubted, sharpness, *ends)


def _compare(scene: Scene, reference: Scene, to_reference: Mapping, looks: int) -> Surfaces:
    cell_px, rim_px = CELL_PX * looks, REACH_PX * looks
    boxes = tiles((-(-scene.width // cell_px), -(-scene.height // cell_px)), TILE_CELLS)

    def compare(cells: tuple[int, ...]) -> Surfaces:
        left, top, right, bottom = (cell_px * each for each in cells)
        box = left - rim_px, top - rim_px, right + rim_px, bottom + rim_px
        return surfaces(features(scene.read(box, looks)), features(read_through(reference, to_reference, box, looks)))

    parts = zip(boxes, parallel_map(compare, boxes), strict=True)
    rows = [[part for _, part in row] for _, row in itertools.groupby(parts, lambda each: each[0][1])]
    joined = (np.vstack([np.hstack([part[k] for part in row]) for row in rows]) for k in range(len(Surfaces._fields)))
    return Surfaces(*joined).calibrated()


def _fit(found: Peaks, before: Transform, box: Array) -> _Fit:
    """A plane or, if the peaks ask for it, a rolling warp. Those that stray are given ever less weight."""
    points, normals, noise = found.points.repeat(2, axis=0), found.axes.reshape(-1, 2), found.variances.ravel()
    moves = ((before(found.points + found.shifts).repeat(2, axis=0) - points) * normals).sum(axis=1)
    start = moves - ((before(points) - points) * normals).sum(axis=1)
    trend = Trend(box)

    def solve(relief: Relief | None) -> tuple[_Fit, Sites]:
        misses = start
        for floor_px in FLOORS_PX:
            variances = noise + max(_scatter_px(misses, noise), floor_px) ** 2
            precisions = 1 / variances / (1 + misses**2 / variances / STRAY**2) ** 2
            sites = Sites(points, normals, precisions, precisions * moves)
            posterior = Posterior.of(sites, trend, relief)
            misses = moves - (posterior.moves(points) * normals).sum(axis=1)
        return _Fit(posterior, 2 * (misses**2 > STRAY**2 * noise).mean(), _scatter_px(misses, noise)), sites

    plane = solve(None)[0]
    relief = Relief.over(box, TIERS[0], BEND_PX * np.eye(2))
    if not relief.is_affordable or (plane.scatter_px < PLANE_PX and plane.strays < FEW):
        return plane
    bent, sites = solve(relief)
    gain = bent.posterior.log_evidence - Posterior.of(sites, trend).log_evidence
    return bent if gain > 2 * DECISIVE else plane


def _scatter_px(misses: Array, noise: Array) -> float:
    """What must surely be added to the noise, for the median miss to be as expected. A few misses prove little."""
    sharp = noise < 1
    if not sharp.any():
        return 0.0
    expected = noise[sharp] * (1 + 6 / math.sqrt(sharp.sum()))
    return math.sqrt(max(np.median(misses[sharp] ** 2 / MEDIAN_SQUARE - expected), 0))


def _survey(cells: Surfaces, scores: Array, strays: Array, is_pinned: Array) -> tuple[Array, Array]:
    """The cells that the reference bears out, and those that show something which it does not.

    Where the two agree, a cell's score is taken to be exponential, plus noise. No cell is doubted on its own, since its
    ground may just have changed. What is not tied beside a doubted part is doubted too, as is the rim of both.
    """
    compared, around = cells.variances > 0, np.ones((3, 3), bool)
    usual, high = np.percentile(scores[compared], [60, 95])
    best = compared & (scores >= np.clip(MOST_ODDS, usual, high))  # so that a wide sea does not set the standard
    shows = cells.structures > FEATURELESS * np.median(cells.structures[best])
    usual = max(float(np.median(scores[best])) / 1.6, 0.5)  # that is the 80th percentile of an exponential
    odds = stats.exponnorm.logpdf(scores, usual) - stats.norm.logpdf(scores)
    odds = np.where(strays, -MOST_ODDS, odds.clip(-MOST_ODDS * shows, MOST_ODDS) * compared)
    pooled = np.array([box_sums(odds, shape) for shape in PARTS])
    is_clear, is_borne_out = odds >= MOST_ODDS, (odds > 0) | (pooled[-1] > DECISIVE)
    doubted = np.where(compared, (pooled.min(axis=0) < -DECISIVE) & ~is_clear, shows)
    doubted &= compared | ~ndimage.binary_dilation(compared, around)
    doubted = ndimage.binary_propagation(doubted, mask=doubted | (odds < 0) | ~is_borne_out)
    doubted = ndimage.binary_dilation(ndimage.binary_dilation(doubted, around, 3, doubted | ~is_pinned), around)
    return compared & is_borne_out & ~strays & ~doubted, doubted
