"""The distribution that is sampled and trained, and how it is computed on these devices."""

import logging
from dataclasses import asdict, dataclass

import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from plpo_base import require
from plpo_jax.models import decoder, fused, products, sharding
from plpo_jax.models.attention import MASKED
from plpo_jax.models.config import ModelConfig
from plpo_jax.settings import Devices, Limits

log = logging.getLogger(__name__)

MOST_TOKENS = 1 << 20
"""In a prompt and its response, for any model."""
SHORT_ROW = 1024
CPU_VOCABULARY_BLOCK = 1024
"""A tile of logits then stays in the processor's cache."""


@dataclass(frozen=True)
class Policy:
    """Sampler and learner share one, so they cannot disagree on temperature or vocabulary."""

    decoder: decoder.Decoder
    """The Flax module, with its shape and precision."""
    mesh: Mesh
    """The devices."""
    limits: Limits
    """The most tokens in a prompt and in a response."""
    temperature: float
    """What the logits are divided by."""
    vocabulary: int
    """The tokenizer's size. A model may have more embedding rows than that."""
    chunk: int
    """Tokens of a row whose logits are computed together."""
    vocabulary_block: int
    """Ids whose logits are computed together."""
    cache_block: int
    """Tokens of a response's cache that are read together. On an accelerator, a loop over blocks would stall."""

    def logits(self, hidden: Array, head: Array, ids: Array | None = None) -> Array:
        """`ids` are those of the rows, if `head` is only a part. An id past the tokenizer's gets no mass."""
        ids = jnp.arange(len(head)) if ids is None else ids
        scores = jnp.where(ids < self.vocabulary, products.linear(hidden, head) / self.temperature, MASKED)
        return sharding.constrain(scores, self.mesh, "batch", "", "vocab")


def make_policy(
    config: ModelConfig,
    limits: Limits,
    devices: Devices,
    *,
    temperature: float,
    vocabulary: int,
    mesh: Mesh | None = None,
    stored_limits: bool = False,
) -> Policy:
    """Chooses the precision, the attention kernel and the sizes of blocks, from the platform and the lengths.

    Args:
        config: The model's shape, as in `open_model(name).config`.
        limits: The most tokens in a prompt and in a response.
        devices: The precision, and how the devices are divided.
        temperature: The logits are divided by this, in sampling and in training.
        vocabulary: The tokenizer's size. Ids from this one on get no probability.
        mesh: The devices to use. None: all of them, divided as `devices` says.
        stored_limits: The limits are those of a run that has begun, which cannot change them. If they are
            past the model's positions they then get a warning, as the default limits do.

    Returns:
        The policy, which holds no weights.

    Raises:
        BadInput: The limits are past the model's positions, or the tokenizer is too large for the model.
    """
    _check_limits(config, limits, stored_limits)
    require(
        vocabulary <= config.vocab,
        f"the tokenizer has {vocabulary} tokens, but the model has embeddings for only {config.vocab}",
    )
    mesh = mesh or sharding.make_mesh(replicas=devices.replicas, tensor_parallel=devices.tensor_parallel)
    device = mesh.devices.flat[0]
    on_cpu = device.platform == "cpu"
    short = limits.max_prompt_tokens + limits.max_response_tokens <= SHORT_ROW
    dtype = ("float32" if on_cpu else "bfloat16") if devices.dtype == "auto" else devices.dtype
    kernel = fused.choose(device, jnp.dtype(dtype), config.head_dim) if devices.fused_attention else None
    block = (fused.TILE if kernel else 64) if short else 128 if on_cpu else 512
    module = decoder.Decoder(
        config,
        jnp.dtype(dtype),
        devices.remat,
        block=block,
        mesh=mesh,
        kernel=kernel,
        wide=on_cpu,
    )
    tiled = on_cpu and sharding.shards(mesh, "vocab") == 1
    width = min(config.vocab, CPU_VOCABULARY_BLOCK) if tiled else config.vocab
    time = limits.max_response_tokens
    # XLA copies a cache of one block on a CPU, so there it has at least two.
    chunk, cache_block = (384, min(block, -(-time // 2))) if on_cpu else (1024, time)
    return Policy(module, mesh, limits, temperature, vocabulary, chunk, width, cache_block)


def _check_limits(config: ModelConfig, limits: Limits, stored: bool) -> None:
    """The limits that the user chose must fit. A default is only a ceiling, which few texts reach."""
    prompt, response = limits.max_prompt_tokens, limits.max_response_tokens
    total, positions = prompt + response, config.positions or MOST_TOKENS
    asked = f"--max-prompt-tokens {prompt} and --max-response-tokens {response} add up to {total} tokens"
    past = f"{asked}, but the model has {positions} positions (max_position_embeddings in its config.json)"
    lower = f"Lower them until they add up to {min(positions, MOST_TOKENS)} at most"
    chosen = sum(1 if limit == getattr(Limits, name) else limit for name, limit in asdict(limits).items())
    require(stored or not config.positions or chosen <= positions, f"{past}. {lower}")
    require(total <= MOST_TOKENS, f"{asked}, which is more than can be sampled or trained on. {lower}")
    if total > positions:
        log.warning("%s. The model was not trained to read or write past those.", past)
