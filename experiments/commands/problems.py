from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from lean_bridge.errors import LeanFailure
from lean_bridge.generator import explain, generate, level_of, mistakes
from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.reading import write_problems
from plpo_jax.errors import require
from plpo_jax.proving.prompts import CLOSE, OPEN


@dataclass(frozen=True, kw_only=True)
class Options:
    """Generate core-Lean problems, each with a proof, its reasoning and a flawed proof, all checked by Lean."""

    out: Path
    """A new file."""
    count: int = 1000
    seed: int = 0
    level: Literal[1, 2, 3] = 3
    """The hardest level to include."""


def run(options: Options) -> None:
    require(options.count > 0, f"--count must be greater than 0, not {options.count}")
    require(not options.out.exists(), f"{options.out} exists; choose another --out, or remove it")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    write_problems(options.out, with_lessons(checked(up_to(options.level, options.count, options.seed))))
    print(options.out)


def up_to(level: int, count: int, seed: int) -> list[Problem]:
    """The first `count` of the seed's problems at this level or below. A round of 39 has 13 of each level."""
    enough = count if level == 3 else 3 * count // level + 39
    return [problem for problem in generate(enough, seed) if level_of(problem) <= level][:count]


def with_lessons(problems: Sequence[Problem]) -> list[Problem]:
    with LeanPool() as pool, ThreadPoolExecutor(pool.size) as threads:

        def add(problem: Problem) -> Problem:
            wrong = (
                code for code in mistakes(problem) if not pool.verify(problem, OPEN + code + CLOSE).proved
            )
            return replace(problem, reasoning=explain(problem), flawed_proof=next(wrong))

        return list(threads.map(add, problems))


def checked(problems: Sequence[Problem]) -> Sequence[Problem]:
    with LeanPool() as pool:
        verdicts = pool.verify_all((problem, OPEN + problem.proof + CLOSE) for problem in problems)
    for problem, verdict in zip(problems, verdicts, strict=True):
        if not verdict.proved:
            raise LeanFailure(
                f"it rejects the reference proof of {problem.id} ({verdict.reason}):\n{problem.proof}"
            )
    return problems
