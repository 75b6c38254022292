"""Causal attention over packed rows, block by block, in memory linear in the length.

One integer per token gives the whole mask: key s is visible to the queries t with s <= t < until[s]. In a
prefix tree laid out depth first, those are its descendants. Pairs of blocks with nothing visible are skipped.

Letters: b batch, t query, s key, k key-value head, g query head within it, d head dimension, and r for the
queries of a block over all g.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Float, Int

from plpo_jax.models.products import einsum32, row_sums

MASKED = -1e30  # finite, so that a query that sees nothing in a block gives no NaN


def attend(
    q: Float[Array, "b t k g d"],
    k: Float[Array, "b t k d"],
    v: Float[Array, "b t k d"],
    until: Int[Array, "b t"],
    *,
    block: int,
) -> Float[Array, "b t k g d"]:
    """Softmax attention under the mask that `until` gives, in blocks of `block` tokens."""
    batch, length, heads, group, width = q.shape
    block = min(block, length)

    def split(x: Array) -> Array:
        """[b, length, ...] -> [blocks, b, block, ...]"""
        x = jnp.pad(x, [(0, 0), (0, -length % block)] + [(0, 0)] * (x.ndim - 2))
        return x.reshape(batch, -1, block, *x.shape[2:]).swapaxes(0, 1)

    q, k = lax.optimization_barrier(
        (q, k)
    )  # fused with the transposition, their rotation is many times slower
    queries = jnp.moveaxis(split(q), 2, 4).reshape(-1, batch, heads, group * block, width)
    out = _blockwise(queries, split(k).swapaxes(2, 3), split(v).swapaxes(2, 3), split(until))
    out = jnp.moveaxis(out.reshape(-1, batch, heads, group, block, width), 4, 2)
    return out.swapaxes(0, 1).reshape(batch, -1, heads, group, width)[:, :length]


def _scores(q: Array, k: Array, until: Array, i: Array, j: Array) -> Float[Array, "b k r s"]:
    """Of the queries in block i for the keys in block j."""
    block = k.shape[2]
    t, s = i * block + jnp.arange(block)[:, None], j * block + jnp.arange(block)
    visible = (s == t) | ((s < t) & (t < until[:, None, :]))
    scores = einsum32("bkrd,bksd->bkrs", q, k) * q.shape[-1] ** -0.5
    return jnp.where(jnp.tile(visible, (1, q.shape[2] // block, 1))[:, None], scores, MASKED)


def _visible_blocks(until: Array) -> tuple[Array, Array]:
    """For each block of queries: the blocks of keys, those that it sees first, and how many it sees."""
    j = jnp.arange(until.shape[0])
    i = j[:, None]
    seen = (j == i) | ((j < i) & (until.max((1, 2)) > i * until.shape[2]))
    return jnp.argsort(~seen), seen.sum(-1)


@jax.custom_vjp
def _blockwise(queries: Array, k: Array, v: Array, until: Array) -> Float[Array, "blocks b k r d"]:
    return _forward(queries, k, v, until)[0]


def _forward(queries: Array, k: Array, v: Array, until: Array) -> tuple[Array, tuple[Array, ...]]:
    """The online softmax of FlashAttention (Dao et al., 2022)."""
    order, count = _visible_blocks(until)

    def query_block(i: Array) -> tuple[Array, Array]:
        q = queries[i]

        def key_block(n: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            (out, top, total), j = carry, order[i, n]
            scores = _scores(q, k[j], until[j], i, j)
            new_top = jnp.maximum(top, scores.max(-1, keepdims=True))
            weights, rescale = jnp.exp(scores - new_top), jnp.exp(top - new_top)
            out = rescale * out + einsum32("bkrs,bksd->bkrd", weights.astype(v.dtype), v[j])
            return out, new_top, rescale * total + weights.sum(-1, keepdims=True)

        zero = jnp.zeros_like(q, jnp.float32)
        out, top, total = lax.fori_loop(0, count[i], key_block, (zero, zero[..., :1] + MASKED, zero[..., :1]))
        return (out / total).astype(q.dtype), top + jnp.log(total)

    outs, log_totals = checkpoint_name(lax.map(query_block, jnp.arange(len(queries))), "attention")
    return outs, (queries, k, v, until, outs, log_totals)


def _backward(saved: tuple[Array, ...], d_outs: Array) -> tuple[Array, Array, Array, None]:
    """The keys' and values' gradients are summed transposed, which spares transposing each block of scores."""
    queries, k, v, until, outs, log_totals = saved
    order, count = _visible_blocks(until)

    def query_block(d_kv: tuple[Array, Array], i: Array) -> tuple[tuple[Array, Array], Array]:
        q, d_out = queries[i], d_outs[i]
        mean = row_sums(d_out.astype(jnp.float32) * outs[i])[..., None]
        q_t, d_out_t = lax.optimization_barrier((q.mT, d_out.mT))

        def key_block(n: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            (d_q, d_k, d_v), j = carry, order[i, n]
            weights = jnp.exp(_scores(q, k[j], until[j], i, j) - log_totals[i])
            d_weights = einsum32("bkrd,bksd->bkrs", d_out, v[j])
            d_scores = (weights * (d_weights - mean) * q.shape[-1] ** -0.5).astype(q.dtype)
            return (
                d_q + einsum32("bkrs,bksd->bkrd", d_scores, k[j]),
                d_k.at[j].add(einsum32("bkdr,bkrs->bkds", q_t, d_scores)),
                d_v.at[j].add(einsum32("bkdr,bkrs->bkds", d_out_t, weights.astype(v.dtype))),
            )

        d_q, d_k, d_v = lax.fori_loop(0, count[i], key_block, (jnp.zeros_like(q, jnp.float32), *d_kv))
        return (d_k, d_v), d_q.astype(q.dtype)

    zero = jnp.zeros_like(k.mT, jnp.float32)
    (d_k, d_v), d_q = lax.scan(query_block, (zero, zero), jnp.arange(len(queries)))
    return d_q, d_k.mT.astype(k.dtype), d_v.mT.astype(v.dtype), None


_blockwise.defvjp(_forward, _backward)
