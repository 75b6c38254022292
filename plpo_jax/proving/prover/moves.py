"""The tactics to try on a goal, each with a guess at its worth.

The guesses were set by hand on theorems of `core`. They decide only the order of the search.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from lean_bridge.development.document import Known
from lean_bridge.goals import Goal, Goals, GoalView, Step
from lean_bridge.goals.views import Premise, Variable
from plpo_jax.proving.prover.precedents import Context, fitted, precedents, words


class Move(NamedTuple):
    """Tactics to try on a goal, with what to expect of them."""

    tactics: str
    chance: float
    """That it is the first step of a proof that the search can find."""
    seconds: float
    """What it usually takes."""
    onward: float = 0.0
    """How promising the goals that it leaves are, as a share of this one's promise. With 0, it must leave none."""
    kind: str = "tactics"
    """`repair` for a proof to mend, and `whole` for one that only the whole declaration can judge."""

    @property
    def rate(self) -> float:
        """Chance for time. The root keeps the quickest moves of ever deeper goals from crowding out the strong ones."""
        return float(self.chance / (self.seconds + 0.005) ** 0.5)


class Agenda:
    """Moves that are yet to be tried on one goal. These keep their order, whatever comes of the earlier ones."""

    def __init__(self, moves: Iterable[Move]) -> None:
        best: dict[tuple[str, str], Move] = {}
        for move in sorted(moves, key=lambda move: -move.rate):
            best.setdefault((move.tactics, move.kind), move)
        self._left = list(reversed(best.values()))

    def best(self) -> Move | None:
        """The next to try."""
        return self._left[-1] if self._left else None

    def tried(self, step: Step | None) -> None:
        """Takes the best off. `step` is what came of it, if it was run as one."""
        self._left.pop()


MATHLIB = ("linarith", "ring", "norm_num", "positivity", "nlinarith", "tauto")
"""Where these are not imported they do not parse, at next to no cost."""

_NOT_TO_SPLIT = {"Char", "String", "BitVec", "Float", "True", "Unit", "PUnit", "HEq", "Nat.le", "Int.NonNeg"}
_NOT_TO_UNFOLD = {"Not", "Ne", "ite", "dite", "id", "GE.ge", "GT.gt", "outParam", "autoParam", "optParam"}


