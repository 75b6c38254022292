"""Figures with 95% confidence intervals. The problem is the unit: its samples and seeds are not independent."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from plpo_jax.runs.records import Row

Ratio = tuple[float, float]
Figures = Mapping[str, Sequence[Ratio]]
"""A numerator and a denominator from each row of attempts. The figure is the ratio of their sums."""

RESAMPLES, TAIL = 1000, 0.025


def pass_at_k(n: int, solved: int, k: int) -> float:
    """The chance that k of n samples, drawn without replacement, hold a solved one (Chen et al., 2021)."""
    return 1 - math.comb(n - solved, k) / math.comb(n, k)


def estimate(figures: Figures, rows: Sequence[Row], *, rates: Collection[str] = ()) -> Row:
    """Each figure, None if it has no denominator, and under `intervals` its percentile bootstrap.

    The bootstrap has no width at a rate of 0 or 1, where the exact binomial bound takes its place.
    """
    problems, owner = np.unique([row["index"] for row in rows], return_inverse=True)
    sums = np.zeros((len(problems), len(figures), 2))
    np.add.at(sums, owner, np.array(list(figures.values()), float).swapaxes(0, 1))
    rng, count = np.random.default_rng(0), len(problems)
    resampled = np.array([sums[rng.integers(count, size=count)].sum(0) for _ in range(RESAMPLES)])

    values, intervals, bound = dict.fromkeys(figures), {}, TAIL ** (1 / count)
    for name, (top, bottom), draws in zip(figures, sums.sum(0), resampled.swapaxes(0, 1), strict=True):
        if bottom:
            values[name], draws = float(top / bottom), draws[draws[:, 1] > 0]
            intervals[name] = np.quantile(draws[:, 0] / draws[:, 1], [TAIL, 1 - TAIL]).tolist()
            if name in rates and top in (0, bottom):
                intervals[name] = [bound, 1.0] if top else [0.0, 1 - bound]
    return values | {"intervals": intervals}
