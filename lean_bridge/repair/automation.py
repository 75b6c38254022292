"""The tactics that repair tries, and the Lean text that tries them all in one run."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence

from lean_bridge import source
from lean_bridge.errors import BadInput, LeanFailure
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Reason, Verdict

DEFAULT_TACTICS = (
    *("simp", "simp_all", "bound", "omega", "norm_cast", "ring", "nlinarith"),
    "field_simp [*] at * <;> try nlinarith",
    "grind",
)

_MARK = "plpo-probe"
_ADDS_NO_SYNTAX = re.compile(
    r"(?:@\[(?:simp|reducible|, )*\]\s*)?(?:def|abbrev|theorem|inductive|structure)\s"
)
_log = logging.getLogger(__name__)


def available(settings: LeanSettings, judge: Callable[[str], Verdict]) -> tuple[str, ...]:
    """The settings' tactics that exist under the header which `judge` runs code in."""

    def exists(tactic: str) -> bool:
        verdict = judge(f"theorem plpo_tactic : True := by\n  first | exact True.intro | ({tactic})\n")
        if not verdict.repeatable:
            raise LeanFailure(f"Lean fails on a trivial proof: {verdict}")
        return verdict.reason in (Reason.PROVED, Reason.CHANGED_STATEMENT)

    native = ("native_decide",) if settings.allow_native else ()
    wanted = dict.fromkeys(map(str.strip, settings.tactics or DEFAULT_TACTICS + native))
    found = tuple(filter(exists, wanted))
    if settings.tactics and (missing := ", ".join(tactic for tactic in wanted if tactic not in found)):
        complaint = f"--tactics: unknown under a problem's header, or not allowed: {missing}"
        if not found:
            raise BadInput(complaint)
        _log.warning(complaint)
    return found


def syntax_of(header: str) -> str:
    """The part of a header that decides which tactics exist."""
    masked = source.mask(header)
    spans = source.commands(header)
    return "\n".join(header[span] for span in spans if not _ADDS_NO_SYNTAX.match(masked[span].lstrip()))


def probe(label: int, tactics: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """A tactic that closes goal after goal with the first of `tactics` that can, and prints which.

    It admits what is left, so that the rest of the proof still runs. The text comes in pieces, each with
    the tactic that it tries, so that an error which `first` cannot catch has an owner.
    """
    yield "((repeat (first", None
    for index, tactic in enumerate(tactics):
        yield f' | (focus (({tactic}); done)); trace "{_MARK} {label} {index}"', tactic
    yield f')); (first | done; trace "{_MARK} {label} closed"', None
    yield f' | trace "{_MARK} {label} open"; all_goals sorry))', None


def read_probe(verdict: Verdict, label: int, tactics: Sequence[str]) -> list[tuple[str, ...] | None]:
    """For each time that a probe ran: the tactic that closed each goal, or None if one stayed open."""
    runs: list[tuple[str, ...] | None] = []
    used: list[str] = []
    for message in verdict.messages:
        if match := re.fullmatch(rf"{_MARK} {label} (\d{{1,4}}|closed|open)\s*", message.text):
            if match[1].isdigit():
                used += tactics[int(match[1]) : int(match[1]) + 1]
            else:
                runs.append(tuple(used) if match[1] == "closed" else None)
                used = []
    return runs


def closing_lines(runs: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """The plainest tactics that do what a probe found."""
    used = list(dict.fromkeys(tactic for run in runs for tactic in run))
    same_each_time = len(set(runs)) == 1
    if not used or (same_each_time and len(used) == len(runs[0])):
        return runs[0]
    if len(used) == 1:
        return (f"all_goals {used[0]}",)
    if same_each_time:
        return runs[0]
    return ("all_goals first" + "".join(f" | (({tactic}); done)" for tactic in used),)
