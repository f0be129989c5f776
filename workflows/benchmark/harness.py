"""How the benchmark times things, and prints them."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

SAR2MAP = (sys.executable, "-m", "sar2map.workflows.cli")
# A child starts from its parent's peak memory, so commands are launched by a process that has next to none.
LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([seconds, peak / (1e9 if sys.platform == "darwin" else 1e9 / 1024), done.returncode, done.stdout]))
sys.stderr.write(done.stderr)
"""


@dataclass(frozen=True)
class Setup:
    cache: Path  # keeps simulated inputs from run to run
    scratch: Path  # emptied after each section
    repeats: int
    smoke: bool  # a few small trials, to show that a section runs: its figures mean nothing
    maps: list[tuple[str, float]]  # real maps for the line problems, with their pixel sizes
    acceptance: Path | None
    peer_python: Path | None
    sarsen_python: Path | None = None

    def count(self, full: int) -> int:
        return min(full, 2) if self.smoke else full


class Run(NamedTuple):
    seconds: float
    peak_gb: float  # the resident memory of the largest process
    status: int
    output: str


def timed[T](work: Callable[[], T], repeats: int) -> tuple[float, T]:
    """The median wall time after one run to warm up, and the last value."""
    value, times = work(), []
    for _ in range(repeats):
        start = time.perf_counter()
        value = work()
        times.append(time.perf_counter() - start)
    return statistics.median(times), value


def clocked(work: Any, *arguments: Any, **options: Any) -> tuple[tuple[float, float], Any]:
    """Its seconds by the wall clock and of CPU, and its value."""
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    value = work(*arguments, **options)
    return (time.perf_counter() - wall_s, time.process_time() - cpu_s), value


def launch(command: Sequence[object], env: dict[str, str] | None = None, allowed: Sequence[int] = (0,)) -> Run:
    words = [sys.executable, "-S", "-c", LAUNCHER, *map(str, command)]
    done = subprocess.run(words, capture_output=True, text=True, env=env, check=True)
    run = Run(*json.loads(done.stdout))
    if run.status not in allowed:
        raise RuntimeError(f"{command} ended with status {run.status}:\n{done.stderr}")
    return run


def median_run(command: Sequence[object], repeats: int, allowed: Sequence[int] = (0,)) -> Run:
    """The run of median time, after one to warm up the caches."""
    return sorted([launch(command, allowed=allowed) for _ in range(repeats + 1)][1:])[repeats // 2]


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print Markdown, each row as soon as it is measured."""
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{' --- |' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(_cell, row))} |", flush=True)


def _cell(value: Any) -> str:
    if value is None or value != value:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return str(value)
