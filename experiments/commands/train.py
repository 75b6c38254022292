import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from experiments import presets
from experiments.inputs import TaskInputs
from plpo_jax.proving.settings import Repairing
from plpo_jax.settings import TrainSettings


@dataclass(frozen=True, kw_only=True)
class Options(TaskInputs):
    """Train by reinforcement learning, and print the last iteration's metrics. The same command again resumes."""

    preset: tyro.conf.Positional[presets.Preset]
    """The algorithm."""
    out: Path
    """The run's folder."""
    training: TrainSettings = TrainSettings()
    repairing: Repairing = Repairing()

    def presets(self) -> dict[str, Any]:
        return presets.values("train", self.scale, self.preset)


def run(options: Options) -> None:
    print(json.dumps(execute(options)[-1]))


def execute(options: Options) -> list[dict[str, Any]]:
    settings = options.training
    with options.open(settings.devices, repair=options.repairing.repair) as (model, task):
        from plpo_jax.training.train import train

        return train(model, task, options.out, settings, options.describe(settings, options.repairing))
