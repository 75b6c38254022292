from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tyro

from plpo_base import require
from plpo_jax import presets
from plpo_jax.cli.options import names
from plpo_jax.proving.inputs import Configurable
from plpo_jax.settings import TrainSettings

SHAPES = Path(__file__).parent.parent / "models" / "shapes"


@dataclass(frozen=True, kw_only=True)
class Options(Configurable):
    """Compile a preset from a model's config alone, and print the memory that each device needs."""

    preset: tyro.conf.Positional[presets.Preset]
    """The algorithm."""
    model: str
    """A Hugging Face name, a folder with a config.json, or a built-in shape: qwen2.5-1.5b or qwen3-8b."""
    device_count: int = 1
    """Accelerators to plan for. If this machine has fewer, its CPU stands in for them."""
    memory_gb: float = 60.0
    """What JAX may use of each, which decides the settings that are auto. By default that is 75% of a GPU."""
    training: TrainSettings = TrainSettings()

    def presets(self) -> dict[str, Any]:
        """The preset's values for the settings that shape the computation."""
        values = presets.values("train", self.scale, self.preset)
        return {name: value for name, value in values.items() if name in set(names(TrainSettings))}


def run(options: Options) -> None:
    """Prints the memory of each stage, and the peak."""
    import jax
    from rich.console import Console
    from rich.table import Column, Table

    from plpo_jax.models import hugging_face, sharding
    from plpo_jax.training.dry_run import estimate
    from plpo_jax.training.train import tuned

    count, given = options.device_count, options.training.devices
    require(count > 0, f"--device-count must be greater than 0, not {count}")
    require(0.001 <= options.memory_gb < 1e6, f"--memory-gb must be a size in GB, not {options.memory_gb}")
    shapes = {path.name: path for path in SHAPES.iterdir()}
    config = hugging_face.read_config(
        shapes.get(options.model) or hugging_face.locate(options.model, config_only=True)
    )

    jax.config.update("jax_num_cpu_devices", count)
    found = (jax.devices() if jax.device_count() >= count else jax.devices("cpu"))[:count]
    mesh = sharding.make_mesh(replicas=given.replicas, tensor_parallel=given.tensor_parallel, devices=found)
    settings, _ = tuned(config, options.training, mesh=mesh, memory=int(options.memory_gb * 1e9))
    stages = estimate(config, settings, mesh)

    numbers = (Column(name, justify="right") for name in ("Resident", "Held", "Working", "Total"))
    table = Table("GB on each device", *numbers, box=None)
    for stage in stages:
        table.add_row(stage.name, *(f"{size / 1e9:.1f}" for size in (*stage[1:], stage.total)))
    Console().print(table)
    peak = max(stage.total for stage in stages)
    print(f"Peak: {peak / 1e9:.1f} GB on each of {count}, compiled for {found[0].platform}.")
    print("Left out: the runtime's own memory, collectives' buffers, fragmentation and host memory.")
