"""Reconcile the texts of one problem, which data sets give with overlaps: header, statement and proof."""

import re
import textwrap
from collections import Counter
from typing import TypeAlias

from lean_bridge.lexing import code_of
from lean_bridge.reading.theorems import COMMAND, SORRY, has_theorem, theorems_in, with_newline

_Command: TypeAlias = tuple[str, str]
"""A command's words without comments, and its text with the comments and blank lines before it."""

_FENCED = re.compile(r"```(?:lean4?)?\n(.*)```", re.DOTALL)
_ONLY_ATTRIBUTES = re.compile(r"(?:@\[[^\]]*\] ?)+")


def joined_header(given: str, inside_statement: str) -> str:
    """One header from a header column and the text before the theorem: imports first, nothing twice."""
    if not given.strip() or not inside_statement:
        return inside_statement or with_newline(given)
    first = _commands(given)
    commands = first + _not_in(first, _commands(inside_statement))
    commands.sort(key=lambda command: not command[0].startswith("import "))
    if commands == first:
        return with_newline(given)
    return with_newline("\n".join(text.removeprefix("\n") for _, text in commands))


def whole_proof(proof: str, header: str, statement: str) -> str:
    """A whole file, a whole theorem or bare tactics, as code that follows `header`. Unfinished gives ""."""
    if fenced := _FENCED.fullmatch(proof.strip()):
        proof = fenced[1]
    theorems = theorems_in(proof)
    if not theorems:
        return "" if SORRY.search(code_of(proof)) else _after_statement(proof, statement)
    last = theorems[-1]
    own = _not_in(_commands(header), _commands(proof[: last.lead]))
    helpers = "".join(text for key, text in own if not key.startswith("import "))
    if not last.proved or SORRY.search(code_of(helpers)):
        return ""
    gap = proof[len(proof[: last.lead].rstrip()) : last.lead]
    return (helpers + (gap if "\n" in gap else "\n") + proof[last.start : last.end]).strip()


def whole_attempt(attempt: str, statement: str) -> str:
    """The same forms of an attempt that may be wrong in any way, so that nothing in it is tidied."""
    if fenced := _FENCED.fullmatch(attempt.strip()):
        attempt = fenced[1]
    return attempt.strip() if has_theorem(attempt) else _after_statement(attempt, statement)


def as_tactics(body: str) -> str:
    """What follows a theorem's type, as tactics that begin in the first column."""
    body = body.rstrip()
    opening = re.match(r"\s*(?::=\s*(?P<by>by\b)?|(?P<where>where\b))?", body)
    assert opening
    rest = body[opening.end() if opening[0].strip() else 0 :]
    first, _, later = rest.partition("\n")
    later = textwrap.dedent(later)
    if opening["by"]:
        return f"{first.strip()}\n{textwrap.indent(later, '  ')}".rstrip() if first.strip() else later
    term = f"{first.strip()}\n{textwrap.indent(later, '  ')}".rstrip() if first.strip() or not later else ""
    term = term or ("\n" + textwrap.indent(later, "  ") if "\n" in later else later)
    before, after = ("{ ", " }") if opening["where"] else ("@fun " * (not opening[0].strip()), "")
    return f"exact {before}{term}{after}".replace(" \n", "\n")


def _after_statement(proof: str, statement: str) -> str:
    if code_of(proof).strip() in ("", "by", ":= by"):
        return ""
    signature = statement.removesuffix(":= by")
    if proof.lstrip().startswith(":="):
        return signature + proof.strip()
    if re.match(r"\s*by\s", proof):
        return f"{signature}:= {proof.strip()}"
    return f"{statement}\n" + textwrap.indent(textwrap.dedent(proof).strip("\n").rstrip(), "  ")


def _not_in(header: list[_Command], commands: list[_Command]) -> list[_Command]:
    """`commands`, less one copy of each of the header's."""
    unmatched = Counter(key.removesuffix(" in") for key, _ in header)
    kept = []
    for key, text in commands:
        unmatched[key.removesuffix(" in")] -= 1
        if unmatched[key.removesuffix(" in")] < 0:
            kept.append((key, text))
    return kept


def _commands(text: str) -> list[_Command]:
    code = code_of(text)
    commands, done = [], 0
    for limit in [*(found.start() for found in COMMAND.finditer(code)), len(code)]:
        end = done + len(code[done:limit].rstrip())
        spaced = " ".join(code[done:end].split())
        if spaced and not _ONLY_ATTRIBUTES.fullmatch(spaced):
            commands.append((_key(text[done:end], code[done:end]), text[done:end]))
            done = end
    return commands


def _key(text: str, code: str) -> str:
    """The words of a command, its literals included."""
    return " ".join(text[word.start() : word.end()] for word in re.finditer(r"\S+", code))
