"""Lean processes on this machine, lent to one thread at a time."""

import contextlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import psutil

from lean_bridge.checker import Caches, Checker
from lean_bridge.development.open_files import OpenFiles
from lean_bridge.errors import LeanFailure
from lean_bridge.launch import launcher
from lean_bridge.problem import Problem
from lean_bridge.settings import LeanSettings
from lean_bridge.supervisor import Supervisor

T = TypeVar("T")

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


class LocalCheckers:
    def __init__(self, settings: LeanSettings):
        self.size = settings.lean_workers or default_size(settings.lean_memory_gb)
        start, caches = launcher(settings), Caches()
        self._files = OpenFiles(settings, self.size)
        self._checkers = [
            Checker(Supervisor(start, settings), settings, caches, self._files) for _ in range(self.size)
        ]
        self._idle = list(self._checkers)
        self._changed = threading.Condition()
        self._closed = False

    def call(self, job: Callable[..., T], problem: Problem, /, *arguments: Any) -> T:
        """On an idle checker: one that has the problem loaded if there is one, else the one used last."""
        with self._changed:
            self._changed.wait_for(lambda: self._idle or self._closed)
            if self._closed:
                raise LeanFailure("The pool was closed.")
            checker = next((c for c in self._idle if c.supervisor.problem == problem), self._idle[-1])
            self._idle.remove(checker)
        try:
            return job(checker, problem, *arguments)
        finally:
            with self._changed:
                if self._closed:
                    checker.supervisor.stop()
                self._idle.append(checker)
                self._changed.notify()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._files.close()
            for checker in self._checkers:
                checker.supervisor.interrupt()
            for checker in self._idle:
                checker.supervisor.stop()
            self._changed.notify_all()


def default_size(memory_gb: float) -> int:
    """One worker a core, as far as the free memory can hold each at its limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = psutil.virtual_memory().available
    with contextlib.suppress(OSError, ValueError):  # Outside a container the file is absent, or says "max".
        memory = min(memory, int(_CONTAINER_LIMIT.read_text()))
    return max(1, min(cores, int(memory / 1e9 / memory_gb)))
