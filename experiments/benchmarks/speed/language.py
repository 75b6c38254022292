"""This project on the language work."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from experiments.benchmarks.speed import arithmetic
from experiments.benchmarks.speed.jobs import Language, Result, repeat
from plpo_jax import Devices, Limits, Optimiser, Prompt, Response, Schedule, Score, Task, losses
from plpo_jax.learner import packing
from plpo_jax.learner.learner import Learner
from plpo_jax.learner.packing import Sample
from plpo_jax.learner.steps import Loss, Steps
from plpo_jax.models import hugging_face, weights
from plpo_jax.models.policy import Policy, make_policy
from plpo_jax.rollout.groups import Collector
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.runs import tuning
from plpo_jax.settings import TrainSettings
from plpo_jax.training import objective
from plpo_jax.training.loop import Loop
from plpo_jax.training.prompts import PromptStream
from plpo_jax.training.train import programs, tuned

NEVER = (-1,)
"""As the end tokens."""
LONG_RESPONSES = (1_000, 4_000, 8_000)
"""SmolLM2 has 8,192 positions."""
COMPILING = 0.03
"""A run that spends more than this share of its time compiling counts as one more warm-up."""


class Trivial(Task):
    """A task whose rewards cost nothing, so that only the trainer is timed."""

    def __init__(self, job: Language) -> None:
        self.job, self.iteration = job, 0

    def prompts(self) -> list[Prompt]:
        """The job's texts."""
        return [Prompt(text, text, chat=False) for text in self.job.texts]

    def score(self, prompt: Prompt, responses: Sequence[Response]) -> list[Score]:
        """The job's reward for each response, whatever its text."""
        return [Score(self.job.reward(self.iteration, prompt.text, i)) for i in range(len(responses))]


def iterate(job: Language) -> Result:
    """The training loop itself, with PLPO. The prompts repeat, so it is given no earlier rollouts to draft from."""
    model, task, count = hugging_face.open_model(job.model), Trivial(job), len(job.prompts)
    settings = _training(job)
    policy = _policy(job, settings.devices)
    steps, sampler = programs(policy, model.tokenizer.stop_ids if job.natural else NEVER, settings)
    collector = Collector(task, sampler, model.tokenizer, policy.limits.max_prompt_tokens)
    stream = PromptStream(task.prompts(), collector, holdout=0, seed=0)
    advantage = objective.make_advantage(settings.objective, job.group)
    loop, drawn = Loop(settings, stream, collector, advantage, Learner(steps, model)), list[int]()

    def one() -> None:
        groups, row = loop.iterate(len(drawn) + 1)
        tokens = sum(len(response) for group in groups for response in group.response_tokens)
        trained = tokens // (2 if job.case_at(task.iteration) == "failing" else 1)
        assert (row["loss/tokens"], row["nonfinite_updates"]) == (trained, 0), row
        assert job.natural or tokens == count * job.group * job.longest
        drawn.append(tokens)

    seconds, tokens = repeat(one, 0), []
    for task.iteration in range(1, job.iterations):
        taken, compiling = once_compiled(one)
        seconds[0] += compiling
        seconds.append(taken)
        tokens.append(drawn[-1])
    return _result(settings.devices, job.by_case(seconds), tokens=statistics.mean(tokens))


def sample(job: Language) -> Result:
    """The JAX sampler, as an evaluation sets it up, on each case's lengths."""
    config, count, model = hugging_face.read_config(job.model), len(job.prompts), _model(job)
    work = tuning.Work(config, _limits(job), group_size=job.group)
    devices = tuning.choose(work, Devices(**job.settings)).devices
    policy = _policy(job, devices)
    params, stop_ids = (
        model.load(policy.mesh, policy.decoder.dtype),
        model.tokenizer.stop_ids if job.natural else NEVER,
    )
    sizes: dict[str, Any] = {"group_size": job.group, "batch": devices.sample_batch, "most": count}
    sampler, tokens = JaxSampler(policy, stop_ids, lockstep=devices.lockstep, **sizes), list[int]()

    def generate(lengths: list[list[int]]) -> None:
        seeds = range(len(tokens) * count, (len(tokens) + 1) * count)
        groups = sorted(sampler.sample(params, job.prompts, seeds, lengths))
        drawn = [list(map(len, group.responses)) for group in groups]
        assert job.natural or drawn == lengths
        tokens.append(sum(map(sum, drawn)))

    seconds, timed = {case: repeat(partial(generate, n), 0) for case, n in job.lengths.items()}, []
    for case in [*job.lengths] * job.repeats:
        taken, compiling = once_compiled(partial(generate, job.lengths[case]))
        seconds[case][0] += compiling
        seconds[case].append(taken)
        timed.append(tokens[-1])
    return _result(devices, seconds, tokens=statistics.mean(timed), **sampler.counts)


