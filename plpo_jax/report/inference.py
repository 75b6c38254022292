"""Intervals and tests for a figure that was measured with several seeds on the same problems.

Both are taken as samples, so a result speaks of new seeds on new problems. Each source of noise gives a Student's
margin with its own degrees of freedom, and the margins add in quadrature (Banerjee, 1961). With few seeds that errs
on the wide side, where pooling the degrees of freedom errs on the narrow one.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import optimize, special, stats

Values = Float[np.ndarray, "seeds problems"]

LEVEL, POWER = 0.05, 0.8
LEAST_P = 1e-12
_ROUNDING = 1e-12


class Noise(NamedTuple):
    """One source's part of a mean's standard error."""

    error: float
    freedom: int


class Mean(NamedTuple):
    """A mean over seeds and problems, or the difference of two, with what is known of its noise."""

    value: float
    sources: Sequence[Noise]
    floor: Sequence[Noise]
    """The noise over problems alone. Seeds that agree by chance make no margin narrower than this one's."""

    @property
    def has_spread(self) -> bool:
        """Whether its values differ at all. If not, nothing below is defined."""
        return any(noise.error > _ROUNDING for noise in (*self.sources, *self.floor))

    def margin(self, level: float = LEVEL) -> float:
        """Half the width of the interval that misses the true mean with this probability."""
        return self._combined(lambda freedom: _critical(freedom, level))

    def p_value(self) -> float:
        """Two-sided, against a true mean of 0: the level at which the interval reaches 0."""
        if self.margin(LEAST_P) <= abs(self.value):
            return LEAST_P
        if abs(self.value) <= _ROUNDING:
            return 1.0
        found = optimize.brentq(
            lambda log: self.margin(math.exp(log)) - abs(self.value), math.log(LEAST_P), 0
        )
        return math.exp(found)

    def detectable(self, level: float = LEVEL) -> float:
        """The true mean that a test at this level would find with the probability `POWER`, given this noise."""
        return self._combined(lambda freedom: _shift(freedom, level))

    def _combined(self, factor: Callable[[int], float]) -> float:
        return max(
            math.hypot(*(noise.error * factor(noise.freedom) for noise in part))
            for part in (self.sources, self.floor)
        )


def mean(values: Values) -> Mean:
    """Of one arm's figure, or of the differences between two arms that have the same seeds."""
    return _mean(values.mean(0), [values])


def difference(arm: Values, baseline: Values, *, paired: bool) -> Mean:
    """Of two arms on the same problems. `paired` says that their rows are of the same seeds too."""
    return mean(arm - baseline) if paired else _mean(arm.mean(0) - baseline.mean(0), [arm, baseline])


def interval(mean: Mean, problems: int, least: float, most: float) -> tuple[float | None, float | None]:
    """The 95% interval, within those bounds.

    Where every problem gives the same, the binomial bound limits the share of others that might not.
    """
    if mean.has_spread:
        return max(least, mean.value - mean.margin()), min(most, mean.value + mean.margin())
    if problems == 1:
        return None, None
    unseen = 1 - (LEVEL / 2) ** (1 / problems)
    return mean.value + unseen * (least - mean.value), mean.value + unseen * (most - mean.value)


def p_value(gap: Mean, problems: int) -> float | None:
    """Of a difference over that many problems. Where every one gives the same, it is the sign test's."""
    if gap.has_spread:
        return gap.p_value()
    return None if problems == 1 else 1.0 if np.isclose(gap.value, 0) else 0.5 ** (problems - 1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction: the chance that any true hypothesis gets a value below a level is at most that level."""
    adjusted, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        adjusted[index] = highest = min(1.0, max(highest, (len(p_values) - rank) * p_values[index]))
    return adjusted


def _mean(by_problem: np.ndarray, tables: Sequence[Values]) -> Mean:
    """The noise of sampling is in the spread of both the seeds and the problems, and is counted with the seeds."""
    several, count = [values for values in tables if len(values) > 1], len(by_problem)
    seeds = [
        Noise(float(values.mean(1).std(ddof=1)) / math.sqrt(len(values)), len(values) - 1)
        for values in several
    ]
    if count == 1:
        return Mean(float(by_problem[0]), seeds, [])
    whole = float(by_problem.var(ddof=1)) / count
    own = max(0.0, whole - sum(_residual(values) / values.size for values in several))
    problems, floor = (Noise(math.sqrt(variance), count - 1) for variance in (own, whole))
    return Mean(float(by_problem.mean()), [*seeds, problems], [floor])


def _residual(values: Values) -> float:
    """The mean square that neither a seed's level nor a problem's explains."""
    left = values - values.mean(0) - values.mean(1, keepdims=True) + values.mean()
    return float((left**2).sum()) / ((values.shape[0] - 1) * (values.shape[1] - 1))


def _critical(freedom: int, level: float) -> float:
    return -float(special.stdtrit(freedom, level / 2))


@cache
def _shift(freedom: int, level: float) -> float:
    """The mean, in standard errors, at which Student's test has the power `POWER`."""
    critical = _critical(freedom, level)
    return optimize.brentq(lambda shift: stats.nct.sf(critical, freedom, shift) - POWER, 0, 2 * critical + 2)
