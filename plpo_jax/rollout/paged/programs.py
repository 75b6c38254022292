"""A pass as compiled programs. One serves every layer, so a new shape costs a layer's compilation, not a model's.

Letters are those of `tiles`, with h for a token whose logits are wanted.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, UInt32

from plpo_jax.models import products, sharding
from plpo_jax.models.decoder import Layer, output_head, rotation_at
from plpo_jax.models.policy import Policy
from plpo_jax.models.weights import Params
from plpo_jax.rollout import draws
from plpo_jax.rollout.paged import tiles
from plpo_jax.rollout.paged.tiles import Pool, Reading, Tiles
from plpo_jax.rollout.sampler import Truncation

COPIES = 16
"""Pages that one call of `copy` moves on each device."""


class Draws(NamedTuple):
    """The tokens to draw, in batches. Samples that share a row each draw from its logits."""

    rows: Int[Any, "b batches draws"]
    """Which of the h."""
    seeds: UInt32[Any, "b batches draws"]
    samples: Int[Any, "b batches draws"]
    steps: Int[Any, "b batches draws"]
    used: Int[Any, " b"]
    """Later batches are all padding."""


class Plan(NamedTuple):
    """A pass, or a burst of several, in which each token is replaced by one that the pass before drew."""

    tokens: Int[Any, "b n"]
    positions: Int[Any, "b n"]
    places: list[Int[Any, "b n"]]
    """For each pass, as in `Reading`."""
    follows: Int[Any, "b n"]
    """The draw that gives the next pass its token."""
    tiles: tuple[Tiles, ...]
    wanted: Int[Any, "b h"]
    draws: Draws


class Programs:
    """All that runs on the devices. It holds neither weights nor pools."""

    def __init__(self, policy: Policy, truncation: Truncation) -> None:
        self.policy, self.truncation = policy, truncation
        self.devices = sharding.shards(policy.mesh, "batch")
        self.rows = sharding.layout(policy.mesh, ["batch"], [self.devices])
        self.pages = sharding.layout(policy.mesh, tiles.AXES, [self.devices, policy.decoder.config.kv_heads])

        self.enter = jax.jit(self._enter, out_shardings=self.rows)
        self.layers = jax.jit(self._layers, donate_argnums=1, out_shardings=(self.rows, self.pages))
        self.select = jax.jit(jax.vmap(lambda x, wanted: x[wanted]), out_shardings=self.rows)
        self.draw = jax.jit(self._draw, out_shardings=sharding.layout(policy.mesh))
        self.blank = jax.jit(self._blank, static_argnums=(0, 1), out_shardings=self.pages)
        self.keep = jax.jit(partial(_each, lambda held, kept: held[:, kept]), out_shardings=self.pages)
        self.copy = jax.jit(
            partial(
                _each, lambda held, pairs: held.at[:, pairs[:, 0]].set(held[:, pairs[:, 1]], mode="drop")
            ),
            donate_argnums=0,
            out_shardings=self.pages,
        )

    def run(
        self, params: Params, pools: list[Pool], plan: Plan, at_once: int
    ) -> Int[np.ndarray, "b draws passes"]:
        """Runs the plan's passes without waiting between them, and replaces the pools.

        `params` are from `decoding.unstack`, and `at_once` is the number of layers in a program.
        """
        outer, drawn = {name: x for name, x in params.items() if name != "layers"}, list[Array]()
        read, wanted, asked = self.place((plan.tiles, plan.wanted, plan.draws))
        for step, places in enumerate(plan.places):
            before = (drawn[-1], plan.follows) if step else None
            x, rotation, where = self.enter(
                outer["embedding"], plan.tokens, plan.positions + step, places, before
            )
            for first in range(0, len(pools), at_once):
                some = slice(first, first + at_once)
                x, pools[some] = self.layers(
                    params["layers"][some], pools[some], x, rotation, Reading(where[0], where[1], read)
                )
            drawn.append(self.draw(outer, self.select(x, wanted), asked, np.int32(step)))
        return np.stack(jax.device_get(drawn), -1)

    def place(self, arrays: Any) -> Any:
        """Puts NumPy arrays on the devices, split by their first axis."""
        return (
            jax.device_put(arrays, self.rows)
            if jax.process_count() == 1
            else sharding.place(arrays, jax.tree.map(lambda _: self.rows, arrays))
        )

    def _enter(
        self,
        embedding: Array,
        tokens: Array,
        positions: Array,
        places: Array,
        before: tuple[Array, Array] | None,
    ) -> tuple[Array, tuple[Array, Array], tuple[Array, Array]]:
        tokens = jnp.take_along_axis(*before, axis=1) if before else tokens
        decoder = self.policy.decoder
        x = embedding[tokens].astype(decoder.stream)
        return x, rotation_at(decoder.config, positions), (positions, places)

    def _layers(
        self, layers: Sequence[Params], pools: Sequence[Pool], x: Array, rotation: Any, reading: Reading
    ) -> tuple[Array, list[Pool]]:
        decoder, mesh, filled = self.policy.decoder, self.policy.mesh, []

        def attend(q: Array, k: Array, v: Array, context: tuple[Reading, Pool]) -> tuple[Array, Pool]:
            return tiles.attend(
                mesh, q.astype(decoder.dtype), k.astype(decoder.dtype), v.astype(decoder.dtype), context
            )

        apply: Any = Layer(decoder.config, attend, mesh, dtype=decoder.dtype, parent=None).apply
        for params, pool in zip(layers, pools, strict=True):
            x, written = apply({"params": params}, x, rotation, (reading, pool))
            filled.append(written)
        return x, filled

    def _draw(self, outer: Params, x: Array, asked: Draws, step: Array) -> Int[Array, "b draws"]:
        hidden = products.rms_norm(x, outer["final_norm"], self.policy.decoder.config.norm_eps)
        logits = self.policy.logits(hidden.astype(self.policy.decoder.dtype), output_head(outer))
        blocks, totals = jax.vmap(
            jax.vmap(lambda row: draws.in_blocks(draws.truncate(row, self.truncation)))
        )(logits)

        def token(blocks: Array, totals: Array, row: Array, seed: Array, sample: Array, at: Array) -> Array:
            return draws.pick(
                draws.key_of(seed, sample, at + step), totals[row], lambda block: blocks[row, block]
            )

        def batch(i: Array | int, drawn: Array) -> Array:
            each = jax.vmap(jax.vmap(token, (None, None, 0, 0, 0, 0)))
            return drawn.at[:, i].set(each(blocks, totals, *(x[:, i] for x in asked[:4])))

        drawn = jnp.zeros_like(asked.rows)
        drawn = batch(0, drawn) if drawn.shape[1] == 1 else lax.fori_loop(0, asked.used.max(), batch, drawn)
        return drawn.reshape(self.devices, -1)

    def _blank(self, pages: int, page: int) -> Pool:
        decoder = self.policy.decoder
        shape = (self.devices, decoder.config.kv_heads, pages, page, decoder.config.head_dim)
        bits = jnp.uint16 if decoder.wide and decoder.dtype == jnp.bfloat16 else decoder.dtype
        return Pool(jnp.zeros(shape, bits), jnp.zeros(shape, bits))


def _each(change: Any, pools: Any, pages: Array) -> Any:
    """Changes every array of the pools, on each device by that device's `pages`."""
    return jax.tree.map(lambda held: jax.vmap(change)(held, pages), pools)
