"""Samples -> micro-batches of a few fixed shapes. A row is a prefix tree, so it holds what its samples share once.

That is a group's prompt, the start that two responses have in common, and the whole of two identical ones.

samples    pppab   pppac   pppd   qqe
tokens     p p p a b c d q q e .        the tree depth first, then padding
positions  0 1 2 3 4 4 3 0 1 2 0
until      7 7 7 6 5 6 7 10 ...         where a token's subtree ends; see `models.attention`
"""

import itertools
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from plpo_jax.models.tokenizer import Tokens


@dataclass(frozen=True, eq=False)
class Sample:
    """A response to learn from, with the advantage and the weight of its term in the loss."""

    prompt: Tokens
    response: Tokens
    advantage: float = 1.0
    weight: float = 1.0
    old_logp: np.ndarray | None = None
    """None: the old policy is the one that the gradient is taken at."""
    ref_logp: np.ndarray | None = None
    engine_logp: np.ndarray | None = None
    """Under the engine that sampled it, if that was not the trainer."""
    replies: tuple[tuple[int, Tokens], ...] = ()
    """In an episode, the environment's tokens, each run of them after that many of `response`.

    The model reads them and never predicts them. `response` and the log-probs hold the policy's tokens alone.
    """

    @property
    def text(self) -> tuple[Any, ...]:
        """Its prompt, its response and any replies, which identical samples share."""
        return self.prompt, self.response, *self.replies

    @property
    def tokens(self) -> Tokens:
        """All that the model reads, in order."""
        tokens, done = self.prompt, 0
        for after, reply in self.replies:
            tokens, done = tokens + self.response[done:after] + reply, after
        return tokens + self.response[done:]

    @property
    def places(self) -> np.ndarray:
        """Where each token of the response is in `tokens`."""
        places = len(self.prompt) + np.arange(len(self.response))
        for after, reply in self.replies:
            places[after:] += len(reply)
        return places


class Shape(NamedTuple):
    """The largest shape of a micro-batch."""

    rows: int
    length: int
    """Tokens in a row."""
    samples: int
    """Most samples in a micro-batch."""
    time: int
    """Most tokens in a response."""


class Rows(NamedTuple):
    """What the model sees. The last three list a row's response tokens, from its start."""

    tokens: Int[Any, "rows length"]
    positions: Int[Any, "rows length"]
    until: Int[Any, "rows length"]
    targets: Int[Any, "rows length"]
    predictors: Int[Any, "rows length"]
    """The place in the row whose hidden state predicts the target."""
    is_target: Bool[Any, "rows length"]


class Unpacked(NamedTuple):
    """What a loss sees."""

    slots: Int[Any, "samples time"]
    """Where each response token is in the flattened `Rows.targets`."""
    mask: Bool[Any, "samples time"]
    old_logp: Float[Any, "samples time"]
    ref_logp: Float[Any, "samples time"]
    advantage: Float[Any, " samples"]
    weight: Float[Any, " samples"]
    on_policy: Bool[Any, " samples"]
    """Whether `old_logp` is left out, because it equals the log-prob."""


class MicroBatch(NamedTuple):
    """Samples for one pass of the learner."""

    rows: Rows
    unpacked: Unpacked


@dataclass
class _Row:
    members: list[tuple[int, int]] = field(default_factory=list)
    """Each sample's index, and how many tokens it shares with the one before."""
    tokens: int = 0
    shared: int = 0
    """Tokens that the last member shares with the sample being placed."""


def pack(
    samples: Sequence[Sample], shape: Shape, shorter: Sequence[int] = ()
) -> Iterator[tuple[list[int], MicroBatch]]:
    """Micro-batches, each with the indices of its samples in the order of its unpacked arrays.

    Each has the least of the `shorter` lengths that holds its rows, or else that of the shape.
    """

    def build(batch: list[_Row]) -> tuple[list[int], MicroBatch]:
        length = min(n for n in (*shorter, shape.length) if n >= max(row.tokens for row in batch))
        return _build(samples, batch, shape._replace(length=length))

    batch: list[_Row] = []
    for row in _fill_rows(samples, shape):
        if len(batch) == shape.rows or sum(len(other.members) for other in (*batch, row)) > shape.samples:
            yield build(batch)
            batch = []
        batch.append(row)
    if batch:
        yield build(batch)


