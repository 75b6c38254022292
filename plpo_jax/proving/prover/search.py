"""Best-first search over goals. A move that leaves several needs a proof of each, and they are taken in turn."""

import heapq
import itertools
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from lean_bridge import lexing
from lean_bridge.errors import Indescribable
from lean_bridge.goals import Goal, Step
from lean_bridge.problem import Problem
from lean_bridge.repair import repair
from lean_bridge.response import fenced
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Verdict
from plpo_jax.proving.prover.moves import Agenda, Move, Moves
from plpo_jax.proving.prover.stepping import Identity, Stepper, advances, identity

MOST_DEPTH = 8
REPAIRS = ("simp_all", "omega", "grind")
TIDYING_SECONDS = 1.5
POOLING = 1.6
"""Promises are flatter than probabilities, so two are added at this power."""

_HEAD = "theorem hole : True := "
_SEARCH = re.compile(r"\b(?:exact|apply|try|rw|simp|simp_all|simpa|grind|aesop)\?.*")
_HINTS = re.compile(r"\b(?:grind|simp|simp_all|simp only) \[([^\[\]\n]*)\]")


@dataclass(eq=False)
class _Node:
    goal: Goal
    promise: float
    depth: int
    parent: "_Split | None"
    solved: bool = False
    splits: list["_Split"] = field(default_factory=list)

    def path(self) -> Iterator["_Node"]:
        yield self
        if self.parent:
            yield from self.parent.node.path()

    @property
    def purpose(self) -> "_Node":
        """The highest goal that a proof of this one alone would prove."""
        return next(one for one in self.path() if not one.parent or len(one.parent.step.goals) > 1)


@dataclass(eq=False)
class _Split:
    node: _Node
    step: Step
    promise: float
    proofs: list[str] = field(default_factory=list)
    opened: list[_Node] = field(default_factory=list)

    def scale(self, factor: float) -> Iterator[_Node]:
        """Multiplies its promise and that of all below it, and gives each of those goals."""
        self.promise = min(1, self.promise * factor)
        for node in self.opened:
            node.promise = min(1, node.promise * factor)
            yield node
            for split in node.splits:
                yield from split.scale(factor)


