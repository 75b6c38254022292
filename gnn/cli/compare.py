from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import tyro

from gnn.cli.inputs import Comparing, load
from gnn.evaluation.settings import Episodes


@dataclass(frozen=True, kw_only=True)
class Options(Comparing):
    """Print the prover's effort after each policy's episodes, relative to its effort unaided. It resumes."""

    problems: tyro.conf.Positional[tuple[Path, ...]]
    """TPTP files, or folders of them."""
    out: Path
    """A folder for every episode, the summary, the table and a plot."""
    playing: Episodes = Episodes()


class Comparison(NamedTuple):
    episodes: list[dict[str, Any]]
    summary: dict[str, Any]
    table: str


def run(options: Options) -> None:
    print(execute(options).table, end="")


def execute(options: Options) -> Comparison:
    with options.open() as rules:
        problems, policies = load(options.problems, rules), options.open_policies()

        from gnn.evaluation import efforts, plots, results
        from plpo_jax.runs import folder

        description, prover = (
            options.describe(rules, options.playing, policy=options.policy, online=options.online),
            rules.pool.prover,
        )
        with folder.claim(options.out, "lemmas compare", description):
            rows = efforts.play(problems, rules, policies, options.playing, options.out)
            each = {
                name: efforts.summarise([row for row in rows if row["problem"] == name])
                for name in dict.fromkeys(row["problem"] for row in rows)
            }
            together, ratio = efforts.summarise(rows), efforts.ratio_of_medians(rows)
            summary: dict[str, Any] = {
                "prover": prover.version,
                "effort": prover.meter.name,
                "problems": each,
            }
            summary |= {"all": together, "learned_over_random": ratio}
            table = efforts.table(each | {"(all)": together} if len(each) > 1 else each)
            results.publish(options.out, summary, table)
            plots.efforts(options.out / "efforts.png", {prover.version: rows}, prover.meter.name)
    return Comparison(rows, summary, table)
