"""What differs between provers: the arguments for each job, and how to read the output."""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, Protocol

from vampire_bridge.clauses import Clause, ClauseSet, canonical
from vampire_bridge.process import Finished

SCHEDULE = "schedule"
"""The strategy that is the prover's own schedule. Each dialect's other `strategies` are single searches."""

_CNF = re.compile(r"^cnf\((\w+), ?(\w+),\s*(.*)\)\.$", re.MULTILINE)


class Status(StrEnum):
    """How a prover's run ended, named as in the SZS ontology."""

    PROVED = "Unsatisfiable"
    SATISFIABLE = "Satisfiable"
    TIMEOUT = "Timeout"
    MEMORY_OUT = "MemoryOut"
    GAVE_UP = "GaveUp"

    @property
    def solved(self) -> bool:
        """Whether it is an answer: a refutation or a saturation."""
        return self in (Status.PROVED, Status.SATISFIABLE)


class Call(NamedTuple):
    """A prover's arguments and its standard input."""

    arguments: list[str]
    text: str


class Dialect(Protocol):
    """One prover's command lines and output."""

    name: str
    strategies: Mapping[str, Sequence[str]]
    """The arguments of each single search that a slice may use. None of them depends on its time limit.
    Every prover has `plain`, `goal`, `support`, `near`, `ordered` and `relational`, so a plan can be used with any."""
    with_proof: Sequence[str]
    """Arguments that make it print its proof, with the name of each formula that it used."""
    deals_out_time: bool
    """Whether its schedule changes with the limit, so that a short run is not the start of a long one."""
    confuses_names: bool
    """Whether it crashes on, or misreads, a name that is both a predicate and a function."""

    def clausify(self, text: str) -> Call:
        """Prints a problem's clauses, with none dropped or rewritten."""

    def infer(self, clauses: Sequence[Clause]) -> Call:
        """Prints one round of inferences among the clauses."""

    def prove(self, clauses: ClauseSet, *, proof: bool) -> Call:
        """A deterministic search that favours the selected clauses."""

    def schedule(self, text: str, seconds: float) -> Call:
        """The prover's own automatic schedule, on one core."""

    def backstop(self, seconds: float) -> list[str]:
        """Arguments for a limit well past `seconds`, which ends a prover whose parent was killed."""

    def check(self, run: Finished) -> None:
        """Raises `Rejected` for a parse error and `ProverFailure` for a crash."""

    def read_clauses(self, output: str) -> list[tuple[str, Clause]]:
        """The result of `clausify` in the problem's order, each clause with its role."""

    def read_inferences(self, output: str) -> list[str] | None:
        """As printed, so they may repeat each other and the clauses given. None if the output is cut short."""

    def read_status(self, output: str) -> Status | None:
        """None if the output has no status."""

    def read_clause_count(self, output: str) -> int | None:
        """How many clauses the search generated. None if the output does not say."""


def printed_clauses(output: str) -> list[tuple[str, str, str]]:
    """The name, role and text of each clause that is printed on a line of its own, without annotations."""
    return [(name, role, text[1:-1] if text[0] == "(" else text) for name, role, text in _CNF.findall(output)]


def with_roles(printed: Sequence[tuple[str, str, str]]) -> list[tuple[str, Clause]]:
    """The role and the canonical text of each printed clause."""
    return [(role, canonical(text)) for _, role, text in printed]


def szs_status(output: str) -> Status | None:
    """An answer outranks the rest: a schedule prints a status for each strategy that failed before it."""
    said = set(re.findall(r"^[%#]+ SZS status (\w+)", output, re.MULTILINE))
    if said & {"Theorem", "Unsatisfiable", "ContradictoryAxioms"}:
        return Status.PROVED
    if said & {"Satisfiable", "CounterSatisfiable"}:
        return Status.SATISFIABLE
    return Status.GAVE_UP if "GaveUp" in said else None


def number_after(pattern: str, output: str) -> int | None:
    """The first number that follows the pattern, if any does."""
    found = re.search(pattern + r"(\d+)", output, re.MULTILINE)
    return int(found[1]) if found else None


def tail(run: Finished) -> str:
    """The end of the output on one line, for a message."""
    return " ".join(run.output.split())[-300:]
