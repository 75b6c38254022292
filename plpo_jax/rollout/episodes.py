"""Episodes of several turns. The task's replies stand between the policy's responses, and have no loss."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from plpo_base import require
from plpo_jax.models.weights import Params
from plpo_jax.rollout.generators import Generated, Generator
from plpo_jax.rollout.groups import Collector, Encoded, Group, Rollout, scores_of
from plpo_jax.rollout.models import ModelGenerator
from plpo_jax.task import BadPrompt, Prompt, Response, Task
from plpo_jax.timing import Clock

log = logging.getLogger(__name__)

_Key = tuple[int, int]
"""An episode: the index of its prompt, and its place in the group."""


class _Step(NamedTuple):
    response: Response
    length: int | None
    reply: str | None


class Episodes(Generator):
    """Plays each response of a generator on against a task, and gives the last response of each episode.

    All episodes take a turn together. One ends when the task has no reply, after `task.turns` responses, or when the
    generator does not take the conversation with the reply added.
    """

    def __init__(self, generator: Generator, task: Task) -> None:
        self._generator, self._task = generator, task

    def generate(self, prompts: Sequence[Prompt], seeds: Sequence[int], count: int) -> Iterator[Generated]:
        """As `Generator.generate`, but it returns only when every episode has ended. Every host must call it."""
        with self._generator.conversing():
            return self._play(prompts, seeds, count)

    def _play(self, prompts: Sequence[Prompt], seeds: Sequence[int], count: int) -> Iterator[Generated]:
        first = self._turn(prompts, prompts, seeds, count)
        last = {(i, j): step for i, group in enumerate(first) for j, step in enumerate(group or ())}
        going, bad = list(last), set[int]()
        for turn in range(1, self._task.turns):
            asked = self._conversations(prompts, {key: last[key] for key in going if key[0] not in bad})
            own_seeds = [_seed(seeds[i], turn, j) for i, j in asked]
            groups, going = self._turn([prompts[i] for i, _ in asked], list(asked.values()), own_seeds, 1), []
            for key, group in zip(asked, groups, strict=True):
                bad |= {key[0]} if group is None else set()
                for step in group or ():
                    so_far = last[key].length
                    last[key] = step._replace(length=so_far and step.length and so_far + step.length)
                    going.append(key)
        if last and not bad and all(step.reply is not None for step in last.values()):
            log.warning(
                "Every episode was cut short, since its next turn did not fit; see --max-prompt-tokens"
            )
        sizes = [0 if i in bad else len(group or ()) for i, group in enumerate(first)]
        return (_ended(i, [last[i, j] for j in range(size)]) for i, size in enumerate(sizes))

    def _conversations(self, prompts: Sequence[Prompt], steps: dict[_Key, _Step]) -> dict[_Key, Prompt]:
        replied = {
            k: prompts[k[0]].after(s.response, s.reply) for k, s in steps.items() if s.reply is not None
        }
        return {key: prompt for key, prompt in replied.items() if self._generator.takes(prompt)}

    def _turn(
        self, prompts: Sequence[Prompt], asked: Sequence[Prompt], seeds: Sequence[int], count: int
    ) -> list[list[_Step] | None]:
        """Each group is answered as soon as it is sampled. None stands for a bad prompt."""

        def answer(group: Generated) -> list[_Step] | None:
            index, lengths = group.prompt, group.lengths or [None] * len(group.responses)
            responses = [replace(response, earlier=asked[index].earlier) for response in group.responses]
            try:
                replies = [
                    self._reply(prompts[index], r, _seed(seeds[index], 0, j)) for j, r in enumerate(responses)
                ]
            except BadPrompt as cause:
                log.warning("Skipped %s: %s", prompts[index].id, cause)
                return None
            return list(map(_Step, responses, lengths, replies))

        rollout = Rollout[list[_Step]](len(asked), self._task.concurrency, Clock())
        return rollout.of(self._generator, asked, seeds, count, answer)

    def _reply(self, prompt: Prompt, response: Response, seed: int) -> str | None:
        if len(response.earlier) + 1 >= self._task.turns:
            return None
        reply = self._task.reply(prompt, response, seed)
        require(isinstance(reply, str | None), f"the task's reply on {prompt.id} must be text or None")
        return reply


def _ended(index: int, steps: Sequence[_Step]) -> Generated:
    responses = [replace(step.response, cut=step.reply is not None) for step in steps]
    return Generated(index, responses, [step.length for step in steps])


def _seed(seed: int, turn: int, place: int) -> int:
    return int(np.random.default_rng([seed, turn, place, 3]).integers(1 << 31))


@dataclass(frozen=True, kw_only=True)
class EpisodeCollector(Collector):
    """The collector of a task with several turns. Its `single` samples those after the first."""

    group_size: int

    def start(
        self, params: Params, prompts: Sequence[Encoded], seeds: Sequence[int], *, repair: bool
    ) -> Rollout[Group]:
        """Returns when every episode has ended. Their scoring goes on in threads."""

        def score(group: Generated) -> Group | None:
            (prompt, tokens), responses = prompts[group.prompt], group.responses
            with self.clock.stage("verifier"):
                scores = scores_of(self.task, prompt, responses, seeds[group.prompt] if repair else None)
            sampled = [response.sampled.response for response in responses]
            return Group(prompt, tokens, sampled, responses, scores) if scores else None

        assert self.single
        samplers = {1: self.single, self.group_size: self.sampler}
        model = ModelGenerator(self.tokenizer, self.max_prompt_tokens, samplers.__getitem__, lambda: params)
        with self.clock.stage("sample"), self.clock.stage("sampler"):
            groups = Episodes(model, self.task).generate([p.prompt for p in prompts], seeds, self.group_size)
        rollout = Rollout[Group](len(prompts), self.task.concurrency, self.clock)
        rollout.feed(groups, score)
        return rollout
