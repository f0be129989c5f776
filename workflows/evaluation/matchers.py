"""The matchers under test: the built-in solvers by name, and a user's own functions."""

import importlib
import runpy
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from sar2map.pipeline.errors import InputError
from sar2map.solvers.compute import Array
from sar2map.solvers.matching import SOLVERS
from sar2map.solvers.problem import NULL, Problem, Solver

Function = Callable[[Array, Array], Any]
"""Takes the data and the model, both `(n, 2, 2)`. Returns a label for each data line, or a record with `.labels`."""

Matcher = str | Function  # a string is a name in SOLVERS
Matchers = Matcher | Iterable[Matcher] | Mapping[str, Matcher]


def named_matchers(matchers: Matchers) -> dict[str, Matcher]:
    """Name each matcher, and load those given as "module:function" or "file.py:function"."""
    if isinstance(matchers, Mapping):
        pairs = list(matchers.items())
    else:
        listed = [matchers] if isinstance(matchers, str) or callable(matchers) else list(matchers)
        pairs = [(_name(matcher), matcher) for matcher in listed]
    if not pairs or len(dict(pairs)) < len(pairs):
        raise InputError("Give one matcher or more, each with a name of its own.")
    return {name: _load(matcher) for name, matcher in pairs}


def run_function(function: Function, data: Array, model: Array) -> Array:
    answer = function(data.copy(), model.copy())
    labels = np.asarray(getattr(answer, "labels", answer))
    if labels.shape != (len(data),) or not np.isin(labels, np.arange(NULL, len(model))).all():
        raise ValueError("a matcher must return, for each data line, the index of a model line or -1")
    return labels.astype(np.int64)


def as_solver(matcher: Matcher) -> str | Solver:
    """The matcher as a stage of `register`, where it sees the lines after the pose vote."""
    return matcher if isinstance(matcher, str) else partial(_solve, matcher)


def _solve(function: Function, problem: Problem) -> Array:
    return run_function(function, problem.data.lines, problem.model.lines)


def _name(matcher: Matcher) -> str:
    if isinstance(matcher, str):
        return matcher.rpartition(":")[2]
    return getattr(matcher, "__name__", type(matcher).__name__)


def _load(matcher: Matcher) -> Matcher:
    if callable(matcher) or matcher in SOLVERS:
        return matcher
    source, _, name = str(matcher).rpartition(":")
    if not source:
        raise InputError(
            f"There is no matcher {matcher!r}: choose from {', '.join(SOLVERS)}, or give FILE.py:FUNCTION."
        )
    try:
        names = runpy.run_path(source) if source.endswith(".py") else vars(importlib.import_module(source))
    except Exception as error:  # a user's file may raise anything
        raise InputError(f"Cannot load the matcher from {source} ({error}): check that Python can run it.") from error
    if not callable(names.get(name)):
        raise InputError(f"{source} has no function called {name!r}: check the name after the colon.")
    return names[name]
