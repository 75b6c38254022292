"""The bytes that a decoding step moves, by XLA's count of its compiled programs, in an accelerator's shapes."""

import math
import random
from pathlib import Path
from typing import Any, NamedTuple

import jax

from experiments.benchmarks.speed import workloads
from plpo_jax import Devices, Limits
from plpo_jax.models import hugging_face, sharding, weights
from plpo_jax.models.policy import make_policy
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.rollout.paged import arrays, costs, sizes
from plpo_jax.rollout.paged.branches import Forest, Group
from plpo_jax.rollout.paged.drafts import Drafter
from plpo_jax.rollout.paged.planning import Choice, Feed

GROUPS, PROMPT, LONGEST = 16, 256, 3072


class Moved(NamedTuple):
    """Bytes in one step of 128 rows, each at a random point of a response of the GPU workload."""

    paged: float
    least: float
    """Each weight of a product, and each key and value in use, read once."""
    reserved: float
    """The weights and the whole cache that `--lockstep` sets aside, which is the least that it moves."""


def of_step(shape: Path, dtype: Any = "bfloat16") -> Moved:
    """For the model with this config."""
    config, rng = hugging_face.read_config(shape), random.Random(0)
    limits, mesh = (
        Limits(max_prompt_tokens=PROMPT, max_response_tokens=LONGEST),
        sharding.make_mesh(devices=jax.devices()[:1]),
    )
    policy = make_policy(
        config, limits, Devices(dtype=dtype), temperature=1.0, vocabulary=config.vocab, mesh=mesh
    )
    sampler = JaxSampler(policy, (), group_size=workloads.GROUP, batch=GROUPS * workloads.GROUP, most=GROUPS)
    shapes = sizes.choose(policy, GROUPS, workloads.GROUP, accelerator=True)

    forest = Forest(shapes, (), keep=False)
    for index in range(GROUPS):
        forest.admit(Group(index, (index,) * PROMPT, 0, [LONGEST] * workloads.GROUP, Drafter((), ())))
    for branch in list(forest.branches):
        forest.advance(branch, (), [[sample] for sample in branch.samples])
    lengths = [n for group in workloads.uneven(GROUPS, LONGEST // 3, 0.7, LONGEST) for n in group]
    # A row that is refilled spends longer on a long response.
    for branch, length in zip(forest.branches, rng.choices(lengths, lengths, k=len(lengths)), strict=True):
        branch.text += [0] * rng.randrange(length - 1)
        branch.done = len(branch.text) - 1
        forest.pages.extend(branch.own, len(branch.text))
    pages = next(n for n in shapes.pools if n >= forest.pages.reach)
    size = next(n for n in shapes.tokens if n >= len(lengths))
    plan = arrays.plan(Choice(size, [[Feed(branch, 1) for branch in forest.branches]]), shapes, pages)

    described = weights.describe(config)
    params = sampler.unstack.lower(
        jax.tree.map(lambda w: jax.ShapeDtypeStruct(w.shape, dtype), described)
    ).out_info
    layers, draw, _ = costs.lower(sampler.programs, params, shapes, plan, pages)
    moved = _accessed(layers) * config.layers / shapes.layers + _accessed(draw)

    width = policy.decoder.dtype.itemsize
    read = sum(math.prod(w.shape) for w in jax.tree.leaves(described["layers"])) + config.vocab * config.embed
    token = 2 * config.layers * config.kv_heads * config.head_dim
    held = (sum(branch.step for branch in forest.branches), len(lengths) * LONGEST)
    return Moved(moved, *(width * (read + token * (GROUPS * PROMPT + tokens)) for tokens in held))


def _accessed(program: Any) -> float:
    compiled = program.compile()
    return compiled.cost_analysis()["bytes accessed"]
