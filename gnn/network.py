"""The residual GCN (section 4.5, Figures 4 and 5)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
from jaxtyping import Array, Bool, Float

from gnn.batches import Batch, batch
from gnn.graphs import LABELS, encode
from gnn.settings import Shape
from vampire_bridge.clauses import EMPTY, ClauseSet
from vampire_bridge.rules import State

Variables = dict[str, Any]
"""`params` and `batch_stats`."""
Nodes = Float[Array, "nodes channels"]


class Network(nn.Module):
    shape: Shape

    @nn.compact
    def __call__(self, batch: Batch, *, training: bool) -> Float[Array, " actions"]:
        """log π(action | its graph). Entries for padding are finite, and mean nothing."""
        embedded = nn.Embed(LABELS, self.shape.channels, name="embedding")(batch.graphs.nodes)
        modules = nn.scan(
            nn.remat(Residual, prevent_cse=False),
            variable_axes={"params": 0, "batch_stats": 0},
            split_rngs={"params": True},
            in_axes=nn.broadcast,
            out_axes=1,
            length=self.shape.modules,
        )
        _, actions = modules(training, name="modules")(embedded, batch)
        hidden = nn.relu(nn.Dense(self.shape.hidden, name="hidden")(actions.reshape(len(actions), -1)))
        # Starting at zero makes the first policy uniform. A bias would cancel in the softmax.
        logits = nn.Dense(1, use_bias=False, kernel_init=nn.initializers.zeros, name="output")(hidden)
        return _log_softmax(logits[:, 0], batch)


class Residual(nn.Module):
    training: bool

    @nn.compact
    def __call__(self, nodes: Nodes, batch: Batch) -> tuple[Nodes, Float[Array, "actions channels"]]:
        real = jraph.get_node_padding_mask(batch.graphs._replace(nodes=nodes))
        change = nodes
        for name in ("first", "second"):
            change = Layer(self.training, name=name)(change, batch.graphs, real)
        nodes = nodes + change
        return nodes, nodes[batch.actions]


class Layer(nn.Module):
    training: bool

    @nn.compact
    def __call__(self, nodes: Nodes, graphs: jraph.GraphsTuple, real: Bool[Array, " nodes"]) -> Nodes:
        """Batch norm, ReLU, then D⁻¹(A + I) H W along the edges and again against them, side by side."""
        norm = nn.BatchNorm(use_running_average=not self.training, momentum=0.9, name="norm")
        along = graphs._replace(nodes=nn.relu(norm(nodes, mask=real[:, None])))
        against = along._replace(senders=graphs.receivers, receivers=graphs.senders)

        def convolve(directed: jraph.GraphsTuple, name: str) -> Nodes:
            return jraph.GraphConvolution(
                nn.Dense(nodes.shape[-1] // 2, use_bias=False, name=name),
                aggregate_nodes_fn=jraph.segment_mean,
                add_self_edges=True,
                symmetric_normalization=False,
            )(directed).nodes

        return jnp.concatenate([convolve(along, "along"), convolve(against, "against")], axis=-1)


def initialise(shape: Shape, seed: int) -> Variables:
    example = batch([encode(State(ClauseSet(), (EMPTY,)))])
    return jax.jit(lambda key: Network(shape).init(key, example, training=False))(jax.random.key(seed))


def _log_softmax(logits: Float[Array, " actions"], batch: Batch) -> Float[Array, " actions"]:
    owners, graphs = batch.owners, len(batch.graphs.n_node)
    shifted = logits - jax.lax.stop_gradient(jraph.segment_max(logits, owners, graphs)[owners])
    return shifted - jnp.log(jraph.segment_sum(jnp.exp(shifted), owners, graphs)[owners])
