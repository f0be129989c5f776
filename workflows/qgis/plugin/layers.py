"""From the project's layers to files that the command reads, and from its outputs back to layers."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import (
    QgsMapLayer,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingLayerPostProcessorInterface,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsVectorFileWriter,
    QgsVectorLayer,
)


def files_of(given: Any, context: Any) -> list[str]:
    """Names for the command line, then `--layer` options if they are some layers of one file.

    A path goes as it is, so that it may be anything that sar2map reads. A layer goes as QGIS shows it.
    """
    inputs = [_layer_or_path(each, context) for each in (given if isinstance(given, list) else [given]) if each]
    places = [_place(each) for each in inputs]
    if len({path for path, _ in places}) == 1 and all(name for _, name in places):
        return [str(places[0][0]), *(f"--layer={name}" for _, name in places)]
    return [path if path and not name else _saved(each, context) for each, (path, name) in zip(inputs, places)]


def load(sources: dict[str, str], group: str, context: Any) -> None:
    """When the algorithm ends, add each source that exists to the project under its name, the first lowest."""
    for order, (name, source) in enumerate(sources.items()):
        if context.project() and Path(source.partition("|layername=")[0]).exists():
            details = QgsProcessingContext.LayerDetails(name, context.project(), name)
            details.forceName, details.groupName, details.layerSortKey = True, group, order
            details.setPostProcessor(_Styler.kept())
            context.addLayerToLoadOnCompletion(source, details)


class _Styler(QgsProcessingLayerPostProcessorInterface):
    """Processing opens a layer without the style that is stored with it."""

    alive: list[_Styler] = []  # QGIS calls on these after Python would have dropped them

    @classmethod
    def kept(cls) -> _Styler:
        cls.alive.append(cls())
        return cls.alive[-1]

    def postProcessLayer(self, layer: Any, context: Any, feedback: Any) -> None:
        layer.loadDefaultStyle()
        layer.triggerRepaint()


def _layer_or_path(value: Any, context: Any) -> Any:
    if isinstance(value, QgsMapLayer):
        return value
    may_open = "|" in value and not Path(value).exists()  # QGIS's own way to name a layer of a file
    return QgsProcessingUtils.mapLayerFromString(value, context, may_open) or value


def _place(layer: Any) -> tuple[str | None, str | None]:
    """The file that holds just what QGIS shows, if one does, and the layer's name there if it has others."""
    if isinstance(layer, str):
        return layer, None
    if not isinstance(layer, QgsVectorLayer):
        if layer.providerType() != "gdal":
            raise QgsProcessingException(f"The layer {layer.name()} is not a file: export it as a GeoTIFF first.")
        return layer.source(), None
    is_altered = layer.subsetString() or layer.isModified() or layer.crs() != layer.dataProvider().crs()
    if layer.providerType() != "ogr" or is_altered:
        return None, None
    reader = QgsProviderRegistry.instance().providerMetadata("ogr")
    parts = reader.decodeUri(layer.source())
    if parts.get("vsiPrefix") or parts.get("geometryType") or parts.get("openOptions"):
        return None, None
    if len(reader.querySublayers(parts["path"])) == 1:
        return parts["path"], None
    return (parts["path"], parts["layerName"]) if parts.get("layerName") else (None, None)


def _saved(layer: Any, context: Any) -> str:
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName, options.layerName = "GPKG", layer.name()
    options.layerOptions = ["FID=sar2map_fid"]  # a field called fid need not be unique
    path = QgsProcessingUtils.generateTempFilename("layer.gpkg")
    failed, message, *_ = QgsVectorFileWriter.writeAsVectorFormatV3(layer, path, context.transformContext(), options)
    if failed:
        raise QgsProcessingException(f"The layer {layer.name()} cannot be saved for sar2map: {message}")
    return path
