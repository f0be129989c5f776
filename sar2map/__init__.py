"""Register a SAR scene to a vector map, with no reference image.

The names are imported on first use, so that `sar2map --help` need not load the scientific stack.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sar2map.pipeline.errors import InputError, OutputError, Sar2MapError
    from sar2map.workflows.apply import apply
    from sar2map.workflows.batch import batch
    from sar2map.workflows.download import download
    from sar2map.workflows.evaluation import evaluate
    from sar2map.workflows.extract import extract
    from sar2map.workflows.match import match_segments
    from sar2map.workflows.register import register
    from sar2map.workflows.result import Result, load
    from sar2map.workflows.stack import Stack, stack

__all__ = [
    "InputError",
    "OutputError",
    "Result",
    "Sar2MapError",
    "Stack",
    "apply",
    "batch",
    "download",
    "evaluate",
    "extract",
    "load",
    "match_segments",
    "register",
    "stack",
]

_HOMES = {
    "InputError": "pipeline.errors",
    "OutputError": "pipeline.errors",
    "Result": "workflows.result",
    "Sar2MapError": "pipeline.errors",
    "Stack": "workflows.stack",
    "apply": "workflows.apply",
    "batch": "workflows.batch",
    "download": "workflows.download",
    "evaluate": "workflows.evaluation",
    "extract": "workflows.extract",
    "load": "workflows.result",
    "match_segments": "workflows.match",
    "register": "workflows.register",
    "stack": "workflows.stack",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("sar2map")
    if name not in _HOMES:
        raise AttributeError(f"module 'sar2map' has no attribute {name!r}")
    return getattr(import_module(f"sar2map.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
