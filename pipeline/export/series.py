"""Rasters on one grid as a virtual raster, with a band for each date."""

from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, fromstring, indent, tostring

from sar2map.pipeline.export.grid import own_grid
from sar2map.pipeline.export.vrt import NOT_XML, add_tags, vrt_text
from sar2map.pipeline.read.files import legible
from sar2map.pipeline.read.raster import open_raster

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def series_vrts(dates: Sequence[tuple[Path, str, datetime | None]], folder: Path) -> list[str]:
    """One for each band that all the rasters have, to be stored in `folder`. Each date has a name, and maybe a time.

    The times are tagged as GDAL tags those of a NetCDF file, from which rioxarray makes a dimension. Their unit says
    "after", which CF allows: on "since" rioxarray would need the cftime package to open the file at all.
    """
    times = [time for _, _, time in dates if time]
    is_dated, bands = len(times) == len(dates), []
    steps = [round((time - EPOCH).total_seconds()) for time in times] if is_dated else range(len(dates))
    for number, (path, name, time) in enumerate(dates, 1):
        with open_raster(str(path)) as dataset:
            own = fromstring(vrt_text(dataset, dataset, own_grid(dataset), {}))
        for source in own.iter("SourceFilename"):
            source.text, source.attrib["relativeToVRT"] = path.relative_to(folder).as_posix(), "1"
        bands.append(own.findall("VRTRasterBand"))
        for band in bands[-1]:
            band[:] = [each for each in band if each.tag not in ("Description", "ColorInterp")] + own.findall(
                "MaskBand"
            )
            band.set("band", str(number))
            SubElement(band, "Description").text = (
                f"{time:%Y-%m-%dT%H:%M:%S}" if is_dated else NOT_XML.sub(" ", legible(name))
            )
    tags = {
        "NETCDF_DIM_EXTRA": "{time}",
        "NETCDF_DIM_time_DEF": f"{{{len(dates)},6}}",
        "NETCDF_DIM_time_VALUES": f"{{{','.join(map(str, steps))}}}",
        **({"time#units": f"seconds after {EPOCH:%Y-%m-%d}"} if is_dated else {}),
    }
    texts = []
    for same in zip(*bands, strict=False):
        if len({(band.get("dataType"), band.findtext("NoDataValue")) for band in same}) > 1:
            same = tuple(map(_as_floats, same))
        root = Element(own.tag, own.attrib)
        root.extend([*own.findall("SRS"), *own.findall("GeoTransform")])
        add_tags(root, tags)
        root.extend(same)
        indent(root)
        texts.append(tostring(root, encoding="unicode") + "\n")
    return texts


def _as_floats(band: Element) -> Element:
    """With NaN for no data. Readers expect one type and one such value in all bands."""
    floats = Element(band.tag, band.attrib, dataType="CFloat32" if band.attrib["dataType"][0] == "C" else "Float32")
    SubElement(floats, "NoDataValue").text = "nan"
    floats.extend(each for each in band if each.tag not in ("NoDataValue", "MaskBand"))
    for source in floats.findall("SimpleSource"):
        source.tag, SubElement(source, "UseMaskBand").text = "ComplexSource", "true"
    return floats
