"""The options that a caller gave, in a form that can be stored and shown."""

import inspect
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sar2map.pipeline.credentials import public

MOST_LISTED = 8  # of a list, such as a DEM's tiles


def given_options(function: Callable[..., Any], arguments: Mapping[str, Any]) -> dict[str, str]:
    """Those of a function's optional arguments that are not at their defaults.

    >>> def register(scene, model="auto", dem=None, band=None): ...
    >>> given_options(register, {"scene": "a.tif", "model": "auto", "dem": ["https://me:key@host/b.tif"], "band": None})
    {'dem': 'https://host/b.tif'}
    """
    defaults = {name: each.default for name, each in inspect.signature(function).parameters.items()}
    return {
        name: as_given(arguments[name])
        for name, default in defaults.items()
        if default is not inspect.Parameter.empty
        and not (type(arguments[name]) is type(default) and arguments[name] == default)
    }


def as_given(value: Any) -> str:
    """An address loses its credentials, and data that are held in memory are named by their kind."""
    if isinstance(value, list | tuple):
        more = f" and {len(value) - MOST_LISTED} more" if len(value) > MOST_LISTED else ""
        return ", ".join(map(as_given, value[:MOST_LISTED])) + more
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str | os.PathLike | int | float | np.number):
        return public(str(value))
    return f"a {type(value).__name__}"
