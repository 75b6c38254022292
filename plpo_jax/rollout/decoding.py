"""Prefill and decode, as one pure function. A prompt's keys and values are shared by its whole group.

Letters are those of `models.attention`, with p for the prompt and n for the sample within its group.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from plpo_jax.models.attention import MASKED, einsum32
from plpo_jax.models.policy import Policy
from plpo_jax.models.sharding import constrain
from plpo_jax.models.weights import Params


class Cache(NamedTuple):
    """A layer's keys and values for the responses so far."""

    keys: Float[Array, "p n k time d"]
    values: Float[Array, "p n k time d"]


class Progress(NamedTuple):
    step: Array
    tokens: Int[Array, "p n time"]
    """-1 after a response's end."""
    ended: Bool[Array, "p n"]
    caches: list[Cache]


def generate(
    policy: Policy,
    params: Params,
    prompts: Int[Array, "p length"],
    lengths: Int[Array, " p"],
    seeds: Int[Array, " p"],
    *,
    group_size: int,
    stop_ids: tuple[int, ...],
) -> Int[Array, "p n time"]:
    """Prompts are padded on the right. One of length 0 is all padding, and costs no decoding steps."""
    decoder, time = policy.decoder, policy.limits.max_response_tokens
    apply: Any = partial(decoder.apply, {"params": params})
    config, group = decoder.config, (len(prompts), group_size)

    positions = jnp.broadcast_to(jnp.arange(prompts.shape[1]), prompts.shape)
    in_prompt = positions < lengths[:, None]
    until = jnp.where(in_prompt, lengths[:, None], positions + 1)
    hidden, prefilled = apply(prompts, positions, until, method="hidden")
    shared = [tuple(x[layer].swapaxes(1, 2) for x in prefilled) for layer in range(config.layers)]
    layers = [{name: x[layer] for name, x in params["layers"].items()} for layer in range(config.layers)]

    def draw(logits: Array, progress: Progress) -> Progress:
        keys = jax.vmap(lambda seed: jax.random.fold_in(jax.random.key(seed), progress.step))(seeds)
        drawn = jax.vmap(lambda key, scores: jax.random.categorical(key, scores, shape=(group_size,)))(
            keys, logits
        )
        tokens = progress.tokens.at[..., progress.step].set(jnp.where(progress.ended, -1, drawn))
        ended = progress.ended | jnp.isin(drawn, jnp.array(stop_ids))
        return Progress(progress.step + 1, tokens, ended, progress.caches)

    def advance(progress: Progress) -> Progress:
        last = progress.step - 1

        def attend(
            q: Array, k: Array, v: Array, context: tuple[tuple[Array, ...], Cache]
        ) -> tuple[Array, Cache]:
            prompt, own = context
            own = Cache(own.keys.at[..., last, :].set(k), own.values.at[..., last, :].set(v))
            return _attend(q, prompt, in_prompt, own, jnp.arange(time) <= last), own

        tokens, positions = jnp.maximum(progress.tokens[..., last], 0), lengths[:, None] + last
        contexts = list(zip(shared, progress.caches, strict=True))
        hidden, caches = apply(layers, tokens, positions, attend, contexts, method="step")
        return draw(policy.logits(hidden, params), progress._replace(caches=caches))

    blank = jnp.zeros((*group, config.kv_heads, time, config.head_dim), decoder.dtype)
    blank = constrain(blank, policy.mesh, "batch", "", "kv")
    unused = jnp.broadcast_to(lengths[:, None] == 0, group)
    start = Progress(
        jnp.int32(0), jnp.full((*group, time), -1), unused, [Cache(blank, blank)] * config.layers
    )
    first = policy.logits(jnp.take_along_axis(hidden, lengths[:, None, None] - 1, axis=1), params)
    return lax.while_loop(
        lambda now: (now.step < time) & ~now.ended.all(), advance, draw(first, start)
    ).tokens


def _attend(q: Array, prompt: tuple[Array, ...], in_prompt: Array, own: Cache, written: Array) -> Array:
    """One softmax over the shared prompt and the sample's own tokens."""
    prompt_keys, prompt_values = prompt
    on_prompt = jnp.where(
        in_prompt[:, None, None, None], einsum32("pnkgd,pksd->pnkgs", q, prompt_keys), MASKED
    )
    on_own = jnp.where(written, einsum32("pnkgd,pnksd->pnkgs", q, own.keys), MASKED)
    weights = jax.nn.softmax(jnp.concatenate([on_prompt, on_own], -1) * q.shape[-1] ** -0.5).astype(q.dtype)
    on_prompt, on_own = jnp.split(weights, [in_prompt.shape[1]], axis=-1)
    out = einsum32("pnkgs,pksd->pnkgd", on_prompt, prompt_values) + einsum32(
        "pnkgs,pnksd->pnkgd", on_own, own.values
    )
    return out.astype(q.dtype)
