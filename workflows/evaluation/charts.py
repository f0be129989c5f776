"""The evaluation's curves, as pictures to embed in a page. They hold no user's text: the page has the key."""

import io
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from sar2map.workflows.report.pages import data_address

# Okabe and Ito's colours stay apart with any colour vision.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777", "#b5a800")
DODGE = 0.012  # of the axis, between matchers, so that equal curves do not hide each other
MARKS = {"paper": "#000000", "wrong": "#bd2b25"}


class Chart(NamedTuple):
    title: str
    address: str


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def chart(
    summary: pd.DataFrame,
    score: str,
    title: str,
    unit: str,
    crosses: tuple[str, dict[float, float]] | None = None,
    limit: float | None = None,
) -> Chart:
    """One curve for each matcher, with its intervals. `crosses` are a key of `MARKS` and points to mark."""
    figure = Figure(figsize=(4.1, 3.1))
    figure.subplots_adjust(left=0.14, right=0.97, bottom=0.16, top=0.89)
    axes, levels = figure.add_subplot(), summary.level.unique()
    span, matchers = np.ptp(levels) or 1.0, summary.groupby("matcher", sort=False)
    for index, (_, rows) in enumerate(matchers):
        x = rows.level + (index - (len(matchers) - 1) / 2) * span * (DODGE if len(levels) > 1 else 0.7 / len(matchers))
        axes.vlines(x, rows[f"{score}_low"], rows[f"{score}_high"], colour(index), linewidth=1.2, alpha=0.6)
        axes.plot(x, rows[score], "o-", color=colour(index), markersize=4, linewidth=1.4, zorder=9 - index / 100)
    if crosses:
        axes.plot(list(crosses[1]), list(crosses[1].values()), "x", color=MARKS[crosses[0]], markersize=8, zorder=10)
    if limit is None:
        axes.set_ylim(-0.04, 1.04)
    else:
        axes.axhline(limit, color=MARKS["wrong"], linestyle="--", linewidth=1)
        axes.set_ylim(0, None)
    margin = span * (0.06 if len(levels) > 1 else 0.5)
    axes.set(title=title, xlabel=unit, xlim=(levels.min() - margin, levels.max() + margin))
    if len(levels) == 1:
        axes.set_xticks(levels)
    axes.grid(color="#e4e8ed")
    axes.spines[["top", "right"]].set_visible(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="svg", metadata={"Date": None})
    return Chart(f"{title}, by {unit}", data_address(picture.getvalue(), "svg+xml"))
