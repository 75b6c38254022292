"""The device mesh, and the one table that says how every array is laid out on it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from plpo_jax.errors import require

Rules = Mapping[str, tuple[str, ...]]

RULES: Rules = {
    "batch": ("replica", "fsdp"),
    "embed": ("fsdp",),
    "q": ("tensor",),
    "kv": ("tensor",),
    "mlp": ("tensor",),
    "vocab": ("tensor",),
}
"""Logical axis -> mesh axes. An axis that is not listed is replicated."""

DECODING_RULES: Rules = {**RULES, "embed": ()}
"""Decoding would gather FSDP shards again for every token, so it gathers them once."""


def make_mesh(*, replicas: int = 1, tensor_parallel: int = 1, devices: Sequence[Any] | None = None) -> Mesh:
    """The devices left over by `replicas` and `tensor_parallel` form the FSDP axis."""
    devices = devices or jax.devices()
    fsdp, left = divmod(len(devices), replicas * tensor_parallel)
    require(
        not left,
        f"--replicas {replicas} times --tensor-parallel {tensor_parallel} must divide the number of "
        f"devices, which is {len(devices)}",
    )
    shape, names = (replicas, fsdp, tensor_parallel), ("replica", "fsdp", "tensor")
    return jax.make_mesh(shape, names, axis_types=(AxisType.Auto,) * 3, devices=devices)


def shards(mesh: Mesh, axis: str, rules: Rules = RULES) -> int:
    return math.prod(mesh.shape[name] for name in rules.get(axis, ()))


def layout(
    mesh: Mesh, axes: Sequence[str] = (), shape: Sequence[int] = (), rules: Rules = RULES
) -> NamedSharding:
    """`axes` name an array's leading axes. One that its shards do not divide is replicated."""
    spec = (
        (rules.get(axis) or None) if size % shards(mesh, axis, rules) == 0 else None
        for axis, size in zip(axes, shape, strict=False)
    )
    return NamedSharding(mesh, PartitionSpec(*spec))


def layouts(mesh: Mesh, weights: Any, rules: Rules = RULES) -> Any:
    """A sharding for each `Weight` of a tree."""
    return jax.tree.map(lambda weight: layout(mesh, weight.axes, weight.shape, rules), weights)


def constrain(array: jax.Array, mesh: Mesh | None, *axes: str) -> jax.Array:
    if mesh is None or mesh.size == 1:
        return array
    return jax.lax.with_sharding_constraint(array, layout(mesh, axes, array.shape))


def place(arrays: Any, shardings: Any) -> Any:
    """Puts NumPy arrays, which every host holds whole, on the mesh."""
    return jax.tree.map(
        lambda array, sharding: jax.make_array_from_callback(array.shape, sharding, array.__getitem__),
        arrays,
        shardings,
    )
