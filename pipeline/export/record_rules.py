"""What the values in a `result.json` must be, so that a damaged one is refused and never becomes a position."""

from typing import Any

import numpy as np

from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.radiometry import UNITS
from sar2map.pipeline.read.scene import MOST_PIXELS
from sar2map.pipeline.registration import LINE_KINDS
from sar2map.pipeline.terrain.sensor import DEGREE
from sar2map.pipeline.transform import unpacked
from sar2map.solvers.compute import Array

LARGEST = 1e12  # no coordinate, in pixels or in any unit of length, comes near this
SINGULAR = 1e9  # a matrix of this condition number flattens the scene to a line


def check_record(stored: dict[str, Any]) -> None:
    """Raises `ValueError`, or what a missing key or a wrong type raises."""
    size, is_placed = _numbers(stored["size"], 2), stored["status"] == "registered"
    _require(size.min() >= 1 and size.prod() <= MOST_PIXELS, "size")
    _require_types(stored, scene=str, had_georeferencing=bool, search=dict, seconds=dict, reason=str | None)
    _require(not is_placed or all(stored[key] for key in ("accuracy", "matches", "georeferencing")), "status")
    for check in stored["checks"]:
        _require_types(check, name=str, meaning=str, passed=bool)
    for georeferencing in filter(None, (stored["georeferencing"], stored["ignored_georeferencing"])):
        _check_georeferencing(georeferencing, size)
    if transform := stored["transform"]:
        _require_types(transform, model=str)
        _check_matrix(transform["matrix"])
        _require(transform["warp"] or transform["model"] not in ("spline", "polynomial"), "warp")
        if warp := transform["warp"]:
            _numbers(warp["origin"], 2)
            moves = _numbers(unpacked(warp["coefficients"]), 2)
            _require(moves.ndim == 3 and moves.size and _numbers([warp["spacing_px"]], 1) > 0, "warp")
        for seam in transform.get("seams", ()):
            _numbers([seam["normal"], seam["jump"], [seam["offset"], 0]], 2)
    if errors := stored.get("errors"):
        cells = _numbers(errors["ce90_m"], len(errors["ce90_m"][0]))
        _require(cells.ndim == 2 and cells.min() > 0 and _numbers([errors["cell_px"]], 1) > 0, "errors")
    _require(all(isinstance(note, str) for note in stored.get("notes", ())), "notes")
    if accuracy := stored["accuracy"]:
        _numbers(accuracy["covered"], 4)
        _require_types(accuracy, matches=int)
        _require(
            not is_placed or _numbers([accuracy[key] for key in ("pixel_m", "ce90_m", "coverage")], 3)[0] > 0,
            "accuracy",
        )
    if terrain := stored.get("terrain"):
        _require_types(terrain, geometry=str, dem=list, has_rpcs=bool, ridges_matched=bool)
    _require(terrain or "sensor" not in (stored["georeferencing"] or ()), "terrain")
    if matches := stored["matches"]:
        _check_matches(matches, len(stored["maps"]["layers"]) + bool(terrain and terrain["ridges_matched"]))
    _check_sources(stored)


def _check_georeferencing(stored: dict[str, Any], size: Array) -> None:
    if "sensor" in stored:
        _check_sensor(stored["sensor"], size)
        _check_georeferencing(stored["heights"]["grid"], size)
    elif "gcps" in stored:
        _require((_numbers(stored["gcps"]["size"], 2) == size).all(), "gcps")
        _require(_numbers(stored["gcps"]["pixels"], 2).shape == _numbers(stored["gcps"]["xy"], 2).shape, "gcps")
    else:
        _check_matrix(np.reshape(stored["affine"], (2, 3)))
    _require(Georeferencing.from_json({"crs": stored["crs"], "affine": [1, 0, 0, 0, 1, 0]}).crs.geodetic_crs, "crs")


def _check_sensor(stored: dict[str, Any], size: Array) -> None:
    _check_georeferencing(stored["level"], size)
    box, powers, terms = _numbers(stored["box"], 4), _numbers(stored["powers"], 3), _numbers(stored["terms"], 2)
    _require((box[2:] > box[:2]).all() and _numbers([stored["height_m"]], 1).size, "sensor")
    _require(
        powers.ndim == terms.ndim == 2 and len(powers) == len(terms) and set(powers.flat) <= {*range(DEGREE + 1)},
        "sensor",
    )
    if bands := stored["bands"]:
        ends, terms = _numbers(bands["ends"], len(bands["ends"])), _numbers(bands["terms"], len(bands["terms"][0]))
        _require(terms.ndim == 2 and len(terms) == len(ends) + 1 and _numbers([bands["width"]], 1) > 0, "bands")


def _check_matrix(stored: Any) -> None:
    _require(np.linalg.cond(_numbers(stored, 3).reshape(2, 3)[:, :2]) < SINGULAR, "matrix")


def _check_matches(stored: dict[str, Any], layers: int) -> None:
    for key, width in (("windows", 4), ("lines", 4), ("corners", 2), ("map_lines", 4)):
        _numbers(stored[key], width)
    _require(
        len(stored["kinds"]) == len(stored["lines"]) and set(stored["kinds"]) <= {*range(len(LINE_KINDS))}, "kinds"
    )
    _require(all(0 <= layer < layers and isinstance(fid, int) for layer, fid in stored["features"]), "features")


def _check_sources(stored: dict[str, Any]) -> None:
    for layer in stored["maps"]["layers"]:
        _require_types(layer, file=str | None, layer=str, crs=str, where=str | None)
    for layer in stored["detected"]["maps"]["layers"]:
        _require_types(layer, file=str | None)
    scene = stored["detected"]["scene"]
    _require(scene["units"] in UNITS and min(scene["bands"]) >= 1, "detected")
    _require_types(scene, palette=bool, band_names=list)
    _require(all(isinstance(value, float | int) for value in scene["fill"]), "fill")
    if (marks := stored.get("fingerprints")) is not None:
        _require(all(isinstance(mark, str) for mark in (marks["scene"], *marks["maps"])), "fingerprints")


def _numbers(stored: Any, width: int) -> Array:
    """An empty list, or finite numbers in rows of this width."""
    values = np.array(stored, float)
    _require(values.ndim and (values.shape == (0,) or values.shape[-1] == width), "a list of numbers")
    _require((np.abs(values) < LARGEST).all(), "a number")
    return values


def _require_types(stored: dict[str, Any], **types: Any) -> None:
    for key, kind in types.items():
        _require(isinstance(stored[key], kind), key)


def _require(holds: object, what: str) -> None:
    if not holds:
        raise ValueError(f"{what} is null or out of range")
