"""Runs every matcher on every trial of an experiment, on all cores."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import joblib
import pandas as pd

from sar2map.pipeline.errors import InputError
from sar2map.workflows.evaluation.matchers import Matcher
from sar2map.workflows.progress import counted, starting_workers

logger = logging.getLogger(__name__)

Row = dict[str, Any]


@dataclass(frozen=True)
class Sweep:
    """One kind of corruption, at rising levels."""

    title: str
    meaning: str  # in plain words, for the report
    unit: str  # of its levels
    levels: tuple[float, ...]


class Experiment(Protocol):
    def run(self, sweep: str, level: float, seed: int, matchers: Mapping[str, Matcher]) -> list[Row]:
        """Make one problem and give it to each matcher. A row has `matcher`, `seconds`, `failure` and scores."""


def chosen_sweeps(sweeps: Mapping[str, Sweep], names: str | Iterable[str] | None) -> dict[str, Sweep]:
    names = list(sweeps if names is None else [names] if isinstance(names, str) else names)
    if not names or not sweeps.keys() >= set(names):
        raise InputError(f"Cannot run the sweeps {names} on these inputs: choose from {', '.join(sweeps)}.")
    return {name: sweeps[name] for name in names}


def run_trials(
    experiment: Experiment,
    sweeps: Mapping[str, Sweep],
    matchers: Mapping[str, Matcher],
    seeds: range,
    workers: int | None,
) -> pd.DataFrame:
    """One row for each sweep, level, seed and matcher. Only `seconds` depends on the number of workers."""
    tasks = [(name, level, seed) for name, sweep in sweeps.items() for level in sweep.levels for seed in seeds]
    workers = min(workers or joblib.cpu_count(), len(tasks))
    logger.info("Running %d problems with %s, %d at a time", len(tasks), ", ".join(matchers), workers)
    # A rehearsal here compiles each kernel once for all the workers, and shows up a broken matcher at once.
    for row in experiment.run(*tasks[0], matchers):
        if row["failure"]:
            raise InputError(f"The matcher {row['matcher']!r} failed on the first problem: {row['failure']}.")
    results = in_processes(partial(experiment.run, matchers=matchers), tasks, workers)
    table = pd.DataFrame(
        {"sweep": sweep, "level": float(level), "seed": seed, **row}
        for rows, (sweep, level, seed) in zip(results, tasks, strict=True)
        for row in rows
    )
    for name, count in table.matcher[table.failure != ""].value_counts().items():
        logger.warning("The matcher %r raised an error in %d trials: see the column 'failure'.", name, count)
    return table


def in_processes[T](function: Callable[..., T], tasks: Sequence[tuple[Any, ...]], workers: int) -> list[T]:
    """`starmap` with progress. The function may come from a notebook, or a script with no main guard."""
    with joblib.parallel_config("loky", initializer=_single_threaded), starting_workers():
        results = joblib.Parallel(workers, return_as="generator")(joblib.delayed(function)(*task) for task in tasks)
    return list(counted(results, len(tasks), "problems"))


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _single_threaded() -> None:
    os.environ["SAR2MAP_THREADS"] = "1"
