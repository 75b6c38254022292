"""What the authors did, in the policy's terms: the situation at each of their goals, and the step that they took."""

import gzip
import json
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from lean_bridge.development.sources import Development, digest_of
from lean_bridge.errors import LeanFailure
from lean_bridge.goals import AuthorStep, Goal, replay
from lean_bridge.goals.authors import steps_of
from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from plpo_base import BadInput, require, written_whole
from plpo_jax import progress
from plpo_jax.proving.policy.situations import EXPOSE, Observer, Situation, can_grind, family_of, first_word
from plpo_jax.proving.prover.moves import Move, with_hints
from plpo_jax.proving.prover.precedents import words
from plpo_jax.proving.prover.problems import context_of
from plpo_jax.proving.prover.stepping import Budget, Stepper

log = logging.getLogger(__name__)
T = TypeVar("T")

VERSION = 2
"""Of a file of lessons. It is in the file's name, so one of another version is made again."""
MOST_STEPS = 8
"""Of one proof, so that the longest do not take most of the time."""
SECONDS = 5.0
"""A proof that takes longer gives no lesson."""
CLOSER_SECONDS = 0.25
"""The limit on automation that is tried on an author's goal. It is kept in heartbeats."""

_ARGUMENT = re.compile(r"(?:obtain.*?:=|have.*?:=|\S+)[\s\[(@]*(←?)\s*([^\s,\])]*)", re.DOTALL)


class Lesson(NamedTuple):
    """One step of an author's."""

    id: str
    """The problem's."""
    situation: Situation
    tactic: str
    cites: list[str]
    """The full names of its lemmas and definitions."""
    later: list[str]
    """Those of the steps that prove what it leaves."""
    closers: list[str]
    """Automation that Lean found to prove the goal, with none of those or with all."""

    def fact_targets(self) -> list[float]:
        """For each candidate, 1 if the step cites it and a half if a later one does."""
        named = set(words(self.tactic))

        def target(name: str) -> float:
            return 1.0 if name in self.cites else 0.5 * (name in self.later)

        return [
            target(one.fact.theorem.name) if one.fact.theorem else float(one.word in named)
            for one in self.situation.candidates
        ]

    def move_targets(self, moves: Sequence[Move]) -> list[float]:
        """For each move, from 0 to 1, how well it agrees with the step, or a little less with one of the closers."""
        theirs, closers = (
            self._agreement(self.tactic, self.cites),
            [self._agreement(one, []) for one in self.closers],
        )
        readings = (_Reading.of(move.tactics) for move in moves)
        return [max([theirs(one), *(0.8 * closer(one) for closer in closers)]) for one in readings]

    def _agreement(self, tactic: str, cites: Sequence[str]) -> Callable[["_Reading"], float]:
        facts = {one.word: one.fact for one in self.situation.candidates}
        theirs = _Reading.of(tactic)
        own = theirs.named & facts.keys() | {name.rpartition(".")[2] for name in cites}
        needed = {
            word for word in own if theirs.family == "grind" or word not in facts or not facts[word].is_simp
        }

        def agreement(ours: _Reading) -> float:
            if ours.text == theirs.text:
                return 1.0
            if (ours.family, ours.at) != (theirs.family, theirs.at):
                return 0.0
            cited = ours.named & facts.keys()
            share, extra = len(needed & cited) / len(needed) if needed else 1, len(cited - own)
            if ours.family == "grind":
                return 0.9 * share**2 / (1 + extra / 32)
            if ours.family == "simp":
                return 0.7 * share**3 / (1 + extra / 2) * (1 if ours.head == theirs.head else 0.5)
            takes_argument = ours.family in ("rw", "apply", "cases", "induction", "fun_induction", "have")
            return 0.8 * (not takes_argument or ours.argument == theirs.argument)

        return agreement


class _Reading(NamedTuple):
    """What is compared of two tactics."""

    text: str
    head: str
    family: str
    argument: str
    at: bool
    named: set[str]

    @classmethod
    def of(cls, tactics: str) -> "_Reading":
        line = tactics.removeprefix(EXPOSE)
        text, head, found = " ".join(line.split()), first_word(line), _ARGUMENT.match(line)
        arrow, argument = found.groups() if found else ("", "")
        family = (
            "constructor" if argument.startswith("⟨") and head in ("exact", "refine") else family_of(line)
        )
        at = " at " in line.partition("\n")[0]
        return cls(text, head, family, arrow + argument.rpartition(".")[2], at, set(words(line)[1:]))


