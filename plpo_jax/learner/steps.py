"""The learner's compiled programs. They hold no weights, so a dry run can compile them from shapes alone."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

from plpo_jax import losses
from plpo_jax.learner import packing
from plpo_jax.learner.logprobs import logprobs
from plpo_jax.learner.packing import MicroBatch
from plpo_jax.models import lora, sharding, weights
from plpo_jax.models.policy import Policy
from plpo_jax.models.weights import Params
from plpo_jax.settings import Optimiser

Statistics = dict[str, Any]
SHORTEST_ROW = 512
"""A shorter one saves too little to be worth its compilation."""


@dataclass(frozen=True)
class Loss:
    """What the learner minimises: a policy loss, plus a KL term."""

    function: Callable[..., tuple[Array, Statistics]]
    """With the signature of `losses.plpo`."""
    kl_weight: float = 0.0
    """β, the weight of the KL term."""
    needs_advantage: bool = True
    """Whether a sample of zero advantage is known to add nothing to `function`."""

    @property
    def kl(self) -> losses.Loss:
        """The KL term that is normalised as `function` is."""
        return losses.kl_for(self.function)


class State(NamedTuple):
    """What a checkpoint holds of the learner."""

    trained: Params
    """fp32: the model's weights, or its LoRA adapters."""
    optimiser: Any
    nonfinite: Any
    """How many gradients in a row have not been finite."""


class Steps:
    """The programs that measure samples, add up their gradient and apply it.

    Args:
        policy: The distribution that is trained, from `make_policy`.
        loss: What is minimised.
        settings: The optimiser's settings, and LoRA's.
        tokens: About how many tokens a micro-batch has on each device. It is raised to fit the limits.
        samples: The most samples in a micro-batch.
        turns: The most responses in a sample.
    """

    def __init__(
        self, policy: Policy, loss: Loss, settings: Optimiser, *, tokens: int, samples: int, turns: int = 1
    ) -> None:
        config, mesh = policy.decoder.config, policy.mesh
        self.policy = replace(policy, decoder=policy.decoder.clone(lora_scale=settings.lora_scale))
        self.loss, self.settings, self.shape = loss, settings, _shape(policy, tokens, samples, turns)
        self.shorter = _shorter(self.shape.length, policy.decoder.block)
        """Lengths for rows that are not full. Each is compiled when it is first needed."""
        self.described = (
            lora.describe(config, settings.lora_rank) if settings.lora_rank else weights.describe(config)
        )
        self.keeps_base = bool(settings.lora_rank or loss.kl_weight)
        self._optimiser = _adamw(settings, self.described)

        whole, trained = sharding.layout(mesh), sharding.layouts(mesh, self.described)
        shapes = jax.tree.map(lambda weight: jax.ShapeDtypeStruct(weight.shape, jnp.float32), self.described)
        self.state_shapes = jax.eval_shape(self._start, shapes)
        moments = jax.tree.map(
            lambda part: trained if isinstance(part, dict) else whole,
            self.state_shapes.optimiser,
            is_leaf=lambda part: isinstance(part, dict),
        )
        self.state_layout = State(trained, moments, whole)
        rows, unpacked = packing.empty(self.shape)
        self.batch_layout = MicroBatch(
            jax.tree.map(lambda x: sharding.layout(mesh, ["batch"], x.shape), rows),
            jax.tree.map(lambda _: whole, unpacked),
        )

        self.start = jax.jit(self._start, donate_argnums=0, out_shardings=self.state_layout)
        self.zeros = jax.jit(lambda: optax.tree.zeros_like(shapes), out_shardings=trained)
        self.measure = jax.jit(lambda *inputs: logprobs(self.policy, *inputs), out_shardings=whole)
        self.accumulate = jax.jit(self._accumulate, donate_argnums=0, out_shardings=(trained, whole, whole))
        self.apply = jax.jit(self._apply, donate_argnums=0, out_shardings=(self.state_layout, whole))
        self.next_rate = jax.jit(lambda state: learning_rate(settings, state.optimiser[-1].count))

    def variables(self, trained: Params, base: Params | None) -> dict[str, Any]:
        """The decoder's variables for these trained weights, which may be adapters of `base`."""
        return {"params": base, "lora": trained} if self.settings.lora_rank else {"params": trained}

    def _start(self, trained: Params) -> State:
        return State(trained, self._optimiser.init(trained), jnp.zeros((), jnp.int32))

    def _accumulate(
        self, total: Params, trained: Params, base: Params | None, batch: MicroBatch, denominators: Any
    ) -> tuple[Params, Statistics, tuple[Array, Array]]:
        """Adds a micro-batch's gradient to `total`. The denominators, loss's and KL's, are the minibatch's.

        Also gives what `measure` would.
        """

        def objective(trained: Params) -> tuple[Array, tuple[Statistics, tuple[Array, Array]]]:
            logp, entropy = logprobs(self.policy, self.variables(trained, base), batch)
            _, mask, old_logp, ref_logp, advantage, weight, on_policy = batch.unpacked
            old_logp = jnp.where(on_policy[:, None], jax.lax.stop_gradient(logp), old_logp)
            loss, statistics = self.loss.function(
                logp, old_logp, advantage, mask, weight=weight, denominator=denominators[0]
            )
            if self.loss.kl_weight:
                kl, more = self.loss.kl(
                    logp, old_logp, ref_logp, mask, weight=weight, denominator=denominators[1]
                )
                loss, statistics = loss + self.loss.kl_weight * kl, {**more, **statistics}
            return loss, ({**statistics, "loss": loss}, (logp, entropy))

        gradient, (statistics, measured) = jax.grad(objective, has_aux=True)(trained)
        return optax.tree.add(total, gradient), statistics, measured

    def _apply(self, state: State, gradient: Params) -> tuple[State, Array]:
        """One AdamW step, or none if the gradient is not finite. Also gives the norm before clipping."""

        def step(state: State) -> State:
            updates, moments = self._optimiser.update(gradient, state.optimiser, state.trained)
            return State(optax.apply_updates(state.trained, updates), moments, jnp.zeros((), jnp.int32))

        def skip(state: State) -> State:
            return state._replace(nonfinite=state.nonfinite + 1)

        norm = optax.tree.norm(gradient)
        return jax.lax.cond(jnp.isfinite(norm), step, skip, state), norm  # a `where` would copy the moments


