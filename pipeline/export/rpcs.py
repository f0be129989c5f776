"""A scene's rational polynomial coefficients (RPCs), corrected so that they place its pixels as the result does."""

from typing import Any

import numpy as np
from rasterio.rpc import RPC

from sar2map.pipeline.export.placement import lattice
from sar2map.pipeline.read.crs import to_degrees, unwrap
from sar2map.pipeline.registration import Registration
from sar2map.pipeline.terrain.ground import Terrain

SIDE, HEIGHTS = 21, 5  # of the points that they are fitted to
SLIGHT = 1e-7  # a combination of terms that those points hardly feel is left as it was
# The powers of longitude, latitude and height in the twenty terms, in the order of the standard.
POWERS = np.array([[*map(int, each)] for each in (
    "000", "100", "010", "001", "110", "101", "011", "200", "020", "002",
    "111", "300", "120", "102", "210", "030", "012", "201", "021", "003",
)])  # fmt: skip


def corrected_rpcs(rpcs: Any, registration: Registration) -> tuple[RPC, float]:
    """With new numerators. Also returns their worst miss, in pixels: a cubic cannot follow a fine warp."""
    terrain, transform = registration.georeferencing, registration.transform
    assert isinstance(terrain, Terrain) and transform
    pixels = np.tile(lattice(registration.size, SIDE), (HEIGHTS, 1))
    heights = np.repeat(np.linspace(*terrain.heights.range_m, HEIGHTS), SIDE**2)
    lons, lats = to_degrees(
        terrain.crs, terrain.sensor.level.to_map(terrain.sensor.to_level(transform(pixels), heights))
    ).T
    old = rpcs.to_dict()
    axes = {"long": unwrap(lons, old["long_off"], 360), "lat": lats, "height": heights}
    scaled = np.column_stack([(values - old[f"{name}_off"]) / old[f"{name}_scale"] for name, values in axes.items()])
    terms, new, misses = (scaled[:, None] ** POWERS).prod(axis=2), {}, []
    for name, wanted in zip(("samp", "line"), pixels.T - 0.5, strict=True):  # they count from the first pixel's centre
        design = old[f"{name}_scale"] * terms / (terms @ old[f"{name}_den_coeff"])[:, None]
        gaps = wanted - old[f"{name}_off"] - design @ old[f"{name}_num_coeff"]
        change = np.linalg.lstsq(design, gaps, rcond=SLIGHT)[0]
        new[f"{name}_num_coeff"] = (old[f"{name}_num_coeff"] + change).tolist()
        misses.append(gaps - design @ change)
    return RPC(**old | new), float(np.hypot(*misses).max())
