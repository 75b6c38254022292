"""The in-process sampler: prompts go to `decoding.generate` in batches of a few fixed shapes."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import numpy as np
import optax

from plpo_jax.models import sharding, weights
from plpo_jax.models.policy import Policy
from plpo_jax.models.tokenizer import Tokens
from plpo_jax.models.weights import Params
from plpo_jax.rollout import decoding
from plpo_jax.rollout.sampler import Sampled

SHORTEST_BUCKET = 128


class JaxSampler:
    in_process = True

    def __init__(
        self, policy: Policy, stop_ids: tuple[int, ...], *, group_size: int, batch: int, most: int
    ) -> None:
        """Decodes about `batch` responses on each device, but pads no call beyond `most` prompts."""
        mesh, limit = policy.mesh, policy.limits.max_prompt_tokens
        shards = sharding.shards(mesh, "batch")
        batches = -(-most // (max(1, batch // group_size) * shards))
        self.prompts_at_once = -(-most // (batches * shards)) * shards
        self.buckets = sorted({min(limit, max(SHORTEST_BUCKET, limit // parts)) for parts in (1, 2, 4)})
        self.weights_layout = sharding.layouts(
            mesh, weights.describe(policy.decoder.config), sharding.DECODING_RULES
        )
        self.prompts_layout = sharding.layout(mesh, ["batch"], [self.prompts_at_once])
        self.generate = jax.jit(
            partial(decoding.generate, policy, group_size=group_size, stop_ids=stop_ids),
            out_shardings=sharding.layout(mesh),
        )
        self._gather = jax.jit(
            partial(optax.tree.cast, dtype=policy.decoder.dtype), out_shardings=self.weights_layout
        )

    def sample(self, params: Params, prompts: Sequence[Tokens], seeds: Sequence[int]) -> Iterator[Sampled]:
        params = self._gather(params)
        by_length = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
        for start in range(0, len(prompts), self.prompts_at_once):
            batch = by_length[start : start + self.prompts_at_once]
            bucket = next(size for size in self.buckets if size >= len(prompts[batch[0]]))
            padded = np.zeros((self.prompts_at_once, bucket), np.int32)
            lengths, keys = np.zeros(len(padded), np.int32), np.zeros(len(padded), np.uint32)
            for row, index in enumerate(batch):
                lengths[row], keys[row] = len(prompts[index]), seeds[index]
                padded[row, : lengths[row]] = prompts[index]
            inputs = sharding.place((padded, lengths, keys), (self.prompts_layout,) * 3)
            for index, group in zip(batch, np.asarray(self.generate(params, *inputs)), strict=False):
                yield Sampled(index, [tuple(response[response >= 0].tolist()) for response in group])
