"""LoRA (Hu et al., 2021): each matrix W of a layer acts as W + scale * B A, and only A and B are trained."""

import jax
import jax.numpy as jnp

from plpo_jax.models import weights
from plpo_jax.models.config import ModelConfig
from plpo_jax.models.weights import Params, Weight


def describe(config: ModelConfig, rank: int) -> Params:
    def adapter(matrix: Weight) -> dict[str, Weight]:
        (layers, outputs, inputs), (_, output_axis, input_axis) = matrix.shape, matrix.axes
        return {
            "a": Weight("a", ("layers", "rank", input_axis), (layers, rank, inputs)),
            "b": Weight("b", ("layers", output_axis, "rank"), (layers, outputs, rank)),
        }

    layers = weights.describe(config)["layers"]
    return {"layers": {name: adapter(weight) for name, weight in layers.items() if weight.is_matrix}}


def initialise(config: ModelConfig, rank: int, seed: int) -> Params:
    """B is zero, so the policy starts as the base model."""
    layers = describe(config, rank)["layers"]
    keys = jax.random.split(jax.random.key(seed), len(layers))
    adapters = {}
    for key, (name, adapter) in zip(keys, layers.items(), strict=True):
        shape = adapter["a"].shape
        a = jax.random.uniform(key, shape, minval=-1) * shape[-1] ** -0.5
        adapters[name] = {"a": a, "b": jnp.zeros(adapter["b"].shape)}
    return {"layers": adapters}


@jax.jit
def merge(base: Params, adapters: Params, scale: float) -> Params:
    """Plain weights, in the base's precision, that compute what base and adapters do."""
    layers = dict(base["layers"])
    for name, adapter in adapters["layers"].items():
        change = scale * jnp.matmul(adapter["b"], adapter["a"], precision="highest")
        layers[name] = (layers[name] + change).astype(layers[name].dtype)
    return base | {"layers": layers}
