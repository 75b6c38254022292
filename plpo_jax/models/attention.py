"""Causal attention over packed rows.

One integer per token gives the whole mask: key s is visible to the queries t with s <= t < until[s]. A
prompt stays visible to the end of its last response, and a response only to its own end.

Letters: b batch, t query, s key, k key-value head, g query head within it, d head dimension.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

MASKED = -1e30  # finite, so that a block with nothing visible gives no NaN
DENSE_BLOCKS = 4

einsum32 = partial(jnp.einsum, preferred_element_type=jnp.float32)


def attend(
    q: Float[Array, "b t k g d"],
    k: Float[Array, "b t k d"],
    v: Float[Array, "b t k d"],
    until: Int[Array, "b t"],
    *,
    block: int,
) -> Float[Array, "b t k g d"]:
    """A row longer than a few blocks is done block by block, in memory linear in its length."""
    length = q.shape[1]
    if length <= DENSE_BLOCKS * block:
        weights = jax.nn.softmax(_scores(q, k, until, 0, 0)).astype(v.dtype)
        return einsum32("bkgts,bskd->btkgd", weights, v).astype(q.dtype)
    padded = [jnp.pad(x, [(0, 0), (0, -length % block)] + [(0, 0)] * (x.ndim - 2)) for x in (q, k, v, until)]
    padded[3] = jnp.maximum(padded[3], jnp.arange(padded[3].shape[1]) + 1)
    return _blockwise(block, *padded)[:, :length]


def _scores(q: Array, k: Array, until: Array, q_start: Array | int, k_start: Array | int) -> Array:
    t, s = q_start + jnp.arange(q.shape[1])[:, None], k_start + jnp.arange(k.shape[1])
    visible = (s <= t) & (t < until[:, None, :])
    return jnp.where(
        visible[:, None, None], einsum32("btkgd,bskd->bkgts", q, k) * q.shape[-1] ** -0.5, MASKED
    )


def _split(x: Array, block: int) -> Array:
    """[b, length, ...] -> [blocks, b, block, ...]"""
    return x.reshape(x.shape[0], -1, block, *x.shape[2:]).swapaxes(0, 1)


def _join(x: Array) -> Array:
    return x.swapaxes(0, 1).reshape(x.shape[1], -1, *x.shape[3:])


def _visible_blocks(until: Array) -> tuple[Array, Array]:
    """For each block of queries: the blocks of keys, those that it sees first, and how many it sees."""
    index = jnp.arange(until.shape[0])
    seen = (index <= index[:, None]) & (until.max((1, 2)) > index[:, None] * until.shape[2])
    return jnp.argsort(~seen), seen.sum(-1)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _blockwise(block: int, q: Array, k: Array, v: Array, until: Array) -> Array:
    return _forward(block, q, k, v, until)[0]


def _forward(block: int, *inputs: Array) -> tuple[Array, tuple[Array, ...]]:
    """The online softmax of FlashAttention (Dao et al., 2022)."""
    queries, k, v, until = (_split(x, block) for x in inputs)
    order, count = _visible_blocks(until)

    def query_block(i: Array) -> tuple[Array, Array]:
        q = queries[i]

        def key_block(n: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            (out, top, total), j = carry, order[i, n]
            scores = _scores(q, k[j], until[j], i * block, j * block)
            new_top = jnp.maximum(top, scores.max(-1, keepdims=True))
            weights, rescale = jnp.exp(scores - new_top), jnp.exp(top - new_top)
            out = rescale * out + einsum32("bkgts,bskd->bkgtd", weights.astype(v.dtype), v[j])
            return out, new_top, rescale * total + weights.sum(-1, keepdims=True)

        zero = jnp.zeros_like(jnp.moveaxis(q, 1, 3), jnp.float32)
        out, top, total = lax.fori_loop(0, count[i], key_block, (zero, zero[..., :1] + MASKED, zero[..., :1]))
        return jnp.moveaxis(out / total, 3, 1).astype(q.dtype), top + jnp.log(total)

    out, log_total = lax.map(query_block, jnp.arange(len(queries)))
    return _join(out), (queries, k, v, until, out, log_total)


def _backward(block: int, saved: tuple[Array, ...], cotangent: Array) -> tuple[Array, Array, Array, None]:
    queries, k, v, until, outs, log_total = saved
    order, count = _visible_blocks(until)
    d_outs = _split(cotangent, block)

    def query_block(d_kv: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], Array]:
        q, d_out = queries[i], d_outs[i]
        mean = einsum32("btkgd,btkgd->bkgt", d_out, outs[i])[..., None]

        def key_block(n: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            (d_q, d_k, d_v), j = carry, order[i, n]
            weights = jnp.exp(_scores(q, k[j], until[j], i * block, j * block) - log_total[i])
            d_weights = einsum32("btkgd,bskd->bkgts", d_out, v[j])
            d_scores = (weights * (d_weights - mean) * q.shape[-1] ** -0.5).astype(q.dtype)
            return (
                d_q + einsum32("bkgts,bskd->btkgd", d_scores, k[j]),
                d_k.at[j].add(einsum32("bkgts,btkgd->bskd", d_scores, q)),
                d_v.at[j].add(einsum32("bkgts,btkgd->bskd", weights.astype(v.dtype), d_out)),
            )

        d_q, d_k, d_v = lax.fori_loop(0, count[i], key_block, (jnp.zeros_like(q, jnp.float32), *d_kv))
        return (d_k, d_v), d_q.astype(q.dtype)

    zero = jnp.zeros_like(k, jnp.float32)
    (d_k, d_v), d_q = lax.scan(query_block, (zero, zero), jnp.arange(len(queries)))
    return _join(d_q), _join(d_k).astype(k.dtype), _join(d_v).astype(v.dtype), None


_blockwise.defvjp(_forward, _backward)
