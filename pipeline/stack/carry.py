"""A date's registration, from its tie to another date and that one's registration."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sar2map.pipeline.boxes import cell_centres
from sar2map.pipeline.export.carry import pixel_mappings
from sar2map.pipeline.export.placement import lattice
from sar2map.pipeline.fit.hypothesis import with_warp
from sar2map.pipeline.judge.accuracy import error_map, measure_accuracy
from sar2map.pipeline.judge.error import ISLAND_SLOPE, UNKNOWN_PX, UNSEEN_SLOPE
from sar2map.pipeline.judge.findings import Findings
from sar2map.pipeline.judge.model import with_model
from sar2map.pipeline.judge.verdict import LARGEST_ERROR_PX, check_model, passed
from sar2map.pipeline.nodes import Mapping
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.registration import Check, ErrorMap, Matches, Registration
from sar2map.pipeline.stack.tie import Tie, nearest_affine
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.field.spline import Warp
from sar2map.solvers.field.trend import Seam
from sar2map.solvers.segments import midpoints

LEAST_TIED = 0.5  # of a date, for the tie alone to place it
LEANING_PX = 3.0  # buildings and trees set opposite passes about this far apart, in multilooked pixels
FOLLOWED_PX = 0.02  # two corrections in turn are written as one, this well
MOST_NODES = 200_000
MODEL_REASON = "The model that was asked for does not fit this date: leave out --model."
PART_NOTE = "{:.0%} of this date does not match the other dates, and may lie anywhere: see error.tif."


class Stated(NamedTuple):
    """Where the two files have their scenes, unless that is to be ignored."""

    date: Georeferencing | None = None
    lead: Georeferencing | None = None


def between(one: Registration, other: Registration) -> Mapping:
    """From the pixels of one registered scene to those of another that show the same ground."""
    assert one.georeferencing and one.transform and other.georeferencing and other.transform
    across, there, back = _across(one.georeferencing, other.georeferencing, other.size), one.transform, other.transform
    return lambda pixels: back.inverse(across(there(pixels)))


def _across(one: Georeferencing, other: Georeferencing, size: tuple[int, int]) -> Mapping:
    return (lambda pixels: pixels) if one is other else pixel_mappings(one, other, size)[0]


def carry(tie: Tie, lead: Registration, date: Registration, stated: Stated, model: str = "auto") -> Registration:
    """`tie` takes the date to the `lead`, whose terrain and matches it takes over.

    If the `date` is registered on its own, that vouches for what the tie does not.
    """
    assert lead.georeferencing and lead.transform and lead.accuracy and lead.errors and lead.matches
    base = stated.date if stated.date and not isinstance(lead.georeferencing, Terrain) else lead.georeferencing
    to_base, looks = _across(lead.georeferencing, base, date.size), lead.search["looks"]
    transform = _composed(tie.transform, lead.transform, to_base, date.size)
    carried = replace(lead, size=date.size, georeferencing=base, transform=transform, seconds={})
    valid, confirmed, errors_m, is_lost = _cells(tie, lead, carried, date)
    matches, cell_px = _matches(lead.matches, tie.transform, to_base, date.size), lead.errors.cell_px
    findings = Findings(base, transform, looks, matches, np.zeros(2), cell_px, valid, valid, confirmed, errors_m)
    share, least = tie.share * (tie.usual_error_px < LARGEST_ERROR_PX * looks), 0.0 if date.errors else LEAST_TIED
    checks = [Check("tie", "Share of this date that is tied to the others", share, least, share >= least)]
    if model != "auto":
        findings, strained = with_model(findings, model)
        checks.append(check_model(strained))
    accuracy = measure_accuracy(_as_stated(findings, stated, date.size), date.size, stated.date is not None)
    return replace(
        carried,
        reason=None if passed(checks) else date.reason if share < least else MODEL_REASON,
        transform=findings.transform,
        accuracy=replace(accuracy, ce90_m=max(accuracy.ce90_m, lead.accuracy.ce90_m)),
        checks=tuple({check.name: check for check in (*lead.checks, *checks)}.values()),
        matches=matches,
        had_georeferencing=stated.date is not None,
        errors=error_map(findings),
        notes=lead.notes + (PART_NOTE.format(max(is_lost[valid].mean(), 0.01)),) * bool(is_lost[valid].any()),
    )


def _cells(tie: Tie, lead: Registration, carried: Registration, own: Registration) -> list[Array]:
    """In cells of the lead's size: where the date has data, what is confirmed, the CE90, and what may lie anywhere."""
    assert lead.transform and lead.accuracy and lead.errors
    cell_px, pixel_m = (
        lead.errors.cell_px,
        lead.accuracy.pixel_m * abs(np.linalg.det(tie.transform.matrix[:, :2])) ** 0.5,
    )
    shape = math.ceil(own.size[1] / cell_px), math.ceil(own.size[0] / cell_px)
    centres = cell_centres(shape, cell_px)
    there = tie.transform(centres)
    beyond_px = np.linalg.norm(there - there.clip(0, lead.size), axis=1)
    terms_px = (
        ErrorMap(tie.cell_px, tie.errors_px).at(centres),
        beyond_px * (ISLAND_SLOPE if lead.transform.warp else UNSEEN_SLOPE),
        np.full(len(centres), 0 if tie.is_tight else LEANING_PX * lead.search["looks"]),
    )
    errors_m = np.hypot(lead.errors.at(there), pixel_m * np.linalg.norm(terms_px, axis=0))
    valid, tied = (_cells_at(each, tie.cell_px, centres) for each in (tie.valid, tie.tied))
    tied &= ErrorMap(tie.cell_px, tie.doubted.astype(float)).at(centres) == 0
    is_covered = lead.errors.within(lead.accuracy.covered).reshape(lead.errors.ce90_m.shape)
    confirmed = valid & tied & (beyond_px == 0) & _cells_at(is_covered, cell_px, there)
    if own.errors:
        apart_m = pixel_m * np.linalg.norm(between(carried, own)(centres) - centres, axis=1)
        errors_m = np.where(tied, errors_m, np.fmin(errors_m, own.errors.at(centres) + apart_m))
    is_lost = _cells_at(tie.doubted, tie.cell_px, centres) & (errors_m > UNKNOWN_PX * pixel_m)
    return [each.reshape(shape) for each in (valid, confirmed, errors_m, is_lost)]


