"""The figures that sum up a placement: the correction, the error, and the part of the scene that is confirmed."""

import math

import numpy as np

from sar2map.pipeline.judge.findings import Findings
from sar2map.pipeline.registration import Accuracy, ErrorMap
from sar2map.solvers.compute import Array
from sar2map.solvers.segments import midpoints, normals

IN_PLACE = 0.9  # of the confirmed cells: a scene lay right if the correction moves these by less than their error


def error_map(findings: Findings) -> ErrorMap:
    """Three figures are all that an error deserves, and keep the record small."""
    steps = 10.0 ** np.floor(np.log10(findings.ce90_m) - 2)
    return ErrorMap(findings.cell_px, (np.ceil(findings.ce90_m / steps) * steps).round(12))


def measure_accuracy(findings: Findings, size: tuple[int, int], had_georeferencing: bool) -> Accuracy:
    transform, matches, to_metres = findings.transform, findings.matches, findings.to_metres
    matched = np.isfinite(matches.map_lines[:, 0, 0])
    points, targets = midpoints(matches.lines[matched]), matches.map_lines[matched]
    misses = ((targets[:, 0] - transform(points)) * normals(targets)).sum(axis=1)
    centres, errors_m = findings.centres[findings.vouched_for], findings.ce90_m[findings.vouched_for]
    moves_m = (transform(centres) - centres) @ to_metres.T
    linear = to_metres @ transform.matrix[:, :2] @ np.linalg.inv(to_metres)
    scale = math.sqrt(abs(np.linalg.det(linear)))
    correction = {
        "correction_m": _rms(np.linalg.norm((transform(points) - points) @ to_metres.T, axis=1)),
        "east_m": float(moves_m[:, 0].mean()),
        "north_m": float(moves_m[:, 1].mean()),
        "turn_deg": round(math.degrees(math.atan2(linear[0, 1] - linear[1, 0], linear[0, 0] + linear[1, 1])), 9) + 0.0,
        "scale": round(scale, 12),
    }
    return Accuracy(
        matches=len(points),
        rmse_m=_rms(misses / np.linalg.norm(normals(targets) @ np.linalg.inv(to_metres), axis=1)),
        ce90_m=pooled_ce90(errors_m),
        pixel_m=scale * math.sqrt(abs(np.linalg.det(to_metres))),
        coverage=float(findings.confirmed.sum() / findings.valid.sum()),
        covered=np.minimum(findings.cell_px * _boxes(findings.confirmed), np.tile(size, 2)).tolist(),
        in_place=had_georeferencing and bool((np.linalg.norm(moves_m, axis=1) <= errors_m).mean() >= IN_PLACE),
        **{name: value if had_georeferencing else math.nan for name, value in correction.items()},
    )


def pooled_ce90(radii: Array) -> float:
    """The radius that holds nine in ten errors from all these places together, each with Rayleigh's distribution."""
    square, rates = 0.0, math.log(10) / radii**2
    while (beyond := np.exp(-square * rates)).mean() > 0.1 + 1e-9:  # Newton's steps never overshoot here
        square += (beyond.mean() - 0.1) / (beyond * rates).mean()
    return math.sqrt(square)


def _rms(values: Array) -> float:
    return math.sqrt((values**2).mean()) if len(values) else math.nan


def _boxes(cells: Array) -> Array:
    """The true cells as boxes: runs along the rows, joined where they repeat from row to row."""
    steps = np.diff(cells.astype(np.int8), axis=1, prepend=0, append=0)
    (rows, lefts), rights = np.nonzero(steps > 0), np.nonzero(steps < 0)[1]
    order = np.lexsort((rows, rights, lefts))
    runs = np.column_stack([lefts, rows, rights, rows + 1])[order]
    firsts = np.flatnonzero((np.diff(runs, axis=0, prepend=-2) != [0, 1, 0, 1]).any(axis=1))
    return np.column_stack([runs[firsts, :3], np.maximum.reduceat(runs[:, 3], firsts)])
