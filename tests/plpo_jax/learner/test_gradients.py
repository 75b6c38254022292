"""Every fast path gives the plain computation's result."""

import math
import re
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import optax
import pytest

from plpo_jax import losses
from plpo_jax.learner import packing
from plpo_jax.learner.steps import Loss, Steps
from plpo_jax.models import lora
from plpo_jax.models.policy import make_policy
from plpo_jax.settings import Devices, Limits, Optimiser
from tests import toy
from tests.plpo_jax.learner import plain

LOSSES = {
    "plpo": Loss(losses.plpo),
    "gspo": Loss(partial(losses.gspo, eps_low=0.05, eps_high=0.05)),
    "grpo": Loss(losses.grpo),
    "grpo with KL": Loss(losses.grpo, kl_weight=0.3),
    "likelihood": Loss(losses.likelihood),
}


@pytest.fixture(scope="module")
def batch():
    return plain.samples()


def test_packed_logprobs_and_entropies_are_those_of_the_tempered_policy(batch):
    logp, entropy = plain.logprobs(toy.random_params(), batch)
    for i, measured in enumerate(plain.learner(tokens=64, block=8).measure(batch)):
        length = len(batch[i].response)
        np.testing.assert_allclose(measured, [logp[i, :length], entropy[i, :length]], atol=1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_micro_batches_sum_to_the_whole_minibatch(batch, name):
    expected, totals = plain.gradient(toy.random_params(), batch, LOSSES[name])
    assert name == "likelihood" or 0 < totals["rejected"] < totals["judged"]
    for split in ({"tokens": 1, "block": 8}, {"tokens": 512, "most": 9}):
        gradient, statistics = plain.learner(LOSSES[name], **split).gradient(batch)
        toy.assert_close(gradient, expected)
        for key in {"loss", "rejected", "judged"} & set(totals):
            assert statistics[key] == pytest.approx(float(totals[key]), abs=1e-5)


def test_a_row_that_is_not_full_is_cut_short_and_nothing_changes(batch):
    learner = plain.learner(tokens=256, block=8)
    learner.steps.shorter, trained = [32, 192, 224], [sample for sample in batch if sample.advantage]
    ((_, (rows, _)),) = packing.pack(trained, learner.steps.shape, learner.steps.shorter)
    assert rows.tokens.shape == (1, 192)
    toy.assert_close(
        learner.gradient(batch)[0], plain.gradient(toy.random_params(), batch, LOSSES["plpo"])[0]
    )


def test_remat_changes_nothing(batch):
    gradient, _ = plain.learner(tokens=64, block=8, devices={"remat": False}).gradient(batch)
    toy.assert_close(gradient, plain.gradient(toy.random_params(), batch, LOSSES["plpo"])[0])


@pytest.mark.parametrize("remat", [True, False])
def test_bfloat16_arithmetic_gives_a_close_fp32_gradient(batch, remat):
    gradient, _ = plain.learner(
        LOSSES["likelihood"], tokens=64, block=8, devices={"dtype": "bfloat16", "remat": remat}
    ).gradient(batch)
    expected, _ = plain.gradient(toy.random_params(), batch, LOSSES["likelihood"])
    assert {leaf.dtype for leaf in jax.tree.leaves(gradient)} == {np.dtype("float32")}
    assert 1e-4 < optax.tree.norm(optax.tree.sub(gradient, expected)) / optax.tree.norm(expected) < 0.05


def test_lora_has_the_gradient_of_its_merged_weights(batch):
    learner, rng = plain.learner(lora_rank=2, lora_scale=3.0), np.random.default_rng(0)
    adapters = jax.tree.map(lambda x: x + np.float32(0.01 * rng.normal(size=x.shape)), learner.state.trained)
    learner.state = learner.state._replace(trained=adapters)
    expected, _ = plain.gradient(
        adapters, batch, LOSSES["plpo"], lambda a: lora.merge(toy.random_params(), a, 3.0)
    )
    toy.assert_close(learner.gradient(batch)[0], expected)


def test_samples_are_skipped_only_when_they_cannot_matter(batch):
    batch = [replace(batch[0], advantage=1.0, weight=0.0), *batch[1:]]
    useful = sum(sample.advantage != 0 for sample in batch[1:])
    assert useful < len(batch) - 1
    assert plain.learner().gradient(batch)[1]["sequences"] == useful
    for loss in (Loss(losses.plpo, kl_weight=0.1), Loss(losses.plpo, needs_advantage=False)):
        assert sum(map(plain.learner(loss).affects_gradient, batch)) == len(batch) - 1


def tree_like(seed):
    """Few letters, so that samples repeat and start alike, and one's prompt may run into another's response."""
    rng = np.random.default_rng(seed)
    texts = [
        [tuple(rng.integers(3, 5, rng.integers(1, most)).tolist()) for most in (4, 5)] for _ in range(24)
    ]
    return [
        packing.Sample(*text, rng.normal(), 1.0, *np.float32(rng.normal(-2, 0.1, (2, len(text[1])))))
        for text in texts + texts[:4]
    ]


@pytest.mark.parametrize("seed", range(5))
def test_a_row_holds_each_prefix_once(seed):
    samples = tree_like(seed)
    ((order, (rows, unpacked)),) = packing.pack(
        samples, packing.Shape(rows=1, length=256, samples=28, time=8)
    )
    assert sorted(order) == list(range(28))
    prefixes = {(s.prompt + s.response)[:n] for s in samples for n in range(1, 8)}
    predicted = {s.prompt + s.response[:n] for s in samples for n in range(1, 5)}
    assert (np.count_nonzero(rows.tokens), rows.is_target.sum()) == (len(prefixes), len(predicted))
    assert unpacked.mask.sum() == sum(len(sample.response) for sample in samples)


@pytest.mark.parametrize("tokens", [1, 128])
def test_merged_samples_keep_their_own_advantages_and_old_logprobs(tokens):
    samples = tree_like(0)
    gradient, _ = plain.learner(LOSSES["grpo with KL"], tokens=tokens, block=8).gradient(samples)
    toy.assert_close(gradient, plain.gradient(toy.random_params(), samples, LOSSES["grpo with KL"])[0])


def test_a_long_row_needs_no_array_of_tokens_by_vocabulary_or_length_by_length():
    length = 16_384
    config, limits = (
        replace(toy.CONFIG, vocab=length),
        Limits(max_prompt_tokens=384, max_response_tokens=16_000),
    )
    policy = make_policy(config, limits, Devices(), temperature=1.0, vocabulary=length)
    steps = Steps(policy, Loss(losses.plpo), Optimiser(), tokens=1, samples=8)
    params = steps.state_shapes.trained
    program = steps.accumulate.lower(
        params, params, None, packing.empty(steps.shape), np.ones(2, "f")
    ).compile()
    shapes = re.findall(r"(?:f32|pred|s32)\[([\d,]+)\]", program.as_text())
    assert max(math.prod(map(int, shape.split(","))) for shape in shapes) <= length * length / 100
    assert program.memory_analysis().temp_size_in_bytes < 2 * length * length  # half of one such array
