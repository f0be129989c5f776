"""The solvers on lines alone."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd

import sar2map
from sar2map.solvers.matching import SOLVERS
from sar2map.solvers.problem import Solver
from sar2map.solvers.relaxation.geometric import GeometricLevels
from sar2map.solvers.relaxation.solver import match_relaxation
from sar2map.workflows.benchmark.harness import Setup, table, timed
from sar2map.workflows.evaluation.lines import LINE_SWEEPS, PAPER_TABLE_2
from sar2map.workflows.evaluation.problems import REALISTIC, Corruption, make_problem, map_lines, simulated_lines

RIVALS = {
    "pygmtools RRWM": "sar2map.workflows.benchmark.rivals:rrwm",
    "pygmtools IPFP": "sar2map.workflows.benchmark.rivals:ipfp",
}


def corruption(setup: Setup) -> None:
    """The relaxation paper's experiment, beside pygmtools. Uses --map if given."""
    matchers = {**{name: name for name in SOLVERS}, **RIVALS}
    sources: list[dict[str, Any]] = [{"maps": path, "pixel_size": size} for path, size in setup.maps] or [{}]
    trials = pd.concat(
        sar2map.evaluate(
            matchers=matchers, sweeps="replaced", trials=1 if setup.smoke else 10, workers=1, **source
        ).trials
        for source in sources
    )
    levels = LINE_SWEEPS["replaced"].levels
    rows = [
        [name, *part.groupby("level").correct_of_surviving.mean(), part.clutter_unmatched.mean(), part.seconds.median()]
        for name, part in trials.groupby("matcher", sort=False)
    ]
    rows.append(["The paper, of all lines, on other data", *map(PAPER_TABLE_2.get, levels), None, None])
    title = f"Surviving lines labelled correctly, by share replaced, on {_source(setup)}"
    table(title, ["Matcher", *map(str, levels), "Clutter unmatched", "Median seconds"], rows)


def realistic(setup: Setup) -> None:
    """Fragments, warp and parallel clutter at once, beside nearest-line told the best affine. Uses --map if given."""
    sources = [map_lines(*source) for source in setup.maps] or [simulated_lines()]
    problems = [make_problem(lines, REALISTIC, seed) for lines in sources for seed in range(setup.count(30))]

    def row(name: str, labels: list[Any]) -> list[Any]:
        scores = pd.DataFrame(problem.score(found) for problem, found in zip(problems, labels, strict=True))
        lost = 100 * (1 - scores.correct_of_surviving)
        return [name, lost.mean(), lost.sem(), 100 * scores.clutter_unmatched.mean()]

    def rows() -> Iterator[list[Any]]:
        yield row("nearest, told the best affine", [problem.nearest_given_affine() for problem in problems])
        no_graph: Solver = partial(match_relaxation, dictionary=partial(GeometricLevels, graph=False))
        for name, solver in {**SOLVERS, "relaxation, no graph": no_graph}.items():
            yield row(name, [sar2map.match_segments(each.data, each.model, solver).labels for each in problems])

    header = ["Matcher", "True lines mislabelled, %", "Standard error", "Clutter unmatched, %"]
    table(f"Everything at once: {len(problems)} problems on {_source(setup)}", header, rows())


def many_lines(setup: Setup) -> None:
    """`match_segments` on 1,000 and 10,000 simulated lines, a fifth of them replaced by clutter."""

    def row(solver: str, count: int) -> list[Any]:
        problem = make_problem(simulated_lines(at_least=3 * count), Corruption(count, central=1, replaced=0.2), seed=0)
        seconds, found = timed(partial(sar2map.match_segments, problem.data, problem.model, solver), setup.repeats)
        return [solver, count, seconds, problem.score(found.labels)["correct_of_surviving"]]

    counts = (100, 1000) if setup.smoke else (1000, 10_000)
    rows = (row(solver, count) for solver in ("relaxation", "frameville") for count in counts)
    table("Many lines", ["Solver", "Lines", "Seconds", "Surviving lines correct"], rows)


def _source(setup: Setup) -> str:
    return f"{len(setup.maps)} real maps" if setup.maps else "simulated parcels"
