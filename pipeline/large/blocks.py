"""Examine one block of a large scene: with a quick look where the others put it, or by a search of its own."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sar2map.pipeline.boxes import Box, box_around, moved_box
from sar2map.pipeline.contest import Contest, contend
from sar2map.pipeline.examine.seek import SOUGHT
from sar2map.pipeline.extract import Scale, View, extract_view
from sar2map.pipeline.fit.clues import image_clues
from sar2map.pipeline.fit.hypothesis import USUAL_NOISE, Hypothesis, find_shift
from sar2map.pipeline.judge.findings import Findings
from sar2map.pipeline.judge.survey import DOUBTING, gains_of, grain_of, weakest
from sar2map.pipeline.judge.verdict import LEAST_EVIDENCE, check_place, is_beyond_doubt, passed
from sar2map.pipeline.locate.candidates import locate_window, read_lines
from sar2map.pipeline.match.overlay import Overlay
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.field.propagation import Clues, support_at
from sar2map.solvers.field.relief import Relief
from sar2map.solvers.problem import Solver

# In multilooked pixels.
MARGIN_PX = 32  # a block is solved with this much of its neighbours
PROBE_PX = 224  # the side of a quick look
NEAR_PX = 32.0  # a block is sought this near to where the others put it, before it is sought afar
PROBED_PX = 2.0  # a quick look will do if it finds the map this near,
LOOSER = 1.4  # and its lines scatter no more than this many times as widely as the first view's
MOST_DISPERSION = 3.0  # and do not pull together in patches, as they do over relief


class Anchor(NamedTuple):
    """The displacement of one point, in the scene's pixels."""

    point: Array
    move: Array
    covariance: Array


@dataclass(frozen=True, eq=False)
class Block:
    box: Box
    anchors: list[Anchor]  # none if the block is not confirmed
    findings: Findings | None = None  # if it was solved
    is_doubted: bool = False  # whether it should show the map and does not
    has_data: bool = True  # in most of it


@dataclass(frozen=True, eq=False)
class Examiner:
    scene: Scene
    maps: Maps
    solver: Solver
    scale: Scale
    first: Overlay  # of the view that found the scene's place
    usual: Hypothesis  # and how the map showed there
    ignored: list[int]  # layers

    def probe(self, box: Box, spot: Array, guess: Transform) -> Block | None:
        """None if a quick look around `spot` leaves any doubt."""
        looks = self.scale.looks
        view = extract_view(self.scene, box_around(spot, PROBE_PX * looks, self._size), scale=self.scale, traced=False)
        estimate = find_shift(clues := self._clues(view, guess), 1.0)
        if estimate.log_evidence < LEAST_EVIDENCE or estimate.dispersion > MOST_DISPERSION:
            return None
        if weakest(estimate.support.sum(), grain_of(clues, estimate.support).sum()) < -DOUBTING:  # it may have slid
            return None
        terms, sites = estimate.posterior.terms, estimate.sites
        if (
            np.linalg.norm(terms.mean[:2]) > PROBED_PX
            or estimate.noise.scatter_px > LOOSER * self.usual.estimate.noise.scatter_px
        ):
            return None
        point = looks * np.average(sites.points, axis=0, weights=sites.precisions + 1e-9)
        return Block(
            box, [Anchor(point, guess(point) - point + looks * terms.mean[:2], looks**2 * terms.covariance[:2, :2])]
        )

    def solve(self, box: Box, guess: Transform) -> Block:
        looks = self.scale.looks
        left, top, right, bottom = np.clip(moved_box(box, Transform(), MARGIN_PX * looks), 0, self._size * 2).tolist()
        view = extract_view(self.scene, (left, top, right, bottom), scale=self.scale)
        contest = Contest(view)
        for shift_px in (NEAR_PX, SOUGHT.shift):
            candidates = locate_window(
                view, self.maps, self.first.georeferencing, guess, shift_px * looks, self.ignored
            )
            candidates = [replace(each, relief=self.hills) for each in candidates]
            contest = contend(contest, candidates, self.maps, True, self.solver)
            if is_beyond_doubt(contest):
                break
        if contest.examination and passed(check_place(contest)):
            findings = Findings.of(contest.examination)
            return Block(box, _anchors(findings, box), findings)
        clues = self._clues(view, guess)
        gains = gains_of(clues, support_at(clues, PROBED_PX**2 / 4, USUAL_NOISE), self.usual)
        return Block(box, [], is_doubted=bool(gains.sum() < -DOUBTING), has_data=bool(view.valid.mean() > 0.5))

    @property
    def hills(self) -> Relief | None:
        """What the first view learnt of them, if it saw them as finely as a block does."""
        relief, is_alike = self.usual.posterior.relief, self.first.view.looks == self.scale.looks
        return relief if relief and relief.is_rough and relief.look is not None and is_alike else None

    @property
    def _size(self) -> tuple[int, int]:
        return self.scene.width, self.scene.height

    def _clues(self, view: View, guess: Transform) -> Clues:
        lines = read_lines(
            self.maps, self.first.georeferencing, moved_box(view.box, guess, 8 * view.looks), view, self.ignored
        )
        overlay = Overlay(view, self.first.georeferencing, lines, self.first.kinds)
        return image_clues(overlay, overlay.pieces(guess.scaled(1 / view.looks)))


def _anchors(findings: Findings, box: Box) -> list[Anchor]:
    """One for each quarter of the block that is confirmed."""
    points, errors_m = findings.centres[findings.confirmed], findings.ce90_m[findings.confirmed]
    inside = ((points >= box[:2]) & (points < box[2:])).all(axis=1)
    quarters = np.where(inside, (2 * points > np.add(box[:2], box[2:])) @ [1, 2], -1)
    variances = (errors_m / 2.15) ** 2 / abs(np.linalg.det(findings.to_metres))
    found = []
    for quarter in np.unique(quarters[inside]):
        own = points[quarters == quarter]
        moves = findings.transform(own) - own
        found.append(
            Anchor(own.mean(axis=0), moves.mean(axis=0), np.eye(2) * np.median(variances[quarters == quarter]))
        )
    return found
