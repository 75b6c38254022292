"""Verdicts from the community REPL, made of ordinary Lean commands."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lean_bridge import lexing, policy
from lean_bridge.backend import ask_json, missing_import, read_messages
from lean_bridge.errors import LeanFailure
from lean_bridge.problem import Problem
from lean_bridge.process import Command, Server, Stopped
from lean_bridge.repl.guard import RESERVED, misleads_compiler, refusal, runnable
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Message, Reason, Verdict, native_rejection, rejection
from plpo_base import require

_STATEMENT, _CHECK = f"{RESERVED}_statement", f"{RESERVED}_check"
_EXAMPLE = "_x_"  # `def _x_` is as long as `example`, so no column moves.
_IMPORT = re.compile(r"^[ \t]*import[ \t]+(\S+)", re.MULTILINE)
_DECLARATION = re.compile(
    r"(?<![\w.'])(?:(?:theorem|lemma|def|abbrev|instance)\s+((?:«[^»]*»|[^\s(\[{⦃:])+)|example\b|instance\b)"
)
_ATTRIBUTES = re.compile(r"@\[(?:[^\[\]]|\[[^\[\]]*\])*+\]")
_HEARTBEATS = re.compile(r"(set_option\s+maxHeartbeats\s+)(\d\w*)")
_SORRY = re.compile(r"(?<![\w.'])(?:sorry|admit)(?![\w'])")
_REPORT = re.compile(rf"'.*{_CHECK}'\s+(?:depends on|does not depend on any) axioms", re.DOTALL)
_SYNTAX_ERROR = re.compile(
    r"unknown tactic$|unexpected (?:token|identifier|end of input)|expected (?:token|')|unterminated "
)


@dataclass(frozen=True)
class _Reply:
    env: int
    """The REPL's number for the state after the command."""
    messages: tuple[Message, ...]

    @property
    def failed(self) -> bool:
        return any(message.severity == "error" for message in self.messages)

    def verdict(self, reason: Reason, text: str = "") -> Verdict:
        added = rejection(reason, text).messages if text else ()
        return Verdict(reason == Reason.PROVED, reason, self.messages + added)


@dataclass(frozen=True)
class _Loaded:
    env: int
    trusted: str
    """The name of the trusted statement's copy."""
    name: str | None
    """The theorem's name, or None for an `example` or an `instance` without one."""
    header: str
    attributes: tuple[str, ...]
    """The statement's own, which a response may repeat."""


