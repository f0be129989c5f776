"""Propose where a view lies on the map: near where its georeferencing says, or anywhere."""

from __future__ import annotations

import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.extract import Box, View
from sar2map.pipeline.job import Job
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import MapLines, Maps
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.fields import Lines
from sar2map.solvers.pose import propose_poses
from sar2map.solvers.vote import Search

log = logging.getLogger(__name__)

USUAL = Search(shift=120.0, turn_deg=10.5, scale=0.055)  # 100 px, 10 degrees and 5 %, each with a margin
ANYWHERE = Search(scale=0.115, mirror=True)  # a stated pixel size is good to 10 %
QUICK_SCORE = 14.0  # standard deviations; chance reaches about 10
QUICK_DRIFT_PX = 8.0  # at the corners; a pose that turns or scales by more may have slipped on a regular grid
FINEST_PX = (2.0, 3.0)  # the pose's last grid, in multilooked pixels; what is finer is left to the solver
FINEST_CELLS = 110  # a small view takes the finer one, to tell a road from its two edges with so few lines
SIMPLIFY_PX = 0.4  # the map is straightened by less than the image could show
WARP_MARGIN_PX = 64  # the map is kept this far around a posed view
WIDEST_SEARCH = 24  # sides of the view; the vote's time grows with the square of this
MAP_SHARES = (1 / 6, 2.0)  # with no pixel size, the view is taken to span between these shares of the map's side


@dataclass(frozen=True, eq=False)
class Candidate:
    """A pose to hand to the solver: `transform` is a first correction of `georeferencing`."""

    georeferencing: Georeferencing
    transform: Transform
    score: float
    kinds: Array  # how much each kind of line backs it
    map_lines: MapLines | None = None  # if they have been read already

    def lines_around(self, view: View, maps: Maps) -> MapLines:
        box = _reach(view.box, self.transform, WARP_MARGIN_PX * view.looks)
        if self.map_lines is None:
            return maps.lines(self.georeferencing, box, SIMPLIFY_PX * view.looks)
        starts, ends = self.map_lines.segments.swapaxes(0, 1)
        inside = (np.maximum(starts, ends) > box[:2]) & (np.minimum(starts, ends) < box[2:])
        return MapLines(*(column[inside[:, 0] & inside[:, 1]] for column in vars(self.map_lines).values()))


def searches(job: Job, view: View) -> list[Search]:
    """What to search for a first view, in turn. Most scenes are only shifted, which is quick to find."""
    if not job.georeferencing:
        return [ANYWHERE]
    search = _usual_search(job, job.georeferencing)
    if 2 * search.shift > WIDEST_SEARCH * _side(view.box):
        raise InputError(
            f"The search radius is over the limit of {WIDEST_SEARCH // 2 * _side(view.box)} pixels for this scene: "
            "give a smaller one, or place the scene roughly first."
        )
    return [Search(search.shift, turn_deg=0.0), search]


def locate(view: View, job: Job, search: Search) -> list[Candidate]:
    """The likeliest places of a first view, best first."""
    with job.timing("pose"):
        if georeferencing := job.georeferencing:
            margin_px = _margin_px(view.box, job, search) + WARP_MARGIN_PX * view.looks / 2
            map_lines = job.maps.lines(
                georeferencing, _reach(view.box, Transform(), margin_px), SIMPLIFY_PX * view.looks
            )
            return _locate_near(view, map_lines, georeferencing, Transform(), search, np.divide(job.size, 2))
        spacings = spacings_m(job, view.box)
        if len(spacings) > 1:
            log.warning(
                "With no --pixel-size, all sizes from %.3g to %.3g m are searched", spacings[-1][0], spacings[0][0]
            )
        found = [each for spacing_m in spacings for each in _locate_anywhere(view, job.maps, spacing_m)]
        return sorted(found, key=lambda candidate: -candidate.score)


def is_plain_shift(candidates: list[Candidate], view: View) -> bool:
    """A pose that is strong, and still a shift once rescored, needs no vote on turns and scales."""
    if not candidates or candidates[0].score < QUICK_SCORE:
        return False
    moves = candidates[0].transform(_corners(view.box)) - _corners(view.box)
    return bool(np.linalg.norm(moves - moves.mean(axis=0), axis=1).max() < QUICK_DRIFT_PX * view.looks)


def locate_window(
    view: View, maps: Maps, georeferencing: Georeferencing, guess: Transform, shift_px: float
) -> list[Candidate]:
    """For a window that the others have placed to within `shift_px`."""
    corners = _corners(view.box)
    plane = Transform("affine", np.linalg.lstsq(np.column_stack([corners, np.ones(4)]), guess(corners))[0].T)
    box = _reach(view.box, plane, shift_px + WARP_MARGIN_PX * view.looks / 2)
    return _locate_near(
        view, maps.lines(georeferencing, box, SIMPLIFY_PX * view.looks), georeferencing, plane, Search(shift_px, 0.0)
    )


def check_searchable(job: Job) -> None:
    """Raise if no search could succeed."""
    if not job.models:
        raise InputError("A shift cannot place a scene that has no georeferencing: choose another --model.")
    if georeferencing := job.georeferencing:
        if job.options.spacing_m:
            log.warning("The scene is georeferenced, so --pixel-size is not used without --ignore-georeferencing")
        whole = (0, 0, *job.size)
        margin_px = _margin_px(whole, job, _usual_search(job, georeferencing))
        if not job.maps.overlaps(georeferencing, _reach(whole, Transform(), margin_px)):
            raise InputError(
                "The map does not overlap the scene: check the map and its CRS or, if the scene is badly placed, "
                "give --search-radius or --ignore-georeferencing."
            )


