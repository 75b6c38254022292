"""Verdicts and repairs from one Lean process. A pool is several of these with their caches shared."""

from dataclasses import dataclass, field, replace
from functools import partial

from lean_bridge import policy, source
from lean_bridge.cache import Cache
from lean_bridge.development.open_files import OpenFiles
from lean_bridge.outline import outline, tactic_at
from lean_bridge.problem import Problem
from lean_bridge.repair import Repair, automation, repair
from lean_bridge.response import defused, find_code, is_too_long, without_header
from lean_bridge.settings import LeanSettings
from lean_bridge.supervisor import Supervisor
from lean_bridge.verdict import Reason, Verdict, rejection
from plpo_base import BadInput


@dataclass(frozen=True)
class Caches:
    """What the checkers of one pool remember together."""

    verdicts: Cache[Verdict] = field(default_factory=lambda: Cache(LeanSettings.lean_cache))
    tactics: Cache[tuple[str, ...]] = field(default_factory=lambda: Cache(1024))


@dataclass(frozen=True, eq=False)
class Checker:
    """For one thread at a time."""

    supervisor: Supervisor
    settings: LeanSettings
    caches: Caches = field(default_factory=Caches)
    files: OpenFiles | None = None
    """The processes for places in files. Without them, only problems with a header can be judged."""

    def verify(self, problem: Problem, response: str, *, all_errors: bool = True) -> Verdict:
        """Whether the response's answer proves the problem. Without `all_errors`, Lean stops at the first."""
        block = find_code(_defused(response, problem))
        if block is None:
            return rejection(Reason.NO_CODE, "The response has no block of Lean code.")
        return self.verify_code(_stated(problem), block.code, all_errors=all_errors)

    def verify_code(self, problem: Problem, code: str, *, all_errors: bool = True) -> Verdict:
        """As `verify`, for Lean code that stands in no block.

        If the problem's statement is empty, the code is judged as a whole file: each of its declarations, and each
        `example`, has to pass the checks, whatever it states.
        """
        if is_too_long(code):
            limits = f"{policy.MAX_CODE:,} characters or {policy.MAX_COMMANDS:,} commands"
            return rejection(Reason.FLOOD, f"The code has more than {limits}.")
        code = without_header(code, problem.header)
        verdict = self._judge(problem, code, self.settings.proof_seconds, all_errors=all_errors)
        return _with_tactics(verdict, code) if all_errors else verdict

    def check_problem(self, problem: Problem) -> Verdict:
        """`proved` if the header and the statement elaborate, and `bad_problem` if not."""
        return self._judge(_stated(problem), None, self.settings.proof_seconds)

    def repair(self, problem: Problem, response: str, seed: int = 0) -> Repair:
        """ProofAug on the response's answer. The seed shuffles the automation tactics."""
        problem = _stated(problem)
        # Loading comes first, so that a slow import is not charged to the repair's time.
        loaded = self._run(problem, None, self.settings.proof_seconds)
        tactics = self._tactics(problem) if loaded.proved else ()
        judge, response = partial(self._judge, problem), _defused(response, problem)
        return repair(problem, response, judge=judge, tactics=tactics, settings=self.settings, seed=seed)

    def _run(self, problem: Problem, code: str | None, seconds: float, *, all_errors: bool = True) -> Verdict:
        if problem.place is None:
            return self.supervisor.judge(problem, code, seconds, all_errors=all_errors)
        if self.files is None:
            raise BadInput(f"{problem.id} is a place in a file, and this checker was given no `files`.")
        return self.files.judge(problem, code, seconds, all_errors=all_errors)

    def _judge(
        self, problem: Problem, code: str | None, seconds: float, *, all_errors: bool = True
    ) -> Verdict:
        key = (problem.header, problem.statement, str(problem.place), code, str(all_errors))
        verdict = self.caches.verdicts.get(key) or self._run(problem, code, seconds, all_errors=all_errors)
        if verdict.repeatable:
            self.caches.verdicts.put(key, verdict)
        return verdict

    def _tactics(self, problem: Problem) -> tuple[str, ...]:
        # A file may define a tactic between two of its theorems.
        key = (automation.syntax_of(problem.header), str(problem.place))
        tactics = self.caches.tactics.get(key)
        if tactics is None:
            judge = partial(self._run, problem, seconds=self.settings.import_seconds)
            tactics = automation.available(self.settings, judge)
            self.caches.tactics.put(key, tactics)
        return tactics


def _stated(problem: Problem) -> Problem:
    """To the worker, an empty statement asks for any valid file, while a blank one is a bad problem."""
    return problem if problem.statement else replace(problem, statement=" ")


def _defused(response: str, problem: Problem) -> str:
    return defused(defused(response, problem.proof), problem.statement)


def _with_tactics(verdict: Verdict, code: str) -> Verdict:
    """Names the tactic that each error arose in."""
    if verdict.reason not in (Reason.ERROR, Reason.HEARTBEATS, Reason.FORBIDDEN):
        return verdict
    commands = outline(code)
    messages = tuple(
        replace(
            message,
            tactic=tactic_at(code, commands, source.offset_of(code, message.line, message.column)),
        )
        if message.severity == "error"
        else message
        for message in verdict.messages
    )
    return replace(verdict, messages=messages)
