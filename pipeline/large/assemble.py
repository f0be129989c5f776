"""Put the blocks of a large scene together: their common correction, what each adds to it, and their errors."""

import math
from dataclasses import replace

import numpy as np
from scipy import ndimage

from sar2map.pipeline.boxes import Box, cell_centres
from sar2map.pipeline.fit.hypothesis import with_warp
from sar2map.pipeline.judge.error import INFLATION, SHARED, UNKNOWN_PX, UNSEEN_SLOPE, ce90
from sar2map.pipeline.judge.findings import Findings, Misplaced, join_matches
from sar2map.pipeline.judge.survey import CELL_PX
from sar2map.pipeline.large.blocks import MARGIN_PX, Block
from sar2map.pipeline.large.joint import Joint
from sar2map.pipeline.registration import Matches
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array
from sar2map.solvers.field.relief import TIERS
from sar2map.solvers.field.spline import Warp

FOLLOWED_PX = 0.7  # a block that departs from the common correction by more, in multilooked pixels, keeps its own
MOST_CELLS = 400  # of the error map, along the scene's longer side
MOST_MATCHED = 100  # the blocks whose lines are kept for the record


def deviation_px(block: Block, common: Transform) -> float:
    """How far a block's own placement is from the common one, as a root mean square over what it confirms."""
    if block.findings and block.anchors:
        points = block.findings.centres[block.findings.confirmed][::5]
        gaps = block.findings.transform(points) - common(points)
    else:
        gaps = np.reshape([point + move - common(point) for point, move, _ in block.anchors], (-1, 2))
    return math.sqrt((gaps**2).sum() / max(len(gaps), 1))


def _departs(block: Block, gap_px: float, looks: int) -> bool:
    """Whether a block's gap from the common correction matters, and is more than its own error would make."""
    own_px = math.sqrt(np.median([np.trace(anchor.covariance) for anchor in block.anchors] or [0.0]))
    is_flat = not (block.findings and block.findings.transform.warp)
    return gap_px > max(FOLLOWED_PX * looks, 2 * own_px * is_flat)


