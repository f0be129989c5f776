"""Trials on real scenes, run by an outside scorer, since the scenes may not be redistributed.

The folder holds `score.py`, which takes `--kinds`, `--seeds`, `--option`, `--registrar` and `--csv`, and `peers.py`.
"""

import os
import sys
from collections.abc import Iterator
from typing import Any

import pandas as pd

from sar2map.workflows.benchmark.harness import Setup, launch, table

PEER = "peers:arosics"
OUTCOMES = ("right", "loose", "refused", "wrong", "crashed")
KINDS = ("asis", "shift", "affine", "warp", "lost", "foreign")
SEEDS = (520, 521)  # no threshold was chosen with these
ABLATIONS = ("relaxation", "without_corners", "without_graph", "nearest_line", "frameville", "without_pyramid")


def acceptance(setup: Setup) -> None:
    """Misplaced real scenes, for each solver and for AROSICS. Needs --acceptance."""
    if setup.acceptance is None:
        print("\nThe trials on real scenes are left out: they need --acceptance.")
        return
    entrants = {
        "relaxation": (KINDS, []),
        "frameville": (KINDS, ["--option", "solver=frameville"]),
        **({"AROSICS": (KINDS, ["--registrar", PEER])} if setup.peer_python else {}),
    }

    def rows() -> Iterator[list[Any]]:
        for name, (kinds, options) in entrants.items():
            for kind, trials in _score(setup, kinds, options).groupby("kind", sort=False):
                counts = [int((trials.outcome == outcome).sum()) for outcome in OUTCOMES]
                yield [
                    name,
                    kind,
                    *counts,
                    trials.error_px[trials.outcome == "right"].median(),
                    trials.seconds.median(),
                ]

    header = ["Registrar", "Trial", *map(str.capitalize, OUTCOMES), "Median error, px", "Median seconds"]
    table("Misplaced scenes of the acceptance set, in process", header, rows())


def ablation(setup: Setup) -> None:
    """What each part of a solver earns on real scenes, warped and over hills. Needs --acceptance."""
    if setup.acceptance is None:
        print("\nThe ablation on real scenes is left out: it needs --acceptance.")
        return

    def row(name: str, kind: str) -> list[Any]:
        trials = _score(setup, (kind,), ["--registrar", f"{__package__}.ablation:{name}"])
        return [name, kind, *(int((trials.outcome == outcome).sum()) for outcome in OUTCOMES), trials.error_px.median()]

    header = ["Registrar", "Trial", *map(str.capitalize, OUTCOMES), "Median error, px"]
    rows = (row(name, kind) for name in ABLATIONS for kind in ("warp", "hills"))
    table("Scenes of the acceptance set, with parts of the solver left out", header, rows)


def peer_environment(setup: Setup) -> dict[str, str]:
    """A conda environment that is not activated must be told where its PROJ database is."""
    assert setup.peer_python
    proj = setup.peer_python.parents[1] / "share" / "proj"
    return {**os.environ, "PYTHONPATH": str(setup.acceptance), **({"PROJ_DATA": str(proj)} if proj.is_dir() else {})}


def _score(setup: Setup, kinds: tuple[str, ...], options: list[str]) -> pd.DataFrame:
    assert setup.acceptance
    is_peer, trials = PEER in options, setup.scratch / "trials.csv"
    trials.unlink(missing_ok=True)
    extent = ["--kinds", kinds[0], "--seeds", 0] if setup.smoke else ["--kinds", *kinds, "--seeds", *SEEDS]
    command = [setup.peer_python if is_peer else sys.executable, "-B", setup.acceptance / "score.py", *extent, *options]
    launch([*command, "--csv", trials], peer_environment(setup) if is_peer else None, allowed=(0, 1))
    return pd.read_csv(trials)
