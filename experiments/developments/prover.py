"""Searches beside Lean's own tactics, on a sample of problems. Those that are places have their proofs removed."""

import random
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from operator import itemgetter
from pathlib import Path
from queue import SimpleQueue
from statistics import median
from typing import Any, cast

import numpy as np
import tyro

from experiments.developments.shared_steps import SharedGoals
from lean_bridge import LeanFailure, LeanPool, LeanSettings, Problem, Reason, Verdict, read_problems
from lean_bridge.development.document import Document
from lean_bridge.development.sources import Development, read_source, with_imports
from lean_bridge.goals import Goals
from lean_bridge.goals.session import theorem_of
from lean_bridge.local import default_size
from lean_bridge.process import Stopped
from plpo_base import BadInput, require
from plpo_jax.cli import main
from plpo_jax.proving.policy import TacticPolicy
from plpo_jax.proving.policy.stages import is_policy
from plpo_jax.proving.prover.holes import build_indexes
from plpo_jax.proving.prover.moves import Guide, Moves
from plpo_jax.proving.prover.precedents import CANDIDATES
from plpo_jax.proving.prover.problems import context_of, search_for
from plpo_jax.proving.prover.stepping import Budget
from plpo_jax.runs import records
from plpo_jax.runs.jobs import complete
from plpo_jax.tables import markdown

OURS = "plpo prove"


@dataclass(frozen=True, kw_only=True)
class Options:
    """Print how many theorems each prover proves. Only a verdict with all five checks counts."""

    rows: tyro.conf.Positional[Path]
    """The folder that `plpo extract` wrote, or any file of problems."""
    out: Path
    """A JSON Lines file with a row for each theorem and prover. The same command again resumes."""
    count: int = 300
    seed: int = 0
    seconds: float = 10.0
    """For each theorem and prover, once the file is open and its imports are indexed."""
    provers: tuple[str, ...] = (OURS, "try?", "grind", "exact?")
    """The first default is the search with no model. Any other is a run of `plpo train-prover`, or a tactic."""
    share: bool = True
    """Make a call to Lean once for all the searches of a theorem, and charge its time to each that asks for it."""
    imports: tuple[str, ...] = ()
    """Modules to import as well, in each file of `core` that they do not import themselves."""
    lean: LeanSettings = LeanSettings()


Jobs = list[tuple[Problem, list[str]]]
"""Problems, each with the provers that have yet to try it."""


def run(options: Options) -> None:
    """Draws the sample, measures it, and prints the table."""
    print(table(measure(draw(options.rows, options.count, options.seed), options), options.provers), end="")


def draw(rows: Path, count: int, seed: int, split: str | None = None) -> list[Problem]:
    """From a file of problems, or from both of an extracted folder."""
    paths = [rows / f"{side}.jsonl" for side in ("train", "heldout")] if rows.is_dir() else [rows]
    problems = sorted((one for path in paths for one in read_problems(path, split)), key=lambda one: one.id)
    return random.Random(seed).sample(problems, min(count, len(problems)))


def measure(
    problems: Sequence[Problem], options: Options, guides: Mapping[str, Guide] | None = None
) -> list[records.Row]:
    """A row for each problem and prover. `guides` gives more provers their meaning."""
    require(
        all(row["settings"] == _settings(options) for row in records.read_rows(options.out)),
        f"{options.out} was measured with other --seconds or --imports",
    )
    searches = {name: TacticPolicy.open(name) for name in options.provers if is_policy(name)}
    guides = {OURS: Moves, **searches, **(guides or {})}
    wanted = [(problem.id, prover) for problem in problems for prover in options.provers]
    workers = options.lean.lean_workers or default_size(options.lean.lean_memory_gb)
    threads = ThreadPoolExecutor(workers)

    def work(waiting: list[tuple[str, str]]) -> Iterator[records.Row]:
        lanes: dict[str | int, Jobs] = {}
        widened = development.importing(problems, options.imports)
        for number, problem in enumerate(sorted(widened, key=lambda one: one.place.line if one.place else 0)):
            if provers := [prover for id, prover in waiting if id == problem.id]:
                lanes.setdefault(problem.home or number % (2 * workers), []).append((problem, provers))
        longest_first = sorted(lanes.values(), key=len, reverse=True)
        return _merged(threads, [_in_lane(development, jobs, options, guides) for jobs in longest_first])

    with threads, closing(Development(options.lean)) as development:
        try:
            rows = list(
                complete(options.out, wanted, work, key_of=itemgetter("id", "prover"), title="Proving")
            )
        except BaseException:
            threads.shutdown(wait=False, cancel_futures=True)
            raise
        threads.shutdown()  # so that each file is closed before its project is
    return rows


def _merged(threads: ThreadPoolExecutor, sources: Sequence[Iterator[records.Row]]) -> Iterator[records.Row]:
    """The rows of all the sources, each as soon as its thread has it."""
    ready: SimpleQueue[records.Row | Future[None]] = SimpleQueue()

    def drain(source: Iterator[records.Row]) -> None:
        for row in source:
            ready.put(row)

    for source in sources:
        threads.submit(drain, source).add_done_callback(ready.put)
    for _ in sources:
        while not isinstance(item := ready.get(), Future):
            yield item
        item.result()