class Moves:
    """For the goals of one hole."""

    def __init__(self, goals: Goals, root: Goal, context: Context) -> None:
        self._goals, self._root, self._name = goals, root, context.name
        self._known = precedents(context, goals, root)
        self._visible = {known.name.rpartition(".")[2] for known in self._known.lemmas}

    def agendas(self, goal: Goal, depth: int) -> list[Agenda]:
        """The goal's moves, as the search takes them."""
        return [Agenda(self.of(goal, depth))]

    def of(self, goal: Goal, depth: int) -> Iterator[Move]:
        """`depth` counts the moves before it, apart from `intro`."""
        return self._guessed(goal, self._goals.view(goal), depth)

    def _guessed(self, goal: Goal, view: GoalView, depth: int) -> Iterator[Move]:
        if goal is self._root:
            yield from self._borrowed_proofs()
        if view.introductions:
            yield Move(f"intro {' '.join(view.introductions)}", 1, 0.001, 1)
            yield Move("exact?", 0.05, 0.5)
            yield from self._borrowed_steps(view, depth)
            return
        definitions, lemmas = self._definitions(view), self._lemmas(goal, depth)
        yield from _automation(view)
        yield from _unfolding([known.shown for known in definitions], bool(view.variables))
        yield from self._hinted(definitions, lemmas)
        yield from _splits(view, depth)
        yield from self._borrowed_steps(view, depth)

    def _borrowed_proofs(self) -> Iterator[Move]:
        for rank, (tactics, weight, recursive) in enumerate(self._known.proofs):
            if recursive:
                yield Move(tactics, 0.4 * weight, 0.05, kind="whole")
                continue
            yield Move(tactics, 0.5 * weight, 0.03, 0.5 * weight)
            if rank < 4 and "\n" in tactics:
                yield Move(tactics, 0.1 * weight, 0.8, kind="repair")

    def _borrowed_steps(self, view: GoalView, depth: int) -> Iterator[Move]:
        for tactic, (_, weight) in self._steps_for(view, depth).items():
            share = min(1, weight)
            yield Move(tactic, 0.2 * share, 0.1 if "grind" in tactic else 0.02, 0.1 + 0.4 * share)

    def _steps_for(self, view: GoalView, depth: int) -> dict[str, tuple[str, float]]:
        """The similar proofs' best tactics as they can be tried here, each with its author's text and its weight."""
        steps = self._known.steps + self._known.openings if depth == 0 else self._known.steps
        hypotheses, found = {one.name for one in view.hypotheses}, dict[str, tuple[str, float]]()
        for tactic, weight in steps.most_common(30):
            found.setdefault(tactic, (tactic, weight))
            found.setdefault(fitted(tactic, self._visible, hypotheses), (tactic, 0.8 * weight))
        return found

    def _definitions(self, goal: GoalView) -> list[Known]:
        """Those worth unfolding, best first: named in the theorem's name, cited nearby, or of this file."""

        def worth(known: Known) -> float:
            short = known.name.rpartition(".")[2]
            own = 0.6 if known.module is None else 0.3 * (not known.module.startswith(("Init.", "Std.")))
            return 0.5 * (short in self._name) + own + min(1, self._known.lemmas[known])

        usable = [known for known in goal.definitions if known.name not in _NOT_TO_UNFOLD and worth(known)]
        return sorted(usable, key=worth, reverse=True)[:6]

    def _lemmas(self, goal: Goal, depth: int) -> list[Known]:
        """What similar proofs cite, and the theorems that speak of little but what the goal speaks of."""
        worth = self._known.lemmas.copy()
        for known, _, of_goal, of_own in self._premises(goal, 24) if depth < 3 else ():
            worth[known] += of_own * of_goal**0.5  # type: ignore[assignment]
        return [known for known, _ in worth.most_common(24)]

    def _premises(self, goal: Goal, count: int) -> list[Premise]:
        return self._goals.premises(goal, count)

    def _hinted(self, definitions: Sequence[Known], lemmas: Sequence[Known]) -> Iterator[Move]:
        unfolded = [known.shown for known in definitions[:3]]
        names = [known.shown for known in lemmas]
        for count, chance in ((4, 0.2), (10, 0.2), (24, 0.12)):
            yield Move(with_hints("grind", names[:count]), chance, 0.1 + count / 100)
            yield Move(with_hints("grind", [*unfolded, *names[:count]]), chance / 2, 0.2 + count / 100)
        for count in (3, 8):
            yield Move(with_hints("simp_all", names[:count]), 0.06, 0.05, 0.12)
            yield Move(with_hints("simp", [*unfolded, *names[:count]]), 0.06, 0.05, 0.12)
        for rank, known in enumerate(lemmas[:12]):
            share = 1 / (1 + rank / 2)
            yield Move(f"simp [{known.shown}]", 0.08 * share, 0.02, 0.25 * share)
            if known.is_theorem:
                yield Move(f"rw [{known.shown}]", 0.04 * share, 0.008, 0.15 * share)
                yield Move(f"rw [← {known.shown}]", 0.01 * share, 0.008, 0.05 * share)
                yield Move(f"apply {known.shown}", 0.04 * share, 0.005, 0.25 * share)
                yield Move(f"simpa using {known.shown}", 0.02 * share, 0.03)


Guide = Callable[[Goals, Goal, Context], Moves]
"""Gives the moves for a first goal and those that come from it. `Moves` is the one with no model."""


def with_hints(tactic: str, hints: Sequence[str]) -> str:
    """The tactic with each of these lemmas once, in brackets."""
    return f"{tactic} [{', '.join(dict.fromkeys(hints))}]" if hints else tactic


