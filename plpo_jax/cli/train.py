import json
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tyro

from lean_bridge.reading import read_problems
from plpo_jax import presets
from plpo_jax.cli.inputs import TaskInputs
from plpo_jax.errors import require
from plpo_jax.proving.settings import Refining, Repairing, Rewards
from plpo_jax.settings import TrainSettings
from plpo_jax.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options(TaskInputs):
    """Train by reinforcement learning, and print the last iteration's metrics. The same command again resumes."""

    preset: tyro.conf.Positional[presets.Preset]
    """The algorithm."""
    out: Path
    """The run's folder."""
    training: TrainSettings = TrainSettings()
    rewards: Rewards = Rewards()
    repairing: Repairing = Repairing()
    refining: Refining = Refining()

    def presets(self) -> dict[str, Any]:
        return presets.values("train", self.scale, self.preset)


def run(options: Options) -> None:
    print(json.dumps(execute(options)[-1]))


def execute(options: Options) -> list[dict[str, Any]]:
    settings, refining = options.training, options.refining
    if options.task and (options.repairing, options.rewards, refining) != (
        Repairing(),
        Rewards(),
        Refining(),
    ):
        log.warning(
            "The settings of repair, rewards and refinement are Lean's, and have no effect with --task"
        )
    lean = {"repair": options.repairing.repair, "rewards": options.rewards}
    inputs = options.open(settings.devices, settings.limits, _refining_task(options), **lean)
    with inputs as (model, task, vllm):
        from plpo_jax.training.train import train

        groups = settings, options.rewards, options.repairing, refining
        description = options.describe(*groups, flawed_proofs=refining.flawed_proofs)
        return train(model, task, options.out, settings, description, vllm)


def _refining_task(options: Options) -> Callable[..., Task] | None:
    refining, flawed = options.refining, []
    if not refining.refinement_share:
        require(not refining.flawed_proofs, "--flawed-proofs needs a --refinement-share")
        return None
    if refining.flawed_proofs:
        flawed = [problem for problem in read_problems(refining.flawed_proofs) if problem.flawed_proof]
        require(flawed, f"no row of {refining.flawed_proofs} has a flawed_proof")

    from plpo_jax.proving.refining import RefiningTask

    count = math.ceil(refining.refinement_share * options.training.schedule.prompts)
    return partial(RefiningTask, count=count, weight=refining.refinement_weight, flawed=flawed)
