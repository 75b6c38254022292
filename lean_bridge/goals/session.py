"""The goals of one problem or one `sorry`."""

import itertools
import math
import uuid
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Self

from lean_bridge import policy
from lean_bridge.backend import read_messages
from lean_bridge.development.document import Document, Hole, Known
from lean_bridge.errors import Indescribable, LeanFailure
from lean_bridge.goals.keeper import InDocument, Json, Keeper, opening, stepping
from lean_bridge.goals.steps import Goal, Origin, Step
from lean_bridge.goals.views import Fact, GoalView, Premise
from lean_bridge.problem import Problem
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Message, Reason, Verdict
from plpo_base import require

SECONDS = 10.0
"""The default limit on one tactic."""


class Goals:
    """A proof in the making. `LeanPool.goals` opens one, and so does `Goals.in_document`.

    Those of a pool take up a worker only during a call, so any number can be open, and any thread may call them.
    A goal is freed when Python drops it, and all are when this is closed, as by a `with` block. If the process that
    holds them is lost, they are built again from their tactics. A call raises `LeanFailure` if Lean itself fails.

    Args:
        visit: `visit(job, *arguments)` runs `job(site, *arguments)` beside the process that holds the goals.
        judge: Gives the verdict on a proof's tactics.
        settings: The limits that no step may exceed.

    Attributes:
        roots: The goals that it begins with. A problem has one, and a `sorry` after `<;>` may have several.
    """

    def __init__(self, visit: Callable[..., Any], judge: Callable[[str], Verdict], settings: LeanSettings):
        self._visit, self._judge, self._settings = visit, judge, settings
        self._keeper, self._names = Keeper(uuid.uuid4().hex, settings), itertools.count(1)
        self._free, self._handles, self._closed = deque[str](), weakref.WeakSet[Goal](), False
        self.roots: tuple[Goal, ...] = self._goals("0", visit(self._keeper.begin), None)

    @classmethod
    def in_document(cls, document: Document, start: Hole | Problem) -> "Goals":
        """Opens a goal in a file that the caller has open, for one thread.

        Args:
            document: The file. It must not be edited before the goal while this is open.
            start: One of its holes, or a problem that is a place in it.

        Returns:
            The goals. They have no root if Lean never comes to the hole.
        """
        site, seconds = InDocument(document, start), document.settings.proof_seconds

        def judge(tactics: str) -> Verdict:
            if isinstance(start, Hole):
                line = document.data[: start.start].rpartition(b"\n")[2].decode()
                text = f"({'by ' * start.is_term}{_indented(tactics, len(line) + 4)})"
                return document.fill(start, text, seconds)
            loaded = document.load_problem(start)
            return document.judge(theorem_of(start, tactics), seconds) if loaded.proved else loaded

        return cls(lambda job, *arguments: job(site, *arguments), judge, document.settings)

    @property
    def root(self) -> Goal:
        """The first of `roots`."""
        return self.roots[0]

    def run(
        self,
        goal: Goal,
        tactics: Iterable[str],
        *,
        heartbeats: int | None = None,
        seconds: float = SECONDS,
        explain: bool = True,
    ) -> list[Step]:
        """Tries each of the tactics on the goal, which stays as it is.

        Args:
            goal: One of `roots`, or one that a step has left.
            tactics: Each is one tactic or a sequence, with its later lines indented as if it began in the first column.
            heartbeats: The limit on each one's work, which does not depend on the machine. The pool's own limit and
                the file's are the default, and it cannot raise them.
            seconds: The limit on each one's time. Lean is killed if it has not stopped two seconds later.
            explain: Whether a failure comes with Lean's message. Printing that can take longer than the tactic did.

        Returns:
            A step for each tactic, in their order.
        """
        if isinstance(tactics, str):
            raise TypeError("`run` takes several tactics; `step` takes one")
        require(heartbeats is None or heartbeats > 0, f"heartbeats must be positive, not {heartbeats}")
        require(math.isfinite(seconds), f"seconds must be a number, not {seconds}")
        named = [(str(next(self._names)), tactic) for tactic in tactics]
        limits = int(heartbeats or self._settings.heartbeats), seconds
        requests = {
            name: stepping(name, f"by\n{tactic}", *limits, explain=explain)
            for name, tactic in named
            if len(tactic) <= policy.MAX_CODE
        }
        replies = dict(zip(requests, self._ask(goal, list(requests.values())), strict=True))
        too_long = {"reason": Reason.FLOOD}
        return [self._step(name, Origin(goal, tactic), replies.get(name, too_long)) for name, tactic in named]

    def step(
        self,
        goal: Goal,
        tactic: str,
        *,
        heartbeats: int | None = None,
        seconds: float = SECONDS,
        explain: bool = True,
    ) -> Step:
        """As `run`, for one tactic."""
        return self.run(goal, [tactic], heartbeats=heartbeats, seconds=seconds, explain=explain)[0]

    def view(self, goal: Goal) -> GoalView:
        """Prints a goal, which takes longer than most steps do.

        Args:
            goal: Any goal of this proof.

        Returns:
            Its text, its hypotheses and the constants in it.
        """
        return GoalView.read(self._value(goal, "view"))

    def premises(self, goal: Goal, count: int, *, statements: bool = False) -> list[Premise]:
        """Finds the theorems whose types are most like a goal. The first call in a process indexes its imports.

        Args:
            goal: Any goal of this proof.
            count: The most to give.
            statements: Whether to print each one's type too.

        Returns:
            Proved theorems of the imports, the header or the file so far, best first. The theorem that is being
            proved is never among them, and nor is a later one.
        """
        require(count >= 0, f"count must not be negative, as {count} is")
        found = self._value(goal, {"premises": {"count": count, "statements": statements}})
        return [
            Premise(Known.read(known), statement, *map(float, shares)) for known, (statement, shares) in found
        ]

    def facts(self, goal: Goal, count: int, *, also: Iterable[str] = ()) -> list[Fact]:
        """Retrieves theorems for a goal, and finds out how each of them and of its hypotheses fits it.

        Args:
            goal: Any goal of this proof.
            count: How many theorems to retrieve in each of two ways: as `premises` does, and by how rare their left
                sides are, among those that mention nothing else than the goal does.
            also: The full names of more theorems and definitions. One that is not visible or not proved is left out.

        Returns:
            The hypotheses that are proofs, the definitions that can be unfolded, and then the theorems, each once.
            The goal's own definitions are among them, and so are the rules of its inductive predicates.
        """
        require(count >= 0, f"count must not be negative, as {count} is")
        return list(map(Fact.read, self._value(goal, {"facts": {"count": count, "names": list(also)}})))

    def verify(self, tactics: str) -> Verdict:
        """Puts a whole proof through the five checks, which alone decide whether the theorem is proved.

        Args:
            tactics: For the root, as `assemble` writes them.

        Returns:
            The verdict on the declaration, elaborated afresh with that text.
        """
        return self._judge(tactics)

    def resolve(self, goal: Goal, namespace: str, names: Sequence[str]) -> list[Known]:
        """The visible theorems and definitions that the names would mean in that namespace."""
        return list(map(Known.read, self._value(goal, {"resolve": {"space": namespace, "names": names}})))

    def signature(self, goal: Goal) -> str:
        """The goal as the binders and the type of a theorem."""
        return str(self._value(goal, "signature"))

    def diagnose(self, goal: Goal, proof: str, seconds: float) -> Verdict:
        """All the errors of a whole proof of the goal, which begins with `by`. It is no substitute for `verify`."""
        (reply,) = self._ask(goal, [stepping("", proof, self._settings.heartbeats, seconds, recover=True)])
        return Verdict(reply["reason"] == Reason.PROVED, Reason(reply["reason"]), read_messages(reply))

    def dissect(self, goal: Goal, tactics: str, seconds: float) -> Json | None:
        """Lean's account of the steps of a proof, for `steps_of`. None if it does not parse, or reaches a limit."""
        request = {"dissect": {"proof": f"by\n{tactics}", "milliseconds": round(1000 * seconds)}}
        return self._ask(goal, [request])[0].get("value")

    def close(self) -> None:
        """Frees all the goals."""
        if not self._closed:
            self._closed = True
            with suppress(LeanFailure):  # A closed pool holds none.
                self._visit(self._keeper.finish)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        if kind is None or issubclass(kind, Exception):  # After Ctrl-C, nothing waits for a worker.
            self.close()

    def _ask(self, goal: Goal, requests: Sequence[Json | str]) -> list[Json]:
        if self._closed or goal not in self._handles:
            raise ValueError("These goals are closed" if self._closed else "That goal is of another proof")
        free = []
        with suppress(IndexError):
            while requests:
                free.append(self._free.pop())
        return list(self._visit(self._keeper.ask, goal, requests, free))

    def _value(self, goal: Goal, request: Json | str) -> Any:
        (reply,) = self._ask(goal, [request])
        if reply["reason"] != Reason.PROVED:
            cause = "; ".join(message.text for message in read_messages(reply)) or reply["reason"]
            raise Indescribable(f"Lean could not describe a goal: {cause}")
        return reply["value"]

    def _step(self, name: str, origin: Origin, reply: Json) -> Step:
        if reply["reason"] != Reason.PROVED:
            errors = tuple(_in_tactic(one) for one in read_messages(reply) if one.severity == "error")
            return Step(*origin, Reason(reply["reason"]), errors=errors)
        value = reply["value"]
        return Step(
            *origin,
            failure=None,
            goals=self._goals(name, value["goals"], origin),
            suggestions=tuple(value["suggestions"]),
            seconds=value["nanoseconds"] / 1e9,
            heartbeats=value["heartbeats"] / 1000,
            tied=tuple(value["tied"]),
        )

    def _goals(self, name: str, values: Sequence[Json], origin: Origin | None) -> tuple[Goal, ...]:
        goals = tuple(
            Goal(
                one["key"],
                tuple(one["names"]),
                one["size"],
                one["isProof"],
                one["isClosed"],
                f"{name}.{index}",
                origin,
            )
            for index, one in enumerate(values)
        )
        for goal in goals:
            self._handles.add(goal)
            weakref.finalize(goal, self._free.append, goal.handle)
        return goals


def theorem_of(problem: Problem, tactics: str) -> str:
    """The problem's theorem with these tactics as its proof."""
    return opening(problem) + _indented(tactics, 2)


def _indented(tactics: str, columns: int) -> str:
    return f"\n{tactics}".replace("\n", "\n" + " " * columns)


def _in_tactic(message: Message) -> Message:
    """Lean was given a line with `by` before the tactic."""
    return replace(message, line=max(1, message.line - 1), end_line=max(1, message.end_line - 1))
