"""The accounts that can be given of how a view of a scene leans, each fitted to the image and with its evidence."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sar2map.pipeline.boxes import corners, moved_box
from sar2map.pipeline.extract import View, extract_view
from sar2map.pipeline.judge.verdict import BEYOND_DOUBT
from sar2map.pipeline.locate.candidates import Candidate, locate, read_lines
from sar2map.pipeline.locate.scope import Scope
from sar2map.pipeline.match.overlay import PIECE_PX, Overlay, take_lines
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import SMALLEST_PX, Scene
from sar2map.pipeline.terrain.cover import Cover
from sar2map.pipeline.terrain.draped import DrapedMaps, Ridges
from sar2map.pipeline.terrain.geometry import Geometry
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.likeness import Likeness, Thumbnail
from sar2map.pipeline.terrain.look import Look
from sar2map.pipeline.terrain.polish import MIXED, Account, Belief, polish, polish_ridges
from sar2map.pipeline.terrain.vote import LEAN_STEP, Scan
from sar2map.pipeline.terrain.voter import Voter, searched_leans
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.segments import midpoints, subdivide

FREE = 1.5  # the deviation of a lean that nothing is known of
STATED = 0.02  # and of a stated one, as a share of it: about half a degree
SLACKS_PX = (2.5, 1.5, 1.0)  # how far off each round of the fit may start
THUMBNAILS_PX = (72, 200)  # the sides on which the shading is searched for, and then refined
SHADING_AZIMUTHS = 8  # a corrected scene's shading does not move with the look, so a few of them will do,
USUAL_DEG = 40.0  # at this incidence
LEAST_SPREAD = 0.3  # any lean at all fits the lines of one height, so the support must come from others too


class Finding(NamedTuple):
    look: Look  # if the scene is corrected, that of its shading
    evidence: float = -math.inf
    spread: float = 0.0  # see `Account`
    is_corrected: bool = False
    shows_shading: bool = False

    @property
    def is_spread(self) -> bool:
        return self.spread > LEAST_SPREAD

    @property
    def is_conclusive(self) -> bool:
        return self.evidence > BEYOND_DOUBT and self.is_spread


@dataclass(frozen=True, eq=False)
class Estimator:
    scene: Scene
    maps: Maps
    scope: Scope
    geometry: Geometry
    ground: Terrain  # for any look
    cover: Cover
    view: View
    height_m: float  # at which the scene is taken to lie about right

    @cached_property
    def level(self) -> Finding | None:
        """No lean: the scene is corrected."""
        return self._located(self.geometry.own, lambda pose: self._level(self.maps, pose.transform, pose.kinds))

    def stated(self, look: Look) -> Finding | None:
        lean_px, terrain = self._to_px @ look.lean, self._terrain(look)
        belief = Belief(lean_px, STATED * float(np.linalg.norm(lean_px)), look.growth)
        if (likeness := self._thumbnails[1].likeness(terrain)).shows:
            return self._shaded(Account(lean_px, likeness.shift_px / self.view.looks, look.growth), belief)

        def fit(pose: Candidate) -> Finding:
            middle = corners(self.view.box).mean(axis=0)
            shift_px = (middle - pose.transform(middle)) / self.view.looks
            return self._found(self._fitted(Account(lean_px, shift_px, look.growth, pose.kinds), belief))

        return self._located(terrain, fit)

    def by_lines(self, scan: Scan) -> Finding | None:
        account = Voter(self.view, self.maps, self.ground, self.height_m, self._to_px, scan).best(self._free)
        return self._found(self._fitted(account, self._free)) if account else None

    def by_shading(self) -> Finding | None:
        """None if the scene does not show it."""

        def likeness(size: int, is_corrected: bool, lean: Array) -> Likeness:
            return self._thumbnails[size].likeness(self._terrain(Look(lean)), is_corrected)

        leans, azimuths = searched_leans(), np.arange(SHADING_AZIMUTHS) * 360 / SHADING_AZIMUTHS
        tried = [(False, lean) for lean in leans[np.rint(leans.sum(axis=1) / LEAN_STEP) % 2 == 0]]  # its peak is broad
        tried += [(True, Look.from_angles(azimuth, USUAL_DEG).lean) for azimuth in azimuths]
        found = parallel_map(lambda each: likeness(0, *each), tried)
        (is_corrected, lean), best = max(zip(tried, found, strict=True), key=lambda each: each[1].correlation)
        if not best.shows:
            return None
        from scipy.optimize import minimize

        until = {"initial_simplex": lean + LEAN_STEP / 2 * np.eye(3, 2), "xatol": 0.01, "fatol": 1.0, "maxfev": 40}
        lean = minimize(lambda at: -likeness(1, is_corrected, at).correlation, lean, (), "Nelder-Mead", options=until).x
        shift_px, look = likeness(1, is_corrected, lean).shift_px, Look(lean, self.height_m)
        if not is_corrected:
            return self._shaded(Account(self._to_px @ lean, shift_px / self.view.looks), self._free)
        maps = DrapedMaps(self._coarse.maps, Ridges(self._terrain(look), self.cover, is_corrected=True))
        level, lines = self._coarse._level(maps, Transform().shifted(-shift_px), MIXED), self.level
        evidence = level.evidence + max(lines.evidence if lines else 0, 0)
        return level._replace(look=look, evidence=evidence, shows_shading=True)

    def _shaded(self, start: Account, belief: Belief) -> Finding:
        """The relief's lines are fitted at their own scale. The map's then add their evidence, and are more exact."""
        ratio = self.view.looks / self._coarse.view.looks
        coarse = self._coarse._fitted(start.scaled(ratio), belief.scaled(ratio), with_ridges=True).scaled(1 / ratio)
        found = self._found(coarse)
        if self.maps.layers and (lines := self._found(self._fitted(coarse, belief))).evidence > 0:
            better = max(found, lines, key=lambda each: (each.is_spread, each.evidence))
            found = better._replace(evidence=found.evidence + lines.evidence)
        return found._replace(shows_shading=True)

    def _located(self, georeferencing: Georeferencing, fit: Callable[[Candidate], Finding]) -> Finding | None:
        """The lean is known, so the usual searches find the pose."""
        found, scope = list[Finding](), replace(self.scope, georeferencing=georeferencing)
        for search in scope.searches if self.maps.layers else ():
            found += map(fit, next(locate(self.view, DrapedMaps(self.maps), scope, search))[:1])
            if found and found[-1].is_conclusive:
                break
        return max(found, key=lambda each: each.evidence, default=None)

    def _level(self, maps: Maps, pose: Transform, kinds: Array) -> Finding:
        looks, still = self.view.looks, np.zeros(2)
        overlay, segments = self._overlay(maps, self.geometry.own, pose)
        rises = self.ground.heights_at(pose(midpoints(segments) * looks)) - self.height_m
        start = Account(still, still, 0.0, kinds)
        account = polish(overlay, segments, rises, 0 * rises, start, Belief(still, 0.0), SLACKS_PX[0])
        return Finding(Look(still), account.evidence, account.spread, is_corrected=True)

    def _fitted(self, account: Account, belief: Belief, with_ridges: bool = False) -> Account:
        """On the map as the registration will see it."""
        looks, middle = self.view.looks, np.divide(self.geometry.size, 2)
        for slack_px in SLACKS_PX:
            if not (look := self._look(account)).is_possible or (slack_px < SLACKS_PX[0] and account.evidence < 0):
                break
            terrain, pose = self._terrain(look), Transform().shifted(-account.shift_px * looks)
            maps = DrapedMaps(self.maps, Ridges(terrain, self.cover) if with_ridges else None)
            overlay, segments = self._overlay(maps, terrain, pose)
            sighting = terrain.sighting(pixels := pose(midpoints(segments) * looks))
            rises = (sighting.lowest_m + sighting.highest_m) / 2 - self.height_m
            levels = pixels - np.outer(rises, account.lean_px * looks)
            nearer_m = (levels - middle) @ self.geometry.to_metres.T @ look.lean / np.linalg.norm(look.lean)
            fit = polish_ridges if with_ridges else polish
            account = fit(overlay, segments, rises, nearer_m, account, belief, slack_px)
        return account

    def _found(self, account: Account) -> Finding:
        if not (look := self._look(account)).is_possible:
            return Finding(look)
        # A shift along the look cannot be told from another reference height.
        lower_m = account.shift_px @ account.lean_px / (account.lean_px @ account.lean_px)
        return Finding(replace(look, height_m=self.height_m - lower_m), account.evidence, account.spread)

    def _overlay(self, maps: Maps, georeferencing: Georeferencing, pose: Transform) -> tuple[Overlay, Array]:
        """The map in pieces, and those where a pose puts them on the view."""
        lines = read_lines(maps, georeferencing, moved_box(self.view.box, pose, 0), self.view)
        segments, parents = subdivide(pose.inverse(lines.segments) / self.view.looks, PIECE_PX)
        return Overlay(self.view, georeferencing, take_lines(lines, parents), MIXED), segments

    def _look(self, account: Account) -> Look:
        return Look(np.linalg.solve(self._to_px, account.lean_px), self.height_m, account.growth)

    def _terrain(self, look: Look) -> Terrain:
        return self.geometry.terrain(replace(look, height_m=self.height_m), self.ground.heights)

    @cached_property
    def _coarse(self) -> Estimator:
        """For the relief's lines alone."""
        view, looks = self.view, Ridges(self.ground, self.cover).least_looks
        looks = min(looks, min(view.valid.shape) * view.looks // SMALLEST_PX)
        view = extract_view(self.scene, view.box, looks, traced=False) if looks > view.looks else view
        return replace(self, view=view, maps=Maps([], []))

    @cached_property
    def _to_px(self) -> Array:
        return np.linalg.inv(self.geometry.to_metres) / self.view.looks

    @property
    def _free(self) -> Belief:
        return Belief(np.zeros(2), FREE * float(np.linalg.norm(self._to_px, 2)))

    @cached_property
    def _thumbnails(self) -> list[Thumbnail]:
        return [Thumbnail.of(self.scene, self.cover.within(self.view.box, 0), side_px) for side_px in THUMBNAILS_PX]
