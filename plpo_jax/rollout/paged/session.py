"""The loop of decoding with one set of weights: admit groups, plan a pass, run it, and take what it drew."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from plpo_jax.models.weights import Params
from plpo_jax.rollout.paged import arrays, planning
from plpo_jax.rollout.paged.branches import Forest, Group
from plpo_jax.rollout.paged.drafts import Record
from plpo_jax.rollout.paged.pages import common
from plpo_jax.rollout.paged.programs import COPIES, Programs
from plpo_jax.rollout.paged.sizes import Sizes
from plpo_jax.rollout.paged.tiles import Pool


class Session:
    """Holds the pools. Every host runs the same loop on the same draws, so all make the same plans.

    Args:
        programs: The policy's.
        params: The weights, from `decoding.unstack`.
        sizes: The shapes of passes and pools.
        stop_ids: The tokens that end a response.
        keep: Hold the pages of finished responses while there is room, for prompts that go on from them.
    """

    def __init__(
        self,
        programs: Programs,
        params: Params,
        sizes: Sizes,
        stop_ids: Collection[int],
        *,
        keep: bool = False,
    ) -> None:
        self._programs, self._params, self.sizes = programs, params, sizes
        self._forests = [Forest(sizes, stop_ids, keep=keep) for _ in range(programs.devices)]
        self._pools: list[Pool] = []
        self._pool, self._record = 0, Record()
        self.counts = Counter[str]()
        """The `plans`, their `passes`, and those' `slots`: some for a `prompt`, a `row` or a `guess`."""

    def use(self, sizes: Sizes) -> None:
        """Between runs, changes to other sizes, which have the same page and no smaller pool."""
        self.sizes = sizes
        for forest in self._forests:
            forest.pages.sizes = sizes

    def run(self, groups: Sequence[Group]) -> Iterator[Group]:
        """Gives each group when its last response ends."""
        yield from (group for group in groups if not group.going)
        queue = deque(group for group in groups if group.going)
        while queue or any(forest.branches for forest in self._forests):
            while queue and any(forest.admit(queue[0]) for forest in self._best_for(queue[0])):
                queue.popleft()
            yield from self._step()

    def _best_for(self, group: Group) -> list[Forest]:
        """A device that holds most of its prompt comes first, and then those with the fewest samples."""

        def rank(forest: Forest) -> tuple[bool, int]:
            held = forest.pages.start_of(group.prompt)
            return not (held and 2 * held[-1].end > len(group.prompt)), forest.samples

        return sorted(self._forests, key=rank)

    def _step(self) -> list[Group]:
        choice, ended = planning.choose(self._forests, self.sizes, self._record), []
        for forest, feeds in zip(self._forests, choice.feeds, strict=True):
            for branch, count, draft in feeds:
                more = len(draft) + min(choice.passes, branch.left) - 1
                forest.pages.extend(branch.own, branch.done + count + more)
                self.counts.update(
                    {"row" if branch.step else "prompt": count * choice.passes, "guess": len(draft)}
                )
        self.counts.update(
            plans=1, passes=choice.passes, slots=choice.passes * choice.size * len(self._forests)
        )
        self._fit_pools()
        plan = arrays.plan(choice, self.sizes, self._pool)
        drawn = self._programs.run(self._params, self._pools, plan, self.sizes.layers)

        for forest, feeds, table in zip(self._forests, choice.feeds, drawn, strict=True):
            tokens, at = table.ravel().tolist(), 0
            for feed in feeds:
                branch, each = feed.branch, feed.draws * choice.passes
                if not each:
                    branch.done += feed.count
                    continue
                own = [tokens[at : (at := at + each)] for _ in branch.samples]
                guesses = [guess.token for guess in feed.draft] or own[0][:-1]
                self._record.add(feed.draft, common(own[0], guesses))
                forest.advance(branch, guesses, own)
                ended += [] if branch.group.going else [branch.group]
        return ended

    def _fit_pools(self) -> None:
        """Grows the pools to hold every page, makes the copies that forks have asked for, and may shrink them."""
        programs, sizes, pages = self._programs, self.sizes, [forest.pages for forest in self._forests]
        if (reach := max(one.reach for one in pages)) > self._pool:
            size = next((n for n in sizes.pools if n >= reach), reach + reach // 8)
            self._resize([list(range(self._pool))] * len(pages), size)

        copies = [list(one.copies.items()) for one in pages]
        for first in range(0, max(map(len, copies)), COPIES):
            pairs = [(own[first : first + COPIES] + [(arrays.NEVER, 0)] * COPIES)[:COPIES] for own in copies]
            moves = programs.place(np.array(pairs, np.int32))
            for layer, pool in enumerate(self._pools):
                self._pools[layer] = programs.copy(pool, moves)
        for one in pages:
            one.copies.clear()

        # The margin stops it from growing again at once.
        enough = next((n for n in sizes.pools if n >= 1.04 * max(one.used for one in pages)), self._pool)
        if sizes.in_place and enough < self._pool:
            self._resize([one.compact() for one in pages], enough)

    def _resize(self, kept: Sequence[list[int]], size: int) -> None:
        """One layer at a time, so that there is never a second copy of them all."""
        programs, self._pool = self._programs, size
        order = programs.place(np.array([own + [0] * (size - len(own)) for own in kept], np.int32))
        for layer, pool in enumerate(self._pools):
            self._pools[layer] = programs.keep(pool, order)
        self._pools = self._pools or [programs.blank(size, self.sizes.page) for _ in self._params["layers"]]
