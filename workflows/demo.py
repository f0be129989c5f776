"""The demo: a simulated scene, misplaced and bent in a known way, registered with default settings."""

import logging
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sar2map
from sar2map.data import simulate
from sar2map.pipeline.export.folder import PathLike, as_path, check_files, check_folder, staged_file
from sar2map.workflows.result import Result

MARK = "README.txt"
NOTE = """Made by `sar2map demo`, which replaces these files each time that it runs.
scene.tif and map.gpkg are simulated. To repeat the registration:

    sar2map register scene.tif map.gpkg -o again
"""
EXAMPLE = simulate(7, (1024, 1024), shift_px=(38, -24), rotation_deg=3, warp_px=5, wavelengths_px=(700, 1200))

logger = logging.getLogger(__name__)


class Demo(NamedTuple):
    result: Result
    paths: dict[str, Path]
    true_ce90_m: float  # NaN if the scene was refused


def demo(folder: PathLike = "sar2map-demo", overwrite: bool = False) -> Demo:
    """Write the example's inputs and its result to `folder`. An earlier demo there is replaced, and nothing else."""
    folder = as_path(folder)
    overwrite = overwrite or _holds_demo(folder)
    check_files([folder / name for name in (MARK, "scene.tif", "map.gpkg")], overwrite, ())
    check_folder(folder, overwrite)
    logger.info("Simulating a scene that lies 450 m and 3 degrees off its map, and is bent by terrain")
    with staged_file(folder / MARK) as note:
        note.write_text(NOTE)
        EXAMPLE.write(note.parent)
    result = sar2map.register(folder / "scene.tif", folder / "map.gpkg")
    paths = result.write(folder, overwrite=True)
    errors_px = EXAMPLE.errors_px(result) if result.status == "registered" else np.nan
    return Demo(result, paths, float(np.percentile(errors_px, 90)) * EXAMPLE.pixel_m)


def _holds_demo(folder: Path) -> bool:
    try:
        return (folder / MARK).read_bytes().splitlines()[:1] == NOTE.encode().splitlines()[:1]
    except OSError:
        return False
