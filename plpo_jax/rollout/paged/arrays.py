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
    table, used = _batched(asked, (0, 0, 0, 0), batch, sizes.draws, np.int64)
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
    rows: list[list[list[tuple[int, ...]]]] = [[[] for _ in choice.feeds] for _ in shapes]
    for device, own in enumerate(choice.feeds):
        for segment, readers in _readers(own, choice.passes).items():
            count, keys = len(readers.slots), max(readers.ends) - segment.start
            costs = [_cost(shape, count, keys) for shape in shapes]
            costs[0] = NEVER if count > narrow.queries else 0 if sizes.in_place else costs[0]
            kind = costs.index(min(costs))
            rows[kind][device] += _cover(segment, readers, shapes[kind], sizes.page)

    first = _in_place(rows[0], narrow, pool) if sizes.in_place else _table(rows[0], narrow, sizes.page, pool)
    rooms = (sizes.room(shape, choice.size) for shape in shapes[1:])
    return first, *(
        _table(*each, sizes.page, room) for *each, room in zip(rows[1:], shapes[1:], rooms, strict=True)
    )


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


def _cover(segment: Segment, readers: _Readers, shape: Tile, page: int) -> list[tuple[int, ...]]:
    """A row for each tile: its slots, its ends, its start and its pages."""
    rows, each = [], shape.keys // page
    for first in range(0, len(readers.slots), shape.queries):
        slots, ends = (values[first : first + shape.queries] for values in readers)
        missing, pages = shape.queries - len(slots), segment.pages + [0] * (each - 1)
        queries = (*slots, *[NEVER] * missing, *ends, *[0] * missing)
        count = min(-(-(max(ends) - segment.start) // page), len(segment.pages))
        rows += [(*queries, segment.start + i * page, *pages[i : i + each]) for i in range(0, count, each)]
    return rows


def _table(rows: Sequence[Sequence[tuple[int, ...]]], shape: Tile, page: int, room: int) -> Tiles:
    """With room for `room` tiles, doubled until they fit."""
    while room < max(map(len, rows)):
        room *= 2
    queries = shape.queries
    padding = (NEVER,) * queries + (0,) * (queries + 1 + shape.keys // page)
    table, used = _batched(rows, padding, min(shape.batch or room, room), room, np.int32)
    slots, ends, starts, pages = np.split(table, [queries, 2 * queries, 2 * queries + 1], -1)
    return Tiles(slots, ends, starts[..., 0], pages, used)


def _in_place(rows: Sequence[Sequence[tuple[int, ...]]], shape: Tile, pool: int) -> Tiles:
    """Each tile goes to the number of its page."""
    spread: list[list[tuple[int, ...]]] = []
    for own in rows:
        spread.append([(NEVER,) * shape.queries + (0,) * (shape.queries + 2)] * pool)
        for row in own:
            spread[-1][row[-1]] = row
    return _table(spread, shape._replace(batch=0), shape.keys, pool)._replace(pages=None)


def _batched(
    rows: Sequence[Sequence[tuple[int, ...]]], padding: tuple[int, ...], batch: int, room: int, dtype: type
) -> tuple[np.ndarray, np.ndarray]:
    """Each device's rows as [b, batches, batch, columns], and how many of its batches have any."""
    table = np.empty((len(rows), -(-room // batch) * batch, len(padding)), dtype)
    table[:] = padding
    for device, own in enumerate(rows):
        table[device, : len(own)] = own or padding
    used = np.array([-(-len(own) // batch) for own in rows], np.int32)
    return table.reshape(len(rows), -1, batch, len(padding)), used
