"""The arithmetic that an update needs, and the rate at which this machine can do it."""

import math
import statistics
from collections.abc import Sequence
from typing import Any

import jax

from experiments.benchmarks.speed.jobs import repeat
from plpo_jax.learner import packing
from plpo_jax.learner.packing import Sample
from plpo_jax.models import weights
from plpo_jax.models.config import ModelConfig
from plpo_jax.models.products import linear


def of_update(config: ModelConfig, samples: Sequence[Sample]) -> float:
    """Operations in the matrix products of a forward pass and a backward one.

    What samples share counts once. Padding, masked pairs of tokens and whatever is recomputed count for nothing.
    """
    length, time = sum(len(s.prompt + s.response) for s in samples), max(len(s.response) for s in samples)
    ((_, (row, _)),) = packing.pack(samples, packing.Shape(1, length, len(samples), time))
    tokens = int(row.positions[0].nonzero()[0][-1]) + 1
    pairs = int(row.positions.sum(dtype=int)) + tokens
    in_layer = sum(math.prod(w.shape) for w in weights.describe_layer(config).values() if w.is_matrix)
    layers = config.layers * (tokens * in_layer + pairs * 2 * config.heads * config.head_dim)
    return 3 * 2.0 * (layers + int(row.is_target.sum()) * config.vocab * config.embed)


def product_rate(dtype: Any, size: int) -> float:
    """Operations a second in a product of two square matrices."""
    x, product = jax.random.normal(jax.random.key(0), (1, size, size), dtype), jax.jit(linear)
    matrix = x[0].block_until_ready()
    return 2 * size**3 / statistics.median(repeat(lambda: product(x, matrix).block_until_ready(), 15)[1:])
