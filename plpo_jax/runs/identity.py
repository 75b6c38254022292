"""What makes two runs the same experiment.

A setting that a stored run lacks has its *older value*: the one that reproduces that run.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import MISSING, Field, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, get_type_hints

from plpo_base import BadInput
from plpo_jax.runs import layout, records
from plpo_jax.settings import Auto
from plpo_jax.task import Prompt, Task

if TYPE_CHECKING:
    from plpo_jax.models.hugging_face import Model

UNKNOWN = "not recorded"
"""The older value of a fact that a stored run cannot tell, such as a tool's version. It matches any value."""
PROMPTS_READ = 1024
"""How many prompts of a lazy sequence, evenly spaced, identify it. A list or a tuple is read whole."""
WEIGHTS_READ = 200_000_000
"""A model made in memory is identified by its weights too, if it has no more than these."""


class Experiment(dict[str, Any]):
    """Settings by name, and in `older` what each is in a run that lacks it. One that is not there is None."""

    def __init__(
        self, values: Mapping[str, Any], older: Mapping[str, Any], notes: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(values)
        self.older, self.notes = dict(older), dict(notes or {})


class Description(NamedTuple):
    """What a run's `run.json` records. `describe` and `describe_run` make one."""

    experiment: dict[str, Any]
    """Must match on resume."""
    placement: dict[str, Any]
    """May change."""

    @property
    def older(self) -> dict[str, Any]:
        """The older value of each setting of the experiment."""
        return _older(self.experiment)

    @property
    def notes(self) -> dict[str, Any]:
        """The facts that `noting` added."""
        return dict(self.experiment.notes) if isinstance(self.experiment, Experiment) else {}

    def including(self, name: str, value: Any, *, older: Any) -> "Description":
        """Adds to the experiment a setting or a fact that is no field of a settings class.

        Args:
            name: Its key in `run.json`.
            value: A JSON value, which must match on resume.
            older: Its value in a stored run that lacks it. `UNKNOWN` marks a fact, which such a run cannot tell.

        Returns:
            A copy with that setting.
        """
        values, olders = self.experiment | {name: _as_json(value)}, self.older | {name: _as_json(older)}
        return Description(Experiment(values, olders, self.notes), dict(self.placement))

    def noting(self, **facts: Any) -> "Description":
        """Adds facts that are recorded for the reader, and never compared, such as the preset's name.

        Args:
            **facts: JSON values, which go under `notes` in `run.json`.

        Returns:
            A copy with those facts.
        """
        noted = Experiment(self.experiment, self.older, self.notes | _as_json(facts))
        return Description(noted, dict(self.placement))


def describe(*groups: Any, **inputs: str | Path | None) -> Description:
    """Describes a run by its settings and its inputs.

    Args:
        *groups: Settings dataclasses. Their fields, and those of the dataclasses in them, are flattened.
        **inputs: Files or folders, each known by its content, so that it may move but not change. One that is
            no local path is known by its name. A stored run that lacks an input was given none.

    Returns:
        The description.
    """
    experiment, placement, older = dict[str, Any](), dict[str, Any](), dict[str, Any]()
    for setting, value in (pair for group in groups for pair in _flatten(group)):
        (placement if setting.metadata.get("placement") else experiment)[setting.name] = (
            "auto" if isinstance(value, Auto) else value
        )
        older[setting.name] = _older_value(setting)
    for name, source in inputs.items():
        path = Path(str(source)).expanduser()
        local = source is not None and path.exists()
        experiment[name] = f"content {_digest(path)}" if local else source
        placement[name], older[name] = path.resolve() if local else source, None
    return Description(Experiment(_as_json(experiment), _as_json(older)), _as_json(placement))


def describe_run(
    model: "Model | None", work: Task | Sequence[Prompt] | Sequence[tuple[Prompt, str]], *settings: Any
) -> Description:
    """Describes a run by the objects that it is given, so that a resume with others is refused.

    A stored run that recorded neither its model nor its work accepts any, and records them from then on.

    Args:
        model: Known by the folder's content or the name that it was opened from. One made in memory is known
            by its config and, up to `WEIGHTS_READ`, its weights. None records no model.
        work: A task, known by its class's name and its prompts; or prompts; or prompts with their answers.
            Of a lazy sequence, only the length and `PROMPTS_READ` of the prompts are read.
        *settings: Settings dataclasses, as for `describe`.

    Returns:
        The description.
    """
    description = describe(*settings, **({"model": model.source} if model and model.source else {}))
    if model:
        known = description.experiment["model"] if model.source else _made_in_memory(model)
        description = description.including("model", known, older=UNKNOWN)
    if isinstance(work, Task):
        description = description.including("turns", work.turns, older=1)
        return description.including("task", f"{type(work).__name__}, {_of(work.prompts())}", older=UNKNOWN)
    return description.including("data", _of(work), older=UNKNOWN)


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
    older = _older(stored) | _older(given)
    stored = _older(given) | stored
    return [
        f"{_spoken(name, older[name])} was {stored[name]!r} and is now {given.get(name)!r}"
        for name in stored
        if stored[name] != given.get(name) and UNKNOWN not in (stored[name], given.get(name))
    ]


def _spoken(name: str, older: Any) -> str:
    """A setting's flag, or the words for a fact, which has none."""
    if older != UNKNOWN:
        return f"--{name.replace('_', '-')}"
    return "the " + name.replace("lean_", "Lean_").replace("backend", "back_end").replace("_", " ")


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


def _of(rows: Sequence[Any]) -> str:
    """Identifies prompts, or prompts with their answers."""
    count = len(rows)
    read = count if isinstance(rows, list | tuple) else min(count, PROMPTS_READ)
    chosen = (rows[i * (count - 1) // max(1, read - 1)] for i in range(read))
    pairs = ((row, None) if isinstance(row, Prompt) else row for row in chosen)
    texts = (
        json.dumps([p.id, p.text, p.system, p.chat, p.weight, p.data, answer], skipkeys=True, default=_kind)
        for p, answer in pairs
    )
    return f"{count} prompts, content {_hashed(text.encode() for text in texts)}"


def _kind(value: Any) -> str:
    """Stands for what is no JSON value, whose `repr` may differ from one process to the next."""
    return type(value).__name__


def _made_in_memory(model: "Model") -> str:
    import jax
    import numpy as np

    from plpo_jax.models import sharding, weights

    # Without its defaults, a config is the same after a later release has added a field.
    config = {setting.name: value for setting, value in _flatten(model.config) if value != setting.default}
    size = sum(math.prod(weight.shape) for weight in jax.tree.leaves(weights.describe(model.config)))
    params = model.load(sharding.make_mesh(devices=jax.local_devices()[:1])) if size <= WEIGHTS_READ else {}
    arrays = (np.asarray(array).tobytes() for array in jax.tree.leaves(params))
    return f"made in memory, content {_hashed([json.dumps(config, sort_keys=True).encode(), *arrays])}"


def _hashed(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]


def _digest(path: Path) -> str:
    """Of a run that is used as a model, only the checkpoints bear on the weights."""
    checkpoints: layout.Place = path / layout.CHECKPOINTS
    with suppress(BadInput):  # someone else's run.json
        checkpoints = layout.checkpoints_of(path)
    with layout.using(checkpoints):
        return _content(checkpoints if checkpoints.is_dir() else path)


def _content(root: layout.Place) -> str:
    digest = hashlib.sha256()
    for file in [root] if root.is_file() else sorted(_files(root)):
        parts = file.parts[len(root.parts) :]
        if not any(part.startswith(".") for part in parts) and parts[:1] != (records.SET_ASIDE,):
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())  # type: ignore[arg-type]
    return digest.hexdigest()[:16]


def _files(folder: layout.Place) -> list[Any]:
    if isinstance(folder, Path):
        return [file for file in folder.rglob("*") if file.is_file()]
    return [file for path in folder.iterdir() for file in (_files(path) if path.is_dir() else [path])]
