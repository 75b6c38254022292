"""Putting the arms' results on one footing, and saying where they are not like for like."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean

import numpy as np

from plpo_base import require
from plpo_jax.evaluation.figures import pass_at_k
from plpo_jax.evaluation.summary import RELIABLE
from plpo_jax.report import arms, inference
from plpo_jax.report.arms import Outcome
from plpo_jax.runs import identity

Arms = Mapping[str, Sequence[Outcome]]

UNEQUAL = 1.05
"""Training budgets differ if the largest is more than this many times the smallest."""
BUDGETS = ("temperature", "top_p", "top_k", "rounds", "turns", "max_prompt_tokens", "max_response_tokens")
"""The settings of an evaluation that must be equal, beside its number of samples, for a fair comparison."""
RULES = (
    "proof_seconds",
    "heartbeats",
    "allow_native",
    "allow_header_axioms",
    "auto_implicit",
    "fill_definitions",
)
"""Those that decide which proofs Lean accepts."""


class Measure:
    """Each arm's values of a figure, by seed and by problem, on the problems that every run has."""

    def __init__(self, found: Arms) -> None:
        self.arms, self.every = found, [one for own in found.values() for one in own]
        self.same_problems = len({part for one in self.every for part in one.problems}) == 1
        keys = [dict.fromkeys(map(self._key, one.tallies)) for one in self.every]
        self.shared = [key for key in keys[0] if all(key in own for own in keys)]
        self.most = max(map(len, keys))
        self.samples = min(
            min((tally.samples for tally in one.tallies), default=one.summaries[0].get("samples", 1))
            for one in self.every
        )
        sets = {frozenset(part for one in own for part in one.problems) for own in found.values()}
        self.comparable = bool(self.shared) or len(sets) == 1

    def values(self, arm: str, figure: str) -> np.ndarray:
        """`[seeds, problems]`, or `[seeds, 1]` for a figure that is known only for a run as a whole."""
        of_tally = self._of_tally(figure)
        if of_tally and self.shared:
            return np.array([self._by_problem(one, of_tally) for one in self.arms[arm]])
        return np.array([[self._whole(one, figure, of_tally)] for one in self.arms[arm]])

    def is_by_problem(self, figure: str) -> bool:
        """Whether `values` has the figure for each problem."""
        return bool(self.shared and self._of_tally(figure))

    def difference(self, arm: str, baseline: str, figure: str) -> inference.Mean:
        """Paired by problem, and also by seed if the two have the same seeds."""
        own, other = (
            [one.origin.settings.get("seed") for one in self.arms[name]] for name in (arm, baseline)
        )
        paired = own == other and len(set(own)) == len(own)
        return inference.difference(self.values(arm, figure), self.values(baseline, figure), paired=paired)

    def _key(self, tally: arms.Tally) -> Hashable:
        return tally.number if self.same_problems else tally.text

    def _of_tally(self, figure: str) -> Callable[[int, int], float] | None:
        if found := re.fullmatch(r"pass_at_(-?\d{1,9})", figure):
            k = int(found[1])
            require(
                1 <= k <= self.samples,
                f"--k must be from 1 to {self.samples}, which every run has samples for",
            )
            return partial(pass_at_k, k=k)
        rates: dict[str, Callable[[int, int], float]] = {
            "ara": lambda samples, solved: solved / samples,
            "rra": lambda samples, solved: solved / samples > RELIABLE,
        }
        return rates.get(figure)

    def _by_problem(self, outcome: Outcome, of_tally: Callable[[int, int], float]) -> list[float]:
        values: dict[Hashable, list[float]] = {}
        for tally in outcome.tallies:
            values.setdefault(self._key(tally), []).append(of_tally(tally.samples, tally.solved))
        return [fmean(values[key]) for key in self.shared]

    def _whole(self, outcome: Outcome, figure: str, of_tally: Callable[[int, int], float] | None) -> float:
        if of_tally and outcome.tallies:
            return fmean(of_tally(tally.samples, tally.solved) for tally in outcome.tallies)
        known = [name for name, value in outcome.summaries[0].items() if isinstance(value, float)]
        require(
            all(isinstance(summary.get(figure), int | float) for summary in outcome.summaries),
            f"{outcome.runs[0].path} has no figure {figure!r}. It has {', '.join(known)}",
        )
        return fmean(summary[figure] for summary in outcome.summaries)


