"""The nearest that one model, which the user asked for, comes to the correction that the evidence asks for."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sar2map.pipeline.fit.hypothesis import closest, with_warp
from sar2map.pipeline.judge.findings import Findings
from sar2map.pipeline.judge.upright import upright
from sar2map.pipeline.judge.verdict import check_model
from sar2map.pipeline.registration import Check
from sar2map.solvers.field.relief import TIERS
from sar2map.solvers.field.spline import Warp
from sar2map.solvers.field.trend import Trend

STRAINED_PX = 3.0  # a model that leaves a place further off than this, in multilooked pixels, does not fit it


def as_given(findings: Findings, models: Sequence[str], size: tuple[int, int]) -> tuple[Findings, list[Check]]:
    """With the correction that the user gets: of the one model asked for, or else upright if that does no harm."""
    if len(models) > 1:
        return upright(findings, size), []
    forced, strained = with_model(findings, models[0])
    return forced, [check_model(strained)]


def with_model(findings: Findings, model: str) -> tuple[Findings, float]:
    """What the model leaves out is added to the error. Also returns the share of the confirmed part that it strains."""
    free, centres = findings.transform, findings.centres
    box = np.append(centres[0, 0], centres[-1, -1])
    if model == "spline":
        forced = free if free.warp else with_warp(free, Warp.over(box, max(TIERS[0].spacing_px, np.ptp(centres) / 8)))
    else:
        points = centres[findings.vouched_for]
        forced = replace(closest(points, free(points) - points, Trend(box, model)), model=model)
    gaps = forced(centres) - free(centres)
    errors_m = np.hypot(findings.ce90_m, np.linalg.norm(gaps @ findings.to_metres.T, axis=2))
    strained = np.linalg.norm(gaps[findings.vouched_for], axis=1) > STRAINED_PX * findings.looks
    return replace(findings, transform=forced, ce90_m=errors_m), float(strained.mean())
