"""Proving with a portfolio of derived problems under one time budget (section 4.6)."""

import math
import re
import time
from dataclasses import dataclass, replace

from vampire_bridge.clauses import EMPTY, Clause, ClauseSet
from vampire_bridge.problems import Problem
from vampire_bridge.provers.dialect import Status
from vampire_bridge.rules import Policy, Rules, episode_rng
from vampire_bridge.settings import Portfolio


@dataclass(frozen=True)
class Lemma:
    name: str
    """As the proof calls it."""
    clause: Clause
    used: bool


@dataclass(frozen=True)
class Answer:
    status: str
    """In the SZS ontology, and about the problem as it was written."""
    member: int | None = None
    lemmas: tuple[Lemma, ...] = ()
    proof: str = ""


def prove(problem: Problem, rules: Rules, policy: Policy, portfolio: Portfolio, seconds: float) -> Answer:
    """The first answer within `seconds` of wall time. Closing the pool ends the members that are left."""
    deadline, pool = time.monotonic() + seconds, rules.pool
    start = rules.clausify(problem)

    def attempt(member: int) -> Answer:
        derived = rules.derive(start, policy, portfolio.steps, episode_rng(portfolio.seed, problem, member))
        # The prover finds the empty clause again at once, and then has a proof to show.
        derived = replace(
            derived, selected=tuple(c for c in derived.selected if c != EMPTY or c in start.axioms)
        )
        rounds_left = math.ceil((portfolio.members - member) / pool.size)
        run = pool.prove(derived, max(deadline - time.monotonic(), 0) / rounds_left, proof=True)
        if not run.status.solved:
            return Answer(run.status)
        return Answer(_szs(run.status, problem), member, _lemmas(start, derived, run.proof), run.proof)

    failures = set()
    try:
        for answer in pool.each(attempt, range(portfolio.members), timeout=deadline - time.monotonic()):
            if answer.member is not None:
                return answer
            failures.add(answer.status)
    except TimeoutError:
        return Answer(Status.TIMEOUT)
    return Answer(failures.pop() if len(failures) == 1 else Status.GAVE_UP)


def _szs(status: Status, problem: Problem) -> str:
    """A derived problem keeps every clause and adds only consequences, so its saturation is an answer too."""
    if problem.has_conjecture:
        return "Theorem" if status == Status.PROVED else "CounterSatisfiable"
    return status


def _lemmas(start: ClauseSet, derived: ClauseSet, proof: str) -> tuple[Lemma, ...]:
    cited = set(re.findall(r"file\([^,]*, ?'?(selected_\d+)'?\)", proof))
    named = {f"selected_{n}": clause for n, clause in enumerate(derived.selected, 1)}
    return tuple(
        Lemma(name, clause, name in cited) for name, clause in named.items() if clause not in start.axioms
    )
