"""Times one registration in a process of its own: `probe.py MODULE:FUNCTION SCENE MAP SMALL_SCENE SMALL_MAP PIXELS`.

It runs under a peer's Python too, so it imports nothing from sar2map. The small pair warms up imports and kernels.
"""

import json
import pkgutil
import sys
import time

import numpy as np
import pyproj

if __name__ == "__main__":
    name, scene, map_, small_scene, small_map, pixels = sys.argv[1:]
    register = pkgutil.resolve_name(name)
    register(small_scene, small_map)
    start = time.perf_counter()
    result = register(scene, map_)
    found = {"seconds": time.perf_counter() - start, "status": result.status}
    if result.status == "registered":
        found["crs"] = pyproj.CRS(result.crs).to_wkt()
        found["xy"] = np.array(result.pixel_to_map(*np.array(json.loads(pixels)).T)).tolist()
    print("\n" + json.dumps(found))
