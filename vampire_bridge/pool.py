"""Prover runs, cached and spread over workers."""

import hashlib
import logging
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeVar

from vampire_bridge.clauses import Clause, ClauseSet
from vampire_bridge.errors import ProverFailure
from vampire_bridge.problems import Problem
from vampire_bridge.provers.discovery import open_prover, open_same
from vampire_bridge.provers.prover import Prover, Run
from vampire_bridge.settings import Caps, ProverSettings

log = logging.getLogger(__name__)

CACHED_RUNS = 20_000

Item = TypeVar("Item")
Result = TypeVar("Result")


class ProverPool:
    """Every method blocks, and may be called from any thread."""

    def __init__(self, settings: ProverSettings, spread: Callable[..., Any] | None = None):
        """`spread(make, count=, memory_gb=)` puts the runs elsewhere, as a Ray cluster's does."""
        self._stop, prover = threading.Event(), open_prover(settings)
        self.prover = replace(prover, stop=self._stop)
        count, make = settings.prover_workers, partial(open_same, settings, prover)
        self._remote = spread and spread(make, count=count, memory_gb=settings.prover_memory_gb)
        self.size: int = self._remote.size if self._remote else count or _cores()
        self._executor = ThreadPoolExecutor(self.size)
        self._cache = _Futures(CACHED_RUNS)

    def clausify(self, problem: Problem) -> ClauseSet:
        return self._submit(Prover.clausify, problem).result()

    def infer(self, clauses: ClauseSet, caps: Caps) -> tuple[Clause, ...]:
        return self._cached(Prover.infer, clauses, caps).result()

    def prove(self, clauses: ClauseSet, seconds: float, *, proof: bool = False) -> Run:
        return self._cached(Prover.prove, clauses, seconds, proof).result()

    def prove_all(self, problems: Iterable[ClauseSet], seconds: float) -> list[Run]:
        """The runs in order, from all workers at once."""
        runs = [self._cached(Prover.prove, clauses, seconds, False) for clauses in problems]
        return [run.result() for run in runs]

    def schedule(self, problem: Problem, seconds: float) -> Run:
        return self._submit(Prover.schedule, problem, seconds).result()

    def each(
        self, work: Callable[[Item], Result], items: Iterable[Item], *, timeout: float | None = None
    ) -> Iterator[Result]:
        """Does work that calls this pool, on enough threads to keep it busy. Results come as they are ready."""
        threads = ThreadPoolExecutor(self.size)
        try:
            for done in as_completed([threads.submit(work, item) for item in items], timeout):
                yield done.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def close(self) -> None:
        """Ends every process. A call that is still in progress raises."""
        self._stop.set()
        if self._remote:
            self._remote.close()
        self._executor.shutdown(cancel_futures=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _cached(self, job: Callable[..., Result], *arguments: Any) -> Future[Result]:
        return self._cache.get((job.__name__, arguments), lambda: self._submit(job, *arguments))

    def _submit(self, job: Callable[..., Result], *arguments: Any) -> Future[Result]:
        call = self._remote.call if self._remote else lambda work, *rest: work(self.prover, *rest)
        return self._executor.submit(call, _retried, job, *arguments)


def _retried(prover: Prover, job: Callable[..., Result], *arguments: Any) -> Result:
    """A process may have been killed from outside. A second failure is raised."""
    try:
        return job(prover, *arguments)
    except ProverFailure as error:
        if prover.stop and prover.stop.is_set():
            raise
        log.debug("Running the prover again: %s", error)
        return job(prover, *arguments)


class _Futures:
    """The jobs used most recently. Keeping futures lets two threads share a run that is still going."""

    def __init__(self, size: int):
        self._size = size
        self._futures: OrderedDict[bytes, Future[Any]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, job: object, start: Callable[[], Future[Result]]) -> Future[Result]:
        key = hashlib.sha256(repr(job).encode()).digest()
        with self._lock:
            future = self._futures.pop(key, None)
            if future is None or (future.done() and future.exception()):
                future = start()
            self._futures[key] = future
            if len(self._futures) > self._size:
                self._futures.popitem(last=False)
            return future


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
