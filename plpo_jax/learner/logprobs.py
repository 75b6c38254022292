"""Log-probs and entropies of a micro-batch's response tokens."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from plpo_jax.learner import head
from plpo_jax.learner.packing import MicroBatch
from plpo_jax.models.decoder import output_head
from plpo_jax.models.policy import Policy


def logprobs(
    policy: Policy, variables: Any, batch: MicroBatch
) -> tuple[Float[Array, "samples time"], Float[Array, "samples time"]]:
    """Each response token's log-prob, and the entropy where it was drawn. Both are 0 in padding."""
    rows, unpacked = batch
    hidden, _ = policy.decoder.apply(variables, rows.tokens, rows.positions, rows.until, method="hidden")
    count, length = rows.tokens.shape
    chunk = min(policy.chunk, length)

    def split(x: Array) -> Array:
        return jnp.pad(x, [(0, 0), (0, -length % chunk)]).reshape(count, -1, chunk).swapaxes(0, 1)

    hidden = jax.vmap(lambda row, places: row[places], (0, 1), 1)(hidden, split(rows.predictors))
    used = split(rows.is_target).any((1, 2)).sum()
    measured = head.measure(policy, hidden, output_head(variables["params"]), split(rows.targets), used)
    logp, entropy = (
        jnp.where(unpacked.mask, x.swapaxes(0, 1).reshape(count, -1)[:, :length].ravel()[unpacked.slots], 0)
        for x in measured
    )
    return logp, entropy
