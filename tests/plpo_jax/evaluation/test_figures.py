import numpy as np
import pytest
from scipy.stats import binom

from plpo_jax.evaluation.figures import estimate, pass_at_k
from plpo_jax.evaluation.summary import summarise
from plpo_jax.settings import Attempts


@pytest.mark.parametrize("k", [1, 2, 5, 7])
def test_pass_at_k_is_unbiased(k):
    mean = sum(binom.pmf(solved, 7, 0.3) * pass_at_k(7, solved, k) for solved in range(8))
    assert mean == pytest.approx(1 - 0.7**k)


def interval(values, indices):
    rows = [{"index": index} for index in indices]
    return estimate({"x": [(value, 1) for value in values]}, rows, rates=["x"])["intervals"]["x"]


def test_an_interval_is_about_two_standard_errors_each_way_and_repeats_do_not_narrow_it():
    values = np.random.default_rng(0).random(400) < 0.3
    error = np.sqrt(values.mean() * (1 - values.mean()) / 400)
    once = interval(values, range(400))
    assert once == pytest.approx(values.mean() + np.array([-1.96, 1.96]) * error, abs=0.006)
    assert interval(np.tile(values, 3), [*range(400)] * 3) == pytest.approx(once)


def test_a_rate_of_none_or_all_has_the_binomial_bound():
    (_, high), (low, _) = interval([0] * 20, range(20)), interval([1] * 20, range(20))
    assert [binom.pmf(0, 20, high), binom.pmf(20, 20, low)] == pytest.approx([0.025, 0.025])


def attempts(text):
    """A letter for each: solved, wrong, truncated, or repaired."""
    return [
        {"solved": c == "s", "reward": float(c == "s"), "tokens": 3, "truncated": c == "t"}
        | ({"replacement": {}} if c == "r" else {})
        for c in text
    ]


def test_the_summary_of_a_worked_example():
    cases = [("sssss" + "sssww", []), ("sssss" + "ssssw", []), ("wwwwt" + "wwwws", ["wwwww"])]
    cases += [("wwwww" + "wwwww", ["wwsww"]), ("wwwww" + "wwwwr", ["swwww"])]
    rows = [
        {"seed": 0, "index": i, "samples": attempts(samples), "revisions": list(map(attempts, revisions))}
        | {"entropy": i, "entropy_tokens": 1 + (i == 4) * 5}
        for i, (samples, revisions) in enumerate(cases)
    ]
    summary = summarise(rows, Attempts(samples=5, rounds=2), repair=True)
    expected = {"ara": 0.36, "pass_at_1": 0.36, "rra": 0.2, "pass_at_10": 0.6, "best_of_n": 0.6, "entropy": 3}
    expected |= {
        "refinement": 0.8,
        "refinement_round_1": 0.4,
        "refinement_gain": 0.2,
        "revision_pass_rate": 2 / 15,
    }
    expected |= {"repaired_pass_at_1": 0.38, "repaired_best_of_n": 0.8, "repaired_refinement": 0.8}
    assert {name: summary[name] for name in expected} == pytest.approx(expected)
    assert summary["failures"] == {"wrong": 31, "truncated": 1}
