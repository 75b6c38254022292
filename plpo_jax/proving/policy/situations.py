"""All that the policy knows at a goal. Nothing in it depends on the policy's weights, so it can be stored."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from lean_bridge.development.document import Known
from lean_bridge.errors import Indescribable
from lean_bridge.goals import Fact, Goal, Goals, GoalView, Premise
from lean_bridge.verdict import Reason
from plpo_jax.proving.prover.moves import MATHLIB, Move, Moves
from plpo_jax.proving.prover.precedents import Context, recent, words

RETRIEVED, MOST_CITED = 32, 40
"""The theorems that Lean retrieves in each of its two ways, and the most that are added from similar proofs."""
MOST_FACTS = 192
EXPOSE = "expose_names\n"

_NOT_RANKED = {"exact?", "aesop", *MATHLIB}
"""These keep their guesses: training may not have them, and the first is too slow to start in each of its files."""
_FAMILIES = {
    name: family
    for family, names in {
        "rw": "rw rewrite rwa erw",
        "simp": "simp simp_all simpa dsimp unfold",
        "apply": "apply exact refine solve_by_elim",
        "cases": "cases rcases obtain match subst injection",
        "intro": "intro intros rintro",
        "ext": "ext ext1 funext",
        "have": "have replace",
    }.items()
    for name in names.split()
}


class Candidate(NamedTuple):
    """A theorem, a definition or a hypothesis that a tactic could name."""

    fact: Fact
    similar: float = 0.0
    """Its weight as a similar theorem, or as what one cites."""
    cited: float = 0.0
    """The part of that which is from being cited."""
    recent: float = 0.0
    """How often and how lately the file has named it."""

    @property
    def kind(self) -> str:
        """`hypothesis`, `theorem` or `definition`."""
        known = self.fact.theorem
        return "hypothesis" if known is None else "theorem" if known.is_theorem else "definition"

    @property
    def word(self) -> str:
        """The last part of its name, by which a tactic's text is found to cite it."""
        return self.fact.shown.rpartition(".")[2]


class Borrowing(NamedTuple):
    """How much the similar theorems' proofs speak for a tactic."""

    anywhere: float = 0.0
    opening: float = 0.0
    following: float = 0.0
    """Right after the tactic that left this goal."""
    whole: float = 0.0
    """As the whole of a proof."""


@dataclass(frozen=True)
class Situation:
    """A goal, with what could be named and tried there."""

    name: str
    """Of the theorem."""
    view: GoalView
    depth: int
    previous: str
    """The tactic that left the goal."""
    has_grind: bool
    """The early files of `core` cannot use it, which says nothing of its worth."""
    candidates: tuple[Candidate, ...]
    moves: tuple[Move, ...]
    """Those of the search with no model."""
    borrowed: Mapping[str, Borrowing]
    """By tactic."""
    habits: Mapping[str, float]
    """The share of the similar proofs' steps that begin with each word."""

    def row(self) -> dict[str, Any]:
        """As JSON."""
        facts = ([one.fact.theorem and asdict(one.fact.theorem), *one.fact[1:]] for one in self.candidates)
        candidates = [[fact, *one[1:]] for fact, one in zip(facts, self.candidates, strict=True)]
        return vars(self) | {"view": asdict(self.view), "candidates": candidates}

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Situation":
        """The inverse of `row`."""
        facts = (
            (Fact(known and Known.from_dict(known), *rest), own) for (known, *rest), *own in row["candidates"]
        )
        read = {
            "view": GoalView.from_dict(row["view"]),
            "candidates": tuple(Candidate(fact, *weights) for fact, weights in facts),
            "moves": tuple(Move(*move) for move in row["moves"]),
            "borrowed": {tactic: Borrowing(*weights) for tactic, weights in row["borrowed"].items()},
        }
        return cls(**{**row, **read})


class Observer(Moves):
    """Gives the situations of one proof's goals, besides their moves."""

    def __init__(self, goals: Goals, root: Goal, context: Context, *, has_grind: bool = True) -> None:
        super().__init__(goals, root, context)
        self._recent, self._facts = recent(context, goals, root), list[Fact]()
        self._has_grind = has_grind
        known, habits = self._known, Counter[str]()
        self._wanted = list(dict.fromkeys([*dict(known.lemmas.most_common(MOST_CITED)), *self._recent]))
        for tactic, weight in known.steps.items():
            habits[first_word(tactic)] += weight
        self._habits = {word: weight / habits.total() for word, weight in habits.items() if weight}

    def observe(self, goal: Goal, view: GoalView, depth: int) -> tuple[Situation, list[Move]]:
        """Also gives the moves that the policy has no say in."""
        known, previous = self._known, goal.origin.tactic if goal.origin else ""
        try:
            self._facts = self._goals.facts(goal, RETRIEVED, also=[one.name for one in self._wanted])
        except Indescribable:
            self._facts = []
        moves = list(self._guessed(goal, view, depth))
        ranked = tuple(move for move in moves if _is_ranked(move))
        wholes = {proof.tactics: proof.weight for proof in reversed(known.proofs)}
        sources = {text: text for text, *_ in ranked if text in known.steps or text in wholes}
        sources |= {text: source for text, (source, _) in self._steps_for(view, depth).items()}
        borrowed = {
            text: Borrowing(
                known.steps[own], known.openings[own], known.pairs[previous, own], wholes.get(text, 0)
            )
            for text, own in sources.items()
        }
        candidates = tuple(self._candidates())[:MOST_FACTS]
        parts = self._name, view, depth, previous, self._has_grind, candidates, ranked, borrowed, self._habits
        return Situation(*parts), [move for move in moves if not _is_ranked(move)]

    def _premises(self, goal: Goal, count: int) -> list[Premise]:
        """They are among the facts that were just retrieved."""
        found = (
            Premise(one.theorem, "", one.of_goal, one.of_own)
            for one in self._facts
            if one.theorem and one.theorem.is_theorem
        )
        return sorted(found, key=lambda one: -one.of_goal * one.of_own)[:count]

    def _candidates(self) -> Iterator[Candidate]:
        weights = self._known.lemmas, self._known.cited, self._recent
        by_name = [{known.name: weight for known, weight in one.items()} for one in weights]
        for fact in self._facts:
            yield Candidate(
                fact, *(round(one.get(fact.theorem.name, 0), 3) for one in by_name if fact.theorem)
            )


def can_grind(goals: Goals) -> bool:
    """Training has to know. A search need not, since without its imports `grind` fails at once."""
    probe = "have : ∀ n : Nat, n < n + 1 := by grind"
    return goals.step(goals.root, probe, heartbeats=20_000, seconds=60, explain=False).failure != Reason.ERROR


def first_word(tactic: str) -> str:
    """Which tactic it is."""
    return next(iter(words(tactic.removeprefix(EXPOSE)[:40])), "")


def family_of(tactic: str) -> str:
    """The same for tactics that do one kind of thing."""
    head = first_word(tactic)
    return _FAMILIES.get(head, head)


def _is_ranked(move: Move) -> bool:
    return move.kind == "tactics" and move.tactics not in _NOT_RANKED
