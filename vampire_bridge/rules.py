"""The rules of play (section 3.2): states, their actions, and deriving a problem by following a policy."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vampire_bridge.clauses import EMPTY, Clause, ClauseSet
from vampire_bridge.errors import Unsupported
from vampire_bridge.pool import ProverPool
from vampire_bridge.problems import Problem
from vampire_bridge.settings import Caps


@dataclass(frozen=True)
class State:
    clauses: ClauseSet
    inferences: tuple[Clause, ...]

    @property
    def actions(self) -> tuple[Clause, ...]:
        return self.clauses.axioms + self.inferences


Policy = Callable[[State], Sequence[float]]
"""The probability of each of a state's actions."""


def uniform(state: State) -> list[float]:
    return [1 / len(state.actions)] * len(state.actions)


@dataclass(frozen=True)
class Rules:
    pool: ProverPool
    caps: Caps

    def clausify(self, problem: Problem) -> ClauseSet:
        clauses = self.pool.clausify(problem)
        count = len(clauses.conjecture) + len(clauses.axioms)
        if count > self.caps.max_clauses:
            raise Unsupported(
                f"{problem.path} has {count} clauses, over the limit of --max-clauses {self.caps.max_clauses}"
            )
        return clauses

    def state(self, clauses: ClauseSet) -> State:
        """Nothing is inferred once the empty clause is selected."""
        return State(clauses, () if EMPTY in clauses.first else self.pool.infer(clauses, self.caps))

    def derive(self, clauses: ClauseSet, policy: Policy, steps: int, rng: random.Random) -> ClauseSet:
        """Samples up to `steps` actions (section 4.6). It needs no reward, so the problem may be hard."""
        for _ in range(steps):
            if EMPTY in clauses.first or not (state := self.state(clauses)).actions:
                break
            clauses = clauses.select(rng.choices(state.actions, policy(state))[0])
        return clauses


def episode_rng(seed: int, problem: Problem, episode: int) -> random.Random:
    """An episode's own stream, so that neither threads nor a resume change what it samples."""
    return random.Random(f"{seed} {problem.digest} {episode}")
