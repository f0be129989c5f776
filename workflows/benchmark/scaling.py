"""How the time of each job grows with its size. `download` is left out, since a server sets its pace."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from matplotlib import pyplot

import sar2map
from sar2map.data.simulation import grid
from sar2map.workflows.benchmark.harness import Setup, clocked, table
from sar2map.workflows.benchmark.scenes import Dates, Recipe
from sar2map.workflows.benchmark.terrain import MOUNTAINS, dem_of
from sar2map.workflows.evaluation.problems import Corruption, make_problem, simulated_lines

Jobs = Iterator[tuple[str, Callable[[], object]]]


def scaling(setup: Setup) -> None:
    """Every command and Python entry point, at usual size and at ten times that."""
    groups = {
        "1 and 10 megapixels": _on_a_scene,
        "1 and 10 megapixels over mountains, with a DEM": _over_terrain,
        "3 and 30 dates of 512 x 512 pixels": _on_dates,
        "1,000 and 10,000 lines, or 10 and 100 trials": _on_lines,
    }
    for sizes, jobs in groups.items():
        pairs = zip(jobs(setup, 1), jobs(setup, 10), strict=True)
        rows = ([name, *_growth(small, large, setup.repeats)] for (name, small), (_, large) in pairs)
        header = ["Job", "Seconds", "At ten times the size", "Ratio", "Ratio of this process's CPU time"]
        table(f"Growth, in process: {sizes}", header, rows)


def _growth(small: Callable[[], object], large: Callable[[], object], repeats: int) -> list[float]:
    """The small job warms up both."""
    small()
    once, tenfold = (np.median([_seconds(job) for _ in range(repeats)], axis=0) for job in (small, large))
    return [once[0], tenfold[0], *(tenfold / once)]


def _seconds(job: Callable[[], object]) -> tuple[float, float]:
    """By the wall clock and of CPU. A refusal is another job, and leaves its cells empty."""
    seconds, value = clocked(job)
    return (np.nan, np.nan) if getattr(value, "status", None) == "refused" else seconds


def _size(setup: Setup, times: int) -> tuple[int, int]:
    side = round((400 if setup.smoke else 1024) * times**0.5)
    return side, side


def _on_a_scene(setup: Setup, times: int) -> Jobs:
    size = _size(setup, times)
    recipe = Recipe(f"plain-{size[0]}", 11, size, {"shift_px": 40, "rotation_deg": 2})
    (scene, map_), out = recipe.files(setup.cache), setup.scratch / recipe.name
    register, pixels = partial(sar2map.register, scene, map_), grid(size, (2, 2), inset=100)
    yield "`register`", register
    yield "`register`, Frameville", partial(register, solver="frameville")
    yield "`register`, ignoring the georeferencing", partial(register, ignore_georeferencing=True)
    clicks = np.hstack([pixels, recipe.simulation().truth(pixels + 2)])
    yield "`register`, with control points", partial(register, control_points=clicks)
    (date, other), _ = Dates(f"pair-{size[0]}", 12, 2, size).files(setup.cache)
    yield "`register`, to a reference raster", partial(sar2map.register, date, other)
    with rasterio.open(scene) as dataset:
        array = dataset.read(1)
    yield "`register`, a bare array", partial(sar2map.register, array, map_, pixel_size=10)
    yield "`extract`", partial(sar2map.extract, scene, out / "lines.gpkg", overwrite=True)
    yield "`extract`, Frameville", partial(sar2map.extract, scene, out / "lines.gpkg", "frameville", overwrite=True)
    yield from _on_a_result(register(), scene, map_, out)
    yield "`simulate`, with its files", lambda: recipe.simulation().write(out / "simulated")


def _over_terrain(setup: Setup, times: int) -> Jobs:
    size = _size(setup, times)
    recipe = Recipe(f"mountain-{size[0]}", 13, size, MOUNTAINS | {"relief_px": 10}, gcps=True)
    scene, map_ = recipe.files(setup.cache)
    register = partial(sar2map.register, scene, map_, dem=dem_of(setup, recipe))
    yield "`register`", register
    yield from _on_a_result(register(), scene, map_, setup.scratch / recipe.name)


def _on_a_result(result: sar2map.Result, scene: Path, map_: Path, out: Path) -> Jobs:
    """Positions are asked for at a tenth as many points as there are pixels."""
    size, folder = result.registration.size, out / "result"
    pixels = np.random.default_rng(0).uniform(0, size, (size[0] * size[1] // 10, 2)).T
    yield "`write`, all outputs", partial(result.write, folder, True)
    yield "`load`", partial(sar2map.load, folder)
    yield "`pixel_to_map`", partial(result.pixel_to_map, *pixels)
    yield "`map_to_pixel`", partial(result.map_to_pixel, *result.pixel_to_map(*pixels))
    yield "`ce90_at`", partial(result.ce90_at, *pixels)
    yield "`matches`", lambda: result.matches
    yield "`to_xarray`", partial(result.to_xarray, lazy=False)
    yield "`plot`", lambda: pyplot.close(result.plot())
    yield "Showing in a notebook", result._repr_html_
    applied: dict[str, tuple[Path, str, dict[str, Any]]] = {
        "a raster": (scene, "placed.tif", {}),
        "a raster, to another CRS": (scene, "degrees.tif", {"crs": "EPSG:4326"}),
        "a raster, to pixels": (folder / "registered.tif", "pixels.tif", {"to_pixels": True}),
        "vectors": (map_, "placed.gpkg", {}),
        "vectors, to pixels": (map_, "pixels.gpkg", {"to_pixels": True}),
        "labels": (map_, "labels.tif", {"to_pixels": True, "attribute": "kind"}),
    }
    for name, (source, target, options) in applied.items():
        yield f"`apply`, {name}", partial(sar2map.apply, folder, source, out / target, overwrite=True, **options)


def _on_dates(setup: Setup, times: int) -> Jobs:
    scenes, map_ = Dates("dates", 14, 30, (512, 512)).files(setup.cache)
    scenes, out = scenes[: setup.count(3 * times)], setup.scratch / f"dates-{times}"
    yield "`stack`", partial(sar2map.stack, scenes, map_)
    stack = sar2map.stack(scenes, map_)
    yield "`Stack.to_xarray`, computed", lambda: stack.to_xarray().compute()
    yield "`Stack.boundaries`", lambda: replace(stack).boundaries  # a copy has not judged them yet
    yield "`Stack.write`", lambda: replace(stack).write(out / "stack", True)
    yield "`batch`, with labels", partial(sar2map.batch, scenes, map_, out / "batch", overwrite=True, labels=map_)


def _on_lines(setup: Setup, times: int) -> Jobs:
    count = (100 if setup.smoke else 1000) * times
    problem = make_problem(simulated_lines(at_least=3 * count), Corruption(count, central=1, replaced=0.2), seed=11)
    yield "`match_segments`", partial(sar2map.match_segments, problem.data, problem.model)
    yield "`match_segments`, Frameville", partial(sar2map.match_segments, problem.data, problem.model, "frameville")
    evaluate = partial(sar2map.evaluate, sweeps="replaced", matchers="relaxation", trials=count // 100)
    yield "`evaluate`, with its files", lambda: evaluate().write(setup.scratch / "evaluation", True)