def _shape(policy: Policy, tokens: int, samples: int, turns: int) -> packing.Shape:
    """One row for each device, of whole blocks. An episode's earlier turns are within its last prompt's limit."""
    limits, block = policy.limits, policy.decoder.block
    longest = limits.max_prompt_tokens + limits.max_response_tokens
    length, time = -(-max(tokens, longest) // block) * block, min(turns * limits.max_response_tokens, longest)
    return packing.Shape(sharding.shards(policy.mesh, "batch"), length, samples, time)


def _shorter(length: int, block: int) -> list[int]:
    lengths = {-(-length * eighths // (8 * block)) * block for eighths in (2, 3, 4, 5, 6, 7)}
    return sorted(n for n in lengths if SHORTEST_ROW <= n < length)


def learning_rate(settings: Optimiser, step: Any) -> Array:
    """The rate of the update after `step` others. It depends on nothing else, so a run may be made longer."""
    rate = settings.learning_rate * jnp.minimum(1, (step + 1) / max(1, settings.warmup_steps))
    if not settings.decay_steps:
        return rate
    done = jnp.clip((step - settings.warmup_steps) / settings.decay_steps, 0, 1)
    left = 1 - done if settings.decay_shape == "linear" else (1 + jnp.cos(jnp.pi * done)) / 2
    return rate * (settings.decay_floor + (1 - settings.decay_floor) * left)


def _adamw(settings: Optimiser, described: Params) -> optax.GradientTransformation:
    """Clipping and then `optax.adamw`, with the arrays of their state laid out as checkpoints hold them."""
    rate = partial(learning_rate, settings)
    matrices = jax.tree.map(lambda weight: weight.is_matrix, described)
    adamw = optax.chain(
        optax.clip_by_global_norm(settings.clip_norm),
        optax.adamw(
            rate, settings.adam_b1, settings.adam_b2, weight_decay=settings.weight_decay, mask=matrices
        ),
    )

    def stored(state: Any) -> Any:
        clipping, (adam, decay, schedule) = state
        return clipping, adam, decay.inner_state, schedule

    def update(gradient: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        clipping, adam, decay, schedule = state
        updates, state = adamw.update(
            gradient, (clipping, (adam, optax.MaskedState(decay), schedule)), params
        )
        return updates, stored(state)

    return optax.GradientTransformation(lambda params: stored(adamw.init(params)), update)
