"""Problems and cases that several test files use."""

import json
from pathlib import Path
from typing import Any

from lean_bridge.problem import Problem
from lean_bridge.response import fenced

DATA = Path(__file__).parent / "data"

SUCCESSOR = Problem("successor", "", "theorem demo (a b : Nat) (h : a < b) : a + 1 ≤ b := by")
WITNESS = Problem("witness", "", "theorem demo (a b : Nat) (h : a < b) : ∃ c, b = a + c + 1 := by")
TOTAL = Problem(
    "total",
    "def total : Nat → Nat\n  | 0 => 0\n  | n + 1 => total n + 3\n",
    "theorem demo (n : Nat) : total n = 3 * n := by",
)


def read_cases(name: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (DATA / name).read_bytes().splitlines()]


def problem_of(case: dict[str, Any]) -> Problem:
    return Problem(case["id"], case["header"], case["statement"])


def theorem(problem: Problem, *lines: str) -> str:
    """The problem's statement, with these lines indented under it."""
    return "\n  ".join([problem.statement, *lines])


def answer(problem: Problem, *lines: str) -> str:
    return fenced(theorem(problem, *lines))
