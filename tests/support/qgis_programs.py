"""Real QGIS without a screen, in a profile of its own that has the plug-in and asks nothing of the network."""

import json
import os
import subprocess
import zipfile
from pathlib import Path

from browser import program

from sar2map.workflows.cli import main

SETTINGS = """
[PythonPlugins]
processing=true
sar2map_qgis=true
MetaSearch=false
db_manager=false
grassprovider=false
[core]
httpsfeedqgisorg\\disabled=true
[plugin-manager]
automatically-check-for-updates=false
[fonts]
downloadMissingFonts=false
"""


class Qgis:
    def __init__(self, folder):
        self.folder, profile = folder, folder / "profiles/default"
        (profile / "QGIS").mkdir(parents=True)
        (profile / "QGIS/QGIS3.ini").write_text(SETTINGS)
        assert main(["qgis-plugin", "-o", str(folder / "plugin.zip")]) == 0
        with zipfile.ZipFile(folder / "plugin.zip") as archive:
            archive.extractall(profile / "python/plugins")
        self.plugin = profile / "python/plugins/sar2map_qgis"

    def process(self, algorithm, **parameters):
        words = [
            f"--{name}={each}"
            for name, value in parameters.items()
            for each in (value if isinstance(value, list) else [value])
        ]
        return self._run("qgis_process", "run", f"sar2map:{algorithm}", *words)

    def desktop(self, jobs):
        """By name, a function of in_qgis.py and its arguments; and back, what each returned."""
        (self.folder / "jobs.json").write_text(json.dumps(jobs, default=str))
        script = Path(__file__).with_name("in_qgis.py")
        done = self._run("qgis", "--nologo", "--noversioncheck", "--hide-browser", "--code", script)
        assert done.returncode == 0, done.stderr
        return json.loads((self.folder / "seen.json").read_text())

    def _run(self, name, *words):
        settings = {"QT_QPA_PLATFORM": "offscreen", "QGIS_CUSTOM_CONFIG_PATH": self.folder, "TMPDIR": self.folder}
        settings |= {"SAR2MAP_QGIS_JOBS": self.folder, "XDG_DATA_HOME": self.folder, "DISPLAY": ""}
        command = [program(name), *map(str, words)]
        return subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=300)
