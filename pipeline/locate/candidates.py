"""Propose where a view lies on the map: near where its georeferencing says, or anywhere."""

import itertools
import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sar2map.pipeline.boxes import Box, corners, moved_box, side
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.extract import View
from sar2map.pipeline.locate.scope import WIDEST_MAP, WIDEST_SEARCH, Scope
from sar2map.pipeline.match.overlay import Overlay, take_lines
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import MapLines, Maps
from sar2map.pipeline.registration import LINE_KINDS
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.field.relief import Relief
from sar2map.solvers.headings import Lines, bounds
from sar2map.solvers.pose import propose_poses
from sar2map.solvers.segments import lengths
from sar2map.solvers.vote import Search

log = logging.getLogger(__name__)

FINEST_PX = (2.0, 3.0)  # the pose's last grid, in multilooked pixels; what is finer is left to the solver
FINEST_CELLS = 110  # a small view takes the finer one, to tell a road from its two edges with so few lines
SIMPLIFY_PX = 0.4  # the map is straightened by less than the image could show
DENSEST_PX = 2.5  # lines that lie closer than this on average cannot be told apart, and their crossings are countless
TILE_SPANS = 10  # of the view's diagonal, in a tile of a wide map: small enough for the processor's cache
USUAL_SPANS = 3  # the usual limits of the evidence allow for a map this wide
STANDS_OUT = 1.25  # the first search is worth following up only if its best pose scores this many times the next
SIZE_STANDS_OUT = 2.0  # and a pixel size is tried at once if it scores this many times what the others do
WARP_MARGIN_PX = 64  # the map is kept this far around a posed view


@dataclass(frozen=True, eq=False)
class Candidate:
    """A pose to hand to the solver: `transform` is a first correction of `georeferencing`."""

    georeferencing: Georeferencing
    transform: Transform
    score: float
    kinds: Array  # how much each kind of line backs it
    map_lines: MapLines | None = None  # if they have been read already
    breadth: float = 0.0  # the logarithm of how many times more places than usual it was chosen from
    relief: Relief | None = None  # see `Overlay`

    def overlay(self, view: View, maps: Maps) -> Overlay:
        box = moved_box(view.box, self.transform, WARP_MARGIN_PX * view.looks)
        kinds = np.pad(self.kinds, (0, len(LINE_KINDS) - len(self.kinds)))  # a small view may lack some
        if self.map_lines is None:
            return Overlay(view, self.georeferencing, read_lines(maps, self.georeferencing, box, view), kinds)
        starts, ends = self.map_lines.segments.swapaxes(0, 1)
        inside = ((np.maximum(starts, ends) > box[:2]) & (np.minimum(starts, ends) < box[2:])).all(axis=1)
        return Overlay(view, self.georeferencing, self.map_lines, kinds, self.relief).keeping(inside)


def read_lines(
    maps: Maps, georeferencing: Georeferencing, box: Box, view: View, ignored: Sequence[int] = ()
) -> MapLines:
    """The map within a box, without the `ignored` layers. Of a map too dense to see, the longest lines are kept."""
    lines = maps.lines(georeferencing, box, SIMPLIFY_PX * view.looks)
    sizes, kept = lengths(lines.segments), ~np.isin(lines.features[:, 0], ignored)
    if len(sizes) and sizes.sum() > (
        most := math.prod(np.ptp(bounds(lines.segments), axis=0) + WARP_MARGIN_PX) / (DENSEST_PX * view.looks)
    ):
        order = np.argsort(-sizes, kind="stable")
        kept[order[sizes[order].cumsum() > most]] = False
    return lines if kept.all() else take_lines(lines, kept)


