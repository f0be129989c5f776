"""`result.json`: a registration and the inputs that it came from, as strict JSON."""

import json
import math
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from sar2map.pipeline.credentials import public
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.folder import HEIGHTS
from sar2map.pipeline.export.record_rules import check_record
from sar2map.pipeline.garbage import collector_paused
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.registration import Accuracy, Check, ErrorMap, Matches, Registration
from sar2map.pipeline.terrain.ground import Terrain
from sar2map.pipeline.terrain.sensor import Sensor
from sar2map.pipeline.transform import Transform

FORMAT = "sar2map-result"
FORMAT_VERSION = 2  # rises when a reader of the previous version would misread the file
HEADLINE_FIGURES = ("matches", "correction_m", "rmse_m", "ce90_m", "coverage")  # of `Accuracy`
DECIMALS_PX = 3  # a thousandth of a pixel is far below any line's noise, and halves the file


@dataclass(frozen=True)
class Sources:
    """What was registered, as plain JSON values: enough to reopen the inputs that were files."""

    scene: str  # a name that rasterio can open
    maps: Any  # from `Maps.to_json`
    detected: dict[str, Any]  # under "scene" and "maps"
    ignored_georeferencing: Any = None  # the scene's own, from `Georeferencing.to_json`, if another took its place
    fingerprints: Any = None  # under "scene" and "maps"; a record of version 1 has none
    options: Any = None  # those that were given, as text; a record of version 1 has none

    def public(self) -> Sources:
        """As they may be stored and shown. In memory the names keep their credentials, to be opened again."""

        def cleared(maps: dict[str, Any]) -> dict[str, Any]:
            return maps | {
                "layers": [each | {"file": each["file"] and public(each["file"])} for each in maps["layers"]]
            }

        detected = self.detected | {"maps": cleared(self.detected["maps"])}
        return replace(self, scene=public(self.scene), maps=cleared(self.maps), detected=detected)


def write_record(registration: Registration, sources: Sources, path: Path) -> None:
    """One top-level key a line, the verdict first, so that `head` shows what matters."""
    if isinstance(registration.georeferencing, Terrain):
        from sar2map.pipeline.export.ortho import write_heights

        write_heights(registration.georeferencing.heights, path.with_name(HEIGHTS))
    stored = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "status": registration.status,
        "reason": registration.reason,
        "notes": registration.notes,
        "accuracy": registration.accuracy and asdict(registration.accuracy),
        "checks": [asdict(check) for check in registration.checks],
        **vars(sources.public()),
        "terrain": registration.terrain,
        "search": registration.search,
        "seconds": registration.seconds,
        "size": registration.size,
        "had_georeferencing": registration.had_georeferencing,
        "georeferencing": registration.georeferencing and registration.georeferencing.to_json(),
    }
    errors = registration.errors
    stored = {
        **strict(stored),
        "transform": registration.transform and registration.transform.to_json(),
        "errors": errors and {"cell_px": errors.cell_px, "ce90_m": errors.ce90_m.tolist()},
    }
    lines = [f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in stored.items()]
    lines.append(f'"matches": {_matches_text(registration.matches) if registration.matches else "null"}')
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n", encoding="utf-8")


@collector_paused()  # every line of the matches is parsed into a list
def read_record(path: Path) -> tuple[Registration, Sources]:
    try:
        stored = json.loads(path.read_bytes())
        _check_format(stored, path)
        check_record(stored)
        return _registration(stored, path), Sources(*(stored.get(each.name) for each in fields(Sources)))
    except OSError as error:
        raise InputError(
            f"Cannot read {path} ({error.strerror}): give a folder that `sar2map register` has finished writing."
        ) from error
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged or is not a sar2map result ({error!r}): register the scene again."
        ) from error


