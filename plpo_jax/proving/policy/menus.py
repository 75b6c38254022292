"""The tactics that the policy chooses among: the search's own, and patterns filled with the best facts.

Each has a guess at its worth, which the policy corrects. It can so name any lemma that is visible at the goal.
"""

import itertools
from collections.abc import Iterator, Sequence

from plpo_jax.proving.policy.situations import EXPOSE, Candidate, Situation
from plpo_jax.proving.prover.moves import Move, to_generalise, to_split, with_hints
from plpo_jax.proving.prover.precedents import words

MOST_MOVES = 320
ONE_AT_A_TIME = 24
"""How many of the best facts get tactics of their own."""

Ranked = Sequence[tuple[float, Candidate]]
"""Each with the chance that a proof cites it, best first."""


def menu(situation: Situation, chances: Sequence[float]) -> list[Move]:
    """`chances` has one for each of the situation's candidates. Of a tactic's guesses, the highest counts."""
    ranked = sorted(zip(chances, situation.candidates, strict=True), key=lambda pair: -pair[0])
    hints = _Hints(ranked)
    filled = itertools.chain(
        _automation(hints),
        _splits(situation, hints),
        *(_uses(chance, one) for chance, one in ranked[:ONE_AT_A_TIME]),
        _on_hypotheses(situation, ranked, hints),
        _by_shape(situation),
    )
    view = situation.view
    hidden = {one.fact.shown for one in situation.candidates if one.kind == "hypothesis"}
    hidden = (hidden | {one.name for one in view.variables}) - {one.name for one in view.hypotheses}
    exposed = (
        move._replace(tactics=EXPOSE + move.tactics)
        if hidden and hidden.intersection(words(move.tactics))
        else move
        for move in filled
    )
    best: dict[str, Move] = {}
    for move in sorted([*situation.moves, *exposed], key=lambda move: -move.chance):
        if situation.has_grind or "grind" not in move.tactics:
            best.setdefault(move.tactics, move)
    return list(best.values())[:MOST_MOVES]


class _Hints:
    """The names worth giving to each kind of automation, best first."""

    def __init__(self, ranked: Ranked) -> None:
        facts = [one for _, one in ranked[:48]]
        self.for_grind = [one.fact.shown for one in facts if one.kind != "hypothesis"]
        self.for_simp = [one.fact.shown for one in facts if not one.fact.is_simp]
        self.for_simp_all = [name for name in self.for_grind if name in self.for_simp]
        self.matching = [one.fact.shown for one in facts if one.fact.rewrites or one.fact.of_left == 1]
        self.theorems = [one.fact.shown for one in facts if one.kind == "theorem"]
        self.definitions = [one.fact for one in facts if one.kind == "definition" and one.fact.of_own]


def _automation(hints: _Hints) -> Iterator[Move]:
    for count in (1, 2, 3, 5, 8, 14):
        yield Move(with_hints("simp", hints.for_simp[:count]), 0.12, 0.02 + count / 400, 0.3)
        yield Move(with_hints("simp_all", hints.for_simp_all[:count]), 0.1, 0.04 + count / 400, 0.2)
    for count in (1, 3, 6, 12, 24):
        yield Move(with_hints("grind", hints.for_grind[:count]), 0.2, 0.1 + count / 100)
    for count in (2, 4, 8):
        yield Move(with_hints("simp only", hints.matching[:count]), 0.05, 0.015, 0.25)
        yield Move(with_hints("simp", ["*", *hints.for_simp_all[:count]]), 0.03, 0.03, 0.1)
        yield Move(with_hints("solve_by_elim", hints.theorems[:count]), 0.03, 0.08)
    yield Move(with_hints("simp (disch := omega)", hints.for_simp[:4]), 0.02, 0.04, 0.1)
    for pair in itertools.combinations(hints.for_simp[:5], 2):
        yield Move(with_hints("simp", pair), 0.03, 0.02, 0.15)


def _uses(chance: float, candidate: Candidate) -> Iterator[Move]:
    """Only those that Lean has found to match."""
    fact, name = candidate.fact, candidate.fact.shown

    def move(tactics: str, worth: float, seconds: float, onward: float = 0.5) -> Move:
        return Move(tactics, worth * chance**0.7, seconds, onward * chance**0.4)

    if candidate.kind == "definition":
        if fact.rewrites:
            yield move(f"rw [{name}]", 0.2, 0.01)
            yield move(f"unfold {name}", 0.2, 0.01)
    elif fact.rewrites:
        yield move(f"rw [{name}]", 0.5, 0.005)
    if fact.of_left == 1 or fact.rewrites:
        yield move(f"simp only [{name}]", 0.15, 0.008)
        if not fact.is_simp:
            yield move(f"simp [{name}]", 0.3, 0.02)
    if fact.rewrites_back:
        yield move(f"rw [← {name}]", 0.2, 0.005)
        yield move(f"simp [← {name}]", 0.08, 0.03)
    if fact.rewrites_at:
        yield move(f"rw [{name}] at {fact.rewrites_at}", 0.15, 0.005)
    if fact.applies:
        yield move(f"apply {name}", 0.6, 0.004, 0.8)
        if fact.assumptions:
            yield move(f"apply {name} <;> try assumption", 0.3, 0.005, 0.8)
            yield move(f"apply {name} <;> solve_by_elim", 0.1, 0.03, 0)
    if fact.follows_from:
        yield move(f"have := {name}{' _' * fact.blanks} {fact.follows_from}", 0.15, 0.005)
    if candidate.kind != "definition":
        yield move(f"simpa using {name}", 0.05, 0.03, 0)
    if candidate.kind == "theorem" and not fact.applies:
        yield move(f"apply {name} <;> try assumption", 0.05, 0.006)


