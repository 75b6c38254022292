from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from lean_bridge.reading import write_problems
from plpo_jax.errors import require
from plpo_jax.proving.miniature import checked, up_to, with_lessons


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
