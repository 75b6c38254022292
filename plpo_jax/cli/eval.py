import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from plpo_jax import presets
from plpo_jax.cli.inputs import TaskInputs
from plpo_jax.settings import EvalSettings


@dataclass(frozen=True, kw_only=True)
class Options(TaskInputs):
    """Sample attempts at each problem, and print pass@k and the other figures as JSON."""

    out: Path | None = None
    """A folder for the summary, every attempt and the proved theorems. The same command again resumes."""
    evaluation: EvalSettings = EvalSettings()

    def presets(self) -> dict[str, Any]:
        return presets.values("eval", self.scale)


def run(options: Options) -> None:
    print(json.dumps(execute(options), indent=2))


def execute(options: Options) -> dict[str, Any]:
    settings = options.evaluation
    repair = "always" if settings.repair else "off"
    with options.open(settings.devices, settings.limits, repair=repair) as (model, task, vllm):
        from plpo_jax.evaluation.evaluate import evaluate

        description = options.describe(settings) if options.out else None
        return evaluate(model, task, settings, options.out, description, vllm)
