"""From log-probabilities and advantages to a loss to minimise.

Every loss returns `(Σ weight · term / denominator, statistics)`. The statistics are unweighted sums and
counts, so with one `denominator` for a whole minibatch both parts add up across its micro-batches.
Whatever lies outside `mask`, NaN included, reaches neither. Only `logp` receives a gradient.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias, TypeVar, get_args

import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

PerToken: TypeAlias = Float[ArrayLike, "batch time"]
PerSample: TypeAlias = Float[ArrayLike, " batch"]
Mask: TypeAlias = Shaped[ArrayLike, "batch time"]
Scalar: TypeAlias = Float[Array, ""]
Statistics: TypeAlias = dict[str, Scalar]
Loss: TypeAlias = Callable[..., tuple[Scalar, Statistics]]
Rejection = Literal["sum", "average"]

MAX_LOG_RATIO = 20.0
"""Log-ratios are cut off here before the exponential. Past the bound a ratio is constant."""

_AnyLoss = TypeVar("_AnyLoss", bound=Loss)


def per_token(loss_fn: _AnyLoss) -> _AnyLoss:
    """Mark a loss as a mean over response tokens. An unmarked loss is a mean over sequences."""
    loss_fn.__dict__["per_token"] = True
    return loss_fn


def denominator(loss_fn: Loss, lengths: Int[np.ndarray, " batch"]) -> float:
    """What `loss_fn` divides by on a minibatch with these response lengths; at least 1."""
    while isinstance(loss_fn, partial) and not hasattr(loss_fn, "per_token"):
        loss_fn = loss_fn.func
    count = np.sum(lengths) if hasattr(loss_fn, "per_token") else np.count_nonzero(lengths)
    return max(float(count), 1.0)


def plpo(
    logp: PerToken,
    old_logp: PerToken,
    advantage: PerSample,
    mask: Mask,
    eps_low: float = 0.2,
    eps_high: float = 0.28,
    rejection: Rejection = "sum",
    *,
    weight: PerSample | None = None,
    denominator: ArrayLike | None = None,
) -> tuple[Scalar, Statistics]:
    """−mean over sequences of kept · exp(Δ) · A, where Δ = Σ_t (logp − old_logp). ProofAug+, Eq. 4–6."""
    mask = _checked(mask, per_token=[logp, old_logp], per_sample=[advantage, weight])
    length = mask.sum(-1)
    delta = _log_ratio(logp, old_logp, mask).sum(-1)
    tested = _tested(delta, length, rejection)
    terms, counts = _surrogate(delta, tested, _constant(advantage, length > 0), eps_low, eps_high)
    return _mean(terms, mask, weight, denominator, units=length > 0), _sizes(mask) | counts


def gspo(
    logp: PerToken,
    old_logp: PerToken,
    advantage: PerSample,
    mask: Mask,
    eps_low: float = 3e-4,
    eps_high: float = 4e-4,
    rejection: Rejection = "average",
    *,
    weight: PerSample | None = None,
    denominator: ArrayLike | None = None,
) -> tuple[Scalar, Statistics]:
    """−mean over sequences of kept · exp(Δ/|y|) · A. ProofAug+, Eq. 3."""
    mask = _checked(mask, per_token=[logp, old_logp], per_sample=[advantage, weight])
    length = mask.sum(-1)
    delta = _log_ratio(logp, old_logp, mask).sum(-1)
    average, tested = delta / jnp.maximum(length, 1), _tested(delta, length, rejection)
    terms, counts = _surrogate(average, tested, _constant(advantage, length > 0), eps_low, eps_high)
    return _mean(terms, mask, weight, denominator, units=length > 0), _sizes(mask) | counts


@per_token
def grpo(
    logp: PerToken,
    old_logp: PerToken,
    advantage: PerSample,
    mask: Mask,
    eps_low: float = 0.2,
    eps_high: float = 0.28,
    *,
    weight: PerSample | None = None,
    denominator: ArrayLike | None = None,
) -> tuple[Scalar, Statistics]:
    """−mean over tokens of kept · exp(logp − old_logp) · A, each token tested alone. ProofAug+, Eq. 2."""
    mask = _checked(mask, per_token=[logp, old_logp], per_sample=[advantage, weight])
    delta = _log_ratio(logp, old_logp, mask)
    token_advantage = _constant(jnp.asarray(advantage)[:, None], mask)
    terms, counts = _surrogate(delta, delta, token_advantage, eps_low, eps_high)
    return _mean(terms.sum(-1), mask, weight, denominator, units=mask), _sizes(mask) | counts


def plpo_token(
    logp: PerToken,
    old_logp: PerToken,
    advantage: PerToken,
    mask: Mask,
    eps_low: float = 0.2,
    eps_high: float = 0.28,
    rejection: Rejection = "sum",
    *,
    weight: PerSample | None = None,
    denominator: ArrayLike | None = None,
) -> tuple[Scalar, Statistics]:
    """−mean over sequences of Σ_t kept_t · exp(Δ_t) · A_t, where Δ_t sums up to t. ProofAug+, Eq. 12–13.

    A_t must be the old policy's advantage of token t. A sequence's advantage in its place is biased.
    """
    mask = _checked(mask, per_token=[logp, old_logp, advantage], per_sample=[weight])
    prefix = _log_ratio(logp, old_logp, mask).cumsum(-1)
    tested = _tested(prefix, mask.cumsum(-1), rejection)
    terms, counts = _surrogate(prefix, tested, _constant(advantage, mask), eps_low, eps_high)
    return _mean(terms.sum(-1), mask, weight, denominator, units=mask.any(-1)), _sizes(mask) | counts


@per_token
def likelihood(
    logp: PerToken,
    old_logp: PerToken,
    advantage: PerSample,
    mask: Mask,
    *,
    weight: PerSample | None = None,
    denominator: ArrayLike | None = None,
) -> tuple[Scalar, Statistics]:
    """−mean over tokens of A · logp: fine-tuning with A = 1, expert iteration with A = reward.

    `old_logp` is not used.
    """
    mask = _checked(mask, per_token=[logp], per_sample=[advantage, weight])
    token_advantage = _constant(jnp.asarray(advantage)[:, None], mask)
    terms = -token_advantage * _masked(logp, token_advantage != 0)
    return _mean(terms.sum(-1), mask, weight, denominator, units=mask), _sizes(mask)


def kl(
    logp: PerToken,
    old_logp: PerToken,
    ref_logp: PerToken,
    mask: Mask,
    weight: PerSample | None = None,
    denominator: ArrayLike | None = None,
) -> tuple[Scalar, Statistics]:
    """Mean over sequences of Σ_t exp(Δ_t) · (exp(x_t) − 1 − x_t), where x_t = ref_logp − logp.

    Over samples of the old policy its mean is KL(policy ‖ reference) whatever the policy is, so its
    gradient is the KL's too. That needs the gradient of the prefix ratio exp(Δ_t), even on-policy:
    it is how a token answers for the divergence of the states that it leads to.
    """
    mask = _checked(mask, per_token=[logp, old_logp, ref_logp], per_sample=[weight])
    prefix, prefix_bounded = _bound(_log_ratio(logp, old_logp, mask).cumsum(-1))
    x, x_bounded = _bound(-_log_ratio(logp, ref_logp, mask))
    estimates = jnp.sum(jnp.exp(prefix) * (jnp.expm1(x) - x), -1)
    statistics = {
        "kl": stop_gradient(estimates.sum()),
        "kl_sequences": _count(mask.any(-1)),
        "kl_bounded": _count(mask & (prefix_bounded | x_bounded)),
    }
    return _mean(estimates, mask, weight, denominator, units=mask.any(-1)), statistics


def entropy(logits: Float[ArrayLike, "*positions vocabulary"]) -> Float[Array, "*positions"]:
    """−Σ p log p of softmax(logits), in nats. A position whose logits are all −inf has entropy 0."""
    logits = _floats(logits)
    top = stop_gradient(logits.max(-1, keepdims=True))
    # exp is exactly 0 well above this floor, which keeps 0 · inf out of the sum and its gradient.
    shifted = jnp.maximum(logits - jnp.where(top == -jnp.inf, 0, top), -1e4)
    mass = jnp.exp(shifted)
    total = mass.sum(-1)
    total = jnp.where(total == 0, 1, total)
    return jnp.log(total) - jnp.sum(mass * shifted, -1) / total


def _surrogate(
    log_ratio: Float[Array, "*units"],
    tested: Float[Array, "*units"],
    advantage: Float[Array, "*units"],
    eps_low: float,
    eps_high: float,
) -> tuple[Float[Array, "*units"], Statistics]:
    """−ratio · A, or 0 in the gradient rejection area of ProofAug+, Eq. 5. `tested` is log r."""
    too_high = (advantage > 0) & (tested > jnp.log1p(eps_high))
    too_low = (advantage < 0) & (tested < jnp.log1p(-jnp.minimum(eps_low, 1)))
    judged, rejected = advantage != 0, too_high | too_low
    kept = judged & ~rejected
    log_ratio, bounded = _bound(jnp.where(kept, log_ratio, 0))
    terms = jnp.where(kept, -jnp.exp(log_ratio) * advantage, 0)
    return terms, {"judged": _count(judged), "rejected": _count(rejected), "bounded": _count(bounded)}


def _tested(
    delta: Float[Array, "*units"], length: Int[Array, "*units"], rejection: Rejection
) -> Float[Array, "*units"]:
    """The logarithm of the rejection indicator r. ProofAug+, Eq. 6 and 12."""
    if rejection not in get_args(Rejection):
        raise ValueError(f"rejection must be 'sum' or 'average', not {rejection!r}")
    return delta if rejection == "sum" else delta / jnp.maximum(length, 1)


def _bound(log_ratio: Float[Array, "*units"]) -> tuple[Float[Array, "*units"], Bool[Array, "*units"]]:
    bounded = log_ratio > MAX_LOG_RATIO
    return jnp.where(bounded, MAX_LOG_RATIO, log_ratio), bounded


def _log_ratio(
    logp: PerToken, other: PerToken, mask: Bool[Array, "batch time"]
) -> Float[Array, "batch time"]:
    # Subtract token by token: the difference of two long sums would lose the digits that matter.
    return _masked(logp, mask) - _constant(other, mask)


def _mean(
    terms: Float[Array, " batch"],
    mask: Bool[Array, "batch time"],
    weight: PerSample | None,
    denominator: ArrayLike | None,
    *,
    units: Bool[Array, "..."],
) -> Scalar:
    """Σ weight · term, over the given denominator or else the number of `units`."""
    if weight is not None:
        terms = terms * _constant(weight, mask.any(-1))
    divisor = _count(units) if denominator is None else _floats(denominator)
    return terms.sum() / jnp.where(divisor == 0, 1, divisor)


def _sizes(mask: Bool[Array, "batch time"]) -> Statistics:
    return {"sequences": _count(mask.any(-1)), "tokens": _count(mask)}


def _count(flags: Bool[Array, "..."]) -> Scalar:
    return flags.sum().astype(jnp.float32)


def _floats(values: ArrayLike) -> Array:
    array = jnp.asarray(values)
    return array.astype(jnp.promote_types(array.dtype, jnp.float32))


def _masked(values: ArrayLike, mask: Bool[Array, "..."]) -> Array:
    # Selecting, unlike multiplying by the mask, also removes NaN.
    return jnp.where(mask, _floats(values), 0)


def _constant(values: ArrayLike, mask: Bool[Array, "..."]) -> Array:
    return stop_gradient(_masked(values, mask))


def _checked(
    mask: Mask, *, per_token: list[ArrayLike], per_sample: list[ArrayLike | None]
) -> Bool[Array, "batch time"]:
    """The mask as booleans, once no array can broadcast against it by accident."""
    shape = np.shape(mask)
    if len(shape) != 2:
        raise ValueError(f"mask must have shape [batch, time], not {shape}")
    for arrays, axes, expected in (per_token, "[batch, time]", shape), (per_sample, "[batch]", shape[:1]):
        for array in arrays:
            if array is not None and np.shape(array) != expected:
                raise ValueError(f"expected an array of shape {axes} = {expected}, not {np.shape(array)}")
    return jnp.asarray(mask).astype(bool)
