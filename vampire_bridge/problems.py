"""Reading a TPTP problem with its includes: as named formulas, and as one self-contained text."""

import hashlib
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from vampire_bridge import statements
from vampire_bridge.errors import BadInput, Unsupported
from vampire_bridge.statements import TYPED, Statement

MAX_BYTES = 100_000_000
MAX_FORMULAS = 200_000
MAX_FILES = 10_000
MAX_DEPTH = 100
SUFFIXES = (".p", ".tptp")

_AXIOM_ROLES = "axiom hypothesis definition assumption lemma theorem corollary plain unknown"
_ROLES = dict.fromkeys(_AXIOM_ROLES.split(), "axiom") | {
    "conjecture": "conjecture",
    "question": "conjecture",
    "negated_conjecture": "negated_conjecture",
}
_GOAL_ROLES = {"conjecture", "question", "negated_conjecture", "hypothesis"}


@dataclass(frozen=True)
class Problem:
    """A first-order problem, with its includes read in."""

    name: str
    """The file's name without its suffix. A byte that is not UTF-8 is written as an escape."""
    path: Path
    """The file."""
    text: str
    """A formula a line, with no comments, annotations or includes."""
    origins: tuple[str, ...]
    """The file and line that each line of the text came from."""
    has_conjecture: bool
    """If it has one, a refutation is reported as `Theorem` and not as `Unsatisfiable`."""

    @property
    def digest(self) -> str:
        """Known by its formulas, a problem may be moved, renamed or laid out again."""
        return hashlib.sha256(self.text.encode()).hexdigest()[:16]


class Formula(NamedTuple):
    """One statement of a problem."""

    file: str
    """The file that it stands in."""
    line: int
    """Its first line there."""
    language: str
    """`cnf` or `fof`, or else `tff`, `tcf` or `thf`."""
    name: str
    """As TPTP spells it, with its quotes if it needs them."""
    role: str
    """As it was written."""
    text: str
    """Its tokens, with a space between each two."""
    source: str
    """The whole statement as it was written."""

    @property
    def where(self) -> str:
        """The file and the line, for messages."""
        return f"{self.file}, line {self.line}"


@dataclass(frozen=True)
class Theory:
    """A problem as named formulas. Those of a shared include are held once, however many problems have them."""

    name: str
    """The file's name without its suffix. A byte that is not UTF-8 is written as an escape."""
    path: Path
    """The file."""
    formulas: tuple[Formula, ...]
    """In the order written, with each include's in its place."""

    @cached_property
    def axioms(self) -> tuple[Formula, ...]:
        """The formulas that a choice of premises may leave out."""
        return tuple(formula for formula in self.formulas if formula.role not in _GOAL_ROLES)

    @cached_property
    def goals(self) -> tuple[Formula, ...]:
        """The conjecture and the hypotheses, which every choice of premises keeps."""
        return tuple(formula for formula in self.formulas if formula.role in _GOAL_ROLES)

    @cached_property
    def typed(self) -> Formula | None:
        """The first typed or higher-order formula, if there is one."""
        return next((formula for formula in self.formulas if formula.language in TYPED), None)

    @property
    def has_conjecture(self) -> bool:
        """If it has one, a refutation is reported as `Theorem` and not as `Unsatisfiable`."""
        return any(_ROLES[formula.role] == "conjecture" for formula in self.goals)

    @cached_property
    def digest(self) -> str:
        """A hash of what a prover is given."""
        return hashlib.sha256(self.tptp().encode()).hexdigest()[:16]

    def keeping(self, premises: Iterable[int]) -> "Theory":
        """The problem with its goals and only some `premises`, given as places in `axioms`. Their order stays."""
        return replace(self, formulas=(*(self.axioms[n] for n in sorted(set(premises))), *self.goals))

    def tptp(self) -> str:
        """A prover's input. Formula n is on line n and is called `fn`, unless the problem is typed."""
        if self.typed:
            return "".join(f"{formula.source}\n" for formula in self.formulas)
        return _numbered(self.formulas, _ROLES | {"hypothesis": "hypothesis"})

    def problem(self) -> Problem:
        """As one text, to be clausified. A typed problem is `Unsupported`."""
        if self.typed:
            statements.require_untyped(self.typed.language, self.typed.where)
        origins = tuple(formula.where for formula in self.formulas)
        return Problem(self.name, self.path, _numbered(self.formulas, _ROLES), origins, self.has_conjecture)


