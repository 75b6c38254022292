"""Judging for the reward alone shares work and stops early, and gives the verdicts of the plain computation."""

import random
from dataclasses import replace

import pytest

from lean_bridge.generator import generate
from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.response import fenced
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Reason
from tests import lake
from tests.lean_bridge.samples import SUCCESSOR, TOTAL, answer, problem_of, read_cases, theorem

BOTH = Problem("both", "", "theorem demo (a b : Nat) (h : a < b) : a ≤ b ∧ a ≠ b := by")
COMMUTES = Problem("commutes", "", "theorem demo (a b c : Nat) (h : a + b = c) : a + b ≤ c := by")
TICK = """import Lean
elab "tick " name:ident : tactic => do
  IO.FS.withFile "{path}" .append (·.putStr s!"{{name.getId.eraseMacroScopes}} ")
simproc_decl late (_ ≤ _) := fun _ => do
  IO.FS.withFile "{path}" .append (·.putStr "late ")
  return .continue
macro "ticked% " claim:term : term => `(let _ : True := (by tick statement; trivial); $claim)
"""


def agreed(pool, problem, response):
    """The verdict for the reward, once it is seen to be the plain one up to the first error."""
    plain, quick = pool.verify(problem, response), pool.verify(problem, response, all_errors=False)
    assert quick.proved == plain.proved, response
    for first, whole in zip(quick.errors[:1], plain.errors[:1], strict=True):
        assert (first.line, first.column) == (whole.line, whole.column), response
        assert first.text.split("\n")[0] == whole.text.split("\n")[0], response
    if len(plain.errors) <= 1:
        assert quick.reason == plain.reason, response
    if plain.proved:
        assert quick == plain
    return quick


@pytest.fixture(scope="module")
def alone():
    """One process, so that each response meets the snapshots of those before it."""
    with LeanPool(LeanSettings(lean_workers=1)) as pool:
        yield pool


@pytest.fixture
def ticks(alone, tmp_path):
    """Gives whether a proof passes, and the names of the `tick`s that Lean ran for it."""
    path = tmp_path / "ticks"
    problem = Problem("ticks", TICK.format(path=path), "theorem demo (n : Nat) : ticked% (n ≤ n + 1) := by")
    assert alone.check_problem(problem).proved

    def run(*lines, before="", all_errors=False):
        path.write_text("")
        verdict = alone.verify(problem, fenced(before + theorem(problem, *lines)), all_errors=all_errors)
        return verdict.proved, path.read_text().strip()

    return run


def test_a_common_start_runs_once_even_with_other_responses_between(ticks):
    assert ticks("tick a", "tick b", "simp") == (True, "statement a b")
    assert ticks("tick c", "simp") == (True, "c")
    assert ticks("tick a", "tick b", "tick d", "simp") == (True, "d")
    assert ticks("tick a", "tick b", "simp", all_errors=True) == (True, "statement a b")


def test_a_common_start_is_shared_within_a_block_and_after_a_helper(ticks):
    helper = "theorem helper : True := by\n  tick h\n  trivial\n"
    start = ("cases n with", "| zero =>", "  tick a", "  simp", "| succ n =>", "  tick b")
    assert ticks(*start, "  fail", before=helper) == (False, "h statement a b")
    assert ticks(*start, "  tick c", "  simp", before=helper) == (True, "c")


def test_a_step_that_failed_is_not_run_again(ticks):
    assert ticks("first | (tick a; fail)", "simp") == (False, "statement a")
    assert ticks("first | (tick a; fail)", "omega") == (False, "")


@pytest.mark.parametrize(
    ("lines", "before"),
    [
        (("have : False := by omega", "tick late", "simp"), ""),
        (("have : True := by", "  have : False := missing", "  tick late", "simp"), ""),
        (("cases n", "· fail", "· tick late"), ""),
        (("cases n with", "| zero => skip", "| succ n => tick late"), ""),
        (("cases n <;> (tick late; fail)",), ""),
        (("tick late", "simp"), "theorem helper : False := trivial\n"),
        (("simp only [↓late, missing]",), ""),
        (("cases n <;> simp_all only [↓late, missing]",), ""),
        (("simpa only [↓late, missing] using Nat.le_succ n",), ""),
    ],
    ids=["have", "term", "bullet", "alternative", "each goal", "helper", "simp", "simp_all", "simpa"],
)
def test_nothing_runs_after_the_first_error(ticks, lines, before):
    plain, quick = ticks(*lines, before=before, all_errors=True), ticks(*lines, before=before)
    assert not plain[0]
    assert not quick[0]
    assert quick[1].count("late") < plain[1].count("late")


def test_the_cases_get_the_plain_verdicts(alone):
    cases = read_cases("verdict_cases.jsonl") + read_cases("honest_cases.jsonl")
    for case in cases:
        if not case.get("flags"):
            assert agreed(alone, problem_of(case), case["response"]).proved == (case["expected"] == "proved")


