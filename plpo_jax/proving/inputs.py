"""The settings that fine-tuning, training and evaluation share, and opening what they name."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from lean_bridge.problem import Problem
from lean_bridge.reading import read_problems
from lean_bridge.settings import LeanSettings
from plpo_jax import plugins
from plpo_jax.cluster.connection import connect
from plpo_jax.errors import UsageError, require
from plpo_jax.proving import pools
from plpo_jax.proving.prompts import fitting as fitting
from plpo_jax.proving.prompts import format_for
from plpo_jax.proving.settings import Prompting
from plpo_jax.rollout.generators import Generator
from plpo_jax.rollout.vllm import gpus
from plpo_jax.settings import Devices, Limits, RaySettings, VllmSettings
from plpo_jax.task import Task

if TYPE_CHECKING:
    from plpo_jax.models.hugging_face import Model
    from plpo_jax.rollout.vllm.sampler import Vllm
    from plpo_jax.runs.identity import Description

FROM_THE_RUN = (
    "prompt_style",
    "prompt_template",
    "system_prompt",
    "max_prompt_tokens",
    "max_response_tokens",
)
"""The settings that a run brings as defaults when it is used as a model."""


@dataclass(frozen=True, kw_only=True)
class Configurable:
    """Where the settings that are not given come from."""

    scale: Literal["paper", "tiny"] = "paper"
    """tiny takes the demo's sizes and learning rate."""
    config: Path | None = None
    """A TOML, JSON or YAML file of settings, named as the flags are. Flags override it."""


@dataclass(frozen=True, kw_only=True)
class Inputs(Configurable):
    """A model, problems, and how the one is given the other."""

    model: str
    """A Hugging Face name or folder, or the folder of a run."""
    problems: str | None = None
    """A file of problems, a folder of .lean files, or a Hugging Face data set."""
    header: str = ""
    """Lean text to put before each problem that imports nothing, such as "import Mathlib"."""
    prompting: Prompting = Prompting()
    lean: LeanSettings = LeanSettings()

    def read_problems(self) -> Sequence[Problem]:
        """Those of the split that was asked for."""
        require(self.problems, "--problems is required")
        return read_problems(str(self.problems), self.prompting.split, header=self.header)

    def open_model(self, devices: Devices) -> "Model":
        """Joins the other hosts first, if there are any."""
        from plpo_jax import hosts
        from plpo_jax.runs import trained

        if devices.distributed:
            hosts.join()
        return trained.open_model(self.model)


@dataclass(frozen=True, kw_only=True)
class TaskInputs(Inputs):
    """The same, with what scores the responses and what samples them."""

    task: str | None = None
    """Your own task in place of Lean, as package:Class. It is given --problems, if that is set."""
    turns: int = 1
    """Attempts in an episode. After a wrong proof the model reads Lean's errors, and answers again."""
    cluster: RaySettings = RaySettings()
    serving: VllmSettings = VllmSettings()

    @contextmanager
    def open(
        self,
        devices: Devices,
        limits: Limits,
        make: Callable[..., Task] | None = None,
        *,
        task: Task | None = None,
        generator: Generator | None = None,
        problems: Sequence[Problem] | None = None,
        **options: Any,
    ) -> Iterator[tuple[Any, Task, "Vllm | None"]]:
        """Gives the model, the task, and the vLLM servers if there are any.

        `make` is `LeanTask` or a kind of it, and is given the options. A `task`, a `generator` or `problems` that
        the caller has made take the place of the task, the model or the problems.
        """
        problems = () if self.task or task else problems or self.read_problems()
        require(self.turns >= 1, f"--turns must be at least 1, not {self.turns}")
        require(
            self.turns == 1 or problems, "--turns is for Lean; a task of your own sets its attribute `turns`"
        )
        options |= {"turns": self.turns} if self.turns > 1 else {}
        where = self.cluster.ray or ("local" if self.serving.vllm_servers else None)
        require(
            not (where == "local" and self.serving.vllm_servers and devices.distributed),
            "with --distributed, vLLM needs hosts of its own: give --ray ADDRESS or --vllm-urls",
        )

        from plpo_jax import hosts
        from plpo_jax.proving.task import LeanTask
        from plpo_jax.rollout.vllm.sampler import Vllm

        with ExitStack() as stack:
            spare = stack.enter_context(gpus.set_aside(self.serving)) if where == "local" else []
            model = generator or self.open_model(devices)
            if self.task and task is None:
                task = stack.enter_context(closing(self._own_task(self.task)))
            joined = replace(self.cluster, ray=where if hosts.is_leader() else None)
            cluster = stack.enter_context(connect(joined, spare))
            vllm = Vllm(self.serving, cluster) if self.serving.in_use else None
            if task is None:
                form = format_for(model, self.prompting, limits, definitions=self.lean.fill_definitions)
                pool = stack.enter_context(pools.for_run(self.lean, cluster.spread if cluster else None))
                hosts.on_leader(
                    lambda: pool.check_problem(problems[0])
                )  # a missing library stops the run here
                task = (make or LeanTask)(problems, pool, form, fits=form.fits, **options)
            yield model, task, vllm

    def describe(self, *settings: Any, **inputs: str | None) -> "Description":
        """What `run.json` records of these inputs and of more groups of settings. The task's own facts come later."""
        from plpo_jax.runs import identity

        groups = *settings, self.prompting, self.lean, self.cluster, self.serving
        sources = {"model": self.model, "problems": self.problems} | inputs
        description = identity.describe(*groups, **sources).including("task", self.task, older=None)
        return description.including("header", self.header, older="")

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


class Joined(Sequence[Problem]):
    """The problems of several sources, one source after another. Each is still made only when it is asked for."""

    def __init__(self, sources: Sequence[Sequence[Problem]]) -> None:
        self._sources, self.sizes = sources, list(map(len, sources))
        self._starts = [0, *accumulate(self.sizes)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        number = bisect_right(self._starts, place) - 1
        return self._sources[number][place - self._starts[number]]


def with_task(description: "Description", task: Task) -> "Description":
    """Adds what decides the rewards: Lean's version and back end, or the prompts of a task of the user's."""
    from plpo_jax import hosts
    from plpo_jax.proving.task import LeanTask
    from plpo_jax.runs import identity

    if isinstance(task, LeanTask):
        facts = hosts.on_leader(task.pool.describe)
    else:
        facts = {"task_content": identity.describe_run(None, task).experiment["task"]}
    for name, value in facts.items():
        description = description.including(name, value, older=identity.UNKNOWN)
    return description.including("turns", task.turns, older=1)


def from_run(folder: str | Path | None, kinds: Sequence[str] = ("train", "sft")) -> dict[str, Any]:
    """The prompt's style and the limits of the run of one of these kinds in that folder. Nothing if there is none."""
    from plpo_jax.runs import folder as runs

    if not (folder and (Path(folder).expanduser() / runs.MANIFEST).exists()):
        return {}
    manifest = runs.read_manifest(Path(folder).expanduser())
    stored = manifest["experiment"] if manifest["kind"] in kinds else {}
    return {name: stored[name] for name in FROM_THE_RUN if name in stored}
