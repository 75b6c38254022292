"""Which slices to try, for how long and in which order, chosen from their times on validation problems."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gnn.selection.ranking import TUNED
from gnn.settings import Selection
from vampire_bridge.provers.dialect import SCHEDULE
from vampire_bridge.slices import Slice


class Point(NamedTuple):
    """A candidate slice for each ranker."""

    premises: int
    strategy: str
    length: int = 1
    """Its time, in units of `--slice-seconds`. A schedule goes on to other strategies, so it gains most from time."""


GRID = (
    Point(32, "goal"),
    Point(16, "plain"),
    Point(64, "near"),
    Point(128, "support"),
    Point(24, SCHEDULE),
    Point(48, "plain"),
    Point(8, "goal"),
    Point(96, "goal"),
    Point(16, "near"),
    Point(40, "support"),
    Point(64, SCHEDULE),
    Point(256, "plain"),
    Point(24, "relational"),
    Point(48, SCHEDULE, 5),
    Point(64, "relational"),
    Point(24, "ordered"),
    Point(80, SCHEDULE, 5),
    Point(128, "relational"),
    Point(64, "ordered"),
    Point(32, SCHEDULE, 5),
    Point(40, "relational"),
    Point(72, "support"),
    Point(20, "goal"),
    Point(160, SCHEDULE, 5),
    Point(12, "ordered"),
    Point(256, "relational"),
)
"""`--candidates` takes a start of this."""
SAMPLED = 48
"""The tuned network's slices of up to this many premises are samples, as those that it was trained on were."""
SHARES = (0.25, 0.5, 1.0)
"""The parts of its measured time that a candidate may be given."""
AGAIN = 0.1
"""A problem that n earlier slices solve counts for this to the power n, as a sign of what a slice is good at."""
LONGER = 4
START_SECONDS = 0.015
"""What a slice costs beyond its limit: starting the prover, and ending it."""


def candidates(rankers: Sequence[str], seconds: float, count: int = Selection.candidates) -> list[Slice]:
    """The first `count` points of the grid for each ranker, with the last ranker first at each point of it."""
    return [
        Slice(
            length * seconds, strategy, ranker, premises, number * (ranker == TUNED and premises <= SAMPLED)
        )
        for number, (premises, strategy, length) in enumerate(GRID[:count], 1)
        for ranker in reversed(rankers)
    ]


def for_round(rankers: Sequence[str], number: int, seconds: float, count: int = 4) -> list[Slice]:
    """Each round takes the next points of the grid, and the rankers take turns."""
    points = itertools.islice(itertools.cycle(GRID), (number - 1) * count, number * count)
    turns = zip(points, itertools.cycle(reversed(rankers)))
    return [Slice(seconds / count, strategy, ranker, premises) for (premises, strategy, _), ranker in turns]


def choose(slices: Sequence[Slice], times: Float[np.ndarray, "slices problems"]) -> list[Slice]:
    """Greedily, the slice and the time that add most problems for each second. Any start of the list is thus a plan
    for a shorter budget. When nothing adds any, the same slices come again with more time than was measured.

    `times` has each slice's time to a solution of each problem, or infinity.
    """
    options = [(n, share * one.seconds) for share in SHARES for n, one in enumerate(slices)]
    given, solved, chosen = np.zeros(len(slices)), np.zeros(times.shape[1]), []

    def added(option: tuple[int, float]) -> np.ndarray:
        number, seconds = option
        return (given[number] < times[number]) & (times[number] <= seconds)

    while options := [option for option in options if added(option).any()]:
        best = max(options, key=lambda option: added(option) @ AGAIN**solved / (option[1] + START_SECONDS))
        solved += added(best)
        given[best[0]] = best[1]
        chosen.append(best)
    longer = dict.fromkeys((number, LONGER * slices[number].seconds) for number, _ in chosen)
    return [replace(slices[number], seconds=seconds) for number, seconds in (*chosen, *longer)]
