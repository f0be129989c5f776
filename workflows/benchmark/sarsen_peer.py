"""Time sarsen at its defaults, in its own environment. The arguments: PRODUCT DEM OUTPUT RUNS POLARISATION..."""

import json
import sys
import time

import sarsen

if __name__ == "__main__":
    product, dem, output, runs, *polarisations = sys.argv[1:]
    times = []
    for _ in range(int(runs)):
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        for each in polarisations:
            sarsen.terrain_correction(sarsen.Sentinel1SarProduct(product, f"IW/{each}"), dem, output_urlpath=output)
        times.append((time.perf_counter() - wall_s, time.process_time() - cpu_s))
    print(json.dumps(times))
