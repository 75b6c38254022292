"""The distribution that is sampled and trained, and how it is computed on these devices."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from plpo_jax.errors import require
from plpo_jax.models import decoder, sharding
from plpo_jax.models.config import ModelConfig
from plpo_jax.settings import Devices, Limits

SHORT_ROW = 1024


@dataclass(frozen=True)
class Policy:
    """Sampler and learner share one, so they cannot disagree on temperature or vocabulary."""

    decoder: decoder.Decoder
    mesh: Mesh
    limits: Limits
    temperature: float
    vocabulary: int
    """The tokenizer's size. A model may have more embedding rows than that."""

    @property
    def chunk(self) -> int:
        """Tokens of a row whose logits are computed together. A row's length is a multiple of it."""
        return 2 * self.decoder.block

    def logits(self, hidden: Array, params: Any) -> Array:
        head = decoder.output_head(params)
        scores = decoder.logits(hidden, head, temperature=self.temperature, vocabulary=self.vocabulary)
        return sharding.constrain(scores, self.mesh, "batch", "", "vocab")


def make_policy(
    config: ModelConfig,
    limits: Limits,
    devices: Devices,
    *,
    temperature: float,
    vocabulary: int,
    mesh: Mesh | None = None,
) -> Policy:
    """Chooses the precision from the platform, and the size of a block from the lengths."""
    require(
        vocabulary <= config.vocab,
        f"the tokenizer has {vocabulary} tokens, but the model has embeddings for only {config.vocab}",
    )
    mesh = mesh or sharding.make_mesh(replicas=devices.replicas, tensor_parallel=devices.tensor_parallel)
    on_cpu = mesh.devices.flat[0].platform == "cpu"
    short = limits.max_prompt_tokens + limits.max_response_tokens <= SHORT_ROW
    dtype = ("float32" if on_cpu else "bfloat16") if devices.dtype == "auto" else devices.dtype
    module = decoder.Decoder(config, jnp.dtype(dtype), devices.remat, block=64 if short else 512, mesh=mesh)
    return Policy(module, mesh, limits, temperature, vocabulary)
