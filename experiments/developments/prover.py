"""The search of `plpo prove` beside Lean's own tactics, on a sample of extracted theorems with their proofs removed."""

import random
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from statistics import median

import numpy as np
import tyro

from lean_bridge.development.document import Document
from lean_bridge.development.sources import Development, read_source
from lean_bridge.local import default_size
from lean_bridge.problem import Problem
from lean_bridge.process import Stopped
from lean_bridge.reading import read_problems
from lean_bridge.settings import LeanSettings
from plpo_jax.cli import main
from plpo_jax.proving.prover.holes import Filler, warm_up
from plpo_jax.runs import records
from plpo_jax.tables import markdown

OURS = "plpo prove"


@dataclass(frozen=True, kw_only=True)
class Options:
    """Print how many theorems each prover proves in their places. Only a verdict with all five checks counts."""

    rows: tyro.conf.Positional[Path]
    """The folder that `plpo extract` wrote, or one of its files."""
    out: Path
    """A JSON Lines file with a row for each theorem and prover. The same command again resumes."""
    count: int = 300
    seed: int = 0
    seconds: float = 10.0
    """For each theorem and prover, once the file is open and its imports are indexed."""
    provers: tuple[str, ...] = (OURS, "try?", "grind", "exact?")
    """Anything but the first of these defaults is a tactic."""
    lean: LeanSettings = LeanSettings()


def run(options: Options) -> None:
    paths = (
        [options.rows / f"{side}.jsonl" for side in ("train", "heldout")]
        if options.rows.is_dir()
        else [options.rows]
    )
    problems = sorted((one for path in paths for one in read_problems(path)), key=lambda one: one.id)
    sample = random.Random(options.seed).sample(problems, min(options.count, len(problems)))
    print(table(measure(sample, options), options.provers), end="")


def measure(problems: Sequence[Problem], options: Options) -> list[records.Row]:
    """A row for each problem and prover."""
    done = {(row["id"], row["prover"]): row for row in records.recover_rows(options.out)}
    files: dict[str | None, list[tuple[Problem, str]]] = {}
    for problem in sorted(problems, key=lambda one: one.place.line if one.place else 0):
        todo = [(problem, prover) for prover in options.provers if (problem.id, prover) not in done]
        files.setdefault(problem.home, []).extend(todo)

    def work(jobs: list[tuple[Problem, str]]) -> None:
        for row in _in_file(development, jobs, options.seconds):
            done[row["id"], row["prover"]] = row
            records.append_rows(options.out, [row])

    workers = options.lean.lean_workers or default_size(options.lean.lean_memory_gb)
    with ThreadPoolExecutor(workers) as threads, closing(Development(options.lean)) as development:
        list(threads.map(work, sorted(files.values(), key=len, reverse=True)))
    return [done[problem.id, prover] for problem in problems for prover in options.provers]


def _in_file(
    development: Development, jobs: list[tuple[Problem, str]], seconds: float
) -> Iterator[records.Row]:
    """A process that dies costs its prover the theorem, and the file is opened again."""
    while jobs:
        place = jobs[0][0].place
        assert place
        path = development.root(place.source) / place.file
        with closing(development.open(path, read_source(path))) as document:
            first = True
            while jobs:
                problem, prover = jobs.pop(0)
                row = {"id": problem.id, "prover": prover}
                try:
                    yield row | _attempt(development, document, problem, prover, seconds, warm=first)
                except Stopped as stop:
                    yield row | {"proved": False, "proof": None, "seconds": seconds, "stopped": str(stop)}
                    break
                first = False


def _attempt(
    development: Development, document: Document, problem: Problem, prover: str, seconds: float, *, warm: bool
) -> records.Row:
    assert problem.place
    document.load_imports()
    text = None
    if prover == OURS or warm:
        line = sum(len(line) + 1 for line in document.data.split(b"\n")[: problem.place.line - 1])
        start = document.data.index(problem.proof.encode(), line)
        blanked = f"{problem.statement} := by\n  sorry"
        document.edit(start, start + len(problem.proof.encode()), blanked)
        stop = start + len(blanked.encode())
        hole = next(
            hole for command in document.commands(0, stop) for hole in command.holes if hole.stop == stop
        )
        goals = document.goals_at(hole)
        if warm and goals:
            warm_up(development, document, goals[0])
        if prover == OURS:
            text, spent, _ = Filler(development, document, hole, seconds).fill(goals, problem.statement)
        document.edit(start, stop, problem.proof)
    document.load_problem(problem)
    if prover == OURS:
        proved = (
            text is not None and document.judge(f"{problem.statement} := by\n  {text}", 6 * seconds).proved
        )
        return {"proved": proved and spent <= seconds, "proof": text, "seconds": spent}
    started = time.monotonic()
    verdict = document.judge(f"{problem.statement} := by\n  {prover}", seconds)
    return {"proved": verdict.proved, "reason": verdict.reason, "seconds": time.monotonic() - started}


def table(rows: Sequence[records.Row], provers: Sequence[str]) -> str:
    """The interval of the first prover's ratio to each other is a paired bootstrap over theorems, at 95%."""
    proved = {
        prover: np.array([row["proved"] for row in rows if row["prover"] == prover]) for prover in provers
    }
    first, lines = proved[provers[0]], []
    draws = np.random.default_rng(0).integers(len(first), size=(2000, len(first)))
    for prover, own in proved.items():
        times = [row["seconds"] for row in rows if row["prover"] == prover and row["proved"]]
        low, high = np.percentile(first[draws].sum(1) / np.maximum(1, own[draws].sum(1)), [2.5, 97.5])
        ratio = f"{first.sum() / max(1, own.sum()):.2f} ({low:.2f} to {high:.2f})" if own is not first else ""
        alone = (own & (sum(proved.values()) == 1)).sum()
        lines.append(
            [f"`{prover}`", f"{own.sum()} ({own.mean():.1%})", alone, f"{median(times or [0]):.2f}", ratio]
        )
    header = [
        "Prover",
        f"Proved, of {len(first)}",
        "By it alone",
        "Median seconds",
        f"`{provers[0]}` over it",
    ]
    return markdown(header, lines)


if __name__ == "__main__":
    sys.exit(main.run(Options, run, "python -m experiments.developments.prover", sys.argv[1:]))
