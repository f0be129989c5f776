"""The look direction, the incidence and the reference height in Capella's, ICEYE's and Umbra's metadata."""

import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from pyproj import Transformer

from sar2map.pipeline.terrain.look import Look

LARGEST_BYTES = 2**25  # of a metadata file; Capella's, with its state vectors, has a few hundred kilobytes
ENDINGS = re.compile(r"(?i)(_(extended|metadata|gec|mm|stac)|\.stac(\.v\d+)?)+$")  # of the names of one product's files
SIDES = {"right": 1, "left": -1}


def stated_look(dataset: Any, name: str) -> tuple[str, Look | None] | None:
    """The vendor and the look; that is None if the product says that it is terrain-corrected."""
    tags = {key.upper(): value for key, value in dataset.tags().items()}
    for document in (tags, *_documents(tags, name)):
        for vendor, read in (("ICEYE", _iceye), ("Capella", _capella), ("Umbra", _umbra)):
            with suppress(LookupError, TypeError, ValueError, AttributeError, ZeroDivisionError):
                if (look := read(document)) is None or (look.is_possible and math.isfinite(look.height_m or 0)):
                    return vendor, look
    return None


def _documents(tags: dict[str, str], name: str) -> Iterator[Any]:
    """JSON in the TIFF's description, then in the files beside it that are named after the same product."""
    with suppress(KeyError, ValueError):
        yield json.loads(tags["TIFFTAG_IMAGEDESCRIPTION"])
    product = ENDINGS.sub("", Path(name).stem)
    for path in sorted(Path(name).parent.glob("*.json")) if os.path.isfile(name) else ():  # noqa: PTH113 (never raises)
        with suppress(OSError, ValueError):
            if ENDINGS.sub("", path.stem) == product and path.stat().st_size < LARGEST_BYTES:
                yield json.loads(path.read_bytes())


def _iceye(tags: dict[str, str]) -> Look:
    azimuth_deg = float(tags["HEADING"]) + 90 * SIDES[tags["LOOK_SIDE"].lower()]
    incidence_deg = (float(tags["INCIDENCE_NEAR"]) + float(tags["INCIDENCE_FAR"])) / 2
    return Look.from_angles(azimuth_deg, incidence_deg, float(tags["AVG_SCENE_HEIGHT"]))


def _capella(document: Any) -> Look | None:
    collect = document["collect"]
    if document["product_type"] == "GEO":
        return None
    centre, states = collect["image"]["center_pixel"], collect["state"]["state_vectors"]
    times = np.array([each["time"].rstrip("Z") for each in states], "datetime64[ns]")
    state = states[np.abs(times - np.datetime64(centre["center_time"].rstrip("Z"), "ns")).argmin()]
    target = np.array(centre["target_position"], float)
    lon, lat = np.radians(Transformer.from_crs(4978, 4979, always_xy=True).transform(*target)[:2])
    east = np.array([-np.sin(lon), np.cos(lon), 0])
    north = np.array([-np.sin(lat) * np.cos(lon), -np.sin(lat) * np.sin(lon), np.cos(lat)])
    # Points of one range and one Doppler shift lie along the normal of the slant plane, also under a squint.
    normal = np.cross(target - state["position"], state["velocity"])
    x, y, z = np.array([east, north, np.cross(east, north)]) @ normal
    surface = re.search(r"WGS84\[([-+.\deE]+)\]", str(collect["image"].get("terrain_models", {}).get("reprojection")))
    azimuth_deg, incidence_deg = np.degrees([np.arctan2(x / z, y / z), np.arctan2(abs(z), np.hypot(x, y))])
    return Look.from_angles(azimuth_deg, incidence_deg, float(surface[1]) if surface else None)


def _umbra(item: Any) -> Look:
    """Its azimuth is that of the radar, seen from the scene. Layover runs across the track, whatever the squint."""
    facts = item["properties"]
    squint_deg = abs(facts.get("umbra:squint_angle_engineering_degrees", 90)) - 90
    side = SIDES[facts["sar:observation_direction"]] if squint_deg else 0
    across = math.tan(math.radians(facts["view:incidence_angle"])) * math.cos(math.radians(squint_deg))
    heights = [point[2] for point in ((item.get("geometry") or {}).get("coordinates") or [[]])[0] if len(point) > 2]
    azimuth_deg = facts["view:azimuth"] + 180 - side * squint_deg
    return Look.from_angles(azimuth_deg, math.degrees(math.atan(across)), float(np.mean(heights)) if heights else None)
