"""The benchmark's simulated scenes, written once and kept in a cache folder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sar2map.data import Series, Simulation, simulate, simulate_series


@dataclass(frozen=True)
class Recipe:
    name: str
    seed: int
    size: tuple[int, int]
    options: dict[str, Any]
    georeferenced: bool = True
    gcps: bool = False

    def simulation(self) -> Simulation:
        return simulate(self.seed, self.size, **self.options)

    def files(self, cache: Path) -> tuple[Path, Path]:
        """The scene and its map."""
        folder = cache / self.name
        _make(self, folder, lambda: self.simulation().write(folder, self.georeferenced, gcps=self.gcps, dtype="uint16"))
        return folder / "scene.tif", folder / "map.gpkg"


@dataclass(frozen=True)
class Dates:
    name: str
    seed: int
    count: int
    size: tuple[int, int]

    def series(self) -> Series:
        return simulate_series(self.seed, self.count, self.size)

    def files(self, cache: Path) -> tuple[list[Path], Path]:
        """The scenes and their map."""
        folder = cache / self.name
        _make(self, folder, lambda: self.series().write(folder))
        return [folder / f"date-{k:03}.tif" for k in range(self.count)], folder / "map.gpkg"


def _make(recipe: Recipe | Dates, folder: Path, write: Callable[[], object]) -> None:
    """The note of what a folder holds is written last, so an interrupted run is made again."""
    note = folder / "recipe.txt"
    if not (note.exists() and note.read_text() == repr(recipe)):
        note.unlink(missing_ok=True)
        write()
        note.write_text(repr(recipe))


LARGE = Recipe("large", 1, (8192, 8192), {"shift_px": 40, "rotation_deg": 0.3, "parcel_px": 35.9})
FRAME = Recipe(
    "frame",
    2,
    (25788, 16685),
    {"shift_px": 40, "rotation_deg": 0.05, "warp_px": 12, "wavelengths_px": (5000, 10000), "parcel_px": 19.75},
    gcps=True,
)
SMALL_FRAME = replace(FRAME, name="small-frame", size=(1600, 1000))  # stands in for either in a smoke run
MEGAPIXEL = Recipe("megapixel", 3, (1024, 1024), {"shift_px": 40, "rotation_deg": 2})
WARPED = Recipe("warped", 4, (1024, 1024), {"shift_px": 30, "warp_px": 12, "wavelengths_px": (400, 900)})
LOST = Recipe("lost", 5, (1024, 1024), {"rotation_deg": 130, "mirrored": True, "margin_px": 400}, georeferenced=False)
