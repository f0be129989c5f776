"""How often simulated scenes are placed, how well, and whether the stated error holds."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import rasterio

import sar2map
from sar2map.data import Simulation, simulate
from sar2map.data.drawing import speckle
from sar2map.data.simulation import grid
from sar2map.workflows.benchmark.harness import Setup, table
from sar2map.workflows.evaluation.trials import in_processes

KINDS = ("shift", "affine", "warp", "lost")
TOLERANCE_PX = 1.5  # a registration with a larger RMS error is counted as wrong


def accuracy(setup: Setup) -> None:
    """Simulated scenes with each kind of misplacement, for each solver."""

    def rows() -> Iterator[list[Any]]:
        for solver in ("relaxation", "frameville", "nearest"):
            for kind in KINDS:
                trials = _trials([(kind, seed, solver) for seed in range(setup.count(25))])
                right = trials.rms_px <= TOLERANCE_PX
                counts = [right.sum(), (~trials.registered).sum(), (trials.registered & ~right).sum()]
                yield [solver, kind, *counts, trials.rms_px.median()]

    header = ["Solver", "Misplacement", f"Within {TOLERANCE_PX} px", "Refused", "Beyond", "Median RMS error, px"]
    table("Simulated scenes of 512 to 1024 px, 1 to 8 looks", header, rows())


def calibration(setup: Setup) -> None:
    """The share of true errors that the reported CE90 holds, over 200 simulated scenes."""
    seeds = range(1000, 1000 + setup.count(50))
    trials = _trials([(kind, seed, "relaxation") for kind in KINDS for seed in seeds])
    groups = [*trials.groupby("kind", sort=False), ("all", trials)]
    rows = (
        [kind, len(part), part.registered.sum(), 100 * part.held.mean(), part.ce90_px.median(), part.true_px.median()]
        for kind, part in groups
    )
    header = ["Misplacement", "Scenes", "Registered", "True errors within CE90, %", "Median CE90, px", "True one, px"]
    table("The reported CE90, at every position of simulated scenes", header, rows)


def foreign(setup: Setup) -> None:
    """False acceptances: 500 scenes given another place's map, and 50 of pure speckle."""

    def row(kind: str, count: int) -> list[Any]:
        trials = _trials([(kind, seed, "relaxation") for seed in range(2000, 2000 + setup.count(count))])
        return [kind, len(trials), trials.registered.sum()]

    rows = (row(*case) for case in (("foreign", 500), ("speckle", 50)))
    table(
        "Simulated scenes that must be refused, half of them with no georeferencing",
        ["Trial", "Scenes", "Accepted"],
        rows,
    )


def _trials(tasks: list[tuple[str, int, str]]) -> pd.DataFrame:
    return pd.DataFrame(in_processes(_trial, tasks, joblib.cpu_count()))


def _trial(kind: str, seed: int, solver: str) -> dict[str, Any]:
    rng, hopeless = np.random.default_rng([seed, *kind.encode()]), kind not in KINDS
    lost = kind == "lost" or (hopeless and seed % 2 == 1)
    simulation = _simulation(rng, "lost" if lost else kind)
    with tempfile.TemporaryDirectory() as folder:
        scene, map_ = simulation.write(folder)
        if hopeless:
            _replace_pixels(scene, rng, kind, simulation)
        search: dict[str, Any] = {"pixel_size": 10 * rng.uniform(0.9, 1.1), "ignore_georeferencing": True}
        result = sar2map.register(scene, map_, solver=solver, **(search if lost else {}))
    row = {"kind": kind, "registered": result.status == "registered"}
    if result.accuracy is None or hopeless:
        return row | dict.fromkeys(("rms_px", "held", "ce90_px", "true_px"), np.nan)
    pixels = grid(simulation.size, (41, 41), inset=0.5)
    errors, stated = simulation.errors_px(result, pixels), result.ce90_at(*pixels.T) / simulation.pixel_m
    scores = {"held": (errors <= stated).mean(), "ce90_px": np.median(stated), "true_px": np.percentile(errors, 90)}
    return row | scores | {"rms_px": np.sqrt(np.mean(errors**2))}


def _simulation(rng: np.random.Generator, kind: str) -> Simulation:
    misplacements: dict[str, dict[str, Any]] = {
        "affine": {"rotation_deg": rng.uniform(-10, 10), "scale": tuple(rng.uniform(0.95, 1.05, 2))},
        "warp": {"warp_px": rng.uniform(4, 12), "wavelengths_px": (400, 900)},
        "lost": {"rotation_deg": rng.uniform(0, 360), "mirrored": rng.random() < 0.5},
    }
    width, height = rng.integers(512, 1025, 2).tolist()
    return simulate(
        int(rng.integers(2**31)),
        (width, height),
        looks=float(rng.choice([1, 2, 4, 8])),
        parcel_px=rng.uniform(30, 60),
        shift_px=rng.uniform(20, 100),
        **misplacements.get(kind, {}),
    )


def _replace_pixels(scene: Path, rng: np.random.Generator, kind: str, like: Simulation) -> None:
    if kind == "speckle":
        power = speckle(rng, like.size[::-1], like.looks)
    else:
        power = simulate(like.seed + 1, like.size, looks=like.looks, parcel_px=like.parcel_px).image
    with rasterio.open(scene, "r+") as file:
        file.write(power, 1)
