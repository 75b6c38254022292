"""From search trees to graphs with targets, split for validation and dealt into batches."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gnn.batches import Batch, batch
from gnn.graphs import Graph, encode
from gnn.settings import Training
from plpo_jax.errors import require
from vampire_bridge.dataset import Searched
from vampire_bridge.uct import Sample


class Example(NamedTuple):
    graph: Graph
    target: Float[np.ndarray, " actions"]


def boltzmann(values: Sequence[float], tau: float) -> Float[np.ndarray, " actions"]:
    """softmax(τ · values). The paper calls τ a temperature, but it multiplies."""
    weights = np.exp(tau * (np.array(values) - max(values)))
    return (weights / weights.sum()).astype(np.float32)


def example(sample: Sample, tau: float) -> Example:
    return Example(encode(sample.state), boltzmann(sample.values, tau))


def split(dataset: Sequence[Searched], settings: Training) -> tuple[list[Sample], list[Sample]]:
    """Training and validation samples. No problem is in both, unless there is only one."""
    groups = [list(searched.tree.samples()) for searched in dataset]
    if len(groups) == 1:
        groups = [[sample] for sample in groups[0]]
    require(len(groups) > 1, "training needs at least two samples; collect more")
    order = np.random.default_rng(settings.seed).permutation(len(groups))
    held = min(max(round(settings.validation_share * len(groups)), 1), len(groups) - 1)
    return [s for i in order[held:] for s in groups[i]], [s for i in order[:held] for s in groups[i]]


def deal(examples: Iterable[Example], settings: Training) -> Iterator[list[Example]]:
    hand: list[Example] = []
    nodes = 0
    for one in examples:
        size = len(one.graph.labels)
        if hand and (len(hand) == settings.batch_size or nodes + size >= settings.max_batch_nodes):
            yield hand
            hand, nodes = [], 0
        hand.append(one)
        nodes += size
    if hand:
        yield hand


def padded(examples: Sequence[Example], slots: int) -> tuple[Batch, Float[np.ndarray, " actions"]]:
    """The target of padding is 0."""
    joined = batch([one.graph for one in examples], slots=slots, fine=True)
    target = np.concatenate([one.target for one in examples])
    return joined, np.pad(target, (0, np.size(joined.actions) - len(target)))
