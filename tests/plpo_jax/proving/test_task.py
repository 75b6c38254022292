from dataclasses import replace

import pytest

from lean_bridge.errors import LeanFailure
from lean_bridge.pool import LeanPool
from lean_bridge.problem import Problem
from lean_bridge.repair import Repair
from lean_bridge.verdict import Reason, rejection
from plpo_jax.errors import UsageError
from plpo_jax.proving import conditions
from plpo_jax.proving.prompts import choose_format
from plpo_jax.proving.settings import Prompting
from plpo_jax.proving.task import LeanTask
from plpo_jax.task import BadPrompt, Response

STATEMENT = "theorem t (a b : Nat) (h : a < b) : ∃ c, b = a + c + 1 := by"
GOOD = "\n  have key : b = a + (b - a - 1) + 1 := by\n    omega\n  exact ⟨b - a - 1, key⟩"
BROKEN = GOOD.replace("omega", "rfl")
SHALLOWER = GOOD.replace("omega", "have no : a = b := by\n      rfl\n    rw [no]")
FLAT = "\n  refine ⟨b - a - 1, ?_⟩\n  rfl"
PROBLEM = Problem("p", "open Nat\n", STATEMENT, informal="Ends a comment: -/ $x", proof=STATEMENT + GOOD)
STYLES = ["whole-proof", "reasoning", "completion"]


def form(style, template=None):
    return choose_format(Prompting(prompt_style=style, prompt_template=template), has_chat_template=True)


def written(style, tactics):
    return (
        tactics + "\n```\nDone."
        if style == "completion"
        else f"Think.\n```lean4\n{STATEMENT}{tactics}\n```\nDone."
    )


def scored(pool, responses, *, style="completion", rule="off", problem=PROBLEM):
    task = LeanTask([problem], pool, form(style), repair=rule)
    prompt, responses = task.prompts()[0], [r if isinstance(r, Response) else Response(r) for r in responses]
    return task.repair(prompt, responses, task.score(prompt, responses), seed=0)


@pytest.mark.parametrize("style", STYLES)
def test_lean_gives_the_rewards(pool, style):
    texts = [
        form(style).reference(PROBLEM),
        written(style, GOOD),
        written(style, BROKEN),
        written(style, " sorry"),
    ]
    scores = scored(pool, texts, style=style)
    assert [(s.reward, s.notes["reason"]) for s in scores] == [
        (1, "proved"),
        (1, "proved"),
        (0, "error"),
        (0, "sorry"),
    ]
    assert scores[1].counts == {"reason/proved": 1, "tactic/have": 1, "tactic/omega": 1, "tactic/exact": 1}
    assert scores[2].notes["messages"][0]["severity"] == "error"


@pytest.mark.parametrize("style", STYLES)
def test_a_truncated_response_counts_only_if_its_code_was_closed(pool, style):
    whole = written(style, GOOD)
    unclosed = whole.removesuffix("\n```\nDone.")
    scores = scored(
        pool, [Response(whole, True), Response(unclosed, True), Response(unclosed, False)], style=style
    )
    assert [score.notes["reason"] for score in scores] == ["proved", "truncated", "proved"]


def test_a_completion_ends_at_its_first_fence(pool):
    assert scored(pool, [written("completion", BROKEN) + written("reasoning", GOOD)])[0].reward == 0


def test_prompts_show_the_problem():
    code = f"```lean4\nopen Nat\n/-- Ends a comment: - / $x -/\n{STATEMENT}"
    assert (form("completion").prompt(PROBLEM).text, form("completion").prompt(PROBLEM).chat) == (code, False)
    assert form("auto").prompt(PROBLEM).text.endswith(code + "\n  sorry\n```")
    assert form("reasoning", "{x} $$ $statement!").prompt(PROBLEM).text == f"{{x}} $ {STATEMENT}!"
    assert choose_format(Prompting(), has_chat_template=False).style == "completion"
    for style, template in [
        ("reasoning", "no place"),
        ("reasoning", "$statement $goal"),
        ("completion", "$statement."),
    ]:
        with pytest.raises(UsageError, match="--prompt-template"):
            form(style, template)


def test_a_statement_that_does_not_elaborate_is_not_scored(pool):
    with pytest.raises(BadPrompt, match="typo"):
        scored(pool, [" rfl"], problem=replace(PROBLEM, statement="theorem t : typo = 5 := by"))


def test_a_failure_of_lean_is_not_scored():
    with LeanPool() as closed:
        pass
    with pytest.raises(LeanFailure):
        scored(closed, [written("completion", GOOD)])


@pytest.mark.parametrize(
    ("repaired", "before", "after", "used"),
    [(True, 2, 2, True), (True, 2, 3, True), (False, 2, 2, False), (True, 1, 1, False), (True, 3, 2, False)],
)
def test_each_clause_on_the_repaired_proof(repaired, before, after, used):
    repair = Repair(repaired, "", "", before, after)
    assert conditions.usable("conditioned", repair) == used
    assert conditions.usable("always", repair) == repaired


@pytest.mark.parametrize("style", STYLES)
def test_conditioned_repair_uses_only_proofs_that_keep_their_depth(pool, style):
    scores = scored(
        pool, [written(style, t) for t in (BROKEN, SHALLOWER, FLAT)], style=style, rule="conditioned"
    )
    assert [(s.reward, s.counts["repairs_found"], bool(s.replacement)) for s in scores] == [
        (0, 1, True),
        (0, 1, False),
        (0, 1, False),
    ]
    (tactic,) = scores[0].notes["repair"]["tactics"]
    assert scores[0].replacement.text == written(style, GOOD.replace("omega", tactic))
    assert (
        scored(pool, [scores[0].replacement.text], style=style)[0].reward == scores[0].replacement.reward == 1
    )


def test_a_group_with_a_success_is_repaired_only_by_direct_replacement(pool):
    group = [written("completion", tactics) for tactics in (GOOD, BROKEN, SHALLOWER, FLAT)]
    assert [(s.counts["repairs_tried"], s.replacement) for s in scored(pool, group, rule="conditioned")] == [
        (0, None)
    ] * 4
    assert [bool(s.replacement) for s in scored(pool, group, rule="always")] == [False, True, True, True]


def test_a_worker_that_cannot_load_a_checked_problem_gives_no_reward(pool, monkeypatch):
    monkeypatch.setattr(
        pool, "verify", lambda *_, **__: rejection(Reason.BAD_PROBLEM, "Lean ran out of memory.")
    )
    with pytest.raises(BadPrompt, match="out of memory"):
        scored(pool, [written("completion", GOOD)])


def test_a_score_has_only_the_first_error_unless_more_are_wanted(pool):
    class Reviewing(LeanTask):
        def review(self, prompt, responses, scores):
            pass

    def judged(kind=LeanTask, all_errors=False, **options):
        task = kind([PROBLEM], pool, form("completion"), all_errors=all_errors, **options)
        (score,) = task.score(task.prompts()[0], [response])
        return task, score, [message["text"] for message in score.notes["messages"]]

    response = Response(written("completion", "\n  have : a = b := by skip\n  exact missing"))
    task, score, texts = judged()
    assert texts == ["unsolved goals"]
    prompt = task.prompts()[0]
    for feedback in (task.revise(prompt, response, score).text, task.reply(prompt, response, 0)):
        assert "⊢ a = b" in feedback
        assert "Unknown identifier `missing`" in feedback
    for *_, texts in (judged(all_errors=True), judged(turns=2), judged(Reviewing)):
        assert len(texts) == 2
        assert texts[0].endswith("⊢ a = b")
