"""One date of a stack, and the jobs that read its pixels. Each can run in another process."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np

import sar2map
from sar2map.pipeline.boxes import box_around
from sar2map.pipeline.export.acquisition import stated_time
from sar2map.pipeline.export.record import Sources
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene, open_scene
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.stack.correlation import usual_step
from sar2map.pipeline.stack.tie import OVERVIEW_PX, Tie, guess_between, tie
from sar2map.pipeline.stack.view import Mean
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.workflows.result import Result

UNPLACED = "It is not tied to the other dates."


@dataclass(frozen=True, eq=False)
class Date:
    source: Any  # a name, or a held array
    bare: Result  # knows the scene, but no map. Its reason is the scene's flaw, if it has one
    time: datetime | None = None
    area: float = 0.0  # in pixels that have data
    speckle: float = 0.0  # the usual step of log intensity between neighbours
    is_broken: bool = False

    @classmethod
    def of(cls, source: Any, options: dict[str, Any]) -> Date:
        with open_scene(source, options["band"], options["units"], again=True) as scene:
            size = scene.width, scene.height
            looks = max(min(size) // OVERVIEW_PX, 1)
            area = np.isfinite(scene.read((0, 0, *size), looks)).sum() * looks**2
            speckle = usual_step(scene.read(box_around(np.divide(size, 2), OVERVIEW_PX, size))) or np.inf
            with scene.raster.borrow() as dataset:
                time = stated_time(dataset)
            bare = Result.of(Registration(scene.flaw or UNPLACED, size, scene.georeferencing), scene, Maps([], []))
        return cls(source, replace(bare, open_maps=None), time and time[0], float(area), speckle)

    @classmethod
    def broken(cls, source: Any, reason: str) -> Date:
        sources = Sources(
            os.fspath(source), {"layers": []}, {"scene": {"bands": None, "units": None}, "maps": {"layers": []}}
        )
        return cls(
            source, Result(Registration(reason, (0, 0), None, had_georeferencing=False), sources), is_broken=True
        )

    @property
    def is_usable(self) -> bool:
        return self.bare.reason == UNPLACED

    def open(self) -> AbstractContextManager[Scene]:
        detected = self.bare.sources.detected["scene"]
        source = self.bare.held or self.bare.sources.scene
        return open_scene(source, detected["bands"], detected["units"], again=True, exact=True)


def tie_dates(date: Date, anchor: Date, guess: Array | None) -> Tie | None:
    """Without a `guess`, that of their files is taken."""
    with date.open() as scene, anchor.open() as reference:
        return tie(scene, reference, guess_between(scene, reference) if guess is None else guess)


def register_mean(anchor: Date, others: Sequence[tuple[Date, Transform]], maps: Any, options: dict[str, Any]) -> Result:
    """The anchor's result. If the mean is refused, as where one date spoils it, the anchor is tried alone."""
    with ExitStack() as stack:
        scene = stack.enter_context(anchor.open())
        mean = Mean(scene, [(stack.enter_context(date.open()), transform) for date, transform in others])
        result = sar2map.register(mean, maps, **options)
        return sar2map.register(scene, maps, **options) if result.reason and others else result
