from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro


@dataclass(frozen=True, kw_only=True)
class Options:
    """Write a run's model as a folder that transformers loads. LoRA adapters are merged in."""

    run: tyro.conf.Positional[Path]
    """The folder of a `train` or `sft` run, or with --for-vllm any model."""
    out: Path
    """A new or empty folder."""
    iteration: int | None = None
    """Which checkpoint. None: the latest."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """bfloat16 halves the size, and rounds away small updates."""
    for_vllm: bool = False
    """Write it as a server must start in order to take a trainer's weights: untied, with no spare rows."""


def run(options: Options) -> None:
    execute(options)
    print(options.out)


def execute(options: Options) -> None:
    from plpo_jax.models import hugging_face, sharding
    from plpo_jax.rollout.vllm.weights import servable
    from plpo_jax.runs import trained

    any_model = options.for_vllm and options.iteration is None
    model = trained.open_model(options.run) if any_model else trained.open_run(options.run, options.iteration)
    hugging_face.require_vacant(options.out)
    config, params = model.config, model.load(sharding.make_mesh())
    if options.for_vllm:
        config, params = servable(config, params, model.tokenizer.size)
    hugging_face.export(options.out, config, model.tokenizer, params, options.dtype)
