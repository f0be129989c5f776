"""The experiment on lines alone: how many does a matcher label correctly, as the data are corrupted?"""

import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np

from sar2map.solvers.compute import Array
from sar2map.solvers.matching import SOLVERS, pose_problem
from sar2map.solvers.problem import NULL
from sar2map.workflows.evaluation.matchers import Matcher, run_function
from sar2map.workflows.evaluation.problems import REALISTIC, Corruption, LineProblem, make_problem
from sar2map.workflows.evaluation.trials import Row, Sweep, describe

PAPER_TABLE_2 = {0.15: 0.45, 0.2: 0.56, 0.27: 0.47, 0.34: 0.42}  # corruption: the fraction of lines matched correctly

# All but the last are named after the field of `Corruption` that they sweep.
LINE_SWEEPS = {
    "replaced": Sweep(
        "Lines replaced by clutter",
        "A share of the data lines is deleted, and as many are inserted at random positions and headings.",
        "share of data lines replaced",
        (*PAPER_TABLE_2, 0.5, 0.7, 0.8),
    ),
    "fragments": Sweep(
        "Fragmentation", "Each line breaks into pieces, with gaps between them.", "most pieces a line", (1, 3, 5, 8)
    ),
    "noise_px": Sweep(
        "End-point noise", "Gaussian noise moves each end of each line.", "standard deviation (px)", (0.5, 2, 3, 5)
    ),
    "warp_px": Sweep(
        "Smooth warp",
        "The data are bent by waves 350 to 700 px long, as terrain bends a scene.",
        "largest displacement (px)",
        (6, 12, 18, 30),
    ),
    "missing": Sweep(
        "Features missing from the map",
        "The map lacks some lines. Their data lines should be left unmatched.",
        "share of the map missing",
        (0.2, 0.4, 0.6, 0.8),
    ),
    "outdated": Sweep(
        "Outdated map",
        "Some lines have moved by 5 to 20 px since the map was made. Their data lines should be left unmatched.",
        "share of the map outdated",
        (0.1, 0.2, 0.4, 0.6),
    ),
    "realistic": Sweep(
        "Everything at once",
        "300 model lines, 70 % of them seen, in up to three pieces each, bent by a smooth warp. "
        "40 % of the data is clutter that runs parallel to real lines.",
        "largest displacement (px)",
        (REALISTIC.warp_px,),
    ),
}


@dataclass(frozen=True, eq=False)
class LineExperiment:
    lines: Array

    def problem(self, sweep: str, level: float, seed: int) -> LineProblem:
        corruption = REALISTIC if sweep == "realistic" else Corruption(**{sweep: level})  # type: ignore[arg-type]
        return make_problem(self.lines, corruption, seed)

    def run(self, sweep: str, level: float, seed: int, matchers: Mapping[str, Matcher]) -> list[Row]:
        """The pose vote is most of a solver's time. It is taken once, and its time is added to that of each."""
        problem, rows = self.problem(sweep, level, seed), []
        start = time.perf_counter()
        solving = any(isinstance(matcher, str) for matcher in matchers.values())
        posed = pose_problem(problem.data, problem.model)[0] if solving else None
        vote_s = time.perf_counter() - start
        for name, matcher in matchers.items():
            if isinstance(matcher, str):
                assert posed  # copied, so that no solver is spared building the graphs
                row = _attempt(problem, partial(SOLVERS[matcher], deepcopy(posed)), vote_s)
            else:
                row = _attempt(problem, partial(run_function, matcher, problem.data, problem.model))
            rows.append({"matcher": name, **row})
        return rows


def _attempt(problem: LineProblem, match: Callable[[], Array], spent_s: float = 0.0) -> Row:
    """A matcher that raises has matched nothing."""
    start, failure = time.perf_counter(), ""
    try:
        labels = match()
    except Exception as error:  # one bad problem must not cost a long run its other results
        labels, failure = np.full(len(problem.data), NULL), describe(error)
    seconds = spent_s + time.perf_counter() - start
    sizes = {"data_lines": len(problem.data), "model_lines": len(problem.model)}
    return {**sizes, **problem.score(labels), "seconds": seconds, "failure": failure}
