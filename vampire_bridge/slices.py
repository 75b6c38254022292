"""One portfolio: slices of premises, lemmas and strategy, and after them the prover's own schedule."""

import itertools
import re
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from vampire_bridge import portfolio
from vampire_bridge.errors import BadInput, ProverFailure, Unsupported
from vampire_bridge.portfolio import Answer
from vampire_bridge.problems import Theory
from vampire_bridge.provers.dialect import SCHEDULE, Status
from vampire_bridge.provers.prover import CITATION, Run
from vampire_bridge.rules import Policy, Rules, episode_rng, uniform
from vampire_bridge.settings import Portfolio
from vampire_bridge.statements import TYPED

RESERVE = 0.1
"""The share of the time that is always left for the prover's own schedule on the whole problem."""
LEAST_SECONDS = 0.02
"""A slice that would get less is not started."""


@dataclass(frozen=True)
class Slice:
    """One run of the prover. By default it is the prover's own schedule on the whole problem."""

    seconds: float
    """The most CPU time that it may take."""
    strategy: str = SCHEDULE
    """`schedule`, or one of the prover's single strategies."""
    ranker: str | None = None
    """Which ranker chooses the premises. None keeps them all."""
    premises: int = 0
    """How many it chooses."""
    draw: int = 0
    """0 takes the top of the ranking, and each other number a different sample from it."""
    member: int | None = None
    """If given, that member's lemmas are added, and the search is the one that takes them first."""

    def __str__(self) -> str:
        chosen = f"{'a sample of' if self.draw else 'the best'} {self.premises} premises by {self.ranker}"
        search = "the prover's schedule" if self.strategy == SCHEDULE else f"the strategy {self.strategy}"
        search = search if self.member is None else f"the lemmas of member {self.member}"
        return f"{search} on {chosen if self.ranker else 'the whole problem'}"


Choose = Callable[[Slice], Sequence[int]]
"""The premises of a slice that has a ranker, as places among one theory's axioms."""
Attempt = Callable[[Theory, str, float], Run]


