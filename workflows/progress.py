"""Long jobs: their progress, as log records, and their interruption."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from numba.core import event

COMPILING = "Compiling the numerical kernels. This happens on the first run only, and can take a minute."
INTERVAL_S = 3.0  # often enough to show life, and seldom enough for a log file

logger = logging.getLogger(__name__)


def counted[T](items: Iterable[T], total: int, noun: str) -> Iterator[T]:
    """Pass the items on, and say now and then how many there have been."""
    start = last = time.monotonic()
    for done, item in enumerate(items, 1):
        if (now := time.monotonic()) - last > INTERVAL_S and done < total:
            last = now
            logger.info("%d of %d %s, about %.0f s to go", done, total, noun, (now - start) * (total / done - 1))
        yield item


@contextmanager
def starting_workers() -> Iterator[None]:
    """Processes started here ignore Ctrl-C. It is left to this one, which stops them without a traceback from each."""
    if threading.current_thread() is not threading.main_thread():  # only that one may set a handler
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def when_compiling(notify: Callable[[], object]) -> AbstractContextManager[Any]:
    """Within this context, call `notify` the first time that a kernel is not found in the cache."""
    return event.install_listener("numba:compile", _Once(notify))


class _Once(event.Listener):
    def __init__(self, notify: Callable[[], object]) -> None:
        self.waiting = [notify]

    def on_start(self, event: event.Event) -> None:
        if self.waiting:  # numba compiles under a lock
            self.waiting.pop()()

    def on_end(self, event: event.Event) -> None:
        pass
