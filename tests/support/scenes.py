"""Simulated scenes, altered in known ways, and what counts as misleading about them."""

import geopandas
import numpy as np
import rasterio
import shapely

from sar2map.data.simulation import grid


def rms_px(simulation, result):
    assert result.status == "registered", result.reason
    return float(np.sqrt(np.mean(simulation.errors_px(result) ** 2)))


def with_pixels(simulation, folder, power, **options):
    scene, map_ = simulation.write(folder, **options)
    with rasterio.open(scene, "r+") as file:
        file.write(power.astype(np.float32), 1)
    return scene, map_


def lines_on(simulation, lines):
    return geopandas.GeoDataFrame(geometry=shapely.linestrings(simulation.truth(lines)), crs=simulation.crs)


def displaced(simulation, source_of):
    """The image in which each pixel shows what the simulation has at `source_of(pixel)`."""
    centres = np.moveaxis(np.indices(simulation.size[::-1])[::-1], 0, 2).reshape(-1, 2) + 0.5
    sources = np.floor(source_of(centres)).astype(int)
    inside = ((sources >= 0) & (sources < simulation.size)).all(axis=1)
    return np.where(inside, simulation.image[tuple((sources * inside[:, None]).T[::-1])], np.nan).reshape(
        simulation.size[::-1]
    )


def errors_px(simulation, result, source_of=lambda pixels: pixels):
    """The true and the stated errors at pixels all over the scene that have data."""
    assert result.status == "registered", result.reason
    pixels = grid(simulation.size, (41, 41), inset=8.5)
    pixels = pixels[((source_of(pixels) > 0) & (source_of(pixels) < simulation.size)).all(axis=1)]
    found = np.column_stack(result.pixel_to_map(*pixels.T))
    true = np.linalg.norm(found - simulation.truth(source_of(pixels)), axis=1)
    return true / simulation.pixel_m, result.ce90_at(*pixels.T) / simulation.pixel_m


def misleads(simulation, result, source_of=lambda pixels: pixels):
    """Is over a fiftieth of it off by more than a pixel, and by more than three times the stated error?"""
    if result.status == "refused":
        return False
    true, stated = errors_px(simulation, result, source_of)
    return (true > np.maximum(3 * stated, 1)).mean() > 0.02
