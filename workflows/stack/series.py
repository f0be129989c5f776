"""Dates of one place once they are placed: their order, their common grid and what has changed."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.grid import Grid, GridChoice
from sar2map.pipeline.export.placement import Placement
from sar2map.workflows.cluster import Run
from sar2map.workflows.result import Result
from sar2map.workflows.stack.boundaries import find_changes
from sar2map.workflows.stack.dates import Date


@dataclass(eq=False, repr=False)
class PlacedDates:
    results: list[Result]  # for each scene, in the order given. One that was left out is refused, with the reason
    dates: list[Date]
    choice: GridChoice
    started_ns: int
    seconds: float  # that placing took, for each date
    changes: tuple[Any, Any] | None = field(default=None, init=False)

    @property
    def is_dated(self) -> bool:
        return all(date.time or result.reason for date, result in zip(self.dates, self.results, strict=True))

    @property
    def order(self) -> list[int]:
        """The indices of the dates that are placed: by time if all tell it, and else as given."""
        placed = [k for k, result in enumerate(self.results) if not result.reason and self.results.index(result) == k]
        return sorted(placed, key=lambda k: self.dates[k].time or 0) if self.is_dated else placed

    @cached_property
    def grid(self) -> Grid:
        """Holds all the placed dates. Unless one was chosen, it continues that of the first whose own is north-up."""
        placed = [self.results[k] for k in sorted(self.order)]
        if not placed:
            raise InputError(f"No date was placed, so the stack is empty. {self.results[0].reason}")
        owns = [(each, _own_grid(each)) for each in placed]
        first, own = next(((each, own) for each, own in owns if own and own.is_north_up), owns[0])
        others = [Placement.of(each.registration) for each in placed]
        return self.choice.grid(Placement.of(first.registration), own, others)

    def judged(self, run: Run) -> tuple[Any, Any]:
        self.changes = self.changes or find_changes([self.results[k] for k in self.order], self.grid, run)
        return self.changes


def _own_grid(result: Result) -> Grid | None:
    stated = result.stated_georeferencing
    return Grid(stated.crs, stated.affine, result.registration.size) if stated and stated.affine else None
