"""How numerical work runs: as cached numba kernels that release the GIL, on a few threads."""

import logging
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, cast

import numba
from numba.extending import register_jitable
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

log = logging.getLogger(__name__)

Array = NDArray[Any]
_WORKER = "sar2map-worker"
# Sums may be reordered so that loops vectorise; NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz"},
    "no_cfunc_wrapper": True,
}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function. Loops over numbers compile quickly, and operations on whole arrays slowly."""
    try:
        return cast(F, numba.njit(cache=True, nogil=True, **_OPTIONS)(function))
    except RuntimeError:  # numba found no folder that it can write to
        _warn_of_no_cache()
        return cast(F, numba.njit(nogil=True, **_OPTIONS)(function))


def helper[F: Callable[..., Any]](function: F) -> F:
    """For a function that kernels call. It is compiled into them, and stays plain Python for any other caller."""
    return register_jitable(**_OPTIONS)(function)


@cache
def _warn_of_no_cache() -> None:
    log.warning("Every run must compile its kernels anew: set NUMBA_CACHE_DIR to a folder that you can write to.")


def thread_count() -> int:
    """Threads for one registration: `SAR2MAP_THREADS` if that is a number, or else the cores that may be used."""
    wanted = os.environ.get("SAR2MAP_THREADS", "")
    return max(1, int(wanted)) if wanted.isdecimal() else _usable_cores()


@cache
def _usable_cores() -> int:
    """Within a container's quota."""
    from joblib import cpu_count

    return int(cpu_count())


def own_threads_only() -> AbstractContextManager[Any]:
    """Hold BLAS to one thread: on matrices this small its own threads only spin against ours."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller finds it)

    return ThreadpoolController()


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """`map` on threads, with the results in order. Within such a thread it is a plain `map`."""
    items = list(items)
    if len(items) < 2 or _is_alone():
        return [function(item) for item in items]
    with ThreadPoolExecutor(thread_count(), _WORKER) as pool:
        return list(pool.map(function, items))


def together[T, R](first: Callable[[], T], second: Callable[[], R]) -> tuple[T, R]:
    """Run two independent steps side by side. The first may go on to use all threads."""
    if _is_alone():
        return first(), second()
    with ThreadPoolExecutor(1, _WORKER) as pool:
        other = pool.submit(second)
        return first(), other.result()


def _is_alone() -> bool:
    return thread_count() == 1 or threading.current_thread().name.startswith(_WORKER)
