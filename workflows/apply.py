"""Carry a result over to other rasters and vectors of the same scene, or bring a map into the scene's pixels."""

from contextlib import closing
from pathlib import Path
from typing import Any

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.carry import check_overlap, placement_of
from sar2map.pipeline.export.carry_vectors import carry_vectors, chosen_layers, holds_vectors, none_in_scene
from sar2map.pipeline.export.folder import HEIGHTS, RECORD, PathLike, as_path, check_files, staged_file
from sar2map.pipeline.export.grid import GridChoice
from sar2map.pipeline.export.labels import Labels
from sar2map.pipeline.export.placement import Placement, lattice
from sar2map.pipeline.export.raster import write_placed, write_resampled
from sar2map.pipeline.export.resample import Resampler
from sar2map.pipeline.export.values import Values, holds_classes
from sar2map.pipeline.read.georeferencing import read_georeferencing
from sar2map.pipeline.read.products import find_raster
from sar2map.pipeline.read.radiometry import UNITS
from sar2map.pipeline.read.raster import Raster, band_sources, name_of
from sar2map.pipeline.read.scene import open_scene
from sar2map.workflows.arguments import flag
from sar2map.workflows.result import Result, load

VALUE_KINDS = (*UNITS, "classes")
TIFF_SUFFIXES = (".tif", ".tiff")


def apply(
    result: Result | PathLike,
    source: PathLike,
    target: PathLike,
    *,
    to_pixels: bool = False,
    from_pixels: bool = False,
    units: str | None = None,
    band: str | None = None,
    crs: Any = None,
    resolution: float | None = None,
    like: PathLike | None = None,
    attribute: str | None = None,
    layer: str | None = None,
    map_crs: Any = None,
    overwrite: bool = False,
) -> Path:
    """Correct `source` as the scene of `result` (a `Result` or its folder) was corrected, and write it to `target`.

    `source` is misplaced as the scene was: another polarisation, a mask, a product at another resolution, or vectors
    traced on the scene. With `to_pixels` it is instead a map, vector or raster, and `target` is that map in the
    scene's pixel frame.

    Rasters: `units` (one of `VALUE_KINDS`) overrides the detection of how to resample; `band` names one raster of a
    folder or container; `crs` and `resolution`, or `like`, choose the grid. `target` is a GeoTIFF.

    Vectors: `from_pixels` says that the coordinates are columns and rows whatever CRS the file states; `map_crs`
    replaces that CRS; `layer` chooses one layer; `crs` is that of `target`, whose suffix names its format. With
    `to_pixels` and a GeoTIFF as `target` they are burnt as labels: each feature's `attribute`, or else 1.
    """
    records = [] if isinstance(result, Result) else [result, as_path(result) / RECORD, as_path(result) / HEIGHTS]
    result = result if isinstance(result, Result) else load(result)
    result.placed()
    scene, stated, target = Placement.of(result.registration), result.stated_georeferencing, as_path(target)
    choice, inputs = GridChoice.of(crs, resolution, like), [source, like, *records, *result.input_files]
    check_files([target], overwrite, inputs)
    if to_pixels:
        _reject("--to-pixels", from_pixels=from_pixels, crs=crs, resolution=resolution, like=like)
    name = _raster_name(source, band)
    if name is None:
        _reject("vectors", units=units, band=band, resolution=resolution, like=like)
        are_labels = to_pixels and target.suffix.lower() in TIFF_SUFFIXES
        _reject("anything but --to-pixels and a .tif", attribute=None if are_labels else attribute)
        layers = chosen_layers(source, layer, many=are_labels or target.suffix.lower() == ".gpkg")
        with staged_file(target, overwrite, [*inputs, *(each.file for each in layers)]) as staged:
            if not are_labels:
                carry_vectors(layers, scene, stated, staged, to_pixels, from_pixels, map_crs, choice.crs)
            elif not Labels.of(layers, attribute, map_crs).write(scene, stated, staged):
                raise none_in_scene(layers)
        return target
    with closing(Raster(name)) as raster, raster.borrow() as dataset:
        _reject("a raster", from_pixels=from_pixels, attribute=attribute, layer=layer, map_crs=map_crs)
        if target.suffix.lower() not in TIFF_SUFFIXES:
            raise InputError(f"A raster is written as a GeoTIFF: give a name that ends in .tif, not {target.name}.")
        check_files([target], overwrite, [each for each, _ in band_sources(dataset)])
        values = _values(dataset, units)
        with staged_file(target, overwrite) as staged:
            if to_pixels:
                _write_in_pixels(dataset, scene, values, staged)
            else:
                write_placed(dataset, placement_of(dataset, scene, stated), values, choice, staged)
    return target


def _raster_name(source: PathLike, band: str | None) -> str | None:
    """None for vectors. A raster comes first, since a product's zip may also hold its footprint."""
    try:
        name, is_part = find_raster(source, band)
    except InputError:
        if holds_vectors(source):
            return None
        raise
    _reject("a single raster, all of whose bands are written", band=None if is_part else band)
    return name


def _reject(subject: str, **options: Any) -> None:
    for name, value in options.items():
        if value is not None and value is not False:
            raise InputError(f"{flag(name)} does not go with {subject}: leave it out.")


def _values(dataset: Any, units: str | None) -> Values:
    if units is not None and units.lower() not in VALUE_KINDS:
        raise InputError(f"There are no units called {units}: give --units one of {', '.join(VALUE_KINDS)}.")
    if units.lower() == "classes" if units else holds_classes(dataset):
        return Values.of_classes(dataset)
    with open_scene(dataset, units=units) as opened:
        return Values.of_scene(dataset, opened.detected)


def _write_in_pixels(dataset: Any, scene: Placement, values: Values, path: Path) -> None:
    own = read_georeferencing(dataset)[0]
    if own is None:
        raise InputError(
            f"{name_of(dataset)} has no georeferencing: --to-pixels needs a map that lies where it belongs."
        )
    across = scene.from_crs(own.crs)

    def to_source(pixels: Any) -> Any:
        return own.to_pixels(across.backward(scene.to_map(pixels)))

    check_overlap(to_source(lattice(scene.size, 9)), (dataset.width, dataset.height), name_of(dataset))
    write_resampled(Resampler(dataset, to_source, values), scene.size, None, path, {})
