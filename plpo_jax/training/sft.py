"""Supervised fine-tuning, on the learner that RL uses, with early stopping."""

import logging
import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from plpo_base import require
from plpo_jax import hosts, losses, progress
from plpo_jax.learner.learner import Learner
from plpo_jax.learner.packing import Sample
from plpo_jax.learner.steps import Loss, Steps
from plpo_jax.models.hugging_face import Model
from plpo_jax.models.policy import make_policy
from plpo_jax.models.tokenizer import Tokenizer
from plpo_jax.runs import folder, identity, records, trained, tuning
from plpo_jax.runs.checkpoints import Checkpoints, keep_base
from plpo_jax.settings import Epochs, Limits, SftSettings
from plpo_jax.task import Prompt
from plpo_jax.timing import Clock
from plpo_jax.training import metrics, prompts, tracking

log = logging.getLogger(__name__)


def fine_tune(
    model: Model,
    examples: Iterable[tuple[Prompt, str]],
    out: str | Path,
    settings: SftSettings,
    description: identity.Description | None = None,
) -> list[records.Row]:
    """Teaches a model to answer each prompt with its text. The same call again resumes.

    With a validation set, only an epoch that improves on it is checkpointed, so the latest is the best. The one
    before it is kept until the run is finished.

    Args:
        model: The model to start from.
        examples: Prompts, each with the response to learn. Those past the limits are skipped and counted.
        out: The run's folder, which then opens as a model.
        settings: The schedule, optimiser, limits and devices.
        description: What `run.json` records and a resume must match. By default it is the settings, the model
            and the examples, as `identity.describe_run` gives them.

    Returns:
        The rows of `metrics.jsonl`: one for each epoch, those before a resume included.

    Raises:
        BadInput: If `out` holds another experiment, or no example fits.
        RunStopped: If the run cannot go on, as on a full disk. What it had saved is intact.
    """
    out, examples, schedule = Path(out).expanduser(), list(examples), settings.schedule
    tracking.check(settings.tracking)
    subjects, too_long = _encode(examples, model.tokenizer, settings.limits)
    training, validation = _split(subjects, schedule.holdout)
    steps, chosen = _steps(model, training + validation, settings, out)
    finished = partial(records.is_finished, epochs=schedule.epochs, patience=schedule.patience)

    with (
        folder.claim(
            out, "sft", (description or identity.describe_run(model, examples, settings)).noting(**chosen)
        ),
        closing(Checkpoints(folder.checkpoints_of(out), keep=2)) as checkpoints,
        tracking.tracking(settings.tracking, out) as track,
    ):
        trained.remember(out, model)
        keep_base(out, model, steps)
        state, saved = checkpoints.resume(steps).state, checkpoints.latest or 0
        rows = hosts.on_leader(lambda: records.read_epochs(out / "metrics.jsonl", saved))
        # A kill may have come between the best epoch's row and its checkpoint.
        is_over = finished(rows) and records.best_epoch(rows) == saved
        for row in rows if is_over else rows[:saved]:
            track(row, "")
        if not is_over:
            learner = Learner(steps, model, seed=schedule.seed, state=state)
            with closing(records.Log(out / "metrics.jsonl", kept_through=saved)) as history:
                while not finished(rows := history.rows):
                    row = _epoch(learner, training, validation, schedule, epoch := len(rows) + 1)
                    history.append(row | {"long_examples": too_long})
                    track(history.rows[-1], "")
                    if records.best_epoch(history.rows) == epoch:
                        checkpoints.save(epoch, learner.state, {"validation_loss": row["validation_loss"]})
        checkpoints.keep_latest(1)
        return rows


def _split(
    subjects: Sequence[Sequence[tuple[Prompt, Sample]]], holdout: int
) -> tuple[list[Sample], list[Sample]]:
    """The samples to train on, and those to validate on."""
    kept, held_out = (
        [example for i in part for example in subjects[i]] for part in prompts.split(len(subjects), holdout)
    )
    leaks = prompts.leaks(prompt for prompt, _ in held_out)
    training = [sample for prompt, sample in kept if not leaks(prompt)]
    require(training, "every training prompt quotes a held-out proof; lower --holdout")
    return training, [sample for _, sample in held_out]


def _steps(
    model: Model, samples: Sequence[Sample], settings: SftSettings, out: Path
) -> tuple[Steps, dict[str, Any]]:
    """Also gives the run's note of what was chosen."""
    # No row need be longer than the data.
    limits = Limits(
        max_prompt_tokens=max(len(sample.prompt) for sample in samples),
        max_response_tokens=max(len(sample.response) for sample in samples),
    )
    size, stored = settings.schedule.batch_size, (out / folder.MANIFEST).exists()
    devices, note = tuning.choose(
        tuning.Work(model.config, limits, settings.optimiser, size), settings.devices, out
    )
    policy = make_policy(
        model.config, limits, devices, temperature=1.0, vocabulary=model.tokenizer.size, stored_limits=stored
    )
    loss = Loss(losses.likelihood)
    return Steps(policy, loss, settings.optimiser, tokens=devices.micro_batch_tokens, samples=size), note


def _epoch(
    learner: Learner, training: Sequence[Sample], validation: Sequence[Sample], schedule: Epochs, epoch: int
) -> records.Row:
    order = np.random.default_rng([schedule.seed, epoch]).permutation(len(training))
    starts, statistics = range(0, len(order), schedule.batch_size), []
    clock = Clock()
    with (
        clock.stage("update"),
        progress.bar(f"Epoch {epoch}", len(starts), keep=False) as advance,
    ):
        for start in starts:
            statistics.append(
                learner.update([training[i] for i in order[start : start + schedule.batch_size]])
            )
            advance(f"loss {statistics[-1].get('loss', math.nan):.3f}")
    updates = metrics.of_updates(statistics)
    kept = ("loss", "gradient_norm", "nonfinite_updates", "learning_rate")
    row = {"iteration": epoch} | {name: updates[name] for name in kept if name in updates}
    score = (
        -float(np.concatenate([m.logp for m in learner.measure(validation)]).mean()) if validation else None
    )
    log.info(
        "Epoch %d: loss %.4f%s",
        epoch,
        row["loss"] or 0,
        f", validation loss {score:.4f}" if validation else "",
    )
    return row | {"validation_loss": score, "seconds/update": clock.lap()["update"]}


def _encode(
    examples: Iterable[tuple[Prompt, str]], tokenizer: Tokenizer, limits: Limits
) -> tuple[list[list[tuple[Prompt, Sample]]], int]:
    """The examples that fit, those on one subject together, and the number that do not."""
    samples, too_long = dict[str, list[tuple[Prompt, Sample]]](), 0
    for prompt, text in examples:
        tokens, response = (
            tokenizer.encode_prompt(prompt.text, chat=prompt.chat, system=prompt.system),
            tokenizer.encode_response(text),
        )
        if len(tokens) <= limits.max_prompt_tokens and len(response) <= limits.max_response_tokens:
            sample = Sample(tokens, response, weight=prompt.weight)
            samples.setdefault(prompt.subject or prompt.text, []).append((prompt, sample))
        else:
            too_long += 1
    require(samples, "no example fits --max-prompt-tokens and --max-response-tokens")
    if too_long:
        log.warning("Skipped %d examples as too long", too_long)
    return list(samples.values()), too_long
