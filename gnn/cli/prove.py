from dataclasses import dataclass
from pathlib import Path

import tyro

from gnn.cli.inputs import Playing
from vampire_bridge import portfolio
from vampire_bridge.problems import read_problem
from vampire_bridge.settings import Portfolio, require_positive


@dataclass(frozen=True, kw_only=True)
class Options(Playing):
    """Print an SZS status, the lemmas and the prover's proof. The exit status is 0 whatever the answer."""

    problem: tyro.conf.Positional[Path]
    """A TPTP file, in CNF or FOF."""
    seconds: float = 60.0
    """Wall time for the whole portfolio, deriving included."""
    portfolio: Portfolio = Portfolio()


def run(options: Options) -> None:
    require_positive(options, "seconds")
    problem = read_problem(options.problem)
    with options.open() as rules:
        answer = portfolio.prove(problem, rules, options.open_policy(), options.portfolio, options.seconds)
    name = "_".join(problem.name.split())
    print(f"% SZS status {answer.status} for {name}")
    if answer.proof:
        used = [lemma for lemma in answer.lemmas if lemma.used]
        print(
            f"% Derived problem {answer.member} has {len(answer.lemmas)} lemmas, and the proof uses {len(used)}"
        )
        for lemma in used:
            print(f"% Lemma {lemma.name}: {lemma.clause}")
        print(
            f"% SZS output start CNFRefutation for {name}\n{answer.proof}% SZS output end CNFRefutation for {name}"
        )
