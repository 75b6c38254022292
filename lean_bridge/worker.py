"""The project's own back end: a client of the worker in `lean/`, which makes all five checks."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lean_bridge import policy
from lean_bridge.backend import ask_json, missing_import, read_messages
from lean_bridge.errors import BadInput
from lean_bridge.problem import Problem
from lean_bridge.process import Command, Server, Stopped
from lean_bridge.settings import LeanSettings
from lean_bridge.verdict import Reason, Verdict


class Worker:
    def __init__(self, binary: Path, env: Mapping[str, str], settings: LeanSettings):
        command = Command([binary, json.dumps(_policy(settings))], env)
        self.server = Server(command, terminator=b"\n", memory_gb=settings.lean_memory_gb)
        self._import_seconds = settings.import_seconds

    def load_imports(self, header: str) -> None:
        self._ask("imports", self._import_seconds, header=header)

    def load_problem(self, problem: Problem) -> Verdict:
        return self._ask("problem", self._import_seconds, header=problem.header, statement=problem.statement)

    def judge(self, code: str, seconds: float) -> Verdict:
        return self._ask("judge", seconds, code=code, milliseconds=None)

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
        if reply.get("reason") not in tuple(Reason):
            raise Stopped(Reason.CRASH, f"Lean's reply has no known reason: {reply}")
        return Verdict(reply["reason"] == Reason.PROVED, Reason(reply["reason"]), messages), reply.get(
            "value"
        )


def _policy(settings: LeanSettings) -> dict[str, object]:
    return {
        "options": policy.OPTIONS,
        "attributes": policy.ATTRIBUTES,
        "forbidden": policy.FORBIDDEN,
        "axioms": policy.AXIOMS + (policy.NATIVE_AXIOMS if settings.allow_native else ()),
        "allowNative": settings.allow_native,
        "heartbeats": settings.heartbeats,
        "maxMessages": policy.MAX_MESSAGES,
        "maxOutput": policy.MAX_OUTPUT,
    }
