"""Without a DEM: the relief that a scene's GCPs prove to be there, and that the map does not follow."""

import math
from dataclasses import replace

import numpy as np

from sar2map.pipeline.boxes import cell_centres
from sar2map.pipeline.judge.words import UNFOLLOWED_NOTE, UNFOLLOWED_REASON
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.registration import Check, Registration
from sar2map.pipeline.terrain.control import Control
from sar2map.pipeline.terrain.errors import NINE_IN_TEN

MOST_PX = 5.0  # if such relief misplaces even the confirmed part by more, in multilooked pixels, nothing is vouched for


def with_unfollowed_relief(registration: Registration, scene: Scene) -> Registration:
    """A shore fits as it is, while the slopes above it lie far off. Only a warp can vouch for the ground around it."""
    errors, accuracy, transform = registration.errors, registration.accuracy, registration.transform
    if not (errors and accuracy and transform and scene.georeferencing):
        return registration
    with scene.raster.borrow() as dataset:
        control = Control.of(dataset, scene.georeferencing)
    look = control and control.look()
    if not (control and look):
        return registration
    rough_m = control.roughness_m(cell_centres(errors.ce90_m.shape, errors.cell_px))
    confirmed, unit_m = errors.within(accuracy.covered), accuracy.pixel_m * registration.search["looks"]
    rough_m *= math.sqrt(2)  # the lines that placed the scene lie as far from the surface as any other point
    added_m = NINE_IN_TEN * np.linalg.norm(look.lean) * np.where(confirmed & bool(transform.warp), 0, rough_m)
    usual_px = float(np.median(added_m[confirmed])) / unit_m
    meaning = "CE90 of the relief that the GCPs show and no warp follows, in pixels"
    checks = (*registration.checks, Check("heights", meaning, usual_px, MOST_PX, usual_px <= MOST_PX))
    if usual_px > MOST_PX:
        return replace(registration, reason=UNFOLLOWED_REASON, checks=checks, errors=None, notes=())
    return replace(
        registration,
        checks=checks,
        errors=errors.widened(added_m),
        accuracy=replace(accuracy, ce90_m=float(np.hypot(accuracy.ce90_m, usual_px * unit_m))),
        notes=registration.notes + (UNFOLLOWED_NOTE,) * bool(added_m.max() > MOST_PX * unit_m),
    )
