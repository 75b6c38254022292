"""A choice of `planning` as the arrays that the programs take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from plpo_jax.rollout.paged.pages import Segment
from plpo_jax.rollout.paged.planning import Choice, Feed
from plpo_jax.rollout.paged.programs import Draws, Plan
from plpo_jax.rollout.paged.sizes import Sizes, Tile
from plpo_jax.rollout.paged.tiles import Tiles

NEVER = 1 << 30
"""As a slot, a place or an end, it is past every real one."""
KEY_COST, QUERY_COST = 6, 48
"""Of fetching a key for a tile, and of adding up a query's result, where one query's use of one key costs 1."""
QUERIES_AT_ONCE = 32
"""In the tiles of one page."""
DRAWS_AT_ONCE = 32


class _Readers(NamedTuple):
    """The tokens of a pass that read a segment, and the position that each reads up to."""

    slots: list[int]
    ends: list[int]


def plan(choice: Choice, sizes: Sizes, pool: int) -> Plan:
    """For a pool of this many pages, which holds those of every feed."""
    shape = len(choice.feeds), choice.size
    tokens, positions, follows = np.zeros((3, *shape), np.int32)
    places = np.full((choice.passes, *shape), NEVER, np.int32)
    wanted: list[list[int]] = [[] for _ in choice.feeds]
    asked: list[list[tuple[int, ...]]] = [[] for _ in choice.feeds]
    for device, feeds in enumerate(choice.feeds):
        slots, own = list[tuple[int, int, int]](), list[list[int]]()
        for feed in feeds:
            branch, group = feed.branch, feed.branch.group
            fed = branch.text[branch.done : branch.done + feed.count] + [guess.token for guess in feed.draft]
            slots += [(token, branch.done + i, len(asked[device])) for i, token in enumerate(fed)]
            spots = _places(branch.own, branch.done, len(fed) * choice.passes, sizes.page)
            own += [spots] if choice.passes > 1 else [[spot] for spot in spots]
            first, draws = len(wanted[device]), range(feed.draws)
            wanted[device] += range(len(slots) - feed.draws, len(slots))
            asked[device] += [
                (first + i, group.seed, s, branch.step + i) for s in branch.samples for i in draws
            ]
        if slots:
            filled = device, slice(len(slots))
            tokens[filled], positions[filled], follows[filled] = np.array(slots).T
            places[:, *filled] = np.array(own).T

    rows = next(size for size in sizes.tokens if size >= max(map(len, wanted)))
    heads = np.array([own + [0] * (rows - len(own)) for own in wanted], np.int32)
    return Plan(
        tokens, positions, list(places), follows, _tiles(choice, sizes, pool), heads, _draws(asked, sizes)
    )


def _places(segment: Segment, position: int, count: int, page: int) -> list[int]:
    """A burst may run past a branch's last token, which has no place."""
    offsets, pages = range(position - segment.start, position - segment.start + count), segment.pages
    return [pages[at // page] * page + at % page if at < len(pages) * page else NEVER for at in offsets]


def _draws(asked: Sequence[Sequence[tuple[int, ...]]], sizes: Sizes) -> Draws:
    batch = sizes.draws if sizes.in_place else min(sizes.draws, DRAWS_AT_ONCE)
    listed = [np.array(own, np.int64).reshape(-1, 4) for own in asked]
    table, used = _batched(listed, np.zeros(4, np.int64), batch, sizes.draws)
    rows, seeds, samples, steps = np.moveaxis(table, -1, 0)
    return Draws(rows.astype("i4"), seeds.astype("u4"), samples.astype("i4"), steps.astype("i4"), used)


def _tiles(choice: Choice, sizes: Sizes, pool: int) -> tuple[Tiles, ...]:
    """Each segment goes in the cheapest shape of tile. A page has at most one tile of the first shape."""
    feeds = [feed for own in choice.feeds for feed in own]
    depth = sizes.depth if any(feed.draft for feed in feeds) else 1
    narrow = Tile(depth, sizes.page, max(QUERIES_AT_ONCE // depth, 8))
    reads_prompt = not all(feed.branch.step for feed in feeds)
    is_large = reads_prompt if sizes.in_place else choice.size > 2 * sizes.wide[-1].queries
    shapes = [narrow, *(sizes.wide if is_large else sizes.wide[:-1])]
    covers = [[_Cover(shape, sizes.page) for _ in choice.feeds] for shape in shapes]
    for device, own in enumerate(choice.feeds):
        for segment, readers in _readers(own, choice.passes).items():
            count, keys = len(readers.slots), max(readers.ends) - segment.start
            costs = [_cost(shape, count, keys) for shape in shapes]
            costs[0] = NEVER if count > narrow.queries else 0 if sizes.in_place else costs[0]
            covers[costs.index(min(costs))][device].add(segment, readers)

    first, *others = ([cover.rows() for cover in own] for own in covers)
    wide = (
        _table(rows, shape, sizes.room(shape, choice.size))
        for rows, shape in zip(others, shapes[1:], strict=True)
    )
    return _in_place(first, narrow, pool) if sizes.in_place else _table(first, narrow, pool), *wide


def _readers(feeds: Sequence[Feed], passes: int) -> dict[Segment, _Readers]:
    readers, slot = dict[Segment, _Readers](), 0
    for branch, count, draft in feeds:
        count += len(draft)
        for segment, end in branch.before:
            own = readers.setdefault(segment, _Readers([], []))
            own.slots.extend(range(slot, slot + count))
            own.ends.extend([end] * count)
        own, end = readers.setdefault(branch.own, _Readers([], [])), branch.done + passes
        own.slots.extend(range(slot, slot := slot + count))
        own.ends.extend(range(end, end + count))
    return readers


def _cost(shape: Tile, queries: int, keys: int) -> int:
    each = shape.keys * (shape.queries + KEY_COST) + shape.queries * QUERY_COST
    return -(-queries // shape.queries) * -(-keys // shape.keys) * each


class _Cover:
    """One device's tiles of one shape. Python's work is for each segment, and only NumPy's for each page."""

    def __init__(self, shape: Tile, page: int) -> None:
        self._shape, self._each = shape, shape.keys // page
        self._heads, self._counts, self._pages = list[tuple[int, ...]](), list[int](), list[int]()

    def add(self, segment: Segment, readers: _Readers) -> None:
        (queries, keys, _), each = self._shape, self._each
        for first in range(0, len(readers.slots), queries):
            slots, ends = (values[first : first + queries] for values in readers)
            missing = queries - len(slots)
            count = min(-(-(max(ends) - segment.start) // keys), -(-len(segment.pages) // each))
            self._heads.append((*slots, *[NEVER] * missing, *ends, *[0] * missing, segment.start))
            self._counts.append(count)
            self._pages += (segment.pages + [0] * (each - 1))[: count * each]

    def rows(self) -> np.ndarray:
        """For each tile its slots, its ends, its start and its pages."""
        counts = np.array(self._counts, int)
        heads = np.array(self._heads, np.int32).reshape(-1, 2 * self._shape.queries + 1).repeat(counts, 0)
        heads[:, -1] += self._shape.keys * (np.arange(len(heads)) - (counts.cumsum() - counts).repeat(counts))
        return np.hstack([heads, np.array(self._pages, np.int32).reshape(-1, self._each)])


def _table(rows: Sequence[np.ndarray], shape: Tile, room: int) -> Tiles:
    """With room for `room` tiles, doubled until they fit."""
    while room < max(map(len, rows)):
        room *= 2
    queries = shape.queries
    table, used = _batched(rows, _padding(shape, rows[0]), min(shape.batch or room, room), room)
    slots, ends, starts, pages = np.split(table, [queries, 2 * queries, 2 * queries + 1], -1)
    return Tiles(slots, ends, starts[..., 0], pages, used)


def _in_place(rows: Sequence[np.ndarray], shape: Tile, pool: int) -> Tiles:
    """Each tile goes to the number of its page."""
    spread = np.tile(_padding(shape, rows[0]), (len(rows), pool, 1))
    for device, own in enumerate(rows):
        spread[device, own[:, -1]] = own
    return _table(list(spread), shape._replace(batch=0), pool)._replace(pages=None)


def _padding(shape: Tile, rows: np.ndarray) -> np.ndarray:
    return np.where(np.arange(rows.shape[1]) < shape.queries, NEVER, 0).astype(np.int32)


def _batched(
    rows: Sequence[np.ndarray], padding: np.ndarray, batch: int, room: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each device's rows as [b, batches, batch, columns], and how many of its batches have any."""
    table = np.tile(padding, (len(rows), -(-room // batch) * batch, 1))
    for device, own in enumerate(rows):
        table[device, : len(own)] = own
    used = np.array([-(-len(own) // batch) for own in rows], np.int32)
    return table.reshape(len(rows), -1, batch, len(padding)), used
