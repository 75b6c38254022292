"""Goals and steps, with real Lean."""

import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import psutil
import pytest

from lean_bridge.development.sources import Development
from lean_bridge.errors import LeanFailure
from lean_bridge.goals import Goals, Hypothesis, Step, assemble
from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Reason
from plpo_base import BadInput
from tests import lake, offline, toy

HEADER = (
    "def twice (n : Nat) := n + n\n"
    "theorem twice_eq (n : Nat) : twice n = 2 * n := by unfold twice; omega\n"
    "theorem twice_wrong (n : Nat) : twice n = 3 * n := sorry\n"
)


def claim(text, header=HEADER):
    return Problem("claim", header, f"theorem claim {text} := by")


BOTH = claim("(a b : Nat) (h : a < b) : twice a = 2 * a ∧ a ≤ b")


def follow(goals, *tactics):
    """Each on the first goal that the last one left."""
    steps = [goals.step(goals.root, tactics[0])]
    for tactic in tactics[1:]:
        steps.append(goals.step(steps[-1].goals[0], tactic))
    return steps


def server_of(pool, problem):
    return pool._checkers.visit(lambda site: site.server, problem)


def test_a_batch_gives_each_tactics_goals_or_error_and_steps_add_up_to_a_proof(pool):
    with pool.goals(BOTH) as goals:
        split, wrong, broken = goals.run(goals.root, ["constructor", "skip\nexact h", "simp ["])
        assert [goals.view(goal).target for goal in split.goals] == ["twice a = 2 * a", "a ≤ b"]
        assert (wrong.failure, broken.failure, wrong.goals) == (Reason.ERROR, Reason.ERROR, ())
        assert (wrong.errors[0].line, wrong.errors[0].text.split("\n")[0]) == (2, "Type mismatch")
        dead_end = goals.step(split.goals[0], "symm")
        steps = [split, wrong, dead_end, goals.step(split.goals[1], "omega")]
        assert assemble(goals.root, steps) is None
        proof = assemble(goals.root, [goals.step(split.goals[0], "rw [twice_eq]"), *steps])
        assert proof == "constructor\n· rw [twice_eq]\n· omega"
        assert goals.verify(proof).proved


def test_a_policy_sees_the_text_the_hypotheses_the_constants_and_the_proved_premises(pool):
    with pool.goals(BOTH) as goals:
        (goal,) = follow(goals, "refine ⟨?_, Nat.le_of_lt h⟩", "let c := a + 1\nhave _ := h")[-1].goals
        view, premises = goals.view(goal), goals.premises(goal, 50, statements=True)
    assert view.text == "a b : Nat\nh : a < b\nc : Nat := a + 1\nx✝ : a < b\n⊢ twice a = 2 * a"
    assert view.hypotheses[2:4] == (
        Hypothesis("h", "a < b", None, True),
        Hypothesis("c", "Nat", "a + 1", False),
    )
    assert (view.constants[:3], goal.names) == (("Eq", "Nat", "twice"), ("a", "b", "h", "c", "_"))
    assert (premises[0].theorem.name, premises[0].statement) == ("twice_eq", "∀ (n : Nat), twice n = 2 * n")
    assert not {"claim", "twice_wrong"} & {premise.theorem.name for premise in premises}


@pytest.mark.parametrize(
    ("one", "other", "equal"),
    [
        ("intro x y h", "intro b a _", True),
        ("intro x y h\nrevert h y x", "skip", True),
        ("intro x y h\napply Exists.intro", "intro x y h\nrefine' ⟨?_, ?_⟩\nrotate_left", True),
        ("intro x y h\nhave : x = x := rfl", "intro x y h\nhave : y = y := rfl", False),
        ("intro x y h\nlet z := 1", "intro x y h\nlet z := 2", False),
        ("intro x y h", "intro x y h\nclear h", False),
        ("intro x y h", "intro x y h\nunfold twice", False),
    ],
)
def test_goals_are_equal_up_to_names_and_no_further(pool, one, other, equal):
    with pool.goals(claim(": ∀ a b : Nat, a < b → ∃ c, twice c < b")) as goals:
        (first,), (second,) = (step.goals for step in goals.run(goals.root, [one, other]))
    assert (first.key == second.key) == equal


