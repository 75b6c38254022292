"""An RL run: putting the loop together, and resuming it."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from plpo_base import require
from plpo_jax import hosts
from plpo_jax.learner.learner import Learner
from plpo_jax.learner.steps import Steps
from plpo_jax.models.config import ModelConfig
from plpo_jax.models.hugging_face import Model
from plpo_jax.models.policy import Policy, make_policy
from plpo_jax.models.tokenizer import Tokenizer
from plpo_jax.rollout.episodes import EpisodeCollector
from plpo_jax.rollout.groups import Collector
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.rollout.paged.drafts import Earlier
from plpo_jax.rollout.vllm.sampler import Vllm, VllmSampler
from plpo_jax.runs import folder, identity, records, trained, tuning
from plpo_jax.runs.checkpoints import Checkpoints, keep_base
from plpo_jax.settings import Devices, TrainSettings
from plpo_jax.task import Prompt, Task
from plpo_jax.termination import Termination
from plpo_jax.training import objective, pass_rates, tracking
from plpo_jax.training.journal import Journal
from plpo_jax.training.loop import Loop
from plpo_jax.training.pass_rates import PassRates
from plpo_jax.training.prompts import Mixture, PromptStream

log = logging.getLogger(__name__)


def train(
    model: Model,
    task: Task,
    out: str | Path,
    settings: TrainSettings,
    description: identity.Description | None = None,
    vllm: Vllm | None = None,
    sizes: Sequence[int] = (),
) -> list[records.Row]:
    """Trains a model on a task by reinforcement learning. The same call again resumes.

    Args:
        model: The model to start from, which is also the reference of a KL term.
        task: Gives the prompts and scores the responses.
        out: The run's folder.
        settings: The schedule, objective, optimiser, limits and devices.
        description: What `run.json` records and a resume must match. By default it is the settings, the model
            and the task, as `identity.describe_run` gives them.
        vllm: Servers to sample with. Without them JAX samples.
        sizes: If the task's prompts come from several sources, one after another, how many each has. They are
            drawn by `settings.selection.mix_weights`.

    Returns:
        The rows of `metrics.jsonl`: one for each iteration, those before a resume included.

    Raises:
        BadInput: If `out` holds another experiment, or no prompt fits or can be scored.
        RunStopped: If the run cannot go on, as on a full disk. What it had saved is intact.
        Terminated: On SIGTERM, once the last whole iteration is checkpointed.
    """
    out, schedule, tokenizer = Path(out).expanduser(), settings.schedule, model.tokenizer
    tracking.check(settings.tracking)
    rates = pass_rates.read(settings.selection)
    given, (settings, chosen) = settings, tuned(model.config, settings, out, turns=task.turns)
    policy = make_policy(
        model.config,
        settings.limits,
        settings.devices,
        temperature=schedule.temperature,
        vocabulary=tokenizer.size,
        stored_limits=(out / folder.MANIFEST).exists(),
    )
    steps, own = programs(policy, tokenizer.stop_ids, settings, task.turns)
    advantage = objective.make_advantage(settings.objective, schedule.group_size)
    collector = _collector(task, own, policy, tokenizer, settings)
    stream = _stream(task.prompts(), collector, settings, sizes, rates)
    stream.take(1)  # fails now, not after compilation, if no prompt fits
    require(
        not stream.held_out or any(map(collector.encode, stream.held_out)),
        "every held-out prompt is too long",
    )

    description = description or identity.describe_run(model, task, given).including("mix", sizes, older=())
    description = description.including("pass_rates", rates.content if rates else (), older=()).noting(
        **chosen
    )
    with folder.claim(out, "train", description), ExitStack() as stack:
        trained.remember(out, model)
        keep_base(out, model, steps)
        track = stack.enter_context(tracking.tracking(settings.tracking, out))
        if vllm:
            fleet = stack.enter_context(
                vllm.serve(policy, tokenizer, out / "vllm", int(given.devices.sample_batch))
            )
            collector = replace(
                collector, sampler=VllmSampler(fleet, schedule.group_size), single=VllmSampler(fleet, 1)
            )
        checkpoints = stack.enter_context(
            closing(Checkpoints(folder.checkpoints_of(out), keep=schedule.keep_checkpoints))
        )
        state, saved, previous = checkpoints.resume(steps)
        stream.position = saved.get("position", 0)
        own.earlier = Earlier(saved.get("earlier", ()))
        if saved:
            log.info("Resuming %s after iteration %d", out, checkpoints.latest)
            hosts.on_leader(lambda: task.restore(saved["task"]))
        learner = Learner(steps, model, seed=schedule.seed, state=state)
        learner.previous = previous
        del previous  # or this copy of the weights would stay for the whole run

        termination = Termination()
        stack.enter_context(termination.listening())
        droppable = partial(termination.allowed, hosts.on_any if jax.process_count() > 1 else None)
        loop = Loop(settings, stream, collector, advantage, learner, droppable, None if vllm else own.earlier)
        stack.enter_context(closing(loop))
        return stack.enter_context(closing(Journal(out, loop, checkpoints, track))).run()


def _stream(
    prompts: Sequence[Prompt],
    collector: Collector,
    settings: TrainSettings,
    sizes: Sequence[int],
    rates: PassRates | None,
) -> PromptStream:
    holdout, seed, weights = settings.schedule.holdout, settings.schedule.seed, settings.selection.mix_weights
    if not (len(sizes) > 1 or weights or rates):
        return PromptStream(prompts, collector, holdout=holdout, seed=seed)
    sizes = sizes or [len(prompts)]
    weights = weights or (1,) * len(sizes)
    return Mixture(prompts, collector, holdout=holdout, seed=seed, sizes=sizes, weights=weights, rates=rates)


def _collector(
    task: Task, sampler: JaxSampler, policy: Policy, tokenizer: Tokenizer, settings: TrainSettings
) -> Collector:
    parts, size = (task, sampler, tokenizer, settings.limits.max_prompt_tokens), settings.schedule.group_size
    if task.turns == 1:
        return Collector(*parts)
    require(task.turns > 1, f"the task's turns must be at least 1, not {task.turns}")
    batch, most = settings.devices.sample_batch, settings.schedule.prompts * size
    single = JaxSampler(
        policy,
        tokenizer.stop_ids,
        group_size=1,
        batch=batch,
        most=most,
        lockstep=sampler.lockstep,
        beside=sampler,
    )
    return EpisodeCollector(*parts, single=single, group_size=size)


def tuned(
    config: ModelConfig, settings: TrainSettings, run: Path | None = None, *, turns: int = 1, **machine: Any
) -> tuple[TrainSettings, dict[str, Any]]:
    """The settings with each `auto` chosen, and the run's note of that. `machine` is as in `tuning.choose`."""
    from plpo_jax.training.dry_run import gradient_bytes

    def compiled(devices: Devices, mesh: Mesh) -> int:
        return gradient_bytes(config, replace(settings, devices=devices), mesh, turns)

    schedule = settings.schedule
    copies = bool(settings.objective.kl_weight) + schedule.overlap
    work = tuning.Work(
        config,
        settings.limits,
        settings.optimiser,
        schedule.minibatch,
        schedule.group_size,
        copies,
        turns > 1,
    )
    devices, note = tuning.choose(work, settings.devices, run, compiled=compiled, **machine)
    return replace(settings, devices=devices), note


def programs(
    policy: Policy, stop_ids: tuple[int, ...], settings: TrainSettings, turns: int = 1
) -> tuple[Steps, JaxSampler]:
    """Everything that a run compiles."""
    schedule, devices = settings.schedule, settings.devices
    loss, samples = objective.make_loss(settings.objective), schedule.minibatch * schedule.group_size
    return (
        Steps(
            policy, loss, settings.optimiser, tokens=devices.micro_batch_tokens, samples=samples, turns=turns
        ),
        JaxSampler(
            policy,
            stop_ids,
            group_size=schedule.group_size,
            batch=devices.sample_batch,
            most=schedule.prompts,
            lockstep=devices.lockstep,
        ),
    )
