"""Lean text as text: its tokens, its positions, and where its commands begin."""

import re
from typing import NamedTuple

from lean_bridge.lexing import mask

_COMMAND = re.compile(
    r"@\[|#\w|(?:import|open|set_option|namespace|section|end|universe|variable|attribute|export|include|omit"
    r"|theorem|lemma|example|def|abbrev|instance|structure|class|inductive|axiom|opaque|mutual"
    r"|private|protected|noncomputable|partial|unsafe|nonrec|local|scoped"
    r"|notation|infix[lr]?|prefix|postfix|syntax|macro|macro_rules|elab|elab_rules|declare_syntax_cat)(?![\w'.])"
)
_ONLY_MODIFIERS = re.compile(r"(?:@\[[^\]]*\]|private|protected|noncomputable|partial|unsafe|nonrec|\s)*")
_TOKEN = re.compile(r"<;>|:=|=>|<\|>?|\|[|>]+|::|∃!|\w[\w'.?!]*|\S|\n")
_BRACKETS = {"(": ")", "[": "]", "{": "}", "⟨": "⟩", "⦃": "⦄"}


class Token(NamedTuple):
    text: str
    start: int
    end: int
    column: int
    first: bool
    """Whether it is the first on its line."""


def commands(code: str) -> list[slice]:
    """The top-level commands, judged by keyword and indentation. Each has its docstring and modifiers."""
    masked = mask(code)
    lines = list(re.finditer(r"^( *)(\S(?:.*\S)?)", masked, re.MULTILINE))
    spans: list[slice] = []
    for line in lines:
        begins = len(line[1]) <= len(lines[0][1]) and _COMMAND.match(line[2])
        if spans and (not begins or _ONLY_MODIFIERS.fullmatch(masked[spans[-1]])):
            spans[-1] = slice(spans[-1].start, line.end())
        else:
            docstring = code.find("/--", spans[-1].stop if spans else 0, line.start(2))
            is_docstring = docstring >= 0 and not code[code.rfind("\n", 0, docstring) + 1 : docstring].strip()
            spans.append(slice(docstring if is_docstring else line.start(2), line.end()))
    return spans


def tokens(masked: str, span: slice) -> list[Token]:
    found: list[Token] = []
    line_start = masked.rfind("\n", 0, span.start) + 1
    for match in _TOKEN.finditer(masked, span.start, span.stop):
        if match[0] == "\n":
            line_start = match.end()
        else:
            first = not found or found[-1].start < line_start
            found.append(Token(match[0], match.start(), match.end(), match.start() - line_start, first))
    return found


def match_brackets(found: list[Token]) -> dict[int, int]:
    """The index of each opening bracket's partner. One that has none is left out."""
    partners, unclosed = {}, []
    for index, token in enumerate(found):
        if token.text in _BRACKETS:
            unclosed.append(index)
        elif unclosed and token.text == _BRACKETS[found[unclosed[-1]].text]:
            partners[unclosed.pop()] = index
    return partners


def unclosed_brackets(masked: str) -> list[int]:
    """The offset of each opening bracket that has no partner."""
    found = tokens(masked, slice(0, len(masked)))
    partners = match_brackets(found)
    return [token.start for i, token in enumerate(found) if token.text in _BRACKETS and i not in partners]


def offset_of(code: str, line: int, column: int) -> int:
    """A position as Lean gives it, with lines from 1 and columns from 0, as an index into the code."""
    lines = code.split("\n", line - 1)
    return min(len(code), len(code) - len(lines[-1]) + column)


def position_of(code: str, offset: int) -> tuple[int, int]:
    return code.count("\n", 0, offset) + 1, offset - code.rfind("\n", 0, offset) - 1
