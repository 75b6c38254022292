"""Passing features over a padded batch's edges, in both directions at once."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Bool, Float, Int

BLOCK = 1024
"""A CPU takes this many links at a time, so that what they carry stays in its cache."""

Halves = Float[Array, "halves channels"]


class Links(NamedTuple):
    """The edges of both directions, over nodes split in halves: 2i is node i's along them, 2i + 1 against."""

    senders: Int[Array, " links"]
    receivers: Int[Array, " links"]
    share: Float[Array, "halves 1"]
    """One over the degree, with the self-loop."""
    real: Bool[Array, "nodes 1"]
    blocks: Int[Array, ""] | None = None
    """After this many blocks, every link is padding. With None, all the links are taken at once, as `jax.jvp` needs."""


def links_of(graphs: jraph.GraphsTuple) -> Links:
    """The links of a padded batch."""
    senders, receivers, real = graphs.senders, graphs.receivers, jraph.get_node_padding_mask(graphs)
    halves, spare = 2 * len(real), -2 * len(senders) % BLOCK
    starts, ends = (
        jnp.pad(jnp.stack([2 * a, 2 * b + 1], 1).ravel(), (0, spare), constant_values=halves - 1)
        for a, b in ((senders, receivers), (receivers, senders))
    )
    degrees = 1 + jraph.segment_sum(jnp.ones(len(ends)), ends, halves)
    count = 2 * jraph.get_edge_padding_mask(graphs).sum()
    return Links(starts, ends, 1 / degrees[:, None], real[:, None], -(-count // BLOCK))


def neighbourhood_mean(halves: Halves, links: Links) -> Halves:
    """The mean of each half and those that are linked to it: D⁻¹(A + I) H. Rows of padding mean nothing."""
    return (_at_once if links.blocks is None else _summed)(halves, links) * links.share


@jax.custom_vjp
def _summed(halves: Halves, links: Links) -> Halves:
    """(A + I) H. An accelerator takes every link in one operation, since a loop would cost it more than padding."""
    if len(links.senders) <= BLOCK:
        return _at_once(halves, links)
    return jax.lax.platform_dependent(halves, links, cpu=_in_blocks, default=_at_once)


def _summed_backwards(links: Links, gradient: Halves) -> tuple[Halves, None]:
    return _summed(gradient, links._replace(senders=links.receivers, receivers=links.senders)), None


_summed.defvjp(lambda halves, links: (_summed(halves, links), links), _summed_backwards)


def _at_once(halves: Halves, links: Links) -> Halves:
    return _add(halves, halves, links.senders, links.receivers)


def _in_blocks(halves: Halves, links: Links) -> Halves:
    senders, receivers = links.senders.reshape(-1, BLOCK), links.receivers.reshape(-1, BLOCK)
    return jax.lax.fori_loop(
        0, links.blocks, lambda n, total: _add(total, halves, senders[n], receivers[n]), halves
    )


def _add(total: Halves, halves: Halves, senders: Array, receivers: Array) -> Halves:
    sent = halves.at[senders].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return total.at[receivers].add(sent, mode="promise_in_bounds", wrap_negative_indices=False)
