"""Fine-tuning and training, each put together from its settings.

A command parses its flags into one of these, and a function of `calls` its keywords. Both then call `execute`.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

from lean_bridge.problem import Problem
from lean_bridge.reading import read_problems
from plpo_base import require
from plpo_jax import hosts, presets
from plpo_jax.proving.inputs import Inputs, Joined, TaskInputs, with_task
from plpo_jax.proving.prompts import format_for
from plpo_jax.proving.settings import Lesson, Refining, Repairing, Rewards
from plpo_jax.runs import folder, identity
from plpo_jax.settings import SftSettings, TrainSettings
from plpo_jax.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SftRun(Inputs):
    """Supervised fine-tuning on the problems' proofs."""

    out: Path
    """The run's folder, which other commands take as a --model."""
    examples: tuple[Lesson, ...] = ("proofs", "traces", "refinements")
    """What to learn, from the rows that have it. A trace takes the place of its row's bare proof."""
    verify: Literal["places", "all", "none"] = "places"
    """Which proofs Lean must accept first. places: those of `plpo extract`, so that other rows need no Lean."""
    tuning: SftSettings = SftSettings()

    def presets(self) -> dict[str, Any]:
        """The values that rank below those given."""
        return presets.values("sft", self.scale) | self.prompting.from_file()

    def execute(self) -> dict[str, Any]:
        """Gives the metrics of the epoch that is kept."""
        problems = [problem for problem in self.read_problems() if problem.proof]
        require(problems, f"no row of {self.problems} has a proof")
        model = self.open_model(self.tuning.devices)

        from plpo_jax.proving.examples import examples, verified
        from plpo_jax.training.sft import fine_tune

        form = format_for(model, self.prompting, self.tuning.limits, definitions=self.lean.fill_definitions)
        description = self._describe()
        hosts.on_leader(lambda: folder.check(self.out, "sft", description))  # now, and not after Lean's work

        def prepare() -> list[Any]:
            places_only = self.verify == "places"
            usable = (
                problems if self.verify == "none" else verified(problems, self.lean, places_only=places_only)
            )
            return examples(usable, self.examples, form, self.lean, form.fits)

        rows = fine_tune(model, hosts.on_leader(prepare), self.out, self.tuning, description)
        return min(rows, key=lambda row: row["validation_loss"]) if self.tuning.schedule.holdout else rows[-1]

    def _describe(self) -> identity.Description:
        description = identity.describe(self.tuning, self.prompting, model=self.model, problems=self.problems)
        description = description.including("fill_definitions", self.lean.fill_definitions, older=False)
        description = description.including("examples", sorted(self.examples), older=sorted(SftRun.examples))
        return description.including("verify", self.verify, older="places").including(
            "header", self.header, older=""
        )


@dataclass(frozen=True, kw_only=True)
class TrainRun(TaskInputs):
    """Training by reinforcement learning."""

    preset: presets.Preset
    """The algorithm."""
    out: Path
    """The run's folder."""
    mix: tuple[str, ...] = ()
    """More sources of problems, which are drawn beside --problems by --mix-weights."""
    label: str | None = None
    """The name of this run's arm in comparisons and reports. By default they name it by its settings."""
    training: TrainSettings = TrainSettings()
    rewards: Rewards = Rewards()
    repairing: Repairing = Repairing()
    refining: Refining = Refining()

    def presets(self) -> dict[str, Any]:
        """The values that rank below those given."""
        return presets.values("train", self.scale, self.preset) | self.prompting.from_file()

    def execute(self, task: Task | None = None) -> list[dict[str, Any]]:
        """Gives every iteration's metrics. A `task` takes the place of the one that the settings name."""
        settings, groups = self.training, (self.rewards, self.repairing, self.refining)
        if self.task and groups != (Rewards(), Repairing(), Refining()):
            log.warning(
                "The settings of repair, rewards and refinement are Lean's, and have no effect with --task"
            )
        lean: dict[str, Any] = {"repair": self.repairing.repair, "rewards": self.rewards, "all_errors": False}
        mixed = self._mixed(task)
        inputs = self.open(
            settings.devices, settings.limits, self._refining_task(), task=task, problems=mixed, **lean
        )
        with inputs as (model, task, vllm):
            from plpo_jax.training.train import train

            description = self.describe(settings, *groups, flawed_proofs=self.refining.flawed_proofs)
            mix = [identity.describe(file=source).experiment["file"] for source in self.mix]
            description = with_task(description, task).including("mix", mix, older=())
            description.placement["mix"] = list(self.mix)
            description = description.noting(
                preset=self.preset, **({"label": self.label} if self.label else {})
            )
            return train(model, task, self.out, settings, description, vllm, mixed.sizes if mixed else ())

    def _mixed(self, task: Task | None) -> Joined | None:
        if not self.mix:
            return None
        require(not (task or self.task), "--mix is for Lean's problems, and cannot go with --task")
        more: list[Sequence[Problem]] = [
            read_problems(source, self.prompting.split, header=self.header) for source in self.mix
        ]
        return Joined([self.read_problems(), *more])

    def _refining_task(self) -> Callable[..., Task] | None:
        refining, flawed = self.refining, []
        if not refining.refinement_share:
            require(not refining.flawed_proofs, "--flawed-proofs needs a --refinement-share")
            return None
        if refining.flawed_proofs:
            flawed = [problem for problem in read_problems(refining.flawed_proofs) if problem.flawed_proof]
            require(flawed, f"no row of {refining.flawed_proofs} has a flawed_proof")

        from plpo_jax.proving.refining import RefiningTask

        count = math.ceil(refining.refinement_share * self.training.schedule.prompts)
        return partial(RefiningTask, count=count, weight=refining.refinement_weight, flawed=flawed)
