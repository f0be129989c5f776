"""sar2map in QGIS's Processing Toolbox. QGIS calls these methods by name, and its Python may be as old as 3.9."""

from __future__ import annotations

from typing import Any

from qgis.core import QgsApplication, QgsProcessingProvider

from .algorithms import Apply, Register, Stack


class Provider(QgsProcessingProvider):
    def id(self) -> str:
        return "sar2map"

    name = id

    def loadAlgorithms(self) -> None:
        for algorithm in Register, Stack, Apply:
            self.addAlgorithm(algorithm())


class Plugin:
    provider = None

    def initProcessing(self) -> None:
        if self.provider is None:
            self.provider = Provider()
            QgsApplication.processingRegistry().addProvider(self.provider)

    initGui = initProcessing

    def unload(self) -> None:
        QgsApplication.processingRegistry().removeProvider(self.provider)
        self.provider = None


def classFactory(iface: Any) -> Plugin:
    return Plugin()
