"""An RL run: putting the loop together, resuming it, and recording what it does."""

import logging
from contextlib import ExitStack, closing
from pathlib import Path

from plpo_jax import hosts, progress
from plpo_jax.errors import require
from plpo_jax.evaluation.evaluate import measure
from plpo_jax.evaluation.search import Search
from plpo_jax.learner.learner import Learner
from plpo_jax.learner.steps import Steps
from plpo_jax.models.hugging_face import Model
from plpo_jax.models.policy import Policy, make_policy
from plpo_jax.rollout.groups import Collector
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.runs import folder, identity, records, trained
from plpo_jax.runs.checkpoints import Checkpoints
from plpo_jax.settings import Attempts, TrainSettings
from plpo_jax.task import Task
from plpo_jax.training import objective
from plpo_jax.training.loop import Loop
from plpo_jax.training.prompts import PromptStream

log = logging.getLogger(__name__)


def train(
    model: Model,
    task: Task,
    out: Path,
    settings: TrainSettings,
    description: identity.Description | None = None,
) -> list[records.Row]:
    """Trains, or resumes, and gives every iteration's metrics. `description` defaults to that of `settings`."""
    schedule = settings.schedule
    policy = make_policy(
        model.config,
        settings.limits,
        settings.devices,
        temperature=schedule.temperature,
        vocabulary=model.tokenizer.size,
    )
    steps, sampler = programs(policy, model.tokenizer.stop_ids, settings)
    advantage = objective.make_advantage(settings.objective, schedule.group_size)
    collector = Collector(task, sampler, model.tokenizer, settings.limits.max_prompt_tokens)
    stream = PromptStream(task.prompts(), collector, holdout=schedule.holdout, seed=schedule.seed)
    stream.take(1)  # fails now, not after compilation, if no prompt fits
    require(
        not stream.held_out or any(map(collector.encode, stream.held_out)),
        "every held-out prompt is too long",
    )

    with folder.claim(out, "train", description or identity.describe(settings)), ExitStack() as stack:
        trained.remember(out, model)
        checkpoints = stack.enter_context(
            closing(Checkpoints(out / "checkpoints", keep=schedule.keep_checkpoints))
        )
        done, (state, saved) = checkpoints.latest or 0, checkpoints.restore(steps)
        stream.position = saved.get("position", 0)
        if saved:
            log.info("Resuming %s after iteration %d", out, done)
            hosts.on_leader(lambda: task.restore(saved["task"]))
        loop = Loop(
            settings, stream, collector, advantage, Learner(steps, model, seed=schedule.seed, state=state)
        )
        metrics = stack.enter_context(closing(records.Log(out / "metrics.jsonl", kept_through=done)))
        held_out = stack.enter_context(closing(records.Log(out / "heldout.jsonl", kept_through=done)))
        hosts.on_leader(lambda: _drop_rollouts(out, after=done))

        if not held_out.rows:
            _evaluate(loop, held_out, done)
        with progress.bar("Training", schedule.iterations, done) as advance:
            for iteration in range(done + 1, schedule.iterations + 1):
                groups, row = loop.iterate(iteration)
                records.write_rows(
                    out / "rollouts" / f"{iteration:06}.jsonl", (group.record() for group in groups)
                )
                metrics.append(row)
                last = iteration == schedule.iterations
                if last or iteration % schedule.eval_every == 0:
                    _evaluate(loop, held_out, iteration)
                if last or iteration % schedule.checkpoint_every == 0:
                    saved = {"position": stream.position, "task": hosts.on_leader(task.state)}
                    checkpoints.save(iteration, loop.learner.state, saved)
                advance(f"reward {row['reward']:.3f}, entropy {row['entropy']:.3f}")
        return metrics.rows


def programs(policy: Policy, stop_ids: tuple[int, ...], settings: TrainSettings) -> tuple[Steps, JaxSampler]:
    """Everything that a run compiles."""
    schedule, devices = settings.schedule, settings.devices
    loss, samples = objective.make_loss(settings.objective), schedule.minibatch * schedule.group_size
    return (
        Steps(policy, loss, settings.optimiser, tokens=devices.micro_batch_tokens, samples=samples),
        JaxSampler(
            policy,
            stop_ids,
            group_size=schedule.group_size,
            batch=devices.sample_batch,
            most=schedule.prompts,
        ),
    )


def _evaluate(loop: Loop, held_out: records.Log, iteration: int) -> None:
    if prompts := loop.stream.held_out:
        schedule = loop.settings.schedule
        attempts = Attempts(samples=schedule.group_size, temperature=schedule.temperature, seed=schedule.seed)
        summary = measure(Search(attempts, loop.collector, loop.learner.steps), loop.learner.weights, prompts)
        held_out.append({"iteration": iteration, **summary})
        log.info("Held-out pass@1 after iteration %d: %.3f", iteration, summary["pass_at_1"])


def _drop_rollouts(out: Path, *, after: int) -> None:
    for path in (out / "rollouts").glob("[0-9]*.jsonl"):
        if path.stem.isdigit() and int(path.stem) > after:
            path.unlink()
