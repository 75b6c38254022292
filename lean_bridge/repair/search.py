"""The search for a repair, from the failing steps outwards.

Each round is one run of Lean on the whole draft. Lean goes on after an inner block has failed, so one
round finds every block's first failure, and the next tries every tactic at all of them.
"""

import re
from collections.abc import Callable, Sequence

from lean_bridge import source
from lean_bridge.outline import Block, Path, locate, outline
from lean_bridge.repair import automation
from lean_bridge.repair.draft import Cut, Draft, Piece, piece_at, text_of
from lean_bridge.verdict import Reason, Verdict

# Lean reports no position for a step that admits its goal or brings in an axiom.
_ADMITS = re.compile(r"(?<![\w.'])(?:sorry|admit|stop|apply\?)(?![\w'])")
_NATIVE = re.compile(r"(?<![\w.'])(?:native_decide|bv_decide)(?![\w'])|\+native\b")


class Unrepairable(Exception):
    """The theorem's outermost block has failed, or the time is up."""


class Search:
    def __init__(self, code: str, tactics: Sequence[str], judge: Callable[[str], Verdict]):
        self.draft = Draft(outline(code))
        self._code = code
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
            progress = first_round and self._cut_at(_ADMITS)
            progress |= verdict.reason == Reason.AXIOM and self._cut_at(_NATIVE)
            progress |= self._learn(verdict, pieces, probes)
            if not progress:
                self._after_stalling(probes)
            first_round = False

    def _next_probes(self) -> dict[Cut, list[str]]:
        unfinished = [cut for cut in self.draft.live_cuts() if cut.lines is None]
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
        runs = automation.read_probe(verdict, cut.block.head, tactics)
        closed = [run for run in runs if run is not None]
        if len(closed) < len(runs):
            self._rule_out(cut, tactics)
        elif runs:
            cut.lines = automation.closing_lines(closed)
            cut.used = tuple(dict.fromkeys(tactic for run in closed for tactic in run))
        return bool(runs)

    def _blame(self, place: int | Cut, probes: dict[Cut, list[str]]) -> bool:
        """Acts on an error at a place in the attempt, or in a cut's own text."""
        if isinstance(place, int):
            path = locate(self.draft.declarations, place)
            if not path:
                return self._drop_helper(place)
            cut = self.draft.cuts.get(path[-1][0])
            if cut is None or path[-1][1] < cut.keep:
                return self._fail(path)
            place = cut
        if probes or place.lines is None or place not in self.draft.live_cuts():
            return False
        self._rule_out(place, place.used or place.untried)  # It worked in the probe, but not alone.
        return True

    def _cut_at(self, pattern: re.Pattern[str]) -> bool:
        offsets = [match.start() for match in pattern.finditer(source.mask(self._code))]
        paths = [locate(self.draft.declarations, offset) for offset in offsets]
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
        cut.lines, cut.used = None, ()
        if not cut.untried and cut in self.draft.live_cuts():
            self._retreat(cut)

    def _retreat(self, cut: Cut) -> None:
        """From within a chain to its start, from there to the block's start, and then out of the block."""
        block, keep = cut.block, cut.keep
        if keep:
            steps = block.steps[: keep + 1]
            chain_start = max(index for index, step in enumerate(steps) if not step.chained)
            self._cut(block, chain_start if steps[-1].chained else 0)
        elif around := [step for step in locate(self.draft.declarations, block.head) if step[0] is not block]:
            self._fail(around)
        elif not self._drop_helper(block.head):
            raise Unrepairable

    def _drop_helper(self, offset: int) -> bool:
        """Gives up the declaration at an offset, unless it is the last. Steps that use it will fail."""
        for helper in self.draft.declarations[:-1]:
            if helper.start <= offset <= helper.end and helper not in self.draft.dropped:
                self.draft.dropped.append(helper)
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
        declarations = self.draft.declarations
        if not declarations or not declarations[-1].blocks:
            raise Unrepairable
        self.draft.dropped = declarations[:-1]
        root = declarations[-1].blocks[0]
        if not self._fail([(root, 0)]):
            cut = self.draft.cuts[root]
            self._rule_out(cut, cut.used or cut.untried)
