"""The terrain stage: settle the geometry by which the map is laid on a scene, and whether the DEM joins the map."""

import copy
import logging
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import ndimage

from sar2map.pipeline.boxes import box_around, cell_centres
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.large.sweep import BLOCK_PX
from sar2map.pipeline.locate.scope import Scope
from sar2map.pipeline.locate.views import is_large
from sar2map.pipeline.options import Options
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import SMALLEST_PX, Scene
from sar2map.pipeline.terrain.choice import LEVEL, NEAR, STATED, choose
from sar2map.pipeline.terrain.cover import Cover
from sar2map.pipeline.terrain.dem import Dem
from sar2map.pipeline.terrain.draped import DrapedMaps, Ridges
from sar2map.pipeline.terrain.geometry import Geometry
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.likeness import Thumbnail
from sar2map.pipeline.terrain.look import Look
from sar2map.pipeline.terrain.site import Site

log = logging.getLogger(__name__)

THUMBNAIL_PX = 256  # on which an exact model's shading is sought, where the ground is steepest,
THUMBNAIL_POSTS = 2.0  # in pixels of this many posts
MOST_BLOCKS = 60  # in a large scene the relief's lines are matched so coarsely that it has at most this many blocks


@dataclass(frozen=True, eq=False)
class Setting:
    """What the other stages work with."""

    scene: Scene
    maps: Maps
    scope: Scope
    described: dict[str, Any] | None = None  # for the record; None without a DEM
    notes: tuple[str, ...] = ()
    unsure: Terrain | None = None  # the ground, if it was the scene that told the lean
    is_last_resort: bool = False

    @property
    def ridges(self) -> Ridges | None:
        return self.maps.ridges if isinstance(self.maps, DrapedMaps) else None


def settle(flat: Setting, dem: Any, options: Options) -> list[Setting]:
    """The settings to try, in turn. `flat` is that without a DEM."""
    scene, scope = flat.scene, flat.scope
    if dem is None or scene.flaw:
        return [flat]
    if scope.georeferencing is None:
        raise InputError(
            "A DEM can only be laid under a scene that is roughly placed: leave out --dem or --ignore-georeferencing, "
            "or give the scene a few ground control points."
        )
    geometry, reach_px = Geometry.of(scene, options.look), min(scope.searches[-1].shift, max(scope.size))
    if options.look and geometry.is_certain:
        log.warning("The scene has %s, so --look-azimuth and --incidence are not used", geometry.source)
    site = Site(Dem(dem, options.dem_heights), geometry, Cover.of(scene), reach_px)
    if scene.path in site.dem.files:
        raise InputError(
            "The scene itself was given as the DEM: give --dem a raster of heights, or a folder of those only."
        )
    setting, ridges = _by_model(flat, site) if geometry.is_certain else _by_estimate(flat, site)
    assert setting.described
    log.info("Terrain: %s", setting.described["geometry"])
    settings = _with_ridges(setting, ridges) if ridges else [setting]
    if not (isinstance(terrain := setting.scope.georeferencing, Terrain) and flat.maps.layers):
        return settings
    kept = {key: value for key, value in setting.described.items() if not key.endswith(("_deg", "height_m"))}
    note = "The scene fits the map only without the DEM, so it was not terrain-corrected. Check the DEM."
    described = kept | {"geometry": "none, since the scene does not fit the DEM"}
    return [*settings, replace(flat, described=described, notes=(note,), unsure=terrain, is_last_resort=True)]


