"""Runs the installed command, passes on its progress, and stops it when the user cancels."""

from __future__ import annotations

import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from qgis.core import QgsProcessingException

POLL_S = 0.1
GRACE_S = 5  # for the command to clear its partial files, before it is killed
STAGES = {"Scene:": 5, "Map:": 10, "Found": 20, "Writing": 85}  # how a line of progress begins, and the share done
COUNT = re.compile(r"(?:^|[\[ ])(\d+)(?: of |/)(\d+)(?:[\] ]|$)")
COUNTED = (20, 85)  # the shares between which a count moves the bar


def run(words: list[str], feedback: Any) -> tuple[int, str, str]:
    """The exit status, the findings, and the last complaint."""
    installation = json.loads(Path(__file__).with_name("installation.json").read_text(encoding="utf-8"))
    settings = {**os.environ, **installation["environment"], "PYTHONIOENCODING": "utf-8"}
    try:
        process = subprocess.Popen(
            installation["command"] + words,
            env={name: value for name, value in settings.items() if value is not None},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
    except OSError as error:
        raise QgsProcessingException(
            f"Cannot run {installation['command'][0]} ({error.strerror}). If sar2map has moved, write the plug-in "
            "again with 'sar2map qgis-plugin', and install that."
        ) from error
    lines: queue.Queue[tuple[Any, str | None]] = queue.Queue()
    for stream in process.stdout, process.stderr:
        threading.Thread(target=_pass_on, args=(stream, lines), daemon=True).start()
    findings, complaint, open_streams = [], "", 2
    while open_streams:
        if feedback.isCanceled():
            _stop(process)
            raise QgsProcessingException("Cancelled.")
        with suppress(queue.Empty):
            stream, line = lines.get(timeout=POLL_S)
            if line is None:
                open_streams -= 1
            elif stream is process.stdout:
                findings.append(line)
            else:
                complaint = line
                _show(line, feedback)
    return process.wait(), "\n".join(findings), complaint


def _pass_on(stream: Any, lines: queue.Queue[tuple[Any, str | None]]) -> None:
    with stream:
        for line in stream:
            lines.put((stream, line.rstrip()))
    lines.put((stream, None))


def _show(line: str, feedback: Any) -> None:
    feedback.setProgressText(line)
    done = float(STAGES.get(line.partition(" ")[0], 0))
    count = COUNT.search(line)
    if count and 0 < int(count[1]) <= int(count[2]):
        done = COUNTED[0] + (COUNTED[1] - COUNTED[0]) * int(count[1]) / int(count[2])
    feedback.setProgress(max(done, feedback.progress()))


def _stop(process: subprocess.Popen[str]) -> None:
    """With the workers of a stack."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(process.pid)], creationflags=subprocess.CREATE_NO_WINDOW)
    else:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(GRACE_S)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
