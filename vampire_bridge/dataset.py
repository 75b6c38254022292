"""The lemma data set: a JSON Lines file for each problem, with a header and then a row for each expansion.

Rows are only ever appended, and the search is deterministic, so a file that is cut anywhere resumes.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vampire_bridge.clauses import ClauseSet
from vampire_bridge.environment import Environment, net_effort
from vampire_bridge.errors import BadInput
from vampire_bridge.problems import Problem
from vampire_bridge.provers.dialect import Status
from vampire_bridge.rules import Rules
from vampire_bridge.settings import Episode, Search
from vampire_bridge.uct import Expansion, Tree

VERSION = 1
TREES = "trees"


@dataclass(frozen=True)
class Searched:
    problem: str
    digest: str
    status: Status
    """Of the prover alone, within the time for an easy problem. Only a proved problem is searched."""
    baseline: int | None
    tree: Tree


def collect(
    folder: Path, problem: Problem, clauses: ClauseSet, rules: Rules, episode: Episode, search: Search
) -> Searched:
    """Starts or continues the search of one problem."""
    path = folder / TREES / f"{problem.digest}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:

        def append(row: dict[str, Any]) -> None:
            file.write(json.dumps(row, separators=(",", ":")).encode() + b"\n")
            file.flush()

        if not file.truncate(path.read_bytes().rfind(b"\n") + 1):  # a kill may have cut the last row
            append(_header(problem, clauses, rules, search))
        searched = read_tree(path)
        if searched.status == Status.PROVED:
            tree, environment = searched.tree, Environment(rules, clauses, episode, searched.baseline)
            while tree.expansions < search.expansions and not tree.root.closed:
                expansion = tree.explore(environment, search.exploration)
                tree.add(expansion)
                append(expansion._asdict())
    return searched


def read_dataset(folder: Path) -> list[Searched]:
    """The problems that have samples. A collection that is still going gives what it has so far."""
    paths = [path for path in sorted((folder / TREES).glob("*.jsonl")) if b"\n" in path.read_bytes()]
    return [searched for searched in map(read_tree, paths) if searched.tree.root.children]


def read_tree(path: Path) -> Searched:
    try:
        header, *rows = map(json.loads, path.read_bytes().split(b"\n")[:-1])
        if header["version"] == VERSION:
            return _replay(header, rows)
    except (ValueError, LookupError, TypeError, AssertionError) as error:
        raise BadInput(f"{path} is damaged ({error!r}); delete it, and collect again") from None
    raise BadInput(f"{path} has format {header['version']}, and this release reads {VERSION}")


def _replay(header: dict[str, Any], rows: list[dict[str, Any]]) -> Searched:
    start = ClauseSet(**{part: tuple(clauses) for part, clauses in header["clauses"].items()})
    tree = Tree(start, header["discount"])
    for row in rows:
        tree.add(Expansion(**row))
    return Searched(header["problem"], header["digest"], Status(header["status"]), header["baseline"], tree)


def _header(problem: Problem, clauses: ClauseSet, rules: Rules, search: Search) -> dict[str, Any]:
    run, prover = rules.pool.prove(clauses, search.easy_seconds), rules.pool.prover
    return {
        "version": VERSION,
        "problem": problem.name,
        "digest": problem.digest,
        "prover": prover.version,
        "effort": prover.meter.name,
        "status": run.status,
        "baseline": net_effort(rules.pool, run),
        "discount": search.discount,
        "clauses": asdict(clauses),
    }
