"""A raster as the reference: real dates of one orbit, which is AROSICS's own job, other orbits and an optical image.

Beside the acceptance folder lie `stacks/PLACE/ORBIT_t1.tif` and `_t2.tif`, and `optical/radar.tif` and `optical.tif`.
The rasters of one folder share a grid, which is taken for the truth.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from affine import Affine

import sar2map
from sar2map.pipeline.export.placement import affine_mapping, lattice
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.workflows.benchmark.acceptance import peer_environment
from sar2map.workflows.benchmark.harness import Setup, clocked, launch, table

SHIFT_PX, TURN_DEG, INSET_PX = 15.0, 1.0, 20
Pair = tuple[Path, Path]


def reference(setup: Setup) -> None:
    """Misplaced real scenes on another date, beside AROSICS, and on an optical image. Needs --acceptance."""
    if setup.acceptance is None:
        print("\nThe reference rasters are left out: they need --acceptance.")
        return
    header = ["Reference", "Registrar", "Placed", "Median error, px", "Worst", "Within CE90", "Seconds", "CPU seconds"]
    table("A raster as the reference, in process", header, _rows(setup, setup.acceptance.resolve().parent))


def _rows(setup: Setup, shared: Path) -> Iterator[list[Any]]:
    pairs = [
        (one, other)
        for one in sorted(shared.glob("stacks/*/*_t1.tif"))
        for other in sorted(one.parent.glob("*_t2.tif"))
    ]
    dates = [pair for pair in pairs if pair[0].stem[:-1] == pair[1].stem[:-1]]
    shifted = _misplaced(setup, dates, 0.0)
    yield ["Another date, shifted", "sar2map", *_ours(shifted, setup.repeats)]
    if setup.peer_python:
        yield ["Another date, shifted", "AROSICS", *_theirs(setup, shifted)]
    for name, some in {
        "Another date, also turned": dates,
        "Another orbit": [pair for pair in pairs if pair not in dates],
        "An optical image": [(shared / "optical/radar.tif", shared / "optical/optical.tif")] * 5,
    }.items():
        yield [name, "sar2map", *_ours(_misplaced(setup, some, TURN_DEG), 1)]


def _misplaced(setup: Setup, pairs: list[Pair], turn_deg: float) -> list[Pair]:
    rng, made = np.random.default_rng(0), []
    for k, (scene, other) in enumerate(pairs[: setup.count(len(pairs))]):
        error = Affine.translation(*rng.uniform(-SHIFT_PX, SHIFT_PX, 2)) @ Affine.rotation(
            rng.uniform(-1, 1) * turn_deg
        )
        made.append((setup.scratch / f"{k}.tif", other))
        with rasterio.open(scene) as source:
            profile, pixels = source.profile | {"transform": source.transform @ error}, source.read()
        with rasterio.open(made[-1][0], "w", **profile) as target:
            target.write(pixels)
    return made


def _probes(other: Path) -> tuple[Array, Affine]:
    with rasterio.open(other) as dataset:
        return lattice((dataset.width - 2 * INSET_PX, dataset.height - 2 * INSET_PX), 15) + INSET_PX, dataset.transform


def _ours(pairs: list[Pair], repeats: int) -> list[Any]:
    sar2map.register(*pairs[0])
    errors, within, times = [], [], list[tuple[float, float]]()
    for pair in pairs:
        runs = [clocked(sar2map.register, *pair) for _ in range(repeats)]
        times, result = times + [seconds for seconds, _ in runs], runs[0][1]
        if result.accuracy:
            pixels, grid = _probes(pair[1])
            errors.append(
                np.hypot(*(affine_mapping(~grid)(np.column_stack(result.pixel_to_map(*pixels.T))) - pixels).T)
            )
            within.append(errors[-1] * result.accuracy.pixel_m <= result.ce90_at(*pixels.T))
    return [*_summary(errors, len(pairs)), f"{np.mean(within):.0%}", *np.median(times, axis=0).tolist()]


def _theirs(setup: Setup, pairs: list[Pair]) -> list[Any]:
    script = Path(__file__).with_name("arosics_peer.py")
    command = [setup.peer_python, "-P", script, setup.repeats + 1, *(name for pair in pairs for name in pair)]
    errors, times = [], []
    for (_, other), (runs, matrix) in zip(
        pairs, json.loads(launch(command, peer_environment(setup)).output), strict=True
    ):
        pixels = _probes(other)[0]
        errors.append(np.hypot(*(Transform("affine", np.array(matrix))(pixels) - pixels).T))
        times += runs[1:]
    return [*_summary(errors, len(pairs)), None, *np.median(times, axis=0).tolist()]


def _summary(errors: list[Array], count: int) -> list[Any]:
    sizes = np.sqrt(np.mean(np.square(errors), axis=1))
    return [f"{len(errors)} of {count}", float(np.median(sizes)), float(sizes.max())]
