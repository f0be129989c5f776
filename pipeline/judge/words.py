"""Why a scene is refused and what might cure that, and what was followed or set aside in one that is not."""

import math
from collections.abc import Sequence

import numpy as np
import shapely

from sar2map.pipeline.boxes import cell_centres
from sar2map.pipeline.examine.examination import Examination
from sar2map.pipeline.judge.findings import Findings
from sar2map.pipeline.locate.scope import Scope
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.registration import Accuracy, Check
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.solvers.compute import Array

THIN_OVERLAP = 0.1  # of the scene
OVERLAP_CELLS = 64  # across the scene, in which that is measured
MOST_NAMED = 3  # misplaced parts

_REASONS = {
    "evidence": "The scene's lines agree with the map no better than chance would.",
    "rival": "Another placement fits about as well: the map is too regular here, or its lines all run one way, or it "
    "shows another place. A layer with other features, such as roads or water, may settle it.",
    "variety": "Only a few straight lines match, and those could fit anywhere. Add a layer with more features.",
    "regions": "The map fits part of the scene, but another part clearly belongs elsewhere. {parts} Register the parts "
    "separately or, if the ground is steep, {steep}.",
    "confirmed": "One part of the scene matches the map, but the rest does not bear it out. If the ground is steep, "
    "{steep}. If the map is right only there, cut the scene to that part.",
    "relief": "The ground is too rough to follow from this map: parts of the scene do not match where their "
    "surroundings do. Add a layer with more features, or {steep}.",
    "precision": "The matches are too few or too nearly parallel to fix the position. Add a layer with more features "
    "or, if the ground is steep, {steep}.",
    "model": "The model that was asked for cannot fit all parts of the scene. Leave out --model.",
}
UNFOLLOWED_REASON = (
    "The scene is not terrain-corrected, and its ground control points show mountains that this map cannot follow: its "
    "lines may fit while the slopes beside them lie far off. Give a DEM with --dem."
)
UNFOLLOWED_NOTE = (
    "The scene is not terrain-corrected, and has hills where the map confirms nothing. Give a DEM with --dem."
)


def reason_for(checks: Sequence[Check], findings: Findings | None, scope: Scope, maps: Maps) -> str | None:
    """From the first check that failed, if any did."""
    names = [check.name for check in checks if not check.passed]
    if not names:
        return None
    # A mosaic's parts are each other's rivals, and a few straight lines lead nothing: the later check is the cause.
    failed = names[1] if names[:2] in (["rival", "regions"], ["rival", "variety"]) else names[0]
    steep = (
        "check the DEM, or give a finer one" if isinstance(scope.georeferencing, Terrain) else "give a DEM with --dem"
    )
    if not maps.layers:
        return (
            "The scene does not show the DEM's relief clearly enough to be placed by that alone: the ground is too "
            "flat, the DEM too coarse, or the shading was taken out. Give a map too."
        )
    if failed == "regions":
        assert findings
        parts = (
            f"That in {_place(box)} lies {heading(findings.to_metres @ jump)} of where the rest would put it."
            for box, jump in findings.misplaced[:MOST_NAMED]
        )
        return _REASONS[failed].format(parts=" ".join(parts), steep=steep)
    if failed != "model" and (overlap := _overlap(scope, maps)) < THIN_OVERLAP:
        return (
            f"The map and the scene overlap too little: as georeferenced, the map covers {overlap:.0%} of the scene. "
            f"Give a map of more of it. {_remedy(scope)}"
        )
    if failed in ("evidence", "rival", "variety"):
        mountains = f" If the ground is mountainous, {steep}." if scope.georeferencing else ""
        return f"{_REASONS[failed]} {_remedy(scope)}{mountains}"
    return _REASONS[failed].format(steep=steep)


def notes_on(findings: Findings, examination: Examination, maps: Maps) -> tuple[str, ...]:
    looks = examination.fit.overlay.view.looks
    notes = [
        f"The map's layers disagree: {_layer_name(maps, layer)} lies "
        f"{heading(findings.to_metres @ jump * looks)} of the others, and was set aside. Check its CRS and datum."
        for layer, jump in examination.layers_apart.items()
    ]
    points = findings.centres[findings.valid]
    for seam in findings.transform.seams:
        if (beyond := seam.beyond(points)).any():
            place = _place(np.append(points[beyond].min(axis=0), points[beyond].max(axis=0)))
            notes.append(
                f"The scene is a mosaic. Beyond a seam, the {beyond.mean():.0%} of it in {place} was moved "
                f"{heading(findings.to_metres @ seam.jump)} more than the rest."
            )
    return tuple(notes)


def correction_words(accuracy: Accuracy) -> str:
    if math.isnan(accuracy.correction_m):
        return "none to give: it was placed from scratch"
    if math.isnan(accuracy.east_m):  # a result of format version 1
        return f"{accuracy.correction_m:.3g} m"
    parts = [heading(np.array([accuracy.east_m, accuracy.north_m]))]
    if abs(accuracy.turn_deg) >= 0.001:
        parts.append(
            f"a turn of {abs(accuracy.turn_deg):.3f} degrees {'' if accuracy.turn_deg > 0 else 'anti'}clockwise"
        )
    if abs(accuracy.scale - 1) >= 1e-5:
        parts.append(f"a scale of {accuracy.scale:.5f}")
    return ", ".join(parts) + ("; it was already in place, within the error" if accuracy.in_place else "")


def heading(move_m: Array) -> str:
    """
    >>> heading(np.array([-120.4, 3.26]))
    '120 m west and 3.3 m north'
    """
    sides = (("east", "west"), ("north", "south"))
    return " and ".join(
        f"{abs(part):,.{0 if abs(part) >= 10 else 1 if abs(part) >= 1 else 2}f} m {names[int(part < 0)]}"
        for part, names in zip(move_m, sides, strict=True)
    )


def _layer_name(maps: Maps, layer: int) -> str:
    count = len(maps.layers)
    return f"{maps.layers[layer].layer} (layer {layer + 1} of {count})" if layer < count else "the relief of the DEM"


def _place(box: Array) -> str:
    left, top, right, bottom = (round(edge) for edge in box)
    return f"columns {left:,} to {right:,} and rows {top:,} to {bottom:,}"


def _overlap(scope: Scope, maps: Maps) -> float:
    """The share of the scene that lies within the outline of the map's lines there."""
    if scope.georeferencing is None:
        return 1.0
    cell_px = math.ceil(max(scope.size) / OVERLAP_CELLS)
    density = maps.density(scope.georeferencing, (0, 0, *scope.size), cell_px)
    outline = shapely.convex_hull(shapely.multipoints(cell_centres(density.shape, cell_px)[density.ravel() > 0]))
    return float(shapely.buffer(outline, cell_px / 2).area / math.prod(scope.size))


def _remedy(scope: Scope) -> str:
    if scope.georeferencing:
        return (
            "If the scene may be further off than was searched, give a wider --search-radius or, if it may be turned "
            "further or mirrored, --ignore-georeferencing."
        )
    if scope.spacing_m:
        return "Check that the map covers the scene, and that --pixel-size is good to 10 %."
    return "Check that the map covers the scene, and give --pixel-size if you know it."
