"""A model base: which models are parts (INA) or specialisations (ISA) of which, and the metric H of each part."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from sar2map.solvers.compute import Array

Metric = Callable[[Array, Array], Array]
"""From the parameters `(k, p)` of wholes and of their parts, the stretch `(k, s)` of some springs.

H is the sum of the squared stretches, and a part fits where H is below 1. The stretches must be affine in the
parameters that are free: always the whole's, and the part's too if that has parts of its own.
"""


def offset(*expected: float, tolerance: float | Sequence[float] = 1.0) -> Metric:
    """The metric of equation 3.1: a part's parameters are the whole's plus `expected`, within `tolerance`."""
    return lambda whole, part: (part - whole - np.array(expected)) / tolerance


@dataclass(frozen=True)
class ModelBase:
    """`parts[whole][part]` is the metric of one INA link, and `isa[special]` names the more general model.

    >>> ModelBase({"pair": {"left": offset(0, 0), "right": offset(1, 0)}}).levels
    {'left': 0, 'right': 0, 'pair': 1}
    """

    parts: Mapping[str, Mapping[str, Metric]]
    isa: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.parts or not all(self.parts.values()):
            raise ValueError("A model base needs at least one whole, and every whole needs at least one part.")
        try:
            TopologicalSorter({special: [general] for special, general in self.isa.items()}).prepare()
            _ = self.levels
        except CycleError as error:
            raise ValueError(f"A model cannot contain or specialise itself: break the cycle {error.args[1]}.") from None

    @cached_property
    def levels(self) -> dict[str, int]:
        """Every model, and its height above the data. Models that are linked by ISA match the same frames."""
        names = [*(part for parts in self.parts.values() for part in parts), *self.parts, *self.isa, *self.isa.values()]
        roots = {name: self.lineage(name)[0] for name in names}
        below: dict[str, list[str]] = {root: [] for root in roots.values()}
        for whole, parts in self.parts.items():
            below[roots[whole]] += [roots[part] for part in parts]
        heights: dict[str, int] = {}
        for root in TopologicalSorter(below).static_order():
            heights[root] = 1 + max((heights[part] for part in below[root]), default=-1)
        return {name: heights[root] for name, root in roots.items()}

    def siblings(self, name: str) -> tuple[int, str | None]:
        """A key that is equal for models that exclude one another on a frame."""
        return self.levels[name], self.isa.get(name)

    def lineage(self, name: str) -> list[str]:
        """The models that `name` specialises, most general first, and then itself."""
        return [*self.lineage(self.isa[name]), name] if name in self.isa else [name]
