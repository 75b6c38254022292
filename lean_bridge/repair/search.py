"""The search for a repair, from the failing steps outwards.

Each round is one run of Lean on the whole draft. Lean goes on after an inner block has failed, so one
round finds every block's first failure, and the next tries every tactic at all of them.
"""

import re
from collections.abc import Callable, Sequence

from lean_bridge import lexing, source
from lean_bridge.outline import Block, Path, Step, locate, outline
from lean_bridge.repair import automation
from lean_bridge.repair.draft import Cut, Draft, Piece, piece_at, text_of
from lean_bridge.verdict import Reason, Verdict

# Lean reports no position for a step that admits its goal or brings in an axiom.
_ADMITS = re.compile(r"(?<![\w.'])(?:sorry|admit|stop|apply\?)(?![\w'])")
_NATIVE = re.compile(r"(?<![\w.'])(?:native_decide|bv_decide)(?![\w'])|\+native\b")
_NAME = re.compile(r"\b(?:theorem|lemma)\s+([^\s(\[{⦃:]+)")


class Unrepairable(Exception):
    """The theorem's outermost block has failed, or the time is up."""


class Search:
    def __init__(self, code: str, statement: str, tactics: Sequence[str], judge: Callable[[str], Verdict]):
        self.draft = Draft(outline(code))
        self._theorem = _theorem(code, statement, self.draft.commands)
        self._code, self._masked = code, lexing.mask(code)
        self._tactics = tactics
        self._judge = judge
        self._one_at_a_time = False

    def run(self) -> None:
        """Returns once the draft verifies."""
        first_round = True
        while True:
            probes = self._next_probes()
            pieces = self.draft.render(self._code, probes)
            verdict = self._judge(text_of(pieces))
            if verdict.proved and not probes:
                return
            if verdict.reason in (Reason.CHANGED_STATEMENT, Reason.BAD_PROBLEM):
                raise Unrepairable
            if not verdict.repeatable or verdict.reason == Reason.FLOOD:
                self._after_overrun(probes)
                continue
            progress = first_round and self._cut_at(self._find(_ADMITS))
            progress |= verdict.reason == Reason.AXIOM and self._cut_at(self._find(_NATIVE))
            # An open bracket swallows the steps after it, so Lean's error is in the wrong place.
            misplaced = first_round and self._cut_at(source.unclosed_brackets(self._masked))
            progress |= misplaced or self._learn(verdict, pieces, probes)
            if not progress:
                self._after_stalling(probes)
            first_round = False

    def _next_probes(self) -> dict[Cut, list[str]]:
        unfinished = [cut for cut in self.draft.live_cuts() if cut.closing is None]
        if self._one_at_a_time:
            return {cut: cut.untried[:1] for cut in unfinished[:1]}
        return {cut: list(cut.untried) for cut in unfinished}

    def _learn(self, verdict: Verdict, pieces: list[Piece], probes: dict[Cut, list[str]]) -> bool:
        """Changes the draft by what a round showed. False if it showed nothing new."""
        text = text_of(pieces)
        places = [piece_at(pieces, source.offset_of(text, e.line, e.column)) for e in verdict.errors]
        if verdict.reason == Reason.HEARTBEATS:
            places = places[:1]  # Whatever came after found the heartbeats spent.
        elif verdict.reason not in (Reason.ERROR, Reason.FORBIDDEN):
            places = []
        for place in places:
            if isinstance(place.origin, Cut) and place.tactic:
                self._rule_out(place.origin, [place.tactic])
                return True
        progress = [self._read_probe(verdict, cut, tactics) for cut, tactics in probes.items()]
        return any([*progress, *(self._blame(place.origin, probes) for place in places)])

    def _read_probe(self, verdict: Verdict, cut: Cut, tactics: list[str]) -> bool:
        finding = automation.read_probe(verdict, cut.block.head, tactics)
        if finding.stuck:
            self._rule_out(cut, tactics)
        elif finding.finished:
            cut.closing, cut.used = finding.closing_tactic, tuple(finding.goals)
        return bool(finding.stuck or finding.finished)

    def _blame(self, place: int | Cut, probes: dict[Cut, list[str]]) -> bool:
        """Acts on an error at a place in the attempt, or in a cut's own text."""
        if isinstance(place, int):
            # Lean reports an unfinished last step at the end of the input, after any blank lines.
            place = min([place, *(command.end for command in self.draft.commands[-1:])])
            path = locate(self.draft.commands, place)
            if not path:
                return self._drop_command(place)
            cut = self.draft.cuts.get(path[-1][0])
            if cut is None or path[-1][1] < cut.keep:
                return self._fail(path)
            place = cut
        if probes or place.closing is None or place not in self.draft.live_cuts():
            return False
        self._rule_out(place, place.used or place.untried)  # It worked in the probe, but not alone.
        return True

    def _find(self, pattern: re.Pattern[str]) -> list[int]:
        return [match.start() for match in pattern.finditer(self._masked)]

    def _cut_at(self, offsets: list[int]) -> bool:
        paths = [locate(self.draft.commands, offset) for offset in offsets]
        return sum(self._fail(path) for path in paths if path) > 0

    def _fail(self, path: Path) -> bool:
        """Cuts a block at a failed step, unless that step is gone already."""
        for block, index in path:
            if block in self.draft.cuts and self.draft.cuts[block].keep <= index:
                return False
        block, index = path[-1]
        self._cut(block, 0 if block.is_term else index)
        return True

    def _cut(self, block: Block, keep: int) -> None:
        self.draft.cuts[block] = Cut(block, keep, list(self._tactics))

    def _rule_out(self, cut: Cut, tactics: Sequence[str]) -> None:
        cut.untried = [tactic for tactic in cut.untried if tactic not in tactics]
        cut.closing, cut.used = None, ()
        if not cut.untried and cut in self.draft.live_cuts():
            self._retreat(cut)

    def _retreat(self, cut: Cut) -> None:
        """From within a chain to its start, from there to the block's start, and then out of the block."""
        block, keep = cut.block, cut.keep
        if keep:
            steps = block.steps[: keep + 1]
            chain_start = max(index for index, step in enumerate(steps) if not step.chained)
            self._cut(block, chain_start if steps[-1].chained else 0)
        elif around := [step for step in locate(self.draft.commands, block.head) if step[0] is not block]:
            self._fail(around)
        elif not self._drop_command(block.head):
            raise Unrepairable

    def _drop_command(self, offset: int) -> bool:
        """Gives up the command at an offset, unless it is the theorem. Steps that use it will fail."""
        for command in self.draft.commands:
            if command.start <= offset <= command.end and command not in (self._theorem, *self.draft.dropped):
                self.draft.dropped.append(command)
                return True
        return False

    def _after_overrun(self, probes: dict[Cut, list[str]]) -> None:
        """Lean was stopped, and cannot say where. Trying one tactic a round finds the one at fault."""
        if probes and not self._one_at_a_time:
            self._one_at_a_time = True
        elif probes:
            self._rule_out(*next(iter(probes.items())))
        else:
            self._start_over()

    def _after_stalling(self, probes: dict[Cut, list[str]]) -> None:
        """No probe ran, or the draft fails for a reason that has no place."""
        if probes:
            self._retreat(next(iter(probes)))
        else:
            self._start_over()

    def _start_over(self) -> None:
        """The last resort: automation alone, on the theorem alone."""
        if self._theorem is None:
            raise Unrepairable
        helpers = [c for c in self.draft.commands if c.blocks and c is not self._theorem]
        self.draft.dropped += [helper for helper in helpers if helper not in self.draft.dropped]
        root = self._theorem.blocks[0]
        if not self._fail([(root, 0)]):
            cut = self.draft.cuts[root]
            self._rule_out(cut, cut.used or cut.untried)


def _theorem(code: str, statement: str, commands: list[Step]) -> Step | None:
    """The last declaration with the statement's name or, if none has it, the last of all."""
    masked, name = lexing.mask(code), _NAME.findall(lexing.mask(statement))[-1:]
    proofs = [command for command in commands if command.blocks]
    named = [proof for proof in proofs if _NAME.findall(masked, proof.start, proof.end)[:1] == name]
    return (named or proofs)[-1] if proofs else None