def inequalities(measure: Measure) -> Iterator[str]:
    """A warning for each way in which the comparison is not like for like."""
    found, every = measure.arms, measure.every

    def differing(what: str, of: Callable[[Outcome], object]) -> Iterator[str]:
        values = {arm: {str(of(one)) for one in own if of(one) is not None} for arm, own in found.items()}
        if len(set().union(*values.values())) > 1:
            listed = (f"{' and '.join(sorted(own))} for {arm}" for arm, own in values.items() if own)
            yield f"{what}: {some(listed, separator='; ')}."

    if raw := [arm for arm, own in found.items() if any(one.is_from_training for one in own)]:
        yield (
            f"With no evaluation and no --holdout, the figures of {some(raw)} are those of the training samples "
            "in the last tenth of the iterations."
        )
    yield from _of_problems(measure)
    if len({frozenset(map(_trained_on, own)) for own in found.values() if own[0].origin.kind == "train"}) > 1:
        yield from differing("The arms were trained on different problems", partial(_trained_on, named=True))
    spent = [one.spent for one in every if one.spent is not None]
    if spent and max(spent) > UNEQUAL * min(spent):
        yield from differing("The training budgets differ, in responses sampled", lambda one: one.spent)
    unequal = "The runs were evaluated with different"
    yield from differing(f"{unequal} numbers of samples", lambda one: one.summaries[0].get("samples"))
    yield from differing(f"{unequal} budgets for the search", _search_budget)
    yield from differing(f"{unequal} versions of Lean", partial(_setting, name="lean_version"))
    for name in (*BUDGETS, *RULES):
        yield from differing(f"{unequal} --{name.replace('_', '-')}", partial(_setting, name=name))
    if early := [one.origin.name for one in every if len(one.origin.metrics) < (one.origin.planned or 0)]:
        yield f"Training has not finished in {some(early)}."
    if single := [arm for arm, own in found.items() if len(own) == 1 and own[0].origin.kind == "train"]:
        yield f"With one seed, the intervals and tests of {some(single)} leave out how much training varies."


def _of_problems(measure: Measure) -> Iterator[str]:
    shared, most = len(measure.shared), measure.most
    if shared and shared < most:
        yield f"The runs were evaluated on different problems. Rates are over the {shared} that all have, of {most}."
    elif not measure.comparable:
        yield "The arms were evaluated on different problems, and none is common to all, so nothing is tested."
    elif not shared and not all(one.is_from_training for one in measure.every):
        yield "No problem has attempts in every run, so the intervals are over the seeds alone."


def _setting(outcome: Outcome, name: str) -> object:
    value = outcome.runs[0].settings.get(name)
    return None if value == identity.UNKNOWN else value


def _search_budget(outcome: Outcome) -> str | None:
    """None for an evaluation that is no search."""
    own = outcome.runs[0].manifest["experiment"]
    if own.get("steps"):
        return f"{own['steps']} steps"
    return f"{own['seconds']:g} seconds" if "seconds" in own else None


def _trained_on(outcome: Outcome, named: bool = False) -> str | None:
    """The sources' contents, after their names if `named`, and any filter. None for a model that RL did not train."""
    run, own = outcome.origin, outcome.origin.settings
    given = [name for name in (*arms.PROBLEMS, "mix") if own.get(name)]
    parts = [str(part) for name in given for part in (run.shown(name) * named, own[name]) if part]
    if own.get("pass_rates"):
        parts.append(
            f"with pass rates of {own['min_pass_rate']:g} to {own['max_pass_rate']:g} in {own['pass_rates']}"
        )
    return " ".join(dict.fromkeys(parts)) if run.kind == "train" else None


def some(names: Iterable[str], most: int = 6, separator: str = ", ") -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    return separator.join(listed[:most]) + f" and {len(listed) - most} more" * (len(listed) > most)
