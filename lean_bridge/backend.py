"""What a Lean process must do to give verdicts, and the JSON that both back ends reply in."""

import json
from typing import Any, Protocol

from lean_bridge.problem import Problem
from lean_bridge.process import Server, Stopped
from lean_bridge.verdict import Message, Reason, Verdict
from plpo_base import BadInput

_MAX_TEXT = 4_000


class Backend(Protocol):
    """One Lean process. Each call is a stage of its own, so that a failure has a clear owner.

    Any of them raises `Stopped` if the process gives no reply; it is of no use after that.
    """

    server: Server

    def load_imports(self, header: str) -> None:
        """Raises `BadInput` if one is missing."""

    def load_problem(self, problem: Problem) -> Verdict:
        """Makes this the current problem. The verdict is `proved` if it elaborates."""

    def judge(self, code: str, seconds: float, *, all_errors: bool = True) -> Verdict:
        """Whether the code, which follows the header, proves the current problem.

        Without `all_errors`, it may stop at the first, and share work with the problem's earlier responses.
        """


def ask_json(server: Server, request: dict[str, Any], seconds: float) -> dict[str, Any]:
    """The reply to a request. Raises `Stopped` if it is not a JSON object."""
    reply = server.ask(json.dumps(request, ensure_ascii=False), seconds)
    try:
        return dict(json.loads(reply))
    except (TypeError, ValueError) as error:
        raise Stopped(Reason.CRASH, f"Lean's reply is not a JSON object: {reply[:200]!r}") from error


def read_messages(reply: dict[str, Any]) -> tuple[Message, ...]:
    """A reply's messages, with the long ones shortened."""

    def read(message: dict[str, Any]) -> Message:
        start, end = message["pos"], message.get("endPos") or message["pos"]
        severity = message["severity"] if message["severity"] in ("error", "warning") else "info"
        text = message["data"]
        if len(text) > _MAX_TEXT:  # The goal comes last, so the middle is what goes.
            text = f"{text[: _MAX_TEXT // 2]}\n[...]\n{text[-_MAX_TEXT // 2 :]}"
        return Message(severity, start["line"], start["column"], text, end["line"], end["column"])

    return tuple(map(read, reply.get("messages", ())))


def missing_import(module: str) -> BadInput:
    """The error for an import that this Lean does not have."""
    return BadInput(
        f"A problem imports {module}, which this Lean does not have. Give --lean-project a Lake project that "
        f"provides {module.partition('.')[0]}, and build it there first: `lake build`, "
        "after `lake exe cache get` for Mathlib."
    )