class Repl:
    """A `Backend` on one process of the community REPL."""

    def __init__(self, binary: Path, env: Mapping[str, str], settings: LeanSettings):
        # Before Lean 4.10 the REPL never flushes, so its replies come only through a terminal.
        command = Command([binary], env)
        self.server = Server(command, terminator=b"\n\n", memory_gb=settings.lean_memory_gb, terminal=True)
        self._settings = settings
        self._libraries = [Path(env["LEAN_SYSROOT"], "lib", "lean")]
        self._libraries += map(Path, filter(None, env.get("LEAN_PATH", "").split(os.pathsep)))
        # The REPL forgets nothing, so these need no bound: they end when it is replaced for its size.
        self._imports: dict[tuple[str, ...], int] = {}
        self._headers: dict[str, _Reply] = {}
        self._problems: dict[tuple[str, str], _Loaded] = {}
        self._current: _Loaded | None = None

    def load_imports(self, header: str) -> None:
        """Raises `BadInput` if one of the header's imports is missing."""
        modules = _modules(header)
        if modules in self._imports:
            return
        for module in modules:
            if not any((folder / f"{module.replace('.', '/')}.olean").exists() for folder in self._libraries):
                raise missing_import(module)
        lines = [f"import {module}" for module in modules]
        lines += [f"set_option autoImplicit {str(self._settings.auto_implicit).lower()}"]
        lines += [f"set_option maxHeartbeats {self._settings.heartbeats}"]
        # The REPL says nothing when an import fails, so something has to use the result.
        reply = self._run("\n".join([*lines, "example : 1 + 1 = 2 := rfl"]), None)
        if reply.failed:
            raise LeanFailure("The REPL cannot load the imports. Was it built with the project's Lean?")
        self._imports[modules] = reply.env

    def load_problem(self, problem: Problem) -> Verdict:
        """Makes this the current problem. The verdict is `proved` if it elaborates."""
        require(
            not self._settings.fill_definitions,
            "--fill-definitions needs this project's worker, and the community REPL is in use. Leave out one of them.",
        )
        key = (problem.header, problem.statement)
        if "skipKernelTC" in lexing.mask(problem.header):
            return rejection(
                Reason.FORBIDDEN, "The header turns the kernel off, and the REPL cannot replay proofs."
            )
        if key not in self._problems:
            header = self._load_header(problem.header)
            if header.failed:
                return header.verdict(Reason.ERROR)
            attributes = tuple(_ATTRIBUTES.findall(lexing.without_comments(problem.statement)))
            statement = _without(lexing.without_comments(problem.statement, doc_marks=True), attributes)
            found = list(_DECLARATION.finditer(lexing.mask(statement)))
            if len(found) != 1 or _SORRY.search(lexing.mask(statement)):
                return rejection(
                    Reason.SORRY, "The statement must hold one theorem, and no `sorry` of its own."
                )
            if refused := refusal(statement):
                return refused
            copy, trusted, name = _renamed(statement, found[0])
            reply = self._run(f"{copy} sorry", header.env)
            if reply.failed:
                return reply.verdict(Reason.ERROR)
            self._problems[key] = _Loaded(reply.env, trusted, name, problem.header, attributes)
        self._current = self._problems[key]
        return Verdict(True, Reason.PROVED)

    def judge(self, code: str, seconds: float, *, all_errors: bool = True) -> Verdict:
        """Whether the code, which follows the header, proves the current problem. It always has all errors."""
        assert self._current is not None
        code = _without(code, [own for own in self._current.attributes if refusal(own)])
        if refused := refusal(code):
            return refused
        code = _without_universes(runnable(code, examples=not self._current.name), self._current.header)
        proof = self._run(code if self._current.name else _name_example(code), self._current.env, seconds)
        if len(proof.messages) > policy.MAX_MESSAGES:
            return rejection(Reason.FLOOD, "The proof prints too many messages.")
        if proof.failed:
            # Only the wording tells these apart here. It changes the reason, never the verdict.
            spent = any("maxHeartbeats" in m.text for m in proof.messages if m.severity == "error")
            return Verdict(False, Reason.HEARTBEATS if spent else Reason.ERROR, _until_syntax_error(proof))
        return self._check(self._current, code, proof, seconds)

    def _check(self, problem: _Loaded, code: str, proof: _Reply, seconds: float) -> Verdict:
        """Has the response's theorem prove the trusted statement, and lists what that rests on."""
        check = self._run(
            "set_option diagnostics false\nset_option warningAsError false\n"
            f"noncomputable def {_CHECK} : type_of% @{problem.trusted} := @{problem.name or _EXAMPLE}\n"
            # A `variable` in force could have become an argument of the check, and a universe a particular one.
            f"#guard_expr (type_of% @{_CHECK}) =~ (type_of% @{problem.trusted})\n"
            f"noncomputable example : type_of% @{problem.trusted} := @{_CHECK}\n"
            f"set_option pp.fullNames true in set_option pp.universes false in\n#print axioms {_CHECK}",
            proof.env,
            seconds,
        )
        if check.failed:
            return proof.verdict(Reason.CHANGED_STATEMENT, "The code does not prove the problem's theorem.")
        axioms = _axioms(check)
        if "sorryAx" in axioms:
            return proof.verdict(Reason.SORRY, "The proof depends on `sorry`.")
        native = [axiom for axiom in axioms if axiom in policy.NATIVE_AXIOMS or "_native" in axiom.split(".")]
        others = [axiom for axiom in axioms if axiom not in (*policy.AXIOMS, *native)]
        refused = [axiom for axiom in others if not self._admits(problem.header, axiom)]
        if native and not refused and (misleading := misleads_compiler(code)):
            return misleading
        if not refused and (self._settings.allow_native or not native):
            return proof.verdict(Reason.PROVED)
        verdict = proof.verdict(Reason.AXIOM, f"The proof depends on the axiom `{(refused or native)[0]}`.")
        return verdict if refused else native_rejection(verdict.messages)

    def _admits(self, header: str, axiom: str) -> bool:
        """Whether the header's axioms are allowed, and this one is there after the header but not before."""
        if not (self._settings.allow_header_axioms and re.fullmatch(r"[\w.']+", axiom)):
            return False
        before, after = self._imports[_modules(header)], self._headers[header].env
        question = f"#print axioms _root_.{axiom}"
        return self._run(question, before).failed and not self._run(question, after).failed

    def _load_header(self, header: str) -> _Reply:
        if header not in self._headers:
            rest = header
            for match in _IMPORT.finditer(lexing.mask(header)):
                rest = rest[: match.start()] + lexing.blank(match[0]) + rest[match.end() :]
            # The REPL takes text with no command in it, as when a header only imports, for a syntax error.
            rest = rest if lexing.mask(rest).strip() else ""
            self._headers[header] = self._run(rest, self._imports[_modules(header)])
        return self._headers[header]

    def _run(self, text: str, env: int | None, seconds: float | None = None) -> _Reply:
        request = {"cmd": _HEARTBEATS.sub(self._cap, text)} | ({} if env is None else {"env": env})
        reply = ask_json(self.server, request, seconds or self._settings.import_seconds)
        if "env" not in reply:
            raise Stopped(Reason.CRASH, f"The REPL failed: {reply.get('message')}")
        if sum(len(message["data"]) for message in reply.get("messages", ())) > policy.MAX_OUTPUT:
            raise Stopped(Reason.FLOOD, "The proof prints too much.")
        return _Reply(reply["env"], read_messages(reply))

    def _cap(self, option: re.Match[str]) -> str:
        limit = self._settings.heartbeats
        lower = option[2].isdecimal() and 0 < float(option[2]) <= limit
        return option[0] if lower else f"{option[1]}{limit}"


