"""Guidance against the prover's own schedule: premise selection on MPTP2078, and the hard group-theory problems.

Every stage resumes. Run it on cores that nothing else uses: without instruction counters, Vampire's schedule
gives each strategy its time by the wall clock, so load changes what it solves in a second of CPU.
"""

import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from gnn import Reinforcement, Selection, Trial
from gnn.evaluation import contest, results, trial
from gnn.inputs import Proving, find, load, read_trained_on
from gnn.proving import ProveOptions
from gnn.selection.learning import PremisesOptions, premises_with
from gnn.selection.ranking import RANKERS, open_rankers
from gnn.settings import CANDIDATES
from plpo_base import require
from plpo_jax.cli import main as cli
from plpo_jax.runs import folder, identity
from plpo_jax.runs.records import Row
from vampire_bridge.problems import Reader
from vampire_bridge.provers.dialect import SCHEDULE
from vampire_bridge.rules import Rules
from vampire_bridge.settings import require_positive

log = logging.getLogger("experiments.lemmas.premises")

PROVERS: tuple[Literal["vampire", "e"], ...] = ("vampire", "e")
SCREENED = 30
"""Training problems on which E's two automatic modes are compared, to find its best schedule."""


@dataclass(frozen=True, kw_only=True)
class Options(Proving):
    """Print the problems solved by the prover's schedule, by each ranker and by their portfolio.

    Vampire and then E run, unless --prover names one. E learns from the proofs that Vampire has found in --out.
    """

    out: Path
    """The same command again resumes."""
    mptp: Path | None = None
    """A folder with problems/, train.txt, test.txt and used.jsonl."""
    groups: Path | None = None
    """The TPTP's Problems/GRP, where there are no premises to choose. Only the first prover runs on these."""
    policy: Path | None = None
    """A lemma policy for those problems. Without one, the row with lemmas draws them at random."""
    seconds: tuple[float, ...] = (3.0, 10.0)
    """The times allowed for each problem of --mptp."""
    every: int = 1
    """Test on one in this many of the problems of test.txt. A later run may take more."""
    group_seconds: float = 6.0
    """The time allowed for each problem of --groups."""
    easy_seconds: float = 0.1
    """A problem of --groups that the prover's fixed strategy solves in this time is not hard."""
    count: int = 150
    """How many hard problems of --groups to draw, as Table 2 does."""
    selection: Selection = Selection()
    reinforcement: Reinforcement = Reinforcement()

    def presets(self) -> dict[str, Any]:
        """One round, since most proofs are given, and many short candidates."""
        return {"rounds": 1, "candidates": CANDIDATES, "slice_seconds": 0.2}


def run(options: Options) -> None:
    """Learns, measures, and prints a table for each part."""
    require(options.mptp or options.groups, "give --mptp, --groups or both")
    require(options.seconds and min(options.seconds) > 0, "--seconds needs one or more times above 0")
    require_positive(options, "every group_seconds")
    chosen = [name for name in PROVERS if options.provers.prover in ("auto", name)]
    each = [replace(options, provers=replace(options.provers, prover=name)) for name in chosen]
    with folder.claim(options.out, "lemmas guidance", identity.describe()):
        for one in each if options.mptp else ():
            _large_theory(one)
        if options.groups:
            _groups(each[0], options.groups)


def _large_theory(options: Options) -> None:
    assert options.mptp
    problems, out = (options.mptp / "problems",), options.out / options.provers.prover
    train, test = (find(problems, options.mptp / name) for name in ("train.txt", "test.txt"))
    require(not set(train) & set(test), f"train.txt and test.txt of {options.mptp} share a problem")
    test = test[:: options.every]
    premises = _learn(options, train, options.mptp / "used.jsonl", out / "premises")
    with options.open() as rules:
        # The rest of the rankers' folder changes when it is resumed with other workers.
        description = options.describe(rules, premises=premises / RANKERS, test=options.mptp / "test.txt")
        with folder.claim(out / "test", "lemmas contest", description):
            calls, start_up = results.Calls(out / "test" / "calls.jsonl", rules.pool), _start_up()
            best = _best_schedules(rules, calls, train, options.seconds)
            entrants: dict[str, contest.Entrant] = {
                contest.BASELINE: lambda seconds: contest.alone(calls, best[seconds])(seconds)
            }
            for row, name in contest.ROWS.items():
                if name in open_rankers(premises).plans:
                    proving = ProveOptions(problem=(), premises=premises, ranker=name)
                    entrants[row] = contest.guided(proving, rules, len(test), calls, start_up)
            rows = contest.hold(entrants, test, options.seconds, rules, out / "test")
            _publish(rows, [contest.BASELINE, "nearest neighbours"], rules, out / "test")


