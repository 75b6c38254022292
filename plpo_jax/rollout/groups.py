"""Sampling and scoring. A group is scored as soon as it is sampled, while others are still being decoded."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from plpo_jax import hosts
from plpo_jax.errors import require
from plpo_jax.models.tokenizer import Tokenizer, Tokens
from plpo_jax.models.weights import Params
from plpo_jax.rollout.sampler import Sampler
from plpo_jax.task import BadPrompt, Prompt, Response, Score, Task

log = logging.getLogger(__name__)


class Encoded(NamedTuple):
    prompt: Prompt
    tokens: Tokens


@dataclass(frozen=True)
class Group:
    prompt: Prompt
    prompt_tokens: Tokens
    response_tokens: Sequence[Tokens]
    """As sampled. They are never decoded and encoded again."""
    responses: Sequence[Response]
    scores: Sequence[Score]

    def record(self) -> dict[str, Any]:
        """The group as a line of a rollout file."""
        samples = [
            {"response": response.text, "truncated": response.truncated, "tokens": len(tokens)}
            | {"reward": float(score.reward), "solved": bool(score.solved), **score.notes}
            | ({"replacement": asdict(score.replacement)} if score.replacement else {})
            for response, tokens, score in zip(self.responses, self.response_tokens, self.scores, strict=True)
        ]
        task = {"task": self.prompt.task} if self.prompt.task else {}
        return {"id": self.prompt.id, **task, "prompt": self.prompt.text, "samples": samples}


class Rollout(NamedTuple):
    results: list[Group | None]
    """In the order of the prompts. None for one that could not be scored."""
    seconds: dict[str, float]
    """`sample`, and `score`: the wait for scores after the last group was sampled."""


@dataclass(frozen=True)
class Collector:
    task: Task
    sampler: Sampler
    tokenizer: Tokenizer
    max_prompt_tokens: int

    def encode(self, prompt: Prompt) -> Encoded | None:
        """None if the prompt is too long."""
        tokens = self.tokenizer.encode_prompt(prompt.text, chat=prompt.chat)
        require(tokens, f"the prompt {prompt.id} is empty")
        return Encoded(prompt, tokens) if len(tokens) <= self.max_prompt_tokens else None

    def collect(
        self, params: Params, prompts: Sequence[Encoded], seeds: Sequence[int], *, repair: bool
    ) -> Rollout:
        started = time.perf_counter()

        def score(index: int, sampled: list[Tokens], responses: list[Response]) -> Group | None:
            prompt, tokens = prompts[index]
            try:
                scores = _checked(self.task.score(prompt, responses), prompt, len(responses))
                if repair:
                    scores = _checked(
                        self.task.repair(prompt, responses, scores, seeds[index]), prompt, len(scores)
                    )
                return Group(prompt, tokens, sampled, responses, scores)
            except BadPrompt as cause:
                log.warning("Skipped %s: %s", prompt.id, cause)
                return None

        threads, pending = ThreadPoolExecutor(self.task.concurrency), {}
        try:
            for index, sampled, responses in self._sample(params, prompts, seeds):
                if hosts.is_leader():
                    pending[index] = threads.submit(score, index, sampled, responses)
            sampled_at = time.perf_counter()
            results = hosts.on_leader(lambda: [pending[index].result() for index in range(len(prompts))])
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
        seconds = {"sample": sampled_at - started, "score": time.perf_counter() - sampled_at}
        return Rollout(results, seconds)

    def _sample(
        self, params: Params, prompts: Sequence[Encoded], seeds: Sequence[int]
    ) -> Iterator[tuple[int, list[Tokens], list[Response]]]:
        decode, ended = self.tokenizer.decode_response, self.tokenizer.has_ended
        for index, sampled in self.sampler.sample(params, [prompt.tokens for prompt in prompts], seeds):
            yield (
                index,
                sampled,
                [Response(decode(prompts[index].tokens, ids), not ended(ids)) for ids in sampled],
            )


def _checked(scores: Sequence[Score], prompt: Prompt, count: int) -> list[Score]:
    scores = list(scores)
    require(
        len(scores) == count and all(isinstance(score, Score) for score in scores),
        f"the task must give one Score for each of the {count} responses to {prompt.id}",
    )
    rewards = [s.reward for s in scores] + [s.replacement.reward for s in scores if s.replacement]
    require(all(map(math.isfinite, rewards)), f"the task gave {prompt.id} a reward that is not finite")
    return scores
