"""What goes in the next pass: prompts to read, a token of each row, and drafts in the slots that are left."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from plpo_jax.rollout.paged.branches import Branch, Forest
from plpo_jax.rollout.paged.drafts import Guess, Record
from plpo_jax.rollout.paged.sizes import LONGEST_BURST, OVERHEAD, PLANNING, Sizes


class Feed(NamedTuple):
    """A branch's part of a pass."""

    branch: Branch
    count: int  # type: ignore[assignment]
    """Tokens of its text, from `done` on."""
    draft: Sequence[Guess] = ()

    @property
    def draws(self) -> int:
        """For each of its samples. There are none until the whole prompt is read."""
        return 1 + len(self.draft) if self.branch.done + self.count == len(self.branch.text) else 0


class Choice(NamedTuple):
    """A pass, or a burst of them."""

    size: int
    feeds: list[list[Feed]]
    """For each device."""
    passes: int = 1


def choose(forests: Sequence[Forest], sizes: Sizes, record: Record) -> Choice:
    """The choice that is expected to give the most tokens a second. Rows that do not fit wait for the next."""
    waiting = [_in_order(forest) for forest in forests]
    tokens = [sum(len(branch.text) - branch.done for branch in branches) for branches in waiting]
    rows = sum(map(len, waiting))
    planning = PLANNING * (rows + sum(forest.pages.used for forest in forests) / 100)

    def rate(size: int, gained: float = 0, passes: int = 1) -> float:
        taken = sum(min(size, count) for count in tokens)
        return (passes * taken + gained) / (passes * sizes.seconds(size) + planning)

    size = max(sizes.tokens, key=rate)
    feeds = [_fill(branches, size) for branches in waiting]
    if not all(branch.step for branches in waiting for branch in branches):
        return Choice(size, feeds)
    passes = _burst(waiting, sizes.seconds(size), planning + OVERHEAD)
    best, choice = rate(size, passes=passes), Choice(size, feeds, passes)

    if planning > sizes.fixed:  # the devices would wait for the drafts
        return choice
    # In a larger pass, a guess costs more than it can be expected to save.
    roomy = [n for n in sizes.tokens if n > max(tokens) and n * sizes.each < 1.5 * sizes.fixed]
    drafts = [_drafts(branches, sizes, record) for branches in waiting] if roomy else []
    for size in roomy:
        feeds = [_with_drafts(*pair, size, sizes) for pair in zip(waiting, drafts, strict=True)]
        gained = sum(guess.chance for own in feeds for feed in own for guess in feed.draft)
        if gained and rate(size, gained) > best:
            best, choice = rate(size, gained), Choice(size, feeds)
    return choice


def _in_order(forest: Forest) -> list[Branch]:
    """The rows that are furthest behind come first, and the prompts last."""
    return sorted(forest.branches, key=lambda branch: branch.step or float("inf"))


def _fill(branches: Sequence[Branch], size: int) -> list[Feed]:
    feeds = []
    for branch in branches:
        if count := min(len(branch.text) - branch.done, size):
            feeds.append(Feed(branch, count))
            size -= count
    return feeds


def _burst(waiting: Sequence[Sequence[Branch]], seconds: float, host: float) -> int:
    """Enough passes to make the host's share small. A sample that ends or parts from its row wastes the rest."""
    branches = list(itertools.chain(*waiting))
    if sum(len(branch.samples) for branch in branches) > 1.25 * len(branches):
        return 1
    length = sum(branch.step for branch in branches) // len(branches)
    return min(1 + int(10 * host / seconds), 1 + length // 8, LONGEST_BURST, max(b.left for b in branches))


def _drafts(branches: Sequence[Branch], sizes: Sizes, record: Record) -> list[tuple[int, Guess]]:
    """Each guess with the number of its branch, the likeliest first. So a draft's guesses stay in order."""
    for branch in branches:
        branch.show()
    guesses = [
        (number, guess)
        for number, branch in enumerate(branches)
        for guess in itertools.islice(
            branch.group.drafter.draft(branch.text, record), min(sizes.depth, branch.left) - 1
        )
    ]
    return sorted(guesses, key=lambda pair: -pair[1].chance)


def _with_drafts(
    branches: Sequence[Branch], guesses: Sequence[tuple[int, Guess]], size: int, sizes: Sizes
) -> list[Feed]:
    drafts: list[list[Guess]] = [[] for _ in branches]
    draws = sizes.draws - sum(len(branch.samples) for branch in branches)
    for number, guess in guesses[: size - len(branches)]:
        if (draws := draws - len(branches[number].samples)) < 0:
            break
        drafts[number].append(guess)
    return [Feed(branch, 1, draft) for branch, draft in zip(branches, drafts, strict=True)]
