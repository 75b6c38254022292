"""Verdicts and repairs from a pool of Lean processes, here or on other hosts."""

import logging
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, Self, TypeVar

from lean_bridge.checker import Checker
from lean_bridge.errors import BadInput
from lean_bridge.goals.session import Goals, theorem_of
from lean_bridge.launch import Identity
from lean_bridge.local import LocalCheckers, home_of
from lean_bridge.problem import Problem
from lean_bridge.repair import Repair
from lean_bridge.settings import LeanSettings
from lean_bridge.supervisor import imports_of
from lean_bridge.verdict import Verdict

T = TypeVar("T")
Item = TypeVar("Item")

_log = logging.getLogger(__name__)


class Checkers(Protocol):
    """Workers that each hold a state, and run one job at a time on it."""

    size: int

    def call(self, job: Callable[..., T], problem: Any, /, *arguments: Any) -> T:
        """`job(state, problem, *arguments)` on one of them."""

    def close(self) -> None:
        """Ends them all."""


class LeanPool:
    """Persistent Lean processes that judge and repair proofs.

    Every method blocks, and may be called from any thread. Processes start as they are needed, and one that dies
    is replaced without losing its proof. Use the pool in a `with` block, or close it.

    Args:
        settings: Which Lean to run, how many processes, and their limits.
        spread: Puts the workers on other hosts, as a Ray cluster's `spread` does. It is called as
            `spread(make, count=, memory_gb=)`, and gives `Checkers` that each hold the result of `make()`.

    Attributes:
        settings: As given.
        size: How many proofs it can judge at once.

    Raises:
        BadInput: The Lake project or the REPL in the settings cannot be used.
        LeanFailure: Lean cannot be installed, or the worker cannot be built.
    """

    def __init__(
        self,
        settings: LeanSettings = LeanSettings(),  # noqa: B008 (it is frozen)
        spread: Callable[..., Checkers] | None = None,
    ):
        self.settings = settings
        self._checkers = _Elsewhere(settings, spread) if spread else LocalCheckers(settings)
        self.size: int = self._checkers.size
        if not spread:
            _warn(self._checkers.identity())

    def describe(self) -> dict[str, str]:
        """Which Lean gives the verdicts, as seen where the processes run. It starts no worker.

        Returns:
            `lean_version`, such as `4.33.0`, and `lean_backend`, which is `worker` or `repl`.
        """
        identity = self._checkers.identity()
        return {"lean_version": identity.version, "lean_backend": identity.backend}

    def verify(self, problem: Problem, response: str, *, all_errors: bool = True) -> Verdict:
        """Whether the response's last Lean block proves the problem's statement.

        Args:
            problem: The trusted header and statement.
            response: A model's text. Its fenced block of Lean holds the whole theorem, and any helpers.
            all_errors: False is faster, for when only the reward is wanted. Lean elaborates once what this response
                shares with the problem's last few, stops at the first error, and gives only that error's first
                line. The same proofs pass, and a failure's reason is that of its first fault.

        Returns:
            The verdict, with its reason and Lean's messages.

        Raises:
            BadInput: The header imports a module that this Lean does not have.
            LeanFailure: Lean itself failed, or the pool was closed. This says nothing about the proof.
        """
        return self._checkers.call(partial(Checker.verify, all_errors=all_errors), problem, response)

    def verify_all(self, pairs: Iterable[tuple[Problem, str]]) -> list[Verdict]:
        """As `verify`, on all workers at once. Problems with the same imports are judged together.

        Args:
            pairs: Problems, each with a response.

        Returns:
            A verdict for each pair, in the order of the pairs.
        """
        work = sorted(enumerate(pairs), key=lambda item: imports_of(item[1][0]) or ())
        judged = self.map(lambda item: (item[0], self.verify(*item[1])), work, lambda item: item[1][0].home)
        return [verdict for _, verdict in sorted(judged, key=lambda result: result[0])]

    def map(
        self,
        job: Callable[[Item], T],
        items: Iterable[Item],
        home: Callable[[Item], str | None] | None = None,
    ) -> Iterator[T]:
        """Runs a job that uses the pool on many items, from a thread for each worker.

        Args:
            job: Is called once with each item. If it raises, the jobs that have not begun are dropped.
            items: They are all read before the first job begins.
            home: Gives an item's home, such as a `Problem.home`, or None. Items with the same one run one
                after another on one thread. So in whatever order a file's problems come, it is opened once,
                and no thread waits for another's file.

        Yields:
            The results, in the order of the items.
        """
        results, lanes = deque[Future[T]](), dict[str | int, deque[tuple[Item, Future[T]]]]()
        for number, item in enumerate(items):
            results.append(Future())
            lanes.setdefault((home and home(item)) or number, deque()).append((item, results[-1]))
        threads = ThreadPoolExecutor(self.size)
        try:
            for lane in lanes.values():
                threads.submit(_in_turn, job, lane)
            while results:
                yield results.popleft().result()
        finally:
            for result in results:
                result.cancel()
            threads.shutdown(wait=False, cancel_futures=True)

    def check_problem(self, problem: Problem) -> Verdict:
        """Elaborates a problem's header and statement, with no proof.

        Args:
            problem: The problem to check.

        Returns:
            A verdict that is `proved` if they elaborate, and `bad_problem` with Lean's messages if not.
        """
        return self._checkers.call(Checker.check_problem, problem)

    def repair(self, problem: Problem, response: str, seed: int = 0) -> Repair:
        """Tries to mend a proof with ProofAug, which puts automation in place of the steps that fail.

        Args:
            problem: The trusted header and statement.
            response: A model's text, whose last Lean block is the proof to mend.
            seed: Shuffles the automation tactics.

        Returns:
            The outcome. Any proof in it has passed the same checks as in `verify`.
        """
        return self._checkers.call(Checker.repair, problem, response, seed)

    def goals(self, problem: Problem) -> Goals:
        """Opens a problem as a goal, to prove it one tactic at a time.

        Args:
            problem: One with a header, or a place in a file.

        Returns:
            Its goals, which stay on one worker. Close them, or use them in a `with` block.

        Raises:
            BadInput: The problem is a bad one, or this Lean has only the REPL or the worker's verifier.
        """
        return Goals(
            lambda job, *arguments: self._checkers.visit(job, problem, *arguments),
            lambda tactics: self.call(Checker.verify_code, problem, theorem_of(problem, tactics)),
            self.settings,
        )

    def call(self, job: Callable[..., T], problem: Problem, /, *arguments: Any) -> T:
        """Runs your own function with a worker to itself.

        Args:
            job: Is called as `job(checker, problem, *arguments)`, with a free `Checker`. With Ray, it and
                its arguments must be picklable.
            problem: Decides which worker is used.
            *arguments: Are passed on.

        Returns:
            What the job returns.
        """
        return self._checkers.call(job, problem, *arguments)

    def close(self) -> None:
        """Ends every process. A call that is still in progress raises."""
        self._checkers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _in_turn(job: Callable[[Item], T], lane: deque[tuple[Item, Future[T]]]) -> None:
    while lane:
        item, result = lane.popleft()
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(job(item))
            except BaseException as error:
                result.set_exception(error)


