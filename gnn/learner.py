"""The loss, the optimiser and the compiled update."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.scipy.special import xlogy
from jaxtyping import Array, ArrayLike, Float

from gnn.batches import Batch
from gnn.network import Network, Variables, initialise
from gnn.settings import Shape, Training

Target = Float[ArrayLike, " actions"]

STREAK = 8
"""The most updates in one compiled call. They share its working memory, which a CPU is slow to set up."""


class TrainState(NamedTuple):
    """The network's variables, and the optimiser's."""

    variables: Variables
    optimiser: optax.OptState


def divergence(target: Target, log_policy: Float[Array, " actions"]) -> Float[Array, ""]:
    """KL(target ‖ policy), summed over the graphs (section 4.2). Padding has target 0, and adds nothing."""
    return jnp.sum(xlogy(target, target) - target * log_policy)


def triangular(settings: Training) -> optax.Schedule:
    """Rises from the least rate to the greatest in half a cycle, and falls back in the other half."""
    low, high, cycle = settings.min_learning_rate, settings.max_learning_rate, settings.cycle
    return lambda update: high - (high - low) * jnp.abs(2 * (update % cycle) / cycle - 1)


class Learner:
    """Holds the compiled `update` of a state on a batch, and `measure`, the loss without an update."""

    def __init__(self, shape: Shape, settings: Training):
        rate = triangular(settings)
        descent = (
            optax.sgd(rate, settings.momentum, nesterov=True)
            if settings.optimiser == "sgd"
            else optax.adam(rate)
        )
        self._network, self._seed = Network(shape, quick=True), settings.seed
        self._optimiser = optax.chain(optax.add_decayed_weights(settings.l2), descent)
        self.update = jax.jit(self._update)
        self._streak = jax.jit(self._update_each)
        self.measure = jax.jit(self._measure)

    def start(self) -> TrainState:
        """The state before any update, from the settings' seed."""
        variables = initialise(self._network.shape, self._seed)
        return TrainState(variables, self._optimiser.init(variables["params"]))

    def update_all(
        self, state: TrainState, batches: Sequence[tuple[Batch, Target]]
    ) -> tuple[TrainState, Float[Array, ""]]:
        """`update` on each of up to `STREAK` batches of one shape, in turn. It gives the sum of their losses."""
        filled = [*batches, *[batches[-1]] * (STREAK - len(batches))]
        return self._streak(state, jax.tree.map(lambda *parts: np.stack(parts), *filled), len(batches))

    def _update_each(
        self, state: TrainState, stacked: tuple[Batch, Target], count: int
    ) -> tuple[TrainState, Float[Array, ""]]:
        def step(number: Array, carried: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            state, loss = self._update(carried[0], *jax.tree.map(lambda part: part[number], stacked))
            return state, carried[1] + loss

        return jax.lax.fori_loop(0, count, step, (state, jnp.zeros(())))

    def _update(self, state: TrainState, batch: Batch, target: Target) -> tuple[TrainState, Float[Array, ""]]:
        """One step on the mean loss of the real graphs. It gives the sum of their losses."""
        graphs = jnp.sum(target)  # each real graph's target sums to 1

        def loss(params: Variables) -> tuple[Array, Variables]:
            log_policy, statistics = self._network.apply(
                state.variables | {"params": params}, batch, training=True, mutable="batch_stats"
            )
            return divergence(target, log_policy) / graphs, dict(statistics)

        params = state.variables["params"]
        (mean, statistics), gradient = jax.value_and_grad(loss, has_aux=True)(params)
        change, optimiser = self._optimiser.update(gradient, state.optimiser, params)
        return TrainState(
            statistics | {"params": optax.apply_updates(params, change)}, optimiser
        ), mean * graphs

    def _measure(self, variables: Variables, batch: Batch, target: Target) -> Float[Array, ""]:
        return divergence(target, jnp.asarray(self._network.apply(variables, batch, training=False)))
