"""The poses that control points suggest. Any of them may be wrong, so each group that agrees suggests its own."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from sar2map.pipeline.clicks.points import Clicks
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array

ROUGH_PX = 10.0  # a rough click lies within this many multilooked pixels of the truth
MOST_PROPOSERS, MOST_STARTS = 8, 7  # three clicks that disagree give that many: three pairs, mirrored or not, and all
MOST_OBLONG = 8.0  # three clicks that make a pixel longer than this, against its width, hold a wrong one
SIZE_SLACK = 1.5  # nor are those right that miss a known pixel size by this factor

Model = Callable[[Array, Array], Array]  # from points and their targets, both about their means, to a 2 x 2 matrix


class Start(NamedTuple):
    georeferencing: Georeferencing
    guess: Transform  # a first correction of it
    pixels: Array  # of the clicks that agree with it
    is_shift: bool


def starts_near(clicks: Clicks, georeferencing: Georeferencing, looks: int) -> list[Start]:
    """For a scene whose georeferencing is to be corrected."""
    found = _agreeing(clicks.pixels, clicks.targets(georeferencing), [(1, _shift), (2, _turn)], looks)
    return [
        Start(georeferencing, Transform("affine", matrix), clicks.pixels[own], count == 1)
        for count, matrix, own in found
    ]


def starts_anywhere(clicks: Clicks, maps: Maps, spacing_m: tuple[float, float] | None, looks: int) -> list[Start]:
    """For a scene that has none. Two clicks cannot tell whether it is mirrored."""
    grid, stretch = maps.grid(1.0)[0], np.array(spacing_m or (1.0, 1.0))

    def shaped(flip: float) -> Model:
        return lambda points, targets: _turn(points * stretch * [flip, 1], targets) * stretch * [flip, 1]

    models = [(2, shaped(1)), (2, shaped(-1)), (3, lambda points, targets: np.linalg.lstsq(points, targets)[0].T)]
    return [
        Start(
            Georeferencing(grid.crs, grid.matrix @ np.vstack([matrix, [0, 0, 1]])),
            Transform(),
            clicks.pixels[own],
            False,
        )
        for _, matrix, own in _agreeing(clicks.pixels, clicks.targets(grid), models, looks)
        if not spacing_m or abs(math.log(abs(np.linalg.det(matrix[:, :2])) / stretch.prod())) < 2 * math.log(SIZE_SLACK)
    ]


def _shift(points: Array, targets: Array) -> Array:
    return np.eye(2)


def _turn(points: Array, targets: Array) -> Array:
    """With a change of scale."""
    factor = np.vdot(points @ [1, 1j], targets @ [1, 1j]) / (points**2).sum()
    return np.array([[factor.real, -factor.imag], [factor.imag, factor.real]])


def _agreeing(
    pixels: Array, targets: Array, models: list[tuple[int, Model]], looks: int
) -> list[tuple[int, Array, Array]]:
    """For each pose: how many clicks its model needs, its matrix, and which agree. The best supported come first.

    A pose is left out if a simpler one, or one of more clicks, explains all of its own.
    """
    kept: list[tuple[int, Array, Array]] = []
    poses = [
        (count, *pose) for count, model in models for pose in _poses(pixels, targets, count, model, ROUGH_PX * looks)
    ]
    for count, matrix, own in sorted(poses, key=lambda pose: (-pose[2].sum(), pose[0])):
        if not any(
            fewer <= count and theirs[own].all() and (fewer, -theirs.sum()) < (count, -own.sum())
            for fewer, _, theirs in kept
        ):
            kept.append((count, matrix, own))
    return kept[:MOST_STARTS]


def _poses(pixels: Array, targets: Array, count: int, model: Model, rough_px: float) -> Iterator[tuple[Array, Array]]:
    def fit(chosen: Array) -> Array | None:
        points, places = pixels[chosen] - pixels[chosen].mean(axis=0), targets[chosen] - targets[chosen].mean(axis=0)
        if count > 1 and np.linalg.svd(points, compute_uv=False)[count - 2] < rough_px:  # too close, or in line
            return None
        if not (linear := model(points, places)).any() or (count == 3 and np.linalg.cond(linear) > MOST_OBLONG):
            return None
        return np.column_stack([linear, targets[chosen].mean(axis=0) - linear @ pixels[chosen].mean(axis=0)])

    seen = set()
    proposers = np.random.default_rng(0).permutation(len(pixels))[:MOST_PROPOSERS]
    for chosen in (np.arange(len(pixels)), *map(np.array, itertools.combinations(proposers, count))):
        if len(chosen) < count or (matrix := fit(chosen)) is None:
            continue
        own = np.linalg.norm(Transform("affine", matrix).inverse(targets) - pixels, axis=1) < rough_px
        if own.sum() >= count and own.tobytes() not in seen and (matrix := fit(own)) is not None:
            seen.add(own.tobytes())
            yield matrix, own
