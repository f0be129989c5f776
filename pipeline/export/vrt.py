"""A GDAL virtual raster: one file's pixels, with a dataset's metadata and new georeferencing."""

import re
from collections.abc import Callable
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.enums import MaskFlags
from rasterio.rpc import RPC

from sar2map.pipeline.credentials import public
from sar2map.pipeline.export.gcps import ControlPoints, heights_at
from sar2map.pipeline.export.grid import Grid
from sar2map.pipeline.export.values import common_type_name
from sar2map.pipeline.read.raster import band_sources

# These metadata domains describe the old file or the old position, not the data.
STALE_DOMAINS = {"RPC", "GEOLOCATION", "IMAGE_STRUCTURE", "SUBDATASETS", "DERIVED_SUBDATASETS", "ENVI"}
ADDRESS = re.compile(r"""(?:\w+://|/vsicurl\?)[^\s"'<>]+""")
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")


def vrt_text(
    pixels: Any,
    metadata: Any,
    position: Grid | ControlPoints | RPC | None,
    tags: dict[str, str],
    named: Callable[[str], str] = str,
) -> str:
    """`pixels` and `metadata` are open datasets with the same bands; they differ if the pixels were resampled.

    `named` gives the name under which a source is written.
    """
    sources = [(named(name), str(band)) for name, band in band_sources(pixels)]
    root = Element("VRTDataset", rasterXSize=str(pixels.width), rasterYSize=str(pixels.height))
    if isinstance(position, Grid):
        SubElement(root, "SRS").text = position.crs.to_wkt()
        SubElement(root, "GeoTransform").text = ", ".join(repr(float(term)) for term in position.affine.to_gdal())
    elif isinstance(position, RPC):
        add_tags(root, {key: str(text) for key, text in position.to_gdal().items()}, domain="RPC")
    elif position:  # with a geotransform beside them, gdalwarp would ignore the points
        listed = SubElement(root, "GCPList", Projection=position.crs.to_wkt())
        table = np.column_stack([position.pixels, position.xy, heights_at(position.pixels, metadata)])
        for number, row in enumerate(table.tolist(), 1):
            SubElement(
                listed, "GCP", dict(zip(("Id", "Pixel", "Line", "X", "Y", "Z"), map(repr, (number, *row)), strict=True))
            )
    add_tags(root, {**_domain_tags(metadata), **metadata.tags(), **tags})
    for band in pixels.indexes:
        _add_source(_add_band(root, pixels, metadata, band), *sources[band - 1])
    if has_mask_band(pixels):
        _add_source(SubElement(SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte"), sources[0][0], "mask,1")
    indent(root)
    return NOT_XML.sub(" ", tostring(root, encoding="unicode")) + "\n"


def has_mask_band(dataset: Any) -> bool:
    return dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]


def _domain_tags(dataset: Any) -> dict[str, str]:
    """As DOMAIN.KEY: GDAL's COG driver keeps either other domains or the bands' tags, but not both."""
    domains = [name for name in dataset.tag_namespaces() if name not in STALE_DOMAINS and ":" not in name]
    return {f"{domain}.{key}": text for domain in domains for key, text in dataset.tags(ns=domain).items()}


def _add_band(root: Element, pixels: Any, metadata: Any, band: int) -> Element:
    at = band - 1
    element = SubElement(
        root, "VRTRasterBand", dataType=typename_fwd[dtype_rev[common_type_name(pixels)]], band=str(band)
    )
    settings = {
        "Description": metadata.descriptions[at],
        "NoDataValue": pixels.nodatavals[at],
        "UnitType": metadata.units[at],
        "Offset": metadata.offsets[at] or None,
        "Scale": None if metadata.scales[at] == 1 else metadata.scales[at],
        "ColorInterp": metadata.colorinterp[at].name.capitalize(),
    }
    for name, value in settings.items():
        if value is not None:
            SubElement(element, name).text = str(value)
    if settings["ColorInterp"] == "Palette":
        table = SubElement(element, "ColorTable")
        for _, colour in sorted(metadata.colormap(band).items()):
            SubElement(table, "Entry", {f"c{i}": str(part) for i, part in enumerate(colour, 1)})
    tags = metadata.tags(band).items()
    add_tags(element, {key: text for key, text in tags if pixels is metadata or not key.startswith("STATISTICS_")})
    return element


def _add_source(band_element: Element, name: str, band: str) -> None:
    source = SubElement(band_element, "SimpleSource")
    SubElement(source, "SourceFilename", relativeToVRT="0").text = name
    SubElement(source, "SourceBand").text = band


def add_tags(parent: Element, tags: dict[str, str], **attributes: str) -> None:
    if tags:
        element = SubElement(parent, "Metadata", attributes)
        for key, text in tags.items():
            SubElement(element, "MDI", key=key).text = ADDRESS.sub(lambda found: public(found[0]), text)
