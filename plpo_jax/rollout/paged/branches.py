"""One device's groups, each as a tree. Samples with the same tokens so far are one branch, and one row of a pass."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from plpo_jax.models.tokenizer import Tokens
from plpo_jax.rollout.paged.drafts import Drafter
from plpo_jax.rollout.paged.pages import Pages, Segment, Span, Text, common
from plpo_jax.rollout.paged.sizes import Sizes


@dataclass(eq=False)
class Group:
    """A prompt that is being sampled."""

    index: int
    prompt: Tokens
    seed: int
    budgets: Sequence[int]
    """The most tokens in each response."""
    drafter: Drafter
    responses: dict[int, Tokens] = field(default_factory=dict)
    """Those that have ended."""
    spans: tuple[Span, ...] = ()
    """The prompt's."""
    reserved: tuple[int, int] = (0, 0)
    """Pages for the prompt, and for each response."""

    def __post_init__(self) -> None:
        self.responses |= {sample: () for sample, budget in enumerate(self.budgets) if budget <= 0}

    @property
    def going(self) -> int:
        """Responses that have not ended."""
        return len(self.budgets) - len(self.responses)


@dataclass(eq=False, slots=True)
class Branch:
    """Samples of a group that agree so far. A group starts as one branch, which reads the prompt."""

    group: Group
    samples: list[int]
    text: list[int]
    """The prompt, and the response so far."""
    before: tuple[Span, ...]
    own: Segment
    """Holds the text after `before`."""
    done: int
    """Tokens whose keys and values are held."""
    shown: int
    """Tokens that the drafter has."""

    @property
    def step(self) -> int:
        """The length of the response so far."""
        return len(self.text) - len(self.group.prompt)

    @property
    def left(self) -> int:
        """The most tokens that one of its samples may still draw."""
        return max(map(self.group.budgets.__getitem__, self.samples)) - self.step

    def show(self) -> None:
        """Offers the drafter what is new."""
        if self.shown < len(self.text):
            self.group.drafter.add(self.text, self.shown)
            self.shown = len(self.text)


class Forest:
    """The groups on one device, and their pages."""

    def __init__(self, sizes: Sizes, stop_ids: Collection[int], *, keep: bool) -> None:
        self.pages, self._stop_ids, self._keep = Pages(sizes), frozenset(stop_ids), keep
        self.branches: dict[Branch, None] = {}
        """In the order that they came, so a prompt is read no later than one that starts from it."""
        self.samples = 0
        """That have not ended."""
        self._reserved = 0

    def admit(self, group: Group) -> bool:
        """Starts the group, unless its samples, at their longest, might not fit beside the others."""
        sizes, length = self.pages.sizes, len(group.prompt)
        if self.samples + group.going > sizes.samples:
            return False
        each = sizes.pages_for(max(group.budgets))
        for before in (self.pages.start_of(group.prompt[:-1]), ()):  # the last token is needed for its logits
            start = before[-1].end if before else 0
            shared = sum(len(span.segment.pages) for span in before) + sizes.pages_for(length - start)
            fits = self._reserved + shared + group.going * each <= sizes.pools[-1]
            if fits or not (self.branches or before):  # alone and sharing nothing, it can get no smaller
                break
        else:
            return False
        own = self.pages.new(start)
        group.spans, group.reserved = (*before, Span(own, length)), (shared, each)
        self.pages.remember(Text(group.prompt, group.spans))
        self.pages.extend(own, length)
        self.samples, self._reserved = (
            self.samples + group.going,
            self._reserved + shared + group.going * each,
        )
        samples = [sample for sample in range(len(group.budgets)) if sample not in group.responses]
        self.branches[Branch(group, samples, list(group.prompt), before, own, start, length)] = None
        return True

    def advance(self, branch: Branch, guesses: Sequence[int], drawn: Sequence[list[int]]) -> None:
        """Takes each sample's draws: one after the text, and one after each guess, which count if it drew the guess."""
        group, step, ways, ended = branch.group, branch.step, dict[Tokens, list[int]](), dict[int, Tokens]()
        for sample, tokens in zip(branch.samples, drawn, strict=True):
            left = group.budgets[sample] - step
            tokens = tokens[: min(common(tokens, guesses) + 1, left)]
            if stops := self._stop_ids.intersection(tokens):
                ended[sample] = tuple(tokens[: min(map(tokens.index, stops)) + 1])
            elif len(tokens) == left:
                ended[sample] = tuple(tokens)
            else:
                ways.setdefault(tuple(tokens), []).append(sample)

        if not step:
            self.pages.release(branch.own)  # the group holds it
            branch.before, branch.own = group.spans, self.pages.new(len(group.prompt))
        heir = max(ways, key=len, default=())
        for sample, new in ended.items():
            self._end(branch, sample, new, min(len(new), len(heir or new)) - 1)
        for new in (new for new in ways if new != heir):
            text = [*branch.text, *new]
            own = self.pages.fork(branch.own, len(text) - 1)
            self.branches[
                Branch(group, ways[new], text, branch.before, own, len(text) - 1, len(branch.text))
            ] = None
        if heir:
            branch.text += heir
            branch.samples, branch.done = ways[heir], len(branch.text) - 1
        else:
            del self.branches[branch]
            self.pages.release(branch.own)
        if not group.going:
            self._reserved, group.drafter = self._reserved - group.reserved[0], Drafter((), ())
            self.pages.forget(Text(group.prompt, group.spans))

    def _end(self, branch: Branch, sample: int, new: Tokens, held: int) -> None:
        """The first `held` of the new tokens have keys and values that will not be overwritten."""
        group, text = branch.group, (*branch.text, *new)
        group.responses[sample] = text[len(group.prompt) :]
        group.drafter.add(text, branch.shown)
        self.samples, self._reserved = self.samples - 1, self._reserved - group.reserved[1]
        if self._keep:
            end = len(branch.text) + held
            self.pages.remember(Text(text[:end], (*branch.before, Span(branch.own, end))), spare=True)
