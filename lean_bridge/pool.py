"""Verdicts and repairs from a pool of Lean processes."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import psutil

from lean_bridge.checker import Caches, Checker
from lean_bridge.errors import LeanFailure
from lean_bridge.launch import launcher
from lean_bridge.problem import Problem
from lean_bridge.repair import Repair
from lean_bridge.settings import LeanSettings
from lean_bridge.supervisor import Supervisor
from lean_bridge.verdict import Verdict

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class LeanPool:
    """Every method blocks, and may be called from any thread. Processes start as they are needed."""

    def __init__(self, settings: LeanSettings = LeanSettings()):  # noqa: B008 (it is frozen)
        self.settings = settings
        self.size = settings.lean_workers or default_size(settings.lean_memory_gb)
        start, caches = launcher(settings), Caches()
        self._checkers = [Checker(Supervisor(start, settings), settings, caches) for _ in range(self.size)]
        self._idle = list(self._checkers)
        self._changed = threading.Condition()
        self._closed = False

    def verify(self, problem: Problem, response: str) -> Verdict:
        """Whether the response's last Lean block proves the problem's statement."""
        with self._borrow(problem) as checker:
            return checker.verify(problem, response)

    def verify_all(self, pairs: Iterable[tuple[Problem, str]]) -> list[Verdict]:
        """The verdicts in order, from all workers at once."""
        threads = ThreadPoolExecutor(self.size)
        try:
            return list(threads.map(lambda pair: self.verify(*pair), pairs))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def check_problem(self, problem: Problem) -> Verdict:
        """`proved` if the header and the statement elaborate, and `bad_problem` if not."""
        with self._borrow(problem) as checker:
            return checker.check_problem(problem)

    def repair(self, problem: Problem, response: str, seed: int = 0) -> Repair:
        """ProofAug on the response's last Lean block. The seed shuffles the automation tactics."""
        with self._borrow(problem) as checker:
            return checker.repair(problem, response, seed)

    def close(self) -> None:
        """Ends every process. A call that is still in progress raises `LeanFailure`."""
        with self._changed:
            self._closed = True
            for checker in self._checkers:
                checker.supervisor.interrupt()
            for checker in self._idle:
                checker.supervisor.stop()
            self._changed.notify_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextlib.contextmanager
    def _borrow(self, problem: Problem) -> Iterator[Checker]:
        """An idle checker: one that has the problem loaded if there is one, else the one used last."""
        with self._changed:
            self._changed.wait_for(lambda: self._idle or self._closed)
            if self._closed:
                raise LeanFailure("The pool was closed.")
            checker = next((c for c in self._idle if c.supervisor.problem == problem), self._idle[-1])
            self._idle.remove(checker)
        try:
            yield checker
        finally:
            with self._changed:
                if self._closed:
                    checker.supervisor.stop()
                self._idle.append(checker)
                self._changed.notify()


def default_size(memory_gb: float) -> int:
    """One worker a core, as far as the free memory can hold each at its limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # Outside a container the file is absent, or says "max".
        memory = min(memory, int(_CONTAINER_LIMIT.read_text()))
    return max(1, min(cores, int(memory / 1e9 / memory_gb)))
