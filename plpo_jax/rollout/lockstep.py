"""The plain sampler: a batch of groups decodes in lockstep, one token a row, in a loop that stays on the devices."""

from collections.abc import Iterator, Sequence
from functools import partial

import jax
import numpy as np

from plpo_jax.models import sharding
from plpo_jax.models.policy import Policy
from plpo_jax.models.tokenizer import Tokens
from plpo_jax.models.weights import Params
from plpo_jax.rollout import decoding
from plpo_jax.rollout.sampler import Sampled, Truncation

SHORTEST_BUCKET = 128
SHRINKING = (2, 4, 16)
FEWEST_ROWS = 4
"""With fewer a step is no faster, since reading the weights takes all of its time."""


class LockstepSampler:
    """Takes the arguments of `JaxSampler`, and draws the same samples."""

    in_process = True

    def __init__(
        self,
        policy: Policy,
        stop_ids: tuple[int, ...],
        *,
        group_size: int,
        batch: int,
        most: int,
        top_p: float = 1.0,
        top_k: int = 0,
    ) -> None:
        mesh, limit = policy.mesh, policy.limits.max_prompt_tokens
        shards = sharding.shards(mesh, "batch")
        batches = -(-most // (max(1, batch // group_size) * shards))
        each = -(-most // (batches * shards))
        self.prompts_at_once, self._shape = shards * each, (shards, each, group_size)
        self._time = policy.limits.max_response_tokens
        self.buckets = sorted({min(limit, max(SHORTEST_BUCKET, limit // parts)) for parts in (1, 2, 4)})
        rows = each * group_size
        self.sizes = [rows, *(rows // factor for factor in SHRINKING if rows // factor >= FEWEST_ROWS)]
        """The rows on a device. As responses end, the rest move to a smaller program."""

        self.layout = sharding.layout(mesh, ["batch"], [shards])
        self.unstack = jax.jit(partial(decoding.unstack, policy))
        truncation = Truncation(top_p, top_k)
        self.prefill = jax.jit(partial(decoding.prefill, policy, stop_ids, truncation=truncation))
        self.decode = jax.jit(
            partial(decoding.decode, policy, stop_ids, truncation=truncation), donate_argnums=3
        )
        self.retire = jax.jit(partial(decoding.retire, policy), static_argnums=1)
        self._read = jax.jit(
            lambda now: (now.tokens, now.rows.response, now.rows.left > 0),
            out_shardings=sharding.layout(mesh),
        )

    def sample(
        self,
        params: Params,
        prompts: Sequence[Tokens],
        seeds: Sequence[int],
        budgets: Sequence[Sequence[int]] | None = None,
    ) -> Iterator[Sampled]:
        """As `JaxSampler.sample`."""
        unstacked = self.unstack(params)
        by_length = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))
        for start in range(0, len(prompts), self.prompts_at_once):
            batch = by_length[start : start + self.prompts_at_once]
            request = self._request(
                [(prompts[i], seeds[i], budgets[i] if budgets else self._time) for i in batch]
            )
            waiting = dict(enumerate(batch))
            for groups, finished in self._stages(params, unstacked, request):
                for row in [row for row in waiting if row in finished]:
                    yield Sampled(waiting.pop(row), [tuple(ids[ids >= 0].tolist()) for ids in groups[row]])

    def blank(self, bucket: int) -> decoding.Request:
        """All padding."""
        groups = self._shape[:2]
        prompts, budgets = np.zeros((*groups, bucket), np.int32), np.zeros(self._shape, np.int32)
        return decoding.Request(prompts, np.ones(groups, np.int32), np.zeros(groups, np.uint32), budgets)

    def _request(self, groups: Sequence[tuple[Tokens, int, Sequence[int] | int]]) -> decoding.Request:
        """From each group's prompt, seed and budgets. The longest prompt comes first."""
        request = self.blank(next(size for size in self.buckets if size >= len(groups[0][0])))
        for at, (prompt, seed, budget) in zip(np.ndindex(self._shape[:2]), groups, strict=False):
            request.prompts[at][: len(prompt)], request.lengths[at] = prompt, len(prompt)
            request.seeds[at], request.budgets[at] = seed, np.minimum(budget, self._time)
        return decoding.Request(*sharding.place(list(request), [self.layout] * len(request)))

    def _stages(
        self, params: Params, unstacked: Params, request: decoding.Request
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each group's tokens so far, and the groups that have finished: after the prefill, and as the rows shrink."""
        shared, progress = self.prefill(params, request)
        while True:
            tokens, response, going = jax.device_get(self._read(progress))
            unfinished = np.zeros(tokens.shape[:2], bool)
            np.put_along_axis(unfinished, response, going, axis=1)
            groups = tokens.reshape(self.prompts_at_once, -1, self._time)
            yield groups, np.flatnonzero(~unfinished.reshape(groups.shape[:2]).any(1))
            if not going.any():
                return
            size = min(size for size in self.sizes if size >= going.sum(1).max())
            if size < going.shape[1]:
                progress = self.retire(progress, size)
            floor = max((smaller for smaller in self.sizes if smaller < size), default=0)
            progress = self.decode(unstacked, request, shared, progress, floor)
