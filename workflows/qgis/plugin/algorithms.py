"""The Processing algorithms. Each turns its parameters into a command line, and loads what that wrote."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessing,
    QgsProcessingAlgorithm,
    QgsProcessingException,
    QgsProcessingOutputFile,
    QgsProcessingOutputHtml,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterCrs,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterFile,
    QgsProcessingParameterFileDestination,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterMapLayer,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterNumber,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterString,
    QgsProviderRegistry,
)

from .command import run
from .layers import files_of, load

RASTERS, ANY_LAYERS = QgsProcessing.SourceType.TypeRaster, QgsProcessing.SourceType.TypeMapLayer
LAYER_KINDS = (QgsProcessingParameterRasterLayer, QgsProcessingParameterMapLayer, QgsProcessingParameterMultipleLayers)


class Command(QgsProcessingAlgorithm):
    """A parameter that is named in `options` becomes the option of the same name."""

    options: tuple[str, ...] = ()
    files: dict[str, str]  # in the output folder, by the name of the algorithm's output

    def name(self) -> str:
        return type(self).__name__.lower()

    def displayName(self) -> str:
        return type(self).__name__

    def shortHelpString(self) -> str:
        return " ".join(str(self.__doc__).split())

    def createInstance(self) -> Command:
        return type(self)()

    def initAlgorithm(self, config: Any = None) -> None:
        *inputs, output = self.essentials()
        for parameter in inputs:
            self.addParameter(parameter)
        for name in (*self.options, "OVERWRITE", "EXTRA"):
            self.addParameter(_option(name))
        self.addParameter(output)
        for name, file in self.files.items():
            self.addOutput((QgsProcessingOutputHtml if file.endswith(".html") else QgsProcessingOutputFile)(name, file))

    def checkParameterValues(self, parameters: dict[str, Any], context: Any) -> tuple[bool, str]:
        """sar2map reads products and folders that QGIS cannot, so it is left to judge those that are given."""
        for each in self.parameterDefinitions():
            value = parameters.get(each.name())
            if not ((value and isinstance(each, LAYER_KINDS)) or each.checkValueIsAcceptable(value, context)):
                return False, f"Give a usable value for: {each.description()}"
        return True, ""

    def prepareAlgorithm(self, parameters: dict[str, Any], context: Any, feedback: Any) -> bool:
        """The project's layers may be touched only here, in the main thread."""
        self.output = self.parameterAsFileOutput(parameters, "OUTPUT", context)
        self.words = [self.name(), *self.inputs(parameters, context), f"--output={self.output}"]
        for name in (*self.options, "OVERWRITE"):
            flag, definition = f"--{name.lower().replace('_', '-')}", self.parameterDefinition(name)
            if isinstance(definition, QgsProcessingParameterBoolean):
                self.words += [flag] * self.parameterAsBoolean(parameters, name, context)
            elif isinstance(definition, LAYER_KINDS):
                self.words += [f"{flag}={file}" for file in files_of(parameters.get(name), context)]
            elif isinstance(definition, QgsProcessingParameterCrs):
                crs = self.parameterAsCrs(parameters, name, context)
                self.words += [f"{flag}={crs.toWkt(crs.WKT_PREFERRED)}"] * crs.isValid()
            elif text := self.parameterAsString(parameters, name, context):
                self.words.append(f"{flag}={text}")
        try:  # a backslash is part of a path
            self.words += shlex.split(self.parameterAsString(parameters, "EXTRA", context).replace("\\", "\\\\"))
        except ValueError as error:
            raise QgsProcessingException(f"The further options cannot be read: {error}.") from error
        return True

    def processAlgorithm(self, parameters: dict[str, Any], context: Any, feedback: Any) -> dict[str, str]:
        status, said, complaint = run(self.words, feedback)
        if not self.is_usable(status, said):
            raise QgsProcessingException(said or complaint or f"sar2map ended with status {status}.")
        (feedback.pushWarning if status else feedback.pushInfo)(said)
        load(self.layers(Path(self.output)), Path(self.output).stem, context)
        found = {name: Path(self.output, file) for name, file in self.files.items()}
        return {"OUTPUT": self.output, **{name: str(path) for name, path in found.items() if path.exists()}}

    def is_usable(self, status: int, said: str) -> bool:
        return status == 0


