"""The few shapes that a pass may have, and a rough model of its time, by which they are chosen.

Nothing here is measured, so every host makes the same plans, and so does a resumed run.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp

from plpo_jax.models import sharding, weights
from plpo_jax.models.policy import Policy
from plpo_jax.runs.tuning import PAGES

OVERHEAD = 1e-3
"""Seconds to start a pass's programs."""
PLANNING = 2e-5
"""Seconds that the host spends on a row, or on a hundred pages, for each plan."""
LONGEST_BURST = 16
TOKENS = (4, 8, 16, 32, 48, 64, 128, 256, 512, 1024, 2048)


class Tile(NamedTuple):
    """A shape of tile."""

    queries: int
    keys: int
    batch: int
    """Tiles that are computed together. 0: all, since on an accelerator each turn of a loop stalls."""


@dataclass(frozen=True, kw_only=True)
class Sizes:
    """For one device."""

    samples: int
    """That are decoded together."""
    prompts: tuple[int, int]
    """How many are usually read together, and the most tokens in one."""
    tokens: tuple[int, ...]
    """In a pass."""
    pools: tuple[int, ...]
    """Pages in the pool, which changes size with its use. The largest holds every sample at its longest."""
    page: int
    """Tokens in a page."""
    depth: int
    """The most tokens that a row checks in a pass."""
    wide: tuple[Tile, ...]
    """For pages that more tokens read than a tile of one page takes. The last is for prompts."""
    layers: int
    """In a program."""
    in_place: bool
    """Read the whole pool where it lies, and shrink it to fit. A CPU copies the pages in use to its cache."""
    fixed: float
    """Seconds for a pass of any size, mostly to read the weights."""
    each: float
    """Seconds more for each token."""

    @property
    def draws(self) -> int:
        """The most in a pass."""
        return 2 * self.samples + 64

    def room(self, shape: Tile, tokens: int) -> int:
        """For tiles in a pass of this size. Without a loop every tile is computed, so there it starts small."""
        count, length = self.prompts
        return (tokens // shape.queries + 2 * count) * (length // shape.keys + 1) if shape.batch else 16

    def seconds(self, tokens: int) -> float:
        """For a pass of this size."""
        return self.fixed + tokens * self.each

    def pages_for(self, tokens: int) -> int:
        """The pages that hold this many tokens."""
        return -(-tokens // self.page)


def choose(policy: Policy, groups: int, group_size: int, *, accelerator: bool | None = None) -> Sizes:
    """For this many groups at once on each device. `accelerator` overrides the policy's platform."""
    config, limits = policy.decoder.config, policy.limits
    if accelerator is None:
        accelerator = policy.mesh.devices.flat[0].platform != "cpu"
    width, shards = jnp.dtype(policy.decoder.dtype).itemsize, sharding.shards(policy.mesh, "mlp")
    size = width * sum(math.prod(w.shape) for w in jax.tree.leaves(weights.describe(config))) / shards
    # A CPU repacks weights of bfloat16 for each product, and reads those of float32 as they lie.
    bandwidth, rate = (2e12, 4e14) if accelerator else (8e9, 4e11) if width == 2 else (2e10, 2.4e11)
    fixed, each = OVERHEAD + size / bandwidth, size / rate

    page = min(PAGES["other" if accelerator else "cpu"], limits.max_response_tokens)
    page_size = 2 * width * config.layers * config.kv_heads * config.head_dim * page / shards
    prompt, response = (-(-n // page) for n in (limits.max_prompt_tokens, limits.max_response_tokens))
    most = groups * (prompt + group_size * response)
    keys = min(2 if accelerator else 8, prompt) * page
    work = min(groups * max(group_size, limits.max_prompt_tokens), 2048 if accelerator else 512)
    return Sizes(
        samples=groups * group_size,
        prompts=(groups, limits.max_prompt_tokens),
        tokens=_tokens(work, fixed, each),
        pools=_pools(most, size / page_size, 1.2) if accelerator else _pools(most, 0, 2, 2e8 / page_size),
        page=page,
        depth=4 if accelerator else 8,
        wide=(Tile(min(max(group_size, 8), 64), keys, 0), Tile(256, 2 * keys, 16))
        if accelerator
        else (Tile(8, keys, 4), Tile(32, min(keys, 4 * page), 4)),
        layers=max(n for n in range(1, 5) if config.layers % n == 0) if accelerator else 1,
        in_place=accelerator,
        fixed=fixed,
        each=each,
    )


def _tokens(work: int, fixed: float, each: float) -> tuple[int, ...]:
    """A smaller pass is worth compiling only if it saves a fifth of the time."""
    kept = [next(n for n in TOKENS if n >= work)]
    for count in reversed(TOKENS):
        larger = fixed + kept[-1] * each
        if larger > 2 * OVERHEAD and 1.2 * (fixed + count * each) < larger:
            kept.append(count)
    return tuple(reversed(kept))


def _pools(most: int, beside: float, ratio: float, fewest: float = 0) -> tuple[int, ...]:
    """With `beside` pages added, which stand for the weights, each size is `ratio` times the one before."""
    sizes = [most]
    while (smaller := int((sizes[-1] + beside) / ratio - beside)) >= max(fewest, 1):
        sizes.append(smaller)
    return tuple(reversed(sizes))
