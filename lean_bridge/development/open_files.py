"""The files that a pool has open. Each has a process of its own, so closing one frees all that it held."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from lean_bridge.development.sources import Development, digest_of, read_source, with_imports
from lean_bridge.errors import LeanFailure
from lean_bridge.goals.keeper import GoalSupervisor
from lean_bridge.problem import Place, Problem
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Reason, Verdict, rejection
from plpo_base import BadInput

MOST_OPEN = 128
"""Each takes four file descriptors, of the 1,024 that many systems allow."""

_log = logging.getLogger(__name__)


class _Changed(BadInput):
    pass


class OpenFiles:
    """Thread-safe. A file serves one call at a time, and stays open until its memory is needed."""

    def __init__(self, settings: LeanSettings, workers: int):
        """The files may take three quarters of the memory that so many workers are allowed."""
        self._settings, self._memory_gb = settings, 0.75 * workers * settings.lean_memory_gb
        self._development: Development | None = None
        self._open: dict[str | None, GoalSupervisor] = {}
        """By `Problem.home`, the one used last at the end."""
        self._sizes: dict[str | None, float] = {}
        self._busy: set[GoalSupervisor] = set()
        self._warned: set[str] = set()
        self._changed, self._closed = threading.Condition(), False

    def judge(
        self, problem: Problem, code: str | None, seconds: float, *, all_errors: bool = True
    ) -> Verdict:
        """As `Supervisor.judge`."""
        try:
            with self.borrow(problem) as supervisor:
                return supervisor.judge(problem, code, seconds, all_errors=all_errors)
        except _Changed as change:
            if str(change) not in self._warned:
                self._warned.add(str(change))
                _log.warning("%s", change)
            return rejection(Reason.BAD_PROBLEM, str(change))

    def close(self) -> None:
        """Ends every process. A call that is still in progress raises."""
        with self._changed:
            self._closed = True
            for supervisor in self._open.values():
                supervisor.interrupt()
                if supervisor not in self._busy:
                    supervisor.stop()
            self._changed.notify_all()

    @contextmanager
    def borrow(self, problem: Problem) -> Iterator[GoalSupervisor]:
        """The process of a place's file, once it is free. Raises `BadInput` if the file has changed."""
        assert problem.place
        with self._changed:
            self._changed.wait_for(lambda: self._closed or self._open.get(problem.home) not in self._busy)
            if self._closed:
                raise LeanFailure("The pool was closed.")
            supervisor = self._open.pop(problem.home, None) or self._supervisor(problem.place, problem.header)
            self._open[problem.home] = supervisor
            self._busy.add(supervisor)
        try:
            yield supervisor
        finally:
            with self._changed:
                self._busy.remove(supervisor)
                self._sizes[problem.home] = supervisor.memory_gb()
                self._make_room()
                if self._closed:
                    supervisor.stop()
                self._changed.notify_all()

    def _supervisor(self, place: Place, header: str) -> GoalSupervisor:
        self._development = self._development or Development(self._settings)
        path = self._development.root(place.source) / place.file
        if not path.is_file():
            raise _Changed(
                f"{path} is gone since extraction. Check --lean-project, or run `plpo extract` again."
            )
        text = read_source(path)
        if digest_of(text) != place.digest:
            raise _Changed(f"{path} has changed since extraction. Restore it, or run `plpo extract` again.")
        return GoalSupervisor(
            partial(self._development.open, path, with_imports(text, header)), self._settings
        )

    def _make_room(self) -> None:
        """Closes the files that were used longest ago, but never the last one."""
        while sum(self._sizes.values()) > self._memory_gb or len(self._open) > MOST_OPEN:
            idle = (home for home in list(self._open)[:-1] if self._open[home] not in self._busy)
            if (home := next(idle, None)) is None:
                return
            self._sizes.pop(home, None)
            self._open.pop(home).stop()
