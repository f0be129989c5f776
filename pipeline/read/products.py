"""Finding the backscatter in what a user gives as a scene: a file, a folder, a zip, or an HDF5 or NetCDF container."""

import logging
import re
from pathlib import Path

import numpy as np
from rasterio.errors import RasterioError
from rasterio.windows import Window

from sar2map.pipeline.credentials import public
from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read.bands import ANCILLARY, POLARISATION
from sar2map.pipeline.read.files import SUBDATASET, absolute_name, existing_name, members, suffix
from sar2map.pipeline.read.geolocation import snap_header
from sar2map.pipeline.read.raster import open_raster, opened_if_raster

log = logging.getLogger(__name__)

PIXELS_TAG = "SAR2MAP_PIXELS"  # marks every raster that sar2map writes
RASTER_SUFFIXES = (".tif", ".tiff", ".img", ".nitf", ".ntf", ".jp2", ".cos")  # sought in a folder or a zip
CONTAINER_SUFFIXES = (".h5", ".hdf5", ".he5", ".nc", ".nc4")  # and these, where there are none of those
SUBFOLDERS = ("metadata", "imagery", "IMAGEDATA")  # of RCM and TerraSAR-X
HEADER = re.compile(r"(?i)(^|/)(manifest\.safe|product\.xml|(TSX|TDX|PAZ)1_SAR[^/]*\.xml)$")  # opens as the product
PREVIEW = re.compile(r"(?i)preview|quick.?look|browse|thumb|auxraster|tie_point_grids|(?<![a-z])qlk?(?![a-z])")
BACKSCATTER = re.compile(r"sigma|gamma|beta|amplitude|intensity|backscatter|^s_i$", re.IGNORECASE)  # s_i is ICEYE's
BURSTS_FILE = re.compile(r"s1[a-z]-[ie]w\d-slc-[^/]*-\d{3}\.tiff$")
MOST_TRIED = 8  # rasters of one product that are looked into when their names do not decide


def find_raster(source: object, part: str | None = None) -> tuple[str, bool]:
    """The name of the raster to read, and whether `part` chose it among several."""
    name, was_chosen = _within(existing_name(source, "scene"), part)
    with open_raster(name) as dataset:
        _check_bursts(name, dataset.driver == "SAFE" and dataset.tags().get("SWATH", ""), dataset.crs)
        if not dataset.count:
            parts = [absolute_name(each) for each in dataset.subdatasets]
            name, was_chosen = _choose({each.rpartition(":")[2]: each for each in parts}, part, name), True
        elif dataset.driver == "HDF5Image" and not SUBDATASET.fullmatch(name):
            name = _placed(f'NETCDF:"{name}"') or name
    if (found := SUBDATASET.fullmatch(name)) and found[1] == "HDF5":
        name = _placed(f'NETCDF:"{found[2]}":/{found[3].lstrip("/")}') or name
    return name, was_chosen and part is not None


def _placed(name: str) -> str | None:
    """GDAL's netCDF driver reads the coordinates in an HDF5 file, and its HDF5 driver does not."""
    with opened_if_raster(name) as dataset:
        return name if dataset and dataset.count and (dataset.crs or dataset.tags(ns="GEOLOCATION")) else None


def _within(name: str, part: str | None) -> tuple[str, bool]:
    """The raster that a folder, a zip or a header stands for, and whether there was a choice."""
    path = Path(name)
    if suffix(name) == ".dim" and path.with_suffix(".data").is_dir():
        name = str(path.with_suffix(".data"))
    elif HEADER.search(name) and path.is_file() and not _is_original(name):  # RCM's, to a GDAL before 3.11
        name = str(path.parents[path.parent.name in SUBFOLDERS])
    held = members(name, *SUBFOLDERS)
    headers = {label: each for label, each in held.items() if HEADER.search(label) and _is_original(each)}
    rasters, containers = (
        {label: each for label, each in held.items() if label.lower().endswith(suffixes)}
        for suffixes in (RASTER_SUFFIXES, CONTAINER_SUFFIXES)
    )
    originals = headers or {label: each for label, each in rasters.items() if _is_original(each, if_unreadable=True)}
    if len(originals := originals or containers) > 1:
        return _choose(originals, part, name), True
    if rasters and not originals:
        raise InputError(f"{name} holds only rasters that sar2map wrote: give the original scene, or name one file.")
    return next(iter(originals.values()), held.get("", name)), False


def _is_original(name: str, if_unreadable: bool = False) -> bool:
    with opened_if_raster(name) as dataset:
        return PIXELS_TAG not in dataset.tags() if dataset else if_unreadable


def _check_bursts(name: str, swath: object, crs: object) -> None:
    """The bursts of a Sentinel-1 IW or EW SLC overlap, so the ground repeats at each seam."""
    second_burst = None if crs else snap_header(name).find(".//MDElem[@name='burstList']/MDElem[2]")
    if BURSTS_FILE.search(public(name)) or re.match(r"[IE]W\d", str(swath)) or second_burst is not None:
        raise InputError(
            f"{name} is a Sentinel-1 SLC in overlapping bursts, which no smooth correction can place: choose a "
            "subswath and deburst it, as with SNAP's TOPSAR-Split and TOPSAR-Deburst, or give the GRD product."
        )


def _choose(names: dict[str, str], part: str | None, container: str) -> str:
    """Among names by their labels: the one that was asked for; else backscatter, co-polarised if there is a choice."""

    def rank(label: str) -> tuple[bool, ...]:
        last = label.rpartition("/")[2]
        found = POLARISATION.search(last)
        alike = found is not None and found[1][0].lower() == found[1][1].lower()
        return not PREVIEW.search(label), not ANCILLARY.search(last), alike, bool(found), bool(BACKSCATTER.search(last))

    wanted = [label for label in names if part is None or part.lower() in label.lower()]
    if not wanted:
        choices = f"choose one of {', '.join(list(names)[:12])} with --band" if names else "give a radar image"
        raise InputError(f"{container} holds no raster{f' named {part}' if part else ''}: {choices}.")
    top = max(map(rank, wanted))
    tied = [label for label in wanted if rank(label) == top][:MOST_TRIED]
    best = tied[0] if len(tied) == 1 else max(tied, key=lambda label: _promise(names[label]))
    if len(wanted) > 1:
        level = logging.INFO if len(tied) == 1 else logging.WARNING
        log.log(level, "%s holds several rasters: reading %s (--band chooses another)", public(container), best)
    return names[best]


def _promise(name: str) -> tuple[bool, int]:
    """Where names tell nothing: whether its middle goes up and down as speckle does, and its size."""
    try:
        with open_raster(name) as dataset:
            middle = dataset.read(1, window=Window(dataset.width // 2, dataset.height // 2, 32, 8))
            steps = np.diff(np.abs(middle) * 1.0)
            return bool((steps[:, 1:] * steps[:, :-1] < 0).sum() > steps.size / 8), dataset.width * dataset.height
    except InputError, RasterioError, IndexError:
        return False, 0