def _learn(options: Options, train: Sequence[Path], used: Path, out: Path) -> Path:
    """Where Vampire has finished learning, E takes its proofs and searches for no more."""
    earlier, selection = options.out / "vampire" / "premises", options.selection
    if earlier != out and (earlier / RANKERS).exists():
        used, selection = earlier / "proofs.jsonl", replace(selection, rounds=0)
    shared = {name: getattr(options, name) for name in ("reinforcement", "provers", "cluster")}
    premises_with(PremisesOptions(problems=tuple(train), out=out, used=used, selection=selection, **shared))
    print((out / "table.md").read_text(), flush=True)
    return out


def _best_schedules(
    rules: Rules, calls: results.Calls, train: Sequence[Path], times: Sequence[float]
) -> dict[float, str]:
    """For each time. E's schedule deals out whole seconds, so in a few its single automatic strategy may do better."""
    if "automatic" not in rules.pool.prover.dialect.strategies:
        return dict.fromkeys(times, SCHEDULE)
    theories = list(map(Reader().read, train[:: max(len(train) // SCREENED, 1)]))

    def solved(strategy: str, seconds: float) -> int:
        return sum(rules.pool.each(lambda theory: calls(theory, strategy, seconds).status.solved, theories))

    def best(seconds: float) -> str:
        counts = {strategy: solved(strategy, seconds) for strategy in (SCHEDULE, "automatic")}
        better = max(counts, key=counts.__getitem__)
        print(
            f"The baseline at {seconds:g} s is {better}. Solved of {len(theories)} training problems: {counts}"
        )
        return better

    return {seconds: best(seconds) for seconds in sorted(times, reverse=True)}


def _groups(options: Options, problems: Path) -> None:
    """No call is shared between these rows, since the default's would be the baseline's own."""
    out, drawing = options.out / "groups", Trial(easy_seconds=options.easy_seconds, count=options.count)
    lemmas = ProveOptions(problem=(), policy=options.policy, lemma_share=0.1)
    with options.open() as rules:
        description = options.describe(rules, drawing, policy=options.policy)
        with folder.claim(out, "lemmas contest", description):
            seen = read_trained_on(options.policy) if options.policy else {}
            unseen = [one for one in load([problems], rules) if one.problem.digest not in seen]
            hard = [one.problem.path for one in trial.hard_problems(unseen, rules, drawing, 0, out)]
            require(hard, "no problem is hard: each was trained on, or is solved within --easy-seconds")
            start_up = _start_up()
            entrants = {
                contest.BASELINE: contest.alone(rules.pool.attempt),
                "the default": contest.guided(ProveOptions(problem=()), rules, len(hard), None, start_up),
                f"with {'learned' if options.policy else 'random'} lemmas": contest.guided(
                    lemmas, rules, len(hard), None, start_up
                ),
            }
            _publish(
                contest.hold(entrants, hard, [options.group_seconds], rules, out),
                [contest.BASELINE],
                rules,
                out,
            )


def _start_up() -> float:
    """The CPU time in which a new Python imports all that `plpo lemmas prove --premises` needs."""
    before = sum(os.times()[2:4])
    modules = "gnn.cli.prove, gnn.selection.ranking, plpo_jax.cli.main, plpo_jax.cli.usage"
    subprocess.run([sys.executable, "-c", f"import {modules}"], check=True)
    return sum(os.times()[2:4]) - before


def _publish(rows: Sequence[Row], against: Sequence[str], rules: Rules, out: Path) -> None:
    print(contest.publish(rows, against, rules.pool.prover.version, out)[1], flush=True)


if __name__ == "__main__":
    sys.exit(cli.run(Options, run, "python -m experiments.lemmas.premises", sys.argv[1:]))