@dataclass(frozen=True)
class _Subject:
    """A problem, with what a cluster needs to send it where it is cheapest."""

    problem: Problem
    home: str | None
    kind: tuple[str, ...] | None


class _Elsewhere:
    """Workers on other hosts. Each is a local pool of one, and so keeps its lists of imports apart too."""

    def __init__(self, settings: LeanSettings, spread: Callable[..., Checkers]):
        # They have another working folder.
        project, repl = (path and path.resolve() for path in (settings.lean_project, settings.lean_repl))
        make = partial(LocalCheckers, replace(settings, lean_project=project, lean_repl=repl, lean_workers=1))
        self._workers = spread(make, count=settings.lean_workers, memory_gb=settings.lean_memory_gb)
        self.size = self._workers.size
        self._identity: Identity | None = None
        self._lock = threading.Lock()

    def identity(self) -> Identity:
        with self._lock:
            if self._identity is None:
                self._identity = self._workers.call(_identity_there, None)
                _warn(self._identity)
            return self._identity

    def call(self, job: Callable[..., T], problem: Problem, /, *arguments: Any) -> T:
        subject = _Subject(problem, problem.home, imports_of(problem))
        return self._workers.call(_call_there, subject, self.identity(), LocalCheckers.call, job, *arguments)

    def visit(self, job: Callable[..., T], problem: Problem, /, *arguments: Any) -> T:
        subject = _Subject(problem, home_of(problem), imports_of(problem))
        return self._workers.call(_call_there, subject, self.identity(), LocalCheckers.visit, job, *arguments)

    def close(self) -> None:
        self._workers.close()


def _identity_there(checkers: LocalCheckers, _: None) -> Identity:
    return checkers.identity()


def _call_there(
    checkers: LocalCheckers,
    subject: _Subject,
    expected: Identity,
    method: Callable[..., T],
    job: Callable[..., T],
    *arguments: Any,
) -> T:
    if (found := checkers.identity()) != expected:
        raise BadInput(
            f"The hosts would give different verdicts: one has Lean {expected.version} with the "
            f"{expected.backend}, and {socket.gethostname()} has Lean {found.version} with the {found.backend}. "
            "Give them all the same Lean and project."
        )
    return method(checkers, job, subject.problem, *arguments)


def _warn(identity: Identity) -> None:
    if identity.warning:
        _log.warning("%s", identity.warning)
