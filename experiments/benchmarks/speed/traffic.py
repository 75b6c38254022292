"""The bytes that a decoding step moves, counted in its compiled programs, which have an accelerator's shapes."""

import math
import random
import re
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
_OPERATION = re.compile(r"^ +(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)", re.M)
_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "bitcast-convert"}
"""The last is how a CPU reads its pool of bfloat16, and is not in an accelerator's program."""


class Moved(NamedTuple):
    """Bytes in one step of 128 rows, each at a random point of a response of the GPU workload."""

    paged: float
    """Every operand and result of every operation, whether or not it would stay in the device's cache."""
    held: float
    """The weights, the pool, and the prompts again: what is read that no cache could hold."""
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
    moved = accessed(layers.compile().as_text()) * config.layers / shapes.layers + accessed(
        draw.compile().as_text()
    )

    width = policy.decoder.dtype.itemsize
    read = sum(math.prod(w.shape) for w in jax.tree.leaves(described["layers"])) + config.vocab * config.embed
    token = 2 * config.layers * config.kv_heads * config.head_dim
    held = (sum(branch.step for branch in forest.branches), len(lengths) * LONGEST)
    least, reserved = (width * (read + token * (GROUPS * PROMPT + tokens)) for tokens in held)
    return Moved(moved, width * (read + token * (pages * shapes.page + GROUPS * PROMPT)), least, reserved)


def accessed(program: str) -> int:
    """The bytes in and out of each operation of an optimised program that has no loop.

    XLA's own total has a write to one place of an array, and a gather from it, move the whole array.
    """
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) \([^\n]*\{\n(.*?)^\}", program, re.M | re.S))
    sizes, total = dict[str, int](), 0
    for name, shape, kind, operands, rest in _OPERATION.findall(program[program.index("\nENTRY") :]):
        sizes[name] = sum(
            math.prod(map(int, filter(None, dimensions.split(",")))) * int(bits or 8) // 8
            for bits, dimensions in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape)
        )
        called = re.search(r"calls=%([\w.-]+)", rest)
        kinds = {found[2] for found in _OPERATION.findall(bodies[called[1]])} if called else {kind}
        read = [sizes[operand] for operand in re.findall(r"%([\w.-]+)", operands)]
        if kinds & {"scatter", "dynamic-update-slice"}:
            total += 2 * sum(read[1:])
        elif "gather" in kinds:
            total += sizes[name] + sum(min(size, sizes[name]) for size in read)
        elif not kinds <= _FREE:
            total += sizes[name] + sum(read)
    return total
