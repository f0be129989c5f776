"""The `sar2map` command: the only place that prints. Progress and errors go to stderr, and findings to stdout."""

import gc
import importlib.util
import logging
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sar2map
from sar2map.pipeline.credentials import public
from sar2map.pipeline.errors import InputError, Sar2MapError
from sar2map.pipeline.garbage import collector_paused
from sar2map.workflows.arguments import EXIT_BAD_INPUT, build_parser, flag

if TYPE_CHECKING:
    from sar2map.workflows.result import Result

EXIT_REFUSED = 3
EXIT_INTERRUPTED = 130  # what shells report for Ctrl-C
WRITING = ("overwrite", "outputs", "crs", "resolution", "like")

logger = logging.getLogger("sar2map")


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    options = vars(parser.parse_args(argv))
    if (command := options.pop("command")) is None:
        parser.print_help(sys.stderr)
        return EXIT_BAD_INPUT
    try:
        if argv is None:  # the process is this command's own
            _import_for_good(command)
        with _progress(options.pop("quiet", False)):
            return COMMANDS[command](**options)
    except Sar2MapError as error:
        print(f"sar2map: error: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        print("sar2map: interrupted.", file=sys.stderr)
        return EXIT_INTERRUPTED


def _import_for_good(command: str) -> None:
    """What imports make lives until exit. Searching it for garbage, now, later and at exit, takes most of a second."""
    with collector_paused():
        _defer("scipy", "stats")  # scikit-image imports it with the Hessian, which does not use it: a fifth of a second
        getattr(sar2map, command, None)
        gc.freeze()


def _defer(package: str, name: str) -> None:
    """The module will be imported when it is first used."""
    spec = importlib.util.find_spec(f"{package}.{name}")
    if spec and spec.loader and spec.name not in sys.modules:
        spec.loader = importlib.util.LazyLoader(spec.loader)
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        setattr(sys.modules[package], name, module)


@contextmanager
def _progress(quiet: bool) -> Iterator[None]:
    from sar2map.workflows.progress import COMPILING, when_compiling

    handler, level = logging.StreamHandler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        with when_compiling(lambda: logger.info(COMPILING)):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def _demo(output: str, overwrite: bool = False) -> int:
    from sar2map.workflows.demo import demo
    from sar2map.workflows.report.words import metres

    result, paths, true_ce90_m = demo(output, overwrite)
    return _conclude(result, paths, ("True error", f"{metres(true_ce90_m)} (CE90, known from the simulation)"))


def _download(scene: str, output: str, **options: Any) -> int:
    saved = sar2map.download(scene, output, **options)
    if not any(saved):
        raise InputError("There is nothing to download for this scene: check its georeferencing, or give your own map.")
    inputs = [*([saved.map] if saved.map else []), *(["--dem", saved.dem] if saved.dem else [])]
    inputs += [word for name in ("band", "search_radius") if name in options for word in (flag(name), options[name])]
    _say(
        "Downloaded.",
        *((name, path) for name, path in zip(("Map", "DEM"), saved, strict=True) if path),
        ("Next", shlex.join(["sar2map", "register", public(scene), *map(str, inputs), "-o", "out"])),
    )
    return 0


def _register(scene: str, maps: list[str], output: str, **options: Any) -> int:
    from sar2map.workflows.writing import check_grid, check_write

    writing = {name: options.pop(name) for name in WRITING if name in options}
    check_write(output, **writing, inputs=[scene, *maps, *options.get("dem", ()), options.get("control_points")])
    check_grid(scene, options, writing)
    result = sar2map.register(scene, maps, **options)
    return _conclude(result, result.write(output, **writing))


def _extract(scene: str, output: str, **options: Any) -> int:
    counts = sar2map.extract(scene, output, **options)
    _say(f"Wrote {output}", *((layer, f"{count:,}") for layer, count in counts.items()))
    return 0


def _apply(result: str, source: str, output: str, **options: Any) -> int:
    _say(f"Wrote {sar2map.apply(result, source, output, **options)}")
    return 0


def _evaluate(output: str, overwrite: bool = False, **options: Any) -> int:
    from sar2map.workflows.evaluation.run import check_output

    check_output(output, overwrite, options.get("maps", ()))
    evaluation = sar2map.evaluate(**options)
    paths = evaluation.write(output, overwrite)
    _say(str(evaluation), ("Trials", paths["results"]), ("Report", paths["report"]))
    return 0


def _batch(scenes: list[str], maps: list[str], output: str, **options: Any) -> int:
    from distributed.utils import silence_logging_cmgr

    from sar2map.workflows.batch import FOOTPRINTS, SUMMARY

    with silence_logging_cmgr(logging.CRITICAL):  # Dask logs tracebacks for faults that the batch reports in words
        statuses = sar2map.batch(scenes, maps, output, **options).status.tolist()
    return _tally(statuses, ("Summary", Path(output, SUMMARY)), ("Footprints", Path(output, FOOTPRINTS)))


def _stack(scenes: list[str], maps: list[str], output: str, **options: Any) -> int:
    from distributed.utils import silence_logging_cmgr

    with silence_logging_cmgr(logging.CRITICAL):
        stack = sar2map.stack(scenes, maps, folder=output, **options)
    borders = stack.boundaries.groupby("status").length_m.sum().items() if stack.order else ()
    lengths = ", ".join(f"{length_m / 1000:,.1f} km {status}" for status, length_m in borders)
    files = ((name.capitalize(), path) for name, path in stack.paths.items())
    return _tally(stack.statuses, *([("Borders", lengths)] if lengths else []), *files)


def _tally(statuses: list[str], *facts: tuple[str, object]) -> int:
    _say(
        ", ".join(f"{statuses.count(status)} {status}" for status in ("registered", "refused", "failed")) + ".", *facts
    )
    return EXIT_BAD_INPUT if "failed" in statuses else EXIT_REFUSED if "refused" in statuses else 0


def _qgis_plugin(output: str, overwrite: bool = False) -> int:
    from sar2map.workflows.qgis import write_plugin

    _say(f"Wrote {write_plugin(output, overwrite)}", ("In QGIS", "Plugins > Manage and Install > Install from ZIP"))
    return 0


def _conclude(result: Result, paths: dict[str, Path], *truth: tuple[str, str]) -> int:
    from sar2map.pipeline.judge.words import correction_words
    from sar2map.workflows.report.words import metres

    files = [
        (name.capitalize(), paths[name]) for name in ("result", "raster", "mask", "error", "report") if name in paths
    ]
    if (accuracy := result.accuracy) is None:
        _say(f"Refused. {result.reason}", *files)
        return EXIT_REFUSED
    _say(
        f"Registered, with the {result.model} model.",
        *([("Terrain", result.terrain["geometry"])] if result.terrain else []),
        ("Correction", correction_words(accuracy)),
        ("Confirmed", f"{100 * accuracy.coverage:.0f} % of the scene, by {accuracy.matches:,} matched lines"),
        (
            "Estimated error",
            f"{metres(accuracy.ce90_m)} there (CE90, relative to the map; a pixel is {metres(accuracy.pixel_m)})",
        ),
        *truth,
        *(("Note", note) for note in result.notes),
        *files,
    )
    return 0


def _say(headline: str, *facts: tuple[str, object]) -> None:
    text = "\n".join([headline, *(f"  {name:<17}{value}" for name, value in facts)])
    encoding = sys.stdout.encoding or "utf-8"  # a file's name may hold what the terminal cannot show
    print(text.encode(encoding, "backslashreplace").decode(encoding))


COMMANDS: dict[str, Callable[..., int]] = {
    "demo": _demo,
    "download": _download,
    "register": _register,
    "extract": _extract,
    "apply": _apply,
    "evaluate": _evaluate,
    "batch": _batch,
    "stack": _stack,
    "qgis-plugin": _qgis_plugin,
}

if __name__ == "__main__":
    sys.exit(main())
