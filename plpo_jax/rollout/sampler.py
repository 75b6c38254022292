"""What the loop asks of a sampler."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from plpo_jax.models.tokenizer import Tokens
from plpo_jax.models.weights import Params


class Sampled(NamedTuple):
    prompt: int
    """Its index."""
    responses: list[Tokens]
    logp: list[np.ndarray] | None = None
    """Each token's, from an engine whose arithmetic is not the trainer's."""


class Sampler(Protocol):
    @property
    def in_process(self) -> bool:
        """If not, `sample` is done with `params` and JAX when it returns, and any thread may read its result."""

    def sample(self, params: Params, prompts: Sequence[Tokens], seeds: Sequence[int]) -> Iterator[Sampled]:
        """Gives each prompt's group of responses as soon as it is ready.

        Responses come from the whole distribution at the policy's temperature: top-p or top-k would bias
        the importance ratio. Each includes its end token, unless the length limit came first.
        """