class Register(Command):
    """Places a SAR scene on a map of what radar sees: field borders, shores, roads. Give a DEM if the scene is not
    terrain-corrected. A scene that cannot be placed is refused with the reason, and still gets a report."""

    options = ("DEM", "PIXEL_SIZE", "CONTROL_POINTS", "SEARCH_RADIUS", "IGNORE_GEOREFERENCING", "CRS", "RESOLUTION")
    files = {"RASTER": "registered.tif", "REPORT": "report.html"}

    def essentials(self) -> list[Any]:
        return [QgsProcessingParameterRasterLayer("SCENE", "SAR scene"), _maps(), _folder()]

    def inputs(self, parameters: dict[str, Any], context: Any) -> list[str]:
        return files_of(parameters["SCENE"], context) + files_of(parameters.get("MAPS"), context)

    def layers(self, folder: Path) -> dict[str, str]:
        rasters = {"Registered": "registered.tif", "Error (CE90)": "error.tif", "Mask": "layover-shadow.tif"}
        residuals = {"Residuals (times 10)": "matches.gpkg|layername=residuals"}
        return {name: str(folder / file) for name, file in {**rasters, **residuals}.items()}


class Stack(Command):
    """Registers several dates of one place to each other and to a map, puts them on one grid, and tells which of the
    map's boundaries are seen, have moved or have gone."""

    options = ("DEM", "SEARCH_RADIUS", "CRS", "RESOLUTION")
    files = {"STACK": "stack.vrt", "BOUNDARIES": "boundaries.gpkg", "SUMMARY": "summary.csv"}

    def essentials(self) -> list[Any]:
        return [QgsProcessingParameterMultipleLayers("SCENES", "SAR scenes", RASTERS), _maps(), _folder()]

    def inputs(self, parameters: dict[str, Any], context: Any) -> list[str]:
        maps = files_of(parameters.get("MAPS"), context)
        maps = [each if each.startswith("--layer=") else f"--map={each}" for each in maps]
        return files_of(parameters["SCENES"], context) + maps

    def is_usable(self, status: int, said: str) -> bool:
        """A stack may lack some of its dates."""
        return status == 0 or self.files["STACK"] in said

    def layers(self, folder: Path) -> dict[str, str]:
        lines = {name: f"{folder / 'boundaries.gpkg'}|layername={name}" for name in ("boundaries", "new_lines")}
        return {"Stack": str(folder / "stack.vrt"), "Boundaries": lines["boundaries"], "New lines": lines["new_lines"]}


class Apply(Command):
    """Corrects another band, a mask or traced vectors as a registered scene was corrected. Name the output .tif for a
    raster, and .gpkg for vectors."""

    options = ("TO_PIXELS", "CRS", "RESOLUTION")
    files = {}

    def essentials(self) -> list[Any]:
        folder = QgsProcessingParameterFile.Behavior.Folder
        return [
            QgsProcessingParameterFile("RESULT", "Folder that Register wrote", folder),
            QgsProcessingParameterMapLayer("INPUT", "Raster or vectors to correct"),
            QgsProcessingParameterFileDestination("OUTPUT", "Corrected", "GeoTIFF (*.tif);;GeoPackage (*.gpkg)"),
        ]

    def inputs(self, parameters: dict[str, Any], context: Any) -> list[str]:
        return [self.parameterAsFile(parameters, "RESULT", context), *files_of(parameters["INPUT"], context)]

    def layers(self, file: Path) -> dict[str, str]:
        return {each.name(): each.uri() for each in QgsProviderRegistry.instance().querySublayers(str(file))}


def _maps() -> Any:
    return QgsProcessingParameterMultipleLayers("MAPS", "Maps (optional with a DEM)", ANY_LAYERS, optional=True)


def _folder() -> Any:
    return QgsProcessingParameterFolderDestination("OUTPUT", "Output folder")


def _option(name: str) -> Any:
    number = {"type": QgsProcessingParameterNumber.Type.Double, "minValue": 0}
    kinds: dict[str, tuple[Any, str, dict[str, Any]]] = {
        "DEM": (QgsProcessingParameterMultipleLayers, "DEM, or its tiles", {"layerType": RASTERS}),
        "PIXEL_SIZE": (QgsProcessingParameterNumber, "Pixel size in metres, if not georeferenced", number),
        "CONTROL_POINTS": (QgsProcessingParameterFile, "Points from the Georeferencer", {"extension": "points"}),
        "SEARCH_RADIUS": (QgsProcessingParameterNumber, "Metres that the scene may be off", number),
        "IGNORE_GEOREFERENCING": (QgsProcessingParameterBoolean, "Search the whole map", {}),
        "TO_PIXELS": (QgsProcessingParameterBoolean, "The input is a map: bring it into the scene's pixels", {}),
        "CRS": (QgsProcessingParameterCrs, "Output CRS", {}),
        "RESOLUTION": (QgsProcessingParameterNumber, "Output pixel size, in the units of that CRS", number),
        "OVERWRITE": (QgsProcessingParameterBoolean, "Replace earlier output", {}),
        "EXTRA": (QgsProcessingParameterString, "Further options, as on the command line", {}),
    }
    kind, description, settings = kinds[name]
    parameter = kind(name, description, optional=True, **settings)
    if name not in ("DEM", "PIXEL_SIZE", "TO_PIXELS", "OVERWRITE"):
        parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
    return parameter