def test_a_metavariable_cannot_have_one_value_in_a_goal_and_another_in_its_sibling(pool):
    with pool.goals(claim(": ∃ n : Nat, n = 1 ∧ True ∧ n = 2")) as goals:
        split = goals.step(goals.root, "apply Exists.intro\nrefine ⟨?_, ?_, ?_⟩")
        assert [(goal.size, goal.is_closed) for goal in split.goals] == [(1, True), (3, False)]
        (left,) = goals.step(split.goals[1], "exact Eq.refl 1").goals
        assert goals.view(left).target == "1 = 2"
        assert goals.step(left, "rfl").failure == Reason.ERROR


def test_the_tactics_of_tied_goals_see_only_those_in_the_assembled_proof_too(pool):
    with pool.goals(claim(": ∃ n : Nat, n = 1 ∧ 0 < 1 ∧ 1 = n")) as goals:
        split = goals.step(goals.root, "apply Exists.intro\nrefine ⟨?_, ?_, ?_⟩")
        steps = [goals.step(split.goals[0], "omega"), goals.step(split.goals[1], "exact rfl\nall_goals rfl")]
        assert goals.verify(assemble(goals.root, [split, *steps])).proved


@pytest.mark.parametrize(
    ("tactic", "in_step", "in_the_end"),
    [
        ("sorry", Reason.SORRY, Reason.SORRY),
        ("exact sorryAx _ false", Reason.SORRY, Reason.SORRY),
        ("intro n\nrefine (sorryAx (True → _) false) ?_", Reason.SORRY, Reason.ERROR),
        ("intro _\nexact absurd (twice_wrong 1) (by decide)", Reason.SORRY, Reason.SORRY),
        ("intro _\nnative_decide", Reason.AXIOM, Reason.AXIOM),
        ("exact claim", Reason.ERROR, Reason.ERROR),
        ("run_tac pure ()", Reason.FORBIDDEN, Reason.FORBIDDEN),
        ("set_option debug.skipKernelTC true in simp [twice]", Reason.FORBIDDEN, Reason.FORBIDDEN),
        ("simp [twice]\naxiom all : False", Reason.ERROR, Reason.FORBIDDEN),
    ],
)
def test_a_wrong_way_to_close_a_goal_fails_as_a_step_and_as_a_proof(pool, tactic, in_step, in_the_end):
    with pool.goals(claim(": ∀ _ : Nat, twice 2 = 4")) as goals:
        assert (goals.step(goals.root, tactic).failure, goals.verify(tactic).reason) == (in_step, in_the_end)


def test_steps_that_close_every_goal_are_still_no_proof(pool):
    """Lean checks that a recursion ends only once the declaration is whole."""
    with pool.goals(claim(": 1 = 2")) as goals:
        step = goals.step(goals.root, "let rec loop (n : Nat) : 1 = 2 := loop n\nexact loop 0")
        assert step.closes
        assert not goals.verify(assemble(goals.root, [step])).proved


def test_each_tactic_has_its_own_limits_and_heartbeats_repeat(pool):
    with pool.goals(BOTH) as goals:
        server, tactics = server_of(pool, BOTH), ["simp only [twice]", "repeat have := h", "constructor"]
        runs = [goals.run(goals.root, tactics, heartbeats=500, explain=False) for _ in range(3)]
        assert [step.failure for step in runs[0]] == [None, Reason.HEARTBEATS, None]
        assert runs[1][2].heartbeats == runs[2][2].heartbeats > 0
        raised = goals.step(goals.root, "set_option maxHeartbeats 0 in repeat have := h", heartbeats=500)
        assert "heartbeats (500)" in raised.errors[0].text
        assert goals.step(goals.root, "repeat have := h", seconds=0.02).failure == Reason.TIMEOUT
        assert [step.ran for step in goals.run(goals.root, ["sleep 30", "fail", "skip"] * 12)] == [
            1,
            0,
            1,
        ] * 12
        assert goals.step(goals.root, " " * 2_000_000).failure == Reason.FLOOD
        assert server_of(pool, BOTH) is server


def test_a_tactic_that_will_not_stop_is_killed_and_the_batch_goes_on(pool):
    with pool.goals(BOTH) as goals:
        server, (split,) = server_of(pool, BOTH), follow(goals, "constructor")
        before, stuck, after = goals.run(split.goals[1], ["show _", "sleep 600000", "omega"], seconds=1)
        assert (stuck.failure, after.closes) == (Reason.TIMEOUT, True)
        assert goals.step(before.goals[0], "omega").closes
        assert server.child.returncode is not None