def _cells_at(cells: Array, cell_px: float, pixels: Array) -> Array:
    columns, rows = np.clip(pixels // cell_px, 0, np.subtract(cells.shape[::-1], 1)).astype(int).T
    return cells[rows, columns]


def _composed(tie: Transform, lead: Transform, to_base: Mapping, size: tuple[int, int]) -> Transform:
    """One transform that does what the three do in turn."""
    smooth, middle = replace(lead, seams=()), lead(tie(np.divide([size], 2)))

    def moved(pixels: Array) -> Array:
        return to_base(smooth(tie(pixels)))

    seams = []
    for seam in lead.seams:
        normal, offset = seam.normal @ tie.matrix[:, :2], seam.offset - seam.normal @ tie.matrix[:, 2]
        length = float(np.linalg.norm(normal))
        seams.append(Seam(normal / length, offset / length, (to_base(middle + seam.jump) - to_base(middle))[0]))
    matrix, probes = nearest_affine(moved, size), lattice(size, 47)
    assert matrix is not None
    composed = plane = _simplest(matrix, size)
    wanted, spacing_px = moved(probes), max(size) / 4
    while np.abs(composed(probes) - wanted).max() > FOLLOWED_PX and math.prod(size) / spacing_px**2 < MOST_NODES:
        warp = Warp.over((0, 0, *size), spacing_px)
        nodes = warp.nodes.reshape(-1, 2)
        composed = with_warp(plane, warp.through((moved(nodes) - plane(nodes)).reshape(warp.nodes.shape)))
        spacing_px /= 2
        if lead.warp and spacing_px < lead.warp.spacing_px / 4:  # only the lead's rim, or a fold, is left to follow
            break
    return replace(composed, seams=tuple(seams))


def _simplest(matrix: Array, size: tuple[int, int]) -> Transform:
    linear, centre = matrix[:, :2], np.divide(size, 2)
    turned = (linear + linear[::-1, ::-1] * [[1, -1], [-1, 1]]) / 2
    for model, simple in (("shift", np.eye(2)), ("similarity", turned)):
        if (np.abs(simple - linear) @ centre).max() < FOLLOWED_PX / 2:
            return Transform(model, np.column_stack([simple, matrix[:, 2] + (linear - simple) @ centre]))
    return Transform("affine", matrix)


def _matches(matches: Matches, tie: Transform, to_base: Mapping, size: tuple[int, int]) -> Matches:
    def is_inside(pixels: Array) -> Array:
        return np.all((pixels >= 0) & (pixels <= size), axis=1)

    lines, corners = tie.inverse(matches.lines), tie.inverse(matches.corners)
    kept, ends = is_inside(midpoints(lines)), tie.inverse(matches.windows[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
    windows = np.hstack([ends.min(axis=1), ends.max(axis=1)]).clip(0, np.tile(size, 2)).round()
    map_lines = matches.map_lines[kept]
    matched = np.isfinite(map_lines[:, 0, 0])
    map_lines[matched] = to_base(map_lines[matched].reshape(-1, 2)).reshape(-1, 2, 2)
    windows = windows[(windows[:, 2:] > windows[:, :2]).all(axis=1)]
    return Matches(
        lines[kept], matches.kinds[kept], map_lines, matches.features[kept], corners[is_inside(corners)], windows
    )


def _as_stated(findings: Findings, stated: Stated, size: tuple[int, int]) -> Findings:
    """In the lead's pixels, the way from one file's pixels to the other's is no part of the correction."""
    if not (stated.date and stated.lead) or findings.georeferencing is stated.date:
        return findings
    pixels = lattice(size, 9)
    back = (pixels - pixel_mappings(stated.date, stated.lead, size)[0](pixels)).mean(axis=0)
    matches = replace(findings.matches, map_lines=findings.matches.map_lines + back)
    return replace(findings, transform=findings.transform.shifted(back), matches=matches)
