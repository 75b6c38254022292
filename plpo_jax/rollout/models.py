"""A model whose weights are at hand as a generator, sampled by JAX or by vLLM."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cache

import numpy as np

from plpo_jax import losses
from plpo_jax.errors import require
from plpo_jax.learner.learner import measure
from plpo_jax.learner.packing import Sample
from plpo_jax.learner.steps import Loss, Steps
from plpo_jax.models.hugging_face import Model
from plpo_jax.models.policy import make_policy
from plpo_jax.models.tokenizer import Tokenizer, Tokens
from plpo_jax.models.weights import Params
from plpo_jax.rollout.generators import Generated, Generator
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.rollout.sampler import Sampled, Sampler
from plpo_jax.settings import Attempts, Devices, Limits, Optimiser
from plpo_jax.task import Prompt, Response


@dataclass
class ModelGenerator(Generator):
    """Encodes prompts, samples token ids, and decodes them. `ModelGenerator.of` makes one from a model."""

    tokenizer: Tokenizer
    max_prompt_tokens: int
    sampler: Callable[[int], Sampler]
    """Gives the sampler for groups of that size."""
    weights: Callable[[], Params]
    """Is called once, when the first response is wanted."""
    steps: Steps | None = None
    """For the entropy."""

    def __post_init__(self) -> None:
        self.chat, self.weights = self.tokenizer.has_chat_template, cache(self.weights)

    @classmethod
    def of(
        cls,
        model: Model,
        attempts: Attempts,
        limits: Limits,
        devices: Devices,
        *,
        problems: int,
        turns: int = 1,
        stored_limits: bool = False,
    ) -> "ModelGenerator":
        """The model on these devices, with batches sized for that many problems at most."""
        tokenizer, n = model.tokenizer, attempts.samples
        policy = make_policy(
            model.config,
            limits,
            devices,
            temperature=attempts.temperature,
            vocabulary=tokenizer.size,
            stored_limits=stored_limits,
        )
        most = min(problems, attempts.problems_at_once)

        @cache
        def sampler(count: int) -> JaxSampler:
            return JaxSampler(
                policy,
                tokenizer.stop_ids,
                group_size=count,
                batch=devices.sample_batch,
                most=most * (attempts.rounds if count == n else n),
                top_p=attempts.top_p,
                top_k=attempts.top_k,
                lockstep=devices.lockstep,
                beside=None if count == n else sampler(n),
            )

        loss = Loss(losses.likelihood)
        steps = Steps(
            policy, loss, Optimiser(), tokens=devices.micro_batch_tokens, samples=8 * n, turns=turns
        )
        return cls(
            tokenizer,
            limits.max_prompt_tokens,
            sampler,
            lambda: model.load(policy.mesh, policy.decoder.dtype),
            steps,
        )

    def length(self, prompt: Prompt) -> int:
        """In the model's own tokens, with its chat template."""
        return len(self._encode(prompt))

    def takes(self, prompt: Prompt) -> bool:
        """Whether the prompt is within the limit."""
        return self.length(prompt) <= self.max_prompt_tokens

    def generate(self, prompts: Sequence[Prompt], seeds: Sequence[int], count: int) -> Iterator[Generated]:
        """As `Generator.generate`. Every host must call it."""
        encoded, sampler = list(map(self._encode, prompts)), self.sampler(count)
        self.in_background = not sampler.in_process
        groups = sampler.sample(self.weights(), encoded, seeds)
        return (self._decoded(prompts[group.prompt], encoded[group.prompt], group) for group in groups)

    def conversing(self) -> AbstractContextManager[None]:
        """The JAX sampler keeps each episode's keys and values for its next turn."""
        sampler = self.sampler(1)
        return sampler.conversing() if isinstance(sampler, JaxSampler) else nullcontext()

    def entropies(self, groups: Sequence[Generated]) -> list[Sequence[float]] | None:
        """Of the whole distribution at the sampling temperature, whatever top-p and top-k cut from it."""
        if self.steps is None:
            return None
        samples = {r.sampled.text: r.sampled for group in groups for r in group.responses}
        measured = measure(self.steps, {"params": self.weights()}, list(samples.values()))
        entropy = {text: one.entropy for text, one in zip(samples, measured, strict=True)}
        return [
            np.concatenate([entropy[r.sampled.text] for r in group.responses]).tolist() for group in groups
        ]

    def _encode(self, prompt: Prompt) -> Tokens:
        tokens = self.tokenizer.encode_conversation(prompt)
        require(tokens, f"the prompt {prompt.id} is empty")
        return tokens

    def _decoded(self, prompt: Prompt, context: Tokens, group: Sampled) -> Generated:
        tokenizer, responses = self.tokenizer, []
        for i, ids in enumerate(group.responses):
            sample = Sample(context, ids, engine_logp=group.logp[i] if group.logp else None)
            sample = _joined(prompt.earlier[-1].sampled, sample) if prompt.earlier else sample
            text = tokenizer.decode_response(context, ids)
            responses.append(Response(text, not tokenizer.has_ended(ids), sampled=sample))
        return Generated(group.prompt, responses, list(map(len, group.responses)))


def _joined(earlier: Sample, turn: Sample) -> Sample:
    """One sample of an episode and its next turn, whose prompt is that episode and a reply."""
    replies = (*earlier.replies, (len(earlier.response), turn.prompt[len(earlier.tokens) :]))
    parts = [logp for logp in (earlier.engine_logp, turn.engine_logp) if logp is not None]
    logp = np.concatenate(parts) if parts else None
    return Sample(earlier.prompt, earlier.response + turn.response, engine_logp=logp, replies=replies)
