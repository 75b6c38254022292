"""Samples -> micro-batches of one fixed shape, in which a row holds each of its prompts once.

tokens     p p p a a b b b q q c c . .      prompt p with responses a and b; prompt q with c; padding
positions  0 1 2 3 4 3 4 5 0 1 2 3 0 0
until      8 8 8 5 5 8 8 8 12 ...           see `models.attention`
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from plpo_jax.models.tokenizer import Tokens


@dataclass(frozen=True, eq=False)
class Sample:
    prompt: Tokens
    response: Tokens
    advantage: float = 1.0
    weight: float = 1.0
    old_logp: np.ndarray | None = None
    ref_logp: np.ndarray | None = None
    engine_logp: np.ndarray | None = None
    """Under the engine that sampled it, if that was not the trainer."""


class Shape(NamedTuple):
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


class MicroBatch(NamedTuple):
    rows: Rows
    unpacked: Unpacked


@dataclass
class _Row:
    groups: dict[Tokens, list[int]] = field(default_factory=dict)
    tokens: int = 0
    samples: int = 0

    def cost(self, sample: Sample) -> int:
        return len(sample.response) + (0 if sample.prompt in self.groups else len(sample.prompt))


def pack(samples: Sequence[Sample], shape: Shape) -> Iterator[tuple[list[int], MicroBatch]]:
    """Micro-batches, each with the indices of its samples in the order of its unpacked arrays."""
    batch: list[_Row] = []
    for row in _fill_rows(samples, shape):
        if len(batch) == shape.rows or sum(other.samples for other in batch) + row.samples > shape.samples:
            yield _build(samples, batch, shape)
            batch = []
        batch.append(row)
    if batch:
        yield _build(samples, batch, shape)


def empty(shape: Shape) -> MicroBatch:
    """All padding. Each token sees only itself."""
    tokens, positions, until, targets, predictors = np.zeros((5, shape.rows, shape.length), np.int32)
    until += np.arange(1, shape.length + 1, dtype=np.int32)
    slots = np.zeros((shape.samples, shape.time), np.int32)
    old_logp, ref_logp = np.zeros((2, *slots.shape), np.float32)
    advantage, weight = np.zeros((2, shape.samples), np.float32)
    return MicroBatch(
        Rows(tokens, positions, until, targets, predictors, np.zeros(tokens.shape, bool)),
        Unpacked(slots, np.zeros(slots.shape, bool), old_logp, ref_logp, advantage, weight),
    )


def _fill_rows(samples: Sequence[Sample], shape: Shape) -> list[_Row]:
    """Each sample goes to the first row with room, preferring rows that hold its prompt already."""
    rows: list[_Row] = []
    for index, sample in enumerate(samples):
        prompt, response = len(sample.prompt), len(sample.response)
        if not (prompt and 0 < response <= shape.time and prompt + response <= shape.length):
            raise ValueError(
                f"a prompt of {prompt} tokens with a response of {response} does not fit {shape}"
            )
        roomy = [r for r in rows if r.tokens + r.cost(sample) <= shape.length and r.samples < shape.samples]
        if not roomy:
            rows.append(_Row())
        row = min(roomy or rows[-1:], key=lambda r: r.cost(sample))
        row.tokens += row.cost(sample)
        row.samples += 1
        row.groups.setdefault(sample.prompt, []).append(index)
    return rows


def _build(samples: Sequence[Sample], batch: list[_Row], shape: Shape) -> tuple[list[int], MicroBatch]:
    rows, unpacked = empty(shape)
    order: list[int] = []
    for r, row in enumerate(batch):
        end = targets = 0
        for prompt, members in row.groups.items():
            at_prompt = np.arange(end, end := end + len(prompt))
            rows.tokens[r, at_prompt], rows.positions[r, at_prompt] = prompt, np.arange(len(prompt))
            for index in members:
                response = samples[index].response
                at = np.arange(end, end := end + len(response))
                rows.tokens[r, at], rows.until[r, at] = response, end
                rows.positions[r, at] = len(prompt) + np.arange(len(response))
                slots = np.arange(targets, targets := targets + len(response))
                rows.targets[r, slots], rows.is_target[r, slots] = response, True
                rows.predictors[r, slots] = np.append(at_prompt[-1], at[:-1])
                _describe(unpacked, len(order), samples[index], r * shape.length + slots)
                order.append(index)
            rows.until[r, at_prompt] = end
    return order, MicroBatch(rows, unpacked)


def _describe(unpacked: Unpacked, i: int, sample: Sample, slots: np.ndarray) -> None:
    time = slice(len(slots))
    unpacked.slots[i, time], unpacked.mask[i, time] = slots, True
    unpacked.advantage[i], unpacked.weight[i] = sample.advantage, sample.weight
    if sample.old_logp is not None:
        unpacked.old_logp[i, time] = sample.old_logp
    if sample.ref_logp is not None:
        unpacked.ref_logp[i, time] = sample.ref_logp
