"""The model-labelled verdict cases, on real Lean."""

import json
from pathlib import Path

import pytest

from lean_bridge.problem import Problem

CASES = [json.loads(line) for line in (Path(__file__).parent / "data/verdict_cases.jsonl").open("rb")]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_verdict_case(pool, case):
    verdict = pool.verify(Problem(case["id"], case["header"], case["statement"]), case["response"])
    assert verdict.proved == (case["expected"] == "proved"), verdict
