"""Graphs joined into one, and padded to one of a few shapes so that little is compiled."""

from collections.abc import Sequence
from typing import NamedTuple

import jraph
import numpy as np
from jaxtyping import ArrayLike, Int

from gnn.graphs import Graph

MIN_NODES = 256
MIN_ACTIONS = 256
"""Less room for actions than this saves too little to be worth another compiled shape."""


class Batch(NamedTuple):
    """What the network takes: several graphs as one, with the nodes that stand for their actions."""

    graphs: jraph.GraphsTuple
    """The nodes' features are their labels. Padding follows the real graphs, as Jraph lays it out."""
    actions: Int[ArrayLike, " actions"]
    """Each action's node, graph by graph."""
    owners: Int[ArrayLike, " actions"]
    """Each action's graph. Padding belongs to the last one, which is never real."""


def batch(graphs: Sequence[Graph], *, slots: int | None = None, fine: bool = False) -> Batch:
    """There is room for `slots` graphs. Sizes double from one shape to the next.

    If `fine`, they double in two steps, and the room for actions shrinks to fit. At the paper's sizes, the head's
    products for one action are as large as all the layers' for eight nodes.
    """
    slots = slots or len(graphs)
    joined = jraph.batch_np([_as_jraph(graph) for graph in graphs])
    offsets = np.cumsum(joined.n_node) - joined.n_node
    actions = np.concatenate([graph.actions + offset for graph, offset in zip(graphs, offsets, strict=True)])
    owners = np.repeat(np.arange(len(graphs)), [len(graph.actions) for graph in graphs])
    nodes, edges, room = _capacity(len(joined.nodes), len(joined.senders), len(actions), fine)
    while fine and room // 2 >= max(len(actions), MIN_ACTIONS):
        room //= 2
    return Batch(
        jraph.pad_with_graphs(joined, nodes, edges, slots + 1),
        np.pad(actions, (0, room - len(actions)), constant_values=nodes - 1).astype(np.int32),
        np.pad(owners, (0, room - len(owners)), constant_values=slots).astype(np.int32),
    )


def _capacity(nodes: int, edges: int, actions: int, fine: bool) -> tuple[int, int, int]:
    """One number fixes all three sizes, in about the proportions that clause graphs have."""
    power = MIN_NODES
    while True:
        for size in (power, power * 3 // 2) if fine else (power,):
            room = (size, size * 9 // 4, size // 8)
            if nodes < room[0] and edges <= room[1] and actions <= room[2]:  # padding needs a node
                return room
        power *= 2


def _as_jraph(graph: Graph) -> jraph.GraphsTuple:
    return jraph.GraphsTuple(
        nodes=graph.labels,
        edges=None,
        senders=graph.senders,
        receivers=graph.receivers,
        globals=None,
        n_node=np.array([len(graph.labels)], np.int32),
        n_edge=np.array([len(graph.senders)], np.int32),
    )
