"""Keeps one Lean process alive, and tells a proof's faults from Lean's."""

import logging
from collections.abc import Callable
from dataclasses import replace

from lean_bridge.backend import Backend
from lean_bridge.errors import LeanFailure
from lean_bridge.problem import Problem
from lean_bridge.process import Stopped
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Reason, Verdict, rejection

_log = logging.getLogger(__name__)

_CANARY = "theorem plpo_canary : True := by"


class Supervisor:
    """For one thread at a time, apart from `interrupt`. The process starts when it is first needed."""

    def __init__(self, start: Callable[[], Backend], settings: LeanSettings):
        self.problem: Problem | None = None
        """The problem that the process has loaded."""
        self._start = start
        self._settings = settings
        self._backend: Backend | None = None
        self._imported = False
        self._retire_at_gb: float | None = None
        self._interrupted = False

    def judge(self, problem: Problem, code: str | None, seconds: float) -> Verdict:
        """The verdict on the code or, without code, on the problem alone."""
        try:
            return self._attempt(problem, code, seconds)
        except Stopped as stop:
            if self.problem and stop.reason in (Reason.TIMEOUT, Reason.FLOOD):
                self.stop()
                return rejection(stop.reason, str(stop))
            # It may have been killed from outside, or worn out by earlier proofs.
            _log.debug("Retrying %s on a fresh worker: %s", problem.id, stop)
            self.stop()
        try:
            return self._attempt(problem, code, seconds)
        except Stopped as stop:
            return self._blame(problem, stop)

    def stop(self) -> None:
        backend, self._backend = self._backend, None
        self.problem = self._retire_at_gb = None
        if backend:
            backend.server.close()

    def memory_gb(self) -> float:
        """Safe from any thread."""
        backend = self._backend
        return backend.server.memory_gb() if backend else 0.0

    def interrupt(self) -> None:
        """Ends the work in progress for good, with a `LeanFailure` in the thread that waits for it."""
        self._interrupted = True
        if backend := self._backend:
            backend.server.kill()

    def _attempt(self, problem: Problem, code: str | None, seconds: float) -> Verdict:
        backend = self._running()
        loaded = Verdict(True, Reason.PROVED) if problem == self.problem else self._load(backend, problem)
        return backend.judge(code, seconds) if loaded.proved and code is not None else loaded

    def _load(self, backend: Backend, problem: Problem) -> Verdict:
        self.problem, self._imported = None, False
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

    def _running(self) -> Backend:
        # Lean frees no import, and the REPL nothing at all. A process is replaced half-way to its limit.
        if self._backend and self._retire_at_gb and self._backend.server.memory_gb() > self._retire_at_gb:
            self.stop()
        if self._backend is None and not self._interrupted:
            self._backend = self._start()
        if self._backend is None or self._interrupted:
            raise LeanFailure("The pool was closed.")
        return self._backend

    def _blame(self, problem: Problem, stop: Stopped) -> Verdict:
        """After a second failure: the stage that failed is at fault, provided that Lean works at all."""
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
