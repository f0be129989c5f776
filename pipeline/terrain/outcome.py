"""What a DEM adds to a registration once the scene is judged: its record, its notes and its errors."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sar2map.pipeline.boxes import cell_centres
from sar2map.pipeline.judge.accuracy import pooled_ce90
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.terrain.errors import ground_errors_m
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.stage import Setting
from sar2map.pipeline.terrain.unfollowed import with_unfollowed_relief
from sar2map.solvers.compute import Array

LARGEST_LEAN = 2.0  # the CE90 of a lean that nothing is known of
WHOLE = 0.98  # a DEM that covers less of the scene than this is worth a note
CLEAR_STRETCH = 0.5  # the headline error leaves out ground that is foreshortened more, where no line is matched


def best_of(settings: list[Setting], run: Callable[[Setting], Registration]) -> Registration:
    """A later setting is tried only if the scene is refused, or if its ridges could place much of it better.

    The last resort, to leave the DEM out, must also have more evidence than any setting with it.
    """
    ridges = next((each.ridges for each in settings if each.ridges), None)

    def usual_error_m(outcome: Registration) -> float:
        if outcome.errors is None:
            return math.inf
        return float(np.median(outcome.errors.at(ridges.cover.centres))) if ridges else 0.0

    outcomes: list[Registration] = []
    for setting in settings:
        least_m = min(map(usual_error_m, outcomes), default=math.inf)
        if least_m < (setting.ridges.terrain.heights.post_m if setting.ridges else math.inf):
            break
        outcome = _with_terrain(run(setting), setting)
        if not setting.is_last_resort or _evidence(outcome) > max(map(_evidence, outcomes)):
            outcomes.append(outcome)
    return min(outcomes, key=usual_error_m)


def _evidence(outcome: Registration) -> float:
    return next((check.value for check in outcome.checks if check.name == "evidence"), math.inf)  # else tied to a date


def _with_terrain(registration: Registration, setting: Setting) -> Registration:
    if setting.described is None:
        return with_unfollowed_relief(registration, setting.scene)
    registration = replace(registration, terrain=setting.described)
    errors, accuracy, transform = registration.errors, registration.accuracy, registration.transform
    terrain = registration.georeferencing
    if not (errors and accuracy and transform and terrain):
        return registration
    centres = cell_centres(errors.ce90_m.shape, errors.cell_px)
    pixels, confirmed = transform(centres), errors.within(accuracy.covered)
    if ground := setting.unsure:
        heights = ground.height_m(terrain.to_map(pixels))
        errors = errors.widened(_lean_errors_m(heights, confirmed, accuracy.ce90_m))
    if isinstance(terrain, Terrain):
        seen = terrain.sighting(pixels[confirmed])
        is_known = terrain.is_known(terrain.sensor.to_level(pixels[confirmed], seen.height_m))
        is_clear = is_known & (seen.stretch > CLEAR_STRETCH)
        clear = np.flatnonzero(confirmed)[is_clear | ~is_clear.any()]
        errors_m = ground_errors_m(terrain, pixels[clear], errors.ce90_m.ravel()[clear], with_layover=False)
        accuracy = replace(accuracy, ce90_m=pooled_ce90(errors_m))
    notes = [*registration.notes, *setting.notes]
    if isinstance(terrain, Terrain) and (share := setting.described["dem_cover"]) < WHOLE:
        notes.append(f"The DEM covers {share:.0%} of the scene. The rest is placed at guessed heights: see error.tif.")
    return replace(registration, errors=errors, accuracy=accuracy, notes=tuple(notes))


def _lean_errors_m(heights: Array, confirmed: Array, ce90_m: float) -> Array:
    """A lean that the scene told is known only over the heights that are confirmed: a valley says nothing of a peak."""
    low, high = np.percentile(heights[confirmed], [5, 95])
    beyond_m = np.maximum(np.maximum(low - heights, heights - high), 0)
    return beyond_m * min(2 * ce90_m / max(high - low, 1e-9), LARGEST_LEAN)
