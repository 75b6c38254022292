import typing

import jax
import numpy as np
import pytest

from plpo_jax import advantages, losses
from plpo_jax.checks.compiling import quick_jit
from plpo_jax.errors import UsageError
from plpo_jax.presets import PRESETS
from plpo_jax.rollout.groups import Group
from plpo_jax.settings import Objective
from plpo_jax.task import Prompt, Replacement, Response, Score
from plpo_jax.training import objective
from tests import toy

FIX = Replacement("ab", 1.0)


def samples(scores, *, baseline="original", advantage="leave-one-out", limit=8, end=(toy.OTHER_END,)):
    group = Group(Prompt("p", "a", weight=0.5), (2,), [(9, *end)] * 4, [Response("g")] * 4, scores)
    function = objective.make_advantage(Objective(advantage=advantage, k=2), 4)
    return objective.samples(group, objective.replacements(group, toy.tokenizer(), limit), function, baseline)


def test_a_repaired_sample_is_judged_against_the_original_rewards():
    made = samples([Score(0, FIX), Score(0, FIX), Score(0), Score(0)])
    assert [sample.advantage for sample in made] == [1, 1, 0, 0]
    assert [sample.response for sample in made] == [(3, 4, toy.OTHER_END)] * 2 + [(9, toy.OTHER_END)] * 2
    assert {sample.weight for sample in made} == {0.5}


def test_direct_replacement_takes_its_baseline_from_the_repaired_rewards():
    made = samples([Score(0, FIX), Score(1), Score(0), Score(0)], baseline="repaired")
    assert [sample.advantage for sample in made] == pytest.approx([2 / 3, 2 / 3, -2 / 3, -2 / 3])


def test_under_pass_at_k_only_a_samples_own_reward_is_replaced():
    made = samples([Score(0, FIX), Score(0.1, FIX), Score(0.1), Score(0)], advantage="pass-at-k")
    seen = np.array([[1, 0.1, 0.1, 0], [0, 1, 0.1, 0], [0, 0.1, 0.1, 0], [0, 0.1, 0.1, 0]])
    assert [sample.advantage for sample in made] == pytest.approx(
        np.diagonal(advantages.pass_at_k(seen, k=2))
    )


def test_a_replacement_past_the_limit_is_not_used():
    made = samples([Score(0, FIX), Score(0), Score(0), Score(0)], limit=2)
    assert [(sample.response, sample.advantage) for sample in made] == [((9, toy.OTHER_END), 0)] * 4


def test_the_replacement_of_a_truncated_response_gets_no_end_token():
    assert samples([Score(0, FIX), Score(0), Score(0), Score(0)], end=())[0].response == (3, 4)


def test_each_advantage_flag_names_its_function():
    rewards = np.float32([1, 0, 0.1, 0, 0.9])
    expected = [advantages.leave_one_out(rewards), advantages.group_normalised(rewards)]
    expected += [
        advantages.pass_at_k(rewards, k=3, baseline=name) for name in ("loo", "none", "loo_minus_one")
    ]
    expected.append(rewards)
    for flag, values in zip(typing.get_args(Objective.__annotations__["advantage"]), expected, strict=True):
        np.testing.assert_allclose(
            objective.make_advantage(Objective(advantage=flag, k=3), 5)(rewards), values, atol=1e-6
        )


@pytest.mark.parametrize(
    ("preset", "function", "options"),
    [
        ("plpo", losses.plpo, {"eps_low": 0.2, "eps_high": 0.28, "rejection": "sum"}),
        ("proofaug-plus", losses.plpo, {"eps_low": 0.2, "eps_high": 0.28, "rejection": "sum"}),
        ("gspo", losses.gspo, {"eps_low": 3e-4, "eps_high": 4e-4, "rejection": "average"}),
        ("gspo-wide", losses.gspo, {"eps_low": 0.2, "eps_high": 0.27, "rejection": "average"}),
        ("gspo-sum", losses.gspo, {"eps_low": 0.2, "eps_high": 0.27, "rejection": "sum"}),
        ("grpo-hybrid", losses.grpo, {"eps_low": 0.2, "eps_high": 0.28}),
        ("t-rl", losses.plpo, {"eps_low": 0.2, "eps_high": 0.2, "rejection": "sum"}),
        ("grpo", losses.grpo, {"eps_low": 0.2, "eps_high": 0.2}),
        ("expert-iteration", losses.likelihood, {}),
        ("self-imitation", losses.likelihood, {}),
        ("direct-replacement", losses.grpo, {"eps_low": 0.2, "eps_high": 0.28}),
    ],
)
def test_each_preset_has_the_papers_loss(preset, function, options):
    rng = np.random.default_rng(0)
    shift = rng.normal(size=(4000, 1)) * rng.choice([1e-3, 0.1, 0.3], (4000, 1))
    inputs = shift * np.ones(3), np.zeros((4000, 3)), rng.normal(size=4000), np.ones((4000, 3))
    loss = objective.make_loss(
        Objective(**{k: v for k, v in PRESETS[preset].items() if hasattr(Objective, k)})
    )
    jax.tree.map(np.testing.assert_array_equal, loss.function(*inputs), function(*inputs, **options))


