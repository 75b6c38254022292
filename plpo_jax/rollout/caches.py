"""The lockstep sampler's attention: one softmax over the group's prompt and the row's own tokens so far.

Letters are those of `decoding`. A row's cache is in blocks, of which only the written ones are read.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from plpo_jax.models.attention import MASKED
from plpo_jax.models.policy import Policy
from plpo_jax.models.products import einsum32, row_sums

AXES = ("batch", "", "kv")


class Cache(NamedTuple):
    """A layer's. That of the prompts is [b p k s d], and that of the rows [b r k blocks s d]."""

    keys: Array
    values: Array


class Where(NamedTuple):
    """Where each row's prompt and new token are."""

    lengths: Int[Array, "b p"]
    response: Int[Array, "b r"]
    group: int
    position: Array
    """Of the new token in its response."""


class Part(NamedTuple):
    """A softmax over some of the keys, before it is divided by its total."""

    out: Float[Array, "*queries d"]
    top: Float[Array, "*queries 1"]
    total: Float[Array, "*queries 1"]


def blank(policy: Policy, devices: int, rows: int) -> Cache:
    """A layer's cache for rows that have no token yet."""
    decoder, time = policy.decoder, policy.limits.max_response_tokens
    blocks = -(-time // policy.cache_block)
    shape = (devices, rows, decoder.config.kv_heads, blocks, -(-time // blocks), decoder.config.head_dim)
    return Cache(jnp.zeros(shape, decoder.dtype), jnp.zeros(shape, decoder.dtype))


def attend(
    q: Float[Array, "b r k g d"], k: Array, v: Array, context: tuple[Where, Cache, Cache]
) -> tuple[Array, Cache]:
    """Writes the new token's key and value to the rows' cache, and attends to the prompt and to that cache."""
    where, shared, own = context
    blocks, size = own.keys.shape[3:5]
    block, offset = jnp.divmod(where.position, size)

    def write(cache: Array, new: Array) -> Array:
        return lax.dynamic_update_slice(cache, new[..., None, None, :], (0, 0, 0, block, offset, 0))

    own = Cache(write(own.keys, k), write(own.values, v))

    def read(i: Array | int, so_far: Part) -> Part:
        written = i * size + jnp.arange(size) <= where.position
        return _join(so_far, _part(q, own.keys[..., i, :, :], own.values[..., i, :, :], written))

    part = jax.vmap(_on_prompt, (0, 0, 0, 0, None))(q, shared, where.lengths, where.response, where.group)
    part = read(0, part) if blocks == 1 else lax.fori_loop(0, block + 1, read, part)
    return (part.out / part.total).astype(q.dtype), own


def _on_prompt(
    q: Float[Array, "r k g d"], shared: Cache, lengths: Array, response: Array, group: int
) -> Part:
    """The rows go back to their groups, so that a prompt's keys are read once."""
    count, (rows, heads, within, width) = len(lengths), q.shape
    in_prompt = jnp.arange(shared.keys.shape[2]) < lengths[:, None, None, None]
    if rows < count:  # so few are left that each is quicker alone
        return _part(q, *(x[response // group] for x in (*shared, in_prompt)))
    if rows < count * group:
        q = jnp.zeros((count * group, *q.shape[1:]), q.dtype).at[response].set(q, unique_indices=True)
    q = q.reshape(count, group, heads, within, width).swapaxes(1, 2).reshape(count, heads, -1, width)
    part = _part(q, *shared, in_prompt)

    owner, member = jnp.divmod(response, group)
    return jax.tree.map(lambda x: x.reshape(count, heads, group, within, -1)[owner, :, member], part)


def _part(q: Array, keys: Array, values: Array, visible: Array) -> Part:
    scores = jnp.where(visible, einsum32("...gd,...sd->...gs", q, keys) * q.shape[-1] ** -0.5, MASKED)
    top = scores.max(-1, keepdims=True)
    weights = jnp.exp(scores - top)
    out = einsum32("...gs,...sd->...gd", weights.astype(values.dtype), values)
    return Part(out, top, row_sums(weights)[..., None])


def _join(first: Part, second: Part) -> Part:
    top = jnp.maximum(first.top, second.top)
    a, b = jnp.exp(first.top - top), jnp.exp(second.top - top)
    return Part(a * first.out + b * second.out, top, a * first.total + b * second.total)
