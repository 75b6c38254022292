from itertools import combinations
from statistics import fmean

import pytest
from scipy.stats import binom

from plpo_jax.runs.records import read_rows
from plpo_jax.settings import Attempts, EvalSettings
from plpo_jax.task import Prompt, Score
from plpo_jax.training.evaluation import evaluate, pass_at_k
from tests import toy


@pytest.mark.parametrize("k", [1, 2, 5, 7])
def test_pass_at_k_is_unbiased(k):
    mean = sum(binom.pmf(solved, 7, 0.3) * pass_at_k(7, solved, k) for solved in range(8))
    assert mean == pytest.approx(1 - 0.7**k)


class HasA(toy.Letters):
    def prompts(self):
        return [*super().prompts(), Prompt("long", "a" * 50)]

    def score(self, prompt, responses):
        return [Score(0.9, success=True) if "a" in response.text else Score(0.1) for response in responses]

    def repair(self, *inputs):
        raise AssertionError("evaluation must not repair")


def test_the_summary_follows_from_the_saved_attempts(tmp_path):
    settings = EvalSettings(attempts=Attempts(samples=6), limits=toy.LIMITS)
    summary = evaluate(toy.model(toy.random_params(scale=0.05)), HasA(), settings, tmp_path)
    solved = [
        [sample["solved"] for sample in group["samples"]] for group in read_rows(tmp_path / "attempts.jsonl")
    ]
    assert (summary["problems"], summary["long_prompts"], len(solved)) == (21, 1, 21)
    for k in (1, 2, 4, 6):
        assert summary[f"pass_at_{k}"] == pytest.approx(
            fmean(any(c) for group in solved for c in combinations(group, k))
        )
    assert 0 < summary["pass_at_1"] < summary["pass_at_6"]