class Search:
    """`run` may be called again, and goes on from where it stopped."""

    def __init__(
        self, stepper: Stepper, goal: Goal, moves: Moves, accepts: Callable[[str, bool], bool]
    ) -> None:
        """`accepts(proof, checked)` has the last word. A proof is checked if its steps have closed the goal."""
        self._stepper, self._moves, self._accepts = stepper, moves, accepts
        self._root = _Node(goal, 1, 0, None)
        self._queue: list[tuple[float, int, _Node, Agenda | None]] = []
        self._order, self._seen = itertools.count(), dict[tuple[_Node, tuple[Identity, ...]], _Split]()
        self._proofs: dict[Identity, str] = {}
        self._open(self._root)

    def add(self, moves: Iterable[Move]) -> None:
        """More moves for the first goal."""
        self._push(self._root, Agenda(moves))

    def run(self, share: float = 1.0) -> str | None:
        """Tactics that prove the goal, beginning in the first column. It stops at that share of the budget."""
        while self._queue and self._stepper.spent < share:
            *_, node, agenda = heapq.heappop(self._queue)
            if any(one.solved for one in node.path()):
                continue
            if agenda is None:
                with suppress(Indescribable):
                    for agenda in self._moves.agendas(node.goal, node.depth):
                        self._push(node, agenda)
            elif whole := self._advance(node, agenda):
                return whole
        return None

    def tidied(self, proof: str) -> str:
        """Without the hints that it does not need, as far as a little of what is left of the budget can tell."""
        best, number = proof, 0
        self._stepper.shorten(1 / 3, TIDYING_SECONDS)
        while number < len(lists := list(_HINTS.finditer(best))):
            found, hints = lists[number], lists[number][1].split(", ")
            before, after = best[: found.start(1) - len(" [")], best[found.end() :]
            for hint in reversed(hints.copy()):
                fewer = [other for other in hints if other != hint]
                shorter = before + (f" [{', '.join(fewer)}]" if fewer else "") + after
                if self._closes(self._root.goal, shorter):
                    best, hints = shorter, fewer
            number += bool(hints)
        return best if best == proof or self._accepts(best, True) else proof

    def _closes(self, goal: Goal, tactics: str) -> bool:
        return self._stepper.spent < 1 and self._stepper.step(goal, tactics, TIDYING_SECONDS).closes

    def _open(self, node: _Node) -> None:
        """Listing a goal's moves takes Lean some time, so it waits its turn like one of them."""
        if node.parent:
            node.parent.opened.append(node)
        if proof := self._proofs.get(identity(node.goal)):
            self._push(node, Agenda([Move(proof, 10, 0.3)]))
        heapq.heappush(self._queue, (-node.promise * 2, next(self._order), node, None))

    def _push(self, node: _Node, agenda: Agenda) -> None:
        if move := agenda.best():
            heapq.heappush(self._queue, (-node.promise * move.rate, next(self._order), node, agenda))

    def _advance(self, node: _Node, agenda: Agenda) -> str | None:
        """Tries the agenda's best move. Gives the first goal's proof, if that is then complete and accepted."""
        move, step = agenda.best(), None
        assert move
        usual = (0.2 + 5 * move.seconds) * max(0.3, node.promise**0.5)
        if move.kind == "tactics":
            step = self._stepper.hinted(node.goal, move.tactics, usual)
        agenda.tried(step)
        self._push(node, agenda)
        if move.kind == "whole":
            return move.tactics if self._accepts(move.tactics, False) else None
        proof = self._follow(node, move, step) if step else self._repair(node.goal, move.tactics, usual / 2)
        return proof and self._solve(node, proof)

    def _follow(self, node: _Node, move: Move, step: Step) -> str | None:
        """A proof of the node's goal, if the step gives one at once."""
        if not step.ran:
            return None
        if step.suggestions:
            found = _SEARCH.sub(lambda _: step.suggestions[0], step.tactic, count=1)
            return found if step.closes and self._closes(node.goal, found) else None
        if step.closes:
            return step.tactic
        if move.onward and node.depth < MOST_DEPTH and advances(step):
            split = _Split(node, step, node.promise * move.onward / len(step.goals) ** 0.25)
            first = self._seen.setdefault((node.purpose, tuple(map(identity, step.goals))), split)
            if first is split:
                node.splits.append(split)
                self._open(_Node(step.goals[0], split.promise, node.depth + (move.onward < 1), split))
            else:
                self._favour(first, split)
        return None

    def _favour(self, split: _Split, again: _Split) -> None:
        """Another move has left the same goals, as `unfold f` and `simp only [f]` do. They get its promise too."""
        pooled = (split.promise**POOLING + again.promise**POOLING) ** (1 / POOLING)
        together = min(pooled, 0.9 * max(split.node.promise, again.node.promise))
        if (factor := together / split.promise) > 1.05:
            below = set(split.scale(factor))
            self._queue = [
                (key * factor if node in below else key, order, node, agenda)
                for key, order, node, agenda in self._queue
            ]
            heapq.heapify(self._queue)

    def _solve(self, node: _Node, proof: str) -> str | None:
        """Passes a goal's proof upwards. Gives the first goal's, if that is then complete and accepted."""
        split = node.parent
        if split is None:
            if self._accepts(proof, True):
                return proof
            self._proofs.clear()  # One of them may be what the declaration refuses.
            return None
        node.solved, self._proofs[identity(node.goal)] = True, proof
        split.proofs.append(proof)
        if len(split.proofs) == len(split.step.goals):
            return self._solve(split.node, _joined(split.step, split.proofs))
        following = _Node(split.step.goals[len(split.proofs)], min(1, node.promise * 1.3), node.depth, split)
        self._push(following, Agenda([Move(proof, 1, 0.05)]))
        self._open(following)
        return None

    def _repair(self, goal: Goal, tactics: str, usual: float) -> str | None:
        def judge(code: str, seconds: float) -> Verdict:
            proof = lexing.blank(_HEAD) + code.removeprefix(_HEAD)
            return self._stepper.goals.diagnose(goal, proof, seconds)

        if (seconds := self._stepper.seconds_for(usual)) <= 0:
            return None
        limits = replace(LeanSettings(), proof_seconds=seconds, step_seconds=seconds)
        problem, response = Problem("hole", "", f"{_HEAD}by"), fenced(_HEAD + _by(tactics))
        mended = repair(problem, response, judge=judge, tactics=REPAIRS, settings=limits, seed=0)
        return (
            textwrap.dedent(mended.proof.removeprefix(problem.statement)).strip() if mended.repaired else None
        )


def _by(tactics: str) -> str:
    return "by\n" + textwrap.indent(tactics, "  ")


def _joined(step: Step, proofs: Sequence[str]) -> str:
    is_short = re.fullmatch(r"[^\n;]*", step.tactic + proofs[0]) and " by " not in step.tactic
    if len(proofs) > 1 and len(set(proofs)) == 1 and is_short:
        return f"{step.tactic} <;> {proofs[0]}"
    return step.joined(proofs)
