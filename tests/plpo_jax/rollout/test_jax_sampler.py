from collections import Counter
from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import stats

from plpo_base import BadInput
from plpo_jax.models.decoder import Decoder
from plpo_jax.rollout import decoding
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.rollout.sampler import Truncation
from plpo_jax.settings import Limits
from tests import toy

STOPS = (toy.END, toy.OTHER_END)
PROMPTS = [(2, 3), (2, 5, 6, 7, 8, 9, 3), (2,), (2, 9, 9, 4), (2, 4, 4, 4, 4, 4, 4, 4, 4, 4, 5, 6)]
PARAMS = toy.random_params()


def next_token(tokens, temperature=1.0, params=PARAMS):
    logits = jax.jit(Decoder(toy.CONFIG).apply)(
        {"params": params}, np.pad(tokens, (0, 20 - len(tokens)))[None]
    )
    return np.float64(jax.nn.softmax(logits[0, len(tokens) - 1, : toy.VOCABULARY] / temperature))


def sample(sampler, prompts, seeds, params=PARAMS):
    groups = {group.prompt: group.responses for group in sampler.sample(params, prompts, seeds)}
    return [groups[i] for i in range(len(prompts))]


def test_cached_decoding_follows_the_plain_model():
    params = toy.random_params(scale=0.5)
    sampler = JaxSampler(toy.policy(temperature=1e-5), (toy.END,), group_size=2, batch=4, most=5)
    groups = sample(sampler, PROMPTS, range(5), params)
    assert max(len(set(group[0])) for group in groups) > 2
    for prompt, group in zip(PROMPTS, groups, strict=True):
        greedy = ()
        while len(greedy) < 8 and toy.END not in greedy:
            greedy += (int(next_token(prompt + greedy, params=params).argmax()),)
        assert group == [greedy, greedy]


def test_responses_follow_the_whole_tempered_distribution_over_the_tokenizers_ids():
    policy = toy.policy(temperature=1.5, limits=Limits(max_prompt_tokens=4, max_response_tokens=2))
    (group,) = sample(JaxSampler(policy, STOPS, group_size=20_000, batch=1, most=1), PROMPTS[:1], [0])
    first = next_token(PROMPTS[0], 1.5)
    chances = {(a,): first[a] for a in STOPS}
    for a in range(2, toy.VOCABULARY):
        chances |= {(a, b): first[a] * p for b, p in enumerate(next_token((*PROMPTS[0], a), 1.5))}
    counts, expected = Counter(group), np.array(list(chances.values()))
    assert set(counts) == set(chances)
    assert (
        stats.chisquare([counts[key] for key in chances], expected / expected.sum() * len(group)).pvalue
        > 1e-3
    )


@pytest.fixture(scope="module")
def sampler():
    limits = Limits(max_prompt_tokens=256, max_response_tokens=8)
    return JaxSampler(toy.policy(limits=limits), STOPS, group_size=4, batch=8, most=5, lockstep=True)


def test_in_lockstep_a_group_depends_on_its_own_prompt_and_seed_alone(sampler):
    together = sample(sampler, PROMPTS, range(5))
    assert sample(sampler, [PROMPTS[3], (2,) * 200], [3, 0])[0] == together[3]
    twice = sample(sampler, [PROMPTS[0]] * 2, [0, 1])
    assert twice[0] != twice[1]
    assert all(len(set(group)) > 1 for group in together)


def test_in_lockstep_there_is_one_compilation_for_each_bucket_and_size(sampler):
    for length in (1, 7, 128, 129, 200, 256):
        sample(sampler, [(3,) * length] * (1 + length % 3), range(3))
    assert sampler.prefill._cache_size() == len(sampler.buckets) == 2
    assert 2 < sampler.decode._cache_size() <= 2 * len(sampler.sizes)


def test_retiring_rows_and_reading_the_cache_in_blocks_change_no_token():
    prompts, budgets = PROMPTS * 2, np.random.default_rng(0).geometric(0.1, (10, 8)).tolist()
    results = []
    for block, retiring in ((6, True), (40, False)):
        policy = toy.policy(limits=Limits(max_prompt_tokens=12, max_response_tokens=40))
        policy = replace(policy, cache_block=block)
        sampler = JaxSampler(policy, (-1,), group_size=8, batch=80, most=10, lockstep=True)
        sampler.sizes = sampler.sizes if retiring else sampler.sizes[:1]
        results.append(sorted(sampler.sample(PARAMS, prompts, range(10), budgets)))
        assert sampler.decode._cache_size() == (4 if retiring else 1)
    assert results[0] == results[1]
    assert [list(map(len, group.responses)) for group in results[0]] == np.minimum(budgets, 40).tolist()


def truncated(chances, top_p, top_k):
    """By sorting, as transformers and vLLM do it."""
    order = np.argsort(-chances)[: top_k or None]
    share = chances[order] / chances[order].sum()
    kept = order[np.cumsum(share) - share < top_p]
    return dict(zip(kept.tolist(), chances[kept] / chances[kept].sum(), strict=True))


def test_responses_follow_the_distribution_cut_to_the_top_k_and_then_the_top_p():
    policy = toy.policy(temperature=1.5, limits=Limits(max_prompt_tokens=4, max_response_tokens=2))
    sampler = JaxSampler(policy, (-1,), group_size=5000, batch=1, most=1, top_p=0.7, top_k=6)
    (group,) = sample(sampler, PROMPTS[:1], [0])
    chances = {
        (a, b): first * second
        for a, first in truncated(next_token(PROMPTS[0], 1.5), 0.7, 6).items()
        for b, second in truncated(next_token((*PROMPTS[0], a), 1.5), 0.7, 6).items()
    }
    counts, expected = Counter(group), np.array(list(chances.values()))
    assert set(counts) == set(chances)
    assert 4 < len(chances) < 36
    assert stats.chisquare([counts[key] for key in chances], expected * len(group)).pvalue > 1e-3


@pytest.mark.parametrize(("top_p", "top_k"), [(0.95, 0), (1.0, 1), (0.5, 40), (1e-60, 0), (0.9, 5000)])
def test_truncation_keeps_the_tokens_that_a_sort_keeps(top_p, top_k):
    logits = np.float32(np.random.default_rng(0).normal(0, 3, (20, 300)) + np.linspace(-20, 20, 20)[:, None])
    cut = jax.jit(jax.vmap(lambda row: decoding.truncate(row, Truncation(top_p, top_k))))(logits)
    for before, after in zip(logits, np.asarray(cut), strict=True):
        assert set(np.flatnonzero(after == before)) == set(
            truncated(np.exp(np.float64(before)), top_p, top_k)
        )


@pytest.mark.parametrize("options", [{"top_p": 0}, {"top_p": 1.1}, {"top_p": np.nan}, {"top_k": -1}])
def test_a_meaningless_truncation_is_refused(options):
    with pytest.raises(BadInput, match="--top-"):
        JaxSampler(toy.policy(), STOPS, group_size=1, batch=1, most=1, **options)
