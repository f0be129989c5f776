"""Figures, places and settings in plain words."""

import math
from typing import Any

import numpy as np

from sar2map.pipeline.registration import Check
from sar2map.solvers.compute import Array

COMPASS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")
MIDDLE = 1 / 6  # of the scene's sides, either way from its centre


def metres(value: float) -> str:
    """
    >>> metres(0.1234), metres(12.34), metres(1234.5), metres(float("nan"))
    ('0.12 m', '12 m', '1,234 m', 'unknown')
    """
    if not math.isfinite(value):
        return "unknown"
    return f"{value:,.0f} m" if value >= 10 else f"{float(f'{value:.2g}'):g} m"


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def limit_words(check: Check) -> str:
    """The side of its limit on which a value lies, and whether it passed, tell which kind of limit that is.

    >>> [limit_words(Check("", "", *each)) for each in [(30, 12, True), (3, 12, False), (3, 12, True), (0, 0, True)]]
    ['at least 12', 'at least 12', 'at most 12', 'at most 0']
    """
    if check.value > check.limit or check.value < check.limit:
        return f"at {'least' if (check.value > check.limit) == check.passed else 'most'} {figure(check.limit)}"
    return "at most 0" if check.limit == 0 else figure(check.limit)


def part_words(pixel: Array, size: tuple[int, int], to_metres: Array | None) -> str:
    """Which part of a scene a pixel is in: by the compass if the scene's heading is known, or else as it is shown.

    >>> part_words(np.array([90, 5]), (100, 100), np.diag([-10, -10])), part_words(np.array([90, 5]), (100, 100), None)
    ('north-west', 'top right')
    """
    offset = pixel - np.divide(size, 2)
    across, down = np.sign(offset).astype(int) * (np.abs(offset) > MIDDLE * np.array(size))
    if not (across or down):
        return "middle"
    if to_metres is None:
        return f"{('', 'bottom', 'top')[down]} {('', 'right', 'left')[across]}".strip()
    return COMPASS[round(math.atan2(*to_metres @ offset) / (math.pi / 4)) % len(COMPASS)]


def degrees_words(longitude: float, latitude: float) -> str:
    """
    >>> degrees_words(181.5, 48.11)
    '48.1100° N, 178.5000° W'
    """
    longitude = (longitude + 180) % 360 - 180
    return f"{abs(latitude):.4f}° {'NS'[int(latitude < 0)]}, {abs(longitude):.4f}° {'EW'[int(longitude < 0)]}"


def setting_words(value: Any) -> str:
    """
    >>> setting_words({"band_names": ["VV", "VH"], "gain": 0.123456, "where": None})
    'band names: VV, VH; gain: 0.1235'
    """
    if isinstance(value, dict):
        pairs = ((key.replace("_", " "), setting_words(item)) for key, item in value.items())
        return "; ".join(f"{key}: {text}" for key, text in pairs if text)
    if isinstance(value, list | tuple):
        return ", ".join(filter(None, map(setting_words, value)))
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else f"{float(f'{value:.4g}'):g}" if isinstance(value, float) else str(value)
