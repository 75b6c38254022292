import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gnn.cli.pipeline import Pipeline
from gnn.cli.train import TINY

log = logging.getLogger(__name__)

PROBLEMS = sorted((Path(__file__).parent.parent / "problems").glob("*.p"))
HELD_OUT = PROBLEMS[2::3]


@dataclass(frozen=True, kw_only=True)
class Options(Pipeline):
    """Learn on eight theorems about groups, and compare with random play on those and on four others."""

    episodes: int = 12
    """For each problem and policy."""

    def presets(self) -> dict[str, Any]:
        return TINY | {"expansions": 40, "exploration": 0.3, "max_inferences": 16, "steps": 8, "epochs": 12}


def run(options: Options) -> None:
    with options.claim("lemmas demo"):
        _run(options)


def _run(options: Options) -> None:
    from gnn.evaluation import efforts, plots, results

    parts = {"trained on": [path for path in PROBLEMS if path not in HELD_OUT], "held out": HELD_OUT}
    log.info("1/2 Searching %d problems with UCT, and training on the trees", len(parts["trained on"]))
    policy = options.learn(parts["trained on"])

    log.info("2/2 Playing with the learned policy and at random")
    summaries, episodes = {}, {}
    for name, paths in parts.items():
        episodes[name], summary, _ = options.compare(paths, policy, name.replace(" ", "-"), options.episodes)
        summaries[name] = summary["all"]
    table = efforts.table(summaries)
    results.publish(options.out, summaries, table)
    plots.efforts(options.out / "efforts.png", episodes, summary["effort"])
    print(
        f"Effort of {summary['prover']} in {summary['effort']}, where 1 is its effort unaided\n\n{table}",
        end="",
    )
    log.info("Next: plpo lemmas prove %s --policy %s", HELD_OUT[0], policy)
