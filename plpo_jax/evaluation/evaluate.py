"""An evaluation: the search on every problem and seed, kept as it goes, and its summary."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from plpo_jax import hosts, losses, progress
from plpo_jax.errors import require
from plpo_jax.evaluation.search import Entry, Search
from plpo_jax.evaluation.summary import summarise
from plpo_jax.learner.steps import Loss, Steps
from plpo_jax.models.hugging_face import Model
from plpo_jax.models.policy import make_policy
from plpo_jax.models.weights import Params
from plpo_jax.rollout.groups import Collector
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.rollout.vllm.sampler import Vllm, VllmSampler
from plpo_jax.runs import folder, identity, records
from plpo_jax.settings import EvalSettings, Optimiser
from plpo_jax.task import Prompt, Task


def evaluate(
    model: Model,
    task: Task,
    settings: EvalSettings,
    out: Path | None = None,
    description: identity.Description | None = None,
    vllm: Vllm | None = None,
) -> records.Row:
    """The summary. `out` gets it too, with every attempt, and an evaluation that was cut short resumes there."""
    prompts = task.prompts()
    require(len(prompts), "the task has no prompts")
    search = _make_search(model, task, settings, len(prompts))
    require(
        any(map(search.collector.encode, prompts)),
        f"every prompt is longer than --max-prompt-tokens {settings.limits.max_prompt_tokens}",
    )

    def weights() -> Params:
        return model.load(search.steps.policy.mesh, search.steps.policy.decoder.dtype)

    with ExitStack() as stack:
        if out:
            stack.enter_context(folder.claim(out, "eval", description or identity.describe(settings)))
        if vllm:
            place = out / "vllm" if out else Path(stack.enter_context(TemporaryDirectory()))
            serving = vllm.serve(search.steps.policy, model.tokenizer, place, settings.devices.sample_batch)
            fleet = stack.enter_context(serving)
            collector = replace(search.collector, sampler=VllmSampler(fleet, settings.attempts.samples))
            search = replace(search, collector=collector, single=VllmSampler(fleet, 1))
        summary = measure(search, weights, prompts, out)
        if out:
            records.write_json(out / "summary.json", summary)
        return summary


def measure(
    search: Search, weights: Callable[[], Params], prompts: Sequence[Prompt], out: Path | None = None
) -> records.Row:
    """Prompts that are too long, or cannot be scored, are counted and left out of the figures."""
    settings, path = search.settings, out and out / "attempts.jsonl"
    encoded = {i: fitting for i, prompt in enumerate(prompts) if (fitting := search.collector.encode(prompt))}
    seeds, params = range(settings.seed, settings.seed + settings.seeds), None
    kept = hosts.on_leader(lambda: records.recover_rows(path)) if path else []
    done = {(row["seed"], row["index"]): row for row in kept if row["seed"] in seeds}

    with progress.bar("Evaluating", len(seeds) * len(encoded), len(done)) as advance:
        for seed in seeds:
            draws = np.random.default_rng([seed, 0, 2]).integers(
                1 << 31, size=(settings.rounds, len(encoded))
            )
            entries = [Entry(i, encoded[i], own) for i, own in zip(encoded, draws.T.tolist(), strict=True)]
            for start in range(0, len(entries), settings.problems_at_once):
                batch = entries[start : start + settings.problems_at_once]
                if all((seed, entry.index) in done for entry in batch):
                    continue
                params = params or weights()
                new = [
                    {"seed": seed} | row
                    for row in search.run(params, batch)
                    if (seed, row["index"]) not in done
                ]
                if path:
                    records.append_rows(path, new)
                for row in new:
                    done[seed, row["index"]] = row
                    advance()

    rows = [done[key] for key in sorted(done) if done[key]["samples"]]
    require(rows, f"none of the {len(prompts)} problems could be scored")
    summary = summarise(rows, settings, repair=search.repair)
    own = dict(hosts.on_leader(lambda: search.collector.task.report(prompts, rows, out)))
    summary["intervals"] |= own.pop("intervals", {})
    skipped = {"long_prompts": len(prompts) - len(encoded), "bad_prompts": len(encoded) - summary["problems"]}
    return dict(sorted((summary | skipped | own).items(), key=lambda item: isinstance(item[1], dict)))


def _make_search(model: Model, task: Task, settings: EvalSettings, problems: int) -> Search:
    attempts, limits, devices, tokenizer = (
        settings.attempts,
        settings.limits,
        settings.devices,
        model.tokenizer,
    )
    policy = make_policy(
        model.config, limits, devices, temperature=attempts.temperature, vocabulary=tokenizer.size
    )
    most, n = min(problems, attempts.problems_at_once), attempts.samples

    def sampler(group_size: int, most: int) -> JaxSampler:
        return JaxSampler(
            policy, tokenizer.stop_ids, group_size=group_size, batch=devices.sample_batch, most=most
        )

    collector = Collector(task, sampler(n, most * attempts.rounds), tokenizer, limits.max_prompt_tokens)
    steps = Steps(
        policy, Loss(losses.likelihood), Optimiser(), tokens=devices.micro_batch_tokens, samples=8 * n
    )
    return Search(attempts, collector, steps, sampler(1, most * n), settings.repair)
