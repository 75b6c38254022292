"""A loss of your own, with its exact checks. Train with it by `--loss examples.own_loss:truncated`."""

import jax
import jax.numpy as jnp

from plpo_jax import checks, losses


@losses.per_token  # A mean over tokens. Leave this out for a mean over sequences.
def truncated(logp, old_logp, advantage, mask, cap=2.0, *, weight=None, denominator=None):
    # Padding may hold NaN, so select with `where` before any arithmetic.
    logp = jnp.where(mask, logp.astype(jnp.float32), 0)
    log_ratio = logp - jnp.where(mask, old_logp, 0)
    ratio = jax.lax.stop_gradient(jnp.exp(jnp.minimum(log_ratio, jnp.log(cap))))
    terms = -advantage * jnp.sum(ratio * logp, axis=-1)

    if weight is not None:
        terms = weight * terms
    if denominator is None:
        denominator = jnp.maximum(mask.sum(), 1)
    return terms.sum() / denominator, {"tokens": mask.sum(), "capped": jnp.sum(log_ratio > jnp.log(cap))}


if __name__ == "__main__":
    print(checks.report(truncated))
    checks.require(truncated)  # For your test suite: raises CheckFailed unless every requirement holds.