def describe_search(job: Job, view: View) -> dict[str, Any]:
    """What was searched, for the record."""
    return {"solver": job.options.solver_name, "looks": view.looks, **_scope(job, view.box)}


def _scope(job: Job, box: Box) -> dict[str, Any]:
    if job.georeferencing:
        search = _usual_search(job, job.georeferencing)
        return {
            "scope": "near the georeferencing",
            "shift_px": search.shift,
            "turn_deg": search.turn_deg,
            "scale": search.scale,
        }
    sizes_m = [math.sqrt(across * down) for across, down in spacings_m(job, box)]
    return {
        "scope": "anywhere on the map, at any heading, mirrored or not",
        "pixel_size_m": [min(sizes_m) / (1 + ANYWHERE.scale), max(sizes_m) * (1 + ANYWHERE.scale)],
    }


def spacings_m(job: Job, box: Box) -> list[tuple[float, float]]:
    """The pixel spacings to search with: the given one, that of ignored georeferencing, or else a wide range."""
    if job.options.spacing_m:
        return [job.options.spacing_m]
    if own := job.scene.georeferencing:
        across, down = np.linalg.norm(own.jacobian_m(np.divide(job.size, 2)), axis=0)
        return [(across, down)]
    low, high = np.multiply(MAP_SHARES, _side(job.maps.grid(1.0)[1]) / _side(box))
    count = math.ceil(math.log(high / low) / (2 * math.log1p(ANYWHERE.scale))) + 1
    return [(size, size) for size in np.geomspace(high, low, count).tolist()]


def _usual_search(job: Job, georeferencing: Georeferencing) -> Search:
    if not job.options.search_radius_m:
        return USUAL
    pixel_m = np.linalg.norm(georeferencing.jacobian_m(np.divide(job.size, 2)), axis=0).min()
    return replace(USUAL, shift=max(USUAL.shift, float(job.options.search_radius_m / pixel_m)))


def _margin_px(box: Box, job: Job, search: Search) -> float:
    """How far the search can move any part of a box. It turns and scales about the scene's centre."""
    return search.shift + search.drift * np.linalg.norm(_corners(box) - np.divide(job.size, 2), axis=1).max()


def _locate_near(
    view: View,
    map_lines: MapLines,
    georeferencing: Georeferencing,
    guess: Transform,
    search: Search,
    pivot: Array | None = None,
) -> list[Candidate]:
    lines = view.lines._replace(segments=guess(view.lines.segments))
    poses = propose_poses(lines, Lines.plain(map_lines.segments), search, _finest_px(view), pivot)
    return [
        Candidate(georeferencing, Transform("affine", matrix @ _square(guess.matrix)), score, kinds, map_lines)
        for matrix, score, kinds in poses
    ]


def _locate_anywhere(view: View, maps: Maps, spacing_m: tuple[float, float]) -> list[Candidate]:
    """Each candidate brings a georeferencing of the given pixel shape, as near to its pose as that allows."""
    pixel_m = math.sqrt(spacing_m[0] * spacing_m[1])
    stretch = np.divide(spacing_m, pixel_m)
    grid, box = maps.grid(pixel_m)
    if _side(box) > WIDEST_SEARCH * _side(view.box):
        raise InputError(
            f"With no georeferencing the map may be at most {WIDEST_SEARCH} times as wide as the searched view, and "
            f"at {pixel_m:.3g} m a pixel it is {_side(box) / _side(view.box):.0f} times: clip the map to the region, "
            "or check --pixel-size."
        )
    log.info("Searching the whole map at %.3g m a pixel", pixel_m)
    model = Lines.plain(maps.lines(grid, box, SIMPLIFY_PX * view.looks).segments)
    lines = view.lines._replace(segments=view.lines.segments * stretch)
    centre, candidates = _corners(view.box).mean(axis=0), []
    for matrix, score, kinds in propose_poses(lines, model, ANYWHERE, _finest_px(view)):
        left, scales, right = np.linalg.svd(matrix[:, :2])
        pose, linear = matrix * [*stretch, 1], left @ right * math.sqrt(scales.prod()) * stretch
        placing = _square(np.column_stack([linear, pose @ [*centre, 1] - linear @ centre]))
        rest = Transform("affine", np.linalg.solve(placing, _square(pose))[:2])
        candidates.append(Candidate(Georeferencing(grid.crs, grid.matrix @ placing), rest, score, kinds))
    return candidates


def _finest_px(view: View) -> float:
    return float(np.clip(math.sqrt(view.valid.sum()) / FINEST_CELLS, *FINEST_PX)) * view.looks


def _square(matrix: Array) -> Array:
    return np.vstack([matrix, [0, 0, 1]])


def _corners(box: Box) -> Array:
    return np.array([box[:2], (box[2], box[1]), box[2:], (box[0], box[3])], float)


def _reach(box: Box, transform: Transform, margin_px: float) -> Box:
    moved = transform(_corners(box))
    (left, top), (right, bottom) = np.floor(moved.min(axis=0) - margin_px), np.ceil(moved.max(axis=0) + margin_px)
    return int(left), int(top), int(right), int(bottom)


def _side(box: Box) -> int:
    return max(box[2] - box[0], box[3] - box[1])
