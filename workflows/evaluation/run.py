"""`evaluate`, and the record that it returns."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.folder import PathLike, as_path, check_files, staged_file
from sar2map.solvers.matching import SOLVERS
from sar2map.workflows.arguments import flag
from sar2map.workflows.evaluation.lines import LINE_SWEEPS, LineExperiment
from sar2map.workflows.evaluation.matchers import Matchers, named_matchers
from sar2map.workflows.evaluation.pair import Pair
from sar2map.workflows.evaluation.problems import REALISTIC, map_lines, simulated_lines
from sar2map.workflows.evaluation.scenes import PLACEMENT_SWEEPS, SCENE_SWEEPS, SceneExperiment
from sar2map.workflows.evaluation.summary import leader_words, summarise
from sar2map.workflows.evaluation.trials import Experiment, Sweep, chosen_sweeps, run_trials
from sar2map.workflows.tables import write_csv

FILES = {"results": "results.csv", "report": "report.html"}
MAP_OPTIONS = ("pixel_size", "layer", "where", "map_crs")
MAP_PIXEL_M = 10.0  # Sentinel-1's

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Evaluation:
    trials: pd.DataFrame  # one row for each sweep, level, seed and matcher
    sweeps: dict[str, Sweep]
    settings: dict[str, Any]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """One row for each sweep, level and matcher, with 95 % confidence intervals."""
        return summarise(self.trials)

    @property
    def of_scene(self) -> bool:
        """Whether the trials registered a scene. Otherwise they labelled lines."""
        return "outcome" in self.trials

    def __str__(self) -> str:
        score = "share_right" if self.of_scene else "correct_of_surviving"
        title = "Share of trials that are right:" if self.of_scene else "Share of surviving lines labelled correctly:"
        table = self.summary.pivot(index=["sweep", "level"], columns="matcher", values=score)
        table = table.loc[list(self.sweeps), self.summary.matcher.unique()].rename(index="{:g}".format, level=1)
        text = table.rename_axis(columns=None).to_string(float_format="%.2f")
        return "\n".join(filter(None, [title, text, leader_words(self.trials)]))

    def write(self, folder: PathLike, overwrite: bool = False) -> dict[str, Path]:
        """Write `results.csv` and `report.html`, and return their paths as "results" and "report"."""
        from sar2map.workflows.evaluation.report import report_text

        paths = check_output(folder, overwrite)
        text = report_text(self.trials, self.summary, self.sweeps, self.settings, self.of_scene)
        with staged_file(paths["report"]) as staged:
            staged.write_text(text, encoding="utf-8", errors="replace")
            write_csv(self.trials, paths["results"])
        return paths


def check_output(folder: PathLike, overwrite: bool = False, inputs: Iterable[PathLike] = ()) -> dict[str, Path]:
    """Raise now what `Evaluation.write` would raise after the work."""
    paths = {name: as_path(folder) / file for name, file in FILES.items()}
    check_files(paths.values(), overwrite, inputs)
    return paths


def evaluate(
    scene: Any = None,
    maps: Any = None,
    *,
    matchers: Matchers | None = None,
    sweeps: str | Iterable[str] | None = None,
    trials: int = 10,
    seed: int = 0,
    workers: int | None = None,
    tolerance_px: float = 2.0,
    **options: Any,
) -> Evaluation:
    """Measure robustness to corruption, with `trials` problems at each level of each sweep. It writes nothing.

    Without a scene, the `matchers` (by default all the solvers) label corrupted lines, which come from `maps` or
    else from the simulator. With a scene, the whole pipeline registers corrupted copies of the pair, and a trial is
    right if it lands within `tolerance_px` of the uncorrupted registration. `options` are those of `register`.
    """
    options = {name: value for name, value in options.items() if value is not None and value is not False}
    if trials < 1 or seed < 0 or not tolerance_px > 0 or (workers is not None and workers < 1):
        raise InputError(
            "The trials, the workers and the tolerance must be positive, and the seed must not be negative."
        )
    if scene is not None and maps is None:
        raise InputError("A scene is evaluated against its map: give that with --map.")
    named = named_matchers(matchers if matchers is not None else SOLVERS.keys() if scene is None else "relaxation")
    chosen = chosen_sweeps(LINE_SWEEPS if scene is None else SCENE_SWEEPS, sweeps)
    settings = {"scene": scene, "map": maps, "trials at each level": trials, "first seed": seed, **options}
    experiment: Experiment
    if scene is None:
        experiment = _line_experiment(maps, options)
        if sweeps is None and len(experiment.lines) < REALISTIC.model_lines:
            logger.warning("The map has too few lines for the sweep 'realistic', which is left out.")
            del chosen["realistic"]
    else:
        pair = Pair.of(scene, maps, options)
        experiment = SceneExperiment(pair, tolerance_px)
        settings |= {"tolerance (px)": tolerance_px, "pixels used (left, top, right, bottom)": pair.box}
        if pair.options["ignore_georeferencing"]:
            usable = {name: sweep for name, sweep in SCENE_SWEEPS.items() if name not in PLACEMENT_SWEEPS}
            chosen = chosen_sweeps(usable, None if sweeps is None else chosen)
    return Evaluation(run_trials(experiment, chosen, named, range(seed, seed + trials), workers), chosen, settings)


def _line_experiment(maps: Any, options: dict[str, Any]) -> LineExperiment:
    if unused := options.keys() - (() if maps is None else MAP_OPTIONS):
        needs = "--map" if min(unused) in MAP_OPTIONS else "a scene"
        raise InputError(f"{flag(min(unused))} has no effect without {needs}: give that, or leave it out.")
    if maps is None:
        return LineExperiment(simulated_lines())
    selection = dict(options)
    pixel_m = selection.pop("pixel_size", MAP_PIXEL_M)
    if not (isinstance(pixel_m, int | float) and pixel_m > 0):
        raise InputError("Without a scene, --pixel-size is one positive number: the metres that count as a pixel.")
    return LineExperiment(map_lines(maps, pixel_m, **selection))
