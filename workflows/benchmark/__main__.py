"""Measure sar2map, and print Markdown tables. Run it on a quiet machine."""

import argparse
import os
import platform
import tempfile
from pathlib import Path

import joblib

from sar2map.workflows.benchmark import (
    acceptance,
    accuracy,
    clicks,
    frameville,
    matching,
    reference,
    sarsen,
    scaling,
    series,
    speed,
    terrain,
)
from sar2map.workflows.benchmark.harness import Setup

SECTIONS = {
    section.__name__: section
    for section in (
        *(speed.startup, speed.megapixel, speed.large, speed.frame, speed.batch, scaling.scaling),
        *(terrain.terrain, sarsen.sarsen),
        *(series.stack, series.boundaries),
        *(accuracy.accuracy, accuracy.calibration, accuracy.foreign),
        *(matching.corruption, matching.realistic, matching.many_lines, frameville.shapes, frameville.grouping),
        *(acceptance.acceptance, acceptance.ablation, reference.reference, clicks.clicks),
    )
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m sar2map.workflows.benchmark",
        description=__doc__,
        epilog="sections:\n" + "\n".join(f"  {name:<12} {section.__doc__}" for name, section in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", metavar="SECTION", nargs="*", help="default: all")
    add("--cache", type=Path, default=Path("build/bench"), help="for 3 GB of inputs (default: %(default)s)")
    add("--repeats", type=int, default=3, help="runs behind each median (default: %(default)s)")
    add("--map", nargs=2, action="append", default=[], metavar=("MAP", "PIXEL_M"), help="a real map (repeatable)")
    add("--acceptance", type=Path, metavar="DIR", help="a folder with score.py and peers.py")
    add("--peer-python", type=Path, metavar="PYTHON", help="an interpreter that has AROSICS; needs --acceptance")
    add("--sarsen-python", type=Path, metavar="PYTHON", help="an interpreter that has sarsen; needs --acceptance")
    add("--smoke", action="store_true", help="only show that the sections run")
    args = parser.parse_args()
    if unknown := set(args.sections) - SECTIONS.keys():
        parser.error(f"there is no section {min(unknown)}")
    peers = args.peer_python, args.sarsen_python
    if any(peers) and not args.acceptance:
        parser.error("a peer needs --acceptance, whose peers.py drives AROSICS and whose ortho.py makes sarsen's input")

    memory_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9
    print(f"{joblib.cpu_count()} cores of {_processor()}, {memory_gb:.0f} GB, Python {platform.python_version()}.")
    print("A smoke run: these figures mean nothing." if args.smoke else f"Times are medians of {args.repeats}.")
    args.cache.mkdir(parents=True, exist_ok=True)
    maps, repeats = [(path, float(size)) for path, size in args.map], 1 if args.smoke else args.repeats
    for name in args.sections or SECTIONS:
        with tempfile.TemporaryDirectory(dir=args.cache) as scratch:
            SECTIONS[name](Setup(args.cache, Path(scratch), repeats, args.smoke, maps, args.acceptance, *peers))


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())


if __name__ == "__main__":
    main()