def locate(view: View, maps: Maps, scope: Scope, search: Search) -> Iterator[list[Candidate]]:
    """The likeliest places of a first view, best first. A long search gives them early too, when one stands out."""
    if georeferencing := scope.georeferencing:
        if 2 * search.shift > WIDEST_SEARCH * side(view.box):
            search = replace(search, shift=WIDEST_SEARCH * side(view.box) / 2)
        margin_px = scope.margin_px(view.box, search) + WARP_MARGIN_PX * view.looks / 2
        map_lines = read_lines(maps, georeferencing, moved_box(view.box, Transform(), margin_px), view)
        found = locate_near(view, map_lines, georeferencing, Transform(), search, np.divide(scope.size, 2))
        is_unclear = len(found) > 1 and found[0].score < STANDS_OUT * found[1].score
        yield [] if is_unclear and search is scope.searches[0] else found  # a later search comes back to them
        return
    spacings = scope.spacings_m(maps, view.box)
    if len(spacings) > 1:
        log.warning("With no --pixel-size, all sizes from %.3g to %.3g m are searched", spacings[-1][0], spacings[0][0])
    found, tops, given = [], [], 0.0
    for k in sorted(range(len(spacings)), key=lambda k: abs(k - len(spacings) // 2)):  # from the middle outward
        new = _locate_anywhere(view, maps, spacings[k], search)
        found = sorted(found + new, key=lambda candidate: -candidate.score)
        tops.append(max((each.score for each in new), default=0.0))
        *others, best = sorted(tops)
        if len(tops) == len(spacings) or (others and best > max(given, SIZE_STANDS_OUT * float(np.median(others)))):
            given = best
            yield found


def locate_window(
    view: View, maps: Maps, georeferencing: Georeferencing, guess: Transform, shift_px: float, ignored: Sequence[int]
) -> list[Candidate]:
    """For a window that the others have placed to within `shift_px`."""
    points = corners(view.box)
    plane = Transform("affine", np.linalg.lstsq(np.column_stack([points, np.ones(4)]), guess(points))[0].T)
    box = moved_box(view.box, plane, shift_px + WARP_MARGIN_PX * view.looks / 2)
    return locate_near(
        view, read_lines(maps, georeferencing, box, view, ignored), georeferencing, plane, Search(shift_px, 0.0)
    )


def locate_near(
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


def _locate_anywhere(view: View, maps: Maps, spacing_m: tuple[float, float], search: Search) -> list[Candidate]:
    """Each candidate brings a georeferencing of the given pixel shape, as near to its pose as that allows."""
    pixel_m = math.sqrt(spacing_m[0] * spacing_m[1])
    stretch = np.divide(spacing_m, pixel_m)
    grid, box = maps.grid(pixel_m)
    if side(box) > WIDEST_MAP * side(view.box):
        raise InputError(
            f"With no georeferencing the map may be at most {WIDEST_MAP} times as wide as the searched view, and "
            f"at {pixel_m:.3g} m a pixel it is {side(box) / side(view.box):.0f} times: clip the map to the region, "
            "or check --pixel-size."
        )
    lines, poses = view.lines._replace(segments=view.lines.segments * stretch), []
    span_px = float(np.linalg.norm(np.ptp(corners(view.box), axis=0) * stretch)) * (1 + search.scale)
    tiles = _tiles(box, span_px)
    for count, tile in enumerate(tiles, 1):
        log.info("Searching the map at %.3g m a pixel, part %d of %d", pixel_m, count, len(tiles))
        poses += propose_poses(
            lines, Lines.plain(read_lines(maps, grid, tile, view).segments), search, _finest_px(view)
        )
    centre, candidates, breadth = (
        corners(view.box).mean(axis=0),
        [],
        2 * math.log(max(side(box) / span_px / USUAL_SPANS, 1)),
    )
    for matrix, score, kinds in poses:
        left, scales, right = np.linalg.svd(matrix[:, :2])
        pose, linear = matrix * [*stretch, 1], left @ right * math.sqrt(scales.prod()) * stretch
        placing = _square(np.column_stack([linear, pose @ [*centre, 1] - linear @ centre]))
        rest = Transform("affine", np.linalg.solve(placing, _square(pose))[:2])
        candidates.append(Candidate(Georeferencing(grid.crs, grid.matrix @ placing), rest, score, kinds, None, breadth))
    return candidates


def _tiles(box: Box, span_px: float) -> list[Box]:
    """They cover the box, and overlap so that anything `span_px` wide lies wholly in one."""
    spans = []
    for low, high in np.reshape(box, (2, 2)).T:
        edges = np.linspace(low, high - span_px, max(math.ceil((high - low) / span_px / TILE_SPANS), 1) + 1)
        spans.append([(round(start), round(end + span_px)) for start, end in itertools.pairwise(edges)])
    return [(left, top, right, bottom) for top, bottom in spans[1] for left, right in spans[0]]


def _finest_px(view: View) -> float:
    return float(np.clip(math.sqrt(view.valid.sum()) / FINEST_CELLS, *FINEST_PX)) * view.looks


def _square(matrix: Array) -> Array:
    return np.vstack([matrix, [0, 0, 1]])