def test_a_killed_workers_goals_are_rebuilt_and_no_tactic_is_blamed(pool):
    with pool.goals(BOTH) as goals:
        steps = follow(goals, "constructor", "unfold twice", "symm")
        before = goals.view(steps[-1].goals[0])
        for _ in range(2):
            server_of(pool, BOTH).kill()
            assert goals.view(steps[-1].goals[0]) == before
        steps += [goals.step(goal, "omega") for goal in (steps[-1].goals[0], steps[0].goals[1])]
        assert goals.verify(assemble(goals.root, steps)).proved


def test_a_tactic_that_kills_lean_twice_is_blamed_and_one_that_does_not_repeat_is_a_failure(pool, tmp_path):
    header = (
        "import Lean.Elab.Tactic.Basic\n"
        'elab "die" : tactic => IO.Process.exit 3\n'
        f'elab "once" : tactic => IO.FS.createDir "{tmp_path / "mark"}"\n'
    )
    with pool.goals(claim(": True", header)) as goals:
        (goal,) = goals.step(goals.root, "once").goals
        assert goals.step(goals.root, "die").failure == Reason.CRASH
        with pytest.raises(LeanFailure, match="`once` does not give it again"):
            goals.step(goal, "trivial")


def test_dropped_goals_are_freed_and_closing_frees_all(pool):
    with pool.goals(BOTH) as goals:

        def held(*candidates):
            return [goals._visit(goals._keeper._holds, goal) for goal in candidates]

        kept, dropped = goals.step(goals.root, "constructor").goals
        copy = replace(dropped)
        assert held(kept, copy) == [True, True]
        del dropped
        gc.collect()
        goals.step(goals.root, "skip")
        assert held(kept, copy) == [True, False]
    assert held(kept, goals.root) == [False, False]


def test_misuse_gets_a_message(pool):
    with pytest.raises(BadInput, match=r"claim is a bad problem.*nowhere"):
        pool.goals(claim(": nowhere 1"))
    with pool.goals(BOTH) as goals, pool.goals(BOTH) as others:
        with pytest.raises(ValueError, match="another proof"):
            goals.step(others.root, "skip")
        with pytest.raises(TypeError, match="several tactics"):
            goals.run(goals.root, "skip")
        with pytest.raises(ValueError, match="leaves 0 goals, not 1"):
            Step(goals.root, "rfl", None).joined(["omega"])
    with pytest.raises(ValueError, match="closed"):
        goals.view(goals.root)


def test_many_problems_are_open_at_once_and_each_stays_on_one_of_the_workers(pool):
    problems = [claim(f"(a : Nat) : a < a + {n} + 1 ∧ True") for n in range(6)]
    opened = [pool.goals(problem) for problem in problems]
    servers = [server_of(pool, problem) for problem in problems]

    def play(goals):
        split = goals.step(goals.root, "constructor")
        steps = [split, goals.step(split.goals[0], "omega"), goals.step(split.goals[1], "trivial")]
        return goals.verify(assemble(goals.root, steps)).proved

    with ThreadPoolExecutor(5) as threads:
        assert list(threads.map(play, opened * 3)) == [True] * 18
    assert [server_of(pool, problem) for problem in problems] == servers
    assert len(set(servers)) >= pool.size


def test_a_place_has_its_files_state_and_nothing_later_and_the_file_is_opened_once(garden, extracted):
    places = lake.by_name(extracted)
    with LeanPool(LeanSettings(lean_project=garden, lean_workers=1)) as pool:
        names = ("the_last", "after_the_hole", "local_things", "included")
        last, before, local, included = (pool.goals(places[f"Kinds.{name}"]) for name in names)
        server = server_of(pool, places["Kinds.the_last"])
        cites = ["exact after_the_hole", "exact the_last", "exact absurd still_open (by decide)"]
        assert [step.failure for step in last.run(last.root, cites)] == [None, "error", "unproved_lemma"]
        assert not any(step.ran for step in before.run(before.root, cites))
        assert last.premises(last.root, 1)[0].theorem.shown == "after_the_hole"
        assert "the_last" not in [premise.theorem.shown for premise in before.premises(before.root, 50)]
        assert included.view(included.root).text == "a b : Nat\nsmall : a < b\n⊢ a ≤ b"
        assert local.step(local.root, "show ⟪a⟫ = _\nsimp").closes
        assert server_of(pool, places["Kinds.included"]) is server
        psutil.Process(server.child.pid).kill()
        assert last.step(last.root, cites[0]).closes
        assert last.verify(cites[0]).proved


