"""Repair of Lean as libraries write it: equations, term arms, fields and preambles."""

import re

import pytest

from lean_bridge.problem import Problem
from lean_bridge.response import fenced
from tests.lean_bridge.repairing import repair_with
from tests.lean_bridge.samples import TOTAL

HEADER = f"""{TOTAL.header}
structure Both (a b : Nat) : Prop where
  left : a ≤ b
  right : ∀ n, total n = 3 * n → a < b + n + 1

theorem step {{n}} (h : total n = 3 * n) : total (n + 1) = 3 * (n + 1) := by rw [total]; omega
"""
ALL = "theorem demo : ∀ n, total n = 3 * n"
ONE = "theorem demo (n : Nat) : total n = 3 * n"
EITHER = "theorem demo (a b : Nat) : a < b ∨ a = b → a ≤ b"
BOTH = "theorem demo (a b : Nat) (h : a < b) : Both a b"
TACTICS = ("omega", "simp only [total]")
ZERO = "by simp only [total]"
GOOD = "step (demo n)"

# The statement, and what follows it. `⟦old⟹new⟧` is what the attempt has, and what the repair must have.
SHAPES = {
    "equations": (ALL, f"\n  | 0 => ⟦missing⟹{ZERO}⟧\n  | n + 1 => by\n    exact {GOOD}"),
    "sorry": (ALL, f"\n  | 0 => ⟦sorry⟹{ZERO}⟧\n  | n + 1 => {GOOD}"),
    "sorry within a term": (ALL, f"\n| 0 => ⟦Eq.symm (sorry)⟹{ZERO}⟧\n| n + 1 => {GOOD}"),
    "empty arm": (ALL, f"\n  | 0 =>⟦⟹ {ZERO}⟧\n  | n + 1 => {GOOD}"),
    "one line": (ALL, f" | 0 => ⟦trivial⟹{ZERO}⟧ | n + 1 => {GOOD}"),
    "shared arm": (ALL, f"\n  | 0\n  | 1 => ⟦missing⟹{ZERO}⟧\n  | n + 2 => step (demo (n + 1))"),
    "a term and a tactic": (
        ALL,
        f"\n  | 0 => ⟦trivial⟹{ZERO}⟧\n  | n + 1 => by\n    have := demo n\n    rw [total]\n    ⟦linarith⟹omega⟧",
    ),
    "a fact in a term stays": (
        ALL,
        "\n  | 0 => rfl\n  | n + 1 =>\n    have ih := demo n\n    have e : total (n + 1) = total n + 3 := rfl"
        "\n    ⟦e.trans\n      ih⟹by omega⟧",
    ),
    "a wrong fact in a term": (
        ALL,
        f" := fun\n  | 0 => rfl\n  | n + 1 => have e : n < n + 1 := ⟦rfl⟹(by omega)⟧; {GOOD}",
    ),
    "match": (ONE, f" := match n with\n  | 0 => ⟦missing⟹{ZERO}⟧\n  | n + 1 => {GOOD}"),
    "match in a tactic": (
        ONE,
        f" := by\n  exact match n with\n  | 0 => ⟦missing⟹{ZERO}⟧\n  | n + 1 => {GOOD}",
    ),
    "have by equations": (
        EITHER,
        " := by\n  have key : ∀ n, 0 ≤ n + a\n    | 0 => ⟦rfl⟹by omega⟧\n    | _ + 1 => Nat.zero_le _\n  omega",
    ),
    "nested match": (
        ALL,
        f"\n  | n + 1 =>\n    match n with\n    | 0 => ⟦missing⟹{ZERO}⟧\n    | n + 1 => step (demo (n + 1))"
        "\n  | 0 => rfl",
    ),
    "fun": (EITHER, " := fun\n  | .inl h => Nat.le_of_lt h\n  | .inr h => ⟦h⟹by omega⟧"),
    "fun in brackets": (
        EITHER,
        " :=\n  (⟨fun | .inl h => ⟦h⟹by omega⟧ | .inr h => Nat.le_of_eq h, trivial⟩ : (_ → a ≤ b) ∧ True).1",
    ),
    "fields": (BOTH, " where\n  left := ⟦h⟹by omega⟧\n  right n _ :=\n    Nat.lt_of_lt_of_le h (by omega)"),
    "a field by equations": (
        BOTH,
        " where\n  right\n    | 0, _ => Nat.lt_succ_of_lt h\n    | n + 1, _ => ⟦sorry⟹by omega⟧"
        "\n  left := by\n    ⟦linarith⟹omega⟧",
    ),
    "a missing field": (
        "theorem demo (a : Nat) : a ≤ a + 1 ∧ 0 ≤ a",
        "⟦ where\n  left := Nat.le_succ a⟹ := by omega⟧",
    ),
    "a missing arm": (EITHER, "⟦\n  | .inl h => Nat.le_of_lt h⟹ := by omega⟧"),
    "termination hints stay": (
        ALL,
        f"\n  | 0 => ⟦missing⟹{ZERO}⟧\n  | n + 1 => {GOOD}\ntermination_by n => n\ndecreasing_by omega",
    ),
    "termination hints stay after the last arm": (
        ONE,
        f" := match n with\n  | n + 1 => {GOOD}\n  | 0 => ⟦sorry⟹{ZERO}⟧\n  termination_by n\n  decreasing_by omega",
    ),
    "an arm and decreasing_by": (
        ALL,
        f"\n  | 0 => ⟦missing⟹{ZERO}⟧\n  | n + 1 => {GOOD}\ntermination_by n => n\ndecreasing_by ⟦exact foo⟹omega⟧",
    ),
    "a sorry in an arm and in decreasing_by": (
        ALL,
        f"\n  | 0 => ⟦sorry⟹{ZERO}⟧\n  | n + 1 => {GOOD}\ntermination_by n => n\ndecreasing_by ⟦sorry⟹omega⟧",
    ),
    "a wrong measure goes": (ALL, f"\n  | 0 => rfl\n  | n + 1 => {GOOD}⟦\ntermination_by n => missing⟹⟧"),
    "an arm that loops": (
        EITHER,
        "⟦\n  | .inl h => Nat.le_of_lt h\n  | .inr h => demo a b (.inr h)⟹ := by omega⟧",
    ),
    "a where helper": (
        ONE,
        f" := go n\nwhere\n  go : ∀ n, total n = 3 * n\n  | 0 => ⟦missing⟹{ZERO}⟧\n  | n + 1 => step (go n)",
    ),
    "a variable named stop": (
        "theorem demo (stop : Nat) : 0 ≤ stop ∧ stop < stop + 1",
        " := by\n  refine ⟨Nat.zero_le stop, ?_⟩\n  ⟦stop rfl⟹omega⟧",
    ),
    "arms in the statement": (
        "theorem demo : ∀ n : Nat, n ≤ match n with\n    | 0 => 1\n    | k + 1 => k + 2",
        "\n  | 0 => Nat.zero_le _\n  | n + 1 => by\n    show n + 1 ≤ n + 2\n    ⟦rfl⟹omega⟧",
    ),
    "let, have and an autoParam in the statement": (
        "theorem demo (a : Nat) (h : 0 < a := by decide) : let b := a; have c := b; c = b ∧ 1 ≤ a",
        " :=\n  ⟨rfl, by ⟦rfl⟹omega⟧⟩",
    ),
}


