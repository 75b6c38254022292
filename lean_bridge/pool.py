"""Verdicts from a pool of Lean processes."""

import contextlib
import hashlib
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import psutil

from lean_bridge.errors import LeanFailure
from lean_bridge.launch import launcher
from lean_bridge.problem import Problem
from lean_bridge.response import find_code, without_header
from lean_bridge.settings import LeanSettings
from lean_bridge.supervisor import Supervisor
from lean_bridge.verdict import Reason, Verdict, rejection

CACHED_VERDICTS = 8192


class LeanPool:
    """Every method blocks, and may be called from any thread. Processes start as they are needed."""

    def __init__(self, settings: LeanSettings = LeanSettings()):  # noqa: B008 (it is frozen)
        self.settings = settings
        self.size = settings.lean_workers or default_size(settings.lean_memory_gb)
        start = launcher(settings)
        self._supervisors = [Supervisor(start, settings) for _ in range(self.size)]
        self._idle = list(self._supervisors)
        self._verdicts: OrderedDict[bytes, Verdict] = OrderedDict()
        self._changed = threading.Condition()
        self._closed = False

    def verify(self, problem: Problem, response: str) -> Verdict:
        """Whether the response's last Lean block proves the problem's statement."""
        block = find_code(response)
        if block is None:
            return rejection(Reason.NO_CODE, "The response has no block of Lean code.")
        return self._judge(problem, without_header(block.code, problem.header))

    def verify_all(self, pairs: Iterable[tuple[Problem, str]]) -> list[Verdict]:
        """The verdicts in order, from all workers at once."""
        threads = ThreadPoolExecutor(self.size)
        try:
            return list(threads.map(lambda pair: self.verify(*pair), pairs))
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def check_problem(self, problem: Problem) -> Verdict:
        """`proved` if the header and the statement elaborate, and `bad_problem` if not."""
        return self._judge(problem, None)

    def close(self) -> None:
        """Ends every process. A call that is still in progress raises `LeanFailure`."""
        with self._changed:
            self._closed = True
            for supervisor in self._supervisors:
                supervisor.interrupt()
            for supervisor in self._idle:
                supervisor.stop()
            self._changed.notify_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _judge(self, problem: Problem, code: str | None) -> Verdict:
        key = hashlib.sha256(ascii((problem.header, problem.statement, code)).encode()).digest()
        with self._changed:
            if key in self._verdicts:
                self._verdicts.move_to_end(key)
                return self._verdicts[key]
        with self._borrow(problem) as supervisor:
            verdict = supervisor.judge(problem, code, self.settings.proof_seconds)
        if verdict.repeatable:
            with self._changed:
                self._verdicts[key] = verdict
                if len(self._verdicts) > CACHED_VERDICTS:
                    self._verdicts.popitem(last=False)
        return verdict

    @contextlib.contextmanager
    def _borrow(self, problem: Problem) -> Iterator[Supervisor]:
        """An idle process: one that has the problem loaded if there is one, else the one used last."""
        with self._changed:
            self._changed.wait_for(lambda: self._idle or self._closed)
            if self._closed:
                raise LeanFailure("The pool was closed.")
            supervisor = next((idle for idle in self._idle if idle.problem == problem), self._idle[-1])
            self._idle.remove(supervisor)
        try:
            yield supervisor
        finally:
            with self._changed:
                if self._closed:
                    supervisor.stop()
                self._idle.append(supervisor)
                self._changed.notify()


def default_size(memory_gb: float) -> int:
    """One worker a core, as far as the free memory can hold each at its limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, int(psutil.virtual_memory().available / 1e9 / memory_gb)))
