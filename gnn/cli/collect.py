import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from gnn.cli.inputs import Loaded, Proving, load
from plpo_jax import progress
from plpo_jax.errors import require
from vampire_bridge import dataset
from vampire_bridge.settings import Episode, Search


@dataclass(frozen=True, kw_only=True)
class Options(Proving):
    """Search each easy problem with UCT, and print the counts as JSON. The same command again resumes."""

    problems: tyro.conf.Positional[tuple[Path, ...]]
    """TPTP files, or folders of them."""
    out: Path
    """The data set's folder. Problems may be added to one that exists."""
    episode: Episode = Episode()
    search: Search = Search()


def run(options: Options) -> None:
    print(json.dumps(execute(options)))


def execute(options: Options) -> dict[str, Any]:
    out, episode, search = options.out, options.episode, options.search
    require(episode.run_seconds >= search.easy_seconds, "--run-seconds must be at least --easy-seconds")
    with options.open() as rules:
        problems = load(options.problems, rules)

        from plpo_jax.runs import folder, records

        def collect(one: Loaded) -> records.Row:
            return _metrics(dataset.collect(out, *one, rules, episode, search))

        with (
            folder.claim(out, "lemmas collect", options.describe(rules, episode, search)),
            progress.bar("Searching", len(problems)) as advance,
        ):
            known = {row["digest"]: row for row in records.read_rows(out / "metrics.jsonl")}
            for row in rules.pool.each(collect, problems):
                known[row["digest"]] = row
                records.write_rows(out / "metrics.jsonl", known.values())
                advance(row["problem"])
    samples = [row["samples"] for row in known.values() if row["samples"]]
    require(
        samples, f"no samples: no problem with an action was proved in --easy-seconds {search.easy_seconds:g}"
    )
    return {"problems": len(known), "searched": len(samples), "samples": sum(samples)}


def _metrics(searched: dataset.Searched) -> dict[str, Any]:
    depths = [len(sample.state.clauses.selected) for sample in searched.tree.samples()]
    return {
        "problem": searched.problem,
        "digest": searched.digest,
        "status": searched.status,
        "baseline": searched.baseline,
        "samples": len(depths),
        "depth": max(depths, default=0),
        "best_saving": searched.tree.best,
    }
