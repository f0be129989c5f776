"""Time series: a hundred dates, and the borders that have changed."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely

import sar2map
from sar2map.data import Series, simulate_series
from sar2map.data.simulation import grid
from sar2map.workflows.benchmark.harness import SAR2MAP, Setup, launch, table
from sar2map.workflows.benchmark.scenes import Dates

SEEDS = range(100, 110)  # nothing was tuned on these
LAND: dict[str, dict[str, Any]] = {
    "Six dates": {},
    "Six dates, parcels of 20 px": {"parcel_px": 20},
    "Six dates, single-look": {"looks": 1},
    "Six dates, 30 % of the crops change each time": {"change": 0.3},
    "Three dates": {"dates": 3},
    "One date": {"dates": 1},
}


def stack(setup: Setup) -> None:
    """A hundred dates of a megapixel each, from the command line to the files."""
    dates = Dates("series", 7, 3 if setup.smoke else 100, (1000, 1000))
    series, (scenes, map_) = dates.series(), dates.files(setup.cache)

    def row(name: str, count: int, *words: str) -> list[Any]:
        out = setup.scratch / str(count)
        run = launch([*SAR2MAP, "stack", *scenes[:count], "--map", map_, "-o", out, *words])
        results = [sar2map.load(next(out.glob(f"{scene.stem}-*"))) for scene in scenes[:count]]
        return [name, count, *run[:2], *_errors_px(series, results)]

    launch([*SAR2MAP, "stack", *scenes[:2], "--map", map_, "-o", setup.scratch / "warm"])
    runs = (("All outputs", max(len(scenes) // 4, 2)), ("All outputs", len(scenes)), ("Run again", len(scenes)))
    header = ["Work", "Dates", "Seconds", "Peak GB", "RMS error, px", "RMS between dates, px"]
    table("A stack of megapixel dates, whole process", header, (row(*each) for each in runs))


def _errors_px(series: Series, results: list[Any]) -> tuple[float, float]:
    """Against the truth, and of each date against the mean of them all."""
    ground = series.dates[0].truth(grid(series.dates[0].size, (21, 21), inset=30))
    found = [
        result.pixel_to_map(*date.to_pixels(ground).T) for date, result in zip(series.dates, results, strict=False)
    ]
    errors = (np.array(found) - ground.T) / series.dates[0].pixel_m
    return tuple(np.sqrt(2 * np.mean(each**2)) for each in (errors, errors - errors.mean(axis=0)))


def boundaries(setup: Setup) -> None:
    """Borders that have gone or moved by 2 px, and new ones, on simulated farmland whose crops change."""
    header = ["Series", *(f"{kind}: {name}" for kind in ("Gone", "Moved") for name in ("precision", "recall"))]
    header += ["Offset's RMS error, px", "New: recall", "Unknown"]
    seeds = SEEDS[: setup.count(len(SEEDS))]
    rows = ([name, *scores(_stacks(seeds, options, setup.scratch))] for name, options in LAND.items())
    table(f"Shares by length, over {len(seeds)} farmlands", header, rows)


def _stacks(seeds: Iterable[int], options: dict[str, Any], folder: Path) -> Iterator[tuple[Series, Any]]:
    for seed in seeds:
        series = simulate_series(seed, **options)
        yield series, sar2map.stack(*series.write(folder))


def scores(stacks: Iterable[tuple[Series, Any]]) -> list[float]:
    """In the order of the table. Recall is of all that lies under the first date, whether it could be judged or not."""
    shares, misses_px = np.zeros((6, 2)), []
    for series, placed in stacks:
        borders, first = placed.boundaries, series.dates[0]
        seen = shapely.convex_hull(shapely.multipoints(first.truth(grid(first.size, (2, 2)))))
        lengths, rows = borders.length.to_numpy(), []
        for status, lines in (("gone", series.gone), ("moved", series.moved)):
            chosen, true = (borders.status == status).to_numpy(), shapely.multilinestrings(lines).intersection(seen)
            rows += [(lengths[chosen] @ series.shares_along(borders[chosen], lines), lengths[chosen].sum())]
            rows += [(_length_along(true, borders[chosen], first.pixel_m), true.length)]
        new = shapely.multilinestrings(series.new).intersection(seen)
        rows += [(_length_along(new, placed.new_lines, 2 * first.pixel_m), new.length)]
        shares += [*rows, (lengths[borders.status == "unknown"].sum(), lengths.sum())]
        moved = borders[(borders.status == "moved") & (series.shares_along(borders, series.moved) > 0.5)]
        nearest = shapely.STRtree(shapely.linestrings(series.moved)).nearest(moved.centroid.to_numpy())
        misses = moved[["offset_east_m", "offset_north_m"]].to_numpy() - series.moves[nearest]
        misses_px += (np.linalg.norm(misses, axis=1) / first.pixel_m).tolist()
    with np.errstate(invalid="ignore"):
        found = (shares[:, 0] / shares[:, 1]).tolist()
    return [*found[:4], float(np.sqrt(np.mean(np.square(misses_px or np.nan)))), *found[4:]]


def _length_along(lines: shapely.Geometry, borders: Any, within_m: float) -> float:
    return float(lines.intersection(borders.buffer(within_m, cap_style="flat").union_all()).length)
