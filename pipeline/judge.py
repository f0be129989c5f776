"""The verdict: a scene is registered only if it passes every check."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from sar2map.pipeline.evidence import Evidence
from sar2map.pipeline.patch import Patch
from sar2map.pipeline.registration import Accuracy, Check

LEAST_STRENGTH = 7.5
RIVAL_SHARE = 0.87
SAME_PLACE_PX = 8.0
MOST_CONTRADICTED = 0.1
LARGEST_CE90_PX = 5.0

REASONS = {
    "evidence": "The scene's lines agree with the map no better than chance would.",
    "rival": "Another placement fits about as well, so the map cannot tell them apart: it is too regular here, or its "
    "lines all run one way. Add a layer with other features, such as roads or water.",
    "regions": "The map fits part of the scene, but another part clearly belongs elsewhere. The scene may be a mosaic "
    "or too distorted: terrain-correct it, or register its parts separately.",
    "precision": "The matches are too few or too nearly parallel to fix the position. Add a layer with more features.",
}


def check_placement(best: Patch, rivals: Sequence[Patch]) -> list[Check]:
    """Is this the right place, and the only one?"""
    strength = best.evidence.strength
    others = [rival.evidence.strength for rival in rivals if not same_place(best, rival)]
    rival = max([best.evidence.shifted_strength, *others]) / max(strength, 1e-9)
    return [
        Check("evidence", "Agreement of image and map, in standard deviations of chance", strength, LEAST_STRENGTH, strength >= LEAST_STRENGTH),
        Check("rival", "The best other placement's agreement, as a share of this one's", rival, RIVAL_SHARE, rival <= RIVAL_SHARE),
    ]


def check_fit(evidence: Evidence, accuracy: Accuracy, looks: int) -> list[Check]:
    """Is it right everywhere, and well determined?"""
    contradicted = (evidence.elsewhere > evidence.here + 1) & (evidence.elsewhere > 4)
    share = float(evidence.lengths[contradicted].sum() / max(evidence.lengths.sum(), 1e-9))
    ce90_px, limit_px = accuracy.ce90_m / accuracy.pixel_m, LARGEST_CE90_PX * looks
    return [
        Check("regions", "Share of the map in regions that fit clearly better somewhere else", share, MOST_CONTRADICTED, share <= MOST_CONTRADICTED),
        Check("precision", "Estimated error of the position (CE90), in pixels", ce90_px, limit_px, ce90_px <= limit_px),
    ]


def same_place(one: Patch, other: Patch) -> bool:
    points = one.ties.points[:: len(one.ties.points) // 100 + 1]
    apart = one.georeferencing.to_pixels(other.on_ground(points)) - one.fit.transform(points)
    return bool(np.median(np.linalg.norm(apart, axis=1)) < SAME_PLACE_PX * one.looks)
