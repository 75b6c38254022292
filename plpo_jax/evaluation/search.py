"""Best-of-N, and T-RL's group refinement, on a batch of problems."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plpo_jax import hosts
from plpo_jax.learner.learner import measure
from plpo_jax.learner.packing import Sample
from plpo_jax.learner.steps import Steps
from plpo_jax.models.weights import Params
from plpo_jax.rollout.groups import Collector, Encoded, Group
from plpo_jax.rollout.sampler import Sampler
from plpo_jax.runs.records import Row
from plpo_jax.settings import Attempts
from plpo_jax.task import Response, Score


class Entry(NamedTuple):
    """A problem, and a seed for each of its groups of independent samples."""

    index: int  # type: ignore[assignment]
    prompt: Encoded
    seeds: Sequence[int]


class Failure(NamedTuple):
    entry: Entry
    response: Response
    score: Score


@dataclass(frozen=True)
class Search:
    settings: Attempts
    collector: Collector
    """Its groups have `settings.samples` responses."""
    steps: Steps
    """For the entropy."""
    single: Sampler | None = None
    """Gives groups of one, since each revision has a prompt of its own. Needed for a second round."""
    repair: bool = False

    def run(self, params: Params, entries: Sequence[Entry]) -> list[Row]:
        """A row for each entry. That of a problem which cannot be scored has no samples."""
        prompts = [entry.prompt for entry in entries for _ in entry.seeds]
        seeds = [seed for entry in entries for seed in entry.seeds]
        groups = iter(self.collector.start(params, prompts, seeds, repair=self.repair).result())
        rows, first = {}, {}
        for entry in entries:
            own = list(filter(None, [next(groups) for _ in entry.seeds]))
            own = own if len(own) == len(entry.seeds) else []
            samples = [sample for group in own for sample in group.record()["samples"]]
            prompt = entry.prompt.prompt
            rows[entry.index] = {
                "index": entry.index,
                "id": prompt.id,
                "prompt": prompt.text,
                "samples": samples,
            }
            if own:
                first[entry.index] = own[0]

        for index, entropy in zip(first, self._entropies(params, list(first.values())), strict=True):
            rows[index] |= {"entropy": float(entropy.mean()), "entropy_tokens": len(entropy), "revisions": []}
        failures = [
            f for entry in entries if entry.index in first for f in _failures(entry, [first[entry.index]])
        ]
        for number in range(1, self.settings.rounds):
            failures = self._revise(params, failures, number, rows)
        return list(rows.values())

    def _entropies(self, params: Params, groups: Sequence[Group]) -> list[np.ndarray]:
        samples = [
            Sample(g.prompt_tokens, tokens) for g in groups for tokens in dict.fromkeys(g.response_tokens)
        ]
        measured = measure(self.steps, {"params": params}, samples)
        entropy = {(s.prompt, s.response): m.entropy for s, m in zip(samples, measured, strict=True)}
        return [
            np.concatenate([entropy[g.prompt_tokens, tokens] for tokens in g.response_tokens]) for g in groups
        ]

    def _revise(
        self, params: Params, failures: list[Failure], number: int, rows: dict[int, Row]
    ) -> list[Failure]:
        """One more try at each failure. Gives the new failures of the problems that are still unsolved."""
        assert self.single
        prompts = hosts.on_leader(lambda: self._prompts(failures))
        seeds = [
            int(
                np.random.default_rng([failure.entry.seeds[0], number, i % self.settings.samples]).integers(
                    1 << 31
                )
            )
            for i, failure in enumerate(failures)
        ]
        collector = replace(self.collector, sampler=self.single)
        groups = collector.start(params, prompts, seeds, repair=self.repair).result()
        entries, rounds = {f.entry.index: f.entry for f in failures}, dict[int, list[Group]]()
        for failure, group in zip(failures, groups, strict=True):
            rounds.setdefault(failure.entry.index, []).extend([group] if group else [])
        for index, own in rounds.items():
            rows[index]["revisions"].append(
                [{"prompt": g.prompt.text} | g.record()["samples"][0] for g in own]
            )
        return [failure for index, own in rounds.items() for failure in _failures(entries[index], own)]

    def _prompts(self, failures: list[Failure]) -> list[Encoded]:
        """A failure that the task cannot revise, or whose prompt is too long, is tried afresh."""
        scores = [failure.score for failure in failures]
        if self.settings.feedback == "other":  # a problem's failures are neighbours, so these are another's
            shift = self.settings.samples if len(scores) > self.settings.samples else 1  # one problem is left
            scores = scores[shift:] + scores[:shift]
        revised = (
            self.collector.task.revise(failure.entry.prompt.prompt, failure.response, score)
            for failure, score in zip(failures, scores, strict=True)
        )
        return [
            (prompt and self.collector.encode(prompt)) or failure.entry.prompt
            for prompt, failure in zip(revised, failures, strict=True)
        ]


def _failures(entry: Entry, groups: Sequence[Group]) -> list[Failure]:
    """Every attempt in a round, or none if one of them solved the problem."""
    attempts = [Failure(entry, *pair) for g in groups for pair in zip(g.responses, g.scores, strict=True)]
    return [] if any(attempt.score.solved for attempt in attempts) else attempts