@pytest.mark.parametrize("flag", ["fill_definitions", "allow_header_axioms", "auto_implicit"])
def test_the_cases_with_a_flag_get_the_plain_verdicts(flag):
    option = f"--{flag.replace('_', '-')}"
    cases = [case for case in read_cases("honest_cases.jsonl") if case.get("flags") == [option]]
    assert cases
    with LeanPool(LeanSettings(lean_workers=1, **{flag: True})) as pool:
        for case in cases:
            assert agreed(pool, problem_of(case), case["response"]).proved == (case["expected"] == "proved")


@pytest.mark.parametrize(
    ("step", "proved"),
    [
        ("first | (have : False := (by omega); fail) | skip", True),
        ("try (· fail)", True),
        ("try ((have : False := by omega); fail)", True),
        ("fail_if_success (cases a with | zero => fail | succ n => omega)", True),
        ("repeat (have : False := (by simp [missing]); fail)", True),
        ("first | fail | (have : False := (by omega))", False),
        ("(constructor; any_goals (· first | exact Nat.le_of_lt h | fail))", False),
        ("simp only [missing, ne_eq]", False),
        ("try simp only [missing, ne_eq]", True),
    ],
)
def test_an_error_counts_exactly_if_lean_does_not_take_it_back(alone, step, proved):
    assert agreed(alone, BOTH, answer(BOTH, step, "all_goals omega")).proved == proved


def test_no_response_leaves_anything_for_the_next(alone):
    """Each pair has its theorem at the same position, and differs only before it or after a common start."""
    use = theorem(TOTAL, "exact key n")
    key = "theorem key (n : Nat) : total n = 3 * n := by\n  "
    proof, hole = "induction n <;> simp [total, *] <;> omega\n", "sorry"
    opened = theorem(TOTAL, "have := succ_pos n", proof)
    codes = [
        (key + proof + use, Reason.PROVED),
        (key + hole.ljust(len(proof) - 1) + "\n" + use, Reason.SORRY),
        (key.replace("key", "kex") + proof + use, Reason.ERROR),
        ("open Nat\n" + opened, Reason.PROVED),
        ("open Int\n" + opened, Reason.ERROR),
        ("open Nat\n" + opened + "  done\n  omega", Reason.ERROR),
        ("open Nat\n" + opened + "axiom late : False", Reason.FORBIDDEN),
        ("open Nat\n" + opened + "  done", Reason.PROVED),
    ]
    for code, reason in codes:
        assert agreed(alone, TOTAL, fenced(code)).reason == reason, code
    other = replace(TOTAL, header=TOTAL.header.replace("+ 3", "+ 4"))
    assert agreed(alone, other, fenced(codes[-1][0])).reason == Reason.ERROR


def test_groups_of_damaged_proofs_get_the_plain_verdicts(alone):
    rng, outcomes = random.Random(0), set()
    for problem in generate(8, 0):
        head, lines = problem.statement, problem.proof.removeprefix(problem.statement).split("\n")
        for _ in range(8):
            at = rng.randrange(1, len(lines))
            indent = lines[at][: len(lines[at]) - len(lines[at].lstrip())]
            put = rng.choice([[], [indent + "skip", lines[at]], [indent + "omega"], [indent + "simp_all"]])
            code = head + "\n".join([*lines[:at], *put, *lines[at + 1 :]])
            outcomes.add(agreed(alone, problem, fenced(code)).reason)
    assert outcomes >= {Reason.PROVED, Reason.ERROR}


def test_places_get_the_plain_verdicts(garden, extracted):
    with LeanPool(LeanSettings(lean_project=garden, lean_workers=1)) as pool:
        for problem in lake.by_name(extracted).values():
            assert not agreed(pool, problem, fenced(f"{problem.statement} := by\n  skip\n  fail")).proved
            assert agreed(pool, problem, fenced(problem.proof)).proved


def test_all_errors_are_given_after_a_verdict_for_the_reward(alone):
    response = answer(BOTH, "constructor", "· skip", "· skip")
    assert [error.text for error in alone.verify(BOTH, response, all_errors=False).errors] == [
        "unsolved goals"
    ]
    assert [error.text[-5:] for error in alone.verify(BOTH, response).errors] == ["a ≤ b", "a ≠ b"]


@pytest.mark.parametrize("all_errors", [True, False])
@pytest.mark.parametrize("loop", ["repeat rw [Nat.add_comm]", "repeat rw [Nat.add_comm] at h"])
def test_a_repeat_that_goes_round_in_circles_ends_under_any_limit(loop, all_errors):
    with LeanPool(LeanSettings(lean_workers=1, heartbeats=10**9)) as pool:
        verdict = pool.verify(COMMUTES, answer(COMMUTES, loop, "omega"), all_errors=all_errors)
    assert verdict.reason == Reason.HEARTBEATS


def test_a_long_repeat_that_makes_progress_is_left_alone(alone):
    many = "".join(f"  have : {n} = {n} := rfl\n" for n in range(150))
    code = f"{SUCCESSOR.statement}\n{many}  repeat clear this\n  fail_if_success have := this\n  omega"
    assert agreed(alone, SUCCESSOR, fenced(code)).proved
