import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, get_origin

import tyro

from plpo_base import BadInput, require
from plpo_jax import flags
from plpo_jax.errors import RunStopped
from plpo_jax.presets import Preset
from plpo_jax.proving.attempting import EvalRun
from plpo_jax.proving.runs import TrainRun
from plpo_jax.proving.sweeps.plan import Sweeping, from_text

COMMON = (
    "model problems out grid seeds test test_settings parallel gpus_per_run ray slurm iterations scale config"
)

Pairs = tyro.conf.UseAppendAction[tuple[tuple[str, ...], ...]]


@dataclass(frozen=True, kw_only=True)
class Options(TrainRun):
    """Train each arm of a grid with each seed, and print the comparison. The same command again resumes.
    Every flag of `plpo train` goes to every run. With --ray, it is the runs that go to the cluster.
    """

    preset: tyro.conf.Positional[tuple[Preset, ...]] = ()  # type: ignore[assignment]
    """The algorithms. Each is tried with each point of the grid."""
    model: str | None = None  # type: ignore[assignment]
    """Where every run starts: a Hugging Face name or folder, or the folder of a run."""
    out: Path | None = None  # type: ignore[assignment]
    """The sweep's folder. It gets a folder for each arm, and in that a run for each seed."""
    config: Path | None = None
    """A YAML, TOML or JSON file of these flags, which may also name `arms`. Flags override it."""
    grid: Pairs = ()
    """Settings to vary, as in learning-rate=1e-6,3e-6 group-size=8,16. Every combination is an arm."""
    test: str | None = None
    """Problems to evaluate each finished run on."""
    test_settings: Pairs = ()
    """Flags of `plpo eval` for that, as in samples=32 temperature=0.7."""
    slurm: bool = False
    """Run nothing, and print a script for sbatch that has a job for each run."""
    sweeping: Sweeping = Sweeping()

    AS_KEYWORDS: ClassVar[bool] = True

    def presets(self) -> dict[str, Any]:
        """None here, since each arm has its own."""
        return {}


def run(given: dict[str, Any]) -> None:
    from plpo_jax.proving.sweeps import slurm_array, sweep

    pairs = _pairs(given.get("grid", ()), "--grid")
    given["grid"] = {name: [_value(TrainRun, name, one) for one in text.split(",")] for name, text in pairs}
    pairs = _pairs(given.get("test_settings", ()), "--test-settings")
    given["test_settings"] = {name: _value(EvalRun, name, text) for name, text in pairs}
    if given.pop("slurm", False):
        return print(slurm_array(**given), end="")

    runs = sweep(**given)
    finished = [one.test or one.run for one in runs if not one.error]
    if finished and "only" not in given:
        from plpo_jax.report import compare

        print(compare(finished).table().text(), end="")
    if failed := len(runs) - len(finished):
        raise RunStopped(
            f"{failed} of {len(runs)} runs failed, as said above. The same command tries them again"
        )


def _pairs(groups: Sequence[Sequence[str]], flag: str) -> Iterator[tuple[str, str]]:
    seen = set()
    for word in (word for group in groups for word in group):
        name, equals, text = word.partition("=")
        require(equals, f"{flag} takes NAME=VALUE, not {word!r}")
        require(flags.spelled(name) not in seen, f"{flag} gives {name} twice")
        seen.add(flags.spelled(name))
        yield flags.spelled(name), text


def _value(group: type, name: str, text: str) -> Any:
    """A setting that takes several words has them apart by spaces, as in "mix-weights=1 1,3 1"."""
    kind = flags.kinds(group).get(name)
    try:
        several = tuple in map(get_origin, (kind, *getattr(kind, "__args__", ())))
        return from_text(group, name, shlex.split(text) if several else text.strip())
    except BadInput:
        raise
    except ValueError as error:
        raise BadInput(f"{name}={text}: {error}") from None
