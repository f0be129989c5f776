"""The map over the scene, before and after, as a Matplotlib figure."""

from typing import Any

from sar2map.pipeline.export.pictures import Comparison
from sar2map.workflows.report.viewer import panes


def plot_overlay(comparison: Comparison, is_refused: bool) -> Any:
    from matplotlib import pyplot
    from matplotlib.collections import LineCollection

    left, top, right, bottom = comparison.picture.box
    figure, both = pyplot.subplots(1, 2, figsize=(12, 6.5), sharex=True, sharey=True, layout="compressed")
    for axes, (title, segments, colour) in zip(both, panes([comparison], is_refused), strict=True):
        axes.imshow(comparison.picture.grey, "gray", vmin=0, vmax=255, extent=(left, right, bottom, top))
        axes.add_collection(LineCollection(list(segments), colors=colour, linewidths=0.6), autolim=False)
        axes.set(title=title, xlabel="column")
    both[0].set_ylabel("row")
    return figure
