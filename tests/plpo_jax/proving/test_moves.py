"""The tactics that the search makes of a goal and of earlier proofs."""

import pytest

from lean_bridge import Problem
from plpo_jax.proving.prover.moves import to_generalise
from plpo_jax.proving.prover.precedents import fitted


@pytest.mark.parametrize(
    ("borrowed", "here"),
    [
        ("simp [List.foo, ← bar, h.1]", "simp [List.foo, ← bar, h.1]"),
        ("simp [foo, ih]", "simp [foo, *]"),
        ("simp only [gone, ← foo (f x, y), bar h] at h", "simp only [← foo, bar h, *] at h"),
        ("simpa [ih, *] using h", "simpa [*] using h"),
        ("grind [gone]", "grind"),
        ("rw [foo, ih, bar]", "rw [foo, bar]"),
        ("rw [ih]", "rw [ih]"),
        ("simp [(ih x).1, foo [a, b]]", "simp [(ih x).1, foo [a, b]]"),
        ("exact gone", "exact gone"),
    ],
)
def test_a_borrowed_tactic_loses_what_is_not_here(borrowed, here):
    assert fitted(borrowed, {"foo", "bar"}, {"h"}) == here


def test_an_induction_generalises_whatever_lean_lets_it(pool):
    binders = "{α β : Type} (n : Nat) (v : Fin n) (f : β → Nat) (start unused seed : β) (h : f seed < n)"
    with pool.goals(
        Problem("t", "", f"theorem t {binders} (l : List α) : f start + v + l.length = n := by")
    ) as goals:
        view = goals.view(goals.root)
        found = {
            one.name: to_generalise(view, one) for one in view.variables if one.recursive and not one.is_proof
        }
        assert found == {"n": ["start seed l", "f start seed l"], "l": ["n v start", "n v f start"]}
        tactics = [f"induction {name} generalizing {names}" for name, own in found.items() for names in own]
        assert all(step.ran for step in goals.run(goals.root, tactics))