def sides(text: str) -> tuple[str, ...]:
    return tuple(re.sub(r"⟦(.*?)⟹(.*?)⟧", side, text, flags=re.DOTALL) for side in (r"\1", r"\2"))


@pytest.mark.parametrize("shape", SHAPES)
def test_only_the_broken_arm_changes(lean, shape):
    statement, proof = SHAPES[shape]
    attempt, repaired = sides(statement + proof)
    result = repair_with(lean, Problem("terms", HEADER, f"{statement} := by"), fenced(attempt), TACTICS)
    assert result.proof == repaired


def test_a_missing_equation_is_not_blamed_on_the_first(lean):
    attempt, runs = f"{EITHER}\n  | .inl h => Nat.le_of_lt h", []
    assert repair_with(lean, Problem("terms", "", f"{EITHER} := by"), fenced(attempt), TACTICS, runs).repaired
    assert len(runs) == 3


def test_a_term_adds_no_depth_and_costs_no_extra_run(lean):
    attempt, runs = f"{ONE} := match n with\n  | 0 => missing\n  | n + 1 => {GOOD}", []
    result = repair_with(lean, Problem("terms", HEADER, f"{ONE} := by"), fenced(attempt), TACTICS, runs)
    assert (result.depth_before, result.depth_after, len(runs)) == (1, 1, 3)


@pytest.mark.parametrize(
    "preamble",
    [
        "/-- By `theorem x := by` cases. -/\n@[simp, grind =]\nprotected ",
        "/-- On one line. -/ private ",
        "@[simp] public\n",
        "open Nat in\nset_option maxRecDepth 99 in\n/-- Doc. -/\nnonrec ",
        "open Nat in ",
    ],
)
def test_a_preamble_stays(lean, preamble):
    statement = "theorem Nat.demo : ∀ n : Nat, min n 0 = 0"
    helper = "open List in\ntheorem wrong : 1 = 2 := rfl\n"
    attempt, repaired = sides(
        f"⟦{helper}⟹⟧{preamble}{statement}\n  | 0 => rfl\n  | n + 1 => ⟦sorry⟹by omega⟧"
    )
    assert repair_with(lean, Problem("preamble", "", f"{statement} := by"), fenced(attempt)).proof == repaired


def test_a_prefix_that_fails_goes_alone(lean):
    attempt, repaired = sides(f"⟦open Missing in\n⟹⟧{EITHER} := by omega")
    assert repair_with(lean, Problem("prefix", "", f"{EITHER} := by"), fenced(attempt)).proof == repaired


def test_a_prefix_is_not_taken_for_a_copy_of_the_headers(lean):
    problem = Problem("prefix", "open Nat in\ndef one := succ 0\n", "theorem demo : 0 < 1 := by")
    code = "open Nat in\ntheorem demo : 0 < 1 := zero_lt_succ 0"
    assert repair_with(lean, problem, fenced(code)).proof == code
