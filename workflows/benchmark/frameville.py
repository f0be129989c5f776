"""The Frameville paper's experiments, on the inputs that its tests use."""

import runpy
from pathlib import Path
from typing import Any

import numpy as np

from sar2map.solvers.frameville.pyramid import group_lines
from sar2map.solvers.frameville.recognition import recognise
from sar2map.workflows.benchmark.harness import Setup, table, timed

CASES = Path(__file__).resolve().parents[2] / "tests" / "frameville_cases.py"
RADIUS = 3.5  # an L's bottom stick is 3.2 from its main part
FRAGMENTS_A_LINE = 5.5 / 0.7  # with its share of the clutter


def shapes(setup: Setup) -> None:
    """Frameville's T and L amid noise sticks, from a random start."""
    cases = runpy.run_path(str(CASES))

    def is_right(rng: np.random.Generator) -> bool:
        sticks, truth = cases["t_and_l_layout"](rng)
        found = recognise(cases["T_AND_L"], sticks, RADIUS, rng)
        return truth == {(each.models[0], *map(each.parts.get, cases["SHAPES"][each.models[0]])) for each in found}

    right = [is_right(np.random.default_rng(seed)) for seed in range(1000, 1000 + setup.count(100))]
    table("A T and an L amid ten noise sticks", ["Layouts", "Both found, and nothing else"], [[len(right), sum(right)]])


def grouping(setup: Setup) -> None:
    """Frameville's pyramid on 100,000 and a million fragments."""
    cases = runpy.run_path(str(CASES))

    def row(count: int) -> list[Any]:
        fragments, truth = cases["broken_lines"](np.random.default_rng(1000), round(count / FRAGMENTS_A_LINE))
        seconds, levels = timed(lambda: group_lines(fragments), setup.repeats)
        return [len(fragments), seconds, *cases["pairwise_scores"](levels[-1], truth)]

    rows = map(row, (1000, 10_000) if setup.smoke else (100_000, 1_000_000))
    title = "Grouping simulated lines cut into 3 to 8 fragments, with 30 % clutter"
    table(title, ["Fragments", "Seconds", "Pairwise precision", "Pairwise recall"], rows)
