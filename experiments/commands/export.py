from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro


@dataclass(frozen=True, kw_only=True)
class Options:
    """Write a run's model as a folder that transformers loads. LoRA adapters are merged in."""

    run: tyro.conf.Positional[Path]
    """The folder of a `train` or `sft` run."""
    out: Path
    """A new or empty folder."""
    iteration: int | None = None
    """Which checkpoint. None: the latest."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """bfloat16 halves the size, and rounds away small updates."""


def run(options: Options) -> None:
    execute(options)
    print(options.out)


def execute(options: Options) -> None:
    from plpo_jax.models import hugging_face, sharding
    from plpo_jax.runs import trained

    model = trained.open_run(options.run, options.iteration)
    hugging_face.require_vacant(options.out)
    hugging_face.export(
        options.out, model.config, model.tokenizer, model.load(sharding.make_mesh()), options.dtype
    )
