from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lean_bridge.errors import LeanFailure
from lean_bridge.generator import generate
from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.reading import write_problems
from plpo_jax.errors import require
from plpo_jax.proving.prompts import CLOSE, OPEN


@dataclass(frozen=True, kw_only=True)
class Options:
    """Generate core-Lean problems, check each reference proof with Lean, and write them as JSON Lines."""

    out: Path
    """A new file."""
    count: int = 1000
    seed: int = 0


def run(options: Options) -> None:
    require(options.count > 0, f"--count must be greater than 0, not {options.count}")
    require(not options.out.exists(), f"{options.out} exists; choose another --out, or remove it")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    write_problems(options.out, checked(generate(options.count, options.seed)))
    print(options.out)


def checked(problems: Sequence[Problem]) -> Sequence[Problem]:
    with LeanPool() as pool:
        verdicts = pool.verify_all((problem, OPEN + problem.proof + CLOSE) for problem in problems)
    for problem, verdict in zip(problems, verdicts, strict=True):
        if not verdict.proved:
            raise LeanFailure(
                f"it rejects the reference proof of {problem.id} ({verdict.reason}):\n{problem.proof}"
            )
    return problems
