"""The lockstep sampler's prefill and decode, as pure functions. A group shares its prompt's cache.

Letters are those of `models.attention`, with b for the devices that split the batch. On one device p is the
prompt, n the sample within its group, and r a row: one of the p x n responses that is still being decoded.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int

from plpo_jax.models import lora, sharding
from plpo_jax.models.decoder import output_head, rotation_at
from plpo_jax.models.policy import Policy
from plpo_jax.models.sharding import constrain
from plpo_jax.models.weights import Params, Weight
from plpo_jax.rollout import caches
from plpo_jax.rollout.draws import categorical, key_of, truncate
from plpo_jax.rollout.sampler import WHOLE, Truncation


class Request(NamedTuple):
    """A batch of prompts, padded to one of a few shapes."""

    prompts: Int[Any, "b p length"]
    """Padded on the right."""
    lengths: Int[Any, "b p"]
    seeds: Int[Any, "b p"]
    budgets: Int[Any, "b p n"]
    """The most tokens in each response. Padding has 0, and costs no decoding steps."""


class Rows(NamedTuple):
    """The responses that are still being decoded."""

    response: Int[Array, "b r"]
    """Which of the p x n it is."""
    last: Int[Array, "b r"]
    """The token drawn last."""
    left: Int[Array, "b r"]
    """Tokens that it may still draw."""
    caches: list[caches.Cache]


class Progress(NamedTuple):
    """All that changes from one step of decoding to the next."""

    step: Array
    tokens: Int[Array, "b responses time"]
    """-1 where nothing was drawn."""
    rows: Rows


def unstack(policy: Policy, params: Params) -> Params:
    """The weights as `decode` takes them: in the precision of the arithmetic, and with each layer apart."""
    config = policy.decoder.config
    described = lora.describe_attached(config, lora.attached_rank(params))

    def placed(array: Array, weight: Weight) -> Array:
        layout = sharding.layout(
            policy.mesh, weight.axes[-array.ndim :], array.shape, sharding.DECODING_RULES
        )
        return lax.with_sharding_constraint(array.astype(policy.decoder.dtype), layout)

    def apart(tree: Params, layer: Callable[[int], Params]) -> Params:
        return tree | {"layers": list(map(layer, range(config.layers)))}

    arrays = apart(params, lambda i: jax.tree.map(itemgetter(i), params["layers"]))
    return jax.tree.map(placed, arrays, apart(described, lambda _: described["layers"]))


def prefill(
    policy: Policy,
    stop_ids: tuple[int, ...],
    params: Params,
    request: Request,
    truncation: Truncation = WHOLE,
) -> tuple[list[caches.Cache], Progress]:
    """Each layer's keys and values for the prompts, and every response's first token."""
    decoder, time = policy.decoder, policy.limits.max_response_tokens
    devices, count, group = request.budgets.shape
    prompts, lengths = request.prompts.reshape(devices * count, -1), request.lengths.reshape(-1, 1)
    positions = jnp.broadcast_to(jnp.arange(prompts.shape[1]), prompts.shape)
    until = jnp.where(positions < lengths, lengths, positions + 1)
    apply: Any = decoder.apply
    hidden, filled = apply({"params": params}, prompts, positions, until, method="hidden")
    shared = [
        caches.Cache(*(x[i].reshape(devices, count, *x.shape[2:]).swapaxes(2, 3) for x in filled))
        for i in range(decoder.config.layers)
    ]

    response = jnp.broadcast_to(jnp.arange(count * group), (devices, count * group))
    own = [caches.blank(policy, *response.shape) for _ in shared]
    rows = Rows(response, jnp.zeros_like(response), request.budgets.reshape(response.shape), own)
    ends = jnp.take_along_axis(hidden, lengths[..., None] - 1, axis=1).reshape(devices, count, -1)
    logits = jnp.repeat(policy.logits(ends, output_head(params)), group, axis=1)
    start = Progress(jnp.int32(0), jnp.full((*response.shape, time), -1), rows)
    return shared, _placed(policy, _draw(logits, stop_ids, truncation, request, start))


def decode(
    policy: Policy,
    stop_ids: tuple[int, ...],
    params: Params,
    request: Request,
    shared: list[caches.Cache],
    progress: Progress,
    floor: int,
    truncation: Truncation = WHOLE,
) -> Progress:
    """Goes on until no device has more than `floor` unfinished rows."""
    outer = {name: x for name, x in params.items() if name != "layers"}
    apply: Any = policy.decoder.apply
    # A table made outside the loop. Inside it, XLA would compute the sines again in every layer.
    cos, sin = rotation_at(
        policy.decoder.config, jnp.arange(request.prompts.shape[2] + progress.tokens.shape[2])
    )

    def advance(now: Progress) -> Progress:
        rows, written = now.rows, now.step - 1
        where = caches.Where(request.lengths, rows.response, request.budgets.shape[2], written)
        positions = _of_prompt(request.lengths, request, rows) + written
        contexts = [(where, *layer) for layer in zip(shared, rows.caches, strict=True)]
        inputs = params["layers"], rows.last, (cos[positions], sin[positions]), caches.attend, contexts
        hidden, own = apply({"params": outer}, *inputs, method="step")
        return _draw(
            policy.logits(hidden, output_head(outer)),
            stop_ids,
            truncation,
            request,
            now._replace(rows=rows._replace(caches=own)),
        )

    return _placed(
        policy, lax.while_loop(lambda now: (now.rows.left > 0).sum(1).max() > floor, advance, progress)
    )


def retire(policy: Policy, progress: Progress, size: int) -> Progress:
    """Keeps `size` rows on each device, the unfinished ones first."""
    kept = jnp.argsort(progress.rows.left == 0, axis=1)[:, :size]
    rows = jax.tree.map(lambda x: jax.vmap(lambda x, kept: x[kept])(x, kept), progress.rows)
    return _placed(policy, progress._replace(rows=rows))


def _draw(
    logits: Array, stop_ids: tuple[int, ...], truncation: Truncation, request: Request, now: Progress
) -> Progress:
    """A token's randomness depends on its prompt's seed, its place in the group and the step, not on its row."""
    rows = now.rows

    def token(seed: Array, sample: Array, logits: Array) -> Array:
        return categorical(key_of(seed, sample, now.step), truncate(logits, truncation))

    seeds, samples = _of_prompt(request.seeds, request, rows), rows.response % request.budgets.shape[2]
    drawn = jax.vmap(jax.vmap(token))(seeds, samples, logits)
    tokens = jax.vmap(lambda tokens, response, new: tokens.at[response, now.step].set(new))(
        now.tokens, rows.response, jnp.where(rows.left > 0, drawn, -1)
    )
    left = jnp.where(jnp.isin(drawn, jnp.array(stop_ids)), 0, jnp.maximum(rows.left - 1, 0))
    return Progress(now.step + 1, tokens, rows._replace(last=drawn, left=left))


def _of_prompt(values: Array, request: Request, rows: Rows) -> Array:
    return jnp.take_along_axis(values, rows.response // request.budgets.shape[2], axis=1)


def _placed(policy: Policy, progress: Progress) -> Progress:
    """One layout wherever it comes from, so that `decode` compiles once for each size."""
    rows = jax.tree.map(
        lambda x: constrain(x, policy.mesh, *(caches.AXES if x.ndim > 2 else ["batch"])), progress.rows
    )
    return Progress(progress.step, constrain(progress.tokens, policy.mesh, "batch"), rows)