def strict(value: Any) -> Any:
    """Plain JSON values. NaN becomes null, and an infinity the string "inf" or "-inf"."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def _number(stored: float | str | None) -> float:
    return math.nan if stored is None else float(stored)


def _check_format(stored: dict[str, Any], path: Path) -> None:
    if stored["format"] != FORMAT:
        raise ValueError(stored["format"])
    if stored["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {stored['format_version']}, and this sar2map reads up to version "
            f"{FORMAT_VERSION}: upgrade sar2map."
        )


def _georeferencing(stored: dict[str, Any], path: Path) -> Georeferencing:
    if "sensor" not in stored:
        return Georeferencing.from_json(stored)
    from sar2map.pipeline.export.ortho import read_heights

    grid, fingerprint = Georeferencing.from_json(stored["heights"]["grid"]), stored["heights"]["fingerprint"]
    return Terrain.of(Sensor.from_json(stored["sensor"]), read_heights(path.with_name(HEIGHTS), grid, fingerprint))


def _registration(stored: dict[str, Any], path: Path) -> Registration:
    """Version 1 has no errors, no notes, no seams, no terrain, and no direction of the correction."""
    (width, height), errors = stored["size"], stored.get("errors")
    registration = Registration(
        reason=stored["reason"],
        size=(int(width), int(height)),
        georeferencing=stored["georeferencing"] and _georeferencing(stored["georeferencing"], path),
        transform=stored["transform"] and Transform.from_json(stored["transform"]),
        accuracy=stored["accuracy"] and _accuracy(stored["accuracy"]),
        checks=tuple(
            Check(check["name"], check["meaning"], _number(check["value"]), _number(check["limit"]), check["passed"])
            for check in stored["checks"]
        ),
        matches=stored["matches"] and _matches(stored["matches"]),
        had_georeferencing=stored["had_georeferencing"],
        search=stored["search"],
        seconds=stored["seconds"],
        errors=ErrorMap(errors["cell_px"], np.array(errors["ce90_m"], float)) if errors else None,
        notes=tuple(stored.get("notes", ())),
        terrain=stored.get("terrain"),
    )
    placed = registration.georeferencing is not None and registration.transform is not None
    if registration.status != stored["status"] or (registration.reason is None and not placed):
        raise ValueError("the status contradicts the rest")
    return registration


def _accuracy(stored: dict[str, Any]) -> Accuracy:
    figures = {name: _number(stored[name]) for name in ("correction_m", "rmse_m", "ce90_m", "pixel_m", "coverage")}
    figures |= {name: _number(stored.get(name)) for name in ("east_m", "north_m", "turn_deg", "scale")}
    return Accuracy(
        matches=stored["matches"], covered=stored["covered"], in_place=stored.get("in_place", False), **figures
    )


def _matches_text(matches: Matches) -> str:
    """They are up to millions of numbers, which the standard library takes seconds over."""
    matched = np.flatnonzero(np.isfinite(matches.map_lines).all(axis=(1, 2)))
    arrays = {
        "windows": matches.windows,
        "lines": matches.lines.astype(float).reshape(-1, 4).round(DECIMALS_PX),
        "kinds": matches.kinds,
        "corners": matches.corners.astype(float).round(DECIMALS_PX),
        "matched": matched,
        "map_lines": matches.map_lines[matched].astype(float).reshape(-1, 4).round(DECIMALS_PX),
        "features": matches.features[matched],
    }
    arrays = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
    return orjson.dumps(arrays, option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _matches(stored: dict[str, Any]) -> Matches:
    lines = np.array(stored["lines"], float).reshape(-1, 2, 2)
    matched = np.array(stored["matched"], np.int64)
    map_lines, features = np.full_like(lines, np.nan), np.full((len(lines), 2), -1)
    map_lines[matched] = np.reshape(stored["map_lines"], (-1, 2, 2))
    features[matched] = np.reshape(stored["features"], (-1, 2))
    corners, windows = np.array(stored["corners"], float), np.array(stored["windows"])
    return Matches(
        lines, np.array(stored["kinds"], np.int64), map_lines, features, corners.reshape(-1, 2), windows.reshape(-1, 4)
    )
