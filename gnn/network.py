"""The residual GCN (section 4.5, Figures 4 and 5)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import jraph
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, ArrayLike, Bool, Float

from gnn.batches import Batch, batch
from gnn.graphs import LABELS, encode
from gnn.links import Links, links_of, neighbourhood_mean
from gnn.settings import Shape
from vampire_bridge.clauses import EMPTY, ClauseSet
from vampire_bridge.rules import State

Variables = dict[str, Any]
"""`params` and `batch_stats`."""
Nodes = Float[Array, "nodes channels"]

MOMENTUM = 0.9
EPSILON = 1e-5
_SAVED = jax.checkpoint_policies.save_only_these_names("between", "moments")


class Network(nn.Module):
    """The policy as a Flax module. `apply(variables, batch, training=False)` gives `[actions]` log-probabilities."""

    shape: Shape
    """Its sizes."""
    quick: bool = False
    """Skip the edges that are padding. The results are the same, but `jax.jvp` does not apply."""

    @nn.compact
    def __call__(self, batch: Batch, *, training: bool) -> Float[Array, " actions"]:
        """log π(action | its graph). Entries for padding are finite, and mean nothing."""
        embedded = nn.Embed(LABELS, self.shape.channels, name="embedding")(batch.graphs.nodes)
        modules = nn.scan(
            nn.remat(Residual, prevent_cse=False, policy=_SAVED),
            variable_axes={"params": 0, "batch_stats": 0},
            split_rngs={"params": True},
            in_axes=nn.broadcast,
            out_axes=1,
            length=self.shape.modules,
        )
        links = links_of(jax.tree.map(jnp.asarray, batch.graphs))
        links = links if self.quick else links._replace(blocks=None)
        _, actions = modules(training, name="modules")(embedded, links, batch.actions)
        hidden = nn.relu(nn.Dense(self.shape.hidden, name="hidden")(actions.reshape(len(actions), -1)))
        # Starting at zero makes the first policy uniform. A bias would cancel in the softmax.
        logits = nn.Dense(1, use_bias=False, kernel_init=nn.initializers.zeros, name="output")(hidden)
        return _log_softmax(logits[:, 0], batch)


class Residual(nn.Module):
    """Two layers, added to their input. It also gives the action nodes' features, for the head."""

    training: bool

    @nn.compact
    def __call__(
        self, nodes: Nodes, links: Links, actions: ArrayLike
    ) -> tuple[Nodes, Float[Array, "actions channels"]]:
        between = checkpoint_name(Layer(self.training, name="first")(nodes, links), "between")
        nodes = nodes + Layer(self.training, name="second")(between, links)
        return nodes, nodes[actions]


class Layer(nn.Module):
    """One graph convolution."""

    training: bool

    @nn.compact
    def __call__(self, nodes: Nodes, links: Links) -> Nodes:
        """Batch norm, ReLU, then D⁻¹(A + I) H W along the edges and again against them, side by side."""
        channels = nodes.shape[-1]
        active = nn.relu(Norm(self.training, name="norm")(nodes, links.real))
        kernels = [Kernel(name=name)(channels) for name in ("along", "against")]
        halves = (active @ jnp.hstack(kernels)).reshape(-1, channels // 2)
        return neighbourhood_mean(halves, links).reshape(nodes.shape)


class Norm(nn.Module):
    """`nn.BatchNorm` over the real nodes, with the same variables. It makes fewer passes over the nodes."""

    training: bool

    @nn.compact
    def __call__(self, nodes: Nodes, real: Bool[Array, "nodes 1"]) -> Nodes:
        shape = nodes.shape[-1:]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        stored_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        stored_variance = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, variance = stored_mean.value, stored_variance.value
        if self.training:
            weighted = nodes * (real / real.sum())
            mean, square = checkpoint_name((weighted.sum(0), (weighted * nodes).sum(0)), "moments")
            variance = jnp.maximum(square - mean**2, 0)
            if not self.is_initializing():
                stored_mean.value = MOMENTUM * stored_mean.value + (1 - MOMENTUM) * mean
                stored_variance.value = MOMENTUM * stored_variance.value + (1 - MOMENTUM) * variance
        slope = scale * jax.lax.rsqrt(variance + EPSILON)
        return nodes * slope + (bias - mean * slope)


class Kernel(nn.Module):
    """The weights of one direction, `[channels, channels / 2]`."""

    @nn.compact
    def __call__(self, channels: int) -> Array:
        return self.param("kernel", nn.initializers.lecun_normal(), (channels, channels // 2))


def initialise(shape: Shape, seed: int) -> Variables:
    """Fresh variables, with which the policy is uniform."""
    example = batch([encode(State(ClauseSet(), (EMPTY,)))])
    return jax.jit(lambda key: Network(shape).init(key, example, training=False))(jax.random.key(seed))


def _log_softmax(logits: Float[Array, " actions"], batch: Batch) -> Float[Array, " actions"]:
    owners, graphs = batch.owners, len(batch.graphs.n_node)
    shifted = logits - jax.lax.stop_gradient(jraph.segment_max(logits, owners, graphs)[owners])
    return shifted - jnp.log(jraph.segment_sum(jnp.exp(shifted), owners, graphs)[owners])
