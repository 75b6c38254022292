"""Finding runs, reading what they have written so far, and putting the seeds of one experiment together."""

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path

from plpo_base import BadInput, local, require
from plpo_jax import flags
from plpo_jax.evaluation.summary import summarise
from plpo_jax.runs import folder, identity
from plpo_jax.runs.records import SET_ASIDE, Row, read_rows
from plpo_jax.settings import Attempts, EvalSettings

DEPTH = 3
"""How far below a given folder a run may be."""


@dataclass(frozen=True, eq=False)
class Run:
    """One run's folder. Each file is read when it is first needed."""

    path: Path
    name: str
    manifest: Row
    older: Mapping[str, Row] = field(default_factory=dict)
    """By kind of run, the value of each setting in a run that lacks it."""
    trained: "Run | None" = None
    """Of an evaluation, the run that made its model."""

    @property
    def origin(self) -> "Run":
        """The run that made its model, or else itself."""
        return self.trained or self

    @property
    def label(self) -> str:
        """The name that its arm was given in training, if any."""
        return str(self.origin.manifest.get("notes", {}).get("label") or "")

    @property
    def planned(self) -> int | None:
        """The iterations that its training was asked for."""
        return self.origin.manifest["placement"].get("iterations")

    @cached_property
    def choices(self) -> Row:
        """What the seeds of an arm share. An evaluation has its model's settings, and its own after `eval_`."""
        own = {name: value for name, value in self.settings.items() if name != "seed"}
        if self.kind != "eval":
            return own
        model = {"model": own.pop("model", None)}
        return (self.trained.choices if self.trained else model) | {f"eval_{n}": v for n, v in own.items()}

    def shown(self, name: str) -> str:
        """One of those choices in few words. An input that is known by its content is shown by its name."""
        run = self if name.startswith("eval_") else self.origin
        name = name.removeprefix("eval_")
        source = run.manifest["placement"].get(name)
        value = run.settings.get(name, source)
        if str(value).removeprefix("['").startswith("content ") and source:
            value = [Path(part).name for part in (source if isinstance(source, list) else [source])]
        return flags.shown(value)

    def costs(self, what: str) -> dict[int, float]:
        """The `samples` or the `seconds` of each iteration. Older runs did not record the first."""
        usual = {"samples": self.settings.get("prompts", 0) * self.settings.get("group_size", 0)}
        return {row["iteration"]: row.get(what, usual.get(what, 0)) for row in self.metrics}

    @property
    def kind(self) -> str:
        """The command that made it."""
        return self.manifest["kind"]

    @cached_property
    def settings(self) -> Row:
        """The experiment's. An input that a pipeline made from its seed is known by its name there."""
        settings, parent = self._completed(self.manifest), self.path.parent
        if (parent / folder.MANIFEST).exists():
            for name, source in self.manifest["placement"].items():
                if name in settings and isinstance(source, str) and Path(source).parent.name == parent.name:
                    settings[name] = Path(source).name
            pipeline = self._completed(folder.read_manifest(parent))
            settings |= {f"pipeline {name}": value for name, value in pipeline.items() if name != "seed"}
        return settings

    def _completed(self, manifest: Row) -> Row:
        return identity.stored_settings(manifest, self.older.get(manifest["kind"], {}))

    @cached_property
    def metrics(self) -> list[Row]:
        """A row for each iteration or epoch so far."""
        return read_rows(
            self.path / "metrics.jsonl", ["samples" if self.kind == "lemmas collect" else "iteration"]
        )

    @cached_property
    def held_out(self) -> list[Row]:
        """A row for each evaluation during training."""
        return read_rows(self.path / "heldout.jsonl", ["iteration"])

    @cached_property
    def groups(self) -> list[Row]:
        """An evaluation's attempts, or the latest iteration's rollouts."""
        latest = max(self.path.glob("rollouts/[0-9]*.jsonl"), default=self.path / "attempts.jsonl")
        return [group for group in read_rows(latest, ["samples"]) if group["samples"]]

    @property
    def finished(self) -> bool:
        """Whether it has written its summary."""
        return (self.path / "summary.json").exists()

    @cached_property
    def summary(self) -> Row:
        """Of an evaluation. One in progress is summed up as far as it has come."""
        if self.finished:
            try:
                return json.loads((self.path / "summary.json").read_bytes())
            except ValueError as error:
                raise BadInput(f"{self.path / 'summary.json'} is damaged: {error}") from None
        if not self.groups:
            return {}
        settings = identity.older_values(EvalSettings) | self.settings
        attempts = Attempts(**{setting.name: settings[setting.name] for setting in fields(Attempts)})
        return summarise(self.groups, attempts, repair=settings["repair"])

    @property
    def progress(self) -> str:
        """How far it has come, in words."""
        if self.kind in ("train", "prover train", "lemmas train --online"):
            planned = self.manifest["placement"].get("iterations")
            return f"{len(self.metrics)}{f' of {planned}' if planned else ''} iterations"
        if self.kind in ("sft", "prover sft", "lemmas train"):
            return f"{len(self.metrics)} epochs"
        if self.kind == "lemmas collect":
            return f"{len(self.metrics)} problems, {sum(row['samples'] for row in self.metrics)} samples"
        return "finished" if self.finished else "not finished"


