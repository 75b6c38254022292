"""The one RL loop: Algorithms 1 and 2 of ProofAug+, for any advantage, loss and task.

Version v of the policy is the weights after v iterations. Iteration i trains on a batch that version i - 1
sampled. With overlap, version i - 2 sampled it, during the iteration before.
"""

import copy
import itertools
import logging
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from plpo_base import require
from plpo_jax import hosts
from plpo_jax.learner.learner import Seen
from plpo_jax.learner.packing import Sample
from plpo_jax.learner.steps import State, Statistics
from plpo_jax.models.weights import Params
from plpo_jax.rollout.groups import Collects, Encoded, Group, Rollout
from plpo_jax.rollout.paged.drafts import Earlier
from plpo_jax.runs.records import Row
from plpo_jax.settings import TrainSettings
from plpo_jax.training import metrics, mismatch, objective
from plpo_jax.training.prompts import PromptStream

log = logging.getLogger(__name__)

MOST_BAD = 2000
"""A run stops after this many prompts in a row that cannot be scored, even if it has more to try."""


class Learns(Protocol):
    """What the loop asks of a learner. `Learner` is a language model's."""

    state: State
    previous: Params | None

    def remember(self) -> None:
        """As in `Learner`."""

    def weights(self, *, old: bool = False) -> Params:
        """As in `Learner`."""

    def freeze(
        self, samples: Sequence[Sample], *, also: Sequence[Sample] = (), first: int = 0
    ) -> tuple[list[Sample], Seen]:
        """As in `Learner`."""

    def update(self, minibatch: Sequence[Sample], seen: Seen | None = None) -> Statistics:
        """As in `Learner`."""


class Started(NamedTuple):
    """A batch in flight."""

    rollout: Rollout
    version: int
    too_long: int