class Slicer:
    """Runs slices, one after another, on one core for each problem. It may be called from any thread.

    Args:
        rules: The provers, and the caps on lemmas.
        policy: Picks the lemmas of a slice that has a `member`.
        lemmas: The steps and the seed of those slices.
        attempt: Stands in for `rules.pool.attempt`, as a record of earlier runs does.
    """

    def __init__(
        self,
        rules: Rules,
        policy: Policy = uniform,
        lemmas: Portfolio = Portfolio(),  # noqa: B008
        attempt: Attempt | None = None,
    ):
        self._rules, self._policy, self._lemmas = rules, policy, lemmas
        self._attempt = attempt or rules.pool.attempt

    def prove(
        self, theory: Theory, slices: Iterable[Slice], seconds: float, choose: Choose | None = None
    ) -> Answer:
        """Tries the slices in order, and then gives the prover's own schedule the whole problem.

        Args:
            theory: What to prove. A typed or higher-order one goes straight to the schedule.
            slices: They are cut short where they would leave the schedule less than a tenth of the time.
            seconds: CPU time for all of it, choosing included.
            choose: Gives the premises of a slice that has a ranker.

        Returns:
            The first answer, or else how the schedule ended. Its proof cites each formula by its own name and file.
        """
        began, note, proving, longest = time.thread_time(), "", 0.0, dict[object, float]()

        def spent() -> float:
            return proving + time.thread_time() - began

        def allowed(one: Slice) -> float:
            limit = min(one.seconds, seconds * (1 - RESERVE) - spent())
            return limit if limit >= min(one.seconds, LEAST_SECONDS) else 0

        for one in itertools.takewhile(allowed, () if theory.typed else slices):
            part = _part(theory, one, choose)
            limit = allowed(one)  # choosing has taken some of the time
            if limit > longest.get(search := (part.digest, one.strategy, one.member), 0):
                longest[search] = limit
                answer = self._survived(theory, part, replace(one, seconds=limit))
                proving, note = proving + answer.seconds, answer.note or note
                if answer.found_by:
                    return replace(answer, seconds=spent())
        if (left := seconds - spent()) <= 0:
            return Answer(Status.TIMEOUT, problem=theory.name, note=note, seconds=spent())
        answer = self._unguided(theory, left) if theory.typed else self._run(theory, theory, Slice(left))
        return replace(answer, note=answer.note or note, seconds=spent() + answer.seconds)

    def run(self, theory: Theory, one: Slice, choose: Choose | None = None) -> Answer:
        """The answer of `one` slice alone, with its premises from `choose`, about the whole `theory`."""
        return self._run(theory, _part(theory, one, choose), one)

    def _survived(self, theory: Theory, part: Theory, one: Slice) -> Answer:
        """A crash in one slice must not cost the problem its other slices. The pool has tried it twice."""
        try:
            return self._run(theory, part, one)
        except ProverFailure as failure:
            if (
                stop := self._rules.pool.prover.stop
            ) and stop.is_set():  # an interrupt must not become a timeout
                raise
            return Answer("Error", note=f"{one} failed: {failure}", seconds=2 * one.seconds)

    def _run(self, theory: Theory, part: Theory, one: Slice) -> Answer:
        if one.member is None:
            run = self._attempt(part, one.strategy, one.seconds)
            cited = {part.formulas[place] for place in run.used}.difference(part.goals)
            names = tuple(formula.name for formula in part.formulas if formula in cited) if cited else ()
            answer = Answer(run.status, proof=_renamed(run.proof, part), premises=names, seconds=run.seconds)
        else:
            answer = self._with_lemmas(part, one.member, one.seconds)
        status = Status(answer.status)
        # A model of some of the axioms says nothing of the rest.
        if status == Status.SATISFIABLE and len(part.formulas) < len(theory.formulas):
            status = Status.GAVE_UP
        name = portfolio.szs_name(status, theory.has_conjecture)
        if not status.solved:
            return Answer(name, problem=theory.name, note=answer.note, seconds=answer.seconds)
        return replace(answer, status=name, problem=theory.name, found_by=str(one))

    def _with_lemmas(self, part: Theory, member: int, seconds: float) -> Answer:
        """Deriving is charged by the wall clock, since it runs in several processes. It may take half the time."""
        began, rules, problem = time.monotonic(), self._rules, part.problem()
        try:
            start = derived = rules.clausify(problem)
        except Unsupported as reason:
            return Answer(Status.GAVE_UP, note=f"no lemmas: {reason}", seconds=time.monotonic() - began)
        rng = episode_rng(self._lemmas.seed, problem, member)
        for _ in range(self._lemmas.steps):
            if time.monotonic() - began > seconds / 2:
                break
            derived = rules.derive(derived, self._policy, 1, rng)
        derived, deriving = portfolio.to_refute(start, derived), time.monotonic() - began
        run = rules.pool.prove(derived, max(seconds - deriving, LEAST_SECONDS), proof=True)
        lemmas = portfolio.lemmas_of(start, derived, run.proof)
        return Answer(run.status, member, lemmas, run.proof, seconds=deriving + run.seconds)

    def _unguided(self, theory: Theory, seconds: float) -> Answer:
        assert theory.typed
        language, prover = TYPED[theory.typed.language], self._rules.pool.prover
        try:
            answer = self._run(theory, theory, Slice(seconds))
        except BadInput as refusal:
            if prover.dialect.name == "e" and any(one.language == "thf" for one in theory.formulas):
                raise Unsupported(
                    f"{theory.path}: this {prover.version} reads no {TYPED['thf']}; give --prover vampire"
                ) from refusal
            raise
        return replace(answer, note=f"{language} input went to {prover.version}'s own schedule, unguided")


def _part(theory: Theory, one: Slice, choose: Choose | None) -> Theory:
    if one.ranker is None or one.premises >= len(theory.axioms):
        return theory
    if choose is None:
        raise ValueError(f"{one} needs a function that chooses its premises")
    return theory.keeping(choose(one))


def _renamed(proof: str, part: Theory) -> str:
    """The prover is given numbers for names, so no name can be more than text to it. This puts the names back."""

    def source(citation: re.Match[str]) -> str:
        formula = part.formulas[int(citation[1]) - 1]
        file = formula.file.encode("unicode_escape").decode().replace("'", "\\'")
        return f"file('{file}', {formula.name})"

    return proof if part.typed else CITATION.sub(source, proof)
