"""One Python call for each command. It takes the command's flags as keywords, and leaves the same folder."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from plpo_base import require
from plpo_jax import flags
from plpo_jax.keywords import EvalKeywords, ProveKeywords, ProverKeywords, SftKeywords, TrainKeywords
from plpo_jax.presets import Preset
from plpo_jax.proving.attempting import EvalRun, ProveRun
from plpo_jax.proving.policy.pipeline import ProverRun
from plpo_jax.proving.runs import SftRun, TrainRun
from plpo_jax.rollout.generators import Generator
from plpo_jax.task import Task

if TYPE_CHECKING:
    from plpo_jax.proving.prover.files import Result


def fine_tune(
    *, model: str | Path, problems: str | Path, out: str | Path, **settings: Unpack[SftKeywords]
) -> dict[str, Any]:
    """Fine-tunes a model on the problems' proofs, as `plpo sft` does. The same call again resumes.

    Args:
        model: A Hugging Face name or folder, or the folder of a run.
        problems: A file of problems, a folder of `.lean` files, or a Hugging Face data set.
        out: The run's folder, which other calls take as a `model`.
        **settings: Any flag of the command, such as `epochs=3`. See `Epochs`, `Optimiser` and `Prompting`.

    Returns:
        The metrics of the epoch that is kept: the best on the validation set, or else the last.

    Raises:
        BadInput: If a setting or a file must be corrected, or `out` holds another experiment.
    """
    return flags.build(SftRun, {"model": model, "problems": problems, "out": out, **settings}).execute()


def train(
    preset: Preset = "plpo",
    *,
    model: str | Path,
    out: str | Path,
    problems: str | Path | None = None,
    task: Task | str | None = None,
    **settings: Unpack[TrainKeywords],
) -> list[dict[str, Any]]:
    """Trains a model by reinforcement learning, as `plpo train` does. The same call again resumes.

    Args:
        preset: The algorithm, such as `"plpo"`, `"proofaug-plus"`, `"t-rl"` or `"grpo"`.
        model: A Hugging Face name or folder, or the folder of a run.
        out: The run's folder, which other calls take as a `model`.
        problems: A file of problems, a folder of `.lean` files, or a Hugging Face data set.
        task: A task of your own in place of Lean, or the name of its class as `"package:Class"`.
        **settings: Any flag of the command, such as `iterations=100` or `lora_rank=8`. They override the preset.
            See `Schedule`, `Objective`, `Optimiser` and `LeanSettings`. `loss` may be a function at the top
            level of a module.

    Returns:
        The metrics of every iteration, those before a resume included.

    Raises:
        BadInput: If a setting or a file must be corrected, or `out` holds another experiment.
        RunStopped: If the run cannot go on. Its last checkpoint is intact.
    """
    given = _given(settings, preset=preset, model=model, out=out, problems=problems, task=_name_of(task))
    if callable(loss := settings.get("loss")):
        given["loss"] = _importable(loss)
    return flags.build(TrainRun, given).execute(task if isinstance(task, Task) else None)


def evaluate(
    model: str | Path | Generator | None = None,
    *,
    problems: str | Path | None = None,
    out: str | Path | None = None,
    task: Task | str | None = None,
    **settings: Unpack[EvalKeywords],
) -> dict[str, Any]:
    """Measures pass@k and the other figures, as `plpo eval` does.

    Args:
        model: A Hugging Face name or folder; the folder of a run, which brings its style of prompt and its limits;
            the name of a model at the `endpoint`; or a generator of your own. None with `generations`.
            With a run of `train_prover`, or with `seconds` and no model, the attempt is that of `prove`.
        problems: A file of problems, a folder of `.lean` files, or a Hugging Face data set.
        out: A folder for the summary, every attempt and the proved theorems. The same call again resumes.
        task: A task of your own in place of Lean, or the name of its class as `"package:Class"`.
        **settings: Any flag of the command, such as `samples=32`, `endpoint=URL` or `generations=FILE`. See
            `Attempts`, `EndpointSettings` and `LeanSettings`.

    Returns:
        The summary: `pass_at_1` and the other rates, their 95% `intervals`, and the `failures` by reason.

    Raises:
        BadInput: If a setting or a file must be corrected, or `out` holds another experiment.
        RunStopped: If the responses cannot be had, as when an endpoint is down.
    """
    generator = model if isinstance(model, Generator) else None
    given = _given(
        settings, model=None if generator else model, out=out, problems=problems, task=_name_of(task)
    )
    return flags.build(EvalRun, given).execute(task if isinstance(task, Task) else None, generator)


def prove(
    file: str | Path,
    out: str | Path | None = None,
    *,
    model: str | Path | Generator | None = None,
    **settings: Unpack[ProveKeywords],
) -> list["Result"]:
    """Fills in each `sorry` of a Lean file that it can, as `plpo prove` does.

    Args:
        file: It must compile, apart from its holes. The Lake project around it is found, and must be built.
        out: The patched copy, which is saved after each proof. None with `in_place=True`.
        model: A run of `train_prover`, which guides the search. Or a language model, its run or a generator, whose
            proofs are tried beside the search's.
        **settings: Any flag of the command, such as `seconds=30`.

    Returns:
        A result for each `sorry`, in order.

    Raises:
        BadInput: If the file has no `sorry`, or has an error before its last one.
    """
    generator = model if isinstance(model, Generator) else None
    given = _given(settings, file=file, out=out, model=None if generator else model)
    return list(flags.build(ProveRun, given).execute(generator))


def train_prover(
    source: str | Path, *, out: str | Path, **settings: Unpack[ProverKeywords]
) -> dict[str, Any]:
    """Trains the small policy that guides `prove`, as `plpo train-prover` does. The same call again resumes.

    Args:
        source: A built Lake project's folder, the string `core` for the toolchain's `Init` and `Std`, or a folder
            that `extract` wrote.
        out: The run's folder, which `prove` and `evaluate` take as a `model`.
        **settings: Any flag of the command, such as `theorems=2000` or `iterations=0`.

    Returns:
        How much it learned from, how often its best choices agree with the authors' on the validation files, and
        the share of the last iteration's episodes that found a proof.

    Raises:
        BadInput: If a setting or the source must be corrected, or `out` holds another experiment.
    """
    return flags.build(ProverRun, {"source": str(source), "out": out, **settings}).execute()


def _given(settings: Mapping[str, Any], **named: Any) -> dict[str, Any]:
    """A named argument that is None was not given, so a config file may give it."""
    return {name: value for name, value in named.items() if value is not None} | dict(settings)


def _name_of(task: Task | str | None) -> str | None:
    """As `--task` would give it."""
    return f"{type(task).__module__}:{type(task).__qualname__}" if isinstance(task, Task) else task


def _importable(function: Any) -> str:
    """A run records its loss by name, so that a resume with another is refused."""
    name = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError):
        found = None
    require(found is function, f"the loss must be a function at the top level of a module, not {function!r}")
    return name
