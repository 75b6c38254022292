"""Whose keys and values are in which pages of one device's pool."""

import bisect
import heapq
import itertools
import operator
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from plpo_jax.models.tokenizer import Tokens
from plpo_jax.rollout.paged.sizes import Sizes


@dataclass(eq=False, slots=True)
class Segment:
    """The pages of a run of tokens, from a position on."""

    start: int
    pages: list[int] = field(default_factory=list)
    users: int = 0


class Span(NamedTuple):
    """A segment up to a position."""

    segment: Segment
    end: int


class Text(NamedTuple):
    """Tokens, and the spans that hold them, in order."""

    tokens: Tokens
    spans: tuple[Span, ...]


_TOKENS = operator.attrgetter("tokens")


class Pages:
    """Hands out pages, the lowest first, and finds the texts that a new prompt can start from."""

    def __init__(self, sizes: Sizes) -> None:
        self.sizes = sizes
        self.reach = 0
        """No page from this one on is in use."""
        self.copies: dict[int, int] = {}
        """Pages to be filled before the next pass, and their sources."""
        self._free: list[int] = []
        self._segments: dict[Segment, None] = {}
        self._texts: list[Text] = []
        self._spare: deque[Text] = deque()

    @property
    def used(self) -> int:
        """Pages in use."""
        return self.reach - len(self._free)

    def new(self, start: int) -> Segment:
        """An empty segment with one user."""
        self._segments[segment := Segment(start, users=1)] = None
        return segment

    def extend(self, segment: Segment, end: int) -> None:
        """Gives it room up to that position. A full pool forgets its oldest spare texts."""
        while segment.start + len(segment.pages) * self.sizes.page < end:
            while self._spare and self.used >= self.sizes.pools[-1]:
                self.forget(self._spare.popleft())
            if not self._free:
                self._free, self.reach = [self.reach], self.reach + 1
            segment.pages.append(heapq.heappop(self._free))

    def fork(self, segment: Segment, end: int) -> Segment:
        """A copy of it up to that position."""
        self.extend(copy := self.new(segment.start), end)
        self.copies.update(zip(copy.pages, segment.pages, strict=False))
        return copy

    def release(self, segment: Segment) -> None:
        """Takes one user away. With the last, its pages are free."""
        segment.users -= 1
        if not segment.users:
            del self._segments[segment]
            for page in segment.pages:
                heapq.heappush(self._free, page)

    def compact(self) -> list[int]:
        """Renumbers the pages in use from 0, and gives their old numbers."""
        old = list[int]()
        for segment in self._segments:
            old += segment.pages
            segment.pages = list(range(len(old) - len(segment.pages), len(old)))
        self._free, self.reach = [], len(old)
        return old

    def remember(self, text: Text, *, spare: bool = False) -> None:
        """Holds its pages until `forget`, or if it is `spare`, until they are needed."""
        for span in text.spans:
            span.segment.users += 1
        bisect.insort(self._texts, text, key=_TOKENS)
        if spare:
            self._spare.append(text)

    def forget(self, text: Text) -> None:
        """Undoes `remember`."""
        del self._texts[self._texts.index(text, bisect.bisect_left(self._texts, text.tokens, key=_TOKENS))]
        for span in text.spans:
            self.release(span.segment)

    def start_of(self, tokens: Tokens) -> tuple[Span, ...]:
        """The longest start of these tokens that is held already, if it fills a page."""
        at = bisect.bisect(self._texts, tokens, key=_TOKENS)
        found = [(common(tokens, text.tokens), text.spans) for text in self._texts[max(at - 1, 0) : at + 1]]
        length, spans = max(found, key=operator.itemgetter(0), default=(0, ()))
        kept = (Span(segment, min(end, length)) for segment, end in spans if segment.start < length)
        return tuple(kept) if length >= self.sizes.page else ()


def common(first: Sequence[int], second: Sequence[int]) -> int:
    """The length of the start that they share."""
    return sum(itertools.takewhile(bool, map(operator.eq, first, second)))
