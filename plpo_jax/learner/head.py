"""The output head in tiles, so that no array of tokens by vocabulary is ever stored.

Letters: c chunk of tokens, b row, t token within a chunk, e embedding, v id within a block of the vocabulary.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from plpo_jax.models.policy import Policy
from plpo_jax.models.products import einsum32, row_sums


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def measure(
    policy: Policy, hidden: Float[Array, "c b t e"], head: Array, targets: Int[Array, "c b t"], used: Array
) -> tuple[Float[Array, "c b t"], Float[Array, "c b t"]]:
    """The targets' log-probs, and the entropies, which have no gradient. Chunks from `used` on are left 0."""
    return _forward(policy, hidden, head, targets, used)[0]


def _block(policy: Policy, head: Array, j: Array) -> tuple[Array, Array, Array]:
    """Its start, rows and ids. The last block overlaps the one before, and gives the rows in both an unused id."""
    width = policy.vocabulary_block
    if width == len(head):  # slicing would gather a head that is sharded
        return jnp.int32(0), head, jnp.arange(width)
    start = jnp.minimum(j * width, len(head) - width)
    ids = start + jnp.arange(width)
    return start, lax.dynamic_slice_in_dim(head, start, width), jnp.where(ids < j * width, len(head), ids)


def _forward(
    policy: Policy, hidden: Array, head: Array, targets: Array, used: Array
) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
    narrow, blocks = head.astype(hidden.dtype), -(-len(head) // policy.vocabulary_block)

    def chunk(i: Array, results: Array) -> Array:
        def tile(j: Array) -> tuple[Array, ...]:
            _, rows, ids = _block(policy, narrow, j)
            logits = policy.logits(hidden[i], rows, ids)
            top = logits.max(-1)
            shifted = logits - top[..., None]
            mass, chosen = jnp.exp(shifted), jnp.sum(logits, -1, where=ids == targets[i][..., None])
            return top, mass.sum(-1), row_sums(mass * shifted), chosen

        tops, totals, weighted, chosen = lax.map(tile, jnp.arange(blocks))
        top = tops.max(0)
        share = jnp.exp(tops - top)
        total = jnp.sum(share * totals, 0)
        entropy = jnp.log(total) - jnp.sum(share * (weighted + (tops - top) * totals), 0) / total
        log_total = top + jnp.log(total)
        return results.at[:, i].set(jnp.stack([chosen.sum(0) - log_total, entropy, log_total]))

    logp, entropy, log_total = lax.fori_loop(0, used, chunk, jnp.zeros((3, *targets.shape), jnp.float32))
    return (logp, entropy), (hidden, head, targets, used, log_total)


def _backward(policy: Policy, saved: tuple[Array, ...], cotangents: tuple[Array, Array]) -> tuple[Any, ...]:
    """Computes each tile again. The head's gradient is summed transposed, which spares transposing the tiles."""
    (hidden, head, targets, used, log_total), d_logp = saved, cotangents[0] / policy.temperature
    narrow, blocks = head.astype(hidden.dtype), -(-len(head) // policy.vocabulary_block)

    def tile(n: Array, sums: tuple[Array, Array]) -> tuple[Array, Array]:
        (d_hidden, d_head), (j, i) = sums, jnp.divmod(n, used)
        start, rows, ids = _block(policy, narrow, j)
        chances = jnp.exp(policy.logits(hidden[i], rows, ids) - log_total[i][..., None])
        d_logits = (d_logp[i][..., None] * ((ids == targets[i][..., None]) - chances)).astype(hidden.dtype)
        d_rows = einsum32("bte,btv->ev", hidden[i], d_logits) + lax.dynamic_slice_in_dim(
            d_head, start, len(ids), 1
        )
        return (
            d_hidden.at[i].add(einsum32("btv,ve->bte", d_logits, rows)),
            lax.dynamic_update_slice_in_dim(d_head, d_rows, start, 1),
        )

    zeros = jnp.zeros_like(hidden, jnp.float32), jnp.zeros_like(head.T, jnp.float32)
    d_hidden, d_head = lax.fori_loop(0, used * blocks, tile, zeros)
    return d_hidden.astype(hidden.dtype), d_head.T.astype(head.dtype), None, None


measure.defvjp(_forward, _backward)
