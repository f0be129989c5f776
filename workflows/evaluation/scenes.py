"""The experiment on the whole pipeline: does a pair still register, as its scene or its map is corrupted?"""

import logging
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import geopandas
import numpy as np
import pyproj
import shapely
from affine import Affine
from rasterio.io import MemoryFile

import sar2map
from sar2map.data import simulate
from sar2map.data.distortion import rotation, unit_vectors
from sar2map.data.drawing import speckle
from sar2map.data.relief import POST_PX, POSTS, Mountains
from sar2map.data.simulation import CRS, ORIGIN_M
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.terrain.outcome import CLEAR_STRETCH
from sar2map.solvers.compute import Array
from sar2map.solvers.segments import midpoints
from sar2map.workflows.evaluation.matchers import Matcher, as_solver
from sar2map.workflows.evaluation.pair import MARGIN_PX, Pair
from sar2map.workflows.evaluation.trials import Row, Sweep, describe

USUAL_SHIFT_PX = 20.0  # every trial is misplaced, so that doing nothing is never right
INCIDENCES_DEG = (30.0, 45.0)  # those of Sentinel-1

SCENE_SWEEPS = {
    "speckle": Sweep(
        "Added speckle",
        "The scene is multiplied by more speckle. A variance of 1 is that of a single look.",
        "variance of the added speckle",
        (0, 0.25, 0.5, 1, 2, 4),
    ),
    "shift": Sweep(
        "Misplacement", "The georeferencing is moved in a random direction.", "shift (px)", (25, 50, 100, 200, 400)
    ),
    "rotation": Sweep(
        "Rotation", "The georeferencing is turned about the scene's centre.", "rotation (degrees)", (2, 5, 10, 20, 45)
    ),
    "relief": Sweep(
        "Mountains",
        "The scene is draped over simulated mountains, as a radar sees them. Their DEM is given, and the look is not.",
        "deviation of the heights (px)",
        (2, 5, 10, 20, 40),
    ),
    "thinned": Sweep(
        "Thinned map", "Features are removed from the map at random.", "share removed", (0.25, 0.5, 0.75, 0.9, 0.97)
    ),
    "cluttered": Sweep(
        "Cluttered map",
        "Copies of the map's own lines are added at random places.",
        "false lines for each true one",
        (0.5, 1, 2, 4, 8),
    ),
    "foreign": Sweep(
        "Foreign map",
        "The map is swapped for simulated parcels of another place. The right answer is a refusal.",
        "size of the parcels (px)",
        (20, 40, 80),
    ),
}
PLACEMENT_SWEEPS = ("shift", "rotation", "relief")  # mean nothing for a scene that is placed without georeferencing


