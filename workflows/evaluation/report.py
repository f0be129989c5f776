"""The evaluation's `report.html`: what was found, then the curves of each sweep."""

from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sar2map.workflows.evaluation.charts import MARKS, Chart, chart, colour
from sar2map.workflows.evaluation.lines import PAPER_TABLE_2
from sar2map.workflows.evaluation.summary import DEPENDABLE, OUTCOMES, breakdown, leader_words
from sar2map.workflows.evaluation.trials import Sweep
from sar2map.workflows.given import as_given
from sar2map.workflows.report.pages import render

LINE_SCORES = {
    "correct_of_surviving": "Correct, of surviving lines",
    "correct_of_all": "Correct, of all data lines",
    "clutter_unmatched": "Clutter left unmatched",
}


class Section(NamedTuple):
    sweep: Sweep
    charts: list[Chart]
    key: list[tuple[str, str]]  # colours and what they mean
    numbers: pd.DataFrame
    beside_paper: pd.DataFrame | None = None


def report_text(
    trials: pd.DataFrame, summary: pd.DataFrame, sweeps: dict[str, Sweep], settings: dict[str, Any], of_scene: bool
) -> str:
    """The arguments are those of an `Evaluation`."""
    tolerance_px = settings.get("tolerance (px)")
    section = partial(_scene_sweep, tolerance_px=tolerance_px) if of_scene else _line_sweep
    return render(
        "evaluation.html",
        outcomes={outcome: (trials.outcome == outcome).sum() for outcome in OUTCOMES} if of_scene else None,
        problems=len(trials) // (1 if of_scene else trials.matcher.nunique()),
        trials=summary.trials.min(),
        leader=leader_words(trials),
        findings=_scene_findings(summary, sweeps) if of_scene else _line_findings(trials),
        failures=(trials.failure != "").sum(),
        tolerance_px=tolerance_px,
        dependable=DEPENDABLE,
        has_map=settings.get("map") is not None,
        sections=[section(summary[summary.sweep == name], sweep) for name, sweep in sweeps.items()],
        settings=[(name, as_given(value)) for name, value in settings.items() if value is not None],
    )


def _line_findings(trials: pd.DataFrame) -> pd.DataFrame:
    matchers = trials.groupby("matcher", sort=False)
    table = matchers[list(LINE_SCORES)].mean().rename(columns=LINE_SCORES).map(_share)
    table["Median time"] = matchers.seconds.median().map(lambda seconds: f"{1000 * seconds:,.0f} ms")
    return table.rename_axis("Matcher").reset_index()


def _line_sweep(summary: pd.DataFrame, sweep: Sweep) -> Section:
    paper = summary.sweep.iloc[0] == "replaced"
    scores = list(LINE_SCORES) if summary.clutter_unmatched.notna().any() else ["correct_of_surviving"]
    crosses = {"correct_of_all": ("paper", PAPER_TABLE_2)} if paper else {}
    charts = [chart(summary, score, LINE_SCORES[score], sweep.unit, crosses.get(score)) for score in scores]
    numbers = summary.assign(**{LINE_SCORES[score]: _intervals(summary, score) for score in scores})
    numbers = _numbers(numbers, sweep, [LINE_SCORES[score] for score in scores])
    if not paper:
        return Section(sweep, charts, _key(summary), numbers)
    beside = summary.pivot(index="matcher", columns="level", values="correct_of_all").loc[summary.matcher.unique()]
    beside = pd.concat([beside, pd.DataFrame([PAPER_TABLE_2], ["The paper's Table 2 (other data)"])]).map(_share)
    key = [*_key(summary), (MARKS["paper"], "crosses: the paper")]
    return Section(sweep, charts, key, numbers, beside.rename_axis("Matcher").reset_index())


def _scene_findings(summary: pd.DataFrame, sweeps: dict[str, Sweep]) -> pd.DataFrame:
    groups = summary.groupby(["sweep", "matcher"], sort=False)
    table = pd.DataFrame(_limits(sweeps[name], levels) for (name, _), levels in groups)
    return table.drop(columns="Solver") if summary.matcher.nunique() == 1 else table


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


def _scene_sweep(summary: pd.DataFrame, sweep: Sweep, tolerance_px: float | None) -> Section:
    totals = summary.groupby("level")[["wrong", "trials"]].sum().query("wrong > 0")
    wrong = (totals.wrong / totals.trials).to_dict()
    charts = [chart(summary, "share_right", "Share of trials that are right", sweep.unit, ("wrong", wrong))]
    if summary.error_px.notna().any():
        charts.append(chart(summary, "error_px", "Error when registered (px)", sweep.unit, limit=tolerance_px))
    numbers = summary.assign(**{"error (px)": _intervals(summary, "error_px")})
    key = [*_key(summary), (MARKS["wrong"], "crosses: the share that is wrong; dashes: the tolerance")]
    return Section(sweep, charts, key, _numbers(numbers, sweep, [*OUTCOMES, "error (px)"]))


def _key(summary: pd.DataFrame) -> list[tuple[str, str]]:
    return [(colour(index), name) for index, name in enumerate(summary.matcher.unique())]


def _numbers(numbers: pd.DataFrame, sweep: Sweep, columns: Iterable[str]) -> pd.DataFrame:
    table = numbers.assign(**{sweep.unit: numbers.level.map("{:g}".format)}, Matcher=numbers.matcher)
    return table[[sweep.unit, "Matcher", "trials", *columns]]


def _intervals(summary: pd.DataFrame, score: str) -> list[str]:
    values = summary[[score, f"{score}_low", f"{score}_high"]].to_numpy()
    return [_share(mean) + ("" if np.isnan(low) else f" ({low:.2f} to {high:.2f})") for mean, low, high in values]


def _share(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.2f}"
