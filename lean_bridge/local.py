"""Lean processes on this machine, lent to one thread at a time."""

import contextlib
import hashlib
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import psutil

from lean_bridge.cache import Cache
from lean_bridge.checker import Caches, Checker
from lean_bridge.development.open_files import OpenFiles
from lean_bridge.errors import LeanFailure
from lean_bridge.goals.keeper import GoalSupervisor, InPool
from lean_bridge.launch import Identity, launcher
from lean_bridge.problem import Problem
from lean_bridge.settings import LeanSettings
from lean_bridge.supervisor import imports_of
from plpo_base import require, within_container

T = TypeVar("T")

MOST_SPARE = 32
"""How many more processes than workers a pool may keep, for other lists of imports."""

MOST_HOMES = 4096
"""For how many problems with a header a pool remembers the process that has their goals."""


class LocalCheckers:
    """Thread-safe. At most `size` checkers work at once.

    A process serves one list of imports. With more lists than workers, spare processes wait with theirs loaded
    for as long as all the processes together hold under half of the memory that the workers are allowed.
    """

    def __init__(self, settings: LeanSettings):
        self.size = settings.lean_workers or default_size(settings.lean_memory_gb)
        self._launcher = launcher(settings)
        self._settings, self._files = settings, OpenFiles(settings, self.size)
        self._caches = Caches(Cache(settings.lean_cache))
        self._idle: list[Checker] = []
        """Those that have a process, the one used last at the end."""
        self._busy: set[Checker] = set()
        self._sizes: dict[Checker, float] = {}
        self._homes: dict[str, Checker] = {}
        """By `home_of`, the one used last at the end."""
        self._changed = threading.Condition()
        self._closed = False

    def identity(self) -> Identity:
        """The Lean and the back end that its processes run."""
        return self._launcher.identity

    def call(self, job: Callable[..., T], problem: Problem, /, *arguments: Any) -> T:
        """`job(checker, problem, *arguments)`, as soon as a worker is free."""
        with self._lent(problem) as checker:
            return job(checker, problem, *arguments)

    def visit(self, job: Callable[..., T], problem: Problem, /, *arguments: Any) -> T:
        """`job(site, *arguments)` on the process that holds the problem's goals, as soon as that is free."""
        if problem.place:
            with self._lent(problem), self._files.borrow(problem) as supervisor:
                return job(InPool(supervisor, problem), *arguments)
        require(
            self.identity().backend == "worker" and self._launcher.binary.name == "worker",
            "Goals need all of this project's worker, and so a Lean that builds it and no --lean-repl.",
        )
        with self._lent(problem, home_of(problem)) as checker:
            assert isinstance(checker.supervisor, GoalSupervisor)
            return job(InPool(checker.supervisor, problem), *arguments)

    def close(self) -> None:
        """Ends every process. A call that is still in progress raises."""
        with self._changed:
            self._closed = True
            self._files.close()
            for checker in (*self._idle, *self._busy):
                checker.supervisor.interrupt()
            while self._idle:
                self._idle.pop().supervisor.stop()
            self._changed.notify_all()

    @contextlib.contextmanager
    def _lent(self, problem: Problem, home: str | None = None) -> Iterator[Checker]:
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._is_free(home))
            if self._closed:
                raise LeanFailure("The pool was closed.")
            checker = (self._for_goals(problem, home) if home else self._for_verdict(problem)) or self._new()
            if checker in self._idle:
                self._idle.remove(checker)
            self._busy.add(checker)
        try:
            yield checker
        finally:
            for unwanted in self._give_back(checker):
                unwanted.supervisor.stop()

    def _is_free(self, home: str | None) -> bool:
        return len(self._busy) < self.size and self._homes.get(home or "") not in self._busy

    def _for_verdict(self, problem: Problem) -> Checker | None:
        """One that has the problem loaded, else the last one used with its imports."""
        fit = self._with_imports(problem, self._idle)
        return next((one for one in fit if one.supervisor.problem == problem), fit[-1]) if fit else None

    def _for_goals(self, problem: Problem, home: str) -> Checker:
        """The one that has them. Problems are spread over the workers, since each stays with its own."""
        checker = self._homes.pop(home, None)
        if checker not in self._idle or checker is None:
            loads, fit = Counter(self._homes.values()), self._with_imports(problem, self._idle)
            checker = min(fit, key=loads.__getitem__, default=None)
            has_room = len(fit) + len(self._with_imports(problem, self._busy)) < self.size
            checker = self._new() if checker is None or (loads[checker] and has_room) else checker
        self._homes[home] = checker
        if len(self._homes) > MOST_HOMES:
            del self._homes[next(iter(self._homes))]
        return checker

    def _with_imports(self, problem: Problem, checkers: Iterable[Checker]) -> list[Checker]:
        imports = imports_of(problem)
        return [checker for checker in checkers if checker.supervisor.imports == imports]

    def _new(self) -> Checker:
        return Checker(
            GoalSupervisor(self._launcher, self._settings), self._settings, self._caches, self._files
        )

    def _give_back(self, checker: Checker) -> list[Checker]:
        """Returns the checkers that the pool lets go: those used longest ago, if it holds too much."""
        size = checker.supervisor.memory_gb()
        with self._changed:
            self._busy.remove(checker)
            self._changed.notify_all()
            if self._closed or checker.supervisor.imports is None:
                self._sizes.pop(checker, None)
                return [checker]
            self._idle.append(checker)
            self._sizes[checker] = size
            unwanted = []
            while self._holds_too_much():
                unwanted.append(self._idle.pop(0))
                del self._sizes[unwanted[-1]]
            return unwanted

    def _holds_too_much(self) -> bool:
        spare = len(self._idle) + len(self._busy) - self.size
        room_gb = self.size * self._settings.lean_memory_gb / 2
        return spare > MOST_SPARE or (spare > 0 and sum(self._sizes.values()) > room_gb)


def home_of(problem: Problem) -> str:
    """Problems with the same one have their goals in the same process."""
    return (
        problem.home
        or hashlib.sha256(f"{problem.header}{problem.statement}".encode(errors="replace")).hexdigest()
    )


def default_size(memory_gb: float) -> int:
    """One worker a core, as far as the free memory can hold each at its limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    memory = within_container(psutil.virtual_memory().available)
    return max(1, min(cores, int(memory / 1e9 / memory_gb)))
