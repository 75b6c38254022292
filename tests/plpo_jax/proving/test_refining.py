"""T-RL's rewards, feedback and refinement task, on real Lean."""

import json
import re
import subprocess
from dataclasses import replace

import pytest

from lean_bridge import toolchain
from lean_bridge.generator import explain, generate, mistakes
from lean_bridge.response import fenced
from lean_bridge.settings import LeanSettings
from plpo_jax.proving.examples import examples
from plpo_jax.proving.loops import is_looping
from plpo_jax.proving.refining import RefiningTask
from plpo_jax.proving.results import LISTED, tactics_in
from plpo_jax.proving.settings import Rewards
from plpo_jax.proving.task import LeanTask
from plpo_jax.rollout.groups import Group
from plpo_jax.task import Response
from tests.plpo_jax.proving.test_task import BROKEN, GOOD, PROBLEM, STATEMENT, STYLES, form, written

T_RL = Rewards(accuracy_reward=0.9, template_reward=0.1)


def score(task, text, prompt=None):
    return task.score(prompt or task.prompts()[0], [Response(text)])[0]


@pytest.mark.parametrize(
    ("style", "text", "reward"),
    [
        ("reasoning", f"Take b - a - 1.\n{fenced(STATEMENT + GOOD)}\n", 1.0),
        ("reasoning", fenced(STATEMENT + GOOD), 0.9),
        ("reasoning", f"Think.\n{fenced(STATEMENT + GOOD)}\nMore words.", 0.9),
        ("reasoning", f"Think.\n```lean4\n{STATEMENT + GOOD}", 0.9),
        ("reasoning", f"Think.\n{fenced(STATEMENT + BROKEN)}", 0.1),
        ("reasoning", "Think.", 0),
        ("completion", f"\n  /- Take b - a - 1. -/{GOOD}\n```", 1.0),
        ("completion", f"\n  -- Think.{BROKEN}\n```", 0.1),
        ("completion", f"\n  /- -/{GOOD}\n```", 0.9),
        ("completion", "\n  /- Only words. -/\n```", 0),
    ],
)
def test_accuracy_and_template_are_rewarded_apart(pool, style, text, reward):
    scored = score(LeanTask([PROBLEM], pool, form(style), rewards=T_RL), text)
    assert (scored.reward, scored.solved) == (pytest.approx(reward), reward > 0.5)


def test_a_repair_earns_what_its_text_would(pool):
    task = LeanTask([PROBLEM], pool, form("reasoning"), rewards=T_RL, repair="conditioned")
    prompt, responses = (
        task.prompts()[0],
        [Response(f"{words}\n{fenced(STATEMENT + BROKEN)}") for words in ("So", "")],
    )
    scores = task.repair(prompt, responses, task.score(prompt, responses), 0)
    assert [(s.reward, s.replacement.reward) for s in scores] == [(0.1, 1.0), (0, 0.9)]


def revision(pool, code, fits=lambda _: True, problem=PROBLEM):
    task = LeanTask([problem], pool, form("reasoning"), fits=fits)
    return task, task.revise(task.prompts()[0], Response(fenced(code)), score(task, fenced(code)))


def pointed_at(text):
    """The shown code's text at each error's position."""
    lines = text.split("```")[1].split("\n")[1:]
    places = re.findall(r"error at (\d+):(\d+)-\d+:(\d+)", text)
    return [lines[int(line) - 1][int(start) : int(end)] for line, start, end in places]


def test_feedback_has_the_tactic_the_goal_and_positions_in_the_text_shown(pool):
    _, prompt = revision(pool, f"import Init\r\nopen Nat\r\n\r\n{STATEMENT}{BROKEN}")
    assert pointed_at(prompt.text) == ["rfl"]
    assert "in `rfl`:" in prompt.text
    assert "h : a < b\n⊢ b = a + (b - a - 1) + 1" in prompt.text
    assert prompt.text.endswith(form("reasoning").prompt(PROBLEM).text)


def test_feedback_is_cut_to_the_budget_and_keeps_the_first_error(pool):
    steps = "".join(f"\n  have h{i} : a + {i} = b := by\n    rfl" for i in range(5))
    whole = revision(pool, STATEMENT + steps + GOOD)[1].text
    assert pointed_at(whole) == ["rfl"] * 5
    shortest = revision(pool, STATEMENT + steps + GOOD, lambda _: False)[1].text
    assert "h1" not in shortest
    for budget in range(len(shortest), len(whole), 97):
        text = revision(pool, STATEMENT + steps + GOOD, lambda p, most=budget: len(p.text) <= most)[1].text
        assert len(text) <= budget
        assert set(pointed_at(text)) == {"rfl"}
        assert "⊢ a + 0 = b" in text


def test_a_revision_is_judged_against_the_original_statement(pool):
    changed = "theorem t : True := by\n  trivial"
    task, prompt = revision(pool, changed)
    assert score(task, fenced(changed), prompt).notes["reason"] == "changed_statement"
    assert score(task, fenced(STATEMENT + GOOD), prompt).solved


