"""Evaluation by pass@k."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from plpo_jax import hosts, progress
from plpo_jax.errors import require
from plpo_jax.models.hugging_face import Model
from plpo_jax.models.policy import make_policy
from plpo_jax.models.weights import Params
from plpo_jax.rollout.groups import Collector, Group
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.runs import folder, identity, records
from plpo_jax.settings import EvalSettings
from plpo_jax.task import Prompt, Task
from plpo_jax.training import metrics


def pass_at_k(n: int, solved: int, k: int) -> float:
    """The chance that k of n samples, drawn without replacement, hold a solved one (Chen et al., 2021)."""
    return 1 - math.comb(n - solved, k) / math.comb(n, k)


def evaluate(
    model: Model,
    task: Task,
    settings: EvalSettings,
    out: Path | None = None,
    description: identity.Description | None = None,
) -> records.Row:
    """The summary. `out` gets it too, with every attempt; a folder that has both already is only read."""
    attempts, limits, tokenizer, prompts = settings.attempts, settings.limits, model.tokenizer, task.prompts()
    require(len(prompts), "the task has no prompts")
    policy = make_policy(
        model.config, limits, settings.devices, temperature=attempts.temperature, vocabulary=tokenizer.size
    )
    sizes = {"group_size": attempts.samples, "batch": settings.devices.sample_batch, "most": len(prompts)}
    sampler = JaxSampler(policy, tokenizer.stop_ids, **sizes)
    collector = Collector(task, sampler, tokenizer, limits.max_prompt_tokens)
    require(
        any(map(collector.encode, prompts)),
        f"every prompt is longer than --max-prompt-tokens {limits.max_prompt_tokens}",
    )

    def sample_and_score() -> tuple[list[Group], records.Row]:
        return measure(collector, model.load(policy.mesh, policy.decoder.dtype), prompts, attempts.seed)

    if out is None:
        return sample_and_score()[1]
    with folder.claim(out, "eval", description or identity.describe(settings)):
        path = out / "summary.json"
        if summary := hosts.on_leader(lambda: path.exists() and json.loads(path.read_bytes())):
            return summary
        groups, summary = sample_and_score()
        records.write_rows(out / "attempts.jsonl", (group.record() for group in groups))
        records.write_json(path, summary)
        return summary


def measure(
    collector: Collector, params: Params, prompts: Sequence[Prompt], seed: int
) -> tuple[list[Group], records.Row]:
    """Prompts that are too long, or cannot be scored, are counted and left out of the rates."""
    encoded = list(filter(None, map(collector.encode, prompts)))
    with progress.bar("Evaluating", len(encoded)) as advance:
        rng = np.random.default_rng([seed, 0, 2])
        groups, bad_prompts, _ = collector.collect(params, encoded, rng, repair=False, on_scored=advance)
    require(groups, f"none of the {len(prompts)} problems could be scored")
    n, solved = len(groups[0].scores), [sum(score.solved for score in group.scores) for group in groups]
    ks = sorted({n, *(1 << power for power in range(n.bit_length()))})
    summary: records.Row = {"problems": len(groups), "samples": n}
    summary |= {f"pass_at_{k}": fmean(pass_at_k(n, count, k) for count in solved) for k in ks}
    summary |= {"long_prompts": len(prompts) - len(encoded), "bad_prompts": bad_prompts}
    return groups, summary | metrics.of_groups(groups)
