"""Simulated dates of one farmland whose crops change, with a map that is out of date in known places."""

import os
from dataclasses import dataclass, fields, replace
from datetime import datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any

import geopandas
import numpy as np
import rasterio
import shapely
from shapely.affinity import scale
from shapely.ops import split

from sar2map.data.distortion import Array
from sar2map.data.landscape import CROPS_DB, FIELD_SPREAD_DB, Landscape, Paint
from sar2map.data.simulation import Simulation, simulate

FIRST_DATE, REVISIT = datetime(2024, 1, 5, 6), timedelta(days=12)
ON_LINE_PX = 0.75  # a border that is judged lies this near to the one on the map


@dataclass(frozen=True, eq=False, kw_only=True)
class SimulatedDate(Simulation):
    """One date, with its own crops, speckle and misplacement."""

    land: Landscape

    @cached_property
    def landscape(self) -> Landscape:
        return self.land


@dataclass(frozen=True, eq=False)
class Series:
    dates: list[SimulatedDate]
    map: geopandas.GeoDataFrame
    gone: Array  # (n, 2, 2) borders that only the map has
    moved: Array  # (m, 2, 2) where the map has the borders that have moved,
    moves: Array  # (m, 2) and from there to where they lie. All are in the map's CRS
    new: Array  # (k, 2, 2) borders that only the land has

    def write(self, folder: str | os.PathLike[str], **options: Any) -> tuple[list[Path], Path]:
        """Write `date-000.tif` and so on, tagged with their times, and `map.gpkg`. `options` as for `Simulation`."""
        folder = Path(folder)
        folder.mkdir(parents=True, exist_ok=True)
        scenes = [folder / f"date-{k:03}.tif" for k in range(len(self.dates))]
        for k, (date, path) in enumerate(zip(self.dates, scenes, strict=True)):
            date.write_scene(path, **options)
            with rasterio.open(path, "r+") as file:
                file.update_tags(ACQUISITION_START=(FIRST_DATE + k * REVISIT).isoformat())
        self.map.to_file(folder / "map.gpkg", layer="map")
        return scenes, folder / "map.gpkg"

    def shares_along(self, borders: geopandas.GeoDataFrame, lines: Array) -> Array:
        """For each of a stack's borders, the share of its length that runs along some of these lines."""
        near = shapely.multilinestrings(lines).buffer(ON_LINE_PX * self.dates[0].pixel_m, cap_style="flat")
        return (borders.intersection(near).length / borders.length).to_numpy()


def simulate_series(
    seed: int = 0,
    dates: int = 6,
    size: tuple[int, int] = (512, 512),
    *,
    shift_px: float = 10.0,
    rotation_deg: float = 0.5,
    change: float = 0.7,
    pasture: float = 0.1,
    gone: float = 0.15,
    moved: float = 0.5,
    moved_px: float = 2.0,
    **options: Any,
) -> Series:
    """Each date is misplaced by `shift_px` in a direction of its own, and turned by up to `rotation_deg`.

    From one date to the next a share `change` of the crops is drawn anew, but a share `pasture` of the fields is grass
    throughout. The map divides a share `gone` of the parcels that are farmed as one. Of the parcels that bear two crops
    it divides a share `moved`, at `moved_px` from the true border. `options` go to `simulate`.
    """
    rng, base = np.random.default_rng([seed, 5]), simulate(seed, size, **{"dropped": 0.0, **options})
    quads, parcels = base.landscape.fields.quads, base.landscape.borders.parcels.max() + 1
    is_grass, crops, made = rng.random(len(quads)) < pasture, rng.choice(CROPS_DB, len(quads)), []
    for _ in range(dates):
        crops = np.where(rng.random(len(quads)) < change, rng.choice(CROPS_DB, len(quads)), crops)
        decibels = np.where(is_grass, 0.0, crops) + rng.normal(0, FIELD_SPREAD_DB, len(quads))
        own_seed, turn_deg = int(rng.integers(2**31)), rng.uniform(-rotation_deg, rotation_deg)
        placed = simulate(own_seed, size, shift_px=shift_px, rotation_deg=turn_deg, **options)
        facts: dict[str, Any] = {each.name: getattr(placed, each.name) for each in fields(placed)} | {
            "relief": base.relief
        }
        made.append(SimulatedDate(**facts, land=replace(base.landscape, fields=Paint(quads, 10 ** (decibels / 10)))))

    # Whole parcels come first, with the lakes' at their head, then the first halves of the others, then the second.
    halved = len(quads) - parcels
    whole, halves = quads[len(base.landscape.shores) : parcels - halved], quads[parcels - halved : parcels]
    whole, is_moved = whole[rng.random(len(whole)) < gone], rng.random(halved) < moved
    cuts = whole[:, [0, 3]] + rng.uniform(0.35, 0.65, (len(whole), 1, 1)) * (whole[:, [1, 2]] - whole[:, [0, 3]])
    true, backs = halves[is_moved][:, 1:3], halves[is_moved][:, [0, 3]] - halves[is_moved][:, 1:3]
    across = (true[:, 1] - true[:, 0])[:, ::-1] * [-1, 1] / np.linalg.norm(true[:, 1] - true[:, 0], axis=1)[:, None]
    reaches = (backs * across[:, None]).sum(axis=2, keepdims=True)
    mapped = true + backs * moved_px / np.abs(reaches)
    moves = -np.sign(reaches[:, 0]) * across * moved_px * [base.pixel_m, -base.pixel_m]
    cuts, mapped, new = map(base.to_ground, (cuts, mapped, halves[~is_moved][:, 1:3]))
    added = geopandas.GeoDataFrame(geometry=shapely.linestrings(np.vstack([cuts, mapped])), crs=base.crs)
    return Series(made, _divided(base.map, added), cuts, mapped, moves, new)


def _divided(features: geopandas.GeoDataFrame, cuts: geopandas.GeoDataFrame) -> geopandas.GeoDataFrame:
    """Each cut divides the field that holds its middle."""
    shapes, is_field = features.geometry.to_numpy().copy(), (features.kind == "field").to_numpy()
    for cut, k in features.sindex.query(cuts.centroid, "within").T:
        if is_field[k]:
            shapes[k] = split(shapes[k], scale(cuts.geometry[cut], 1.01, 1.01))
    return features.set_geometry(shapes, crs=features.crs).explode(ignore_index=True)