def _splits(situation: Situation, hints: _Hints) -> Iterator[Move]:
    """A split and its automation at once, which the search would reach only after opening each case."""
    view, variables = situation.view, to_split(situation.view)[:3]
    splits = [("split", 0.5)] if "if " in view.target or "match " in view.target else []
    for rank, one in enumerate(variables):
        splits.append((f"cases {one.name}", 0.6 / (1 + rank)))
        if one.recursive and situation.depth < 2:
            others = next((f" generalizing {names}" for names in to_generalise(view, one)), "")
            splits.append((f"induction {one.name}{others}", 1 / (1 + rank)))
    for one, other in itertools.combinations(variables, 2):
        splits.append((f"cases {one.name} <;> cases {other.name}", 0.2))
    recursive = [one.shown for one in hints.definitions if one.is_recursive]
    splits += [(f"fun_induction {name}", 0.6 / (1 + rank)) for rank, name in enumerate(recursive[:2])]
    splits += [
        (f"unfold {one.shown} <;> (repeat' split)", 0.4) for one in hints.definitions[:1] if one.rewrites
    ]
    if view.head in ("Eq", "Iff"):
        splits.append(("ext" if view.head == "Eq" else "constructor <;> intro", 0.4))
    for split, share in splits:
        yield Move(
            f"{split} <;> {with_hints('simp_all', hints.for_simp_all[:3])}", 0.08 * share, 0.08, 0.4 * share
        )
        yield Move(f"{split} <;> {with_hints('grind', hints.for_grind[:6])}", 0.08 * share, 0.2)


def _on_hypotheses(situation: Situation, ranked: Ranked, hints: _Hints) -> Iterator[Move]:
    if len(situation.view.hypotheses) > 1 and hints.for_simp_all:
        yield Move(f"{with_hints('simp only', hints.for_simp_all[:2])} at *", 0.03, 0.02, 0.15)
    for chance, one in [pair for pair in ranked if pair[1].kind == "hypothesis"][:4]:
        name, share = one.fact.shown, chance**0.5
        yield Move(f"simp at {name}", 0.1 * share, 0.01, 0.4 * share)
        yield Move(
            f"{with_hints('simp', hints.for_simp_all[:2])} at {name}", 0.08 * share, 0.015, 0.3 * share
        )
        yield Move(f"{with_hints('simpa', hints.for_simp_all[:2])} using {name}", 0.08 * share, 0.03)
        yield Move(f"split at {name}", 0.05 * share, 0.01, 0.6 * share)
        yield Move(f"cases {name}", 0.1 * share, 0.01, 0.5 * share)
        for definition in hints.definitions[:2]:
            yield Move(f"unfold {definition.shown} at {name}", 0.04 * share, 0.008, 0.3 * share)


def _by_shape(situation: Situation) -> Iterator[Move]:
    view = situation.view
    for tactic in (
        "subst_vars",
        "dsimp only",
        "repeat' split",
        "norm_cast",
        "simp +contextual",
        "simp +arith",
    ):
        yield Move(tactic, 0.02, 0.015, 0.2)
    for tactic in ("trivial", "infer_instance", "simp_all <;> omega", "(repeat' split) <;> simp_all"):
        yield Move(tactic, 0.02, 0.03)
    if view.head == "Or":
        yield from (Move(side, 0.1, 0.002, 0.4) for side in ("left", "right"))
    elif view.head == "Eq":
        yield from (Move(tactic, 0.03, 0.01, 0.25) for tactic in ("funext x", "ext1", "congr 1", "symm"))
    elif view.head == "Exists":
        yield Move("exact ⟨_, by assumption⟩", 0.05, 0.005)
        yield Move("repeat' first | assumption | rfl | constructor", 0.05, 0.02)
        for one in [one for one in view.hypotheses if not one.is_proof and "✝" not in one.name][-6:]:
            yield Move(f"refine ⟨{one.name}, ?_⟩", 0.05, 0.003, 0.3)
    else:
        yield Move("intro h", 0.3 if view.head in ("Not", "Ne") else 0.05, 0.002, 0.7)
        yield Move("false_or_by_contra", 0.02, 0.005, 0.1)
