"""The rows that `plpo verify` and `plpo repair` take."""

import json
import pickle

import pytest

from lean_bridge.errors import BadInput
from lean_bridge.problem import Problem
from lean_bridge.reading import given_id, read_attempts
from tests.lean_bridge.rows import STATEMENT, lines


def test_attempts_are_taken_as_given(saved):
    rows = [
        {"id": "x", "header": "open Nat", "statement": "example : True := by ", "response": " text\r\n"},
        {"Statement": STATEMENT, "Response": "", "header": None},
    ]
    assert read_attempts(saved("\ufeff" + lines(rows))) == [
        (Problem("x", "open Nat\n", "example : True := by "), " text\r\n"),
        (Problem("2", "", STATEMENT), ""),
    ]
    assert read_attempts(saved("\n")) == []


@pytest.mark.parametrize("identifier", ["7", 7, 0.5, None, False, ["a", 1]])
def test_an_attempt_s_id_comes_back_as_it_was_given(saved, identifier):
    [(problem, _)] = read_attempts(saved(lines([{"id": identifier, "statement": STATEMENT, "response": ""}])))
    assert isinstance(problem.id, str)
    assert json.dumps(given_id(pickle.loads(pickle.dumps(problem)))) == json.dumps(identifier)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"statement": STATEMENT, "answer": ""}, "no column named response; the row has statement, answer"),
        ({"statement": STATEMENT, "response": None}, "`response` must be text, not None"),
        ({"statement": "", "response": ""}, "the statement is empty"),
    ],
)
def test_a_malformed_attempt_is_reported(saved, row, cause):
    with pytest.raises(BadInput, match=rf"rows\.jsonl, line 2: {cause}"):
        read_attempts(saved("\n" + lines([row])))
