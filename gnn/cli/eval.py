from dataclasses import dataclass
from pathlib import Path

import tyro

from gnn.cli.inputs import Comparing, load
from gnn.evaluation.settings import Trial
from plpo_jax.errors import require
from vampire_bridge.settings import Portfolio


@dataclass(frozen=True, kw_only=True)
class Options(Comparing):
    """Print how many hard problems each configuration solves. The same command again resumes."""

    problems: tyro.conf.Positional[tuple[Path, ...]]
    """TPTP files, or folders of them. Those that the policy was trained on are left out."""
    out: Path
    """A folder for every attempt, the summary, the table and a plot."""
    trial: Trial = Trial()
    portfolio: Portfolio = Portfolio()


def run(options: Options) -> None:
    out, portfolio, short = options.out, options.portfolio, options.trial.seconds
    with options.open() as rules:
        policies, seen = options.open_policies(), options.trained_on()
        unseen = [one for one in load(options.problems, rules) if one.problem.digest not in seen]

        from gnn.evaluation import plots, results, trial
        from plpo_jax.runs import folder

        with folder.claim(
            out,
            "lemmas eval",
            options.describe(rules, options.trial, portfolio, policy=options.policy, online=options.online),
        ):
            hard = trial.hard_problems(unseen, rules, options.trial, portfolio.seed, out)
            require(hard, "no problem is hard: each was trained on, or is solved within --easy-seconds")
            derived = trial.derive(hard, rules, policies, portfolio, out)
            attempts = trial.attempt(hard, derived, rules, short, portfolio.members * short, out)
            counts, version = trial.summarise(attempts, derived), rules.pool.prover.version
            table = (
                f"{version} on {len(hard)} hard problems\n\n{trial.table(counts, short, portfolio.members)}"
            )
            results.publish(out, {"prover": version, "problems": len(hard), "configurations": counts}, table)
            solved = {name: row["solved"] for name, row in counts.items()}
            plots.bars(out / "solved.png", solved, f"Solved by {version}, of {len(hard)} hard problems")
    print(table, end="")
