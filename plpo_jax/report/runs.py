"""Finding runs, reading what they have written so far, and putting the seeds of one experiment together."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

from plpo_jax.errors import require
from plpo_jax.evaluation.summary import summarise
from plpo_jax.runs import folder
from plpo_jax.runs.records import Row, read_rows
from plpo_jax.settings import Attempts

DEPTH = 3
"""How far below a given folder a run may be."""


@dataclass(frozen=True, eq=False)
class Run:
    path: Path
    name: str
    manifest: Row

    @property
    def kind(self) -> str:
        return self.manifest["kind"]

    @cached_property
    def settings(self) -> Row:
        """The experiment's. An input that a pipeline made from its seed is known by its name there."""
        settings, parent = dict(self.manifest["experiment"]), self.path.parent
        if (parent / folder.MANIFEST).exists():
            for name, source in self.manifest["placement"].items():
                if name in settings and isinstance(source, str) and Path(source).parent.name == parent.name:
                    settings[name] = Path(source).name
            pipeline = folder.read_manifest(parent)["experiment"]
            settings |= {f"pipeline {name}": value for name, value in pipeline.items() if name != "seed"}
        return settings

    @cached_property
    def metrics(self) -> list[Row]:
        return read_rows(self.path / "metrics.jsonl")

    @cached_property
    def held_out(self) -> list[Row]:
        return read_rows(self.path / "heldout.jsonl")

    @cached_property
    def groups(self) -> list[Row]:
        """An evaluation's attempts, or the latest iteration's rollouts."""
        latest = max(self.path.glob("rollouts/[0-9]*.jsonl"), default=self.path / "attempts.jsonl")
        return [group for group in read_rows(latest) if group["samples"]]

    @cached_property
    def summary(self) -> Row:
        """Of an evaluation. One in progress is summed up as far as it has come."""
        if (self.path / "summary.json").exists():
            return json.loads((self.path / "summary.json").read_bytes())
        if not self.groups:
            return {}
        attempts = Attempts(
            **{f.name: self.settings[f.name] for f in fields(Attempts) if f.name in self.settings}
        )
        return summarise(self.groups, attempts, repair=self.settings["repair"])

    @property
    def progress(self) -> str:
        if self.kind in ("train", "lemmas train --online"):
            return f"{len(self.metrics)} of {self.manifest['placement']['iterations']} iterations"
        if self.kind in ("sft", "lemmas train"):
            return f"{len(self.metrics)} epochs"
        if self.kind == "lemmas collect":
            return f"{len(self.metrics)} problems, {sum(row['samples'] for row in self.metrics)} samples"
        return "finished" if (self.path / "summary.json").exists() else "not finished"


@dataclass(frozen=True, eq=False)
class Series:
    """The seeds of one experiment."""

    runs: Sequence[Run]

    @property
    def kind(self) -> str:
        return self.runs[0].kind

    @property
    def name(self) -> str:
        names = [run.name for run in self.runs]
        if len(names) == 1:
            return names[0]
        start = os.path.commonprefix(names)  # noqa: RUF071
        backwards = [name.removeprefix(start)[::-1] for name in names]
        end = os.path.commonprefix(backwards)[::-1]  # noqa: RUF071
        return f"{start}*{end} ({len(names)} seeds)" if start or end else ", ".join(names)


def find(folders: Sequence[Path]) -> list[Series]:
    require(folders, "name at least one run")
    paths: dict[Path, None] = {}
    for given in folders:
        require(given.is_dir(), f"{given} is not a folder")
        found = [file for depth in range(DEPTH + 1) for file in given.glob("*/" * depth + folder.MANIFEST)]
        require(found, f"{given} is not a run and holds none: there is no {folder.MANIFEST}")
        paths |= dict.fromkeys(sorted(file.parent.resolve() for file in found))

    root, series = Path(os.path.commonpath(list(paths))), list[list[Run]]()
    for path in paths:
        run = Run(
            path, path.name if path == root else str(path.relative_to(root)), folder.read_manifest(path)
        )
        if siblings := next((runs for runs in series if _another_seed(run, runs)), None):
            siblings.append(run)
        else:
            series.append([run])
    return [Series(runs) for runs in series]


def _another_seed(run: Run, others: Sequence[Run]) -> bool:
    same = run.kind == others[0].kind and run.settings | {"seed": None} == others[0].settings | {"seed": None}
    return same and all(run.settings.get("seed") != other.settings.get("seed") for other in others)
