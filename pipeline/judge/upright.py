"""Drop a turn that is too small to matter: many programs misplace a rotated grid, and xarray gives it no x and y."""

from dataclasses import replace

import numpy as np

from sar2map.pipeline.boxes import corners
from sar2map.pipeline.judge.findings import Findings

SHARE, MOST_PX = 0.5, 0.5  # it does not if it moves no pixel by this share of the usual error, nor by this much


def upright(findings: Findings, size: tuple[int, int]) -> Findings:
    """The correction itself changes, so that positions and every output still agree. The error grows by as much."""
    free, stated = findings.transform, findings.georeferencing
    if not (free.is_affine and free.model != "shift" and stated.affine):
        return findings
    linear = stated.matrix[:, :2] @ free.matrix[:, :2]
    change = np.linalg.solve(stated.matrix[:, :2], np.diag(linear.diagonal()) - linear)
    centre, to_metres = findings.centres[findings.vouched_for].mean(axis=0), findings.to_metres
    moves = (corners((0, 0, *size)) - centre) @ change.T
    allowed_m = SHARE * np.median(findings.ce90_m[findings.vouched_for])
    if np.linalg.norm(moves, axis=1).max() > MOST_PX or np.linalg.norm(moves @ to_metres.T, axis=1).max() > allowed_m:
        return findings
    added_m = np.linalg.norm((findings.centres - centre) @ (to_metres @ change).T, axis=2)
    straight = replace(free, matrix=free.matrix + np.column_stack([change, -change @ centre]))
    return replace(findings, transform=straight, ce90_m=np.hypot(findings.ce90_m, added_m))
