"""What the stages of one registration share."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sar2map.pipeline.options import Options
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene


@dataclass(frozen=True, eq=False)
class Job:
    scene: Scene
    maps: Maps
    options: Options
    seconds: dict[str, float] = field(default_factory=dict)  # by stage, summed over threads

    @property
    def size(self) -> tuple[int, int]:
        return self.scene.width, self.scene.height

    @property
    def georeferencing(self) -> Georeferencing | None:
        """The scene's own, unless it has none or is to be ignored."""
        return None if self.options.ignore_georeferencing else self.scene.georeferencing

    @property
    def models(self) -> tuple[str, ...]:
        """The models to choose among. A found heading and scale must come from the matches, so a shift will not do."""
        models = self.options.models
        return models if self.georeferencing else tuple(model for model in models if model != "shift")

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0.0) + time.perf_counter() - start
