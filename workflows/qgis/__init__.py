"""Packs the plug-in for QGIS. Its files, in `plugin`, run in QGIS's own Python and import nothing of sar2map."""

import json
import os
import sys
import zipfile
from importlib.metadata import version
from pathlib import Path

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.folder import PathLike, as_path, check_files, staged_file

NAME = "sar2map_qgis"  # not sar2map, which QGIS's Python may also have
# QGIS points these at its own Python, GDAL and PROJ. The command gets them back as they are here.
RESTORED = (
    "PATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONEXECUTABLE",
    "GDAL_DATA", "GDAL_DRIVER_PATH", "PROJ_DATA", "PROJ_LIB",
)  # fmt: skip


def write_plugin(path: PathLike, overwrite: bool = False) -> Path:
    """A zip for QGIS's plug-in manager. It runs this very installation of sar2map."""
    path, source = as_path(path), Path(__file__).with_name("plugin")
    if path.suffix.lower() != ".zip":
        raise InputError(f"QGIS installs a plug-in from a zip: give a name that ends in .zip, not {path.name}.")
    check_files([path], overwrite, ())
    installation = {
        "command": [sys.executable, "-P", "-m", "sar2map.workflows.cli"],
        "environment": {name: os.environ.get(name) for name in RESTORED},
    }
    metadata = (source / "metadata.txt").read_text(encoding="utf-8")
    with staged_file(path, overwrite) as staged, zipfile.ZipFile(staged, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(source.glob("*.py")):
            archive.writestr(f"{NAME}/{file.name}", file.read_bytes())
        archive.writestr(f"{NAME}/metadata.txt", f"{metadata}version={version('sar2map')}\n")
        archive.writestr(f"{NAME}/installation.json", json.dumps(installation, indent=2))
    return path
