"""The paged sampler does less work than the lockstep one, and must draw the very same tokens."""

import itertools
import json
from collections import Counter
from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from scipy import stats

from plpo_base import BadInput
from plpo_jax.rollout.jax_sampler import JaxSampler
from plpo_jax.rollout.paged import arrays, drafts, sizes
from plpo_jax.rollout.paged.branches import Forest, Group
from plpo_jax.rollout.paged.drafts import Drafter, Earlier, Record
from plpo_jax.rollout.paged.pages import Span, Text
from plpo_jax.rollout.paged.sizes import Tile
from plpo_jax.settings import Limits
from tests import toy
from tests.plpo_jax.rollout.test_jax_sampler import next_token, sample

PARAMS = toy.random_params(scale=0.5)
POLICY = toy.policy(temperature=1.0, limits=Limits(max_prompt_tokens=64, max_response_tokens=40))
GROUP = 6
RNG = np.random.default_rng(0)
START = tuple(RNG.integers(2, toy.VOCABULARY, 14).tolist())
PROMPTS = [START[: 7 * (i % 3)] + tuple(RNG.integers(2, toy.VOCABULARY, 1 + i).tolist()) for i in range(9)]
PROMPTS += PROMPTS[-1:]
BUDGETS = (RNG.geometric(0.05, (len(PROMPTS), GROUP)) - 1).tolist()

SMALL = {"page": 4, "tokens": (16,), "wide": (Tile(2, 8, 2), Tile(6, 8, 2)), "pools": (400,)}
SLOW, QUICK = {"fixed": 1.0, "each": 1e-3}, {"fixed": 1e-4, "each": 1e-4}
"""Passes that are worth filling with drafts, and passes that are quicker than their planning."""
IN_PLACE = {"in_place": True, "depth": 4, "layers": 2, "wide": (Tile(4, 8, 0), Tile(16, 8, 2))}


@cache
def base(**options):
    return JaxSampler(POLICY, (toy.END,), group_size=GROUP, batch=3 * GROUP, most=99, **options)


def paged(group_size=GROUP, **shapes):
    sampler = JaxSampler(POLICY, (toy.END,), group_size=group_size, batch=3 * GROUP, most=99, beside=base())
    sampler.shapes = replace(sampler.shapes, **SMALL | shapes)
    return sampler


def drawn(sampler, prompts=PROMPTS, budgets=BUDGETS):
    return sorted(sampler.sample(PARAMS, prompts, range(len(prompts)), budgets))


@cache
def expected():
    groups = drawn(base(lockstep=True))
    responses = [response for group in groups for response in group.responses]
    assert {0, 40} < set(map(len, responses)) and sum(toy.END in response for response in responses) > 5
    return groups


@pytest.mark.parametrize(
    "shapes",
    [SLOW, QUICK, SLOW | {"pools": (30, 230)}, SLOW | IN_PLACE | {"pools": (40, 230)}, QUICK | IN_PLACE],
    ids=["drafts", "bursts", "growing", "in place with drafts", "in place in bursts"],
)
def test_it_draws_the_tokens_of_the_lockstep_sampler(shapes):
    sampler = paged(**shapes)
    assert drawn(sampler) == expected()
    counts = sampler.counts
    assert counts["guess"] > 50 if shapes["fixed"] == 1 else counts["passes"] > counts["plans"]


def test_a_response_does_not_depend_on_what_shares_its_batch():
    (alone,) = paged(**SLOW).sample(PARAMS, PROMPTS[4:5], [4], [[0, 0, 0, *BUDGETS[4][3:]]])
    assert alone.responses == [(), (), (), *expected()[4].responses[3:]]


def test_what_samples_and_prompts_share_is_computed_once():
    sampler, prompts = paged(**QUICK), [(*START, 2, 3), (*START, 4)]
    groups = drawn(sampler, prompts, [[6] * GROUP] * 2)
    starts = {(g.prompt, r[:n]) for g in groups for r in g.responses for n in range(1, len(r))}
    assert sampler.counts["prompt"] == len(START) + 3
    assert sampler.counts["row"] == len(starts) < sum(len(r) - 1 for g in groups for r in g.responses)


def test_a_waiting_group_takes_the_rows_of_responses_that_have_ended():
    budgets = [[40] + [1] * (GROUP - 1)] * 9
    sampler = paged(**SLOW | {"depth": 1})
    drawn(sampler, [(2 + i,) for i in range(9)], budgets)
    assert sampler.counts["passes"] < 50  # three batches in turn would take 120


def test_earlier_rollouts_that_repeat_are_checked_in_fewer_passes():
    sampler, budgets = paged(**SLOW), [[40] + [0] * (GROUP - 1)]
    (first,), passes = drawn(sampler, PROMPTS[:1], budgets), sampler.counts["passes"]
    sampler.earlier.add(PROMPTS[0], first.responses)
    assert drawn(sampler, PROMPTS[:1], budgets) == [first]
    assert sampler.counts["passes"] < passes < len(first.responses[0])


