"""Checks to point at a loss, an advantage or a KL term of your own. Each raises `CheckFailed` or returns."""

from plpo_jax.checks.batches import Batch, CheckFailed, random_batch
from plpo_jax.checks.enumeration import TinyPolicy
from plpo_jax.checks.gradients import (
    best_of_k_gradient,
    finite_differences,
    kl_gradient,
    off_policy_gradient,
    on_policy_gradient,
    rejection,
    same_gradient,
    zero_advantage,
)
from plpo_jax.checks.requirements import (
    accumulation,
    finiteness,
    order,
    padding,
    transformations,
    weighting,
)
from plpo_jax.checks.suite import PROPERTIES, REQUIREMENTS, failures, report, require

__all__ = [
    "PROPERTIES",
    "REQUIREMENTS",
    "Batch",
    "CheckFailed",
    "TinyPolicy",
    "accumulation",
    "best_of_k_gradient",
    "failures",
    "finite_differences",
    "finiteness",
    "kl_gradient",
    "off_policy_gradient",
    "on_policy_gradient",
    "order",
    "padding",
    "random_batch",
    "rejection",
    "report",
    "require",
    "same_gradient",
    "transformations",
    "weighting",
    "zero_advantage",
]
