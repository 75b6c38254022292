"""Just enough of Lean's lexical rules to tell code from comments and literals."""

import re
from collections.abc import Iterator

_OPAQUE = re.compile(
    r"""--[^\n]*
      | /-
      | "(?:[^"\\]|\\.)*+"?
      | r(?<![\w'.]r)(\#{0,8})".*?(?:"\1|\Z)
      | '(?<![\w'!?]')(?:[^'\\\n]|\\.)'
      | «[^»]*+»?""",
    re.VERBOSE | re.DOTALL,
)
_COMMENT_EDGE = re.compile(r"/-|-/")


def opaque_spans(text: str) -> Iterator[tuple[int, int]]:
    """Where the comments, strings, characters and «quoted names» are. An unclosed one runs to the end."""
    end = 0
    while found := _OPAQUE.search(text, end):
        end = _comment_end(text, found.end()) if found[0] == "/-" else found.end()
        yield found.start(), end


def code_of(text: str) -> str:
    """`text` at the same offsets, with comments turned into spaces and literals into underscores."""
    pieces, done = [], 0
    for start, end in opaque_spans(text):
        pieces += [text[done:start], (" " if text[start] in "-/" else "_") * (end - start)]
        done = end
    return "".join([*pieces, text[done:]])


def comment_text(text: str) -> str:
    """The words of `text` if it is a block comment or a doc comment, and otherwise all of it."""
    text = text.strip()
    if text.startswith("/-") and text.endswith("-/"):
        return text[2:-2].removeprefix("-").strip()
    return text


def _comment_end(text: str, inside: int) -> int:
    depth = 1
    # The third character of `/--` belongs to the opening, so `/--/` does not close.
    for edge in _COMMENT_EDGE.finditer(text, inside + text.startswith("-", inside)):
        depth += 1 if edge[0] == "/-" else -1
        if depth == 0:
            return edge.end()
    return len(text)
