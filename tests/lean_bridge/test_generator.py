import hashlib
import re
from collections import Counter

import pytest

from experiments.benchmarks import automation
from lean_bridge.errors import BadInput
from lean_bridge.generator import family_of, generate, level_of, stream
from lean_bridge.generator.draft import Draft
from lean_bridge.generator.families import FAMILIES
from lean_bridge.problem import Problem
from lean_bridge.response import fenced
from lean_bridge.verdict import Reason

KINDS = [(family, level) for family in FAMILIES for level in (1, 2, 3)]


def kind(problem):
    return family_of(problem), level_of(problem)


def tactics(problem):
    return problem.proof.removeprefix(problem.statement)


@pytest.fixture(scope="module")
def many():
    return generate(20_000, seed=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_reference_proofs_verify_at_every_level(pool, many, family):
    problems = [problem for problem in many[: len(KINDS)] if family_of(problem) == family]
    assert sorted(map(level_of, problems)) == [1, 2, 3]
    verdicts = pool.verify_all([(problem, fenced(problem.proof)) for problem in problems])
    assert [(p.proof, v.messages) for p, v in zip(problems, verdicts, strict=True) if not v.proved] == []


@pytest.mark.parametrize("family", FAMILIES)
def test_a_proof_does_not_carry_over_to_its_whole_level(pool, many, family):
    first, *others = [problem for problem in many if kind(problem) == (family, 2)][:10]
    verdicts = (pool.verify(other, fenced(other.statement + tactics(first))) for other in others)
    assert any(verdict.reason == Reason.ERROR for verdict in verdicts)


def test_automation_closes_at_most_a_third_of_the_easiest(pool, many):
    easiest = [problem for problem in many[: len(KINDS)] if level_of(problem) == 1]
    closed = [any(v.proved for v in automation.attempt(pool, problem).values()) for problem in easiest]
    assert 0 < sum(closed) <= len(easiest) / 3


def test_automation_is_given_the_definitions(pool):
    problem = Problem("twice", "def twice (n : Nat) := n + n\n", "theorem t (n : Nat) : n ≤ twice n := by")
    outcome = automation.attempt(pool, problem)
    assert {tactic for tactic, verdict in outcome.items() if verdict.proved} == {
        "simp [defs]",
        "grind [defs]",
    }


def test_the_sequence_is_the_same_in_every_process_and_version(many):
    """Published figures rest on this sequence: measure them again if you change it."""
    text = "\0".join(problem.id + problem.header + problem.proof for problem in many[:2000])
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "e647c614d9a79aae"


@pytest.mark.parametrize("count", [0, 1, 50, 1000])
def test_fewer_problems_are_a_prefix_of_more(many, count):
    assert generate(count, seed=0) == many[:count]


def test_seeds_give_different_problems():
    statements = [{problem.statement for problem in generate(200, seed)} for seed in (0, 1, -1)]
    assert len(set.union(*statements)) > 580


def test_statements_and_ids_are_distinct(many):
    assert len({problem.statement for problem in many}) == len(many)
    assert len({problem.id for problem in many}) == len(many)


@pytest.mark.parametrize("start", [0, 1234, 5900, 19_600])
def test_any_stretch_mixes_families_and_levels_evenly(many, start):
    counts = Counter(map(kind, many[start : start + 10 * len(KINDS)]))
    assert set(counts) == set(KINDS)
    assert set(counts.values()) <= {9, 10, 11}


def test_problems_are_short_and_well_formed(many):
    for index, problem in enumerate(many):
        assert problem.id == f"{family_of(problem)}-{level_of(problem)}-{index}"
        assert re.fullmatch(r"theorem t .* := by", problem.statement)
        assert re.fullmatch(r"(\n  .*\S)+", tactics(problem))
        assert problem.header == "" or problem.header.endswith("\n")
        assert len(problem.header + problem.statement) <= 175
        assert len(tactics(problem)) <= (180 if level_of(problem) == 3 else 130)


def test_a_level_that_runs_out_leaves_the_others_to_go_on(monkeypatch):
    def level(name, size):
        return lambda dice: Draft("", f"{name} {dice.number(1, size)}", ["omega"])

    monkeypatch.setattr(stream, "FAMILIES", {"few": [level("p", 2)], "more": [level("q", 5)]})
    assert Counter(map(family_of, generate(7, seed=0))) == {"few": 2, "more": 5}
    with pytest.raises(BadInput, match="seed 0 has 7"):
        generate(8, seed=0)


def test_a_negative_count_is_refused():
    with pytest.raises(BadInput, match="negative"):
        generate(-1, seed=0)
