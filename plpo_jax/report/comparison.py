"""`plpo compare`: each arm's figures with their intervals, and paired tests against a baseline."""

import logging
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from plpo_base import require
from plpo_jax.report import arms, inference
from plpo_jax.report.measure import Measure, inequalities, some
from plpo_jax.report.runs import Series, find, paths
from plpo_jax.tables import Table

log = logging.getLogger(__name__)

_RATE = re.compile(r"(repaired_)?(pass_at_\d+.*|ara|rra|best_of_n|refinement.*)|.*_pass_rate|truncated")


class Estimate(NamedTuple):
    """One figure of one arm. Rates are shares of 1. What cannot be estimated, or is the baseline's, is None."""

    figure: str
    """Its key in an evaluation's summary, such as `pass_at_1`."""
    arm: str
    """The arm's name."""
    seeds: int
    """How many trained models the mean is over."""
    value: float
    """The mean over seeds and problems."""
    low: float | None
    """The lower end of its 95% interval."""
    high: float | None
    """The upper end."""
    difference: float | None = None
    """The value less the baseline's."""
    difference_low: float | None = None
    """The lower end of that difference's 95% interval, which is not corrected for the number of arms."""
    difference_high: float | None = None
    """The upper end."""
    p: float | None = None
    """The two-sided p-value of the difference."""
    corrected_p: float | None = None
    """The same after Holm's correction over the arms, for this figure."""
    detectable: float | None = None
    """The true difference that these seeds and problems would show four times in five, after the correction."""


@dataclass(frozen=True)
class Comparison:
    """What `compare` found."""

    baseline: str
    """The arm that the others are tested against."""
    estimates: Sequence[Estimate]
    """For each figure, the baseline's and then each other arm's."""
    problems: int
    """How many problems the rates are over. 0 if only the seeds' means were compared."""
    warnings: Sequence[str]
    """Each way in which the comparison is not like for like."""
    over_seeds: Sequence[str] = ()
    """The figures that are known only for a run as a whole, so that their intervals leave out the problems."""

    def table(self) -> Table:
        """The rounded figures, with rates in percent. Print it by its `text`, `markdown`, `latex` or `html`."""
        over = f"seeds and {self.problems} problems" if self.problems else "seeds"
        caption = f"Means with 95% intervals over {over}."
        if self.problems and self.over_seeds:
            caption += f" Those of {', '.join(map(title, self.over_seeds))} are over the seeds alone."
        header = ["Figure", "Arm", "Seeds", "Mean", "Difference", "p", "Detectable"]
        if any(one.difference is not None for one in self.estimates):
            caption += (
                f" Differences are from {self.baseline}. p has Holm's correction over the arms. A true difference "
                "of the detectable size would be found four times in five."
            )
        else:
            del header[4:]
        return Table(header, (cells(one)[: len(header)] for one in self.estimates), caption)

    def csv(self) -> str:
        """Every field of each estimate, unrounded."""
        rows = (["" if value is None else value for value in one] for one in self.estimates)
        return Table(Estimate._fields, rows).csv()


def compare(
    runs: str | Path | Iterable[str | Path],
    *,
    baseline: str | None = None,
    labels: Sequence[str] = (),
    k: Sequence[int] = (),
    figures: Sequence[str] = (),
) -> Comparison:
    """Compares the arms of an experiment, as `plpo compare` does. Each warning is also logged.

    Args:
        runs: One or more folders, each a run or a folder that holds runs, such as a sweep's. If there are
            evaluations among them, those are compared. Otherwise the training runs' held-out problems are.
        baseline: The name of the arm that the others are tested against. By default, the first.
        labels: An arm's name for each folder. By default, runs that differ only in their seed make an arm.
        k: Each k of pass@k. By default 1, and the most that every run has samples for.
        figures: More figures, by their keys in an evaluation's summary, such as `entropy`; or `tactic_diversity`.

    Returns:
        The estimates, which its `table` and `csv` lay out.

    Raises:
        BadInput: If nothing has a result, or the baseline, a k or a figure is not to be had.
    """
    folders = paths(runs)
    labels, figures = ([given] if isinstance(given, str) else given for given in (labels, figures))
    series, warnings = with_results(find(folders))
    require(
        series, "no run has a result yet: compare needs a finished evaluation, or an iteration of training"
    )
    if labels:
        given = arms.labelled(series, folders, labels)
        warnings += [f"{name} has no result." for name in dict.fromkeys(labels) if name not in _labels(given)]
        warnings += [
            f"The runs of {arm.label} differ in more than their seed."
            for arm in given
            if sum(not set(arm.runs).isdisjoint(one.runs) for one in series) > 1
        ]
    found = of_arms(
        given if labels else arms.named(series), warnings, baseline=baseline, k=k, figures=figures
    )
    for warning in found.warnings:
        log.warning("Warning: %s", warning)
    return found