def published_gradient(preset, logp, old, ref, advantage, mask, beta):
    """With respect to each log-prob: the papers' objectives, differentiated by hand."""
    delta, x, length, a = (
        (logp - old) * mask,
        (ref - logp) * mask,
        mask.sum(-1, keepdims=True),
        advantage[:, None],
    )
    total = delta.sum(-1, keepdims=True)

    def clipped(ratio, low, high, tested=None):
        tested = ratio if tested is None else tested
        return -ratio * a * ~((a > 0) & (tested > 1 + high) | (a < 0) & (tested < 1 - low))

    if preset in (
        "plpo",
        "proofaug-plus",
        "correction",
        "t-rl",
    ):  # β KL(π ‖ ref), whose later tokens depend on earlier ones
        prefix = np.exp(delta.cumsum(-1))
        later = np.cumsum((prefix * (np.expm1(x) - x))[:, ::-1], -1)[:, ::-1]
        policy = clipped(np.exp(total), 0.2, 0.2 if preset == "t-rl" else 0.28)
        return mask * (policy + beta * (later - prefix * np.expm1(x))) / len(mask)
    divergence = -beta * np.expm1(
        x
    )  # of GRPO's ref/π − log(ref/π) − 1, inside the same mean as its policy term
    if preset.startswith("gspo"):
        limits = (3e-4, 4e-4) if preset == "gspo" else (0.2, 0.27)
        policy = clipped(np.exp(total / length), *limits, np.exp(total) if preset == "gspo-sum" else None)
        return mask * (policy + divergence) / length / len(mask)
    imitates = preset in ("expert-iteration", "self-imitation")
    policy = -a if imitates else clipped(np.exp(delta), 0.2, 0.2 if preset == "grpo" else 0.28)
    return mask * (policy + divergence) / mask.sum()


@pytest.mark.parametrize("length", [10, 4000])
@pytest.mark.parametrize("preset", PRESETS)
def test_each_presets_whole_gradient_is_the_published_one(preset, length):
    rng, lengths = np.random.default_rng(0), np.array([length, length, length // 2, length // 5] * 3)
    mask, advantage = np.arange(length) < lengths[:, None], rng.normal(size=12)
    old = -rng.uniform(1, 3, mask.shape)
    drift = rng.normal(size=mask.shape) * 0.2 / length**0.5
    drift[:6, :2] += [0.4, -0.4]  # so that tokens are rejected at either length
    logp, old, ref = np.float32([old + drift, old, old + 0.1 * rng.normal(size=mask.shape)])
    chosen = {name: value for name, value in PRESETS[preset].items() if hasattr(Objective, name)}
    loss = objective.make_loss(Objective(**chosen))
    denominators = [losses.denominator(term, lengths) for term in (loss.function, loss.kl)]

    def terms(logp):
        policy, _ = loss.function(logp, old, advantage, mask, denominator=denominators[0])
        return policy, loss.kl(logp, old, ref, mask, denominator=denominators[1])[0]

    policy, divergence = map(np.float64, quick_jit(jax.jacrev(terms))(logp))
    for beta in loss.kl_weight, 1.0:  # the preset's own is too small for an error in its term to show
        expected = published_gradient(preset, *np.float64([logp, old, ref]), advantage, mask, beta)
        toy.assert_close(policy + beta * divergence, expected, 1e-4)


@pytest.mark.parametrize("eps", [-0.1, float("nan")])
def test_a_meaningless_clip_range_is_refused_in_the_settings(eps):
    with pytest.raises(UsageError, match="--eps-high must be 0 or more"):
        Objective(eps_high=eps)


def test_a_lower_limit_that_rejects_nothing_gets_a_warning(caplog):
    objective.make_loss(Objective(eps_low=20))
    assert "--eps-low rejects nothing" in caplog.text


def own_loss(logp, old_logp, advantage, mask, eps_low=0.5, weight=None, denominator=None):
    return eps_low * (logp * mask).sum(), {}


def test_a_users_loss_gets_the_options_that_it_takes_and_every_sample():
    loss = objective.make_loss(
        Objective(loss="tests.plpo_jax.training.test_objective:own_loss", eps_low=3, eps_high=1)
    )
    assert loss.function(np.ones(2), None, None, np.ones(2))[0] == 6
    assert not loss.needs_advantage


@pytest.mark.parametrize(
    "name", ["ppo", "no_such_module:loss", "math:no_such", "math:pi", "os.path:basename"]
)
def test_a_loss_that_cannot_work_is_refused(name):
    with pytest.raises(UsageError, match=f"--loss {name}"):
        objective.make_loss(Objective(loss=name))
