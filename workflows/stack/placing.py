"""Places the dates: sorts them by geometry, takes each geometry to the map once, and carries that to its dates."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from sar2map.pipeline.credentials import public
from sar2map.pipeline.export.placement import lattice
from sar2map.pipeline.read.files import legible
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.stack.carry import Stated, between, carry
from sar2map.pipeline.stack.correlation import CELL_PX
from sar2map.pipeline.stack.tie import WHOLE, Tie, nearest_affine
from sar2map.solvers.compute import Array
from sar2map.workflows.cluster import Failure, Run
from sar2map.workflows.progress import counted
from sar2map.workflows.result import Result
from sar2map.workflows.stack.dates import Date, register_mean, tie_dates

log = logging.getLogger(__name__)

MOST_BARREN = 3  # anchors in a row that nothing is tied to, after which no more are tried: it keeps the time linear
CLOSE = 0.52  # a date that is tied less sharply may have an orbit of its own, so it is also tried on later anchors
IN_MEAN = 12  # more dates add little to a mean that has only the map to match
NOISIER = 1.5  # a date whose speckle is heavier than the anchor's by more would spoil the mean
PRECISE_PX = 1.0  # multilooked; a date that is tied less well is also taken to the map on its own
BETTER = 2.0  # a date that is tied in part keeps its own placement if the tie's error is greater by more


@dataclass
class Placing:
    dates: Sequence[Date]
    maps: Any
    options: dict[str, Any]
    run: Run
    results: dict[int, Result]  # at first, those that an earlier run has placed
    failures: dict[int, str] = field(default_factory=dict)
    ties: dict[int, tuple[int, Tie]] = field(default_factory=dict)  # to each date's anchor

    def place(self) -> None:
        """Afterwards each usable date is in `results` or in `failures`."""
        earlier = self._earlier_anchors()
        waiting = [k for k, date in enumerate(self.dates) if date.is_usable and k not in self.results]
        anchors = self._sort(earlier, sorted(waiting, key=self._unfitness))
        self._register(anchors)
        self._join(earlier, [k for k in anchors if k in self.results])
        for k, (anchor, tie) in self.ties.items():
            if anchor in self.failures:
                self.failures[k] = self.failures[anchor]
            else:
                self.results[k] = self._carried(self.dates[k].bare, tie, self.results[anchor])

    def _earlier_anchors(self) -> list[int]:
        """One date of each geometry: its anchor, if that is still among them."""
        ranked = sorted(self.results, key=lambda k: anchor_of(self.results[k]) == name_of(self.results[k]))
        return list({anchor_of(self.results[k]): k for k in ranked}.values())

    def _unfitness(self, k: int) -> tuple[float, ...]:
        """An anchor should cover the most, have the least speckle, and be in the middle of the series."""
        date = self.dates[k]
        area, speckle = date.area / max(each.area for each in self.dates), date.speckle
        return -round(area, 1), np.round(math.log(speckle, NOISIER)), abs(k - len(self.dates) / 2)

    def _tie_to(self, anchor: int, chosen: list[int], guess: Callable[[int], Array | None]) -> dict[int, Tie]:
        """A tie that fails, as on a damaged file, is none: the date then meets its error on its own."""
        jobs = [partial(tie_dates, self.dates[k], self.dates[anchor], guess(k)) for k in chosen]
        found = counted(self.run(jobs), len(jobs), "dates tied")
        return {chosen[index]: tie for index, tie in found if isinstance(tie, Tie)}

    def _sort(self, earlier: list[int], waiting: list[int]) -> list[int]:
        """Tie each date that can be tied whole, by where the files have them. Returns the new anchors."""
        queue, anchors, barren = list(earlier), [], 0
        while waiting and barren < MOST_BARREN:
            if not queue:
                anchors.append(waiting.pop(0))
            anchor = queue.pop(0) if queue else anchors[-1]
            loose = {k: tie.sharpness for k, (_, tie) in self.ties.items() if tie.sharpness < CLOSE}
            found = self._tie_to(anchor, [*waiting, *loose], lambda _: None)
            won = {k: (anchor, tie) for k, tie in found.items() if _suffices(tie) and tie.sharpness > loose.get(k, 0)}
            self.ties |= won
            waiting, barren = [k for k in waiting if k not in won], 0 if won or anchor in earlier else barren + 1
        return anchors + waiting

    def _members(self, anchor: int) -> list[int]:
        return [k for k in sorted(self.ties) if self.ties[k][0] == anchor]

    def _register(self, anchors: list[int]) -> None:
        jobs = []
        for anchor in anchors:
            # Where a date departs from the anchor, the fault may be the anchor's, which the mean must not hide.
            fit = [k for k in self._members(anchor) if not self.ties[k][1].doubted.any()]
            fit = [k for k in fit if self.dates[k].speckle <= NOISIER * self.dates[anchor].speckle]
            others = [(self.dates[k], self.ties[k][1].transform) for k in fit[:: len(fit) // IN_MEAN + 1]]
            jobs.append(partial(register_mean, self.dates[anchor], others, self.maps, self.options))
        for index, result in self.run(jobs):
            if isinstance(result, Failure):
                self.failures[anchors[index]] = result.reason
            else:
                search = result.registration.search | {"anchor": name_of(result)}
                self.results[anchors[index]] = replace(result, registration=replace(result.registration, search=search))

    def _join(self, earlier: list[int], anchors: list[int]) -> None:
        """Tie the anchors to each other, now by where the map has them, and in part if not whole.

        That reaches a date which came far turned, one that is too weak for the map, and one that has a seam.
        """

        def rank(k: int) -> tuple[float, ...]:
            accuracy = self.results[k].accuracy
            return (0, -len(self._members(k)), accuracy.ce90_m) if accuracy else (1,)

        def guess(lead: Registration, k: int) -> Array | None:
            own = self.results[k].registration
            return None if own.reason else nearest_affine(between(own, lead), own.size)

        waiting, queue, barren = sorted(anchors, key=rank), list(earlier), 0
        while waiting and barren < MOST_BARREN:
            lead = queue.pop(0) if queue else waiting.pop(0)
            if self.results[lead].reason:
                return
            barren += not (lead in earlier or self._members(lead))
            for k, tie in self._tie_to(lead, waiting, partial(guess, self.results[lead].registration)).items():
                own, carried = self.results[k], self._carried(self.results[k], tie, self.results[lead])
                if carried.reason:
                    continue
                if (
                    own.reason
                    or _suffices(tie)
                    or (tie.is_tight and _is_as_good(carried.registration, own.registration))
                ):
                    self.results[k], barren = carried, 0
                    waiting.remove(k)

    def _carried(self, own: Result, tie: Tie, lead: Result) -> Result:
        stated, registration = own.stated_georeferencing, own.registration
        if lead.reason:
            registration = replace(registration, reason=lead.reason, checks=lead.checks)
        else:
            followed = Stated() if self.options["ignore_georeferencing"] else Stated(stated, lead.stated_georeferencing)
            registration = carry(tie, lead.registration, registration, followed, self.options["model"])
        sources = replace(
            own.sources,
            maps=lead.sources.maps,
            options=lead.sources.options,
            detected=lead.sources.detected | {"scene": own.sources.detected["scene"]},
            ignored_georeferencing=stated.to_json() if stated and registration.georeferencing is not stated else None,
            fingerprints=lead.sources.fingerprints | {"scene": own.sources.fingerprints["scene"]},
        )
        return replace(own, registration=registration, sources=sources, open_maps=lead.open_maps)


def name_of(result: Result) -> str:
    return legible(public(result.sources.scene))


def anchor_of(result: Result) -> str | None:
    """The date whose pixels went to the map for this one."""
    return None if result.reason else result.registration.search.get("anchor")


def _suffices(tie: Tie) -> bool:
    """Whether the map could add nothing to it."""
    return tie.is_whole and np.percentile(tie.errors_px[tie.valid], 80) < PRECISE_PX * tie.cell_px / CELL_PX


def _is_as_good(carried: Registration, own: Registration) -> bool:
    """Nearly everywhere, it is precise or not much worse. Then it is worth more that the dates agree."""
    assert carried.errors and own.errors and own.accuracy
    pixels, precise_m = lattice(own.size, 33), PRECISE_PX * own.accuracy.pixel_m * own.search["looks"]
    return bool((carried.errors.at(pixels) < np.maximum(BETTER * own.errors.at(pixels), precise_m)).mean() > WHOLE)
