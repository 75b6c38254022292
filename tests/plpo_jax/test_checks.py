"""Each check must catch the fault that it is there for."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from plpo_jax import advantages, checks, losses
from plpo_jax.checks import TinyPolicy


def mask_by_product(logp, old_logp, advantage, mask, **options):
    return losses.plpo(logp + 0 * logp.sum(), old_logp, advantage, mask, **options)


def empty_rows_counted(logp, old_logp, advantage, mask):
    return losses.plpo(logp, old_logp, advantage, mask, denominator=len(mask))


def early_rows_favoured(logp, old_logp, advantage, mask):
    return losses.plpo(logp, old_logp, advantage / jnp.arange(1, len(mask) + 1), mask)


def denominator_of_the_micro_batch(*batch, denominator=None):
    return losses.plpo(*batch)


def unmarked_token_mean(*batch, **options):
    return losses.grpo(*batch, **options)


def mean_as_statistic(*batch, **options):
    loss, counts = losses.plpo(*batch, **options)
    return loss, {"rate": counts["rejected"] / counts["judged"]}


def array_as_statistic(*batch):
    return losses.plpo(*batch)[0], {"lengths": batch[3].sum(-1)}


def weight_in_the_denominator(*batch, weight=None):
    return losses.plpo(*batch, weight=weight, denominator=None if weight is None else weight.sum())


def bonus_for_all(logp, old_logp, advantage, mask):
    return losses.plpo(logp, old_logp, advantage + 0.01, mask)


def unbounded_ratio(logp, old_logp, advantage, mask):
    return -jnp.mean(jnp.exp(jnp.sum((logp - old_logp) * mask, -1)) * advantage), {}


def detached_ratio(logp, old_logp, advantage, mask):
    ratio = jax.lax.stop_gradient(jnp.exp(logp - old_logp))
    return -jnp.sum(ratio * logp * mask * advantage[:, None]), {}


def token_k3(logp, old_logp, ref_logp, mask, weight, denominator):
    """GRPO's KL term: the right value on-policy, with the wrong gradient."""
    x = ref_logp - logp
    return jnp.sum(weight[:, None] * mask * (jnp.expm1(x) - x)) / denominator, {}


def token_k3_with_token_ratios(logp, old_logp, ref_logp, mask, weight, denominator):
    x = ref_logp - logp
    return jnp.sum(weight[:, None] * mask * jnp.exp(logp - old_logp) * (jnp.expm1(x) - x)) / denominator, {}


@pytest.mark.parametrize(
    ("check", "faulty", "message"),
    [
        (checks.transformations, array_as_statistic, "flat dict of scalars"),
        (checks.padding, mask_by_product, "not finite"),
        (checks.padding, empty_rows_counted, "the loss is off"),
        (checks.order, early_rows_favoured, "the loss is off"),
        (checks.accumulation, denominator_of_the_micro_batch, "the loss is off"),
        (checks.accumulation, unmarked_token_mean, "as a mean over sequences"),
        (checks.accumulation, mean_as_statistic, "the statistic 'rate'"),
        (checks.weighting, weight_in_the_denominator, "the gradient is off"),
        (checks.zero_advantage, bonus_for_all, "has a gradient"),
        (checks.finiteness, unbounded_ratio, "20,000 tokens"),
        (checks.finiteness, mean_as_statistic, "an empty mask"),
        (checks.finite_differences, detached_ratio, "is off"),
        (checks.rejection, unbounded_ratio, "still has a gradient"),
        (checks.on_policy_gradient, losses.gspo, "is off"),
        (checks.off_policy_gradient, losses.grpo, "is off"),
        (partial(checks.same_gradient, reference=losses.plpo), unbounded_ratio, "is off"),
        (partial(checks.kl_gradient, drift=0), token_k3, "is off"),
        (partial(checks.kl_gradient, drift=0), token_k3_with_token_ratios, "is off"),
        (partial(checks.best_of_k_gradient, k=3), partial(advantages.pass_at_k, k=2), "is off"),
    ],
)
def test_a_fault_is_caught(check, faulty, message):
    with pytest.raises(checks.CheckFailed, match=message):
        check(faulty)


def test_plpo_passes_every_check():
    assert checks.failures(losses.plpo) == {}


def test_require_names_what_fails():
    with pytest.raises(checks.CheckFailed, match=r"\Aaccumulation: [^\n]*\Z"):
        checks.require(unmarked_token_mean)


def test_the_tiny_policy_against_finite_differences():
    policy = TinyPolicy.random(0)
    values = np.random.default_rng(1).random(len(policy.mask))
    up, down = policy.moved(1e-6, seed=2), TinyPolicy(2 * policy.logits - policy.moved(1e-6, seed=2).logits)
    change = np.sum(policy.gradient_of_mean(values) * (up.logits - down.logits))
    assert policy.probability.sum() == pytest.approx(1)
    assert (up.probability - down.probability) @ values == pytest.approx(change, rel=1e-6)
