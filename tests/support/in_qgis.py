"""Runs inside QGIS's desktop, as `qgis --code`. It does the jobs in jobs.json, and writes what it saw to seen.json."""

import faulthandler
import json
import os
import sys
import traceback
from pathlib import Path

from osgeo import gdal
from qgis import core, gui, utils
from qgis.PyQt import QtCore, QtGui, QtWidgets

HERE = Path(os.environ["SAR2MAP_QGIS_JOBS"])
PATIENCE_S = 280
PROJECT = core.QgsProject.instance()


def render(layer, name):
    """On a clear ground, over the layer's own extent."""
    settings = core.QgsMapSettings()
    settings.setLayers([layer])
    settings.setDestinationCrs(layer.crs())
    settings.setExtent(layer.extent() if isinstance(layer, core.QgsRasterLayer) else layer.extent().buffered(200))
    settings.setOutputSize(QtCore.QSize(640, 480))
    settings.setBackgroundColor(QtGui.QColor(0, 0, 0, 0))
    job = core.QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(str(HERE / f"{name}.png"))
    return {"picture": str(HERE / f"{name}.png"), "map_units_per_px": settings.mapUnitsPerPixel()}


def look(name, source):
    """As if the file were dragged in."""
    kind = core.QgsVectorLayer if "|layername=" in source else core.QgsRasterLayer
    return render(kind(source, name), name)


def process(name, algorithm, parameters, layers=None, cancel_at=None):
    """As from the Toolbox. `layers` are first added to the project, each with a filter, and may be named as inputs."""
    import processing

    PROJECT.clear()
    for title, (source, condition) in (layers or {}).items():
        layer = core.QgsVectorLayer(source, title) if ".gpkg" in source else core.QgsRasterLayer(source, title)
        if condition:
            layer.setSubsetString(condition)
        PROJECT.addMapLayer(layer)
    feedback, progress, error = core.QgsProcessingFeedback(), [], None
    feedback.progressChanged.connect(progress.append)
    feedback.progressChanged.connect(lambda done: cancel_at and done >= cancel_at and feedback.cancel())
    try:
        processing.runAndLoadResults(f"sar2map:{algorithm}", parameters, feedback=feedback)
    except core.QgsProcessingException as failure:
        error = str(failure)
    loaded = [each for each in PROJECT.layerTreeRoot().layerOrder() if each.name() not in (layers or {})]
    return {
        "error": error,
        "progress": progress,
        "log": feedback.textLog(),
        "layers": {each.name(): each.renderer().type() for each in loaded},
    }


def georeference(name, raster, points=None):
    """Through the Georeferencer's own window: which pixel lies under each marker, and what it warps the raster to."""
    action(utils.iface.mainWindow(), "mActionShowGeoreferencer").trigger()
    window = next(each for each in QtWidgets.QApplication.allWidgets() if is_a(each, "QgsGeoreferencerMainWindow"))
    answer(action(window, "mActionOpenRaster"), lambda dialog: choose(dialog, raster))
    if points:
        answer(action(window, "mActionLoadGCPpoints"), lambda dialog: choose(dialog, points))

    def settle(dialog):
        methods = dialog.findChild(QtWidgets.QComboBox, "cmbTransformType")
        methods.setCurrentIndex(methods.findText("Thin Plate Spline"))
        dialog.findChild(QtWidgets.QComboBox, "cmbResampling").setCurrentIndex(1)  # bilinear
        dialog.findChild(QtWidgets.QWidget, "cbxUserResolution").setChecked(False)  # QGIS leaves it uninitialised
        for output in dialog.findChildren(gui.QgsFileWidget):
            if output.filePath().endswith(".tif"):
                output.setFilePath(str(HERE / f"{name}.tif"))

    answer(action(window, "mActionTransformSettings"), settle)
    table = window.findChild(QtWidgets.QTableView).model()
    columns = {table.headerData(k, QtCore.Qt.Horizontal): k for k in range(table.columnCount())}
    (layer,), markers = window.findChild(gui.QgsMapCanvas).layers(), []
    for row in range(table.rowCount()):
        x, y, *place = (
            float(table.index(row, columns[title]).data(QtCore.Qt.EditRole))
            for title in ("Source X", "Source Y", "Dest. X", "Dest. Y")
        )
        markers.append([*place, *(layer.dataProvider().sample(core.QgsPointXY(x, y), band)[0] for band in (1, 2))])
    action(window, "mActionStartGeoref").trigger()
    return {"markers": markers, "warped": str(HERE / f"{name}.tif") if gdal.Open(str(HERE / f"{name}.tif")) else None}


def is_a(widget, kind):
    return widget.metaObject().className() == kind


def action(window, name):
    return window.findChild(QtWidgets.QAction, name)


def answer(opener, fill):
    """Trigger an action that opens a dialog, fill that in, and accept it."""

    def when_open():
        dialog = QtWidgets.QApplication.activeModalWidget()
        fill(dialog)
        QtCore.QMetaObject.invokeMethod(dialog, "accept")

    QtCore.QTimer.singleShot(0, when_open)
    opener.trigger()


def choose(dialog, path):
    dialog.findChild(QtWidgets.QLineEdit, "fileNameEdit").setText(path)


def dismiss():
    """A question that nobody answers would hang the run."""
    if isinstance(box := QtWidgets.QApplication.activeModalWidget(), QtWidgets.QMessageBox):
        print("Dismissed:", box.text(), file=sys.__stderr__, flush=True)
        (box.button(box.Discard) or box.buttons()[-1]).click()


def give_up(*error):
    """In place of QGIS's dialog, which would wait for a click."""
    traceback.print_exception(*error, file=sys.__stderr__)
    os._exit(1)


def main():
    sys.excepthook = give_up
    faulthandler.dump_traceback_later(PATIENCE_S, exit=True, file=sys.__stderr__)
    watch = QtCore.QTimer(timeout=dismiss)
    watch.start(200)
    QtCore.QCoreApplication.setAttribute(QtCore.Qt.AA_DontUseNativeDialogs)
    jobs = json.loads((HERE / "jobs.json").read_text())
    seen = {name: globals()[job](name, **arguments) for name, (job, arguments) in jobs.items()}
    (HERE / "seen.json").write_text(json.dumps(seen))
    os._exit(0)  # QGIS would ask whether to save the project


QtCore.QTimer.singleShot(0, main)
