"""The project's own back end: a client of the worker in `lean/`, which makes all five checks."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from lean_bridge import policy
from lean_bridge.backend import ask_json, missing_import, read_messages
from lean_bridge.problem import Problem
from lean_bridge.process import Command, Server, Stopped
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Message, Reason, Verdict, native_rejection
from plpo_base import BadInput

_ADVICE = {
    "The statement depends on `sorry`": "--fill-definitions lets a response supply a definition that is only `sorry`.",
    "The statement depends on the axiom": "--allow-header-axioms admits the axioms that the header declares.",
}
"""By how the worker's own message begins."""


class Worker:
    """One worker process, as a `Backend`."""

    def __init__(self, binary: Path, env: Mapping[str, str], settings: LeanSettings):
        command = Command([binary, json.dumps(_policy(settings))], env)
        self.server = Server(command, terminator=b"\n", memory_gb=settings.lean_memory_gb)
        self._import_seconds = settings.import_seconds

    def load_imports(self, header: str) -> None:
        """Raises `BadInput` if one is missing."""
        self._ask("imports", self._import_seconds, header=header)

    def load_problem(self, problem: Problem) -> Verdict:
        """Makes this the current problem. The verdict is `proved` if it elaborates."""
        fields = {"header": problem.header, "statement": problem.statement}
        return _with_advice(self._ask("problem", self._import_seconds, **fields))

    def judge(self, code: str, seconds: float, *, all_errors: bool = True) -> Verdict:
        """Whether the code, which follows the header, proves the current problem."""
        return self._ask("judge", seconds, code=code, allErrors=all_errors, milliseconds=None)

    def _ask(self, request: str, seconds: float, /, **fields: Any) -> Verdict:
        return self._exchange(request, seconds, **fields)[0]

    def _exchange(self, request: str, seconds: float, /, **fields: Any) -> tuple[Verdict, Any]:
        """The verdict, and what the request gives if it succeeds."""
        reply = ask_json(self.server, {request: fields}, seconds)
        messages = read_messages(reply)
        if reply.get("reason") == "missing_import":
            raise missing_import(messages[-1].text)
        if reply.get("reason") == "bad_import":
            raise BadInput(
                f"Lean cannot load an import: {messages[-1].text}\n"
                "If another toolchain built it, run `lake build` with this one."
            )
        if reply.get("reason") == "native":
            return native_rejection(messages), None
        if reply.get("reason") not in tuple(Reason):
            raise Stopped(Reason.CRASH, f"Lean's reply has no known reason: {reply}")
        reason = Reason(reply["reason"])
        return Verdict(reason == Reason.PROVED, reason, messages), reply.get("value")


def _with_advice(loaded: Verdict) -> Verdict:
    """Names the flag that may make a bad problem good."""
    fault = loaded.errors[-1].text if loaded.errors else ""
    advice = [Message("info", 1, 0, text) for start, text in _ADVICE.items() if fault.startswith(start)]
    return replace(loaded, messages=(*loaded.messages, *advice))


def _policy(settings: LeanSettings) -> dict[str, object]:
    return {
        "options": policy.OPTIONS,
        "attributes": policy.ATTRIBUTES,
        "forbidden": policy.FORBIDDEN,
        "effects": policy.EFFECTS,
        "axioms": policy.AXIOMS,
        "nativeAxioms": policy.NATIVE_AXIOMS,
        "compilerNames": policy.COMPILER_NAMES,
        "allowNative": settings.allow_native,
        "allowHeaderAxioms": settings.allow_header_axioms,
        "autoImplicit": settings.auto_implicit,
        "fillDefinitions": settings.fill_definitions,
        "heartbeats": settings.heartbeats,
        "maxMessages": policy.MAX_MESSAGES,
        "maxOutput": policy.MAX_OUTPUT,
    }