def _in_lane(
    development: Development, jobs: Jobs, options: Options, guides: Mapping[str, Guide]
) -> Iterator[records.Row]:
    """The places of one file, or some problems with headers."""
    first, alone = jobs[0][0], replace(options.lean, lean_workers=1)
    with closing(_open(development, first) if first.place else LeanPool(alone)) as lean:
        for problem, provers in jobs:
            attempts = _Attempts(development, lean, problem, options)
            rows = [attempts.make(prover, guides.get(prover)) for prover in provers]
            attempts.close()
            for prover, row in zip(provers, rows, strict=True):
                yield {"id": problem.id, "prover": prover, "settings": _settings(options)} | row


class _Attempts:
    """At one problem. Each finds Lean ready, whatever became of its process during the one before."""

    def __init__(
        self, development: Development, lean: Document | LeanPool, problem: Problem, options: Options
    ):
        self._lean, self._problem, self._options = lean, problem, options
        self._context = context_of(development, problem)
        self._goals: Goals | None = None

    def make(self, prover: str, guide: Guide | None) -> records.Row:
        """A process that has to be killed costs the prover the theorem."""
        try:
            shared = self._ready()
            return self._search(shared, guide) if guide else self._tactic(prover)
        except (Stopped, LeanFailure, BadInput) as stop:
            if isinstance(self._lean, Document):
                self._lean.restart()
            return {"proved": False, "proof": None, "seconds": self._options.seconds, "stopped": str(stop)}

    def close(self) -> None:
        if self._goals:
            self._goals.close()

    def _ready(self) -> SharedGoals:
        if not (self._goals and self._options.share and self._server is self._serving()):
            self.close()
            with self._open() as goals:
                build_indexes(goals, self._options.lean.import_seconds)
                for premise in goals.premises(
                    goals.root, CANDIDATES
                ):  # or the first search would read them for all
                    self._context.text_of(premise.theorem)
            self._goals = self._open()
            self._shared = SharedGoals(self._goals)
            self._server: object = self._serving()
        return self._shared

    def _open(self) -> Goals:
        lean = self._lean
        return (
            Goals.in_document(lean, self._problem)
            if isinstance(lean, Document)
            else lean.goals(self._problem)
        )

    def _serving(self) -> object:
        lean = self._lean
        return lean.server if isinstance(lean, Document) else self._on_worker(lambda worker: worker.server)

    def _on_worker(self, job: Callable[[Any], Any]) -> Any:
        assert isinstance(self._lean, LeanPool)
        return self._lean.call(lambda checker, _: job(checker.supervisor), self._problem)

    def _judge(self, code: str) -> Verdict:
        if isinstance(self._lean, Document):
            return self._lean.judge(code, self._options.seconds)
        return self._on_worker(lambda worker: worker.judge(self._problem, code, self._options.seconds))

    def _search(self, shared: SharedGoals, guide: Guide) -> records.Row:
        """The time is up to the verdict on the first proof. Shortening it is left out."""
        started, seconds = shared.clock(), self._options.seconds
        proof = search_for(cast(Goals, shared), self._context, Budget(seconds), guide, shared.clock).run()
        spent = shared.clock() - started
        return {"proved": bool(proof) and spent <= seconds, "proof": proof, "seconds": spent}

    def _tactic(self, tactic: str) -> records.Row:
        probe = (
            f"theorem plpo_one (a b : Nat) (h : a < b) : a < b := by {tactic}\n"
            f"theorem plpo_two (a : Nat) : a < a + 1 := by {tactic}"
        )
        works, started = self._judge(probe).reason == Reason.CHANGED_STATEMENT, time.monotonic()
        verdict = self._judge(theorem_of(self._problem, tactic))
        spent = time.monotonic() - started
        return {"proved": verdict.proved, "reason": verdict.reason, "works": works, "seconds": spent}


def _settings(options: Options) -> list[object]:
    return [options.seconds, *options.imports]


def _open(development: Development, problem: Problem) -> Document:
    assert problem.place
    path = development.root(problem.place.source) / problem.place.file
    return development.open(path, with_imports(read_source(path), problem.header))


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
        works = sum(row.get("works", True) for row in rows if row["prover"] == prover)
        lines.append(
            [
                f"`{prover}`",
                works,
                f"{own.sum()} ({own.mean():.1%})",
                alone,
                f"{median(times or [0]):.2f}",
                ratio,
            ]
        )
    header = [
        "Prover",
        "Places where it is imported",
        f"Proved, of {len(first)}",
        "By it alone",
        "Median seconds",
        f"`{provers[0]}` over it",
    ]
    return markdown(header, lines)


if __name__ == "__main__":
    sys.exit(main.run(Options, run, "python -m experiments.developments.prover", sys.argv[1:]))
