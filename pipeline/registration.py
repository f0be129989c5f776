"""What the stages find out about one scene: the records that the exports and the report are made from."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import ndimage

from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.terrain.errors import ground_errors_m
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array

LINE_KINDS = ("edge", "dark", "bright")


@dataclass(frozen=True, eq=False)
class Matches:
    """Every line extracted from the scene, and the map line that it was matched to."""

    lines: Array  # (n, 2, 2), in the scene's pixels
    kinds: Array  # (n,) indices into LINE_KINDS
    map_lines: Array  # (n, 2, 2), in the pixels of the uncorrected georeferencing; NaN where unmatched
    features: Array  # (n, 2) the map line's layer (an index into `Maps.layers`) and feature id; -1 where unmatched
    corners: Array  # (k, 2), in the scene's pixels
    windows: Array  # (w, 4) left, top, right, bottom of the parts of the scene that were searched for lines


@dataclass(frozen=True)
class Accuracy:
    """Errors are relative to the map, whose own error comes on top."""

    matches: int
    correction_m: float  # root mean square over the matches; NaN for a scene that had no georeferencing
    rmse_m: float  # of the matches, across their map lines
    ce90_m: float  # nine in ten registered positions in the confirmed part are within this distance of the truth
    pixel_m: float  # the registered pixel's size on the ground
    coverage: float  # the share of the scene's valid area that is confirmed
    covered: list[list[float]]  # that area, as boxes (left, top, right, bottom) in the scene's pixels
    # The correction's trend over that area. All are NaN for a scene that had no georeferencing.
    east_m: float = math.nan
    north_m: float = math.nan
    turn_deg: float = math.nan  # clockwise on the ground
    scale: float = math.nan  # 1.01 makes the scene 1 % larger
    in_place: bool = False  # whether the scene already lay right, within the error


@dataclass(frozen=True, eq=False)
class ErrorMap:
    """The CE90 at the centres of square cells, which start at the scene's top-left corner."""

    cell_px: float
    ce90_m: Array  # (rows, columns)

    def at(self, pixels: Array) -> Array:
        """For pixels `(n, 2)`. Beyond the outermost centres it continues level."""
        places = np.clip(np.nan_to_num(pixels) / self.cell_px - 0.5, 0, np.subtract(self.ce90_m.shape[::-1], 1))
        found = ndimage.map_coordinates(self.ce90_m, places.T[::-1], order=1, mode="nearest")
        return np.where(np.isfinite(pixels).all(axis=1), found, np.nan)

    def within(self, boxes: list[list[float]]) -> Array:
        """Row by row, the cells that some boxes touch or, if there are no boxes, all."""
        inside = np.zeros(self.ce90_m.shape, bool)
        for box in np.reshape(boxes, (-1, 2, 2)) / self.cell_px:
            (left, top), (right, bottom) = np.floor(box[0]).astype(int), np.ceil(box[1]).astype(int)
            inside[top:bottom, left:right] = True
        return inside.ravel() | ~inside.any()

    def widened(self, added_m: Array) -> ErrorMap:
        """With another error for each cell, row by row. Millimetres keep the record small."""
        added_m = added_m.reshape(self.ce90_m.shape)
        total_m = np.maximum(np.hypot(self.ce90_m, added_m).round(3), self.ce90_m)
        return ErrorMap(self.cell_px, np.where(added_m > 0, total_m, self.ce90_m))


@dataclass(frozen=True)
class Check:
    """One test of the verdict."""

    name: str
    meaning: str  # in plain words, for the report
    value: float
    limit: float
    passed: bool


@dataclass(frozen=True, eq=False)
class Registration:
    """A pixel lies at `georeferencing.to_map(transform(pixel))`.

    A scene that came without georeferencing is given one by the search. For a refused scene `transform` is the best
    pose that was tried, if any: it serves the report, and is never offered as an answer.
    """

    reason: str | None  # why the scene was refused and what to try; None if it is registered
    size: tuple[int, int]  # width, height
    georeferencing: Georeferencing | None
    transform: Transform | None = None
    accuracy: Accuracy | None = None
    checks: tuple[Check, ...] = ()
    matches: Matches | None = None
    had_georeferencing: bool = True  # False if there was none, or it was ignored
    search: dict[str, Any] = field(default_factory=dict)  # what was searched and found, as plain JSON values
    seconds: dict[str, float] = field(default_factory=dict)  # by stage
    errors: ErrorMap | None = None  # results of format version 1 have none
    notes: tuple[str, ...] = ()  # what was followed or set aside, in plain words
    terrain: dict[str, Any] | None = None  # the DEM and the geometry that were used, as plain JSON values

    @property
    def status(self) -> str:
        return "registered" if self.reason is None else "refused"

    def widened(self, added_m: float) -> Registration:
        """With another error that all of a registered scene shares."""
        assert self.errors and self.accuracy
        ce90_m = math.hypot(self.accuracy.ce90_m, added_m)
        in_place = self.accuracy.in_place or self.accuracy.correction_m <= added_m
        errors = self.errors.widened(np.full(self.errors.ce90_m.shape, added_m))
        return replace(self, errors=errors, accuracy=replace(self.accuracy, ce90_m=ce90_m, in_place=in_place))

    def ce90_at(self, pixels: Array) -> Array:
        """In metres, for pixels `(n, 2)` of a registered scene."""
        if self.errors and self.transform and isinstance(self.georeferencing, Terrain):
            return ground_errors_m(self.georeferencing, self.transform(pixels), self.errors.at(pixels))
        if self.errors:
            return self.errors.at(pixels)
        assert self.accuracy
        covered = np.zeros(len(pixels), bool)
        for box in self.accuracy.covered:
            covered |= ((pixels >= box[:2]) & (pixels <= box[2:])).all(axis=1)
        return np.where(covered, self.accuracy.ce90_m, np.inf)