def _automation(goal: GoalView) -> Iterator[Move]:
    yield Move("rfl", 0.15, 0.002)
    yield Move("assumption", 0.03, 0.001)
    yield Move("omega", 0.05, 0.003)
    yield Move("simp", 0.2, 0.01, 0.35)
    yield Move("simp_all", 0.3, 0.02, 0.35)
    yield Move("grind", 0.4, 0.1)
    yield Move("grind +locals", 0.12, 0.3)
    yield Move("contradiction", 0.02, 0.003)
    yield Move("decide", 0.01, 0.005)
    yield Move("solve_by_elim", 0.03, 0.05)
    yield Move("exact?", 0.1, 0.4)
    yield Move("aesop", 0.15, 0.2)
    for tactic in MATHLIB:
        yield Move(tactic, 0.03, 0.1)
    if goal.head == "Eq":
        yield Move("ac_rfl", 0.005, 0.01)
        yield Move("ext", 0.1, 0.02, 0.35)
        yield Move("congr", 0.02, 0.02, 0.08)
    else:
        yield Move("constructor", 0.1, 0.02, 0.4)
    yield Move("split", 0.15, 0.02, 0.6)


def _unfolding(names: Sequence[str], can_recurse: bool) -> Iterator[Move]:
    for count in {1, 2, len(names)} if names else ():
        yield Move(with_hints("simp", names[:count]), 0.2, 0.02, 0.4)
        yield Move(with_hints("simp_all", names[:count]), 0.2, 0.03, 0.3)
        yield Move(with_hints("grind", names[:count]), 0.25, 0.15)
    if len(names) > 1:
        yield Move(with_hints("simp only", names[:3]), 0.1, 0.02, 0.3)
    for rank, name in enumerate(names[:4]):
        share = 1 / (1 + rank)
        yield Move(f"unfold {name}", 0.1 * share, 0.02, 0.3 * share)
        yield Move(f"simp only [{name}] at *", 0.03 * share, 0.02, 0.15 * share)
        if can_recurse:
            yield Move(f"fun_induction {name}", 0.2 * share, 0.04, 0.6 * share)
            yield Move(f"fun_cases {name}", 0.05 * share, 0.03, 0.2 * share)


def _splits(goal: GoalView, depth: int) -> Iterator[Move]:
    """Induction is worth most at the start, and on data with more structure than a number has."""
    for rank, one in enumerate(to_split(goal)[:6]):
        share = (1 if one.in_target or one.is_proof else 0.3) / (1 + rank / 2)
        before = "expose_names\n" * one.hidden
        yield Move(f"{before}cases {one.name}", 0.1 * share, 0.03, 0.35 * share)
        if one.recursive and depth < 3:
            share /= 1 + 2 * depth
            yield Move(f"{before}induction {one.name}", 0.2 * share, 0.04, 0.6 * share)
            for others, part in zip(to_generalise(goal, one), (share, share / 2), strict=False):
                yield Move(
                    f"{before}induction {one.name} generalizing {others}", 0.15 * part, 0.04, 0.5 * part
                )


def to_split(goal: GoalView) -> list[Variable]:
    """The goal's variables that are worth taking apart, best first."""
    return sorted(
        (one for one in goal.variables if one.type not in _NOT_TO_SPLIT),
        key=lambda one: (not (one.in_target or one.is_proof), one.type in ("Nat", "Int"), not one.recursive),
    )


def to_generalise(goal: GoalView, on: Variable) -> list[str]:
    """Lists of names that an induction on that variable could generalise: the data, and then the functions too.

    Lean refuses one that the variable depends on, and one that depends on it.
    """
    mentions = {one.name: set(words(one.type)) for one in goal.hypotheses}
    about = (mentions[one.name] for one in goal.hypotheses if one.is_proof and on.name in mentions[one.name])
    free = set(words(goal.target)).union(*about) - mentions.get(on.name, set()) - {on.name}
    others = [
        one
        for one in goal.hypotheses
        if one.name in free and not one.is_proof and mentions[one.name].isdisjoint((on.name, "Type", "Sort"))
    ]
    data = [one for one in others if "→" not in one.type]
    return list(dict.fromkeys(" ".join(one.name for one in some) for some in (data, others) if some))
