"""Runs that follow one another, with real Lean."""

from dataclasses import replace

import pytest

import plpo_jax
from lean_bridge import LeanFailure, LeanSettings, Problem, fenced
from plpo_jax.proving import pools
from plpo_jax.proving.sweeps import running

SETTINGS = LeanSettings(lean_workers=1)
PROBLEM = Problem("p", "", "theorem t (a : Nat) : a ≤ a + 1 := by")


def verdict(pool, tactic="omega"):
    return pool.verify(PROBLEM, fenced(f"{PROBLEM.statement}\n  {tactic}"))


def is_closed(pool):
    try:
        verdict(pool)
    except LeanFailure:
        return True
    return False


def test_the_runs_of_a_sweep_share_a_pool_which_ends_with_it(monkeypatch, tmp_path):
    def attempt(_):
        with pools.shared(), pools.for_run(SETTINGS, None) as pool:
            seen.append((pool, verdict(pool)))

    seen = []
    monkeypatch.setattr(running, "attempt", attempt)
    plpo_jax.sweep(model="m", problems="p", out=tmp_path, parallel=0, seeds=2)
    (pool, first), (again, second) = seen
    assert first.proved and again is pool and second is first and is_closed(pool)


def test_a_pool_is_not_passed_on_to_other_rules_or_after_a_failure_or_outside_a_sweep():
    with pools.shared():
        with pools.for_run(SETTINGS, None) as first:
            pass
        with pytest.raises(KeyError), pools.for_run(replace(SETTINGS, heartbeats=9), None) as second:
            raise KeyError
        assert second.settings.heartbeats == 9 and is_closed(first) and is_closed(second)
    with pools.for_run(SETTINGS, None) as alone:
        pass
    assert is_closed(alone)


def test_a_pool_remembers_as_many_verdicts_as_it_is_told():
    with pools.for_run(replace(SETTINGS, lean_cache=1), None) as pool:
        first = verdict(pool)
        assert verdict(pool) is first and verdict(pool, "simp").proved and verdict(pool) is not first