@dataclass(frozen=True, eq=False)
class Series:
    """The seeds of one experiment."""

    runs: Sequence[Run]
    label: str = ""
    """Its name as an arm, if it has been given one."""

    @property
    def kind(self) -> str:
        """The command that made them."""
        return self.runs[0].kind

    @property
    def name(self) -> str:
        """Its label or its folders, and how many seeds it has."""
        return (self.label or self.folders) + f" ({len(self.runs)} seeds)" * (len(self.runs) > 1)

    @property
    def folders(self) -> str:
        """The runs' names, with `*` for the part in which they differ."""
        names = [run.name for run in self.runs]
        if len(names) == 1:
            return names[0]
        start = os.path.commonprefix(names)  # noqa: RUF071
        backwards = [name.removeprefix(start)[::-1] for name in names]
        end = os.path.commonprefix(backwards)[::-1]  # noqa: RUF071
        return f"{start}*{end}" if start or end else ", ".join(names)


def paths(runs: str | Path | Iterable[str | Path]) -> list[Path]:
    """One folder or several, as a user gives them."""
    return [local(one) for one in ([runs] if isinstance(runs, str | os.PathLike) else runs)]


def within(given: Path) -> list[Path]:
    """The folders of the runs in this one, in order. A link to a run gives the run's own folder."""
    require(given.is_dir(), f"{given} is not a folder")
    found = [file for depth in range(DEPTH + 1) for file in given.glob("*/" * depth + folder.MANIFEST)]
    found = [file for file in found if SET_ASIDE not in file.relative_to(given).parts]
    require(found, f"{given} is not a run and holds none: there is no {folder.MANIFEST}")
    return sorted(file.parent.resolve() for file in found)


def find(folders: Sequence[Path]) -> list[Series]:
    """The runs in these folders, with the seeds of each experiment together."""
    require(folders, "name at least one run")
    places = dict.fromkeys(path for given in folders for path in within(given))
    root, series = Path(os.path.commonpath(list(places))), list[list[Run]]()
    models = {path: model for path in places if (model := _model_of(path))}
    older = _older_values([*places, *models.values()])

    def opened(path: Path) -> Run:
        name = str(path.relative_to(root)) if root in path.parents else path.name
        return Run(path, name, folder.read_manifest(path), older)

    for path in places:
        run = replace(opened(path), trained=opened(models[path]) if path in models else None)
        fitting = [runs for runs in series if _another_seed(run, runs)]
        if fitting:
            max(fitting, key=lambda runs: runs[0].planned == run.planned).append(run)
        else:
            series.append([run])
    return [Series(runs) for runs in series]


def _model_of(path: Path) -> Path | None:
    """The run that an evaluation's model came from. The two may have been moved or copied side by side."""
    manifest = folder.read_manifest(path)
    name = manifest["placement"].get("model")
    if manifest["kind"] != "eval" or not (isinstance(name, str) and Path(name).is_absolute()):
        return None
    stored, beside = Path(name), path.parent / Path(name).name
    moved = stored.parent.name == path.parent.name or not stored.exists()
    for model in (beside, stored) if moved else (stored,):
        if (model / folder.MANIFEST).exists() and folder.read_manifest(model)["kind"] in ("train", "sft"):
            return model.resolve()
    return None


def _older_values(runs: Iterable[Path]) -> dict[str, Row]:
    """A run that has a setting records its value in one that lacks it, so the report needs no settings class."""
    older: dict[str, Row] = {}
    for path in dict.fromkeys(path for run in runs for path in (run.parent, run)):
        if (path / folder.MANIFEST).exists():
            manifest = folder.read_manifest(path)
            older.setdefault(manifest["kind"], {}).update(manifest.get("older", {}))
    return older


def _another_seed(run: Run, others: Sequence[Run]) -> bool:
    return all(
        (run.kind, run.origin.kind, run.label) == (other.kind, other.origin.kind, other.label)
        and _seeds(run) != _seeds(other)
        and not identity.differences(run.choices, other.choices)
        for other in others
    )


def _seeds(run: Run) -> tuple[object, object]:
    return run.origin.settings.get("seed"), run.settings.get("seed")
