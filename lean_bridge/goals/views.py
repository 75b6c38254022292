"""What a policy sees of a goal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from lean_bridge.development.document import Known


@dataclass(frozen=True)
class Hypothesis:
    """A variable or an assumption of a goal."""

    name: str
    """As Lean shows it. One with `✝` is hidden, and a tactic cannot name it."""
    type: str
    """As Lean prints it."""
    value: str | None
    """That of a `let`."""
    is_proof: bool
    """Whether its type is a proposition."""


@dataclass(frozen=True)
class Variable:
    """A hypothesis of an inductive type, which `cases` can take apart."""

    name: str
    """The name that it has after `expose_names`."""
    type: str
    """The full name of the inductive type."""
    recursive: bool
    """Whether `induction` would give a hypothesis."""
    constructors: int
    """How many the type has."""
    is_proof: bool
    """Whether its type is a proposition."""
    in_target: bool
    """Whether the target mentions it."""
    hidden: bool
    """Whether it has that name only after `expose_names`."""


@dataclass(frozen=True)
class GoalView:
    """A goal in print. Of goals that stay together, `text` shows all, and the rest describes the first."""

    text: str
    """The hypotheses, and the target after `⊢`. It has no case's name."""
    hypotheses: tuple[Hypothesis, ...]
    """In their order."""
    target: str
    """What is to be proved."""
    constants: tuple[str, ...]
    """The full names of those in the target and then in the hypotheses, each once, with implicit ones."""
    head: str
    """The constant that the target applies, such as `Eq`, if there is one."""
    introductions: tuple[str, ...]
    """Fresh names for what `intro` would bring in."""
    variables: tuple[Variable, ...]
    """The hypotheses that `cases` can take apart."""
    definitions: tuple[Known, ...]
    """The constants that a person would unfold by name."""

    @classmethod
    def read(cls, value: Mapping[str, Any]) -> "GoalView":
        """From its JSON in a reply."""
        keys = ("name", "type", "recursive", "constructors", "isProof", "inTarget", "hidden")
        printed = [(_hypotheses(one["hypotheses"]), one["target"]) for one in value["printed"]]
        return cls(
            text="\n\n".join(_text(*one) for one in printed),
            hypotheses=printed[0][0],
            target=printed[0][1],
            constants=tuple(value["constants"]),
            head=value["head"],
            introductions=tuple(value["introductions"]),
            variables=tuple(Variable(*(one[key] for key in keys)) for one in value["variables"]),
            definitions=tuple(map(Known.read, value["definitions"])),
        )

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "GoalView":
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
        return cls(
            text=values["text"],
            hypotheses=tuple(Hypothesis(**one) for one in values["hypotheses"]),
            target=values["target"],
            constants=tuple(values["constants"]),
            head=values["head"],
            introductions=tuple(values["introductions"]),
            variables=tuple(Variable(**one) for one in values["variables"]),
            definitions=tuple(map(Known.from_dict, values["definitions"])),
        )


class Premise(NamedTuple):
    """A theorem that is like a goal, and that a proof of it may cite."""

    theorem: Known
    """Its full `name`, and as `shown` the shortest one that means it there."""
    statement: str
    """Its type in print, if that was asked for."""
    of_goal: float
    """The share of the goal's features, by weight, that the theorem has too."""
    of_own: float
    """The share of its own that the goal has."""


class Fact(NamedTuple):
    """A theorem, a definition or a hypothesis, and how a tactic could use it on a goal.

    A definition stands for the equation that unfolds it, and a rule of an inductive predicate is a theorem.
    A hypothesis has the name that it has after `expose_names`. Matching unfolds only what is reducible.
    """

    theorem: Known | None
    """None for a hypothesis."""
    shown: str
    """The name to write in a tactic."""
    of_goal: float
    """The share of the goal's features, by weight, that it has too."""
    of_own: float
    """The share of its own that the goal has."""
    of_left: float
    """The share of those of its left side, or else of its conclusion, that the target has."""
    rarity: float
    """The weight of that side's features. The rarer they are, the more it is."""
    assumptions: int
    """How many proofs it asks for."""
    is_equation: bool
    """Whether it concludes with `=` or `↔`."""
    is_simp: bool
    """Whether `simp` uses it unasked."""
    applies: bool
    """Whether its conclusion matches the target."""
    rewrites: bool
    """Whether its left side occurs in the target."""
    rewrites_back: bool
    """Whether its right side does."""
    rewrites_at: str | None
    """The last hypothesis in which its left side occurs."""
    follows_from: str | None
    """The last hypothesis that fits its first assumption."""
    blanks: int
    """How many explicit arguments come before that assumption."""
    is_recursive: bool
    """Whether it is a definition by recursion."""

    @classmethod
    def read(cls, value: Sequence[Any]) -> "Fact":
        """From its JSON in a reply, where the shares are percentages."""
        known, shown, of_goal, of_own, of_left, *rest = value
        return cls(known and Known.read(known), shown, of_goal / 100, of_own / 100, of_left / 100, *rest)


def _hypotheses(values: Sequence[Mapping[str, Any]]) -> tuple[Hypothesis, ...]:
    return tuple(Hypothesis(one["name"], one["type"], one["value"], one["isProof"]) for one in values)


def _text(hypotheses: Sequence[Hypothesis], target: str) -> str:
    lines = [
        f"{' '.join(one.name for one in alike)} : {kind}{f' := {value}' if value else ''}"
        for (kind, value), alike in groupby(hypotheses, key=lambda one: (one.type, one.value))
    ]
    return "\n".join(line.replace("\n", "\n  ") for line in (*lines, f"⊢ {target}"))
