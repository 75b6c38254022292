"""An evaluation: the search on every problem and seed, kept as it goes, and its summary."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from plpo_base import local
from plpo_jax import hosts
from plpo_jax.errors import require
from plpo_jax.evaluation.search import Posed, Refiner, Search
from plpo_jax.evaluation.summary import summarise
from plpo_jax.models.hugging_face import Model
from plpo_jax.models.weights import Params
from plpo_jax.rollout.generators import Generations, Generator
from plpo_jax.rollout.models import ModelGenerator
from plpo_jax.rollout.vllm.sampler import Vllm, VllmSampler
from plpo_jax.runs import folder, identity, jobs, records, tuning
from plpo_jax.settings import EvalSettings
from plpo_jax.task import Prompt, Task


def evaluate(
    model: Model | Generator,
    task: Task,
    settings: EvalSettings,
    out: str | Path | None = None,
    description: identity.Description | None = None,
    vllm: Vllm | None = None,
    *,
    stored_limits: bool = False,
) -> records.Row:
    """Evaluates a model, or any other generator, on a task.

    Args:
        model: What gives the responses.
        task: What gives the prompts, and scores the responses.
        settings: The search, the limits and the devices.
        out: A folder for the summary and every attempt. An evaluation that was cut short resumes there.
        description: What must match on resume. By default the settings, the model and the task.
        vllm: Servers that sample from a `Model` in JAX's place.
        stored_limits: The limits are a stored run's, so those past the model's positions are only warned of.

    Returns:
        The summary.
    """
    prompts, attempts, path = task.prompts(), settings.attempts, local(out) if out else None
    require(len(prompts), "the task has no prompts")
    generator, chosen = model, dict[str, Any]()
    if not isinstance(generator, Generator):
        stored = stored_limits or bool(path and (path / folder.MANIFEST).exists())
        singles = max(task.turns, attempts.rounds) > 1
        work = tuning.Work(generator.config, settings.limits, group_size=attempts.samples, singles=singles)
        devices, chosen = tuning.choose(work, settings.devices, path)
        sizes = attempts, settings.limits, devices
        generator = ModelGenerator.of(
            generator, *sizes, problems=len(prompts), turns=task.turns, stored_limits=stored
        )
    require(
        any(map(generator.takes, prompts)),
        "no generation has the id of a problem"
        if isinstance(generator, Generations)
        else f"every prompt is longer than --max-prompt-tokens {settings.limits.max_prompt_tokens}",
    )

    with ExitStack() as stack:
        if path:
            description = (description or _describe(model, task, settings)).noting(**chosen)
            stack.enter_context(folder.claim(path, "eval", description))
            stack.enter_context(generator.keeping(path))
        if vllm and isinstance(generator, ModelGenerator) and generator.steps:
            place = path / "vllm" if path else Path(stack.enter_context(TemporaryDirectory()))
            serving = vllm.serve(
                generator.steps.policy, generator.tokenizer, place, int(settings.devices.sample_batch)
            )
            cut: records.Row = {"top_p": attempts.top_p, "top_k": attempts.top_k}
            generator = replace(generator, sampler=partial(VllmSampler, stack.enter_context(serving), **cut))
        summary = _measure(Refiner(attempts, generator, task, settings.repair), prompts, path)
        if path:
            hosts.on_leader(lambda: records.write_json(path / "summary.json", summary))
        return summary


def measure(
    search: Search, weights: Callable[[], Params], prompts: Sequence[Prompt], out: Path | None = None
) -> records.Row:
    """The summary of a search with these weights on these prompts, as training's held-out evaluation needs it."""
    return _measure(search.using(weights), prompts, out)


def _describe(model: Model | Generator, task: Task, settings: EvalSettings) -> identity.Description:
    if isinstance(model, Generator):
        return identity.describe_run(None, task, settings).including(
            "generator", type(model).__name__, older=None
        )
    return identity.describe_run(model, task, settings)


def _measure(refiner: Refiner, prompts: Sequence[Prompt], out: Path | None) -> records.Row:
    """Prompts that the generator does not take, or that cannot be scored, are counted and left out of the figures."""
    settings = refiner.settings
    taken = {index: prompt for index, prompt in enumerate(prompts) if refiner.generator.takes(prompt)}
    seeds = range(settings.seed, settings.seed + settings.seeds)
    done = jobs.complete(
        out and out / "attempts.jsonl",
        [(seed, index) for seed in seeds for index in taken],
        lambda waiting: _attempt(refiner, taken, seeds, set(waiting)),
        key_of=lambda row: (row["seed"], row["index"]),
        title="Evaluating",
    )
    rows = [row for row in done if row["samples"]]
    require(rows, f"none of the {len(prompts)} problems could be scored")
    summary = summarise(rows, settings, repair=refiner.repair, episodes=refiner.task.turns > 1)
    own = dict(hosts.on_leader(lambda: refiner.task.report(prompts, rows, out)))
    summary["intervals"] |= own.pop("intervals", {})
    skipped = {"long_prompts": 0, "bad_prompts": len(taken) - summary["problems"]}
    skipped["unanswered" if isinstance(refiner.generator, Generations) else "long_prompts"] = len(
        prompts
    ) - len(taken)
    return dict(sorted((summary | skipped | own).items(), key=lambda item: isinstance(item[1], dict)))


def _attempt(
    refiner: Refiner, prompts: dict[int, Prompt], seeds: range, waiting: set[tuple[int, int]]
) -> Iterator[records.Row]:
    """A batch that lacks any row is run whole, so that a resumed evaluation has the batches of one left alone."""
    settings = refiner.settings
    for seed in seeds:
        draws = np.random.default_rng([seed, 0, 2]).integers(1 << 31, size=(settings.rounds, len(prompts)))
        entries = [Posed(*pair, own) for pair, own in zip(prompts.items(), draws.T.tolist(), strict=True)]
        for start in range(0, len(entries), settings.problems_at_once):
            batch = entries[start : start + settings.problems_at_once]
            if any((seed, entry.index) in waiting for entry in batch):
                yield from (
                    {"seed": seed} | row for row in refiner.run(batch) if (seed, row["index"]) in waiting
                )
