"""The search on problems, which makes it a generator that any evaluation can take."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lean_bridge.development.sources import Development, read_source, with_imports
from lean_bridge.errors import Indescribable, NoGoal
from lean_bridge.goals import Goals
from lean_bridge.goals.session import theorem_of
from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.reading.theorems import theorems_in
from lean_bridge.response import fenced
from lean_bridge.verdict import Reason
from plpo_jax.proving.prover.holes import build_indexes
from plpo_jax.proving.prover.moves import Guide, Moves
from plpo_jax.proving.prover.precedents import Context
from plpo_jax.proving.prover.search import Search
from plpo_jax.proving.prover.stepping import Budget, Stepper
from plpo_jax.proving.task import LeanTask
from plpo_jax.rollout.generators import Generated, Generator
from plpo_jax.task import Prompt, Response, Task

log = logging.getLogger(__name__)

NOT_FOUND = "The search found no proof."


def context_of(development: Development, problem: Problem) -> Context:
    """Its header, or the file up to its place."""
    if (place := problem.place) is None:
        name = next((theorem.name for theorem in theorems_in(problem.statement)), "")
        return Context(name, problem.statement, problem.header, partial(development.text_of, document=b""))
    data = with_imports(read_source(development.root(place.source) / place.file), problem.header).encode()
    before = b"\n".join(data.split(b"\n")[: place.line - 1]).decode()
    return Context(place.name, problem.statement, before, partial(development.text_of, document=data))


def search_for(
    goals: Goals, context: Context, budget: Budget, guide: Guide, clock: Callable[[], float] = time.monotonic
) -> Search:
    """A search of an open problem, whose budget has begun. It gives only a proof that has passed the five checks."""
    stepper = Stepper(goals, budget, clock)
    moves = guide(goals, goals.root, context)
    return Search(stepper, goals.root, moves, lambda proof, _: goals.verify(proof).proved)


@dataclass(frozen=True)
class Searches(Generator):
    """Answers each prompt of a `LeanTask` with the one proof that a search finds, whatever the count and the seed."""

    budget: Budget
    """For each problem. Opening it, and indexing its imports, are extra."""
    guide: Guide = Moves
    pool: LeanPool | None = None

    def of(self, task: Task) -> "Searches":
        """The same, on that task's pool."""
        assert isinstance(task, LeanTask)
        return replace(self, pool=task.pool)

    def generate(self, prompts: Sequence[Prompt], seeds: Sequence[int], count: int) -> Iterator[Generated]:
        """All the searches end before the first is given, so that no verdict takes a search's worker."""
        assert self.pool
        prove = partial(self._prove, self.pool, Development(self.pool.settings))
        found = list(self.pool.map(prove, [prompt.data for prompt in prompts], lambda one: one.home))
        return (Generated(index, [Response(text)]) for index, text in enumerate(found))

    def _prove(self, pool: LeanPool, development: Development, problem: Problem) -> str:
        if pool.check_problem(problem).reason == Reason.BAD_PROBLEM:
            return NOT_FOUND  # The task finds that too, and leaves it out.
        try:
            with pool.goals(problem) as goals:
                build_indexes(goals, pool.settings.import_seconds)
                search = search_for(goals, context_of(development, problem), self.budget, self.guide)
                proof = search.run()
                return fenced(theorem_of(problem, search.tidied(proof))) if proof else NOT_FOUND
        except (NoGoal, Indescribable) as error:
            log.warning("The search cannot begin on %s. %s", problem.id, error)
            return NOT_FOUND