def test_a_runs_own_failures_come_back_as_weighted_prompts_after_a_resume_too(pool):
    def make():
        return RefiningTask([PROBLEM], pool, form("completion"), count=3, weight=0.5)

    task, responses = make(), [Response(written("completion", tactics)) for tactics in (GOOD, BROKEN)]
    assert task.follow_ups(0) == []
    prompt = task.prompts()[0]
    task.review(prompt, responses, task.score(prompt, responses))
    (follow_up,) = task.follow_ups(0)
    assert (pointed_at(follow_up.text), follow_up.weight, follow_up.subject) == (["rfl"], 0.5, prompt.subject)
    task.review(follow_up, responses, task.score(follow_up, responses))
    resumed = make()
    resumed.restore(json.loads(json.dumps(task.state())))
    assert resumed.follow_ups(0) == [follow_up]


def test_flawed_proofs_from_a_file_are_used_only_if_they_fail(pool):
    flawed = [replace(PROBLEM, flawed_proof=STATEMENT + tactics) for tactics in (GOOD, BROKEN)]
    prompts = RefiningTask([PROBLEM], pool, form("reasoning"), count=12, weight=1, flawed=flawed).follow_ups(
        0
    )
    assert 0 < len(prompts) < 12
    assert [pointed_at(prompt.text) for prompt in prompts] == [["rfl"]] * len(prompts)


@pytest.mark.parametrize("style", STYLES)
def test_the_generator_makes_traces_and_pairs_that_earn_the_whole_reward(pool, style):
    problems = [
        replace(p, reasoning=explain(p), flawed_proof=[*mistakes(p)][-1]) for p in generate(6, seed=0)
    ]
    pairs = examples(problems, ["traces", "refinements"], form(style), LeanSettings(), lambda _: True)
    assert [prompt.task for prompt, _ in pairs] == [""] * 6 + ["refinement"] * 6
    task = LeanTask(problems, pool, form(style), rewards=T_RL)
    assert [score(task, text, prompt).reward for prompt, text in pairs] == [1] * 12
    bare = examples(problems, ["proofs"], form(style), LeanSettings(), lambda _: True)
    assert [score(task, text, prompt).reward for prompt, text in bare] == [0.9] * 6


def test_a_trace_names_the_proofs_choices():
    tactics = (
        "\n  induction m with\n  | zero => omega\n  | succ k ih =>\n    have := h2 k\n    exact ⟨k + 3, ih⟩"
    )
    assert explain(replace(PROBLEM, proof=STATEMENT + tactics)) == "Induct on m. Use h2. Take k + 3."


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        (
            "".join(f"have h{i} : y ≤ 11 := by nlinarith\nhave g{i} : x ≤ {i} := h\n" for i in range(4))
            + "simp",
            True,
        ),
        ("Let me think. " + "So we try again. " * 6 + "So we", True),
        ("simp [" + "".join(f"h{i}, " for i in range(40)), True),
        ("".join(f"have h{i} : x % {i + 2} = 1 := by omega\n" for i in range(9)) + "omega\n```", False),
        ("rcases h with h | h | h | h\n" + "· omega\n" * 4, False),
    ],
)
def test_looping_text(pool, text, loops):
    assert is_looping(text) == loops
    task = LeanTask([PROBLEM], pool, form("reasoning"))
    (scored,) = task.score(task.prompts()[0], [Response(text, truncated=True)])
    assert scored.notes["reason"] == ("looping" if loops else "truncated")


def test_tactics_are_counted_without_comments():
    code = f"{STATEMENT}\n  -- simp only, ring\n  simp only [h]\n  simp\n  simp  only /- omega -/\n  sorry"
    assert tactics_in(code) == {"simp": 1, "simp only": 2, "sorry": 1}


def test_an_evaluation_counts_tactics_and_writes_theorems_that_plain_lean_accepts(pool, tmp_path):
    problems = [replace(PROBLEM, id=name) for name in ("../a b", "repaired", "unproved")]
    task, rows = LeanTask(problems, pool, form("reasoning"), repair="always"), []
    for index, code in enumerate(
        [f"import Init\nopen Nat\n{STATEMENT}{GOOD}", STATEMENT + BROKEN, "example := 1"]
    ):
        prompt, responses = task.prompts()[index], [Response(fenced(code))]
        scores = task.repair(prompt, responses, task.score(prompt, responses), 0)
        rows.append(Group(prompt, (), [()], responses, scores).record() | {"index": index, "revisions": []})
    report = task.report(task.prompts(), rows, tmp_path)
    assert (report["tactics_per_proof"], report["tactics_per_attempt"]) == (3, 2)
    assert report["tactics"] == dict.fromkeys(LISTED, 0) | {"have": 2, "exact": 2, "omega": 1, "rfl": 1}
    files = sorted(tmp_path.rglob("*.lean"))
    assert [str(file.relative_to(tmp_path)) for file in files] == [
        "proofs/1-_a_b.lean",
        "proofs/2-repaired.lean",
    ]
    for file in files:
        assert STATEMENT in file.read_text()
        assert subprocess.check_output([toolchain.setup().root / "bin" / "lean", file]) == b""
