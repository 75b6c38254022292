"""What the checks share: a random model, samples for it, and the product's programs, each compiled once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from plpo_jax import losses
from plpo_jax.learner.packing import Sample
from plpo_jax.learner.steps import Loss, Steps
from plpo_jax.models import lora, sharding, weights
from plpo_jax.models.config import ModelConfig, Rope
from plpo_jax.models.hugging_face import Model
from plpo_jax.models.policy import Policy, make_policy
from plpo_jax.models.tokenizer import Tokens
from plpo_jax.models.weights import Params, Weight
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.rollout.paged import sizes
from plpo_jax.settings import Devices, Limits, Optimiser
from plpo_jax.training.device_check import plain

TEMPERATURE = 0.7
OPTIMISER = Optimiser(learning_rate=1e-4)
LORA_RANK = 16
SPARE_IDS = 68
"""Embedding rows past the tokenizer's last id, which Qwen2.5 has too."""
MOST_ROWS = 8
"""Devices past these get rows of padding, which bounds the plain form's time."""


@dataclass(frozen=True, kw_only=True)
class Size:
    """The model's shape, and lengths in tokens."""

    config: ModelConfig
    row: int
    long_row: int
    kernel_rows: tuple[tuple[int, int, int], ...]
    """The (rows, length, head_dim) that a fused kernel is tried on, besides the model's own."""
    prompt: int
    response: int
    group: int
    """The sampler is given this many prompts, and draws as many responses to each."""


def _qwen2(**shape: Any) -> ModelConfig:
    return ModelConfig(family="qwen2", kv_heads=2, max_positions=32_768, rope=Rope(1e6), **shape)


SIZES = {
    "full": Size(
        config=_qwen2(layers=2, vocab=32_768, embed=1536, mlp=8960, heads=12, head_dim=128),
        row=4096,
        long_row=24_576,
        kernel_rows=((4, 384, 64), (2, 5000, 64), (1, 24_576, 128)),
        prompt=512,
        response=256,
        group=8,
    ),
    "small": Size(
        config=_qwen2(layers=1, vocab=512, embed=128, mlp=192, heads=4, head_dim=64),
        row=256,
        long_row=1536,
        kernel_rows=(),
        prompt=64,
        response=64,
        group=4,
    ),
}
"""The full size has the layers of Qwen2.5-1.5B, and the lengths of the papers' runs."""