@dataclass(frozen=True, eq=False)
class SceneExperiment:
    pair: Pair
    tolerance_px: float

    def run(self, sweep: str, level: float, seed: int, matchers: Mapping[str, Matcher]) -> list[Row]:
        rng = np.random.default_rng(seed)
        claimed = self._misplace(rng, level if sweep == "shift" else USUAL_SHIFT_PX, level * (sweep == "rotation"))
        power, pixels, dem = self.pair.power, self.pair.pixels, None
        if sweep == "relief":
            power, pixels, dem = self._draped(
                Mountains.random(rng, level, rng.uniform(0, 360), rng.uniform(*INCIDENCES_DEG))
            )
        if sweep == "speckle" and level:
            power = power * speckle(rng, power.shape, 1 / level)
        layers = [shapely.transform(layer, self._ground) for layer in self._layers(rng, sweep, level)]
        maps = [geopandas.GeoDataFrame(geometry=layer, crs=CRS) for layer in layers]
        profile = {"width": power.shape[1], "height": power.shape[0], "count": 1, "dtype": "float32", "nodata": np.nan}
        with MemoryFile() as memory, _opened(dem) as heights, _quiet():
            with memory.open(driver="GTiff", crs=CRS, transform=claimed, **profile) as file:
                file.write(power, 1)
            return [
                {"matcher": name, **self._attempt(memory, maps, matcher, pixels, heights, foreign=sweep == "foreign")}
                for name, matcher in matchers.items()
            ]

    def _attempt(
        self, memory: MemoryFile, maps: list[Any], matcher: Matcher, pixels: Array, dem: Any, foreign: bool
    ) -> Row:
        start, result, reason, failure = time.perf_counter(), None, "", ""
        try:
            with memory.open() as scene:
                result = sar2map.register(
                    scene, maps, solver=as_solver(matcher), units="power", dem=dem, **self.pair.options
                )
            reason = result.reason or ""
        except InputError as error:  # such as a map thinned until it misses the scene
            reason = str(error)
        except Exception as error:  # one bad trial must not cost a long run its other results
            failure = describe(error)
        seconds, error_px, ce90_px = time.perf_counter() - start, np.nan, np.nan
        if result is None or result.accuracy is None:
            outcome = "failed" if failure else "right" if foreign else "refused"
        elif foreign:
            outcome = "wrong"
        else:
            error_px, ce90_px = self._error_px(result, pixels), result.accuracy.ce90_m / self.pair.pixel_m
            outcome = "right" if error_px <= self.tolerance_px else "wrong"
        scores = {"outcome": outcome, "error_px": error_px, "reported_ce90_px": ce90_px}
        return {**scores, "seconds": seconds, "reason": reason, "failure": failure}

    def _error_px(self, result: Any, pixels: Array) -> float:
        """`pixels` are NaN where relief hides them."""
        to_ours = pyproj.Transformer.from_crs(result.crs, CRS, always_xy=True)
        found = np.column_stack(to_ours.transform(*result.pixel_to_map(*pixels.T)))
        return float(np.sqrt(np.nanmean(((found - self._ground(self.pair.places)) ** 2).sum(1))) / self.pair.pixel_m)

    def _draped(self, relief: Mountains) -> tuple[Array, Array, tuple[Array, Affine]]:
        """The scene's power and its check points as they appear over a relief, and the DEM of that."""
        power, pixels = self.pair.power, relief.shown_at(self.pair.pixels)
        usual = np.nanmean(power)

        def flat(box: tuple[int, int, int, int]) -> Array:
            rows, columns = np.arange(box[1], box[3]), np.arange(box[0], box[2])
            return np.pad(power / usual, 1, constant_values=np.nan)[
                np.ix_(rows.clip(-1, len(power)) + 1, columns.clip(-1, power.shape[1]) + 1)
            ]

        stretches = (relief.shown_at(self.pair.pixels + relief.toward) - pixels) @ relief.toward
        is_seen = np.isfinite(relief.source_of(pixels)[:, 0]) & (stretches > CLEAR_STRETCH)
        is_seen &= ((pixels > 0) & (pixels < power.shape[::-1])).all(axis=1)
        rim = math.ceil(MARGIN_PX / POST_PX)
        rows, columns = (np.arange(-rim, count // POST_PX + rim).astype(int) % POSTS for count in power.shape)
        heights = (relief.posts[np.ix_(rows, columns)] - relief.posts.min()) * self.pair.pixel_m
        affine = self._affine((np.array([[0, 0], [1, 0], [0, 1]]) - rim - 0.5) * POST_PX)
        shown = relief.drape(flat, (0, 0, power.shape[1], power.shape[0]))
        return shown, np.where(is_seen[:, None], pixels, np.nan), (heights, affine)

    def _ground(self, places: Array) -> Array:
        return (places - self.pair.places.mean(0)) @ self.pair.jacobian_m.T + ORIGIN_M

    def _misplace(self, rng: np.random.Generator, shift_px: float, degrees: float) -> Affine:
        centre = np.divide(self.pair.power.shape[::-1], 2)
        shift, turn = shift_px * unit_vectors(rng, 1), rotation(degrees * rng.choice([-1, 1]))
        return self._affine((np.array([[0, 0], [1, 0], [0, 1]]) - centre) @ turn.T + centre + shift)

    def _affine(self, basis: Array) -> Affine:
        """Of a raster whose origin, and steps of a column and a row from there, are at these pixels of the scene."""
        pose = self.pair.pose
        origin, across, down = self._ground(basis @ pose[:, :2].T + pose[:, 2])
        return Affine(*np.column_stack([across - origin, down - origin, origin]).ravel())

    def _layers(self, rng: np.random.Generator, sweep: str, level: float) -> list[Array]:
        layers, lines = self.pair.layers, self.pair.lines
        if sweep == "thinned":
            return [rng.permutation(layer)[: int(np.ceil((1 - level) * len(layer)))] for layer in layers]
        if sweep == "cluttered":
            copies = rng.choice(lines, int(np.ceil(level * len(lines))))
            places = rng.uniform(lines.min((0, 1)), lines.max((0, 1)), (len(copies), 2))
            return [*layers, shapely.linestrings(copies + (places - midpoints(copies))[:, None])]
        if sweep == "foreign":
            height, width = self.pair.power.shape
            other = simulate(int(rng.integers(2**31)), (width, height), parcel_px=level, margin_px=MARGIN_PX / 2)
            pose = self.pair.pose
            return [shapely.transform(other.landscape.features()[0], lambda p: p @ pose[:, :2].T + pose[:, 2])]
        return layers


@contextmanager
def _opened(dem: tuple[Array, Affine] | None) -> Iterator[Any]:
    if dem is None:
        yield None
        return
    (height, width), profile = dem[0].shape, {"count": 1, "dtype": "float32", "crs": CRS, "transform": dem[1]}
    with MemoryFile() as memory:
        with memory.open(driver="GTiff", width=width, height=height, **profile) as file:
            file.write(dem[0], 1)
        with memory.open() as file:
            yield file


@contextmanager
def _quiet() -> Iterator[None]:
    """Hundreds of registrations would drown the evaluation's own progress."""
    logger = logging.getLogger("sar2map")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
