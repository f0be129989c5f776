"""A result as Jupyter shows it: the verdict, and the map over the scene before and after."""

from contextlib import suppress

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.pictures import Comparison
from sar2map.pipeline.judge.words import correction_words
from sar2map.pipeline.read.files import short_name
from sar2map.workflows.recorded import Recorded
from sar2map.workflows.report import viewer
from sar2map.workflows.report.pages import render

MOST_LINES = 10_000  # the longest are drawn, which keeps a notebook under about a megabyte for each result


def result_html(result: Recorded) -> str:
    """It has no script, no style sheet and no ids, so several can share a page. If the inputs are gone, no picture."""
    registration, tile, panes = result.registration, None, []
    with suppress(InputError), result.open_scene() as scene:
        comparison = Comparison.of(registration, scene, result.maps())
        tile = viewer.tile(comparison.picture)
        panes = [
            (pane, viewer.lines(pane.segments, MOST_LINES))
            for pane in viewer.panes([comparison], registration.reason is not None)
        ]
    accuracy = registration.accuracy if registration.reason is None else None
    correction = correction_words(accuracy) if accuracy else None
    name = short_name(result.sources.scene)
    return render(
        "notebook.html",
        registration=registration,
        accuracy=accuracy,
        name=name,
        correction=correction,
        tile=tile,
        panes=panes,
    )
