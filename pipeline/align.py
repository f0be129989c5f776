"""Match one view's lines to the map: solve, fit, and solve again from there until the fit settles."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import ndimage

from sar2map.pipeline.evidence import Evidence
from sar2map.pipeline.fit import FEWEST_MATCHES, Ties, choose_model
from sar2map.pipeline.overlay import Overlay
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.hierarchy import Hierarchy
from sar2map.solvers.problem import NULL, Problem, Solver
from sar2map.solvers.segments import lengths, midpoints

REACH_PX = 16.0  # how far the solver looks in one round, in multilooked pixels
SETTLED_PX = 2.0  # after a round that moves the matches by less, another would find the same ones
FLAT_SETTLED_PX = 3.0  # the solver follows an affine error more easily than a warp
TRIAL_TIES = 1200  # enough to tell whether there is a warp
MOST_ROUNDS = 5
LINES_PER_MEGAPIXEL = 5000  # the clearest lines are enough, and the solver's time is proportional to their number
FEWEST_LINES = 3000  # a small scene keeps more: its faint lines are all that it has
LEAST_SHARE = 0.3  # a kind of line that backs the pose less than this, relative to the best kind, is left out
USUAL_LENGTH_PX = 10.0  # a clear line this long has weight 1
WARP_GAIN = 0.24  # standard deviations that a warp adds to the evidence of each region by chance
WORTH_MENDING = 6.0  # with less evidence than this the pose is simply wrong


@dataclass(frozen=True, eq=False)
class Alignment:
    labels: Array  # the map line of each of the view's lines, or NULL
    corners: Array  # of the lines that the solver was given, in the scene's pixels
    ties: Ties  # of the matched lines, weighed by how far the image bears out their region
    transform: Transform  # an affine, unless the scene is warped
    evidence: Evidence


def align(overlay: Overlay, start: Transform, solver: Solver) -> Alignment | None:
    """None if the solver matches too few lines."""
    found = _settle(overlay, start, solver)
    if not found or not found.transform.warp or found.evidence.strength < WORTH_MENDING:
        return found
    # A pose can be a field-width off in one part, which a warp then hides, and slant range can carry a part out of
    # reach. The trend of the sound part gives a better start.
    slipped = found.evidence.contradicted[found.evidence.region_of(found.ties.points)]
    sound = found.ties.scaled(np.where(slipped, 0.01, 1))
    trends = [choose_model(sound, [model], overlay.view.looks).transform for model in ("affine", "polynomial")]
    for trend, tried in zip(trends, (start, found.transform), strict=True):
        if _moved_px(tried, trend, found.evidence.centres, 100) > 2 * SETTLED_PX * overlay.view.looks:
            again = _settle(overlay, trend, solver)
            if again and merit(again.transform, again.evidence) > merit(found.transform, found.evidence):
                found = again
    return found


def merit(transform: Transform, evidence: Evidence) -> float:
    """The evidence for a placement, less what a warp would have gained by chasing clutter."""
    return evidence.strength - (WARP_GAIN * math.sqrt(len(evidence.lengths)) if transform.warp else 0)


def _settle(overlay: Overlay, transform: Transform, solver: Solver) -> Alignment | None:
    looks, lines, found = overlay.view.looks, overlay.view.lines, None
    chosen, weights = _choose_lines(overlay, transform)
    data, model = Hierarchy(lines.segments[chosen] / looks), Hierarchy(overlay.map_lines.segments / looks)
    for _ in range(MOST_ROUNDS if len(chosen) >= FEWEST_MATCHES else 0):
        labels = np.full(len(lines.segments), NULL)
        labels[chosen] = solver(Problem(data.moved(partial(_in_looks, transform, looks)), model, weights, REACH_PX))
        if np.count_nonzero(labels != NULL) < FEWEST_MATCHES:
            break
        found = Alignment(labels, data.corners.points * looks, *_fit(overlay, labels))
        before, transform = transform, found.transform
        settled_px = SETTLED_PX if transform.warp else FLAT_SETTLED_PX
        if _moved_px(before, transform, found.ties.points, 90) < settled_px * looks:
            break
    return found


def _in_looks(transform: Transform, looks: int, points: Array) -> Array:
    return transform(points * looks) / looks


def _moved_px(before: Transform, after: Transform, points: Array, percentile: float) -> float:
    return float(np.percentile(np.linalg.norm(after(points) - before(points), axis=1), percentile))


def _fit(overlay: Overlay, labels: Array) -> tuple[Ties, Transform, Evidence]:
    """An affine through the matches or, if both they and the image ask for one, a warp."""
    looks, lines = overlay.view.looks, overlay.view.lines.take(labels != NULL)
    weights = lines.weights * np.sqrt(lengths(lines.segments) / (USUAL_LENGTH_PX * looks))
    ties = Ties.between(lines.segments, overlay.map_lines.segments[labels[labels != NULL]], weights)
    transform = choose_model(ties.thinned(TRIAL_TIES), ["affine", "spline"], looks).transform
    evidence = overlay.weigh(transform)
    trusted = ties.scaled(evidence.trust(ties.points))
    if transform.warp:
        flat = choose_model(trusted, ["affine"], looks).transform
        flat_evidence = overlay.weigh(flat)
        if merit(transform, evidence) < merit(flat, flat_evidence):
            return ties.scaled(flat_evidence.trust(ties.points)), flat, flat_evidence
    return trusted, choose_model(trusted, [transform.model], looks).transform, evidence


def _choose_lines(overlay: Overlay, transform: Transform) -> tuple[Array, Array]:
    """The lines that are worth matching, and the evidence that each carries."""
    view, lines, shares = overlay.view, overlay.view.lines, overlay.kinds / max(overlay.kinds.max(), 1e-9)
    weights = lines.weights * shares[lines.kinds] * lengths(lines.segments) / (USUAL_LENGTH_PX * view.looks)
    cell_px = 1.5 * REACH_PX
    mapped = np.zeros([math.ceil(size / cell_px) + 2 for size in view.valid.shape], bool)
    columns, rows = (midpoints(overlay.pieces(transform).in_view) // cell_px).astype(int).T
    mapped[rows, columns] = True
    mapped = ndimage.maximum_filter(mapped, 3)
    columns, rows = (view.to_view(midpoints(lines.segments)) // cell_px).astype(int).T
    chosen = np.flatnonzero(mapped[rows, columns] & (shares[lines.kinds] >= LEAST_SHARE))
    most = max(FEWEST_LINES, int(LINES_PER_MEGAPIXEL * mapped.sum() * cell_px**2 / 1e6))
    chosen = np.sort(chosen[np.argsort(-weights[chosen], kind="stable")[:most]])
    return chosen, weights[chosen]
