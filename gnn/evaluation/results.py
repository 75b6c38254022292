"""Results that are kept a row at a time, so that work resumes, and what is published from them."""

import math
import threading
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from plpo_base import require, written_whole
from plpo_jax.runs import jobs as shared
from plpo_jax.runs import records
from plpo_jax.runs.records import Row
from plpo_jax.tables import Table
from vampire_bridge.pool import ProverPool
from vampire_bridge.problems import Theory
from vampire_bridge.provers.dialect import SCHEDULE, Status
from vampire_bridge.provers.prover import Run

VERSION = 1
Jobs = dict[tuple[str | int, ...], Callable[[], Row]]


def complete(path: Path, jobs: Jobs, title: str, each: Callable[..., Iterable[Row]] = map) -> list[Row]:
    """A row for each job, in order. Only the jobs whose key is not yet in the file are run, through `each`."""

    def work(waiting: list[tuple[str | int, ...]]) -> Iterable[Row]:
        return each(lambda key: {"key": list(key), **jobs[key]()}, waiting)

    return list(shared.complete(path, list(jobs), work, key_of=lambda row: tuple(row["key"]), title=title))


class Ledger:
    """Rows by their keys, for work that learns its keys as it goes. It may be called from any thread."""

    def __init__(self, path: Path, needs: Sequence[str]):
        rows = records.recover_rows(path, ["version", "key", *needs])
        require(all(row.pop("version") == VERSION for row in rows), f"{path} is of a later release's format")
        self._path, self._lock = path, threading.Lock()
        self._rows = {str(row.pop("key")): row for row in rows}

    def get(self, key: str) -> Row | None:
        """The latest row with this key."""
        return self._rows.get(key)

    def add(self, key: str, row: Row) -> None:
        """Returns when the row is on disk."""
        with self._lock:
            records.append_rows(self._path, [{"version": VERSION, "key": key, **row}])
            self._rows[key] = row


class Calls:
    """`ProverPool.attempt` with a record on disk, so that no search is made twice. It keeps no proof's text.

    A search that does not know its limit goes the same way under any limit. So its record also answers a call with
    a shorter one, and a call with a longer one unless it ran out of time. The first record that can answer does so,
    so a call gets the same answer every time, and a longer run is never a second chance for a shorter one.
    """

    def __init__(self, path: Path, pool: ProverPool):
        self._pool, self._ledger = pool, Ledger(path, ["limit", "status", "seconds", "used"])

    def __call__(self, theory: Theory, strategy: str, seconds: float) -> Run:
        timed = strategy == SCHEDULE and self._pool.prover.dialect.deals_out_time
        key = f"{theory.digest} {strategy}" + (f" {math.ceil(seconds)}" if timed else "")
        while (row := self._ledger.get(key)) and row["status"] == Status.TIMEOUT and row["limit"] < seconds:
            key += "+"
        if row is None:
            run = self._pool.attempt(theory, strategy, seconds)
            row = {"limit": seconds, "status": run.status, "seconds": run.seconds, "used": run.used}
            self._ledger.add(key, row)
        overrun = max(row["seconds"] - row["limit"], 0)
        if row["seconds"] > seconds + overrun + 1e-9:
            return Run(Status.TIMEOUT, seconds + overrun)
        return Run(Status(row["status"]), row["seconds"], used=tuple(row["used"]))


def publish(out: Path, summary: Row, table: Table | str) -> None:
    """Writes the summary and the table. One that is Markdown already is not stored for the report."""
    records.write_json(out / "summary.json", summary)
    if isinstance(table, Table):
        table.save(out)
    else:
        with written_whole(out / "table.md") as file:
            file.write(table)
