"""Prints the kernels' errors on rows that must be padded or cut, spread over a mesh of four devices."""

import json
from functools import partial

import jax
import numpy as np

from plpo_jax.learner import packing
from plpo_jax.models import fused, sharding
from plpo_jax.training.device_check import plain

ROWS, KV_HEADS, GROUP, WIDTH = 4, 2, 2, 64


def trees(rng, length):
    """Packed rows whose branches cross the pieces. The last is all padding."""

    def tokens(most):
        return tuple(rng.integers(99, size=rng.integers(most // 2, most)).tolist())

    prompts = [tokens(length // 3) for _ in range(2 * ROWS)]
    samples = [packing.Sample(prompt, tokens(length // 3)) for prompt in prompts for _ in range(3)]
    shape = packing.Shape(ROWS, length, len(samples), length)
    until = next(packing.pack(samples, shape))[1].rows.until
    until[-1] = packing.empty(shape).rows.until[-1]
    return until


def errors(kernel, length):
    """Relative, of the output and of the three gradients."""
    rng, keys = np.random.default_rng(0), (ROWS, length, KV_HEADS, WIDTH)
    until, queries = trees(rng, length), (*keys[:3], GROUP, WIDTH)
    inputs = [rng.standard_normal(shape, np.float32) for shape in (queries, queries, keys, keys)]

    def both(attend, until, d_out, *inputs):
        out, backward = jax.vjp(lambda *inputs: attend(*inputs, until), *inputs)
        return out, *backward(d_out)

    ways = partial(fused.attend, kernel, sharding.make_mesh(tensor_parallel=2)), jax.vmap(plain.attend)
    actual, expected = (jax.device_get(jax.jit(partial(both, way))(until, *inputs)) for way in ways)
    return [float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in zip(actual, expected, strict=True)]


if __name__ == "__main__":
    fused.MAX_LENGTH = fused.PIECE = fused.TILE
    splash, cudnn = partial(fused.splash, interpret=True), partial(fused.cudnn, implementation="xla")
    cases = {"splash, cut": (splash, 300), "cudnn, cut": (cudnn, 300), "cudnn, padded": (cudnn, 75)}
    print(json.dumps({name: errors(*case) for name, case in cases.items()}))
