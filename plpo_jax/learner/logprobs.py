"""Log-probs and entropies of response tokens, with the logits of only one chunk alive at a time."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

from plpo_jax import losses
from plpo_jax.learner.packing import MicroBatch
from plpo_jax.models.policy import Policy


def logprobs(
    policy: Policy, variables: Any, batch: MicroBatch
) -> tuple[Float[Array, "samples time"], Float[Array, "samples time"]]:
    """Each response token's log-prob, and the entropy where it was drawn. Both are 0 in padding."""
    rows, unpacked = batch
    hidden, _ = policy.decoder.apply(variables, rows.tokens, rows.positions, rows.until, method="hidden")
    hidden = jax.vmap(lambda row, places: row[places])(hidden, rows.predictors)

    def measure(hidden: Array, targets: Array) -> tuple[Array, Array]:
        logits = policy.logits(hidden, variables["params"])
        chosen = jnp.sum(logits, -1, where=jnp.arange(logits.shape[-1]) == targets[..., None])
        return chosen - jax.nn.logsumexp(logits, -1), losses.entropy(lax.stop_gradient(logits))

    def skip(hidden: Array, targets: Array) -> tuple[Array, Array]:
        return (jnp.zeros(targets.shape, jnp.float32),) * 2

    @jax.checkpoint
    def chunk(inputs: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        hidden, targets, needed = inputs
        return lax.cond(needed, measure, skip, hidden, targets)

    def split(x: Array) -> Array:
        return x.reshape(len(x), -1, policy.chunk, *x.shape[2:]).swapaxes(0, 1)

    measured = lax.map(chunk, (split(hidden), split(rows.targets), split(rows.is_target).any((1, 2))))
    logp, entropy = (
        jnp.where(unpacked.mask, x.swapaxes(0, 1).reshape(-1)[unpacked.slots], 0) for x in measured
    )
    return logp, entropy
