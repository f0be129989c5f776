"""Runs jobs on dask.distributed, or on this process's threads. A job that fails does not stop the others."""

import functools
import logging
import os
import queue
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import dask
from dask.system import cpu_count
from distributed import Client, KilledWorker, LocalCluster, get_worker

from sar2map.pipeline.errors import InputError, OutputError, Sar2MapError
from sar2map.solvers.compute import parallel_map, thread_count
from sar2map.workflows.progress import COMPILING, starting_workers, when_compiling

LOOPBACK = "127.0.0.1"
CONNECT_S = 10  # a scheduler that is up answers at once
WORKERLESS_S = 60  # a worker that is being replaced joins within seconds
POLL_S = 1
KILLED = "Every worker that took this scene died. It may need more memory than they have."
THREAD_JOBS = 4  # for each thread at a time: enough to keep it busy, and few enough to show progress

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Failure:
    reason: str


# Gives each job's index and its outcome, in the order in which they end.
Run = Callable[[Sequence[Callable[[], Any]]], Iterator[tuple[int, Any]]]


def attempt[T](job: Callable[[], T]) -> T | Failure:
    try:
        return job()
    except Exception as error:  # whatever is wrong with one scene, the others go on
        return Failure(str(error) if isinstance(error, Sar2MapError) else repr(error))


def on_threads[T](jobs: Sequence[Callable[[], T]]) -> Iterator[tuple[int, T | Failure]]:
    for start in range(0, len(jobs), count := THREAD_JOBS * thread_count()):
        yield from enumerate(parallel_map(attempt, jobs[start : start + count]), start)


@contextmanager
def on_cluster(scheduler: str | None, workers: int | None, most: int) -> Iterator[Run]:
    """On the cluster at an address, or else on a local one of at `most` so many workers."""
    with _client(scheduler, min(workers or min(thread_count(), cpu_count()), most)) as client:
        logger.info("Scenes to register: %d. Workers: %s", most, len(client.nthreads()) or "waiting for one to join")
        say_once, topic = functools.cache(logger.info), f"sar2map-compiling-{uuid.uuid4().hex}"
        client.subscribe_topic(topic, lambda _: say_once(COMPILING))
        yield lambda jobs: _run(client, [functools.partial(_work, job, topic) for job in jobs])


def _work[T](job: Callable[[], T], topic: str) -> T | Failure:
    """Runs on a worker, where Dask's own threads are the parallelism."""
    os.environ.setdefault("SAR2MAP_THREADS", "1")
    worker = get_worker()
    with when_compiling(lambda: worker.log_event(topic, "")):
        return attempt(job)


@contextmanager
def _client(scheduler: str | None, workers: int) -> Iterator[Client]:
    with ExitStack() as stack:
        if not scheduler:  # Dask would retire a worker that is slow to restart, and start no other
            stack.enter_context(dask.config.set({"distributed.deploy.lost-worker-timeout": "3650d"}))
        address = scheduler or stack.enter_context(_local_cluster(workers))
        try:
            client = stack.enter_context(Client(address, timeout=CONNECT_S, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {scheduler} ({error}): check the address.") from error
        yield client


@starting_workers()
def _local_cluster(workers: int) -> LocalCluster:
    """No memory limit: Dask would pause a worker for good over memory that is not Dask's to free."""
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=LOOPBACK,
        memory_limit=0,
        silence_logs=logging.CRITICAL,
        scheduler_kwargs={"dashboard": False, "dashboard_address": f"{LOOPBACK}:0"},
    )


def _run[T](client: Client, jobs: Sequence[Callable[[], T]]) -> Iterator[tuple[int, T | Failure]]:
    """Dask runs a job again if its worker dies, and gives up after several deaths.

    It counts them against every job that the worker held, so those that it gives up on together are tried alone.
    """
    waiting, had_workers = dict(enumerate(jobs)), bool(client.nthreads())
    groups = [waiting.copy()]
    try:
        for group in groups:
            suspects = []
            for index, outcome in _completed(client, group, had_workers):
                if isinstance(outcome, KilledWorker):
                    suspects.append(index)
                else:
                    del waiting[index]
                    yield index, outcome
            if len(suspects) == 1:
                del waiting[suspects[0]]
                yield suspects[0], Failure(KILLED)
            else:
                groups += [{index: jobs[index]} for index in suspects]
            had_workers = True
    except TimeoutError:
        reason = f"The cluster lost its last worker, and none joined within {WORKERLESS_S} s: run again to resume."
        yield from ((index, Failure(reason)) for index in waiting)


def _completed(client: Client, jobs: dict[int, Callable[[], Any]], had_workers: bool) -> Iterator[tuple[int, Any]]:
    """With `KilledWorker` for a job that Dask gave up on. Raises `TimeoutError` if the workers are gone for good."""
    by_key, done = {f"register-{uuid.uuid4().hex}": index for index in jobs}, queue.SimpleQueue[Any]()
    for key, index in by_key.items():
        client.submit(jobs[index], key=key).add_done_callback(done.put)
    seen = time.monotonic()
    while by_key:
        try:
            future = done.get(timeout=POLL_S)
        except queue.Empty:
            with _cluster_faults():
                if client.nthreads():
                    had_workers, seen = True, time.monotonic()
            if had_workers and time.monotonic() - seen > WORKERLESS_S:
                raise TimeoutError from None
            continue
        had_workers, seen = True, time.monotonic()
        with _cluster_faults():
            outcome = error if isinstance(error := future.exception(), KilledWorker) else future.result()
        yield by_key.pop(future.key), outcome


@contextmanager
def _cluster_faults() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a scene catches its own errors, so this one is the cluster's
        raise OutputError(
            f"The cluster could not run the work ({error!r}): check that its scheduler is up and that its workers "
            "have this version of sar2map, then run again to resume."
        ) from error
