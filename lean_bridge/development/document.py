"""A file open in a Lean process of its own. Positions count bytes of its text in UTF-8."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lean_bridge.backend import read_messages
from lean_bridge.errors import LeanFailure
from lean_bridge.problem import Problem
from lean_bridge.process import Stopped
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Message, Reason, Verdict
from lean_bridge.worker import Worker
from plpo_base import BadInput

GRACE_SECONDS = 2.0
"""How long Lean has to stop by itself once a limit has passed. Then it is killed, and the file is lost."""
_WINDOW = 50_000
"""The bytes of a file that one request describes, which keeps each reply short."""


@dataclass(frozen=True)
class Known:
    """A constant that is visible at a place."""

    name: str
    """In full. A private one has Lean's prefix."""
    shown: str
    """The shortest name that means it there."""
    is_theorem: bool
    """Whether it is a theorem, and not a definition or a type."""
    module: str | None
    """The import that declares it. None for one of the header or of the open file."""
    span: tuple[int, int] | None
    """Its bytes, if it is in the open file."""

    @classmethod
    def read(cls, value: Mapping[str, Any]) -> "Known":
        """From its JSON in a reply."""
        span = value["span"] and tuple(value["span"])
        return cls(value["name"], value["shown"], value["isTheorem"], value["module"], span)

    @classmethod
    def from_dict(cls, values: Mapping[str, Any]) -> "Known":
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
        return cls(**{**values, "span": values["span"] and tuple(values["span"])})


@dataclass(frozen=True)
class Theorem:
    """A theorem of the file, as its author wrote it."""

    name: str
    namespace: str
    start: int
    statement: str
    """From its doc comment to the end of its type."""
    text: str
    status: str
    """`proved`, `sorry`, `unproved_lemma` or `error`."""
    goal: str
    """What its proof starts from, with the section's variables. Empty unless the survey asked for goals."""
    definitions: tuple[Known, ...]
    """Those in its type."""


@dataclass(frozen=True)
class Hole:
    """A `sorry` or an `admit`."""

    start: int
    stop: int
    is_term: bool
    name: str
    """Of the declaration around it. Empty for an `example`, or an instance with no name."""


@dataclass(frozen=True)
class Command:
    """One top-level command of the file, once Lean has run it."""

    start: int
    stop: int
    theorems: tuple[Theorem, ...]
    generated: int
    """How many more theorems a macro wrote."""
    holes: tuple[Hole, ...]
    errors: tuple[Message, ...]
    seconds: float
    """What Lean spent on parsing, elaborating and checking it."""


class Document(Worker):
    """A back end for the problems of one file. Any call raises `Stopped` if the process gives no reply."""

    def __init__(
        self,
        binary: Path,
        env: Mapping[str, str],
        settings: LeanSettings,
        path: Path,
        text: str,
        setup: Mapping[str, Any],
    ):
        self._start = partial(super().__init__, binary, env, settings)
        self._start()
        self.settings, self.path, self.data = settings, path, text.encode()
        self._setup, self._opened, self._interrupted = setup, False, False

    def load_imports(self, header: str = "") -> None:
        """The file's, whatever the header."""
        if not self._opened:
            request = {"path": str(self.path), "text": self.data.decode(), "setup": self._setup}
            verdict = self._ask("open", self._import_seconds, **request)
            if not verdict.proved:
                raise BadInput(f"{self.path}, line {verdict.errors[0].line}: {verdict.errors[0].text}")
            self._opened = True

    def load_problem(self, problem: Problem) -> Verdict:
        """Makes this the current problem, in the state just before its theorem."""
        if problem.place is None:
            return super().load_problem(problem)
        self.load_imports()
        return self._ask("place", self._import_seconds, name=problem.place.name, statement=problem.statement)

    def judge(self, code: str, seconds: float, *, all_errors: bool = True) -> Verdict:
        """Whether the code proves the current problem. The file stays open if time runs out."""
        return self._limited("judge", seconds, code=code, allErrors=all_errors)[0]

    def close(self) -> None:
        """Ends the process."""
        self.server.close()

    def interrupt(self) -> None:
        """Kills the process for good, from any thread. Whoever uses it still has to close it."""
        self._interrupted = True
        self.server.kill()

    def restart(self) -> None:
        """Replaces the process. The new one elaborates the text, with its edits, when that is next needed."""
        self.server.close()
        self._start()
        self._opened = False
        if self._interrupted:
            self.server.kill()
            raise LeanFailure("The development was closed.")

    def between(self, start: int, stop: int) -> str:
        """The text in a range of bytes."""
        return self.data[start:stop].decode()

    def line_of(self, offset: int) -> int:
        """The line, counted from 1, that holds this byte."""
        return self.data.count(b"\n", 0, offset) + 1

    def edit(self, start: int, stop: int, text: str) -> None:
        """Replaces part of Lean's copy. The commands before that part are not elaborated again."""
        self.load_imports()
        self.data = self.data[:start] + text.encode() + self.data[stop:]
        self._value("edit", text=self.data.decode())

    def commands(self, start: int = 0, stop: int | None = None, *, goals: bool = False) -> Iterator[Command]:
        """Those that begin in the range. `goals` costs time, and covers the commands that have not run yet."""
        stop = len(self.data) if stop is None else stop
        for first in range(start, stop, _WINDOW):
            found = self._value("survey", start=first, stop=min(first + _WINDOW, stop), goals=goals)
            yield from map(self._command, found)

    def fill(self, hole: Hole, text: str, seconds: float, *, lenient: bool = False) -> Verdict:
        """Whether the text passes the five checks in the hole's place. Nothing changes.

        `lenient` excuses the command's other holes, and what its author relied on. It would excuse the text's own
        use of those too, so it is only for tactics that have run as steps.
        """
        self.load_imports()
        return self._limited("fill", seconds, start=hole.start, text=text, lenient=lenient)[0]

    def _limited(self, request: str, seconds: float, /, **fields: Any) -> tuple[Verdict, Any]:
        seconds = max(seconds, 0)
        return self._exchange(request, seconds + GRACE_SECONDS, milliseconds=round(1000 * seconds), **fields)

    def _value(self, request: str, /, **fields: Any) -> Any:
        self.load_imports()
        verdict, value = self._exchange(request, self._import_seconds, **fields)
        if not verdict.proved:
            cause = "; ".join(error.text for error in verdict.errors) or verdict.reason
            raise Stopped(Reason.CRASH, f"Lean could not answer `{request}`: {cause}")
        return value

    def _command(self, value: Mapping[str, Any]) -> Command:
        theorems = tuple(
            Theorem(
                name=found["name"],
                namespace=found["space"],
                start=found["start"],
                statement=self.between(found["start"], found["signatureEnd"]),
                text=self.between(found["start"], found["stop"]),
                status=found["status"],
                goal=found["goal"],
                definitions=tuple(map(Known.read, found["definitions"])),
            )
            for found in value["theorems"]
        )
        holes = tuple(
            Hole(hole["start"], hole["stop"], hole["isTerm"], hole["name"]) for hole in value["holes"]
        )
        errors, seconds = read_messages(dict(value)), value["nanoseconds"] / 1e9
        return Command(value["start"], value["stop"], theorems, value["generated"], holes, errors, seconds)
