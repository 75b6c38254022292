"""Files that survive a kill at any moment: JSON written whole, and logs that can be wound back."""

import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from plpo_jax import hosts
from plpo_jax.errors import UsageError

Row = dict[str, Any]


def write_json(path: Path, value: Any) -> None:
    _replace(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    _replace(path, "".join(map(_line, rows)))


def read_rows(path: Path) -> list[Row]:
    """A last line with no line end was cut by a kill, and is left out."""
    rows = []
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1] if path.exists() else [], 1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            raise UsageError(f"{path}, line {number} is damaged: {error}") from None
    return rows


def recover_rows(path: Path) -> list[Row]:
    """The whole rows of a file, which is left ready for more."""
    rows = read_rows(path)
    write_rows(path, rows)
    return rows


def append_rows(path: Path, rows: Iterable[Row]) -> None:
    if hosts.is_leader():
        _write(path, "".join(map(_line, rows)), "a")


class Log:
    """Rows with an `iteration`, appended to a JSON Lines file and drawn as TensorBoard curves."""

    def __init__(self, path: Path, *, kept_through: int) -> None:
        """Drops the rows after `kept_through`, which a resumed run will write again."""
        self._path = path
        self.rows = hosts.on_leader(
            lambda: [row for row in read_rows(path) if row["iteration"] <= kept_through]
        )
        if hosts.is_leader():
            from tensorboardX import SummaryWriter

            write_rows(path, self.rows)
            self._curves = SummaryWriter(
                str(path.parent / "tensorboard" / path.stem), purge_step=kept_through + 1
            )

    def append(self, row: Row) -> None:
        self.rows.append(row)
        append_rows(self._path, [row])
        if hosts.is_leader():
            for name, value in row.items():
                if name != "iteration" and isinstance(value, int | float):
                    self._curves.add_scalar(name, value, row["iteration"])
            self._curves.flush()

    def close(self) -> None:
        if hosts.is_leader():
            self._curves.close()


def _line(row: Row) -> str:
    return json.dumps(row, ensure_ascii=False) + "\n"


def _replace(path: Path, text: str) -> None:
    if hosts.is_leader():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        _write(partial, text, "w")
        partial.replace(path)


def _write(path: Path, text: str, mode: str) -> None:
    with path.open(mode, encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())  # a checkpoint must never be ahead of the rows that led to it
