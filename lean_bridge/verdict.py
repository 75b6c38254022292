"""What Lean made of a response."""

from dataclasses import dataclass
from enum import StrEnum


class Reason(StrEnum):
    PROVED = "proved"
    NO_CODE = "no_code"
    """The response has no block of Lean code."""
    FORBIDDEN = "forbidden"
    """The guard refused a command."""
    ERROR = "error"
    SORRY = "sorry"
    UNPROVED_LEMMA = "unproved_lemma"
    """At a place in a file, the proof uses an earlier declaration that still depends on `sorry`."""
    AXIOM = "axiom"
    CHANGED_STATEMENT = "changed_statement"
    KERNEL = "kernel"
    """The elaborator accepted the proof, and the kernel's replay did not."""
    HEARTBEATS = "heartbeats"
    """The proof ran into the deterministic limit, as one that loops does."""
    TIMEOUT = "timeout"
    MEMORY = "memory"
    FLOOD = "flood"
    """The proof printed too much."""
    CRASH = "crash"
    """The proof killed two workers in a row."""
    BAD_PROBLEM = "bad_problem"
    """The header or the statement does not elaborate, so no response can be right."""


@dataclass(frozen=True)
class Message:
    """One of Lean's messages. Lines count from 1 and columns from 0, in characters of the response's code."""

    severity: str
    """`error`, `warning` or `info`."""
    line: int
    column: int
    text: str
    end_line: int = 1
    end_column: int = 0
    tactic: str = ""
    """The tactic that an error arose in, if it arose in one."""


@dataclass(frozen=True)
class Verdict:
    proved: bool
    reason: Reason
    messages: tuple[Message, ...] = ()

    @property
    def errors(self) -> tuple[Message, ...]:
        return tuple(message for message in self.messages if message.severity == "error")

    @property
    def repeatable(self) -> bool:
        """Whether the verdict is the same under any load. A problem can be bad by running out of time."""
        return self.reason not in (Reason.TIMEOUT, Reason.MEMORY, Reason.CRASH, Reason.BAD_PROBLEM)


def rejection(reason: Reason, text: str) -> Verdict:
    return Verdict(False, reason, (Message("error", 1, 0, text),))