class Rig:
    """It keeps no array on a device, so that a check which runs out of memory leaves it all to the next."""

    def __init__(self, size: Size, folder: Path | None = None) -> None:
        self.size, self.folder, self.config = size, folder, size.config
        self.plain = plain.Model(self.config, self.config.vocab - SPARE_IDS, TEMPERATURE)
        self.one_device = sharding.make_mesh(devices=jax.local_devices()[:1])
        self.fused_attention = True
        self._steps, self._sampler = cache(self._make_steps), cache(self._make_sampler)

    @cached_property
    def params(self) -> Params:
        """Random weights that bfloat16 holds exactly, as it does a published model's.

        Queries and embeddings are large, so that attention and the next token are both far from uniform.
        The last norm has random signs, or the tied head would make each token the likeliest to follow itself.
        """
        rng = np.random.default_rng(0)

        def draw(weight: Weight) -> np.ndarray:
            noise = rng.standard_normal(weight.shape, np.float32)
            if not weight.is_matrix:
                return rounded(("norm" in weight.name) + 0.1 * noise)
            return rounded(noise * (2 if weight.axes[-2] in ("q", "vocab") else 1) / weight.shape[-1] ** 0.5)

        params = jax.tree.map(draw, weights.describe(self.config))
        return params | {
            "final_norm": params["final_norm"] * rng.choice(np.array([-1, 1], np.float32), self.config.embed)
        }

    @cached_property
    def adapters(self) -> Params:
        """LoRA adapters that change each matrix by about a fifth of its size."""
        rng = np.random.default_rng(1)

        def draw(weight: Weight) -> np.ndarray:
            noise = rng.standard_normal(weight.shape, np.float32) / weight.shape[-1] ** 0.5
            return noise * (0.1 if weight.axes[-1] == "rank" else 1)

        return jax.tree.map(draw, lora.describe(self.config, LORA_RANK))

    @cached_property
    def samples(self) -> list[Sample]:
        """Enough to fill a row on each device, and two at least: groups whose responses start alike."""
        rng, samples = np.random.default_rng(2), []
        for _ in range(2 * min(max(2, jax.device_count()), MOST_ROWS)):
            prompt, start = (self.tokens(rng, self.size.row // parts) for parts in (8, 32))
            for advantage in (1.0, -0.75, -0.25):
                samples.append(Sample(prompt, start + self.tokens(rng, self.size.row // 8), advantage))
        return samples

    @cached_property
    def expected(self) -> tuple[plain.Scores, Params]:
        """The plain scores and gradient of `samples`."""
        return plain.gradient(self.plain, self.params, self.samples, self.size.row // 2)

    @cached_property
    def meshes(self) -> list[Mesh]:
        """Of all the devices: FSDP alone, and then with as many of the other axes as they allow."""
        pairs = all(len(part) % 2 == 0 for part in sharding.slices(jax.devices()))
        replicas = 2 if jax.device_count() % 8 == 0 else 1
        return [sharding.make_mesh()] + (
            [sharding.make_mesh(replicas=replicas, tensor_parallel=2)] if pairs else []
        )

    def tokens(self, rng: np.random.Generator, most: int) -> Tokens:
        """Random ids, at least three quarters of `most`."""
        return tuple(rng.integers(self.plain.vocabulary, size=rng.integers(most * 3 // 4, most)).tolist())

    def model(self, params: Params | None = None) -> Model:
        """`params`, or the rig's own, as a model. It has no tokenizer, since the checks have no text."""

        def read(shardings: Params, dtype: Any) -> Params:
            # A copy, since on a CPU the device may take over the array's memory and update it in place.
            return sharding.place(
                jax.tree.map(lambda x: np.array(x, dtype), params or self.params), shardings
            )

        return Model(self.config, cast(Any, None), read)

    def steps(self, mesh: Mesh | None = None, *, row: int = 0, lora_rank: int = 0, **devices: Any) -> Steps:
        """The learner's programs: by default on one device, in bfloat16. `devices` are fields of `Devices`."""
        return self._steps(mesh or self.one_device, row or self.size.row, lora_rank, self._devices(**devices))

    def sampler(self, mesh: Mesh | None = None) -> JaxSampler:
        """A sampler in bfloat16, whose end token is never drawn."""
        return self._sampler(mesh or self.one_device, self._devices())

    def _devices(self, **changes: Any) -> Devices:
        return replace(Devices(dtype="bfloat16", fused_attention=self.fused_attention), **changes)

    def _make_steps(self, mesh: Mesh, row: int, lora_rank: int, devices: Devices) -> Steps:
        policy = self._policy(mesh, row // 4, row - row // 4, devices)
        settings = replace(OPTIMISER, lora_rank=lora_rank)
        return Steps(policy, Loss(losses.plpo), settings, tokens=row, samples=len(self.samples))

    def _make_sampler(self, mesh: Mesh, devices: Devices) -> JaxSampler:
        policy, group = self._policy(mesh, self.size.prompt, self.size.response, devices), self.size.group
        sampler = JaxSampler(policy, (self.plain.vocabulary,), group_size=group, batch=group**2, most=group)
        sampler.shapes = sizes.choose(policy, sampler.shapes.prompts[0], group, accelerator=True)
        return sampler

    def _policy(self, mesh: Mesh, prompt: int, response: int, devices: Devices) -> Policy:
        limits = Limits(max_prompt_tokens=prompt, max_response_tokens=response)
        policy = make_policy(
            self.config, limits, devices, temperature=TEMPERATURE, vocabulary=self.plain.vocabulary, mesh=mesh
        )
        # An accelerator takes the vocabulary and the cache whole, and is narrow throughout. Here a CPU does so too.
        return replace(
            policy,
            decoder=policy.decoder.clone(wide=False),
            vocabulary_block=self.config.vocab,
            cache_block=response,
        )


def rounded(array: np.ndarray) -> np.ndarray:
    """The nearest bfloat16 values, in float32."""
    return array.astype(jnp.bfloat16).astype(np.float32)


def response_tokens(samples: Sequence[Sample]) -> int:
    """How many tokens their responses have."""
    return sum(len(sample.response) for sample in samples)
