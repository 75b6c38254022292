"""The one RL loop: Algorithms 1 and 2 of ProofAug+, for any advantage, loss and task."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from plpo_jax import hosts
from plpo_jax.errors import require
from plpo_jax.learner.learner import Learner
from plpo_jax.learner.packing import Sample
from plpo_jax.rollout.groups import Collector, Encoded, Group
from plpo_jax.runs.records import Row
from plpo_jax.settings import TrainSettings
from plpo_jax.training import metrics, objective
from plpo_jax.training.prompts import PromptStream


@dataclass(frozen=True)
class Loop:
    settings: TrainSettings
    stream: PromptStream
    collector: Collector
    advantage: objective.Advantage
    learner: Learner

    def iterate(self, iteration: int) -> tuple[list[Group], Row]:
        """Sample, score, freeze the old policy, and update once per minibatch."""
        schedule = self.settings.schedule
        rng = np.random.default_rng([schedule.seed, iteration, 1])

        prompts, too_long = self._draw(rng)
        seeds = rng.integers(1 << 31, size=len(prompts)).tolist()
        results, seconds = self.collector.collect(self.learner.weights(), prompts, seeds, repair=True)
        groups = list(filter(None, results))
        require(groups, f"none of the {len(prompts)} prompts of iteration {iteration} could be scored")
        hosts.on_leader(lambda: self._review(groups))

        limit = self.settings.limits.max_response_tokens
        replaced = [objective.replacements(group, self.collector.tokenizer, limit) for group in groups]
        to_samples = partial(
            objective.samples,
            advantage=self.advantage,
            baseline_rewards=self.settings.objective.baseline_rewards,
        )
        samples = [sample for pair in zip(groups, replaced, strict=True) for sample in to_samples(*pair)]

        with metrics.timed(seconds, "old_policy"):
            # The groups are in random order, so the first few are a random share, whatever their rewards.
            share = groups[: math.ceil(schedule.entropy_share * len(groups))]
            sampled = [
                Sample(group.prompt_tokens, tokens) for group in share for tokens in group.response_tokens
            ]
            samples, entropy = self.learner.freeze(samples, also=sampled)

        with metrics.timed(seconds, "update"):
            size = schedule.minibatch * schedule.group_size
            statistics = [
                self.learner.update(samples[start : start + size]) for start in range(0, len(samples), size)
            ]

        row = {"iteration": iteration, **metrics.of_groups(groups), **metrics.of_updates(statistics)}
        row |= {"entropy": entropy, "repairs_used": sum(map(len, replaced))}
        row |= {"long_prompts": too_long, "bad_prompts": len(prompts) - len(groups)}
        return groups, row | {f"seconds/{stage}": round(value, 3) for stage, value in seconds.items()}

    def _review(self, groups: list[Group]) -> None:
        for group in groups:
            self.collector.task.review(group.prompt, group.responses, group.scores)

    def _draw(self, rng: np.random.Generator) -> tuple[list[Encoded], int]:
        """The stream's next prompts and the task's follow-ups, shuffled, and the count of those too long."""
        prompts, too_long = self.stream.take(self.settings.schedule.prompts)
        seed = int(rng.integers(1 << 31))
        offered = hosts.on_leader(lambda: self.collector.task.follow_ups(seed))
        follow_ups = [self.collector.encode(p) for p in offered if not self.stream.is_held_out(p)]
        prompts += filter(None, follow_ups)
        return [prompts[i] for i in rng.permutation(len(prompts))], too_long + follow_ups.count(None)
