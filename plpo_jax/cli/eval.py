import json
from dataclasses import dataclass, replace
from typing import Any

import tyro

from plpo_base import require
from plpo_jax.proving.attempting import EvalRun

COMMON = """model problems out split lean_project samples rounds temperature top_p max_response_tokens
    prompt_file endpoint generations seconds config"""


@dataclass(frozen=True, kw_only=True)
class Options(EvalRun):
    """Sample attempts at each problem, and print pass@k and the other figures as JSON."""

    run: tyro.conf.Positional[str | None] = None
    """A run's folder, or any other model: the same as --model."""

    def presets(self) -> dict[str, Any]:
        require(not self.run or self.model in (None, self.run), f"give either {self.run} or --model")
        model = self.run or self.model
        return EvalRun.presets(replace(self, model=model)) | {"model": model}


def run(options: Options) -> None:
    print(json.dumps(execute(options), indent=2))


def execute(options: Options) -> dict[str, Any]:
    return options.execute()
