"""A proof as a tree of tactic blocks, read from its layout.

Lean's own syntax tree will not do: an unknown tactic drops the rest of the proof from it, and the
community REPL does not give it out. An outline that is wrong can cost a repair, never a verdict.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from lean_bridge import lexing, source
from lean_bridge.source import Token

_MAX_NESTING = 60
_HAS_ARMS = {"induction", "cases", "match", "fun_induction", "fun_cases", "intro"}
_NAMES_A_CASE = {"case", "next"}
_STATES_A_FACT = {"have", "obtain", "replace"}
_TAKES_COMMA = {"∀", "∃", "∃!", "∑", "∏", "exists", "use"}
_AFTER_PROOF = {"termination_by", "decreasing_by", "where"}
_DECLARATION = re.compile(r"\b(?:theorem|lemma|example|def|abbrev)\b")


@dataclass(eq=False)
class Step:
    """One tactic, or one link of a `<;>` chain. Offsets count characters of the code."""

    start: int
    end: int
    blocks: list["Block"] = field(default_factory=list)
    chained: bool = False
    """Whether `<;>` joins it to the step before."""


@dataclass(eq=False)
class Block:
    """The tactics that must close one goal: after a `by`, a bullet or a case arm's `=>`."""

    head: int
    """Where the `by`, the bullet or the arm begins. Lean reports goals left open there."""
    start: int
    steps: list[Step] = field(default_factory=list)
    is_term: bool = False
    """A term that proves a theorem, a `have` or a `calc` step. It is one step, and adds no depth."""
    in_brackets: bool = False

    @property
    def end(self) -> int:
        return self.steps[-1].end if self.steps else self.start

    @property
    def depth(self) -> int:
        inner = max((block.depth for step in self.steps for block in step.blocks), default=0)
        return inner + (not self.is_term)


Path = list[tuple[Block, int]]
"""Blocks from the outermost in, each with the index of a step. One past the last stands for its end."""


def outline(code: str) -> list[Step]:
    """The commands in the code, each as a step. A declaration's blocks are its proof."""
    masked = lexing.mask(code)
    commands = []
    for span in source.commands(code):
        declares = _DECLARATION.search(masked, span.start, span.stop)
        proof = _Reader(source.tokens(masked, span)).declaration() if declares else []
        commands.append(Step(span.start, span.stop, proof))
    return commands


def bare_block(tactics: str) -> Block:
    """The outline of tactics that stand alone, with no theorem around them."""
    reader = _Reader(source.tokens(lexing.mask(tactics), slice(0, len(tactics))))
    return reader.block(0, _Scope(len(reader.tokens)))


def depth(code: str) -> int:
    """The deepest nesting of tactic blocks. A flat proof has 1, and code without a proof 0."""
    return max((max(1, block.depth) for step in outline(code) for block in step.blocks), default=0)


