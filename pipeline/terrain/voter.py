"""Propose a lean from the map's lines alone: a vote, whose best peaks are each fitted to the image."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sar2map.pipeline.boxes import moved_box
from sar2map.pipeline.extract import View
from sar2map.pipeline.locate.candidates import read_lines
from sar2map.pipeline.match.overlay import PIECE_PX, Overlay, take_lines
from sar2map.pipeline.nodes import mesh
from sar2map.pipeline.read.maps import MapLines, Maps
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.polish import MIXED, Account, Belief, polish
from sar2map.pipeline.terrain.vote import LEAN_STEP, Ballot, Peak, RaisedPieces, Scan, fine_steps
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.segments import midpoints, subdivide

SEARCHED_DEG = (20.0, 60.0)  # the incidences of nearly all scenes; the fit may go beyond them
MOST_CUT = 60_000  # pieces of the map whose heights are looked up
MOST_SPREAD = 30  # cells that a lean between two projections may move a piece; the time goes as the square of this
COARSEST_PX = 16  # in larger cells the lines are lost, and a peak is out of the fit's reach
PEAKS = 16  # that are fitted,
MOST_FITTED = 3000  # each to so many pieces


def searched_leans() -> Array:
    """A square lattice, in metres east and north for a metre of height."""
    most, least = 1 / np.tan(np.radians(SEARCHED_DEG))
    steps = LEAN_STEP * np.arange(-round(most / LEAN_STEP), round(most / LEAN_STEP) + 1)
    leans = mesh(steps, steps).reshape(-1, 2)
    return leans[(np.hypot(*leans.T) > least - LEAN_STEP / 2) & (np.hypot(*leans.T) < most)]


@dataclass(frozen=True, eq=False)
class Voter:
    view: View
    maps: Maps
    ground: Terrain  # whose level pixels are the scene's own
    height_m: float  # at which the scene is taken to lie about right
    to_px: Array  # from metres east and north to multilooked pixels
    scan: Scan

    def best(self, belief: Belief) -> Account | None:
        """None if no line of the map has a height, or the relief moves them too far for this view."""
        short, (pieces, parents) = self._cut(1.5 * self.scan.cell_px)[0], self._cut(PIECE_PX / 2)
        if not (len(short.rises) and len(parents)):
            return None
        overlay = Overlay(self.view, self.ground.sensor.level, take_lines(self._lines, parents), MIXED)
        spread_px = float(np.percentile(np.abs(short.rises), 98) * LEAN_STEP / 2 * np.linalg.norm(self.to_px, 2))
        cell_px = max(self.scan.cell_px, math.ceil(spread_px / MOST_SPREAD))
        if cell_px > COARSEST_PX:
            return None
        fine_px = fine_steps(float(short.rises.std()), self.to_px, cell_px)
        ballot = Ballot.of(self.view, self.scan._replace(cell_px=cell_px), spread_px)
        peaks = parallel_map(lambda lean_px: ballot.peak(short, lean_px, fine_px), searched_leans() @ self.to_px.T)

        def fit(peak: Peak) -> Account:
            account = Account(peak.lean_px, peak.shift_px, 0.0, peak.kinds)
            for slack_px in (cell_px, cell_px / 2):
                segments, seen = pieces.projected(account.lean_px)
                segments += account.shift_px
                kept = np.flatnonzero(overlay.is_valid(midpoints(segments)))[:MOST_FITTED]
                rises, some = pieces.rises[seen[kept]].mean(axis=1), overlay.keeping(seen[kept])
                account = polish(some, segments[kept], rises, 0 * rises, account, belief, slack_px)
            return account

        fitted = parallel_map(fit, sorted(peaks, key=lambda peak: -peak.score)[:PEAKS])
        return max(fitted, key=lambda each: each.evidence)

    @cached_property
    def _lines(self) -> MapLines:
        most_px = float(np.linalg.norm(self.to_px, 2)) / math.tan(math.radians(SEARCHED_DEG[0]))
        rise_m = np.abs(np.subtract(self.ground.heights.range_m, self.height_m)).max()
        box = moved_box(self.view.box, Transform(), (self.scan.reach_px + most_px * rise_m) * self.view.looks)
        return read_lines(self.maps, self.ground.sensor.level, box, self.view)

    def _cut(self, longest_px: float) -> tuple[RaisedPieces, Array]:
        """In a random order, with the line of each."""
        looks, step_px, heights = self.view.looks, self.scan.cell_px, self.ground.heights
        segments, parents = subdivide(self._lines.segments / looks, longest_px)
        chosen = np.random.default_rng(0).permutation(len(segments))[:MOST_CUT]
        segments, parents = segments[chosen], parents[chosen]
        around = midpoints(segments)[:, None] + step_px * np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
        places = self.ground.places(np.hstack([segments, around]).reshape(-1, 2) * looks).reshape(-1, 6, 2)
        rises, is_known = heights.at(places) - self.height_m, heights.is_known(places[:, 0])
        pieces = RaisedPieces(segments, rises[:, :2], (rises[:, 2:4] - rises[:, 4:]) / (2 * step_px))
        return pieces.take(is_known), parents[is_known]