def update(job: Language) -> Result:
    """Gradient and AdamW step on random responses. Counts their arithmetic, and the machine's rate between runs."""
    devices, rng, ((case, lengths),) = _training(job).devices, np.random.default_rng(0), job.lengths.items()
    policy = _policy(job, devices)
    samples = [
        Sample(prompt, tuple(rng.integers(policy.vocabulary, size=length).tolist()))
        for prompt, group in zip(job.prompts, lengths, strict=True)
        for length in group
    ]
    steps = Steps(
        policy, Loss(losses.plpo), Optimiser(), tokens=devices.micro_batch_tokens, samples=len(samples)
    )
    learner, seconds, rates = Learner(steps, _model(job)), [], []
    for _ in range(1 + job.repeats):
        seconds += repeat(lambda: learner.update(samples)["updates"], 0)
        rates.append(arithmetic.product_rate(policy.decoder.dtype, 8192 if job.gpu else 2048))
    flop = arithmetic.of_update(policy.decoder.config, samples)
    return _result(devices, {case: seconds}, flop=flop, rate=statistics.median(rates))


def memory(job: Language) -> Result:
    """The bytes that XLA sets aside for one long response's gradient, beyond weights, moments and their sum."""
    counts = {}
    for length in LONG_RESPONSES:
        policy = _policy(replace(job, lengths={"long": [[length]]}), Devices(remat=True))
        steps = Steps(policy, Loss(losses.plpo), Optimiser(), tokens=1, samples=1)
        params, batch = steps.state_shapes.trained, packing.empty(steps.shape)
        program = steps.accumulate.lower(params, params, None, batch, np.ones(2, "f")).compile()
        counts[str(length)] = program.memory_analysis().temp_size_in_bytes  # type: ignore[union-attr]
    return Result({}, counts=counts)


def once_compiled(work: Callable[[], object]) -> tuple[float, float]:
    """The seconds of the first run that meets no new shape, and those that the runs before it spent compiling."""
    spent = [0.0]

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        spent[-1] += duration_secs * event.endswith("backend_compile_duration")

    jax.monitoring.register_event_duration_secs_listener(listen)
    while (seconds := repeat(work, 0)[0]) * COMPILING < spent[-1]:
        spent.append(0)
    jax.monitoring.unregister_event_duration_listener(listen)
    return seconds, sum(spent[:-1])


def _limits(job: Language) -> Limits:
    return Limits(max_prompt_tokens=max(map(len, job.prompts)), max_response_tokens=job.longest)


def _training(job: Language) -> TrainSettings:
    """One update an iteration, with the defaults that `plpo train` would choose."""
    count = len(job.prompts)
    schedule = Schedule(prompts=count, minibatch=count, group_size=job.group, temperature=job.temperature)
    settings = TrainSettings(schedule=schedule, limits=_limits(job), devices=Devices(**job.settings))
    return tuned(hugging_face.read_config(job.model), settings)[0]


def _policy(job: Language, devices: Devices) -> Policy:
    config = hugging_face.read_config(job.model)
    return make_policy(config, _limits(job), devices, temperature=job.temperature, vocabulary=config.vocab)


def _model(job: Language) -> hugging_face.Model:
    if any(job.model.glob("*.safetensors")):
        return hugging_face.open_model(job.model)
    config = hugging_face.read_config(job.model)
    return hugging_face.Model(
        config,
        None,  # type: ignore[arg-type]
        lambda layout, _: jax.jit(partial(weights.initialise, config, 0), out_shardings=layout)(),
    )


def _result(devices: Devices, seconds: dict[str, list[float]], **counts: float) -> Result:
    peak = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
    return Result(seconds, f"JAX {jax.__version__}, {devices.dtype}", counts, peak / 1e9)
