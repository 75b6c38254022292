"""Results that are kept a row at a time, so that work resumes, and the tables made from them."""

from collections.abc import Callable, Iterable
from pathlib import Path

from plpo_jax import progress
from plpo_jax.runs import records
from plpo_jax.runs.records import Row

Jobs = dict[tuple[str | int, ...], Callable[[], Row]]


def complete(path: Path, jobs: Jobs, title: str, each: Callable[..., Iterable[Row]] = map) -> list[Row]:
    """A row for each job, in order. Only the jobs whose key is not yet in the file are run, through `each`."""
    rows = {tuple(row["key"]): row for row in records.recover_rows(path)}
    waiting = [key for key in jobs if key not in rows]
    with progress.bar(title, len(jobs), len(jobs) - len(waiting)) as advance:
        for row in each(lambda key: {"key": key, **jobs[key]()}, waiting):
            records.append_rows(path, [row])
            rows[row["key"]] = row
            advance()
    return [rows[key] for key in jobs]


def publish(out: Path, summary: Row, table: str) -> None:
    records.write_json(out / "summary.json", summary)
    (out / "table.md").write_text(table, encoding="utf-8")
