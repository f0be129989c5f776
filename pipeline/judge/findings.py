"""What is known of a placed scene, cell by cell, in the scene's own pixels and without its image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sar2map.pipeline.boxes import cell_centres
from sar2map.pipeline.examine.examination import Examination
from sar2map.pipeline.judge.error import errors_m, open_stretch_px
from sar2map.pipeline.judge.survey import CELL_PX
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.registration import Matches
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.problem import NULL
from sar2map.solvers.segments import midpoints, normals

MATCHED_PX = 3.0  # a label that the fit leaves further off than this, in multilooked pixels, was mistaken


class Misplaced(NamedTuple):
    """A part of the scene that belongs elsewhere."""

    box: Array  # around it
    jump: Array  # from where the rest puts it to where it belongs


@dataclass(frozen=True, eq=False)
class Findings:
    georeferencing: Georeferencing
    transform: Transform
    looks: int
    matches: Matches
    origin: Array  # of the cells
    cell_px: float
    valid: Array  # whether each cell has data
    weights: Array  # how much map it holds
    confirmed: Array
    ce90_m: Array
    misplaced: Sequence[Misplaced] = ()
    stretch_px: float = 0.0  # how far a stretch that the confirmed part leaves open would move the rest of the map
    shown: float = 1.0  # the share of the map's pieces that show in place

    @classmethod
    def of(cls, examination: Examination) -> Findings:
        fit, survey = examination.fit, examination.survey
        overlay, looks = fit.overlay, fit.overlay.view.looks
        transform = fit.transform.scaled(looks)
        to_metres = overlay.georeferencing.jacobian_m(transform(fit.best.posterior.trend.centre * looks))
        parts = [(survey.centres[cells] * looks, jump) for cells, jump, is_sure in examination.strays if is_sure]
        errors, confirmed = errors_m(examination, to_metres * looks)
        return cls(
            overlay.georeferencing,
            transform,
            looks,
            _matches(examination),
            survey.origin * looks,
            CELL_PX * looks,
            survey.valid,
            survey.weights,
            confirmed,
            errors,
            [Misplaced(np.append(at.min(axis=0), at.max(axis=0)), jump * looks) for at, jump in parts],
            open_stretch_px(examination) * looks,
            fit.best.estimate.noise.shown,
        )

    @property
    def centres(self) -> Array:
        """`(rows, columns, 2)`"""
        return cell_centres(self.valid.shape, self.cell_px).reshape(*self.valid.shape, 2) + self.origin

    @property
    def vouched_for(self) -> Array:
        """The confirmed cells or, if there are none, all that have data."""
        return self.confirmed if self.confirmed.any() else self.valid

    @property
    def to_metres(self) -> Array:
        """From a step in the georeferencing's pixels to metres east and north, amid those cells."""
        return self.georeferencing.jacobian_m(self.transform(self.centres[self.vouched_for].mean(axis=0)))

    def share_of_map(self, cells: Array) -> float:
        return float(self.weights[cells].sum() / max(self.weights.sum(), 1e-9))


def join_matches(parts: Sequence[Matches]) -> Matches:
    return Matches(*(np.concatenate(column) for column in zip(*(vars(part).values() for part in parts), strict=True)))


def _matches(examination: Examination) -> Matches:
    fit = examination.fit
    view, map_lines, labels = fit.overlay.view, fit.overlay.map_lines, fit.labelling.labels
    targets = fit.overlay.model.lines[labels]
    misses = ((targets[:, 0] - fit.transform(midpoints(fit.overlay.lines.segments))) * normals(targets)).sum(axis=1)
    matched: Array = (labels != NULL) & (np.abs(misses) < MATCHED_PX)
    return Matches(
        view.lines.segments,
        view.lines.kinds,
        np.where(matched[:, None, None], map_lines.segments[labels], np.nan),
        np.where(matched[:, None], map_lines.features[labels], -1),
        fit.labelling.corners * view.looks,
        np.array([view.box], float),
    )
