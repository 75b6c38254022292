"""Split Lean text into a header, a statement and a proof, without running Lean."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from lean_bridge.lexing import code_of, comment_text, opaque_spans

# Each look-behind follows its word so that the search can skip ahead to the word's first letter.
_KEYWORD = re.compile(r"(?:theorem(?<![\w.'`]theorem)|lemma(?<![\w.'`]lemma))(?=\s+[^\W\d])")
# The usual row, recognised in one pass. Opening a large file asks this of every row.
_PLAINLY_A_THEOREM = re.compile(
    r"""(?: (?!theorem|lemma)
            (?: /--?+ (?:[^-]*+(?<!/)-)+? / \s*+                      # a comment with none inside it
              | (?:[^-/"«\n]++|[-/](?!-))*+ (?:--[^\n]*+)? \n ) )*+   # a line with no string
        (?:theorem|lemma) \s+ [^\W\d]""",
    re.VERBOSE,
)
_MODIFIERS = r"private|protected|public|nonrec|noncomputable|partial|unsafe|local|scoped"
COMMAND = re.compile(
    r"^(?:@\[|#(?:eval|check|print|guard|reduce|synth|align|exit)"
    rf"|(?:{_MODIFIERS}|import|open|set_option|namespace|section|end|variable|universe"
    r"|include|omit|attribute|theorem|lemma|example|def|abbrev|instance|structure|class|inductive|axiom"
    r"|opaque|mutual|notation|infix[lr]?|prefix|postfix|macro|macro_rules|syntax)(?![\w.']))",
    re.MULTILINE,
)
_LAST_MODIFIER = re.compile(rf"(?:@\[[^\]]*\]|(?<!\S)(?:{_MODIFIERS}))\Z")
_SCOPED_COMMAND = re.compile(r"\s*(?:open|set_option|variable|include|omit|attribute|universe)\b.*\sin\s*")
_SIGNATURE_TOKEN = re.compile(
    r"(?P<open>[(\[{⟨⦃])|(?P<close>[)\]}⟩⦄])|(?P<assign>:=)"
    r"|(?P<arm>\n *+\| (?=(?:(?!fun|λ).)*=>))"
    r"|(?<![\w.'])(?:(?P<binder>let|have|letI|haveI|let_fun)|(?P<cases>match|fun)|(?P<where>where))(?![\w'])"
)
_TACTICS_OR_NOTHING = re.compile(r":=\s*+(?:by\b|sorry\b|\Z)")
_UNPROVED_ENDING = re.compile(r":=\s*+(?:by\s*+)?(?:sorry\s*+)?\Z")
_NO_PROOF = re.compile(r"(?::=)?\s*+(?:by)?\s*+\Z")
SORRY = re.compile(r"(?<![\w.'])(?:sorry|admit)(?![\w'])")


@dataclass(frozen=True)
class Theorem:
    """A theorem's place in a text."""

    lead: int
    """Where its comment, attributes and modifiers start."""
    start: int
    end: int
    name: str
    informal: str
    statement: str
    proved: bool


def has_theorem(text: str) -> bool:
    """Whether `theorems_in` would find anything, at a fraction of its cost."""
    return bool(_PLAINLY_A_THEOREM.match(text) or _KEYWORD.search(code_of(text)))


def theorems_in(text: str) -> list[Theorem]:
    """Each `theorem` and `lemma`, in order."""
    code = code_of(text)
    starts = [found.start() for found in _KEYWORD.finditer(code)]
    floors, limits = [0, *starts], [*starts[1:], len(code)]
    return [_theorem(text, code, *span) for span in zip(floors, starts, limits, strict=False)]


def signature_of(statement: str) -> str:
    """The statement without its `:= by`."""
    return statement.removesuffix(":= by").rstrip()


def as_header(text: str) -> str:
    """The text before a theorem, made to stand alone: a last `open X in` becomes `open X`."""
    start = scoped_start(text)
    scoped = text[start:]
    cuts = [found.start() for found in re.finditer(r"\sin(?!\S)", code_of(scoped))]
    pieces = zip([0, *(cut + len(" in") for cut in cuts)], [*cuts, len(scoped)], strict=True)
    header = text[:start] + "".join(scoped[left:right] for left, right in pieces)
    return with_newline(header.rstrip(" \t").lstrip("\n"))


def scoped_start(text: str) -> int:
    """Where the `open X in` lines at the end of `text` start. They apply only to what comes next."""
    code = code_of(text)
    first = end = len(text)
    while end > 0:
        start = code.rfind("\n", 0, end) + 1
        if _SCOPED_COMMAND.fullmatch(code, start, end):
            first = start
        elif code[start:end].strip():
            break
        end = start - 1
    return first


def with_newline(header: str) -> str:
    if not header.strip():
        return ""
    return header if header.endswith("\n") else header + "\n"


def _theorem(text: str, code: str, floor: int, start: int, limit: int) -> Theorem:
    following = COMMAND.search(code, start + 1, limit)
    declaration = code[start : following.start() if following else limit].rstrip()
    body = _signature_end(declaration)
    if text.startswith(":= by", start + body):
        statement = text[start : start + body] + ":= by"
    else:
        statement = text[start : start + len(declaration[:body].rstrip())] + " := by"
    lead, informal = _lead(text[floor:start], code[floor:start])
    name = re.match(r"\w+\s+([^\s:(\[{⦃]*)", declaration)
    return Theorem(
        lead=floor + lead,
        start=start,
        end=start + len(declaration),
        name=text[start + name.start(1) : start + name.end(1)].rstrip(".") if name else "",
        informal=informal,
        statement=statement,
        proved=not (_NO_PROOF.match(declaration, body) or SORRY.search(declaration, body)),
    )


def _signature_end(code: str) -> int:
    """Where the proof of the declaration `code` begins."""
    candidates = list(_proof_openings(code))
    for position in candidates:
        if not code.startswith(":=", position) or _TACTICS_OR_NOTHING.match(code, position):
            return position if code.startswith(":=", position) else candidates[0]
    if candidates:
        return candidates[0]
    # Either there is no proof, or the brackets do not balance, which is for Lean to report.
    ending = _UNPROVED_ENDING.search(code)
    return ending.start() if ending else len(code)


def _proof_openings(code: str) -> Iterator[int]:
    """Each `:=`, `where` and `| pattern =>` that no bracket, `let` or `match` accounts for."""
    depth = binders = 0
    in_cases = False
    for token in _SIGNATURE_TOKEN.finditer(code):
        kind = token.lastgroup
        depth += (kind == "open") - (kind == "close")
        if depth != 0:
            continue
        if kind == "binder":
            binders += 1
        elif kind == "cases":
            in_cases = True
        elif kind == "assign" and binders:
            binders -= 1
        elif kind in ("assign", "where") or (kind == "arm" and not in_cases and not binders):
            yield token.start()


def _lead(text: str, code: str) -> tuple[int, str]:
    """Where the block comments and modifiers at the end of `text` start, and the last comment's words."""
    lead, end = len(code), len(code.rstrip())
    while modifier := _LAST_MODIFIER.search(code, max(end - 200, 0), end):
        lead = end = modifier.start()
        while end and code[end - 1].isspace():
            end -= 1
    comments = [
        (start, stop)
        for start, stop in opaque_spans(text)
        if start >= end and text.startswith("/-", start) and not text.startswith("/-!", start)
    ]
    if not comments:
        return lead, ""
    return min(lead, comments[0][0]), comment_text(text[slice(*comments[-1])])