def assemble(
    first: Findings,
    blocks: list[Block],
    joint: Joint,
    density: Array,
    density_px: float,
    size: tuple[int, int],
    looks: int,
) -> Findings:
    """`density` is the length of the map's lines in cells of `density_px`."""
    gaps_px = {block: deviation_px(block, joint.transform) for block in blocks}
    apart = {block: gap_px for block, gap_px in gaps_px.items() if _departs(block, gap_px, looks)}
    followed = [block for block in apart if block.findings]
    transform = _blend(joint.transform, followed, size, looks) if followed else joint.transform
    cell_px = CELL_PX * looks * 2 ** max(math.ceil(math.log2(max(size) / (CELL_PX * looks * MOST_CELLS))), 0)
    shape = math.ceil(size[1] / cell_px), math.ceil(size[0] / cell_px)
    centres = cell_centres(shape, cell_px)
    columns, rows = np.minimum(centres // density_px, np.subtract(density.shape[::-1], 1)).astype(int).T

    # Where some blocks have relief of their own, those that were not solved may have as much.
    scatter = max(joint.scatter_px**2, np.mean(np.square([*gaps_px.values()])) if followed else 0.0)
    spread = INFLATION**2 * joint.posterior.at(centres)[1] + (scatter + (SHARED * looks) ** 2) * np.eye(2)
    to_metres = first.georeferencing.jacobian_m(transform(np.divide(size, 2)))
    solved = [first, *(block.findings for block in blocks if block.findings)]
    whole = Findings(
        first.georeferencing,
        transform,
        looks,
        _joined_matches(first, solved[1:], looks),
        origin=np.zeros(2),
        cell_px=cell_px,
        valid=np.ones(shape, bool),
        weights=density[rows, columns].reshape(shape),
        confirmed=np.zeros(shape, bool),
        ce90_m=ce90(to_metres @ spread @ to_metres.T).reshape(shape),
        misplaced=[part for each in solved for part in (*each.misplaced, *_beyond_seams(each))],
    )
    _enter(whole, first, blocks, apart, float(np.linalg.norm(to_metres, 2)))
    return whole


def _enter(whole: Findings, first: Findings, blocks: list[Block], apart: dict[Block, float], pixel_m: float) -> None:
    """Write into the whole scene's cells what each block, and then the first view, found there."""
    centres, errors, confirmed = whole.centres, whole.ce90_m, whole.confirmed
    doubted, has_spoken = np.zeros_like(confirmed), np.zeros_like(confirmed)

    def with_gap(own: Findings, own_errors: Array, points: Array) -> Array:
        return np.hypot(own_errors, pixel_m * np.linalg.norm(whole.transform(points) - own.transform(points), axis=-1))

    for block in blocks:
        cells, own = _cells(block.box, whole.cell_px), block.findings
        doubted[cells], has_spoken[cells] = block.is_doubted, bool(block.anchors) or block.is_doubted
        if own is None:
            whole.valid[cells] = block.has_data or block.is_doubted
            confirmed[cells] = bool(block.anchors) & (whole.weights[cells] > 0)
            errors[cells] = np.hypot(errors[cells], pixel_m * apart.get(block, 0.0))
            continue
        whole.valid[cells], confirmed[cells], own_errors = _resampled(own, centres[cells], whole.cell_px)
        if block in apart:
            errors[cells] = with_gap(own, own_errors, centres[cells])
        else:
            errors[cells] = np.where(confirmed[cells], errors[cells], np.maximum(errors[cells], own_errors))
    seen = ((centres >= first.origin) & (centres <= first.centres[-1, -1])).all(axis=2)
    vouched, first_errors = np.zeros_like(seen), np.zeros_like(errors)
    whole.valid[seen], vouched[seen], first_errors[seen] = _resampled(first, centres[seen], whole.cell_px)
    vouched &= ~confirmed  # what only the first view confirms keeps its error
    errors[vouched] = with_gap(first, first_errors[vouched], centres[vouched])
    confirmed[:] = (confirmed | vouched) & whole.valid
    whole.weights[~(whole.valid & (has_spoken | vouched))] = 0
    unseen_px = UNSEEN_SLOPE * whole.cell_px * ndimage.distance_transform_edt(~confirmed)
    errors[:] = np.hypot(errors, pixel_m * np.where(doubted & ~vouched, UNKNOWN_PX * whole.looks, unseen_px))


def _joined_matches(first: Findings, solved: list[Findings], looks: int) -> Matches:
    """Each place once: an overview's lines give way to the blocks', and blocks to a first window."""
    if first.looks > looks:
        kept = solved or [first]
    else:
        kept = [first, *(each for each in solved if not _overlap(each.matches.windows[0], first.matches.windows[0]))]
    return join_matches([each.matches for each in kept[:MOST_MATCHED]])


def _overlap(one: Array, other: Array) -> bool:
    return bool(((one[:2] < other[2:]) & (one[2:] > other[:2])).all())


def _cells(box: Box, cell_px: float) -> tuple[slice, slice]:
    left, top, right, bottom = (math.ceil(edge / cell_px) for edge in box)
    return slice(top, bottom), slice(left, right)


def _resampled(findings: Findings, points: Array, cell_px: float) -> tuple[Array, Array, Array]:
    """Whether it is valid and confirmed at the centres of larger cells, and its root mean square error in them."""
    places = np.clip((points - findings.origin) // findings.cell_px, 0, np.subtract(findings.valid.shape[::-1], 1))
    at = places[..., 1].astype(int), places[..., 0].astype(int)
    span = 2 * int(cell_px / findings.cell_px / 2) + 1
    squares = ndimage.correlate(findings.ce90_m**2, np.full((span, span), 1 / span**2), mode="nearest")
    return findings.valid[at], ndimage.minimum_filter(findings.confirmed, span)[at], np.sqrt(squares[at])


def _blend(common: Transform, followed: list[Block], size: tuple[int, int], looks: int) -> Transform:
    """Each block's own correction, fading into its neighbours' across their margins."""
    lattice = Warp.over((0, 0, *size), TIERS[-1].spacing_px * looks)
    nodes, margin_px = lattice.nodes, MARGIN_PX * looks
    moves = common.warp(nodes.reshape(-1, 2)).reshape(nodes.shape) if common.warp else np.zeros_like(nodes)
    for block in followed:
        assert block.findings
        shares = []
        for axis, places in enumerate((nodes[0, :, 0], nodes[:, 0, 1])):
            low, high = block.box[axis] or -np.inf, block.box[axis + 2] if block.box[axis + 2] < size[axis] else np.inf
            shares.append(np.clip(np.minimum(places - low, high - places) / (2 * margin_px) + 0.5, 0, 1))
        part = np.ix_(np.flatnonzero(shares[1]), np.flatnonzero(shares[0]))
        moves[part] += (shares[1][part[0]] * shares[0][part[1]])[..., None] * (
            block.findings.transform(nodes[part]) - common(nodes[part])
        )
    return with_warp(replace(common, warp=None), lattice.through(moves))


def _beyond_seams(findings: Findings) -> list[Misplaced]:
    """A seam is followed within one view only, so in a large scene the smaller side of it is misplaced."""
    points, found = findings.centres[findings.valid], []
    for seam in findings.transform.seams:
        beyond = seam.beyond(points)
        part, sign = (points[beyond], 1) if beyond.mean() < 0.5 else (points[~beyond], -1)
        found += [Misplaced(np.append(part.min(axis=0), part.max(axis=0)), sign * seam.jump)] if len(part) else []
    return found
