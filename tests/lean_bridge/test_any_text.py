"""The parsers of a model's output, on any text: none raises, and every position that they give is in the text."""

from hypothesis import given, settings
from hypothesis import strategies as st

from lean_bridge import lexing
from lean_bridge.outline import depth, outline, tactic_at, walk
from lean_bridge.response import find_code, without_header
from lean_bridge.tactics import count_tactics

PIECES = [
    *(
        "theorem t : p",
        "example",
        "def",
        "import X",
        "open Nat",
        "have h",
        "calc",
        "induction n",
        "with",
        "case",
        "where",
    ),
    *("by", ":=", "=>", "|", "·", ".", "<;>", ";", ",", "_", "omega", "sorry", "fun", "first", "in", "@["),
    *("(", ")", "[", "]", "{", "}", "⟨", "⟩", "«", "»", '"', "'", "\\", "r#", "--", "/-", "-/", "/--"),
    *(" ", " ", "\n", "\n  ", "\n    ", "\r\n", "\t", "```", "```lean4\n", "```\n"),
]
TEXTS = st.lists(st.sampled_from(PIECES) | st.characters(), max_size=40).map("".join)
SEEDED = settings(max_examples=500, derandomize=True, deadline=None)


@SEEDED
@given(TEXTS, TEXTS)
def test_extraction_moves_no_character(response, header):
    if block := find_code(response):
        assert block.code == response[block.start : block.end]
    assert len(lexing.mask(response)) == len(lexing.code_of(response)) == len(response)
    assert [c == "\n" for c in without_header(response, header)] == [c == "\n" for c in response]


@SEEDED
@given(TEXTS)
def test_an_outline_stays_in_order_within_its_text(text):
    code = "theorem t : p := by\n  " + text
    commands = outline(code)
    for block in walk([block for command in commands for block in command.blocks]):
        places = [
            block.start,
            *(place for step in block.steps for place in (step.start, step.end)),
            len(code),
        ]
        assert places == sorted(places)
    assert depth(code) >= 0 and all(count > 0 for count in count_tactics(code).values())
    assert all(len(tactic_at(code, commands, offset)) <= len(code) for offset in range(0, len(code) + 1, 3))
