"""What the search for one view came to."""

from typing import TYPE_CHECKING, Any, NamedTuple

from sar2map.pipeline.registration import Check

if TYPE_CHECKING:
    from sar2map.pipeline.contest import Contest


class Place(NamedTuple):
    contest: Contest | None
    checks: list[Check]  # of whether its best placement is the right one
    search: dict[str, Any]  # how far it went, for the record
    is_pinned: bool = False  # whether control points hold it, so that chance could not choose which part to fit
