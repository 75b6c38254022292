"""Attention over a pool of pages. A tile is a few queries and the pages that all of them read.

Letters: b the devices that split the batch, n a token of the pass, k key-value head, g query head within it, d head
dimension, c tile, q query of a tile, m page of a tile, and s key.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Float, Int, Shaped

from plpo_jax.models import sharding
from plpo_jax.models.attention import MASKED
from plpo_jax.models.products import einsum32, row_sums


class Pool(NamedTuple):
    """A layer's keys and values. A CPU holds bfloat16's bits as integers, or it would widen them all to write one."""

    keys: Shaped[Array, "b k pages s d"]
    values: Shaped[Array, "b k pages s d"]


class Tiles(NamedTuple):
    """Tiles of one shape, in batches. Padding has a slot past the last token."""

    slots: Int[Any, "b batches c q"]
    """Each query's token."""
    ends: Int[Any, "b batches c q"]
    """It sees no position from this one on, and none after its own."""
    starts: Int[Any, "b batches c"]
    """The position of the first key."""
    pages: Int[Any, "b batches c m"] | None
    """None: tile c has page c, so the pool is read where it lies."""
    used: Int[Any, " b"]
    """Later batches are all padding."""


class Reading(NamedTuple):
    """What every layer of a pass needs to know."""

    positions: Int[Any, "b n"]
    places: Int[Any, "b n"]
    """Where each token's key and value go, counting through the pages. Past the pool, they are dropped."""
    tiles: tuple[Tiles, ...]


class _Sums(NamedTuple):
    """A softmax over the keys so far, before it is divided by its total."""

    out: Float[Array, "n k g d"]
    top: Float[Array, "n k g"]
    total: Float[Array, "n k g"]


def attend(
    mesh: Mesh, q: Float[Array, "b n k g d"], k: Array, v: Array, context: tuple[Reading, Pool]
) -> tuple[Array, Pool]:
    """Writes the tokens' keys and values to the pool, and then attends to it. Each device does its own part."""

    def local(*inputs: Any) -> Any:
        return jax.tree.map(lambda x: x[None], _attend(*jax.tree.map(lambda x: x[0], inputs)))

    if mesh.size == 1:
        return local(q, k, v, *context)
    heads = sharding.layout(mesh, ["batch", "", "kv"], k.shape).spec
    rows, pool = (sharding.layout(mesh, axes, context[1].keys.shape).spec for axes in (["batch"], AXES))
    specs: Any = {"in_specs": (heads, heads, heads, rows, pool), "out_specs": (heads, pool)}
    return jax.shard_map(local, mesh=mesh, check_vma=False, **specs)(q, k, v, *context)


AXES = ("batch", "kv")
"""Of a pool."""


def _attend(q: Array, k: Array, v: Array, reading: Reading, pool: Pool) -> tuple[Array, Pool]:
    page, offset = jnp.divmod(reading.places, pool.keys.shape[2])

    def write(held: Array, new: Array) -> Array:
        bits, heads = lax.bitcast_convert_type(new, held.dtype), jnp.arange(len(held))
        return held.at[heads, page[:, None], offset[:, None]].set(bits, mode="drop")

    pool = Pool(write(pool.keys, k), write(pool.values, v))
    zero = jnp.zeros(q.shape, jnp.float32)
    sums = _Sums(zero, zero[..., 0] + MASKED, zero[..., 0])
    for tiles in reading.tiles:
        add = partial(_add, q, reading.positions, pool, tiles)
        sums = add(0, sums) if len(tiles.slots) == 1 else lax.fori_loop(0, tiles.used, add, sums)
    return (sums.out / jnp.maximum(sums.total, 1)[..., None]).astype(q.dtype), pool


def _add(q: Array, positions: Array, pool: Pool, tiles: Tiles, i: Array | int, sums: _Sums) -> _Sums:
    """Takes in one batch of tiles. A query that has seen no key yet gathers nonsense, which its first key erases."""
    slots, (_, heads, group, width) = tiles.slots[i], q.shape
    count, queries = slots.shape

    def read(held: Array) -> Float[Array, "k c s d"]:
        bits = held
        if tiles.pages is not None:  # with one index for head and page, XLA has nothing to transpose
            pages = held.shape[1] * jnp.arange(heads)[:, None] + tiles.pages[i].ravel()
            bits = held.reshape(-1, *held.shape[2:]).at[pages.ravel()].get(mode="promise_in_bounds")
        return lax.bitcast_convert_type(bits, q.dtype).reshape(heads, count, -1, width)

    def of_tiles(x: Array) -> Array:
        """[n k g ...] -> [k c qg ...]"""
        taken = jnp.moveaxis(x.at[slots].get(mode="clip"), 2, 0)
        return taken.reshape(heads, count, queries * group, *x.shape[3:])

    def of_queries(x: Array) -> Array:
        """[k c qg ...] -> [c q k g ...]"""
        return jnp.moveaxis(x.reshape(heads, count, queries, group, *x.shape[3:]), 0, 2)

    keys, values = read(pool.keys), read(pool.values)
    seen = jnp.minimum(tiles.ends[i], positions.at[slots].get(mode="clip") + 1) - tiles.starts[i][:, None]
    visible = jnp.arange(keys.shape[2]) < jnp.repeat(seen, group, 1)[..., None]
    scores = jnp.where(visible, einsum32("kcrd,kcsd->kcrs", of_tiles(q), keys) * width**-0.5, MASKED)
    top = sums.top.at[slots].max(of_queries(scores.max(-1)), mode="drop")
    weights, rescale = jnp.exp(jnp.minimum(scores - of_tiles(top)[..., None], 0)), jnp.exp(sums.top - top)
    out = einsum32("kcrs,kcsd->kcrd", weights.astype(q.dtype), values)
    return _Sums(
        (rescale[..., None] * sums.out).at[slots].add(of_queries(out), mode="drop"),
        top,
        (rescale * sums.total).at[slots].add(of_queries(row_sums(weights)), mode="drop"),
    )
