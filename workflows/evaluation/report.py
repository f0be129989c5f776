"""The evaluation's `report.html`: what was found, then the curves of each sweep. Users' text goes through `escape`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from html import escape
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sar2map.pipeline.credentials import public
from sar2map.workflows.evaluation.charts import MARKS, chart, colour
from sar2map.workflows.evaluation.lines import PAPER_TABLE_2
from sar2map.workflows.evaluation.summary import DEPENDABLE, OUTCOMES, breakdown
from sar2map.workflows.evaluation.trials import Sweep

if TYPE_CHECKING:
    from sar2map.workflows.evaluation.run import Evaluation

LINE_SCORES = {
    "correct_of_surviving": "Correct, of surviving lines",
    "correct_of_all": "Correct, of all data lines",
    "clutter_unmatched": "Clutter left unmatched",
}
PAPER_NOTE = (
    "The crosses are Table 2 of the hierarchical relaxation paper. Its data differ from these, so they are a point "
    "of reference and not a contest. Clutter has no correct match, so no matcher can pass 1 minus the share replaced."
)


def _cleared(value: Any) -> Any:
    """An address without its credentials."""
    return (
        [*map(_cleared, value)]
        if isinstance(value, list | tuple)
        else public(value)
        if isinstance(value, str)
        else value
    )


def render(evaluation: Evaluation) -> str:
    body = _scene_sweep if evaluation.of_scene else _line_sweep
    sections = {
        sweep.title: f"<p>{sweep.meaning}</p>{body(evaluation, name, sweep)}"
        for name, sweep in evaluation.sweeps.items()
    }
    settings = [(name, _words(_cleared(value))) for name, value in evaluation.settings.items() if value is not None]
    sections["Settings"] = _table(pd.DataFrame(settings), header=False)
    findings = _scene_findings(evaluation) if evaluation.of_scene else _line_findings(evaluation)
    if failures := (evaluation.trials.failure != "").sum():
        findings += f'<p class="fail">{failures} trials ended in an error, and count against their matcher.</p>'
    return Template(files(__package__).joinpath("report.html").read_text(encoding="utf-8")).substitute(
        heading="How far this registration can be trusted" if evaluation.of_scene else "Line matching under corruption",
        style=files("sar2map.workflows").joinpath("report.css").read_text(encoding="utf-8"),
        findings=findings,
        sections="\n".join(f"<section><h2>{title}</h2>{text}</section>" for title, text in sections.items()),
    )


def _line_findings(evaluation: Evaluation) -> str:
    matchers = evaluation.trials.groupby("matcher", sort=False)
    table = matchers[list(LINE_SCORES)].mean().rename(columns=LINE_SCORES).map(_share)
    table["Median time"] = matchers.seconds.median().map(lambda seconds: f"{1000 * seconds:,.0f} ms")
    source = "simulated parcels" if evaluation.settings["map"] is None else "the given map"
    return (
        f'<p class="lead">Each matcher was given the same {matchers.size().iloc[0]:,} problems, made from {source}.</p>'
        "<p>Unless a sweep says otherwise, the model is 90 neighbouring lines, and the data are the central 60, with "
        "1 px of noise on their ends, at an unknown heading and position. The table gives means over all problems. "
        "The bars in the charts are 95 % bootstrap intervals of the mean.</p>"
        + _table(table.rename_axis("Matcher").reset_index())
    )


def _line_sweep(evaluation: Evaluation, name: str, sweep: Sweep) -> str:
    summary, paper = evaluation.summary[evaluation.summary.sweep == name], name == "replaced"
    scores = list(LINE_SCORES) if summary.clutter_unmatched.notna().any() else ["correct_of_surviving"]
    crosses = {"correct_of_all": ("paper", PAPER_TABLE_2)} if paper else {}
    charts = [chart(summary, score, LINE_SCORES[score], sweep.unit, crosses.get(score)) for score in scores]
    numbers = summary.assign(**{LINE_SCORES[score]: _intervals(summary, score) for score in scores})
    details = _details(numbers, sweep, [LINE_SCORES[score] for score in scores])
    if not paper:
        return _figure(charts, summary) + details
    beside = summary.pivot(index="matcher", columns="level", values="correct_of_all").loc[summary.matcher.unique()]
    beside = pd.concat([beside, pd.DataFrame([PAPER_TABLE_2], ["The paper's Table 2 (other data)"])]).map(_share)
    table = _table(beside.rename_axis(LINE_SCORES["correct_of_all"]).reset_index())
    return f"{_figure(charts, summary, (MARKS['paper'], 'the paper'))}<p>{PAPER_NOTE}</p>{table}{details}"


def _scene_findings(evaluation: Evaluation) -> str:
    outcomes = evaluation.trials.outcome
    counts = {outcome: int((outcomes == outcome).sum()) for outcome in OUTCOMES}
    groups = evaluation.summary.groupby(["sweep", "matcher"], sort=False)
    table = pd.DataFrame(_limits(evaluation.sweeps[name], levels) for (name, _), levels in groups)
    if evaluation.summary.matcher.nunique() == 1:
        del table["Solver"]
    return (
        f'<p class="lead">Of {len(outcomes):,} corrupted copies, {counts["right"]:,} came out right, '
        f"{counts['refused']:,} were refused and <b>{counts['wrong']:,} were wrong</b>.</p>"
        f"<p>Right means within {evaluation.settings['tolerance (px)']:g} px (RMS) of where the uncorrupted pair "
        "registers, so an error in that registration would not show here. The pair breaks down where under "
        f"{100 * DEPENDABLE:.0f} % of the trials are right, or any is wrong. The bars in the charts are 95 % intervals."
        f"</p>{_table(table)}"
    )


def _limits(sweep: Sweep, levels: pd.DataFrame) -> dict[str, Any]:
    held, lost = breakdown(levels)
    foreign = levels.sweep.iloc[0] == "foreign"  # its levels are variety, not severity
    return {
        "Corruption": sweep.title,
        "Solver": levels.matcher.iloc[0],
        "Measured as": "a refusal is right" if foreign else sweep.unit,
        "Holds to": "" if foreign else "no level" if held is None else f"{held:g}",
        "Breaks down at": "" if foreign else "no level tried" if lost is None else f"{lost:g}",
        **{outcome.capitalize(): levels[outcome].sum() for outcome in ("right", "refused", "wrong")},
    }


def _scene_sweep(evaluation: Evaluation, name: str, sweep: Sweep) -> str:
    summary = evaluation.summary[evaluation.summary.sweep == name]
    totals = summary.groupby("level")[["wrong", "trials"]].sum().query("wrong > 0")
    wrong = (totals.wrong / totals.trials).to_dict()
    charts = [chart(summary, "share_right", "Share of trials that are right", sweep.unit, ("wrong", wrong))]
    if summary.error_px.notna().any():
        tolerance_px = evaluation.settings["tolerance (px)"]
        charts.append(chart(summary, "error_px", "Error when registered (px)", sweep.unit, limit=tolerance_px))
    numbers = summary.assign(**{"error (px)": _intervals(summary, "error_px")})
    key = (MARKS["wrong"], "crosses: the share that is wrong; dashes: the tolerance")
    return _figure(charts, summary, key) + _details(numbers, sweep, [*OUTCOMES, "error (px)"])


def _figure(charts: list[str], summary: pd.DataFrame, *more: tuple[str, str]) -> str:
    entries = [*((colour(index), name) for index, name in enumerate(summary.matcher.unique())), *more]
    key = "".join(f'<span><i style="background:{shade}"></i>{escape(str(name))}</span>' for shade, name in entries)
    return f'<figure><div class="charts">{"".join(charts)}</div><figcaption>{key}</figcaption></figure>'


def _details(numbers: pd.DataFrame, sweep: Sweep, columns: Iterable[str]) -> str:
    table = numbers.assign(**{sweep.unit: numbers.level.map("{:g}".format)})[[sweep.unit, "matcher", *columns]]
    return f"<details><summary>The numbers</summary>{_table(table)}</details>"


def _table(table: pd.DataFrame, header: bool = True) -> str:
    return f'<div class="numbers">{table.to_html(index=False, header=header, border=0, escape=True)}</div>'


def _intervals(summary: pd.DataFrame, score: str) -> list[str]:
    values = summary[[score, f"{score}_low", f"{score}_high"]].to_numpy()
    return [_share(mean) + ("" if np.isnan(low) else f" ({low:.2f} to {high:.2f})") for mean, low, high in values]


def _share(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.2f}"


def _words(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(_words, value))
    return str(value) if isinstance(value, str | os.PathLike | int | float) else f"a {type(value).__name__}"