def _numbered(formulas: Sequence[Formula], roles: dict[str, str]) -> str:
    return "".join([f"{f.language}(f{n}, {roles[f.role]}, {f.text}).\n" for n, f in enumerate(formulas, 1)])


def problem_name(path: Path) -> str:
    """What a problem's file is called in tables and in SZS lines."""
    return os.fsencode(path.stem).decode(errors="backslashreplace")


def read_problem(path: str | Path) -> Problem:
    """Reads a TPTP problem in CNF or FOF. It needs no prover.

    Args:
        path: The file. An include is looked for beside it, under `$TPTP`, and beside its `Problems` folder.

    Returns:
        The problem, as one self-contained text.

    Raises:
        Unsupported: If it is not first-order, or is over a limit on size.
        BadInput: If it is malformed. The message names the file and the line.
    """
    return Reader().read(path).problem()


def find_problems(sources: str | Path | Iterable[str | Path]) -> list[Path]:
    """The problem files that some paths stand for.

    Args:
        sources: A file or a folder, or several. A folder stands for its `.p` and `.tptp` files, at any depth.

    Returns:
        The files, each folder's in the order of their paths.

    Raises:
        BadInput: If a folder has no such file.
    """
    named = map(Path, [sources] if isinstance(sources, str | Path) else sources)
    return [path for source in named for path in (_in_folder(source) if source.is_dir() else [source])]


def _in_folder(folder: Path) -> list[Path]:
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    if not paths:
        raise BadInput(f"{folder} has no {' or '.join(SUFFIXES)} file")
    return paths


class Reader:
    """Reads the problems of a batch. An include is read once, and a statement that repeats is parsed once.

    It may be called from any thread. It does not notice that a file which it has read has changed.
    """

    def __init__(self) -> None:
        self._included: dict[Path, list[Formula | Statement]] = {}
        self._parsed: OrderedDict[str, Formula] = OrderedDict()
        self._parsed_size = 0
        self._lock = threading.Lock()

    def read(self, path: str | Path) -> Theory:
        """Reads a TPTP problem. Time and memory are linear in its size.

        Args:
            path: The file. An include is looked for beside it, under `$TPTP`, and beside its `Problems` folder.

        Returns:
            Its formulas with their names. It may be typed or higher-order.

        Raises:
            Unsupported: If it is over a limit on size, or has two conjectures or an interpreted symbol in FOF.
            BadInput: If it is malformed. The message names the file and the line.
        """
        path = Path(path)
        with self._lock:
            theory = Theory(problem_name(path), path, tuple(self._formulas(path, _Allowance(path), ())))
        if not theory.formulas:
            raise BadInput(f"{path} has no formulas")
        conjectures = [formula for formula in theory.goals if _ROLES[formula.role] == "conjecture"]
        if len(conjectures) > 1:
            raise Unsupported(f"{conjectures[1].where}: a second conjecture; join the two with & or |")
        return theory

    def _formulas(self, path: Path, allowance: "_Allowance", including: tuple[Path, ...]) -> list[Formula]:
        place, formulas = path.resolve(), []
        allowance.spend(files=1, size=path.stat().st_size)
        items = self._included.get(place) or self._items(path, allowance)
        if including:
            self._included[place] = items
        allowance.spend(formulas=sum(type(item) is Formula for item in items))
        for item in items:
            if isinstance(item, Formula):
                formulas.append(item)
            else:
                formulas += self._include(item, path, allowance, (*including, place))
        return formulas

    def _items(self, path: Path, allowance: "_Allowance") -> list[Formula | Statement]:
        with path.open(encoding="utf-8-sig", errors="replace") as file:  # a comment may be in any encoding
            text = file.read(MAX_BYTES + 1)
        allowance.spend(size=max(len(text) - path.stat().st_size, 0))  # a pipe has no size
        name, sources, count = str(path), [], 0
        for source in statements.sources(text, name):
            sources.append(source)
            count += not source[1].startswith("include")
            if count > MAX_FORMULAS or len(sources) - count > MAX_FILES:  # refused before any is parsed
                allowance.spend(formulas=count, files=len(sources) - count)
        return [self._item(source, name, line) for line, source in sources]

    def _item(self, source: str, file: str, line: int) -> Formula | Statement:
        if known := self._parsed.get(source):
            return Formula(file, line, *known[2:])
        statement = statements.parse(source, file, line)
        if statement.keyword == "include":
            return statement
        formula = self._parsed[source] = Formula(file, line, *_parts(statement), source)
        self._parsed_size += len(source)
        while self._parsed_size > MAX_BYTES:
            self._parsed_size -= len(self._parsed.popitem(last=False)[0])
        return formula

    def _include(
        self, statement: Statement, parent: Path, allowance: "_Allowance", including: tuple[Path, ...]
    ) -> list[Formula]:
        where, _, (file, *selection) = statement
        if len(file) != 1:
            raise BadInput(f"{where}: include needs a file name in single quotes")
        name, roots = unquoted(file[0]), (parent.parent, *allowance.roots)
        path = next((root / name for root in roots if (root / name).is_file()), None)
        if path is None:
            raise BadInput(f"{where}: cannot find {name}; set $TPTP to the folder that it is relative to")
        if path.resolve() in including:
            raise BadInput(f"{where}: {name} includes itself")
        if len(including) > MAX_DEPTH:
            raise Unsupported(f"{where}: includes are nested deeper than the limit of {MAX_DEPTH}")
        formulas = self._formulas(path, allowance, including)
        if not selection:
            return formulas
        wanted = set(selection[0]) - {"[", ",", "]"}
        if missing := wanted - {formula.name for formula in formulas}:
            raise BadInput(f"{where}: {name} has no formula named {min(missing)}")
        return [formula for formula in formulas if formula.name in wanted]