def _without(code: str, parts: Sequence[str]) -> str:
    """Blanks would not do, as Lean wants a proof to stand right of where its declaration begins."""
    for part in parts:
        code = re.sub(f"{re.escape(part)} *", "\n" * part.count("\n"), code)
    return code


def _without_universes(code: str, header: str) -> str:
    """Blanks each declaration's `.{u, v}` that only repeats the header's universes, which would be an error."""
    declared = set(" ".join(re.findall(r"^universe (.*)", header, re.MULTILINE)).split())

    def stripped(name: re.Match[str]) -> str:
        return name[1] + lexing.blank(name[2]) if set(re.findall(r"\w+", name[2])) <= declared else name[0]

    return re.sub(r"(\b(?:theorem|lemma|def) [\w.']+)(\.\{[\w, ]*\})", stripped, code)


def _modules(header: str) -> tuple[str, ...]:
    return tuple(_IMPORT.findall(lexing.mask(header)))


def _renamed(statement: str, declaration: re.Match[str]) -> tuple[str, str, str | None]:
    """The statement under a reserved name in its own namespace, that name, and the name it had."""
    if declaration[1] is None:
        return (
            f"{statement[: declaration.start()]}def {_STATEMENT}{statement[declaration.end() :]}",
            _STATEMENT,
            None,
        )
    start, name = declaration.start(1), statement[slice(*declaration.span(1))].rstrip(".")
    namespace = name[: declaration[1].rstrip(".").rfind(".") + 1]
    trusted = namespace + _STATEMENT
    return statement[:start] + trusted + statement[start + len(name) :], trusted, name


def _name_example(code: str) -> str:
    """Turns the last `example`, which would leave nothing behind to check, into a definition."""
    examples = [match for match in _DECLARATION.finditer(lexing.mask(code)) if match[1] is None]
    if not examples:
        return code
    named = f"def {_EXAMPLE}".ljust(len(examples[-1][0]))
    return f"{code[: examples[-1].start()]}{named}{code[examples[-1].end() :]}"


def _until_syntax_error(proof: _Reply) -> tuple[Message, ...]:
    """The REPL runs what it could parse, and reports the rest as missing. Repair would cut good steps for that."""
    for index, message in enumerate(proof.messages):
        if message.severity == "error" and _SYNTAX_ERROR.match(message.text):
            return proof.messages[: index + 1]
    return proof.messages


def _axioms(check: _Reply) -> list[str]:
    notes = [message.text for message in check.messages if message.severity == "info"]
    reports = [note for note in notes if _REPORT.match(note)]  # The response may have turned traces on.
    if len(reports) != 1:
        raise LeanFailure(f"The REPL's answer to `#print axioms` cannot be read: {notes}")
    return re.findall(r"[^\s,\]]+", reports[0].partition("[")[2])
