"""Read problems from any source, and write them in the project's own shape."""

import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lean_bridge.errors import BadInput
from lean_bridge.problem import Problem
from lean_bridge.project import is_project
from lean_bridge.reading import places
from lean_bridge.reading.columns import COLUMNS, Fields, Row, checked_fields
from lean_bridge.reading.lean_files import lean_rows
from lean_bridge.reading.store import Problems
from lean_bridge.reading.tables import hub_splits, parquet_rows
from lean_bridge.reading.text_files import json_document, json_lines, readable

HUB_PREFIX = "hf:"
_HUB_NAME = re.compile(r"(?P<owner>\w[\w-]*)/(?P<name>\w[\w.-]*)(:[\w.-]+)?")
_FILE_SUFFIX = re.compile(r"\.([A-Za-z]\w*)?$")
_SHARD = re.compile(r"(\w+)-\d+-of-\d+")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Part:
    """One file, or one split of a data set."""

    place: str
    """How a message names a row, less its number."""
    rows: Iterator[tuple[int, Row]]
    split: str = ""
    """The split of rows that name none."""


def read_problems(source: str | Path, split: str | None = None) -> Sequence[Problem]:
    """The problems of a file, a folder or a Hugging Face data set; only those of `split`, if given.

    Every row is checked now, and `BadInput` names the first that is malformed. A `Path` is always local.
    """
    splits: set[str] = set()

    def selected() -> Iterator[Fields]:
        for fields in _checked(_parts(source)):
            splits.add(name := fields[-1].decode())
            if split is None or name.lower() == split.lower():
                yield fields

    problems = Problems(selected())
    if not splits:
        missing = "named `theorem` or `lemma`" if str(source).endswith(".lean") else "problems"
        raise BadInput(f"{source}: holds no {missing}")
    if not problems:
        known = ", ".join(sorted(splits - {""})[:20])
        existing = f"its splits are {known}" if known else "it has no splits"
        raise BadInput(f"{source}: no split named {split!r}; {existing}")
    return problems


def write_problems(path: str | Path, problems: Iterable[Problem]) -> None:
    """Write JSON Lines that `read_problems` reads back. The file appears whole or not at all."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="\n") as file:
            for problem in problems:
                row = (
                    places.to_row(problem)
                    if problem.place
                    else {name: getattr(problem, name) for name in COLUMNS}
                )
                file.write(json.dumps(row, ensure_ascii=False) + "\n")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _checked(parts: Iterable[_Part]) -> Iterator[Fields]:
    number = 0
    for part in parts:
        for position, row in part.rows:
            number += 1
            try:
                fields = checked_fields(row, number, part.split)
            except BadInput as error:
                raise BadInput(f"{part.place} {position}: {error}") from None
            yield fields


def _parts(source: str | Path) -> Iterable[_Part]:
    if isinstance(source, str) and _is_hub_name(source):
        name = source.removeprefix(HUB_PREFIX)
        return (_Part(f"{name}, split {split}, row", rows, split) for split, rows in hub_splits(name))
    if source == "":
        raise BadInput("the path of the problems is empty")
    path = Path(source).expanduser()
    with readable(path):
        path.stat()
        return _folder(path) if path.is_dir() else [_file(path)]


def _is_hub_name(source: str) -> bool:
    """Whether `source` is marked as a data set, or is `OWNER/NAME` and cannot be a mistyped file."""
    if source.startswith(HUB_PREFIX):
        return True
    parts = _HUB_NAME.fullmatch(source) if len(source) < 200 else None
    return bool(parts and not _FILE_SUFFIX.search(parts["name"]) and not Path(parts["owner"]).exists())


def _file(path: Path) -> _Part:
    match path.suffix.lower():
        case ".jsonl" | ".ndjson":
            return _Part(f"{path}, line", json_lines(path))
        case ".json":
            return _Part(f"{path}, line", json_document(path))
        case ".lean":
            return _Part(f"{path}, line", lean_rows(path, path.stem))
        case ".parquet":
            shard = _SHARD.match(path.name)
            return _Part(f"{path}, row", parquet_rows(path), shard[1] if shard else "")
    raise BadInput(f"{path}: unknown kind of file; the suffix must be .jsonl, .json, .parquet or .lean")


def _folder(folder: Path) -> list[_Part]:
    """The Lean files under `folder`, each in the split named by its own folder; or else its Parquet files."""
    if is_project(folder):
        _log.warning(
            "%s is a Lake project, and only its unproved theorems and the last of each other file are read. "
            "`plpo extract` takes them all, each in its own place.",
            folder,
        )
    if lean_files := _visible(folder, "*.lean"):
        return [
            _Part(
                f"{folder / file}, line",
                lean_rows(folder / file, file.with_suffix("").as_posix()),
                file.parent.name,
            )
            for file in lean_files
        ]
    if shards := _visible(folder, "*.parquet"):
        return [_file(folder / shard) for shard in shards]
    extracted = "; name its train.jsonl or its heldout.jsonl" if (folder / "train.jsonl").exists() else ""
    raise BadInput(f"{folder}: holds no .lean or .parquet files{extracted}")


def _visible(folder: Path, pattern: str) -> list[Path]:
    """Matching files relative to `folder`, leaving out `.lake` and whatever else is hidden."""
    files = (file.relative_to(folder) for file in folder.rglob(pattern) if file.is_file())
    return sorted(file for file in files if not any(part.startswith(".") for part in file.parts))
