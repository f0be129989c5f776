"""Opening a raster, with any parts of it that GDAL does not find, and reading it from several threads."""

import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.errors import RasterioError
from rasterio.rpc import RPC

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.read import files
from sar2map.pipeline.read.bands import Bands
from sar2map.pipeline.read.damage import check_length
from sar2map.pipeline.read.files import SUBDATASET, absolute_name, check_name, file_name, quietly, root_cause, suffix
from sar2map.pipeline.read.radiometry import are_iq
from sar2map.pipeline.read.sample import sample_scene

HALVES = ("i q", "re im", "real imag", "real imaginary")  # as words of the rasters' names


class Raster:
    """A GDAL dataset serves one thread at a time, so each reader borrows one, and more are opened as needed."""

    def __init__(self, source: Any) -> None:
        """`source` is the name of one raster, or an open dataset."""
        given = not isinstance(source, str)
        if given and source.closed:
            raise InputError(f"The dataset {source.name} is closed: pass it while it is open, or pass its path.")
        self.path = absolute_name(source.name if given else source)
        self._idle: list[Any] = [source] if given else []
        self._owned = ExitStack()
        self._turns = threading.Semaphore(1 if given else 64)  # a caller's dataset may have no name that reopens it
        self._name = self.path if given else _completed(self.path)

    @contextmanager
    def borrow(self) -> Iterator[Any]:
        with self._turns:
            try:
                dataset = self._idle.pop()
            except IndexError:
                self._owned.callback((dataset := open_raster(self._name)).close)
            try:
                yield dataset
            except RasterioError as error:
                raise damaged(dataset, error) from None
            finally:
                self._idle.append(dataset)

    def close(self) -> None:
        """A later read opens the file again."""
        self._idle = []
        self._owned.close()


def band_sources(dataset: Any) -> list[tuple[str, int]]:
    """GDAL's name for the raster that stores each band, and the band's number there."""
    if dataset.name.startswith("<"):
        sources = ElementTree.fromstring(dataset.name).iterfind("VRTRasterBand/*[SourceFilename]")
        return [(each.findtext("SourceFilename", ""), int(each.findtext("SourceBand", 1))) for each in sources]
    name = dataset.files[0] if re.match(r"[\w+]+://", dataset.name) else dataset.name  # zip:// is rasterio's own
    return [(name, band) for band in dataset.indexes]


def name_of(dataset: Any) -> str:
    return band_sources(dataset)[0][0] if dataset.name.startswith("<") else dataset.name


def damaged(dataset: Any, error: Exception) -> InputError:
    return InputError(f"{name_of(dataset)} is truncated or damaged ({root_cause(error)}): download or copy it again.")


def open_raster(name: object, if_vector: str = "give the scene first, then the map") -> Any:
    check_name(name := file_name(name))
    check_length(part[2] if (part := SUBDATASET.fullmatch(name)) else name)
    try:
        with quietly():
            dataset = rasterio.open(name)
    except RasterioError as error:
        if is_vector(name):
            raise InputError(f"{name} is a vector map, not a raster: {if_vector}.") from None
        raise InputError(f"{name} cannot be read ({root_cause(error)}): check that it is a complete raster.") from None
    if dataset.driver == "ENVI" and dataset.tags(ns="ENVI").get("file_compression") != "1":
        check_length(name, dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize)
    return dataset


def opened_if_raster(name: str) -> AbstractContextManager[Any]:
    """Gives the dataset, or None."""
    try:
        with quietly():
            return rasterio.open(name)
    except RasterioError, UnicodeError:
        return nullcontext()


def is_named_as_half(name: str) -> bool:
    return bool(_word(" ".join(HALVES).split()).search(name.lower()))


def _completed(name: str) -> str:
    """The name itself, or the text of a VRT that adds the other half of I and Q, or RPCs."""
    root = _joined_halves(name)
    if rpcs := _stored_rpcs(name):
        root = _as_vrt(name) if root is None else root
        domain = ElementTree.SubElement(root, "Metadata", domain="RPC")
        for key, text in rpcs.items():
            ElementTree.SubElement(domain, "MDI", key=key).text = text
    return name if root is None else ElementTree.tostring(root, encoding="unicode")


def _stored_rpcs(name: str) -> dict[str, str]:
    """ICEYE's, in the group RPC of an HDF5 file. GDAL reads no single number from one."""
    part = SUBDATASET.fullmatch(name)
    is_hdf5, name = (part[1] == "HDF5", part[2]) if part else (suffix(name) in (".h5", ".hdf5"), name)
    if is_hdf5 and files.is_local(name):
        import h5py

        with suppress(*files.UNREADABLE, ValueError), files.open_bytes(name) as (stream, _), h5py.File(stream) as file:
            numbers = {key.upper(): np.ravel(each).astype(float) for key, each in file["RPC"].items()}
            return RPC.from_gdal({key: " ".join(each.astype(str)) for key, each in numbers.items()}).to_gdal()
    return {}


def _word(words: Iterable[str]) -> re.Pattern[str]:
    """Any of them, in the last part of a name."""
    return re.compile(rf"(?<![^\W_])({'|'.join(words)})(?![^\W_])(?=[^/:]*$)")


def _joined_halves(name: str) -> ElementTree.Element | None:
    """A VRT of I and Q, if this raster is one of them and the other lies beside it."""
    for half in dict.fromkeys(tuple(case(each).split()) for each in HALVES for case in (str, str.upper, str.title)):
        if not (word := _word(half)).search(name):
            continue
        names = [word.sub(each, name, count=1) for each in half]
        with opened_if_raster(names[0]) as i, opened_if_raster(names[1]) as q:
            if not (i and q and i.count == q.count == 1 and (i.shape, i.dtypes) == (q.shape, q.dtypes)):
                continue
        root, other = map(_as_vrt, names)
        root.append(second := other.findall("VRTRasterBand")[0])
        second.set("band", "2")
        with open_raster(ElementTree.tostring(root, encoding="unicode")) as both:
            values = sample_scene(both, Bands.of(both, [1, 2])).values
        if values.dtype.kind != "c" and are_iq(*values):
            return root
    return None


def _as_vrt(name: str) -> ElementTree.Element:
    with open_raster(name) as dataset, rasterio.MemoryFile(ext=".vrt") as memory:
        rasterio.shutil.copy(dataset, memory.name, driver="VRT")
        return ElementTree.fromstring(memory.read())


def is_vector(name: str) -> bool:
    import pyogrio

    try:
        with quietly():
            return suffix(name).endswith("parquet") or len(pyogrio.list_layers(name)) > 0
    except pyogrio.errors.DataSourceError:
        return False