def test_a_sorry_is_a_goal_with_its_universes_and_is_rebuilt_too(tmp_path):
    text = "theorem t.{u} (α : Type u) (a : α) : a = a ∧ True := by\n  exact ⟨sorry, trivial⟩\n"
    with closing(Development(LeanSettings()).open(tmp_path / "A.lean", text)) as document:
        (command,) = document.commands()
        with Goals.in_document(document, command.holes[0]) as goals:
            first = goals.step(goals.root, "let β : Type u := α")
            document.server.kill()
            proof = assemble(goals.root, [first, goals.step(first.goals[0], "rfl")])
            assert (goals.verify(proof).proved, goals.verify("exact (t α a).1").proved) == (True, False)


@offline.needed
def test_goals_work_on_ray():
    code = """
from lean_bridge import LeanPool, LeanSettings, Problem
from lean_bridge.goals import assemble
from plpo_jax.cluster.connection import connect
from plpo_jax.settings import RaySettings
settings = LeanSettings(lean_workers=1, lean_memory_gb=1)
with connect(RaySettings(ray="local")) as cluster, LeanPool(settings, cluster.spread) as pool:
    with pool.goals(Problem("", "", "example : ∀ a : Nat, a < a + 1 := by")) as goals:
        first = goals.step(goals.root, "intro a")
        proof = assemble(goals.root, [first, *goals.run(first.goals[0], ["rfl", "omega"])])
        print(proof.split(), goals.verify(proof).proved)
"""
    command = [*offline.PREFIX, sys.executable, "-c", code]
    done = subprocess.run(command, cwd=toy.ROOT, capture_output=True, text=True, timeout=600)
    assert done.stdout == "['intro', 'a', 'omega'] True\n", done.stderr


def test_facts_say_how_each_visible_theorem_and_hypothesis_fits(pool):
    header = HEADER + (
        "theorem twice_le (k : Nat) {a b : Nat} (h : a < b) : twice a ≤ twice b + k := by unfold twice; omega\n"
        "theorem far_away (p : Prop) : p ∨ ¬p := Classical.em p\n"
    )
    problem = claim("(a b c : Nat) (h : a < b) (_ : 2 * b = twice c) : twice a ≤ twice b + 2 * b", header)
    with pool.goals(problem) as goals:
        found = goals.facts(goals.root, 8, also=["far_away", "twice_wrong", "claim", "no.such", "twice"])
        facts = {fact.shown: fact for fact in found}
        assert len(facts) == len(found) and not {"twice_wrong", "claim", "no.such"} & set(facts)
        equation, bound, hidden = facts["twice_eq"], facts["twice_le"], found[1]
        assert (equation.rewrites, equation.rewrites_back, equation.applies) == (True, True, False)
        assert (equation.of_left, equation.rewrites_at, equation.is_simp) == (1, hidden.shown, False)
        assert (bound.applies, bound.assumptions, bound.follows_from, bound.blanks) == (True, 1, "h", 1)
        assert (hidden.theorem, hidden.rewrites, hidden.rewrites_at) == (None, True, None)
        assert facts["far_away"][2:5] == (0, 0, 0) and not facts["far_away"].applies
        tactics = f"expose_names\nrw [twice_eq] at {hidden.shown}", "apply twice_le", "have := twice_le 0 h"
        assert all(step.ran for step in goals.run(goals.root, tactics))
        assert (facts["twice"].rewrites, facts["twice"].rewrites_at) == (True, hidden.shown)


def test_facts_have_the_rules_of_a_goals_predicates_and_its_definitions(pool):
    header = (
        "inductive Even : Nat → Prop | zero : Even 0 | more {n} : Even n → Even (n + 2)\n"
        "@[simp] def double : Nat → Nat | 0 => 0 | n + 1 => double n + 2\n"
        "def same (n : Nat) := n\n"
    )
    with pool.goals(claim("(a : Nat) (h : same a = a ∨ True) : Even (double a + 2)", header)) as goals:
        facts = {fact.shown: fact for fact in goals.facts(goals.root, 0)}
    assert set(facts) == {"h", "double", "same", "Even.zero", "Even.more"}
    assert (
        facts["Even.more"].applies
        and facts["Even.more"].theorem.is_theorem
        and not facts["Even.zero"].applies
    )
    flags = [
        (one.is_recursive, one.is_simp, one.rewrites, one.rewrites_at)
        for one in (facts["double"], facts["same"])
    ]
    assert flags == [(True, True, True, None), (False, False, False, "h")]