def test_with_drafts_every_response_has_its_exact_probability():
    limits = Limits(max_prompt_tokens=12, max_response_tokens=4)
    prompt, size, groups = (2, 3, 2, 3, 2), 4, 750
    sampler = JaxSampler(toy.policy(1.0, limits), (toy.END,), group_size=size, batch=64, most=groups, top_k=3)
    sampler.shapes, chances, going = replace(sampler.shapes, **SLOW), {}, {(): 1.0}
    while going:
        start, chance = going.popitem()
        next_ones = next_token(prompt + start, params=PARAMS)
        for token in (kept := np.argsort(-next_ones)[:3].tolist()):
            ended = token == toy.END or len(start) == 3
            (chances if ended else going)[*start, token] = chance * next_ones[token] / next_ones[kept].sum()
    sampler.earlier.add(prompt, sorted(chances, key=chances.get)[-5:])
    counts = Counter(itertools.chain(*sample(sampler, [prompt] * groups, range(groups), PARAMS)))
    assert sampler.counts["guess"] > groups and set(counts) <= set(chances)
    seen, means = np.array([[counts[key], chance * size * groups] for key, chance in chances.items()]).T
    rare = means < 5
    cells = [[*values[~rare], values[rare].sum()] for values in (seen, means)]
    assert len(cells[0]) > 10 and stats.chisquare(*cells).pvalue > 1e-3


@pytest.mark.parametrize("pages", [400, 25])
def test_an_episodes_next_turn_reads_only_what_is_new(pages):
    group, single = (paged(size, **SLOW | {"pools": (pages,)}) for size in (GROUP, 1))
    with group.conversing():
        first = drawn(group, PROMPTS[7:9], [[12] * GROUP] * 2)
        turns = [PROMPTS[7 + g.prompt] + response + (5, 6, 7) for g in first for response in g.responses]
        second, read = drawn(single, turns, [[5]] * len(turns)), single.counts["prompt"]
    assert drawn(single, turns, [[5]] * len(turns)) == second
    assert read < 8 * len(turns) < single.counts["prompt"] if pages == 400 else read > 0


def test_nothing_is_kept_for_other_weights():
    sampler, other = paged(**SLOW), jax.tree.map(lambda x: x * 0.9, PARAMS)
    with sampler.conversing():
        sample(sampler, PROMPTS[8:9], [0], PARAMS)
        kept = sample(sampler, PROMPTS[8:9], [0], other)
    assert kept == sample(sampler, PROMPTS[8:9], [0], other)


def test_a_call_that_is_abandoned_leaves_nothing_in_the_next():
    sampler = paged(**SLOW)
    with sampler.conversing():
        next(sampler.sample(PARAMS, PROMPTS[::-1], range(len(PROMPTS))))
        assert drawn(sampler, PROMPTS[:2], BUDGETS[:2]) == expected()[:2]


def test_compilations_are_bounded_by_the_sizes():
    sampler = JaxSampler(POLICY, (toy.END,), group_size=GROUP, batch=2 * GROUP, most=9)
    for length in (1, 7, 33, 64):
        sample(sampler, [(3,) * length] * (1 + length % 3), range(3), PARAMS)
    assert (
        sampler.programs.layers._cache_size()
        <= 2 * len(sampler.shapes.tokens) * len(sampler.shapes.pools)
        <= 4
    )


def test_the_pool_that_an_accelerator_reads_shrinks_as_responses_end(monkeypatch):
    sampler, pools, plan = paged(**SLOW | IN_PLACE | {"pools": (40, 230)}), [], arrays.plan
    monkeypatch.setattr(arrays, "plan", lambda *given: pools.append(given[-1]) or plan(*given))
    drawn(sampler)
    assert (pools[0], max(pools), pools[-1]) == (40, 230, 40)


def test_a_start_that_is_held_is_not_used_if_the_pool_would_overflow():
    forest = Forest(replace(paged(**SLOW).shapes, pools=(5,)), (), keep=True)
    forest.pages.extend(held := forest.pages.new(0), 16)
    forest.pages.remember(Text((2,) * 16, (Span(held, 16),)), spare=True)
    forest.pages.release(held)
    assert forest.admit(group := Group(0, (2,) * 4 + (3,) * 8, 0, [8], Drafter((), ())))
    assert sum(group.reserved) == forest.pages.used + 2 == 5


def test_an_empty_prompt_is_refused():
    with pytest.raises(BadInput, match="at least one token"):
        drawn(base(), [()], None)


def test_a_draft_follows_the_longest_match():
    drafter = Drafter((1, 2, 3, 4, 9, 7, 4, 5), [])
    assert [guess.token for guess in drafter.draft((3, 4), Record())][:3] == [9, 7, 4]
    assert next(drafter.draft((8, 4), Record())).token == 5
    assert not list(drafter.draft((8,), Record()))


def test_earlier_rollouts_are_bounded_and_survive_json(monkeypatch):
    monkeypatch.setattr(drafts, "REMEMBERED", 6)
    earlier = Earlier()
    for prompt in (1, 2, 1, 3):
        earlier.add((prompt,), [(4, prompt), (4, prompt), (5,)])
    restored = Earlier(json.loads(json.dumps(earlier.state())))
    assert [restored.of((prompt,)) for prompt in (1, 2, 3)] == [[(4, 1), (5,)], [], [(4, 3), (5,)]]


def test_the_largest_pool_holds_every_response_at_its_longest():
    for accelerator in (False, True):
        chosen = sizes.choose(POLICY, 3, GROUP, accelerator=accelerator)
        assert 3 * (64 + GROUP * 40) <= chosen.pools[-1] * chosen.page < 2 * 3 * (64 + GROUP * 40)
