"""Guesses at a row's next tokens: what followed its last few elsewhere. Proofs repeat their statement and each other.

A guess is kept only if it is the very token that the sample draws there, so no guess changes any sample.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plpo_jax.models.tokenizer import Tokens

PRIORS = {8: 0.8, 4: 0.6, 2: 0.35, 1: 0.15}
"""For each length of match, the longest first, the share of right guesses that is assumed at first."""
LEAST_CHANCE = 0.03
REMEMBERED = 1 << 18
"""Tokens of earlier rollouts."""


class Guess(NamedTuple):
    """A token of a draft."""

    token: int
    matched: int
    """How many tokens before it were found."""
    chance: float
    """That it and the guesses before it are right."""


class Record:
    """How often a match of each length has guessed right."""

    def __init__(self) -> None:
        self._right, self._tried = {n: 20 * share for n, share in PRIORS.items()}, dict.fromkeys(PRIORS, 20)

    def chance(self, matched: int) -> float:
        """That the next such guess is right."""
        return self._right[matched] / self._tried[matched]

    def add(self, draft: Sequence[Guess], right: int) -> None:
        """The first `right` guesses were right, and the next, if any, was wrong."""
        for place, guess in enumerate(draft[: right + 1]):
            self._right[guess.matched] += place < right
            self._tried[guess.matched] += 1


class Drafter:
    """One group's table of what came after each few tokens. Nothing is read until a draft is wanted."""

    def __init__(self, prompt: Tokens, earlier: Iterable[Tokens]) -> None:
        self._next: dict[Tokens, int] = {}
        self._unread: list[tuple[Sequence[int], int]] = [(prompt, 0)]
        self._unread += [(prompt + response, len(prompt)) for response in earlier]

    def add(self, text: Sequence[int], start: int) -> None:
        """Offers the tokens from `start` on."""
        self._unread.append((text, start))

    def draft(self, text: Sequence[int], record: Record) -> Iterator[Guess]:
        """Guesses that go on from the text, while they have a chance."""
        for unread, start in self._unread:
            for n in PRIORS:
                part = unread[max(start - n, 0) :]
                self._next.update(
                    zip(zip(*(part[i:] for i in range(n)), strict=False), part[n:], strict=False)
                )
        self._unread.clear()

        last, chance = tuple(text[-max(PRIORS) :]), 1.0
        while matched := next((n for n in PRIORS if last[-n:] in self._next), 0):
            if (chance := chance * record.chance(matched)) < LEAST_CHANCE:
                return
            last += (self._next[last[-matched:]],)
            yield Guess(last[-1], matched, chance)


class Earlier:
    """The latest group of each prompt, up to `REMEMBERED` tokens in all.

    Drafts decide the shapes of passes, and those the rounding. So a run that is to resume exactly saves this.
    """

    def __init__(self, state: Iterable[tuple[str, Sequence[Sequence[int]]]] = ()) -> None:
        self._groups = {key: [tuple(response) for response in group] for key, group in state}
        self._size = sum(len(response) for group in self._groups.values() for response in group)

    def of(self, prompt: Tokens) -> list[Tokens]:
        """Its responses, or none."""
        return self._groups.get(_key(prompt), [])

    def add(self, prompt: Tokens, responses: Sequence[Tokens]) -> None:
        """Replaces the prompt's responses, and forgets the oldest groups that no longer fit."""
        key, distinct = _key(prompt), list(dict.fromkeys(responses))
        self._size += sum(map(len, distinct)) - sum(map(len, self._groups.pop(key, ())))
        self._groups[key] = distinct
        while self._size > REMEMBERED:
            self._size -= sum(map(len, self._groups.pop(next(iter(self._groups)))))

    def state(self) -> list[tuple[str, list[Tokens]]]:
        """As JSON, the oldest first. The constructor takes it back."""
        return list(self._groups.items())


def _key(prompt: Tokens) -> str:
    return hashlib.sha256(np.array(prompt, "<i4").tobytes()).hexdigest()[:16]
