"""Examine every block of a large scene that has map, from the few that are far apart to all those between."""

import logging
import math
from dataclasses import replace
from functools import partial

import numpy as np

from sar2map.pipeline.boxes import Box, cell_centres, moved_box
from sar2map.pipeline.examine.examination import Examination
from sar2map.pipeline.judge.findings import Findings
from sar2map.pipeline.large.assemble import FOLLOWED_PX, assemble, deviation_px
from sar2map.pipeline.large.blocks import PROBE_PX, Anchor, Block, Examiner
from sar2map.pipeline.large.joint import fit_anchors
from sar2map.pipeline.locate.views import is_large, scale_at
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene
from sar2map.pipeline.transform import Transform
from sar2map.solvers.compute import Array, parallel_map
from sar2map.solvers.problem import Solver

log = logging.getLogger(__name__)

BLOCK_PX = 512  # multilooked
SPOTS = 4  # a quick look may lie at this many places across a block. They vary, so that no strip slips between them
LEAST_MAP_PX = 100.0  # a block with less map line than this has nothing to say
FIRST_BATCH = 4  # these are all solved. Each later batch is three times the one before
FEWEST_BLOCKS = 3  # with fewer confirmed, an overview is all that there is


def sweep(scene: Scene, maps: Maps, first: Examination, solver: Solver) -> Findings:
    """What is known of the whole scene. A scene that was seen whole at its finest needs no more."""
    findings, size, overlay = Findings.of(first), (scene.width, scene.height), first.fit.overlay
    if not is_large(size):
        return findings
    scale, is_overview = scale_at(scene, findings.centres[findings.vouched_for][0]), overlay.view.box == (0, 0, *size)
    if is_overview and (overlay.view.looks <= scale.looks or findings.transform.seams):
        return findings
    side_px, relief = BLOCK_PX * scale.looks, first.fit.best.posterior.relief
    density = _density(maps, findings, size, side_px / SPOTS)
    queue = _spread_out(density, findings, size, side_px, scale.looks)
    examiner = Examiner(scene, maps, solver, scale, overlay, first.fit.best, list(first.layers_apart))
    trend = replace(first.fit.best.posterior.trend, box=np.array([0.0, 0.0, *size]), model="auto", seams=())
    is_rough = bool(relief and relief.is_rough)
    known, guess, blocks = _first_anchors(findings), replace(findings.transform, warp=None, seams=()), list[Block]()

    def examine(guess: Transform, is_solved: bool, place: tuple[Box, Array]) -> Block:
        return (None if is_solved else examiner.probe(*place, guess)) or examiner.solve(place[0], guess)

    count = FIRST_BATCH
    while len(blocks) < len(queue) and not _is_torn(findings, blocks):
        blocks += parallel_map(
            partial(examine, guess, is_rough or not blocks), queue[len(blocks) : len(blocks) + count]
        )
        guess = fit_anchors(
            known + [each for block in blocks for each in block.anchors], trend, side_px, scale.looks
        ).transform
        count = min(3 * count, len(queue) // 4 + 1)
        log.info("Examined %d of %d blocks", len(blocks), len(queue))
    while not _is_torn(findings, blocks) and (suspects := _beside_odd_ones(blocks, guess, scale.looks)):
        for k, block in zip(
            suspects, parallel_map(lambda k: examiner.solve(blocks[k].box, guess), suspects), strict=True
        ):
            blocks[k] = block
    anchors = [each for block in blocks for each in block.anchors]
    if is_overview and sum(bool(block.anchors) for block in blocks) < FEWEST_BLOCKS:
        return findings
    joint = fit_anchors(anchors if len(anchors) > len(known) else anchors + known, trend, side_px, scale.looks)
    return assemble(findings, blocks, joint, density, side_px / SPOTS, size, scale.looks)


def _is_torn(first: Findings, blocks: list[Block]) -> bool:
    """Once a part is known to belong elsewhere, the scene is refused whatever the rest says."""
    return any(
        each and (each.misplaced or each.transform.seams) for each in (first, *(block.findings for block in blocks))
    )


def _beside_odd_ones(blocks: list[Block], guess: Transform, looks: int) -> list[int]:
    """The blocks that had only a quick look, though a neighbour departs from the common correction."""
    odd = np.array([block.box for block in blocks if deviation_px(block, guess) > 2 * FOLLOWED_PX * looks]).reshape(
        -1, 4
    )
    return [
        k
        for k, block in enumerate(blocks)
        if block.anchors
        and not block.findings
        and ((odd[:, :2] <= block.box[2:]) & (odd[:, 2:] >= block.box[:2])).all(axis=1).any()
    ]


def _first_anchors(findings: Findings) -> list[Anchor]:
    points, errors_m = findings.centres[findings.vouched_for], findings.ce90_m[findings.vouched_for]
    variance = np.median(errors_m) ** 2 / abs(np.linalg.det(findings.to_metres))
    chosen = points[np.random.default_rng(0).permutation(len(points))[:12]]
    return [Anchor(point, findings.transform(point) - point, variance * np.eye(2)) for point in chosen]


def _density(maps: Maps, findings: Findings, size: tuple[int, int], cell_px: float) -> Array:
    """The length of the map's lines in each cell of the scene."""
    plane = replace(findings.transform, warp=None, seams=())
    box, shape = moved_box((0, 0, *size), plane, 0), (math.ceil(size[1] / cell_px), math.ceil(size[0] / cell_px))
    lengths = maps.density(findings.georeferencing, box, cell_px)
    columns, rows = ((plane(cell_centres(shape, cell_px)) - box[:2]) // cell_px).astype(int).T
    return lengths[rows.clip(0, len(lengths) - 1), columns.clip(0, lengths.shape[1] - 1)].reshape(shape)


def _spread_out(
    density: Array, first: Findings, size: tuple[int, int], side_px: int, looks: int
) -> list[tuple[Box, Array]]:
    """The blocks that have map, each as far from those before it as can be, and where to take a quick look in each."""
    rng, places, contents = np.random.default_rng(0), [], []
    edges = [np.linspace(0, count, max(round(count / SPOTS), 1) + 1).round().astype(int) for count in density.shape]
    for top, bottom in zip(edges[0], edges[0][1:], strict=False):
        for left, right in zip(edges[1], edges[1][1:], strict=False):
            lengths = density[top:bottom, left:right]
            if lengths.sum() >= LEAST_MAP_PX * looks:
                box = np.minimum(np.array([left, top, right, bottom]) * side_px // SPOTS, size * 2)
                spot = box[:2] + rng.choice(
                    cell_centres(lengths.shape, side_px / SPOTS)[lengths.ravel() >= lengths.max() / 2]
                )
                contents.append(lengths.sum())
                reach = PROBE_PX * looks / 2
                places.append((tuple(box.tolist()), np.clip(spot, box[:2] + reach, box[2:] - reach)))
    spots = np.array([spot for _, spot in places]).reshape(-1, 2)
    gaps, order = np.linalg.norm(spots - first.centres[first.vouched_for].mean(axis=0), axis=1), []
    merit = np.minimum(np.divide(contents, np.median(contents)), 1) ** 2 if places else gaps  # the first need much map
    for _ in places:
        order.append(int((gaps * merit).argmax()))
        gaps = np.minimum(gaps, np.linalg.norm(spots - spots[order[-1]], axis=1))
        gaps[order[-1]] = -1
    return [places[k] for k in order]
