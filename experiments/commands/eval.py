import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from experiments import presets
from experiments.inputs import TaskInputs
from plpo_jax.settings import EvalSettings


@dataclass(frozen=True, kw_only=True)
class Options(TaskInputs):
    """Sample attempts at each problem, and print unbiased pass@k as JSON."""

    out: Path | None = None
    """A folder for the summary and every attempt with its verdict."""
    evaluation: EvalSettings = EvalSettings()

    def presets(self) -> dict[str, Any]:
        return presets.values("eval", self.scale)


def run(options: Options) -> None:
    print(json.dumps(execute(options), indent=2))


def execute(options: Options) -> dict[str, Any]:
    settings = options.evaluation
    with options.open(settings.devices) as (model, task):
        from plpo_jax.training.evaluation import evaluate

        return evaluate(
            model, task, settings, options.out, options.describe(settings) if options.out else None
        )
