"""Attention over packed rows by JAX's own fused kernels: cuDNN's on a GPU, and Splash on a TPU.

Both take the mask of `attention` written out, one value for each pair of tokens, and never store the scores.
A long row goes to them in pieces of queries, and only one piece's mask exists at a time, so memory is linear
in the length. Each device runs its own rows and heads.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import Mesh
from jaxtyping import Bool, Float, Int

from plpo_jax.models import sharding

Kernel = Callable[[Array, Array, Array, Array], Array]
"""(queries, keys, values, mask) -> output. The keys are a whole row's, and the queries all or a piece of it."""

TILE = 128
MAX_LENGTH = 4096
"""The longest row that a kernel takes in one call."""
PIECE = 2048
"""The most queries in a call, for a longer row."""
BLOCKS = (4 * TILE, 2 * TILE, TILE)
"""Splash's sizes of block, the preferred one first."""


def choose(device: Any, dtype: Any, head_dim: int) -> Kernel | None:
    """The device's kernel for that precision and size of head, or None if it has none."""
    if dtype != jnp.bfloat16 or head_dim not in (64, 128):
        return None
    if device.platform == "tpu":
        return splash
    is_cuda = device.platform == "gpu" and "NVIDIA" in device.device_kind
    return cudnn if is_cuda and float(device.compute_capability) >= 8 else None


def fits(length: int) -> bool:
    """Whether `attend` takes a row of this many tokens. It pads or cuts any that is not empty."""
    return length > 0


def attend(
    kernel: Kernel, mesh: Mesh, q: Float[Array, "b t k g d"], k: Array, v: Array, until: Int[Array, "b t"]
) -> Float[Array, "b t k g d"]:
    """What `attention.attend` computes, by the kernel, for rows of any length."""

    def local(q: Array, k: Array, v: Array, until: Array) -> Array:
        length = until.shape[1]
        size = _queries_in_a_call(length)
        q, k, v, until = (
            jnp.pad(x, [(0, 0), (0, -length % size)] + [(0, 0)] * (x.ndim - 2)) for x in (q, k, v, until)
        )
        if length <= size:
            return kernel(q, k, v, _mask(jnp.arange(size), until))[:, :length]
        return _in_pieces(kernel, size, q, k, v, until)[:, :length]

    heads, rows = (sharding.layout(mesh, axes, k.shape).spec for axes in (["batch", "", "kv"], ["batch"]))
    spread = jax.shard_map(
        local, mesh=mesh, in_specs=(heads, heads, heads, rows), out_specs=heads, check_vma=False
    )
    return checkpoint_name(spread(q, k, v, until), "attention")


def cudnn(
    q: Array,
    k: Array,
    v: Array,
    mask: Bool[Array, "b t s"],
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> Array:
    """The mask becomes a bias, so it skips only what is not causal: for a piece, the keys after its end."""
    flat = q.reshape(*q.shape[:2], -1, q.shape[-1])
    options: Any = {"mask": mask[:, None], "implementation": implementation}
    if q.shape[1] == k.shape[1]:
        return jax.nn.dot_product_attention(flat, k, v, is_causal=True, **options).reshape(q.shape)
    places = jnp.arange(k.shape[1], dtype=jnp.int32)
    ends = jnp.where(mask[:, -1], places + 1, 0).max(-1)  # the last key that the last query sees is itself
    # This zeroes the gradients of the skipped keys, whatever cuDNN leaves there.
    k, v = (jnp.where((places < ends[:, None])[..., None, None], x, 0) for x in (k, v))
    return jax.nn.dot_product_attention(flat, k, v, key_value_seq_lengths=ends, **options).reshape(q.shape)


def splash(q: Array, k: Array, v: Array, mask: Bool[Array, "b t s"], interpret: bool = False) -> Array:
    """It skips the blocks that the mask hides."""
    from jax.experimental.pallas.ops.tpu import splash_attention as library

    size = next(size for size in BLOCKS if q.shape[1] % size == k.shape[1] % size == 0)
    names = "q", "kv", "kv_compute", "q_dkv", "kv_dkv", "kv_dkv_compute", "q_dq", "kv_dq"
    blocks: Any = {f"block_{name}": size for name in names}
    make = partial(
        library.make_splash_mqa_single_device,
        block_sizes=library.BlockSizes(**blocks),
        interpret=interpret,
        residual_checkpoint_name="attention",
    )

    def row(inputs: tuple[Array, ...]) -> Array:
        q, k, v, mask = inputs
        kernel = make(mask[None])
        # JAX has made this flag an array, and cannot then branch on it while tracing.
        kernel.fwd_mask_info = kernel.fwd_mask_info._replace(is_dynamic_mask=True)
        return jnp.moveaxis(jax.vmap(kernel)(*(jnp.moveaxis(x, 0, -2) for x in (q, k, v))), -2, 0)

    return lax.map(row, ((q * q.shape[-1] ** -0.5).astype(q.dtype), k, v, mask))


def _queries_in_a_call(length: int) -> int:
    """The whole row in whole tiles, or else an even share of it in whole blocks."""
    if length <= MAX_LENGTH:
        return math.ceil(length / TILE) * TILE
    share = length / math.ceil(length / PIECE)
    return min(PIECE, math.ceil(share / BLOCKS[0]) * BLOCKS[0])


def _mask(places: Int[Array, " t"], until: Int[Array, "b s"]) -> Bool[Array, "b t s"]:
    """Of the queries at those places. Each sees itself, even in padding."""
    t, s = places[:, None], jnp.arange(until.shape[1])
    return (s <= t) & (t < jnp.maximum(until, s + 1)[:, None])


def _in_pieces(kernel: Kernel, size: int, q: Array, k: Array, v: Array, until: Array) -> Array:
    """A loop over pieces of `size` queries. The backward pass makes each piece's mask again."""
    wide = k.astype(jnp.float32), v.astype(jnp.float32)  # so that the pieces' gradients add up in float32

    @partial(jax.checkpoint, prevent_cse=False, policy=_is_kernel_result)
    def piece(inputs: tuple[Array, Array]) -> Array:
        queries, start = inputs
        keys, values = (x.astype(q.dtype) for x in wide)
        return kernel(queries, keys, values, _mask(start + jnp.arange(size), until))

    pieces = q.reshape(len(q), -1, size, *q.shape[2:]).swapaxes(0, 1)
    return lax.map(piece, (pieces, size * jnp.arange(len(pieces)))).swapaxes(0, 1).reshape(q.shape)


def _is_kernel_result(primitive: Any, *_: Any, **options: Any) -> bool:
    """What the backward pass keeps, so that it need not run the forward kernel. Only Splash names its results."""
    return primitive.name.startswith("dot_product_attention_fwd") or (
        primitive.name == "name" and options["name"] == "attention"
    )
