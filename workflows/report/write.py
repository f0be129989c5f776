"""`report.html`: one offline page, with the verdict first."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sar2map.pipeline.export.legend import residual_classes
from sar2map.pipeline.export.pictures import WHOLE_PX, Comparison, Picture
from sar2map.pipeline.export.record import Sources
from sar2map.pipeline.export.ties import Ties
from sar2map.pipeline.judge.words import correction_words
from sar2map.pipeline.read.crs import to_degrees
from sar2map.pipeline.read.files import short_name
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.solvers.compute import Array
from sar2map.workflows.arguments import flag
from sar2map.workflows.report import viewer
from sar2map.workflows.report.pages import render
from sar2map.workflows.report.places import CloseLook, Errors, choose_places
from sar2map.workflows.report.words import degrees_words, limit_words, part_words, setting_words

BARS = 40  # of the histogram
MODEL_WORDS = {
    "shift": "a shift",
    "similarity": "a shift, a turn and a change of scale",
    "affine": "an affine correction",
    "polynomial": "a polynomial warp",
    "spline": "a smooth warp",
}


def draft_report(registration: Registration, sources: Sources, scene: Scene, maps: Maps) -> dict[str, Any]:
    """All that the page shows, but for the files beside it."""
    size, ties, to_metres = registration.size, Ties.of(registration), viewer.scale_and_heading(registration)
    is_large, is_refused = max(size) > WHOLE_PX, registration.reason is not None
    whole = Picture.overview(scene) if is_large else Picture.of(scene, (0, 0, *size))
    errors = Errors.of(registration, whole)
    places = choose_places(size, ties, errors, whole)
    close = [Picture.of(scene, place.box) for place in places] if is_large else [whole]
    panes = viewer.panes(Comparison.each(registration, scene, maps, close), is_refused)
    return {
        "registration": registration,
        "accuracy": registration.accuracy,
        "name": short_name(sources.scene),
        "verdict": None if is_refused else _verdict(registration),
        "worst": _worst(registration, places[0], errors) if errors else None,
        "places": [(place, part_words(place.pixel, size, to_metres)) for place in places],
        "looks": whole.looks,
        "tiles": [viewer.tile(picture) for picture in ([whole, *close] if is_large else close)],
        "frames": viewer.boxes(picture.box for picture in close if is_large),
        "panes": [(pane, viewer.lines(pane.segments)) for pane in panes],
        "most_lines": viewer.MOST_LINES,
        "overlays": viewer.overlays(registration, ties, errors, [picture.box for picture in close]),
        "column_m": None if to_metres is None else math.hypot(*to_metres[:, 0]),
        "compass": None if to_metres is None else viewer.compass(to_metres),
        "checks": [(check, limit_words(check)) for check in sorted(registration.checks, key=lambda c: bool(c.passed))],
        "histogram": _histogram(registration, np.hypot(*ties.residuals_m.T)) if len(ties.indices) else None,
        "options": _options(sources),
        "settings": list(_settings(registration, sources)),
    }


def write_report(draft: dict[str, Any], outputs: dict[str, str], path: Path) -> None:
    """`outputs` says, for the name of each file beside the report, what it holds."""
    path.write_text(render("report.html", "viewer.js", outputs=outputs, **draft), encoding="utf-8", errors="replace")


def _verdict(registration: Registration) -> dict[str, str | None]:
    accuracy, transform = registration.accuracy, registration.transform
    assert accuracy and transform
    model = MODEL_WORDS.get(transform.model, transform.model)
    if isinstance(registration.georeferencing, Terrain) and registration.terrain:
        model += f", after terrain correction by {registration.terrain['geometry']}"
    return {"model": model, "correction": correction_words(accuracy) if math.isfinite(accuracy.correction_m) else None}


def _worst(registration: Registration, place: CloseLook, errors: Errors) -> dict[str, Any]:
    georeferencing, transform, accuracy = registration.georeferencing, registration.transform, registration.accuracy
    assert georeferencing and transform and accuracy
    pixel, covered = place.pixel[None], np.reshape(accuracy.covered, (-1, 4))
    return {
        "ce90_m": float(np.nanmax(errors.ce90_m)),
        "degrees": degrees_words(*to_degrees(georeferencing.crs, georeferencing.to_map(transform(pixel)))[0]),
        "is_confirmed": ((pixel >= covered[:, :2]) & (pixel <= covered[:, 2:])).all(axis=1).any(),
    }


def _histogram(registration: Registration, residuals_m: Array) -> dict[str, Any]:
    """The last bar also holds all that lie beyond it."""
    classes = residual_classes(registration)
    reach_m = classes.bounds[-1] * max(math.ceil(np.percentile(residuals_m, 99) / classes.bounds[-1]), 1)
    counts, edges = np.histogram(residuals_m.clip(max=reach_m), BARS, (0, reach_m))
    colours = np.take(classes.colours, classes.of((edges[:-1] + edges[1:]) / 2))
    return {"bars": list(zip(counts, colours, strict=True)), "most": counts.max(), "ticks": edges[:: BARS // 4]}


def _options(sources: Sources) -> list[tuple[str, str]] | None:
    """As on the command line. None if the result does not record them."""
    if sources.options is None:
        return None
    return [(flag(name), value) for name, value in sources.options.items()]


def _settings(registration: Registration, sources: Sources) -> Iterator[tuple[str, str]]:
    yield "Scene", f"{sources.scene} ({registration.size[0]:,} by {registration.size[1]:,} pixels)"
    yield "Read as", setting_words(sources.detected["scene"])
    for layer in sources.detected["maps"]["layers"]:
        yield "Map", setting_words(layer)
    if registration.georeferencing:
        yield "CRS", registration.georeferencing.crs.name
    for name in ("terrain", "search", "seconds"):
        if found := getattr(registration, name):
            yield name.capitalize(), setting_words(found)
