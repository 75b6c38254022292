"""What makes two runs the same experiment.

A setting that a stored run lacks has its *older value*: the one that reproduces that run.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple, get_type_hints

UNKNOWN = "not recorded"
"""The older value of a fact that a stored run cannot tell, such as a tool's version. It matches any value."""


class Experiment(dict[str, Any]):
    """Settings by name, and in `older` what each is in a run that lacks it. One that is not there is None."""

    def __init__(self, values: Mapping[str, Any], older: Mapping[str, Any]) -> None:
        super().__init__(values)
        self.older = dict(older)


class Description(NamedTuple):
    experiment: dict[str, Any]
    """Must match on resume."""
    placement: dict[str, Any]
    """May change."""

    @property
    def older(self) -> dict[str, Any]:
        """The older value of each setting of the experiment."""
        return _older(self.experiment)

    def including(self, name: str, value: Any, *, older: Any) -> "Description":
        """A copy whose experiment has a setting that is no group's field. A run that lacks it has `older`."""
        values = self.experiment | {name: _as_json(value)}
        return Description(Experiment(values, self.older | {name: _as_json(older)}), dict(self.placement))


def describe(*groups: Any, **inputs: str | Path | None) -> Description:
    """Flattens settings into JSON values. An input is known by its content, so it may move but not change.

    A stored run that lacks an input was given none.
    """
    experiment, placement, older = dict[str, Any](), dict[str, Any](), dict[str, Any]()
    for setting, value in (pair for group in groups for pair in _flatten(group)):
        (placement if setting.metadata.get("placement") else experiment)[setting.name] = value
        older[setting.name] = _older_value(setting)
    for name, source in inputs.items():
        path = Path(str(source)).expanduser()
        local = source is not None and path.exists()
        experiment[name] = f"content {_digest(path)}" if local else source
        placement[name], older[name] = path.resolve() if local else source, None
    return Description(Experiment(_as_json(experiment), _as_json(older)), _as_json(placement))


def older_values(*groups: type) -> dict[str, Any]:
    """The older value of each field of these settings classes, and of those nested in them, as JSON values."""
    values: dict[str, Any] = {}
    for group in groups:
        types = get_type_hints(group)
        for setting in fields(group):
            kind = types[setting.name]
            nested = isinstance(kind, type) and is_dataclass(kind)
            values |= older_values(kind) if nested else {setting.name: _older_value(setting)}
    return _as_json(values)


def stored_settings(manifest: Mapping[str, Any], older: Mapping[str, Any]) -> dict[str, Any]:
    """A stored run's experiment, completed with each setting of `older` that it lacks.

    A setting that only placed the run when it was written has the value that it had there.
    """
    stored, placed = manifest["experiment"], manifest.get("placement", {})
    return stored | {name: placed.get(name, value) for name, value in older.items() if name not in stored}


def differences(stored: dict[str, Any], given: dict[str, Any]) -> list[str]:
    """A phrase for each setting that differs. What `stored` lacks has the older value that `given` carries."""
    stored = _older(given) | stored
    return [
        f"--{name.replace('_', '-')} was {stored[name]!r} and is now {given.get(name)!r}"
        for name in stored
        if stored[name] != given.get(name) and UNKNOWN not in (stored[name], given.get(name))
    ]


def _older(experiment: dict[str, Any]) -> dict[str, Any]:
    declared = experiment.older if isinstance(experiment, Experiment) else {}
    return {name: declared.get(name) for name in experiment}


def _older_value(setting: Field[Any]) -> Any:
    if "older" in setting.metadata:
        return setting.metadata["older"]
    if setting.default_factory is not MISSING:
        return setting.default_factory()
    return None if setting.default is MISSING else setting.default


def _flatten(group: Any) -> Iterator[tuple[Field[Any], Any]]:
    for setting in fields(group):
        value = getattr(group, setting.name)
        yield from _flatten(value) if is_dataclass(value) else [(setting, value)]


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(value, default=str))


def _digest(path: Path) -> str:
    if (path / "checkpoints").is_dir():  # a run used as a model: its other files do not bear on the weights
        path /= "checkpoints"
    files = [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
    digest = hashlib.sha256()
    for file in files:
        if not any(part.startswith(".") for part in file.relative_to(path).parts):
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()[:16]
