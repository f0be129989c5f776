"""Seeded line-matching problems with known labels: neighbouring lines of a map, and a corrupted view of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely

from sar2map.data import simulate
from sar2map.data.distortion import Waves, rotation, unit_vectors
from sar2map.pipeline.errors import InputError
from sar2map.solvers.compute import Array
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.nearest import match_nearest
from sar2map.solvers.problem import NULL, Problem
from sar2map.solvers.segments import lengths, midpoints, near_pairs, normals

SHORTEST_PX = 10.0  # a line detector finds nothing shorter in speckle
TWIN_PX, TWIN_ANGLE = 3.0, 0.3  # two sides of a narrow gap: with 1 px of noise, either is as right a label
SHORTEST_FRAGMENT_PX = 6.0  # a shorter piece has no heading once its ends are noisy
GAP_SHARE = 0.2  # of each fragment's stretch is lost where a line breaks
WAVELENGTHS_PX = (350.0, 700.0)  # rolling terrain
ASIDE_PX = (5.0, 20.0)  # how far parallel clutter and outdated lines lie from the line that they resemble
SHIFT_PX = 500.0  # the unknown position
SIMPLIFY_PX = 1.0  # a map's lines are straightened by as much as the noise would hide


@dataclass(frozen=True)
class Corruption:
    """How the data come to differ from the model. The defaults leave only noise and an unknown pose."""

    model_lines: int = 90
    central: float = 2 / 3  # the share of the model, about its centre, that the data cover
    seen: float = 1.0  # the share of those lines that are in the data
    replaced: float = 0.0  # the share deleted, with as many inserted at random: the relaxation paper's corruption
    fragments: int = 1  # each line breaks into between one and this many
    noise_px: float = 1.0  # the standard deviation of each coordinate of each end
    warp_px: float = 0.0  # the largest displacement of a smooth warp, over a region many wavelengths wide
    parallel_clutter: float = 0.0  # the share of the data that is clutter, parallel to a model line beside it
    missing: float = 0.0  # the share of lines that the map lacks
    outdated: float = 0.0  # the share of lines that the map has in another place


REALISTIC = Corruption(model_lines=300, central=1.0, seen=0.7, fragments=3, warp_px=18.0, parallel_clutter=0.4)


@dataclass(frozen=True, eq=False)
class LineProblem:
    data: Array  # (n, 2, 2)
    model: Array  # (m, 2, 2)
    truth: Array  # (n,) the model line of each data line, or -1 if it has none
    best_affine: Array  # (2, 3) the least-squares map from the data to where they belong on the model

    def nearest_given_affine(self, reach_px: float = 20.0) -> Array:
        """The labels of nearest-line matching when it is told the best affine: what a pose alone can do."""
        placed = self.data @ self.best_affine[:, :2].T + self.best_affine[:, 2]
        return match_nearest(Problem(Hierarchy(placed), Hierarchy(self.model), np.ones(len(placed)), reach_px))

    def score(self, labels: Array) -> dict[str, float]:
        """Shares of all data lines and of the true ones that are matched correctly, and of clutter left unmatched."""
        true = self.truth != NULL
        correct = int((labels == self.truth)[true].sum())
        return {
            "correct_of_all": correct / len(true),
            "correct_of_surviving": correct / true.sum() if true.any() else np.nan,
            "clutter_unmatched": float((labels[~true] == NULL).mean()) if not true.all() else np.nan,
        }


def simulated_lines(seed: int = 0, at_least: int = 2000) -> Array:
    """Parcel borders from the simulator."""
    side = int(20 * np.sqrt(at_least))  # its parcels have a usable line for every 400 square pixels or fewer
    return _usable(simulate(seed, (side, side)).lines)


def map_lines(maps: Any, pixel_m: float = 10.0, **selection: Any) -> Array:
    """The lines of a map, in pixels of `pixel_m`. `selection` takes `layer`, `where` and `map_crs`."""
    from sar2map.pipeline.read.maps import open_maps

    opened = open_maps(maps, pixel_m=pixel_m, **selection)
    return _usable(opened.lines(*opened.grid(pixel_m), SIMPLIFY_PX).segments)


def make_problem(lines: Array, corruption: Corruption, seed: int) -> LineProblem:
    """One seed gives one neighbourhood and pose, whatever the corruption.

    >>> problem = make_problem(simulated_lines(), Corruption(replaced=0.2), seed=1)
    >>> len(problem.model), len(problem.data), int((problem.truth == -1).sum())
    (90, 60, 12)
    """
    rng = np.random.default_rng(seed)
    model = _neighbourhood(rng, lines, corruption.model_lines)
    turn, shift = rotation(rng.uniform(0, 360)), rng.uniform(-SHIFT_PX, SHIFT_PX, 2)
    covered = _nearest(model, midpoints(model).mean(0), round(corruption.central * len(model)))
    seen = rng.permutation(covered)[: round(corruption.seen * len(covered))]
    inserted = round(corruption.replaced * len(seen))
    true, labels = _fragment(rng, model[seen[inserted:]], corruption.fragments)
    beside = round((len(true) + inserted) * corruption.parallel_clutter / (1 - corruption.parallel_clutter))
    pieces = _fragment(rng, model[covered], corruption.fragments)[0]
    places = np.concatenate([true, _scatter(rng, model[covered], inserted), _aside(rng, rng.choice(pieces, beside))])
    labels = np.concatenate([seen[inserted:][labels], np.full(inserted + beside, NULL)])

    warp = Waves.random(rng, corruption.warp_px, WAVELENGTHS_PX, at=rng.uniform(-1e4, 1e4, (2000, 2)))
    data = (places + warp(places) + rng.normal(0, corruption.noise_px, places.shape)) @ turn.T + shift
    design = np.column_stack([data.reshape(-1, 2), np.ones(2 * len(data))])
    best_affine = np.linalg.lstsq(design, places.reshape(-1, 2))[0].T
    model, renumbered = _age(rng, model, corruption)
    order = rng.permutation(len(data))
    return LineProblem(_flip(rng, data[order]), _flip(rng, model), renumbered[labels[order]], best_affine)


def _usable(lines: Array) -> Array:
    """Without the short lines, and the shorter of each pair of twins."""
    lines = lines[np.argsort(-lengths(lines), kind="stable")[: (lengths(lines) >= SHORTEST_PX).sum()]]
    shorter, longer = near_pairs(lines, lines, TWIN_PX, (0.0, TWIN_ANGLE)).T
    gaps = shapely.distance(shapely.points(midpoints(lines)[shorter]), shapely.linestrings(lines[longer]))
    return np.delete(lines, shorter[(shorter > longer) & (gaps < TWIN_PX)], axis=0)


def _nearest(lines: Array, point: Array, count: int) -> Array:
    return np.argsort(np.linalg.norm(midpoints(lines) - point, axis=1), kind="stable")[:count]


def _neighbourhood(rng: np.random.Generator, lines: Array, count: int) -> Array:
    if len(lines) < count:
        raise InputError(
            f"The map has {len(lines)} lines of {SHORTEST_PX:.0f} px or more, and the experiment needs {count}: "
            "give a larger map, or a smaller --pixel-size."
        )
    return lines[rng.permutation(_nearest(lines, rng.choice(midpoints(lines)), count))]


def _fragment(rng: np.random.Generator, lines: Array, most: int) -> tuple[Array, Array]:
    """Break each line into up to `most` pieces, with gaps between them. Returns them, and the parent of each."""
    room = np.maximum(lengths(lines) * (1 - GAP_SHARE) // SHORTEST_FRAGMENT_PX, 1).astype(int)
    counts = np.minimum(rng.integers(1, most + 1, len(lines)), room)
    parents = np.repeat(np.arange(len(lines)), counts)
    place = np.arange(len(parents)) - (np.cumsum(counts) - counts)[parents]
    gaps = rng.uniform(0, GAP_SHARE, (len(parents), 2)) * [1, -1]
    shares = (place[:, None] + [0, 1] + gaps * (counts[parents, None] > 1)) / counts[parents, None]
    starts, ends = lines[parents, :1], lines[parents, 1:]
    return starts + shares[..., None] * (ends - starts), parents


def _scatter(rng: np.random.Generator, like: Array, count: int) -> Array:
    """Lines as long as those in `like`, at random headings and at random places in the box that they span."""
    centres = rng.uniform(midpoints(like).min(0), midpoints(like).max(0), (count, 2))
    halves = unit_vectors(rng, count) * rng.choice(lengths(like), (count, 1)) / 2
    return np.stack([centres - halves, centres + halves], 1)


def _aside(rng: np.random.Generator, lines: Array) -> Array:
    offsets = rng.uniform(*ASIDE_PX, len(lines)) * rng.choice([-1, 1], len(lines))
    return lines + (normals(lines) * offsets[:, None])[:, None]


def _age(rng: np.random.Generator, model: Array, corruption: Corruption) -> tuple[Array, Array]:
    """Drop and move lines of the map. Returns it, and the new label for each old one, with `NULL` last."""
    missing, outdated = (round(share * len(model)) for share in (corruption.missing, corruption.outdated))
    current = len(model) - missing - outdated
    aged = np.concatenate([model[:current], _aside(rng, model[current : current + outdated])])
    return aged, np.concatenate([np.arange(current), np.full(missing + outdated + 1, NULL)])


def _flip(rng: np.random.Generator, lines: Array) -> Array:
    return np.where(rng.random((len(lines), 1, 1)) < 0.5, lines, lines[:, ::-1])
