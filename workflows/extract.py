"""A scene's lines, corners and graphs as GIS layers."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.folder import PathLike, as_path, check_files, staged_file
from sar2map.pipeline.export.vectors import Columns, write_shapes
from sar2map.pipeline.extract import extract_scene
from sar2map.pipeline.options import choose_solver
from sar2map.pipeline.read.scene import open_scene
from sar2map.pipeline.registration import LINE_KINDS
from sar2map.solvers.compute import Array, thread_count
from sar2map.solvers.graph import delaunay
from sar2map.solvers.hierarchy import find_corners
from sar2map.solvers.segments import lengths, midpoints

log = logging.getLogger(__name__)

Shapes = tuple[str, Array, Columns]  # a name; points (n, 2) or lines (n, 2, 2) in pixels; and columns


def extract(
    scene: Any,
    path: PathLike,
    solver: str = "relaxation",
    band: Any = None,
    units: str | None = None,
    overwrite: bool = False,
) -> dict[str, int]:
    """Write a scene's segments, corners and Delaunay graphs to the GeoPackage `path`. Returns each layer's count.

    With `solver="frameville"` the pyramid's lines are written too, a layer for each level. Coordinates are in the
    scene's CRS, or are (column, row) if it has no georeferencing.
    """
    path = as_path(path)
    choose_solver(solver)
    if path.suffix.lower() != ".gpkg":
        raise InputError(f"The lines are written as a GeoPackage: give a name that ends in .gpkg, not {path.name}.")
    with open_scene(scene, band, units) as opened:
        check_files([path], overwrite, [opened.path])
        if opened.flaw:
            raise InputError(opened.flaw)
        lines, kinds = extract_scene(opened)
    log.info("Extracted %d lines", len(lines))
    georeferencing, counts = opened.georeferencing, {}
    with staged_file(path, overwrite) as staged:
        for name, pixels, columns in _layers(lines, kinds, pyramid=solver == "frameville"):
            xy, crs = (georeferencing.to_map(pixels), georeferencing.crs) if georeferencing else (pixels, None)
            write_shapes(staged, name, xy, crs, columns)
            counts[name] = len(xy)
    return counts


def _layers(lines: Array, kinds: Array, pyramid: bool) -> Iterator[Shapes]:
    (points, parts), names = find_corners(lines), np.array(LINE_KINDS, object)[kinds]
    with ThreadPoolExecutor(thread_count()) as pool:  # the graphs are built while the layers before them are written
        graphs = pool.map(_graph, ("line", "corner"), (midpoints(lines), points))
        yield "segments", lines, {"line": np.arange(len(lines)), "kind": names, "length_px": lengths(lines)}
        yield "corners", points, {"corner": np.arange(len(points)), "line_a": parts[:, 0], "line_b": parts[:, 1]}
        yield from graphs
    if pyramid:
        from sar2map.solvers.frameville.pyramid import group_lines

        for number, level in enumerate(group_lines(lines)[1:], 1):
            members = [",".join(map(str, level.fragments.of(k).tolist())) for k in range(len(level.lines))]
            columns = {"fragments": np.diff(level.fragments.starts), "lines": np.array(members, object)}
            yield f"level_{number}", level.lines, {**columns, "length_px": lengths(level.lines)}


def _graph(node: str, points: Array) -> Shapes:
    neighbours = delaunay(points)
    pairs = np.column_stack([neighbours.owners(), neighbours.items])
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    return f"{node}_graph", points[pairs], {f"{node}_a": pairs[:, 0], f"{node}_b": pairs[:, 1]}
