from dataclasses import replace
from itertools import combinations
from statistics import fmean

import pytest

from plpo_jax.evaluation.evaluate import evaluate
from plpo_jax.learner.packing import Sample
from plpo_jax.runs.records import read_rows
from plpo_jax.settings import Attempts, EvalSettings, Limits
from plpo_jax.task import BadPrompt, Prompt, Replacement, Score
from tests import toy
from tests.plpo_jax.learner import plain

PARAMS = toy.random_params(scale=0.05)
ATTEMPTS = Attempts(samples=2, rounds=3, seeds=2, problems_at_once=8, temperature=plain.TEMPERATURE)
SETTINGS = EvalSettings(attempts=ATTEMPTS, limits=toy.LIMITS)


class StartsWithA(toy.Letters):
    """A revision's prompt is the failed response's first letter, then its score's note."""

    def __init__(self, calls=10**6):
        self.calls = calls

    def prompts(self):
        return [*super().prompts(), Prompt("long", "a" * 50), Prompt("bad", "g")]

    def score(self, prompt, responses):
        self.calls -= 1
        if self.calls < 0:
            raise ConnectionError("the judge is down")
        if prompt.id == "bad":
            raise BadPrompt("no")
        return [Score(0.5, success=r.text.startswith("a"), notes={"note": prompt.id}) for r in responses]

    def repair(self, prompt, responses, scores, seed):
        fix = Replacement("a", 1.0)
        return [
            replace(s, replacement=fix) if r.text[:1] == "b" else s
            for r, s in zip(responses, scores, strict=True)
        ]

    def revise(self, prompt, response, score):
        return (
            replace(prompt, text=response.text[0] + score.notes["note"])
            if response.text[:1].isalpha()
            else None
        )


def run(out, task=None, settings=SETTINGS):
    summary = evaluate(toy.model(PARAMS), task or StartsWithA(), settings, out)
    return summary, [row for row in read_rows(out / "attempts.jsonl") if row["samples"]]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return run(tmp_path_factory.mktemp("eval"))


def test_the_summary_follows_from_the_saved_attempts(whole):
    summary, rows = whole
    solved = [[sample["solved"] for sample in row["samples"]] for row in rows]
    assert [summary[name] for name in ("problems", "long_prompts", "bad_prompts", "samples")] == [21, 1, 1, 6]
    for k in (1, 2, 4, 6):
        expected = fmean(any(subset) for group in solved for subset in combinations(group, k))
        assert summary[f"pass_at_{k}"] == pytest.approx(expected)
    assert 0 < summary["pass_at_1"] < summary["pass_at_6"]
    assert summary["by_seed"]["ara"] == pytest.approx(
        [fmean(map(fmean, half)) for half in (solved[:21], solved[21:])]
    )
    assert solved[:21] != solved[21:]
    assert not any("replacement" in sample for row in rows for sample in row["samples"])


def test_each_round_revises_every_failure_of_the_last_until_one_passes(whole):
    for row in whole[1]:
        rounds = [row["samples"][:2], *row["revisions"]]
        passed = [any(sample["solved"] for sample in group) for group in rounds]
        assert passed in ([True], [False, True], [False, False, True], [False] * 3)
        for earlier, later in zip(rounds, rounds[1:], strict=False):  # noqa: RUF007
            firsts = [sample["response"][:1] for sample in earlier]
            assert [s["prompt"] for s in later] == [
                c + row["id"] if c.isalpha() else row["prompt"] for c in firsts
            ]
    assert {len(row["revisions"]) for row in whole[1]} == {0, 1, 2}


def test_an_interrupted_evaluation_resumes_without_repeating_its_work(whole, tmp_path):
    with pytest.raises(ConnectionError):
        run(tmp_path, StartsWithA(calls=200))
    assert 0 < len(read_rows(tmp_path / "attempts.jsonl")) < 42
    with (tmp_path / "attempts.jsonl").open("a") as file:
        file.write('{"seed": 1, "ind')
    assert run(tmp_path, StartsWithA(calls=200)) == whole
    assert run(tmp_path, StartsWithA(calls=0)) == whole


def test_other_feedback_comes_from_another_problem_and_repair_is_reported_apart(whole, tmp_path):
    attempts = replace(ATTEMPTS, feedback="other", seeds=1)
    summary, rows = run(tmp_path, settings=replace(SETTINGS, attempts=attempts, repair=True))
    revised = [
        (row, s)
        for row in rows
        for group in row["revisions"][:1]
        for s in group
        if s["prompt"] != row["prompt"]
    ]
    assert revised
    assert all(sample["prompt"][1:] != row["id"] for row, sample in revised)
    assert summary["pass_at_1"] == pytest.approx(whole[0]["by_seed"]["pass_at_1"][0])
    firsts = [sample["response"][:1] for row in rows for sample in row["samples"]]
    assert summary["repaired_pass_at_1"] == pytest.approx(fmean(first in ("a", "b") for first in firsts))


def test_entropy_is_that_of_the_tempered_policy(tmp_path):
    limits = Limits(max_prompt_tokens=12, max_response_tokens=1)
    summary, rows = run(tmp_path, settings=EvalSettings(attempts=replace(ATTEMPTS, rounds=1), limits=limits))
    prompts = [Sample(toy.tokenizer().encode_prompt(row["prompt"], chat=False), (0,)) for row in rows]
    assert summary["entropy"] == pytest.approx(
        float(plain.logprobs(PARAMS, prompts)[1][:, 0].mean()), abs=1e-5
    )
