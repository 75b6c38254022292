"""What makes two runs the same experiment."""

import hashlib
import json
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple


class Description(NamedTuple):
    experiment: dict[str, Any]
    """Must match on resume."""
    placement: dict[str, Any]
    """May change."""


def describe(*groups: Any, **inputs: str | Path | None) -> Description:
    """Flattens settings into JSON values. An input is known by its content, so it may move but not change."""
    description = Description({}, {})
    for group in groups:
        _flatten(group, description)
    for name, source in inputs.items():
        path = Path(str(source)).expanduser()
        local = source is not None and path.exists()
        description.experiment[name] = f"content {_digest(path)}" if local else source
        description.placement[name] = path.resolve() if local else source
    return Description(*json.loads(json.dumps(description, default=str)))


def differences(stored: dict[str, Any], given: dict[str, Any]) -> list[str]:
    return [
        f"--{name.replace('_', '-')} was {stored.get(name)!r} and is now {given.get(name)!r}"
        for name in stored | given
        if stored.get(name) != given.get(name)
    ]


def _flatten(group: Any, into: Description) -> None:
    for setting in fields(group):
        value = getattr(group, setting.name)
        if is_dataclass(value):
            _flatten(value, into)
        else:
            (into.placement if setting.metadata.get("placement") else into.experiment)[setting.name] = value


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
