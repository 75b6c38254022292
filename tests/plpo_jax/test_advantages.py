import json
from functools import cache, partial
from itertools import combinations
from math import comb
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from plpo_jax import advantages, checks
from plpo_jax.checks.compiling import quick_jit

VECTORS = json.loads(Path(__file__).with_name("objective_vectors.json").read_text())["advantages"]
BASELINES = ["none", "loo", "loo_minus_one"]
ESTIMATORS = {
    "leave_one_out": advantages.leave_one_out,
    "group_normalised": advantages.group_normalised,
    **{name: partial(advantages.pass_at_k, k=3, baseline=name) for name in BASELINES},
}
CENTRED = ["leave_one_out", "group_normalised", "loo_minus_one"]

examples = settings(derandomize=True, deadline=None, database=None, max_examples=40)
reward = st.sampled_from([0.0, 0.1, 0.9, 1.0]) | st.integers(-2000, 2000).map(lambda milli: milli / 1000)
group = st.lists(reward, min_size=6, max_size=6).map(np.array)


@cache
def compiled(name):
    return quick_jit(ESTIMATORS[name])


def by_definition(name, rewards, k=3):
    n = len(rewards)
    if name == "group_normalised":
        return (rewards - rewards.mean()) / rewards.std() if np.ptp(rewards) else np.zeros(n)
    weights = []
    for i, own in enumerate(rewards):
        others = np.delete(rewards, i)
        rho = {size: np.mean([max(subset) for subset in combinations(others, size)]) for size in (k - 1, k)}
        s = sum(max(own, *subset) for subset in combinations(others, k - 1)) / comb(n, k)
        formulas = {
            "leave_one_out": own - others.mean(),
            "none": s,
            "loo": s - k / (n - 1) * rho[k],
            "loo_minus_one": s - k / n * rho[k - 1],
        }
        weights.append(formulas[name])
    return np.array(weights)


@pytest.mark.parametrize("case", VECTORS, ids=lambda case: case["function"])
def test_exact_vectors(case):
    estimator = quick_jit(partial(getattr(advantages, case["function"]), **case["options"]))
    assert_allclose(estimator(np.array(case["rewards"])), case["expected"], atol=2e-7)


@pytest.mark.parametrize("name", ESTIMATORS)
@examples
@given(rewards=group, order=st.permutations(range(6)))
def test_each_estimator_is_its_definition_in_any_order(name, rewards, order):
    expected = by_definition(name, rewards.astype(np.float32).astype(float))
    assert_allclose(compiled(name)(rewards[order]), expected[order], atol=2e-6)


@pytest.mark.parametrize("name", ESTIMATORS)
@examples
@given(rewards=group)
def test_equal_rewards_get_identical_weights(name, rewards):
    weights = np.asarray(compiled(name)(rewards))
    assert all(len(set(weights[rewards == value])) == 1 for value in rewards)


@pytest.mark.parametrize("name", CENTRED)
@pytest.mark.parametrize("n", [7, 1000])
def test_constant_groups_give_exactly_zero(name, n):
    rewards = np.repeat([[0.0], [0.1], [0.9], [1 / 3], [-0.7], [1e30]], n, axis=1)
    assert_array_equal(jax.jit(ESTIMATORS[name])(rewards), 0.0)  # Optimised, as in training.


def test_constant_groups_keep_a_weight_under_the_other_pass_at_k_baselines():
    n, k, c = 6, 3, 0.1
    assert_allclose(compiled("none")(np.full(n, c)), k * c / n, rtol=1e-6)
    assert_allclose(compiled("loo")(np.full(n, c)), -k * c / (n * (n - 1)), rtol=1e-6)
    assert_array_equal(compiled("loo")(np.zeros(n)), 0.0)


@pytest.mark.parametrize(("low", "high"), [(0.1, 0.1000001), (1000.0, 1000.001), (0.0, 1e-30), (0.0, 1e30)])
def test_normalising_has_no_variance_floor_and_no_cancellation(low, high):
    assert_allclose(compiled("group_normalised")(np.array([low, high] * 3)), [-1, 1] * 3, rtol=1e-6)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_leading_axes_vmap_and_grad(name):
    rewards = np.random.default_rng(0).random((2, 3, 6))
    rewards[0, 0] = 0.1
    expected = np.apply_along_axis(compiled(name), -1, rewards)
    assert_allclose(compiled(name)(rewards), expected, atol=1e-6)
    assert_allclose(quick_jit(jax.vmap(ESTIMATORS[name]))(rewards), expected, atol=1e-6)
    assert np.isfinite(quick_jit(jax.grad(lambda r: ESTIMATORS[name](r)[..., 0].sum()))(rewards)).all()


@pytest.mark.parametrize("name", ["leave_one_out", "loo"])
@pytest.mark.parametrize("dtype", [bool, np.int32, jnp.bfloat16])
def test_rewards_of_any_type_are_computed_in_float32(name, dtype):
    rewards = np.array([1.0, 0, 0, 1, 0, 0])
    assert_allclose(compiled(name)(rewards.astype(dtype)), by_definition(name, rewards), atol=2e-7)


@pytest.mark.parametrize("k", [4, 512])
def test_pass_at_k_is_accurate_for_groups_of_1024(k):
    n = 1024
    rewards = np.random.default_rng(0).random(n).astype(np.float32)
    weights = quick_jit(partial(advantages.pass_at_k, k=k, baseline="loo"))(rewards)

    def mean_best(values, size):
        ranked = enumerate(np.sort(values).astype(float))
        return sum(value * (comb(rank, size - 1) / comb(len(values), size)) for rank, value in ranked)

    for i in np.argsort(rewards)[[0, 500, -2, -1]]:
        others = np.delete(rewards, i)
        expected = k / n * mean_best(np.maximum(others, rewards[i]), k - 1) - k / (n - 1) * mean_best(
            others, k
        )
        assert_allclose(weights[i], expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("baseline", "k"),
    [
        ("none", 1),
        ("none", 2),
        ("none", 4),
        ("loo", 1),
        ("loo", 3),
        ("loo_minus_one", 2),
        ("loo_minus_one", 4),
    ],
)
def test_pass_at_k_sums_to_the_gradient_of_the_best_of_k(baseline, k):
    checks.best_of_k_gradient(partial(advantages.pass_at_k, k=k, baseline=baseline), k=k, n=4)


def test_leave_one_out_is_unbiased_and_group_normalisation_is_not():
    checks.best_of_k_gradient(lambda rewards: advantages.leave_one_out(rewards) / 3, k=1, n=3)
    with pytest.raises(checks.CheckFailed):
        checks.best_of_k_gradient(lambda rewards: advantages.group_normalised(rewards) / 3, k=1, n=3)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_group_of_one_is_refused(name):
    with pytest.raises(ValueError, match=r"groups of at least \d samples, not 1"):
        ESTIMATORS[name](np.ones((5, 1)))


@pytest.mark.parametrize(
    ("k", "baseline", "message"),
    [
        (5, "none", "at least 5 samples, not 4"),
        (4, "loo", "at least 5 samples, not 4"),
        (0, "loo", "k of at least 1"),
        (1, "loo_minus_one", "k of at least 2"),
        (2, "mean", "one of none, loo, loo_minus_one"),
    ],
)
def test_pass_at_k_names_a_bad_setting(k, baseline, message):
    with pytest.raises(ValueError, match=message):
        advantages.pass_at_k(np.ones(4), k=k, baseline=baseline)
