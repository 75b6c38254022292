"""A generator turns prompts into texts. Evaluation and search need no more; only training needs token ids."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple

from plpo_jax.task import Prompt, Response

BYTES_PER_TOKEN = 3
"""A cautious guess for Lean text, where there is no tokenizer to ask."""


class Generated(NamedTuple):
    """The responses to one prompt."""

    prompt: int
    """Its index among the prompts that were given."""
    responses: Sequence[Response]
    """Empty if the generator refuses this prompt. It is then left out, and never counted as a failure."""
    lengths: Sequence[int | None] | None = None
    """Of each response, in tokens, where they are known."""


class Generator(ABC):
    """A source of responses: a model on these devices or on vLLM, an endpoint, a file, or one of your own.

    Only `generate` is required. An exception from it stops the evaluation, so a fault is never a wrong proof.
    """

    chat: bool = True
    """Whether it takes a user's message. If not, the default style of prompt is a text to continue."""
    in_background: bool = False
    """Whether another thread may read what `generate` returns."""

    @abstractmethod
    def generate(self, prompts: Sequence[Prompt], seeds: Sequence[int], count: int) -> Iterator[Generated]:
        """Gives the responses to each prompt, in any order, as soon as they are ready.

        Args:
            prompts: What to answer. One may come several times, with other seeds. In an episode,
                `Prompt.earlier` holds the turns so far.
            seeds: One for each prompt, below 2 ** 31.
            count: How many responses each prompt needs.
        """

    def length(self, prompt: Prompt) -> int:
        """The prompt's length in tokens, or a guess at it. Background and feedback are cut to fit by it."""
        texts = prompt.system, prompt.text, *(turn.text + turn.reply for turn in prompt.earlier)
        return -(-len("".join(texts).encode()) // BYTES_PER_TOKEN)

    def takes(self, prompt: Prompt) -> bool:
        """Whether to ask it this prompt at all. The others are counted, and left out of the figures."""
        return True

    def entropies(self, groups: Sequence[Generated]) -> list[Sequence[float]] | None:
        """The entropy at each token of each of these groups, in nats. None if it cannot tell."""
        return None

    def conversing(self) -> AbstractContextManager[None]:
        """Surrounds the turns of a batch of episodes, whose prompts go on from its own responses."""
        return nullcontext()

    def keeping(self, folder: Path) -> AbstractContextManager[None]:
        """Surrounds an evaluation that is stored in this folder, where work that is dear may be kept."""
        return nullcontext()


class Generations(Generator):
    """Responses that were made elsewhere. Each prompt gets all of those for its id, however many are asked for.

    Args:
        responses: The texts for each prompt's id.
    """

    def __init__(self, responses: Mapping[str, Sequence[str]]) -> None:
        self._responses = responses

    def takes(self, prompt: Prompt) -> bool:
        """Whether there is a response for the prompt's id. There is none for a later turn."""
        return bool(self._responses.get(prompt.id)) and not prompt.earlier

    def unknown(self, prompts: Sequence[Prompt]) -> list[str]:
        """The ids that have responses and belong to none of these prompts."""
        return sorted(self._responses.keys() - {prompt.id for prompt in prompts})

    def generate(self, prompts: Sequence[Prompt], seeds: Sequence[int], count: int) -> Iterator[Generated]:
        """The stored responses to the prompts. The seeds and the count have no effect."""
        for index, prompt in enumerate(prompts):
            yield Generated(index, [Response(text) for text in self._responses[prompt.id]])
