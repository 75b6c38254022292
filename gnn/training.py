"""Fitting the network to UCT's targets, until the validation loss stops falling."""

import itertools
import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

import jax
import numpy as np

from gnn import checkpoints, examples
from gnn.batches import Batch
from gnn.checkpoints import Checkpoint
from gnn.examples import Example
from gnn.learner import STREAK, Learner, Target, TrainState
from gnn.settings import Shape, Training
from plpo_jax import progress
from plpo_jax.errors import RunStopped
from plpo_jax.runs import records
from vampire_bridge.dataset import Searched

log = logging.getLogger(__name__)

best_epoch = records.best_epoch


def train(
    dataset: Sequence[Searched], out: str | Path, shape: Shape, settings: Training
) -> list[records.Row]:
    """Fits a policy to the searches' targets. The same call again resumes.

    Args:
        dataset: The searched problems.
        out: The run's folder, which the caller has claimed.
        shape: The network's size.
        settings: The optimiser, the validation share and the early stopping.

    Returns:
        The rows of `metrics.jsonl`: one for each epoch, those before a resume included.

    Raises:
        RunStopped: If a loss is not finite. What the run had saved is intact.
    """
    training, validation = (
        examples.from_samples(part, settings) for part in examples.split(dataset, settings)
    )
    log.info("Training on %d examples, and validating on %d", len(training), len(validation))
    learner, uniform = Learner(shape, settings), _uniform_loss(validation)
    start = learner.start()
    epoch, state, best = checkpoints.restore(out, start) or Checkpoint(0, start, start.variables)
    records.read_epochs(path := Path(out, "metrics.jsonl"), epoch)
    with closing(records.Log(path, kept_through=epoch)) as history:
        while not records.is_finished(history.rows, epochs=settings.epochs, patience=settings.patience):
            epoch, began = epoch + 1, time.monotonic()
            state, loss = run_epoch(learner, state, training, settings, epoch)
            score = _validation_loss(learner, state, validation, settings)
            if not math.isfinite(loss + score):
                raise RunStopped(f"the loss is not finite in epoch {epoch}; lower --max-learning-rate")
            log.info("Epoch %d: loss %.4f, validation loss %.4f (uniform %.4f)", epoch, loss, score, uniform)
            losses = {"loss": loss, "validation_loss": score, "uniform_validation_loss": uniform}
            history.append({"iteration": epoch, **losses, "seconds": time.monotonic() - began})
            best = state.variables if best_epoch(history.rows) == epoch else best
            checkpoints.save(out, Checkpoint(epoch, state, best))
        return history.rows


def run_epoch(
    learner: Learner, state: TrainState, training: Sequence[Example], settings: Training, epoch: int
) -> tuple[TrainState, float]:
    """One pass in the order that the seed and the epoch fix. Gives the new state and the mean loss."""
    order = np.random.default_rng([settings.seed, epoch]).permutation(len(training))
    hands, total = list(examples.deal((training[i] for i in order), settings)), 0.0
    batches = (examples.padded(hand, settings.batch_size) for hand in hands)
    with progress.bar(f"Epoch {epoch}", len(hands), keep=False) as advance:
        for streak in _streaks(batches):
            state, loss = learner.update_all(state, streak)
            total += float(loss)
            mean = float(loss) / sum(np.sum(target) for _, target in streak)
            for _ in streak:
                advance(f"loss {mean:.3f}")
    return state, total / len(training)


def _streaks(batches: Iterable[tuple[Batch, Target]]) -> Iterator[list[tuple[Batch, Target]]]:
    """The batches in their order, with neighbours of one shape together."""
    for _, alike in itertools.groupby(batches, lambda one: list(map(np.shape, jax.tree.leaves(one)))):
        while streak := list(itertools.islice(alike, STREAK)):
            yield streak


def _validation_loss(
    learner: Learner, state: TrainState, validation: Sequence[Example], settings: Training
) -> float:
    batches = (examples.padded(hand, settings.batch_size) for hand in examples.deal(validation, settings))
    return sum(float(learner.measure(state.variables, *batch)) for batch in batches) / len(validation)


def _uniform_loss(validation: Sequence[Example]) -> float:
    """What a policy that has learned nothing scores."""
    likely = [(one.target[one.target > 0], len(one.target)) for one in validation]
    return float(np.mean([np.sum(target * np.log(target * actions)) for target, actions in likely]))
