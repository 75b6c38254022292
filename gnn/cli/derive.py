from dataclasses import dataclass
from pathlib import Path

import tyro

from gnn.cli.inputs import Playing
from vampire_bridge.problems import read_problem
from vampire_bridge.rules import episode_rng
from vampire_bridge.settings import require_positive


@dataclass(frozen=True, kw_only=True)
class Options(Playing):
    """Print the derived problem as TPTP CNF. Selected clauses have the role negated_conjecture."""

    problem: tyro.conf.Positional[Path]
    """A TPTP file, in CNF or FOF."""
    steps: int = 10
    """Actions to sample."""
    seed: int = 0


def run(options: Options) -> None:
    require_positive(options, "steps seed", or_zero=True)
    problem = read_problem(options.problem)
    with options.open() as rules:
        rng = episode_rng(options.seed, problem, 0)
        print(rules.derive(rules.clausify(problem), options.open_policy(), options.steps, rng).tptp(), end="")
