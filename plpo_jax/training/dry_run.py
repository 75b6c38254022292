"""The memory that a run needs on each device, from compiling its programs on shapes alone."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from plpo_jax.learner import packing
from plpo_jax.models import lora, sharding, weights
from plpo_jax.models.config import ModelConfig
from plpo_jax.models.policy import make_policy
from plpo_jax.rollout.paged import costs, sizes
from plpo_jax.settings import TrainSettings
from plpo_jax.training.train import programs


class Stage(NamedTuple):
    """Bytes on one device."""

    name: str
    resident: int
    """Weights, AdamW's moments and any frozen base, which stay for the whole run."""
    held: int
    """Gradients in an update; the KV caches at their largest and a gathered copy of the weights while sampling."""
    working: int
    """The compiler's temporary buffers."""

    @property
    def total(self) -> int:
        """All three."""
        return self.resident + self.held + self.working


def estimate(config: ModelConfig, settings: TrainSettings, mesh: Mesh) -> list[Stage]:
    """The memory of each stage of a run on one of the mesh's devices. No weights are read or made.

    Args:
        config: The model's shape.
        settings: The run's settings.
        mesh: The devices to plan for, which may be a CPU's stand-ins.

    Returns:
        The stages of an iteration, in order. The run needs the largest of their totals.
    """
    run = _Shapes(config, settings, mesh)
    steps, state = run.steps, run.state
    return [
        run.sampling(),
        run.stage(
            "old policy", run.batch, steps.measure, steps.variables(state.trained, run.base), run.batch
        ),
        run.gradient(),
        run.stage("optimiser", state.trained, steps.apply, state, state.trained),
    ]


def gradient_bytes(config: ModelConfig, settings: TrainSettings, mesh: Mesh, turns: int = 1) -> int:
    """The total of `estimate`'s gradient stage alone. The limits are left for the run to check."""
    return _Shapes(config, settings, mesh, turns, stored=True).gradient().total


class _Shapes:
    """A run's programs, and the shapes of what they are given."""

    def __init__(
        self, config: ModelConfig, settings: TrainSettings, mesh: Mesh, turns: int = 1, stored: bool = False
    ) -> None:
        self.settings, temperature = settings, settings.schedule.temperature
        self.policy = make_policy(
            config,
            settings.limits,
            settings.devices,
            temperature=temperature,
            vocabulary=config.vocab,
            mesh=mesh,
            stored_limits=stored,
        )
        self.steps, self.sampler = programs(self.policy, (0,), settings, turns)
        steps, described = self.steps, weights.describe(config)
        self.state = _abstract(steps.state_shapes, steps.state_layout)
        base = _abstract(described, sharding.layouts(mesh, described), self.policy.decoder.dtype)
        self.base = base if steps.keeps_base else None
        self.batch = _abstract(packing.empty(steps.shape), steps.batch_layout)

    def stage(self, name: str, held: Any, program: Any, *inputs: Any) -> Stage:
        return self._holding(
            name, held, program.lower(*inputs).compile().memory_analysis().temp_size_in_bytes
        )

    def gradient(self) -> Stage:
        trained, batch = self.state.trained, self.batch
        inputs = trained, trained, self.base, batch, np.ones(2, "f")
        return self.stage("gradient", (trained, batch), self.steps.accumulate, *inputs)

    def sampling(self) -> Stage:
        sampler, decoder, rank = self.sampler, self.policy.decoder, self.settings.optimiser.lora_rank
        apart = lora.describe_attached(decoder.config, rank if decoder.dtype != jnp.float32 else 0)
        plain = _abstract(
            apart, sharding.layouts(self.policy.mesh, apart), decoder.dtype if rank else jnp.float32
        )
        gathered = _results(sampler.unstack, plain)
        copies = gathered, self.base if rank and decoder.dtype == jnp.float32 else None
        if not sampler.lockstep:
            group_size = self.settings.schedule.group_size
            shapes = sizes.choose(self.policy, sampler.shapes.prompts[0], group_size, accelerator=True)
            pools, working = costs.largest(sampler.programs, gathered, shapes)
            return self._holding("sample", (copies, pools), working)

        request = sampler.blank(sampler.buckets[-1])
        request = _abstract(request, type(request)(*[sampler.layout] * len(request)))
        shared, progress = _results(sampler.prefill, plain, request)
        held = (
            copies,
            shared,
            progress,
            [_results(sampler.retire, progress, size) for size in sampler.sizes[1:2]],
        )
        return max(
            self.stage("sample", held, sampler.prefill, plain, request),
            self.stage("sample", held, sampler.decode, gathered, request, shared, progress, 0),
            key=lambda one: one.total,
        )

    def _holding(self, name: str, held: Any, working: int) -> Stage:
        previous = self.state.trained if self.settings.schedule.overlap else None
        return Stage(name, _bytes((self.state, self.base, previous)), _bytes(held), working)


def _results(program: Any, *inputs: Any) -> Any:
    lowered = program.lower(*inputs)
    return _abstract(lowered.out_info, lowered.compile().output_shardings)


def _abstract(tree: Any, layout: Any, dtype: Any = None) -> Any:
    return jax.tree.map(
        lambda x, s: jax.ShapeDtypeStruct(x.shape, dtype or x.dtype, sharding=s), tree, layout
    )


def _bytes(tree: Any) -> int:
    return sum(
        int(np.prod(x.sharding.shard_shape(x.shape))) * x.dtype.itemsize for x in jax.tree.leaves(tree)
    )
