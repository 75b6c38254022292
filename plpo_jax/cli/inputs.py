"""The options that `sft`, `train` and `eval` share, and opening what they name."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lean_bridge.problem import Problem
from lean_bridge.reading import read_problems
from lean_bridge.settings import LeanSettings
from plpo_jax import plugins
from plpo_jax.cluster.connection import connect
from plpo_jax.errors import UsageError, require
from plpo_jax.proving.prompts import choose_format, fitting
from plpo_jax.proving.settings import Prompting
from plpo_jax.rollout.vllm import gpus
from plpo_jax.settings import Devices, Limits, RaySettings, VllmSettings
from plpo_jax.task import Task

if TYPE_CHECKING:
    from plpo_jax.models.hugging_face import Model
    from plpo_jax.rollout.vllm.sampler import Vllm
    from plpo_jax.runs.identity import Description


@dataclass(frozen=True, kw_only=True)
class Configurable:
    scale: Literal["paper", "tiny"] = "paper"
    """tiny takes the demo's sizes and learning rate."""
    config: Path | None = None
    """A TOML, JSON or YAML file of settings, named as the flags are. Flags override it."""


@dataclass(frozen=True, kw_only=True)
class Inputs(Configurable):
    model: str
    """A Hugging Face name or folder, or the folder of a run."""
    problems: str | None = None
    """A file of problems, a folder of .lean files, or a Hugging Face data set."""
    prompting: Prompting = Prompting()
    lean: LeanSettings = LeanSettings()

    def read_problems(self) -> Sequence[Problem]:
        require(self.problems, "--problems is required")
        return read_problems(str(self.problems), self.prompting.split)

    def open_model(self, devices: Devices) -> "Model":
        from plpo_jax import hosts
        from plpo_jax.runs import trained

        if devices.distributed:
            hosts.join()
        return trained.open_model(self.model)


@dataclass(frozen=True, kw_only=True)
class TaskInputs(Inputs):
    task: str | None = None
    """Your own task in place of Lean, as package:Class. It is given --problems, if that is set."""
    cluster: RaySettings = RaySettings()
    serving: VllmSettings = VllmSettings()

    @contextmanager
    def open(
        self, devices: Devices, limits: Limits, make: Callable[..., Task] | None = None, **options: Any
    ) -> Iterator[tuple["Model", Task, "Vllm | None"]]:
        """`make` is `LeanTask` or a kind of it, and is given the options."""
        problems = () if self.task else self.read_problems()
        where = self.cluster.ray or ("local" if self.serving.vllm_servers else None)
        require(
            not (where == "local" and self.serving.vllm_servers and devices.distributed),
            "with --distributed, vLLM needs hosts of its own: give --ray ADDRESS or --vllm-urls",
        )

        from lean_bridge.pool import LeanPool
        from plpo_jax import hosts
        from plpo_jax.proving.task import LeanTask
        from plpo_jax.rollout.vllm.sampler import Vllm

        with ExitStack() as stack:
            spare = stack.enter_context(gpus.set_aside(self.serving)) if where == "local" else []
            model = self.open_model(devices)
            own = stack.enter_context(closing(self._own_task(self.task))) if self.task else None
            joined = replace(self.cluster, ray=where if hosts.is_leader() else None)
            cluster = stack.enter_context(connect(joined, spare))
            vllm = Vllm(self.serving, cluster) if self.serving.in_use else None
            if own is not None:
                yield model, own, vllm
                return
            fits = fitting(model, limits)
            form = choose_format(
                self.prompting, has_chat_template=model.tokenizer.has_chat_template, fits=fits
            )
            pool = stack.enter_context(LeanPool(self.lean, cluster.spread if cluster else None))
            hosts.on_leader(lambda: pool.check_problem(problems[0]))  # a missing library stops the run here
            yield (
                model,
                (make or LeanTask)(problems, pool, form, fits=fits, **options),
                vllm,
            )

    def describe(self, *settings: Any, **inputs: str | None) -> "Description":
        from plpo_jax.runs import identity

        groups = *settings, self.prompting, self.lean, self.cluster, self.serving
        description = identity.describe(*groups, model=self.model, problems=self.problems, **inputs)
        return description.including("task", self.task, older=None)

    def _own_task(self, name: str) -> Task:
        kind = plugins.load(name, "--task")
        require(
            isinstance(kind, type) and issubclass(kind, Task),
            f"--task {name} is not a subclass of plpo_jax.task.Task",
        )
        try:
            return kind(*([self.problems] if self.problems else []))
        except TypeError as error:
            raise UsageError(
                f"--task {name} cannot be made {'with' if self.problems else 'without'} --problems: {error}"
            ) from None