def _by_model(flat: Setting, site: Site) -> tuple[Setting, Ridges | None]:
    terrain = site.terrain()
    cover = site.cover(terrain)
    ridges, centres = Ridges(terrain, cover), cell_centres(cover.valid.shape, cover.cell_px)
    side_px = THUMBNAIL_PX * max(THUMBNAIL_POSTS * terrain.heights.post_m / site.geometry.pixel_m, 1)
    density = ridges.density(centres, cover.cell_px).reshape(cover.valid.shape)
    merits = ndimage.uniform_filter(density, math.ceil(side_px / cover.cell_px), mode="constant")
    steepest = cover.centres[merits[cover.valid].argmax()]
    thumbnail = Thumbnail.of(flat.scene, cover.within(box_around(steepest, side_px, flat.scope.size), 0), THUMBNAIL_PX)
    setting = _draped(flat, site, terrain, cover, str(site.geometry.source))
    return setting, ridges if thumbnail.likeness(terrain).shows else None


def _by_estimate(flat: Setting, site: Site) -> tuple[Setting, Ridges | None]:
    geometry, ground = site.geometry, site.for_any_look()
    stated, cover = geometry.look, site.cover(ground, is_level=True)
    account, found = choose(flat.scene, flat.maps, flat.scope, geometry, ground, cover)
    look, notes = found.look, tuple[str, ...]()
    if stated and account != STATED:
        verdict = "was not terrain-corrected again" if account == LEVEL else "was corrected by the look that it shows"
        notes = (f"The scene does not lean as {geometry.source} says, so it {verdict}.",)
    if account == LEVEL:
        words = "none, since the scene is terrain-corrected" + ("" if geometry.is_corrected else " or shows no lean")
        described = {"geometry": words, **site.described(ground.heights, cover), "ridges_matched": False}
        setting = replace(flat, described=described, notes=notes, unsure=None if geometry.is_corrected else ground)
        if not found.shows_shading:
            return setting, None
        return setting, Ridges(geometry.terrain(look, ground.heights), cover, is_corrected=True)
    if account == STATED and stated and stated.height_m is not None and look.height_m is not None:
        # Within reach the stated height stands, so that what is wrong with it is reported as part of the correction.
        off_px = abs(look.height_m - stated.height_m) * np.linalg.norm(look.lean) / geometry.pixel_m
        look = replace(look, height_m=stated.height_m) if off_px < NEAR.reach_px else look
    terrain, source = site.terrain(look), geometry.source if account == STATED else "a look estimated from the scene"
    cover = site.cover(terrain)
    setting = _draped(flat, site, terrain, cover, str(source))
    setting = replace(setting, notes=notes, unsure=None if account == STATED else terrain)
    return setting, Ridges(terrain, cover) if found.shows_shading else None


def _draped(flat: Setting, site: Site, terrain: Terrain, cover: Cover, source: str) -> Setting:
    sensor, is_laid_level = terrain.sensor, not (site.geometry.model or site.geometry.control)
    middle = sensor.to_level(np.divide([flat.scope.size], 2), sensor.height_m)
    described = {
        "geometry": source,
        **Look(sensor.level.jacobian_m(middle) @ sensor.lean(middle, sensor.height_m)[0]).described,
        **({"reference_height_m": round(float(sensor.height_m), 2)} if is_laid_level else {}),
        **site.described(terrain.heights, cover),
        "ridges_matched": False,
    }
    return Setting(flat.scene, DrapedMaps(flat.maps), replace(flat.scope, georeferencing=terrain), described)


def _with_ridges(setting: Setting, ridges: Ridges) -> list[Setting]:
    """If the relief's lines need coarser pixels than the vectors do, the vectors are first tried alone."""
    looks, size, cover = ridges.least_looks, setting.scope.size, ridges.cover
    if is_large(size):
        looks = max(looks, math.ceil(math.sqrt(cover.valid.sum() / MOST_BLOCKS) * cover.cell_px / BLOCK_PX))
    scene = copy.copy(setting.scene)
    scene.least_looks = min(looks, min(size) // SMALLEST_PX)
    described = (setting.described or {}) | {"ridges_matched": True}
    shaded = replace(setting, scene=scene, maps=DrapedMaps(setting.maps, ridges), described=described)
    if not setting.maps.layers:
        return [shaded]
    return [setting, shaded] if looks > 1 else [shaded, setting]