def prepare(problems: Sequence[Problem], pool: LeanPool, folder: Path) -> list[Path]:
    """A file of lessons for each Lean file that the problems are places in. Those in the folder are used again."""
    homes: dict[str | None, list[Problem]] = {}
    for problem in problems:
        homes.setdefault(problem.home, []).append(problem)
    files = {folder / _name_for(own): own for own in homes.values()}
    waiting, development = [path for path in files if not path.exists()], Development(pool.settings)
    folder.mkdir(exist_ok=True)

    def write(path: Path) -> None:
        found = (lesson for problem in files[path] for lesson in of_problem(pool, development, problem))
        lines = (json.dumps([one.id, one.situation.row(), *one[2:]]) + "\n" for one in found)
        packed = gzip.compress("".join(lines).encode(), 3)
        with written_whole(path) as file:
            file.buffer.write(packed)

    with progress.bar("Reading the authors' steps", len(files), len(files) - len(waiting)) as advance:
        for _ in pool.map(write, waiting):
            advance()
    return list(files)


def read(path: Path) -> Iterator[Lesson]:
    """Those of one file."""
    return _read(path, lambda id, situation, *rest: Lesson(id, Situation.from_row(situation), *rest))


def theorems_of(path: Path) -> Iterator[tuple[str, bool]]:
    """For each lesson of a file, its problem's id, and whether `grind` can be used there."""
    return _read(path, lambda id, situation, *_: (id, situation["has_grind"]))


def _read(path: Path, make: Callable[..., T]) -> Iterator[T]:
    try:
        for line in gzip.decompress(path.read_bytes()).splitlines():
            yield make(*json.loads(line))
    except (OSError, EOFError, ValueError, TypeError, LookupError) as error:
        raise BadInput(f"{path} is damaged ({error}). Delete it, and it is made again") from None


def of_problem(pool: LeanPool, development: Development, problem: Problem) -> list[Lesson]:
    """The lessons of a place's own proof."""
    loaded = pool.check_problem(problem)
    require(
        loaded.proved, f"{problem.id} does not load: {'; '.join(error.text for error in loaded.errors[:1])}"
    )
    try:
        with pool.goals(problem) as goals:
            rows, found = steps_of(goals, problem, SECONDS), []
            context, depths, stepper = (
                context_of(development, problem),
                {0: 0},
                Stepper(goals, Budget(steps=1)),
            )
            observer = Observer(goals, goals.root, context, has_grind=can_grind(goals))
            for row, step in zip(rows, replay(goals, rows[:MOST_STEPS], seconds=SECONDS), strict=False):
                depth = depths[row.number]
                depths |= dict.fromkeys(row.children, depth + (not row.goal.introductions))
                if step and step.goal.is_closed and not row.goal.introductions:
                    situation, _ = observer.observe(step.goal, row.goal, depth)
                    cites, later = [*row.lemmas, *row.definitions], sorted(_cited_below(row, rows))
                    closers = list(_closers(stepper, step.goal, situation, {*cites, *later}))
                    found.append(Lesson(problem.id, situation, row.tactic, cites, later, closers))
            return found
    except (
        BadInput,
        LeanFailure,
    ) as error:  # As for a project's own command, whose proof need not follow `:= by`.
        pool.check_problem(problem)  # raises if it is Lean itself that fails
        log.warning("No lesson from %s: %s", problem.id, error)
        return []


def _closers(stepper: Stepper, goal: Goal, situation: Situation, cited: set[str]) -> Iterator[str]:
    """Most of `core` was written before `grind` was, so its steps alone would teach that `grind` is of no use."""
    facts = (one.fact for one in situation.candidates)
    hints = [fact.shown for fact in facts if fact.theorem and fact.theorem.name in cited]
    for head in ("simp_all", "grind")[: 1 + situation.has_grind]:
        if (hinted := stepper.hinted(goal, with_hints(head, hints), CLOSER_SECONDS)).closes:
            yield head if hints and stepper.step(goal, head, CLOSER_SECONDS).closes else hinted.tactic


def _name_for(problems: Sequence[Problem]) -> str:
    """It changes with the file's text, with which of its theorems are taken, and with the format."""
    assert problems[0].place
    module = problems[0].place.file.removesuffix(".lean").replace("/", ".")
    return f"{module}-{digest_of(str([(one.home, one.id) for one in problems]))}.v{VERSION}.jsonl.gz"


def _cited_below(row: AuthorStep, rows: Sequence[AuthorStep]) -> set[str]:
    below, cited = set(row.children), set[str]()
    for other in rows:
        if other.number in below:
            below.update(other.children)
            cited.update(other.lemmas, other.definitions)
    return cited
