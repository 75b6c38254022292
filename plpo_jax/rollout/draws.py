"""Drawing a token. Its randomness depends on the prompt's seed, the place in the group and the step, and no more."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from plpo_jax.models.attention import MASKED
from plpo_jax.rollout.sampler import Truncation


def key_of(seed: Array, sample: Array, step: Array) -> Array:
    """The randomness of one token."""
    return jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), sample), step)


def categorical(key: Array, logits: Array) -> Array:
    """Draws a block of the vocabulary, then a token in it: exact, with 2 sqrt(V) random numbers in place of V."""
    blocks, totals = in_blocks(logits)
    return pick(key, totals, blocks.__getitem__)


def in_blocks(logits: Array) -> tuple[Float[Array, "blocks width"], Float[Array, " blocks"]]:
    """The logits in blocks, and the logit of each block. All draws from these logits share this part."""
    width = 1 << len(logits).bit_length() // 2
    blocks = jnp.pad(logits, (0, -len(logits) % width), constant_values=MASKED).reshape(-1, width)
    return blocks, jax.nn.logsumexp(blocks, -1)


def pick(key: Array, totals: Array, block_at: Callable[[Array], Array]) -> Array:
    """The rest of `categorical`."""
    coarse, fine = jax.random.split(key)
    block = jax.random.categorical(coarse, totals)
    logits = block_at(block)
    return block * len(logits) + jax.random.categorical(fine, logits)


def truncate(logits: Array, truncation: Truncation) -> Array:
    """Masks the tokens outside the top k, and then those outside the top p. Tokens that tie stay together."""
    if 0 < truncation.top_k < len(logits):
        logits = _keep_likeliest(logits, jnp.ones_like(logits), truncation.top_k)
    if truncation.top_p < 1:
        logits = _keep_likeliest(logits, jax.nn.softmax(logits), truncation.top_p)
    return logits


def _keep_likeliest(logits: Array, amounts: Array, total: float) -> Array:
    """Keeps the fewest whose amounts reach the total. The cut is found bit by bit, which is quicker than a sort."""
    bits, sign = lax.bitcast_convert_type(logits, jnp.uint32), jnp.uint32(1 << 31)
    ranks = jnp.where(bits >= sign, ~bits, bits | sign)  # integers in the order of the floats

    def refine(bit: Array, cut: Array) -> Array:
        higher = cut | sign >> jnp.uint32(bit)
        return jnp.where((jnp.sum(amounts, where=ranks >= higher) >= total) & (higher <= top), higher, cut)

    top = ranks.max()  # the likeliest token stays, even if the total rounds to 0
    return jnp.where(ranks >= lax.fori_loop(0, 32, refine, jnp.uint32(0)), logits, MASKED)
