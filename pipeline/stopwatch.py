"""The time that each stage takes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def __call__(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] = self.seconds.get(stage, 0.0) + time.perf_counter() - start

    def each[T](self, stage: str, items: Iterator[T]) -> Iterator[T]:
        """Time the making of each item."""
        while True:
            with self(stage):
                item = next(items, None)
            if item is None:
                return
            yield item
