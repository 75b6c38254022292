"""LoRA (Hu et al., 2021): each matrix W of a layer acts as W + scale * B A, and only A and B are trained.

Early in a run the update is far smaller than the gap between two bfloat16 numbers near W, so adding it to W
and rounding to the nearest gives W back. In bfloat16 the adapters therefore stay apart (`attach`), and where
an engine needs plain weights the sum is rounded at random (`merged`).
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from plpo_jax.models import weights
from plpo_jax.models.config import ModelConfig
from plpo_jax.models.weights import Params, Weight

ATTACHED = "adapters"
"""The key, among the layers' weights, of the adapters that they carry. Their scale is already in B."""


class Rounding(NamedTuple):
    """What merging into bfloat16 does to an update."""

    kept: float
    """The share of it that survives rounding to the nearest: the result's projection on the update."""
    noise: float
    """The size of the error of rounding at random, as a multiple of the update's size."""


def describe(config: ModelConfig, rank: int) -> Params:
    """A `Weight` for each matrix's A, which is [layers, rank, input], and its B, [layers, output, rank]."""

    def adapter(matrix: Weight) -> dict[str, Weight]:
        (layers, outputs, inputs), (_, output_axis, input_axis) = matrix.shape, matrix.axes
        name = "base_model.model." + matrix.name.replace(".weight", ".lora_%s.weight")  # as PEFT has it
        return {
            "a": Weight(name % "A", ("layers", "rank", input_axis), (layers, rank, inputs)),
            "b": Weight(name % "B", ("layers", output_axis, "rank"), (layers, outputs, rank)),
        }

    layers = weights.describe(config)["layers"]
    return {"layers": {name: adapter(weight) for name, weight in layers.items() if weight.is_matrix}}


def describe_attached(config: ModelConfig, rank: int) -> Params:
    """`weights.describe`, for weights that carry adapters of this rank. With 0 they carry none."""
    plain = weights.describe(config)
    return _carrying(plain, describe(config, rank)["layers"]) if rank else plain


def attached_rank(params: Params) -> int:
    """The rank of the adapters that the weights carry, or 0."""
    return params["layers"][ATTACHED]["q"]["a"].shape[1] if ATTACHED in params["layers"] else 0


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


def combine(base: Params, adapters: Params, scale: float) -> Params:
    """Weights that compute what base and adapters do: merged in float32, and attached in any other precision."""
    return (merge if base["embedding"].dtype == jnp.float32 else attach)(base, adapters, scale)


def attach(base: Params, adapters: Params, scale: float) -> Params:
    """The base's own arrays, with the adapters beside them. Any that it carries already are kept too."""
    return _carrying(base, _joined(base["layers"].get(ATTACHED), adapters["layers"], scale))


def merge(base: Params, adapters: Params, scale: float) -> Params:
    """Plain weights, in the base's precision, that compute what base and adapters do. See `merged`."""
    return merged(attach(base, adapters, scale), base["embedding"].dtype)


def merged(params: Params, dtype: Any) -> Params:
    """Adds the adapters that the weights carry, if any, to their matrices, which then have this precision.

    For bfloat16 each sum is rounded up or down at random, with the chances that make its mean exact. The
    random numbers are always the same, so a weight changes only as its update does.
    """
    return jax.tree.map(lambda x: x() if callable(x) else x, merging(params, dtype))


def merging(params: Params, dtype: Any) -> Params:
    """`merged`, but each changed matrix is a function that makes it, so that they need not all exist at once."""
    layers = dict(params["layers"])
    for number, (name, adapter) in enumerate(sorted(layers.pop(ATTACHED, {}).items())):
        layers[name] = partial(_merged, layers[name], adapter, number, jnp.dtype(dtype))
    return params | {"layers": layers}


def rounding(params: Params) -> Rounding:
    """Measures it on weights that carry adapters. An update of zero loses nothing."""
    layers = params["layers"]
    sums = [_rounding_sums(layers[name], adapter) for name, adapter in layers[ATTACHED].items()]
    update, kept, variance = map(sum, zip(*jax.device_get(sums), strict=True))
    return Rounding(float(kept / update), float(variance / update) ** 0.5) if update else Rounding(1.0, 0.0)


def _carrying(params: Params, adapters: Params) -> Params:
    return params | {"layers": params["layers"] | {ATTACHED: adapters}}


@jax.jit
def _joined(carried: Params | None, adapters: Params, scale: float) -> Params:
    """Two adapters of one matrix are one whose rank is the sum of theirs."""
    joined = {}
    for name, adapter in adapters.items():
        parts = [*([carried[name]] if carried else []), {"a": adapter["a"], "b": scale * adapter["b"]}]
        joined[name] = {
            "a": jnp.concatenate([part["a"] for part in parts], 1),
            "b": jnp.concatenate([part["b"] for part in parts], 2),
        }
    return joined


def _update(adapter: Params) -> Array:
    return jnp.matmul(adapter["b"], adapter["a"], precision="highest")


@partial(jax.jit, static_argnames="dtype")
def _merged(matrix: Array, adapter: Params, seed: int, dtype: Any) -> Array:
    exact = matrix + _update(adapter)
    if dtype != jnp.bfloat16:
        return exact.astype(dtype)
    dither = jax.random.bits(jax.random.key(seed), exact.shape, jnp.uint32) >> 16
    return _cut(exact, dither).astype(dtype)


def _cut(values: Array, carry: Array | int) -> Array:
    """A bfloat16 is the top half of a float32. Adds `carry` to the bottom half, and then clears that."""
    return lax.bitcast_convert_type(
        (lax.bitcast_convert_type(values, jnp.uint32) + carry) >> 16 << 16, "float32"
    )


@jax.jit
def _rounding_sums(matrix: Array, adapter: Params) -> tuple[Array, Array, Array]:
    update, nearest = _update(adapter), partial(lax.reduce_precision, exponent_bits=8, mantissa_bits=7)
    exact = matrix + update
    moved = nearest(exact) - nearest(matrix.astype(jnp.float32))
    variance = (exact - _cut(exact, 0)) * (_cut(exact, 0xFFFF) - exact)
    return jnp.sum(update**2), jnp.sum(moved * update), variance.sum()
