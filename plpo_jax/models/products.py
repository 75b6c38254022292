"""Matrix products and the RMS norm, with their gradients, in the forms that XLA runs fastest on a CPU.

There a product transposes its left operand unless it sums over that one's last axis, and repacks its right
one. Each barrier below stops XLA from rewriting a chosen form into the usual one.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float

FEW_TOKENS = 64


def einsum32(subscripts: str, left: Array, right: Array) -> Array:
    """A product summed in float32. By default a GPU or a TPU would round float32 operands first."""
    precision = "highest" if left.dtype == right.dtype == jnp.float32 else None
    return jnp.einsum(subscripts, left, right, precision=precision, preferred_element_type=jnp.float32)


@jax.custom_vjp
def linear(x: Float[Array, "b t i"], matrix: Float[Array, "o i"]) -> Float[Array, "b t o"]:
    """In the precision of `x`, summed in float32."""
    matrix = matrix.astype(x.dtype)
    if x.dtype == jnp.float32 and x.shape[1] <= FEW_TOKENS:  # repacking the matrix would take longest
        return jnp.moveaxis(lax.optimization_barrier(einsum32("oi,bti->obt", matrix, x)), 0, 2)
    return einsum32("bti,oi->bto", x, matrix)


def _linear_backward(saved: tuple[Array, Array], d_y: Array) -> tuple[Array, Array]:
    """Of `x` and `d_y`, the narrower is the one transposed."""
    x, matrix = saved
    d_y = d_y.astype(x.dtype)
    d_x = einsum32("bto,oi->bti", d_y, matrix.astype(x.dtype))
    if x.shape[-1] < d_y.shape[-1]:
        d_matrix = lax.optimization_barrier(einsum32("bti,bto->io", x, d_y)).T
    else:
        d_matrix = einsum32("bto,bti->oi", d_y, x)
    return d_x.astype(x.dtype), d_matrix.astype(matrix.dtype)


linear.defvjp(lambda x, matrix: (linear(x, matrix), (x, matrix)), _linear_backward)


def row_sums(x: Float[Array, "*rows n"]) -> Float[Array, "*rows"]:
    """On a CPU a product with ones is many times faster than a reduction."""
    ones = lax.optimization_barrier(jnp.ones(x.shape[-1]))
    return lax.platform_dependent(x, cpu=lambda x: x @ ones, default=lambda x: x.sum(-1))


@partial(jax.custom_vjp, nondiff_argnums=(2,))
def rms_norm(x: Float[Array, "*tokens e"], scale: Float[Array, " e"], eps: float) -> Array:
    """x divided by its root mean square, which is found in float32, and multiplied by `scale`."""
    return (x * _inverse_rms(x, eps) * scale.astype(x.dtype)).astype(x.dtype)


def _inverse_rms(x: Array, eps: float) -> Array:
    return lax.rsqrt(row_sums(x.astype(jnp.float32) ** 2)[..., None] / x.shape[-1] + eps)


def _rms_norm_backward(eps: float, saved: tuple[Array, Array], d_y: Array) -> tuple[Array, Array]:
    x, scale = saved
    inverse, gain = _inverse_rms(x, eps), scale.astype(x.dtype).astype(jnp.float32)
    terms = d_y * (x * inverse)
    mean, flat = row_sums(terms * gain)[..., None] / len(scale), terms.reshape(-1, len(scale))
    ones = lax.optimization_barrier(jnp.ones(len(flat)))
    d_scale = lax.platform_dependent(flat, cpu=lambda flat: ones @ flat, default=lambda flat: flat.sum(0))
    return ((d_y * gain - x * inverse * mean) * inverse).astype(x.dtype), d_scale.astype(scale.dtype)


rms_norm.defvjp(lambda x, scale, eps: (rms_norm(x, scale, eps), (x, scale)), _rms_norm_backward)
