"""Time sarsen at its defaults. It runs in sarsen's own environment: PRODUCT DEM OUTPUT RUNS."""

import json
import sys
import time

import sarsen

if __name__ == "__main__":
    product, dem, output, runs = sys.argv[1:]
    times = []
    for _ in range(int(runs)):
        start = time.perf_counter()
        sarsen.terrain_correction(sarsen.Sentinel1SarProduct(product, "IW/VV"), dem, output_urlpath=output)
        times.append(time.perf_counter() - start)
    print(json.dumps(times))
