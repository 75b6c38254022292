"""Fitting a policy to the authors' steps: first which facts they cite, and then which tactics agree with theirs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from plpo_base import require
from plpo_jax.proving.policy import features, lessons, network
from plpo_jax.proving.policy.features import Rows
from plpo_jax.proving.policy.guiding import TacticPolicy
from plpo_jax.proving.policy.lessons import Lesson
from plpo_jax.proving.policy.menus import MOST_MOVES
from plpo_jax.proving.policy.situations import MOST_FACTS
from plpo_jax.proving.settings import Form
from plpo_jax.runs.records import Row

log = logging.getLogger(__name__)

BATCH, LEARNING_RATE, WEIGHT_DECAY = 32, 3e-3, 0.5
VALIDATION_EVERY = 8
"""One file in so many is kept to choose the best epoch."""
TOP = {"facts": 8, "moves": 5}
"""How many of the best are looked at for the rate of hits."""

Loss = Callable[[Array, Array], Array]


class Example(NamedTuple):
    """The rows of one goal, and a target for each."""

    rows: Rows
    target: np.ndarray
    taught: np.ndarray
    """What the loss is given in its place."""


class Fit(NamedTuple):
    """A fitted policy, with a row of metrics for each epoch of its moves, and its figures on the validation files."""

    policy: TacticPolicy
    metrics: list[Row]
    summary: Row


def fit(files: Sequence[Path], form: Form, *, epochs: int, seed: int) -> Fit:
    """With one file of lessons, that file validates too."""
    read = [own for file in files if (own := list(lessons.read(file)))]
    validation = read[::VALIDATION_EVERY]
    training = [own for number, own in enumerate(read) if number % VALIDATION_EVERY] or validation
    policy, summary = TacticPolicy(form, network.initialise(form, seed)), Row()

    def of_facts(lesson: Lesson) -> Example:
        target = np.array(lesson.fact_targets(), np.float32)
        return Example(features.of_facts(lesson.situation), target, target)

    def of_moves(lesson: Lesson) -> Example:
        moves, rows, parts = policy.menu(lesson.situation)
        target = np.array(lesson.move_targets(moves), np.float32)
        return Example(rows, target, _shares(target, parts.families))

    for kind, example, loss in (("facts", of_facts, _cited_loss), ("moves", of_moves, _agreement_loss)):
        learned, kept = ([example(one) for own in part for one in own] for part in (training, validation))
        require(learned and kept, "too few of these proofs give a step to learn from; take more theorems")
        summary |= {"steps": len(learned), "validation_steps": len(kept)}
        summary[f"{kind}_hit_before"] = _hit_rate(policy, kind, kept)
        metrics = _descend(policy, kind, loss, learned, kept, epochs, np.random.default_rng(seed))
        summary[f"{kind}_hit"] = _hit_rate(policy, kind, kept)
        summary[f"{kind}_loss"] = min(row["validation_loss"] for row in metrics)
    return Fit(policy, metrics, summary)


def _cited_loss(logits: Float[Array, "batch rows"], target: Float[Array, "batch rows"]) -> Array:
    """Each fact is cited or not, whatever the others are."""
    real = jnp.isfinite(logits)
    return jnp.sum(optax.sigmoid_binary_cross_entropy(jnp.where(real, logits, 0), target), where=real)


def _shares(target: np.ndarray, families: np.ndarray) -> np.ndarray:
    """The closest moves get most. A family counts as its best move, however many it has, and a goal as its best too."""
    squares, best = target**2, np.zeros(families.max() + 1, np.float32)
    np.maximum.at(best, families, squares)
    within = squares / (np.bincount(families, squares)[families] + 1e-9)
    return np.asarray(within * best[families] / (best.sum() + 1e-9) * target.max(), np.float32)


def _agreement_loss(logits: Float[Array, "batch rows"], shares: Float[Array, "batch rows"]) -> Array:
    """The cross-entropy from the agreeing moves."""
    return -jnp.sum(shares * jax.nn.log_softmax(jnp.maximum(logits, -1e4)))


def _descend(
    policy: TacticPolicy,
    kind: str,
    loss: Loss,
    training: Sequence[Example],
    validation: Sequence[Example],
    epochs: int,
    rng: np.random.Generator,
) -> list[Row]:
    """Leaves the policy with the weights of the epoch that has the least validation loss."""
    rate = optax.cosine_decay_schedule(LEARNING_RATE, epochs * -(-len(training) // BATCH))
    optimiser, size = (
        optax.adamw(rate, weight_decay=WEIGHT_DECAY),
        MOST_FACTS if kind == "facts" else MOST_MOVES,
    )

    @jax.jit
    def measure(weights: Any, batch: Example) -> Array:
        return loss(network.scores(policy.form, weights, batch.rows), jnp.asarray(batch.taught))

    @jax.jit
    def update(weights: Any, state: Any, batch: Example) -> tuple[Any, Any, Array]:
        value, gradient = jax.value_and_grad(measure)(weights, batch)
        change, state = optimiser.update(gradient, state, weights)
        return optax.apply_updates(weights, change), state, value

    weights, metrics = policy.weights[kind], list[Row]()
    state = optimiser.init(weights)
    for epoch in range(1, epochs + 1):
        total = 0.0
        for batch in _batches([training[index] for index in rng.permutation(len(training))], size):
            weights, state, value = update(weights, state, batch)
            total += float(value)
        kept = sum(float(measure(weights, batch)) for batch in _batches(validation, size)) / len(validation)
        if all(kept < row["validation_loss"] for row in metrics):
            policy.weights = policy.weights | {kind: weights}
        metrics.append({"iteration": epoch, "loss": total / len(training), "validation_loss": kept})
        log.info(
            "Fitting %s, epoch %d: loss %.3f, and %.3f in validation",
            kind,
            epoch,
            total / len(training),
            kept,
        )
    return metrics


def _batches(examples: Sequence[Example], size: int) -> Iterator[Example]:
    for start in range(0, len(examples), BATCH):
        own = list(examples[start : start + BATCH])
        own += [jax.tree.map(lambda part: part[:0], own[0])] * (BATCH - len(own))
        padded = [
            Example(rows.padded(size), *(np.pad(one, (0, size - len(one))) for one in rest))
            for rows, *rest in own
        ]
        yield jax.tree.map(lambda *parts: np.stack(parts), *padded)


def _hit_rate(policy: TacticPolicy, kind: str, examples: Sequence[Example]) -> float:
    """Of the goals that have a right fact or move at all, the share with one among the best few."""
    hits = [
        target[np.argsort(-policy.scores(kind, rows), kind="stable")[: TOP[kind]]].max() > 0.5
        for rows, target, _ in examples
        if target.max(initial=0) > 0.5
    ]
    return float(sum(hits) / max(1, len(hits)))
