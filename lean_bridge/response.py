"""Finding the answer in a model's response."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

from lean_bridge import lexing, source

_FENCE = re.compile(r"`{3,}(?:[ \t]*(?P<language>[\w+-]+(?: 4)?)?[ \t]*\r?\n)?")


@dataclass(frozen=True)
class CodeBlock:
    code: str
    start: int
    end: int
    """`code` is `response[start:end]`."""
    language: str
    closed: bool


def find_code(response: str) -> CodeBlock | None:
    """The answer: the last Lean block, even if the response ends before its closing fence."""
    blocks = _lean_blocks(response)
    return blocks[-1] if blocks else None


def fenced(code: str) -> str:
    """A response whose answer is the code."""
    return f"```lean4\n{code}\n```"


def defused(text: str, code: str) -> str:
    """The text, with apostrophes for the fences in its copies of some trusted code. Its comments may hold some."""
    return text.replace(code, code.replace("```", "'''")) if "```" in code else text


def has_complete_code(response: str) -> bool:
    """Whether the response has a Lean block with its closing fence."""
    return any(block.closed for block in _lean_blocks(response))


def without_header(code: str, header: str) -> str:
    """The code with its imports and its copies of the header's commands blanked. Nothing else moves."""
    unseen = Counter(_header_commands(header))
    masked = lexing.mask(code)
    pieces, done = [], 0
    for span in source.commands(code):
        words = tuple(masked[span].split())
        if unseen[words] > 0 or (words[0] == "import" and "\n" not in masked[span]):
            unseen[words] -= 1
            pieces += [code[done : span.start], lexing.blank(code[span])]
            done = span.stop
    return "".join(pieces) + code[done:]


@lru_cache(maxsize=1024)
def _header_commands(header: str) -> tuple[tuple[str, ...], ...]:
    masked = lexing.mask(header)
    return tuple(tuple(masked[span].split()) for span in source.commands(header))


def _lean_blocks(response: str) -> list[CodeBlock]:
    """The blocks marked as Lean or, if there are none, those that name no language."""
    blocks = [block for block in _blocks(response) if block.code.strip()]
    marked = [block for block in blocks if block.language in ("lean", "lean4", "lean 4")]
    return marked or [block for block in blocks if not block.language]


def _blocks(response: str) -> list[CodeBlock]:
    def block(opener: re.Match[str], end: int, *, closed: bool) -> CodeBlock:
        language = (opener["language"] or "").lower()
        return CodeBlock(response[opener.end() : end], opener.end(), end, language, closed)

    blocks, opener = [], None
    for fence in _FENCE.finditer(response):
        if opener is None:
            opener = fence if fence[0].endswith("\n") else None
        else:
            # A fence that names Lean opens a block, even if the one before was never closed.
            reopens = (fence["language"] or "").lower().startswith("lean")
            blocks.append(block(opener, fence.start(), closed=not reopens))
            opener = fence if reopens else None
    return [*blocks, block(opener, len(response), closed=False)] if opener else blocks
