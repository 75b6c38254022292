"""Keeps one Lean process alive, and tells a proof's faults from Lean's."""

import logging
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from lean_bridge import lexing
from lean_bridge.backend import Backend
from lean_bridge.errors import LeanFailure
from lean_bridge.problem import Problem
from lean_bridge.process import Stopped
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Reason, Verdict, rejection

_log = logging.getLogger(__name__)

_CANARY = "theorem plpo_canary : True := by"
_IMPORT = re.compile(r"(?<!\S)import\s+(?:all\s+)?(\S+)")
_MOST_ATTEMPTS = 5
"""Of one proof, when its processes keep being killed from outside."""


def imports_of(problem: Problem) -> tuple[str, ...] | None:
    """The modules that the header imports, in order. None for a place, which has its file's process."""
    return None if problem.place else _modules(problem.header)


@lru_cache(maxsize=1024)
def _modules(header: str) -> tuple[str, ...]:
    return tuple(_IMPORT.findall(lexing.mask(header)))


class Supervisor:
    """For one thread at a time, apart from `interrupt`. The process starts when it is first needed."""

    def __init__(self, start: Callable[[], Backend], settings: LeanSettings):
        self.problem: Problem | None = None
        """The problem that the process has loaded."""
        self.imports: tuple[str, ...] | None = None
        """Those of the process. It never loads a second list, for which Lean would copy the library."""
        self._start = start
        self._settings = settings
        self._backend: Backend | None = None
        self._imported = False
        self._retire_at_gb: float | None = None
        self._interrupted = False

    def judge(
        self, problem: Problem, code: str | None, seconds: float, *, all_errors: bool = True
    ) -> Verdict:
        """The verdict on the code or, without code, on the problem alone."""
        stops: list[Stopped] = []
        while len(stops) < _MOST_ATTEMPTS and sum(not stop.from_outside for stop in stops) < 2:
            self._stop_if_unfit(problem, failed=bool(stops))
            try:
                return self._attempt(problem, code, seconds, all_errors=all_errors)
            except Stopped as stop:
                if self.problem and stop.reason in (Reason.TIMEOUT, Reason.FLOOD):
                    self.stop()
                    return rejection(stop.reason, str(stop))
                # It may have been killed from outside, or worn out by earlier proofs.
                _log.debug("A worker failed on %s: %s", problem.id, stop)
                stops.append(stop)
        return self._blame(problem, stops[-1])

    def stop(self) -> None:
        """Ends the process. The next call starts another."""
        backend, self._backend = self._backend, None
        self.problem = self.imports = self._retire_at_gb = None
        if backend:
            backend.server.close()

    def memory_gb(self) -> float:
        """The process's own memory, or 0 without one. Safe from any thread."""
        backend = self._backend
        return backend.server.memory_gb() if backend else 0.0

    def interrupt(self) -> None:
        """Ends the work in progress for good, with a `LeanFailure` in the thread that waits for it."""
        self._interrupted = True
        if backend := self._backend:
            backend.server.kill()

    def _attempt(
        self, problem: Problem, code: str | None, seconds: float, *, all_errors: bool = True
    ) -> Verdict:
        backend = self._running()
        loaded = Verdict(True, Reason.PROVED) if problem == self.problem else self._load(backend, problem)
        if code is None or not loaded.proved:
            return loaded
        return backend.judge(code, seconds, all_errors=all_errors)

    def _load(self, backend: Backend, problem: Problem) -> Verdict:
        self.problem, self.imports, self._imported = None, imports_of(problem), False
        backend.load_imports(problem.header)
        self._imported = True
        if (
            self._retire_at_gb is None and not problem.place
        ):  # A new process would grow to the file's size again.
            self._retire_at_gb = (backend.server.memory_gb() + self._settings.lean_memory_gb) / 2
        loaded = backend.load_problem(problem)
        if not loaded.proved:
            return replace(loaded, reason=Reason.BAD_PROBLEM)
        self.problem = problem
        return loaded

    def _stop_if_unfit(self, problem: Problem, *, failed: bool) -> None:
        # Lean frees no import, and the REPL nothing at all. A process is replaced half-way to its limit.
        grown = self._retire_at_gb and self.memory_gb() > self._retire_at_gb
        if failed or grown or self.imports != imports_of(problem):
            self.stop()

    def _running(self) -> Backend:
        if self._backend is None and not self._interrupted:
            self._backend = self._start()
        if self._backend is None or self._interrupted:
            raise LeanFailure("The pool was closed.")
        return self._backend

    def _blame(self, problem: Problem, stop: Stopped) -> Verdict:
        """After the last failure: the stage that failed is at fault, provided that Lean works at all."""
        imported, loaded = self._imported, self.problem is not None
        self.stop()
        if not imported:
            advice = {Reason.MEMORY: " Raise --lean-memory-gb.", Reason.TIMEOUT: " Raise --import-seconds."}
            raise LeanFailure(
                f"Lean cannot load the imports of {problem.id}. {stop}{advice.get(stop.reason, '')}"
            )
        self._require_health(problem.header if loaded else "")
        return rejection(stop.reason if loaded else Reason.BAD_PROBLEM, str(stop))

    def _require_health(self, header: str) -> None:
        canary = Problem("canary", header, _CANARY)
        try:
            verdict = self._attempt(canary, f"{_CANARY} exact True.intro", self._settings.import_seconds)
        except Stopped as stop:
            self.stop()
            raise LeanFailure(f"Lean fails on a trivial proof too. {stop}") from stop
        if not verdict.proved:
            raise LeanFailure(f"Lean rejects a trivial proof: {verdict}")