class _Allowance:
    """Where one problem's includes are looked for, and how much of the limits its files have used together."""

    def __init__(self, problem: Path):
        self._problem = problem
        self._used = {"bytes": 0, "formulas": 0, "files": 0}
        libraries = [folder.parent for folder in problem.resolve().parents if folder.name == "Problems"]
        named = [Path(os.environ["TPTP"])] if os.environ.get("TPTP") else []
        self.roots = [*named, *libraries, problem.parent]

    def spend(self, *, size: int = 0, formulas: int = 0, files: int = 0) -> None:
        for unit, more, limit in (
            ("bytes", size, MAX_BYTES),
            ("formulas", formulas, MAX_FORMULAS),
            ("files", files, MAX_FILES),
        ):
            self._used[unit] += more
            if self._used[unit] > limit:
                raise Unsupported(f"{self._problem} with its includes is over the limit of {limit:,} {unit}")


def unquoted(name: str) -> str:
    """A TPTP name without its single quotes and their escapes."""
    return re.sub(r"\\(['\\])", r"\1", name.removeprefix("'").removesuffix("'"))


def _parts(statement: Statement) -> tuple[str, str, str, str]:
    """A formula's language, name, role and text."""
    where, language, arguments = statement
    if len(arguments) < 3 or not all(arguments):
        raise BadInput(f"{where}: {language} needs a name, a role and a formula")
    name, role, tokens = "".join(arguments[0]), arguments[1][0], arguments[2]
    text = " ".join(tokens)
    if language in TYPED:
        return language, name, role, text
    if role not in _ROLES:
        raise BadInput(f"{where}: the role {role[:40]!r} is not one of {', '.join(_ROLES)}")
    if (language, _ROLES[role]) == ("cnf", "conjecture"):
        raise BadInput(f"{where}: a clause cannot be a conjecture; use fof, or negated_conjecture")
    for token in dict.fromkeys(tokens):
        if token[0] in "$0123456789" and token not in ("$true", "$false"):
            raise Unsupported(
                f"{where}: {token[:40]} is interpreted, which is not supported; {_advice(token)}"
            )
    if not statements.is_formula(tokens):
        raise BadInput(
            f"{where}: the formula is malformed: a connective, a comma or an operand is out of place"
        )
    return language, name, role, text


def _advice(token: str) -> str:
    if token == "$distinct":
        return 'write a != b for each pair, or write the constants in double quotes, as "a" and "b"'
    return "write the problem in TFF if that meaning is wanted, and else rename it"
