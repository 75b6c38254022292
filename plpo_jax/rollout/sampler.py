"""What the loop asks of a sampler."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from plpo_jax.models.tokenizer import Tokens
from plpo_jax.models.weights import Params


class Sampler(Protocol):
    def sample(
        self, params: Params, prompts: Sequence[Tokens], seeds: Sequence[int]
    ) -> Iterator[tuple[int, list[Tokens]]]:
        """Yields each prompt's index and its group of responses, as soon as they are ready.

        Responses come from the whole distribution at the policy's temperature: top-p or top-k would bias
        the importance ratio. Each includes its end token, unless the length limit came first.
        """