def with_results(series: Sequence[Series]) -> tuple[list[Series], list[str]]:
    """The finished evaluations or, if there are none, the training runs. Also a warning of those left out."""
    runs = [run for one in series for run in one.runs]
    evaluated = [run for run in runs if run.kind == "eval" and run.finished]
    used = set(evaluated or [run for run in runs if run.kind == "train" and run.metrics])
    covered = {part.path for run in used for part in (run, run.origin)}
    left = [run.name for run in runs if run.kind in ("train", "eval") and run.path not in covered]
    kept = [replace(one, runs=own) for one in series if (own := [run for run in one.runs if run in used])]
    lack = "no finished evaluation" if evaluated else "no result yet"
    return kept, [f"Left out, with {lack}: {some(left)}."] if left else []


def of_arms(
    series: Sequence[Series],
    warnings: Sequence[str] = (),
    *,
    baseline: str | None = None,
    k: Sequence[int] = (),
    figures: Sequence[str] = (),
) -> Comparison:
    """As `compare`, for arms that have been found and named already."""
    baseline = series[0].label if baseline is None else baseline
    require_arm(baseline, series)
    found = {one.label: arms.outcomes(one) for one in sorted(series, key=lambda one: one.label != baseline)}
    measure = Measure(found)
    wanted = dict.fromkeys([*(f"pass_at_{own}" for own in k or sorted({1, measure.samples})), *figures])
    estimates = [one for figure in wanted for one in _estimates(measure, figure, baseline)]
    whole = [figure for figure in wanted if not measure.is_by_problem(figure)]
    return Comparison(baseline, estimates, len(measure.shared), [*warnings, *inequalities(measure)], whole)


def require_arm(baseline: str, series: Sequence[Series]) -> None:
    """Raises `BadInput` unless one of these arms has that name."""
    names = _labels(series)
    listed = some(map(repr, names), 20) or "none that have a result"
    require(baseline in names, f"--baseline {baseline!r} is not an arm. The arms are {listed}")


def _estimates(measure: Measure, figure: str, baseline: str) -> list[Estimate]:
    others = [arm for arm in measure.arms if arm != baseline and measure.comparable]
    gaps = {arm: measure.difference(arm, baseline, figure) for arm in others}
    estimates, problems = dict[str, Estimate](), measure.values(baseline, figure).shape[1]
    is_share = is_rate(figure) and not figure.endswith("_gain")
    least, most = (0, 1) if is_share else (-math.inf, math.inf)
    for arm in measure.arms:
        mean = inference.mean(values := measure.values(arm, figure))
        ends = inference.interval(mean, problems, least, most)
        estimates[arm] = Estimate(figure, arm, len(values), mean.value, *ends)
    p_values = {arm: inference.p_value(gap, problems) for arm, gap in gaps.items()}
    corrected = inference.holm([1.0 if p is None else p for p in p_values.values()])
    for (arm, gap), holm in zip(gaps.items(), corrected, strict=True):
        low, high = inference.interval(gap, problems, least - most, most - least)
        estimates[arm] = estimates[arm]._replace(
            difference=gap.value,
            difference_low=low,
            difference_high=high,
            p=p_values[arm],
            corrected_p=None if p_values[arm] is None else holm,
            detectable=gap.detectable(inference.LEVEL / len(gaps)) if gap.has_spread else None,
        )
    return list(estimates.values())


def _labels(series: Sequence[Series]) -> list[str]:
    return [one.label for one in series]


def title(figure: str) -> str:
    """A figure's name in a table."""
    words = figure.replace("pass_at_", "pass@").replace("_", " ")
    return (words.upper() if figure in ("ara", "rra") else words.capitalize()) + " (%)" * is_rate(figure)


def is_rate(figure: str) -> bool:
    """Whether a figure is shown in percent."""
    return bool(_RATE.fullmatch(figure))


def cells(one: Estimate) -> list[str]:
    """An estimate's row of the table."""

    def number(value: float | None, sign: str = "") -> str:
        if value is None:
            return ""
        text = f"{100 * value:{sign}z.1f}" if is_rate(one.figure) else f"{value:{sign}z.3f}"
        return text.replace("-", "−")

    def within(value: float | None, low: float | None, high: float | None, sign: str = "") -> str:
        return number(value, sign) + (
            f" ({number(low, sign)} to {number(high, sign)})" if low is not None else ""
        )

    p = "" if one.corrected_p is None else "<0.001" if one.corrected_p < 0.001 else f"{one.corrected_p:.3f}"
    gap = within(one.difference, one.difference_low, one.difference_high, "+")
    mean = within(one.value, one.low, one.high)
    return [title(one.figure), one.arm, str(one.seeds), mean, gap, p, number(one.detectable)]