def walk(blocks: list[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        for step in block.steps:
            yield from walk(step.blocks)


def locate(steps: list[Step], offset: int) -> Path:
    """The blocks around an offset. The space after a step counts as part of it."""
    for block in (block for step in steps for block in step.blocks):
        if block.head <= offset <= block.end:
            begun = sum(step.start <= offset for step in block.steps)
            if not begun:
                return [(block, len(block.steps))]
            return [(block, begun - 1), *locate([block.steps[begun - 1]], offset)]
    return []


def tactic_at(code: str, commands: list[Step], offset: int) -> str:
    """The innermost tactic around an offset."""
    for block, index in reversed(locate(commands, offset)):
        if index < len(block.steps) and not block.is_term:
            return code[block.steps[index].start : block.steps[index].end]
    return ""


@dataclass(frozen=True)
class _Scope:
    """What ends the text that is being read."""

    limit: int
    """The index of the first token that is out of reach."""
    margin: int = -1
    """A line that starts at this column, or left of it, is no continuation."""
    bracket: str = ""
    in_arm: bool = False
    in_calc: bool = False
    nesting: int = 0


class _Reader:
    def __init__(self, tokens: list[Token]):
        self.tokens = tokens
        self._closer = source.match_brackets(tokens)
        self._at = 0

    def declaration(self) -> list[Block]:
        scope = _Scope(len(self.tokens))
        assignment = self._assignment(0, scope.limit)
        if assignment is None:  # Proved by equations.
            return self._blocks_within(scope)
        self._at = assignment + 1
        proof = self._proof(scope)
        if self._at < scope.limit and self._next.text not in _AFTER_PROOF:
            # Stray text after a proof: as a last step, it can be cut off like any other.
            proof.steps.append(Step(self._next.start, self.tokens[-1].end))
            return [proof]
        return [proof, *self._blocks_within(scope)]

    def block(self, head: int, scope: _Scope) -> Block:
        """The block that begins at the next token."""
        opener_end = self.tokens[self._at - 1].end if self._at else 0
        block = Block(head, opener_end, in_brackets=bool(scope.bracket))
        if self._at >= scope.limit or (self._next.first and self._next.column <= scope.margin):
            return block
        block.start = self._next.start
        inner = replace(scope, margin=self._next.column, in_calc=False, nesting=scope.nesting + 1)
        chained = False
        while True:
            block.steps.append(self._step(inner, outer_margin=scope.margin))
            block.steps[-1].chained = chained
            separator = self._next.text if self._at < scope.limit else ""
            chained = separator == "<;>"
            self._at += separator in (";", "<;>")
            if self._at >= scope.limit or self._next.text in _AFTER_PROOF:
                return block
            aligned = self._next.first and self._next.column >= inner.margin
            if not (aligned or chained or (separator == ";" and not self._next.first)):
                return block

    @property
    def _next(self) -> Token:
        return self.tokens[self._at]

    def _take(self) -> Token:
        self._at += 1
        return self.tokens[self._at - 1]

    def _proof(self, scope: _Scope) -> Block:
        """What follows a `:=`."""
        if self._at < scope.limit and self._next.text == "by":
            return self.block(self._take().start, scope)
        if self._at >= scope.limit or self._ends_step(scope, "", commas=0):
            return Block(self.tokens[self._at - 1].end, self.tokens[self._at - 1].end, is_term=True)
        step = self._step(replace(scope, nesting=scope.nesting + 1), outer_margin=scope.margin)
        return Block(step.start, step.start, [step], is_term=True, in_brackets=bool(scope.bracket))

    def _step(self, scope: _Scope, outer_margin: int) -> Step:
        first, word = self._at, self._next.text
        step = Step(self._next.start, self._next.end)
        fact = self._typed_assignment(scope) if word in _STATES_A_FACT else None
        commas, calc, arm = 0, False, None
        while self._at < scope.limit and (self._at == first or not self._ends_step(scope, word, commas)):
            index, token = self._at, self._take()
            commas += (token.text in _TAKES_COMMA) - (token.text == "," and commas > 0)
            if token.text == "calc":
                calc, scope = True, replace(scope, in_calc=False)
            if token.text in ("calc", "with"):
                scope = self._hanging(scope, outer_margin)
            if token.text == "|" and word in _HAS_ARMS and arm is None:
                arm = token.start
            if scope.nesting >= _MAX_NESTING:
                continue
            if index in self._closer:
                step.blocks += self._bracketed(index, scope)
            elif token.text == "by" or (index == first and self._is_bullet(index)):
                step.blocks.append(self.block(token.start, scope))
            elif token.text == "=>" and (arm is not None or word in _NAMES_A_CASE):
                head = step.start if arm is None else arm
                step.blocks.append(self.block(head, replace(scope, in_arm=arm is not None)))
                arm = None
            elif index == fact or (calc and token.text == ":="):
                step.blocks.append(self._proof(replace(scope, in_calc=calc)))
        step.end = self.tokens[self._at - 1].end
        return step

    def _ends_step(self, scope: _Scope, word: str, commas: int) -> bool:
        token = self._next
        if token.text in (";", "<;>", *_AFTER_PROOF):
            return True
        if token.first:
            if token.text == "_" and scope.in_calc:
                return True
            return token.column < scope.margin or (token.column == scope.margin and token.text not in "|_")
        if token.text == ",":
            return scope.bracket != "" and commas == 0
        return token.text == "|" and scope.in_arm and word not in _HAS_ARMS and self._arrow_follows()

    def _hanging(self, scope: _Scope, outer_margin: int) -> _Scope:
        """The lines after a closing `with` or `calc` may begin left of their own tactic."""
        if self._at < scope.limit and self._next.first and outer_margin <= self._next.column < scope.margin:
            return replace(scope, margin=self._next.column - (self._next.text != "|"))
        return scope

    def _bracketed(self, opener: int, scope: _Scope) -> list[Block]:
        inside = _Scope(self._closer[opener], bracket=self.tokens[opener].text, nesting=scope.nesting + 1)
        blocks = self._blocks_within(inside)
        self._at = inside.limit + 1
        return blocks

    def _blocks_within(self, scope: _Scope) -> list[Block]:
        """The `by` blocks in a term."""
        blocks = []
        while self._at < scope.limit:
            index, token = self._at, self._take()
            if index in self._closer and scope.nesting < _MAX_NESTING:
                blocks += self._bracketed(index, scope)
            elif token.text in ("by", "decreasing_by"):
                blocks.append(self.block(token.start, replace(scope, margin=-1)))
        return blocks

    def _is_bullet(self, index: int) -> bool:
        token, following = self.tokens[index], self.tokens[index + 1 : index + 2]
        return token.text == "·" or (token.text == "." and all(t.start > token.end for t in following))

    def _arrow_follows(self) -> bool:
        for token in self.tokens[self._at + 1 : self._at + 20]:
            if token.first or token.text in ("=>", "fun"):
                return token.text == "=>"
        return False

    def _typed_assignment(self, scope: _Scope) -> int | None:
        """The `:=` of a `have` that states its type. Without a type, automation has nothing to prove."""
        index = self._assignment(self._at + 1, scope.limit)
        outside = self._outside_brackets(self._at, index or 0)
        return index if any(self.tokens[i].text == ":" for i in outside) else None

    def _assignment(self, start: int, limit: int) -> int | None:
        """The `:=` that ends a statement, which may have `let`s of its own."""
        lets = 0
        for index in self._outside_brackets(start, limit):
            text = self.tokens[index].text
            if text == ":=" and lets == 0:
                return index
            lets += (text in ("let", "have", "letI", "haveI")) - (text == ":=")
        return None

    def _outside_brackets(self, index: int, limit: int) -> Iterator[int]:
        while index < limit:
            yield index
            index = self._closer.get(index, index) + 1