def empty(shape: Shape) -> MicroBatch:
    """All padding. Each token sees only itself."""
    tokens, positions, until, targets, predictors = np.zeros((5, shape.rows, shape.length), np.int32)
    until += np.arange(1, shape.length + 1, dtype=np.int32)
    slots = np.zeros((shape.samples, shape.time), np.int32)
    old_logp, ref_logp = np.zeros((2, *slots.shape), np.float32)
    advantage, weight = np.zeros((2, shape.samples), np.float32)
    return MicroBatch(
        Rows(tokens, positions, until, targets, predictors, np.zeros(tokens.shape, bool)),
        Unpacked(slots, np.zeros(slots.shape, bool), old_logp, ref_logp, advantage, weight, weight != 0),
    )


def _fill_rows(samples: Sequence[Sample], shape: Shape) -> list[_Row]:
    """Each sample goes to the row with room that shares most with it. Sorting them gives depth-first order."""
    rows: list[_Row] = []
    before: Tokens = ()
    for tokens, index in sorted((s.tokens, index) for index, s in enumerate(samples)):
        prompt, response = len(samples[index].prompt), len(samples[index].response)
        if not (prompt and 0 < response <= shape.time and len(tokens) <= shape.length):
            raise ValueError(
                f"a prompt of {prompt} tokens with a response of {response} does not fit {shape}"
            )
        common = sum(itertools.takewhile(bool, map(operator.eq, before, tokens)))
        for row in rows:
            row.shared = min(row.shared, common)
        roomy = [
            row
            for row in rows
            if row.tokens + len(tokens) - row.shared <= shape.length and len(row.members) < shape.samples
        ]
        if not roomy:
            rows.append(_Row())
        row = max(roomy or rows[-1:], key=lambda row: row.shared)
        row.members.append((index, row.shared))
        row.tokens += len(tokens) - row.shared
        row.shared, before = len(tokens), tokens
    return rows


def _build(samples: Sequence[Sample], batch: list[_Row], shape: Shape) -> tuple[list[int], MicroBatch]:
    rows, unpacked = empty(shape)
    order: list[int] = []
    for r, row in enumerate(batch):
        end = targets = 0
        path, slots = np.arange(0), np.full(shape.length, -1)
        for index, shared in row.members:
            tokens, places, response = samples[index].tokens, samples[index].places, samples[index].response
            path = np.append(path[:shared], np.arange(end, end := end + len(tokens) - shared))
            rows.tokens[r, path], rows.positions[r, path], rows.until[r, path] = tokens, range(len(path)), end
            predicted = path[places]
            new = predicted[slots[predicted] < 0]
            slots[new] = np.arange(targets, targets := targets + len(new))
            own = slots[predicted]
            rows.targets[r, own], rows.is_target[r, own] = response, True
            rows.predictors[r, own] = path[places - 1]
            _describe(unpacked, len(order), samples[index], r * shape.length + own)
            order.append(index)
    return order, MicroBatch(rows, unpacked)


def _describe(unpacked: Unpacked, i: int, sample: Sample, slots: np.ndarray) -> None:
    time = slice(len(slots))
    unpacked.slots[i, time], unpacked.mask[i, time] = slots, True
    unpacked.advantage[i], unpacked.weight[i] = sample.advantage, sample.weight
    unpacked.on_policy[i] = sample.old_logp is None
    if sample.old_logp is not None:
        unpacked.old_logp[i, time] = sample.old_logp
    if sample.ref_logp is not None:
        unpacked.ref_logp[i, time] = sample.ref_logp
