"""How numerical work runs: as cached numba kernels that release the GIL, on a few threads."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numba
from numpy.typing import NDArray

Array = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")


def kernel(function: F) -> F:
    """Compile a function. Sums may be reordered so that loops vectorise; NaN and infinity keep their meaning."""
    flags = {"reassoc", "contract", "arcp", "nsz"}
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=flags)(function))


def thread_count() -> int:
    """Threads for one registration: `SAR2MAP_THREADS`, or else the cores that this process may use."""
    return max(1, int(os.environ.get("SAR2MAP_THREADS", numba.config.NUMBA_DEFAULT_NUM_THREADS)))  # type: ignore[attr-defined]


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` on threads, with the results in order."""
    items = list(items)
    threads = min(thread_count(), len(items))
    if threads <= 1:
        return [function(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))
