"""Choose among the accounts of a scene whose geometry is not certain: the stated look, another one, or no lean."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sar2map.pipeline.judge.verdict import LEAST_EVIDENCE
from sar2map.pipeline.locate.scope import Scope
from sar2map.pipeline.locate.views import first_views
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.terrain.cover import Cover
from sar2map.pipeline.terrain.draped import DrapedMaps, Ridges
from sar2map.pipeline.terrain.estimate import Estimator, Finding
from sar2map.pipeline.terrain.geometry import Geometry
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.look import Look
from sar2map.pipeline.terrain.site import STEEPEST_LEAN
from sar2map.pipeline.terrain.vote import Scan

log = logging.getLogger(__name__)

NEAR, WIDE = Scan(cell_px=3, reach_px=48.0), Scan(cell_px=6, reach_px=200.0)
LEAD = 10.0  # log odds by which the scene must prefer another account to the stated look or, without one, to no lean
FLAT_PX = 1.0  # if all heights lie within this many pixel widths of each other, no scene can tell its look
STATED, FREE, LEVEL = "stated", "free", "level"
# And the share of its evidence that it must lead by. A free look can also make up for a DEM's own error.
LEAD_SHARES = {(FREE, LEVEL): 0.05, (LEVEL, STATED): 0.15, (FREE, STATED): 0.4}


def choose(
    scene: Scene, maps: Maps, scope: Scope, geometry: Geometry, ground: Terrain, cover: Cover
) -> tuple[str, Finding]:
    """Which account the scene bears out, and what it says. `ground` is for any look."""
    heights = ground.heights_at(cover.centres)
    mean_m, stated = float(heights.mean()), geometry.look
    usual_m = 0.0 if geometry.control else stated.height_m if stated and stated.height_m is not None else mean_m
    usual = STATED if stated else LEVEL
    default = Finding(replace(stated or Look(np.zeros(2)), height_m=usual_m), is_corrected=not stated)
    best = {usual: default}
    if np.ptp(heights) < FLAT_PX * geometry.pixel_m or (geometry.is_corrected and maps.layers):
        return usual, default

    def enter(name: str, finding: Finding | None) -> bool:
        """Returns whether it is conclusive."""
        log.debug("The %s account: %s", name, finding)
        if finding is None or (name == LEVEL and stated and not finding.is_spread):
            return False
        if finding.evidence > max(best.get(name, default).evidence, 0 if name == LEVEL else LEAST_EVIDENCE):
            best[name] = finding
        return finding.is_conclusive

    def trials() -> Iterator[tuple[Estimator, Scan, bool]]:
        """A scene is laid on a stated height, its mean height or the ellipsoid. Each is new the first time it comes."""
        for view in first_views(scene, DrapedMaps(maps, None if maps.layers else Ridges(ground, cover)), scope):
            first = Estimator(scene, maps, scope, geometry, ground, cover, view, usual_m)
            reach_m = WIDE.reach_px * view.looks * geometry.pixel_m / STEEPEST_LEAN
            others = [each for each in (mean_m, 0.0) if abs(each - usual_m) > reach_m]
            enter(LEVEL, first.level)
            yield from ((first, NEAR, True), (first, WIDE, False))
            yield from ((replace(first, height_m=each), WIDE, True) for each in others)

    for estimator, scan, is_new in trials():
        is_told = bool(stated and is_new and enter(STATED, estimator.stated(stated)))
        # One with ridges says nothing against no lean, which has not been given its own yet.
        is_told = is_told and not best[STATED].shows_shading
        is_told = is_told and best[STATED].evidence > 2 * best.get(LEVEL, default).evidence
        if is_new and not is_told and (shaded := estimator.by_shading()):
            is_told = enter(LEVEL if shaded.is_corrected else FREE, shaded)
        if maps.layers and not is_told:
            enter(FREE, estimator.by_lines(scan))
        if any(each.is_conclusive for each in best.values()):
            break
    name = max(best, key=lambda each: best[each].evidence)
    lead = best[name].evidence - max(best[usual].evidence, 0)
    name = name if lead > max(LEAD, LEAD_SHARES.get((name, usual), 0) * best[name].evidence) else usual
    return name, best[name]