@dataclass
class Loop:
    """Everything that an iteration needs, and the batch that is sampled ahead of it."""

    settings: TrainSettings
    stream: PromptStream
    collector: Collects
    advantage: objective.Advantage
    learner: Learns
    droppable: Callable[[], AbstractContextManager[None]] = nullcontext
    """Surrounds the part of an iteration that changes neither the learner nor the bookmark."""
    earlier: Earlier | None = None
    """The sampler's store of responses to draft from."""
    bookmark: dict[str, Any] = field(init=False)
    """The stream and the task as the last whole iteration left them: before any batch that is in flight."""
    ahead: Started | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.bookmark = self._bookmark()

    def iterate(self, iteration: int) -> tuple[list[Group], Row]:
        """Sample, score, freeze the old policy, and update once per minibatch. Gives every group sampled."""
        schedule, learner, clock = self.settings.schedule, self.learner, self.collector.clock
        cap, size = self.settings.objective.mismatch_cap, schedule.minibatch * schedule.group_size
        clock.lap()
        with self.droppable():
            groups, counts = self._collect(iteration)
            chosen, resampled = self._resample(iteration, groups, counts)
            hosts.on_leader(lambda: self._review(groups + resampled))
            if self.earlier:
                for group in groups + resampled:
                    self.earlier.add(group.prompt_tokens, group.response_tokens)
            samples, repairs_used = self._samples(chosen)

            bookmark, self.ahead = self._bookmark(), None
            if schedule.overlap and iteration < schedule.iterations:
                self.ahead = self._start(iteration + 1, learner.weights(), iteration - 1)

            with clock.stage("old_policy"):
                # The groups are in random order, so the first few are a random share, whatever their rewards.
                share = groups[: math.ceil(schedule.entropy_share * len(groups))]
                watched = [sample for group in share for sample in objective.as_sampled(group)]
                # A correction needs every old log-prob before the first update.
                samples, seen = learner.freeze(samples, also=watched, first=0 if cap else size)
                samples, capped = mismatch.correct(samples, cap)

        with clock.stage("update"):
            if schedule.overlap:
                learner.remember()
            statistics = [
                learner.update(samples[start : start + size], seen) for start in range(0, len(samples), size)
            ]
        self.bookmark = bookmark

        row = {
            "iteration": iteration,
            **metrics.of_groups(groups, resampled),
            **metrics.of_updates(statistics),
        }
        row |= {"entropy": metrics.entropy(watched, seen), "repairs_used": repairs_used}
        row |= mismatch.measure(watched, seen) | capped | counts
        return groups + resampled, row | metrics.of_time(clock.lap(), self.collector.task.concurrency)

    def close(self) -> None:
        """Cancels the batch in flight."""
        if self.ahead:
            self.ahead.rollout.cancel()

    def _collect(self, iteration: int) -> tuple[list[Group], Row]:
        """The iteration's scored groups, and counts of what was skipped. A batch with none gives way to the next."""
        version, too_long, bad = iteration - (1 if self.learner.previous is None else 2), 0, 0
        for skipped in itertools.count():
            ahead = None if skipped else self.ahead
            started = ahead or self._start(iteration, self.learner.weights(old=True), version, skipped)
            results = started.rollout.result()
            groups = list(filter(None, results))
            too_long, bad = too_long + started.too_long, bad + len(results) - len(groups)
            if groups:
                break
            tried_all = self.stream.has_drawn_all(since=self.bookmark["position"])
            require(
                not tried_all, "none of the training problems could be scored; the warnings above say why"
            )
            require(
                bad < MOST_BAD, f"none of {bad} problems in a row could be scored; the warnings above say why"
            )
            log.warning("Skipped a batch of iteration %d: none of its prompts could be scored", iteration)
        counts = {"long_prompts": too_long, "bad_prompts": bad, "bad_batches": skipped}
        return groups, counts | {"policy_version": started.version}

    def _resample(self, iteration: int, groups: list[Group], counts: Row) -> tuple[list[Group], list[Group]]:
        """The groups to train on, and those that were sampled for that. Adds to `counts`.

        A new prompt's group takes the place of each whose rewards are all equal, from the policy that sampled it.
        """
        schedule, chosen, resampled = self.settings.schedule, list(groups), list[Group]()
        for attempt in range(schedule.resample):
            places = [i for i, group in enumerate(chosen) if not group.prompt.task and _is_flat(group)]
            if not places:
                break
            prompts, too_long = self.stream.take(len(places))
            rng = np.random.default_rng([schedule.seed, iteration, 3, attempt])
            seeds = rng.integers(1 << 31, size=len(prompts)).tolist()
            new = self.collector.start(self.learner.weights(old=True), prompts, seeds, repair=True).result()
            for place, group in zip(places, new, strict=True):
                chosen[place] = group or chosen[place]
            resampled += filter(None, new)
            counts["long_prompts"] += too_long
            counts["bad_prompts"] += sum(group is None for group in new)
        if schedule.resample:
            counts |= {"resampled_groups": len(resampled), "flat_groups": sum(map(_is_flat, chosen))}
        return chosen, resampled

    def _start(self, iteration: int, weights: Params, version: int, skipped: int = 0) -> Started:
        rng = np.random.default_rng(
            [self.settings.schedule.seed, iteration, 1, *([skipped] if skipped else [])]
        )
        prompts, too_long = self._draw(rng)
        seeds = rng.integers(1 << 31, size=len(prompts)).tolist()
        return Started(self.collector.start(weights, prompts, seeds, repair=True), version, too_long)

    def _draw(self, rng: np.random.Generator) -> tuple[list[Encoded], int]:
        """The stream's next prompts and the task's follow-ups, shuffled, and the count of those too long."""
        prompts, too_long = self.stream.take(self.settings.schedule.prompts)
        seed = int(rng.integers(1 << 31))
        offered = hosts.on_leader(lambda: self.collector.task.follow_ups(seed))
        follow_ups = [self.collector.encode(p) for p in offered if not self.stream.is_held_out(p)]
        prompts += filter(None, follow_ups)
        return [prompts[i] for i in rng.permutation(len(prompts))], too_long + follow_ups.count(None)

    def _review(self, groups: list[Group]) -> None:
        for group in groups:
            self.collector.task.review(group.prompt, group.responses, group.scores)

    def _samples(self, groups: list[Group]) -> tuple[list[Sample], int]:
        """What is trained on, and how many of those samples are repairs."""
        limit, baseline = self.settings.limits.max_response_tokens, self.settings.objective.baseline_rewards
        tokenizer = self.collector.tokenizer
        replaced = [objective.replacements(group, tokenizer, limit) if tokenizer else {} for group in groups]
        of_group = partial(objective.samples, advantage=self.advantage, baseline_rewards=baseline)
        samples = [sample for pair in zip(groups, replaced, strict=True) for sample in of_group(*pair)]
        return samples, sum(map(len, replaced))

    def _bookmark(self) -> dict[str, Any]:
        return {
            "position": self.stream.position,
            "task": copy.deepcopy(hosts.on_leader(self.collector.task.state)),
        } | ({"earlier": self.earlier.state()} if self.earlier else {})


def _is_flat(group: Group) -> bool:
    """Whether its rewards are all equal, those of any repairs included."""
    repaired = (score.replacement.reward for score in group.scores if score.replacement)
    return len({*(score.reward for score in group.scores), *repaired}) == 1
