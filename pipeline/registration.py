"""What the stages find out about one scene: the records that the exports and the report are made from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from sar2map.pipeline.read.georeferencing import Georeferencing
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
    rmse_m: float  # of matches held out of the fit, across their map lines
    ce90_m: float  # nine in ten registered positions in the covered part are within this distance of the truth
    pixel_m: float  # the registered pixel's size on the ground
    coverage: float  # the share of the scene's valid area that lies among the matches
    covered: list[list[float]]  # that area, as boxes (left, top, right, bottom) in the scene's pixels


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

    @property
    def status(self) -> str:
        return "registered" if self.reason is None else "refused"
