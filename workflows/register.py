"""The main job: register a scene to a map."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from sar2map.pipeline.accuracy import measure_accuracy
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.extract import extract_view
from sar2map.pipeline.judge import REASONS, check_fit, check_placement
from sar2map.pipeline.locate import *
from sar2map.pipeline.options import Options
from sar2map.pipeline.patch import join_matches, study
from sar2map.pipeline.read.maps import Maps, open_maps
from sar2map.pipeline.read.scene import Scene, open_scene
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.timing import Stopwatch
from sar2map.solvers.problem import Solver
from sar2map.workflows.result import Result

log = logging.getLogger(__name__)


def register(
    scene: Any,
    maps: Any,
    pixel_size: float | Sequence[float] | None = None,
    solver: str | Solver = "relaxation",
    *,
    model: str = "auto",
    search_radius: float | None = None,
    ignore_georeferencing: bool = False,
    band: Any = None,
    units: str | None = None,
    layer: Any = None,
    where: str | None = None,
    map_crs: Any = None,
) -> Result:
    options = Options.checked(solver, model, pixel_size, search_radius, ignore_georeferencing)
    with open_scene(scene, band, units) as opened:
        reference = open_maps(maps, layer, where, map_crs)
        return Result.of(_place(opened, reference, options), opened, reference)


def _place(scene: Scene, maps: Maps, options: Options) -> Registration:
    size, watch = (scene.width, scene.height), Stopwatch()
    own = None if options.ignore_georeferencing else scene.georeferencing
    if scene.flaw:
        return Registration(scene.flaw, size, own, had_georeferencing=bool(own))
    if own:
        shift_px = max(SHIFT_PX, (options.search_radius_m or 0) / np.linalg.norm(own.jacobian_m(np.divide(size, 2)), axis=0).min())
        if not maps.overlaps(own, usual_search((0, 0, *size), size, shift_px)[1]):
            raise InputError("The map does not overlap the scene: check its CRS, or try --search-radius or --ignore-georeferencing.")
    with watch("extract"):
        view = extract_view(scene, (0, 0, *size), int(np.ceil(np.sqrt(size[0] * size[1] / 12e6))))
    log.info("Extracted %d lines", len(view.lines.segments))
    with watch("pose"):
        if own:
            candidates = locate_near(view, size, own, maps, shift_px)
        else:
            spacings = [options.spacing_m] if options.spacing_m else [(m, m) for m in likely_pixel_sizes(view, maps)]
            candidates = sorted((c for spacing in spacings for c in locate_anywhere(view, maps, spacing)), key=lambda c: -c.score)
    models = options.models if own or len(options.models) == 1 else options.models[1:]
    close = [c for c in candidates[:4] if c.score >= 0.7 * candidates[0].score]
    patches = [p for c in close if (p := study(view, c, maps, options.solver, models, watch))]
    if not patches:
        return Registration(REASONS["evidence"], size, own, had_georeferencing=bool(own))
    best, *rivals = sorted(patches, key=lambda patch: -patch.evidence.strength)
    accuracy = measure_accuracy(best.fit, [best], size, bool(own))
    checks = (*check_placement(best, rivals), *check_fit(best.evidence, accuracy, best.looks))
    reason = next((REASONS[check.name] for check in checks if not check.passed), None)
    search = {"pose": [round(c.score, 1) for c in candidates[:4]], "studied": [round(p.evidence.strength, 1) for p in patches]}
    return Registration(reason, size, best.georeferencing, best.fit.transform, accuracy, checks, join_matches([best]), bool(own), search, watch.seconds)
