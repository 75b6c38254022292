"""Verdicts per CPU second, beside the community REPL and plain `lean`, which make no checks."""

import contextlib
import random
import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from experiments.benchmarks.repairs import damage, timed
from lean_bridge import LeanPool, LeanSettings, Problem, fenced, source, toolchain
from lean_bridge.backend import ask_json
from lean_bridge.cache import Cache
from lean_bridge.checker import Caches, Checker
from lean_bridge.development.sources import read_source, with_imports
from lean_bridge.generator import generate
from lean_bridge.lexing import mask
from lean_bridge.process import Command, Server
from lean_bridge.response import find_code, without_header

QUICK = "set_option linter.all false\nset_option Elab.async false\n"
"""What the worker sets for itself."""

Group = tuple[Problem, list[str]]


class Rates(NamedTuple):
    """Verdicts in a CPU second, for each contender."""

    ours: float
    repl: float | None
    process: float


class GroupRates(NamedTuple):
    """Verdicts in a CPU second on a model's own groups. Repeats are left out, so no whole proof is shared."""

    ours: float
    repl: float
    responses: int
    distinct: int
    proved: int
    """How many of the distinct responses pass our checks."""
    disagreements: int
    """On how many of them the REPL, read as "no error and no `sorry`", says otherwise."""


def rates(repl: Path | None, groups: int = 40) -> Rates:
    """On groups of 8 distinct proofs: 4 valid, and 4 with a step damaged. Plain `lean` is given a sample."""
    rng, root = random.Random(0), toolchain.setup().root
    work = [(problem, proofs(problem, rng)) for problem in generate(groups, 0)]
    few = [(problem, codes[3:5]) for problem, codes in work[::8]]
    return Rates(pool_rate(work), repl_rate(work, repl, root) if repl else None, process_rate(few, root))


def proofs(problem: Problem, rng: random.Random) -> list[str]:
    """A comment makes each distinct, so that none is answered from a cache."""
    codes = [problem.proof] * 4 + [damage(problem.proof, rng)[0] for _ in range(4)]
    return [f"-- {index}\n{code}" for index, code in enumerate(codes)]


def pool_rate(work: Sequence[Group]) -> float:
    """One worker of the pool, once it has started."""
    pairs = [(problem, fenced(code)) for problem, codes in work for code in codes]
    with LeanPool(LeanSettings(lean_workers=1)) as pool:
        pool.check_problem(Problem("start-up", "", "example : True := by"))
        return len(pairs) / timed(lambda: [pool.verify(*pair) for pair in pairs])[1]


def repl_rate(work: Sequence[Group], binary: Path, root: Path) -> float:
    """At its best: the imports loaded once, and each header once for its group."""
    server = Server(Command([binary], toolchain.environment(root)), terminator=b"\n\n", memory_gb=8)

    def run(text: str, env: int) -> int:
        return ask_json(server, {"cmd": text, "env": env}, 600)["env"]

    def run_all() -> None:
        for problem, codes in work:
            header = run(QUICK + problem.header, imports)
            for code in codes:
                run(code, header)

    with contextlib.closing(server):
        imports = ask_json(server, {"cmd": "example : True := by sorry"}, 600)["env"]
        return 8 * len(work) / timed(run_all)[1]


def process_rate(work: Sequence[Group], root: Path) -> float:
    """A new `lean` for each proof."""
    files = [(QUICK + problem.header + code).encode() for problem, codes in work for code in codes]
    lean = [str(root / "bin" / "lean"), "--stdin"]
    return len(files) / timed(lambda: [subprocess.run(lean, input=f, capture_output=True) for f in files])[1]


def group_rates(groups: Sequence[Group], repl: Path, *, all_errors: bool = False) -> GroupRates:
    """Both sides take each group's distinct responses in turn. No verdict is cached.

    Neither is timed on the header, or on a place's file up to and including its author's proof.

    Args:
        groups: Problems with a header, or places in Lean's own library. Each has responses as `verify` takes them.
        repl: The community REPL's binary.
        all_errors: Judges as `plpo verify` does, and not as training does.
    """
    totals = Counter[str]()
    for home in dict.fromkeys(problem.home for problem, _ in groups):
        here = [group for group in groups if group[0].home == home]
        here.sort(key=lambda group: group[0].place.line if group[0].place else 0)
        with LeanPool(LeanSettings(lean_workers=1)) as pool, contextlib.closing(_Repl(repl)) as peer:
            for problem, responses in here:
                if not (loaded := pool.check_problem(problem)).proved:
                    raise ValueError(f"{problem.id} is a bad problem: {loaded.errors}")
                judge = partial(pool.call, partial(_uncached, all_errors=all_errors), problem)
                totals.update(_contest(responses, judge, *peer.load(problem)))
    count, distinct = sum(len(responses) for _, responses in groups), totals["distinct"]
    return GroupRates(
        distinct / totals["ours"],
        distinct / totals["repl"],
        count,
        distinct,
        totals["proved"],
        totals["disagreements"],
    )


def _uncached(checker: Checker, problem: Problem, response: str, *, all_errors: bool) -> bool:
    return replace(checker, caches=Caches(Cache(0))).verify(problem, response, all_errors=all_errors).proved


def _contest(
    responses: Sequence[str],
    ours: Callable[[str], bool],
    command_of: Callable[[str], str],
    theirs: Callable[[str], bool],
) -> dict[str, Any]:
    """One group's CPU seconds and counts. Responses with the same code are repeats."""
    first = dict[str, str]()
    for response in responses:
        first.setdefault(_code(response).strip(), response)
    commands = [command_of(_code(response)) for response in first.values()]
    proved, our_seconds = timed(partial(_each, ours, list(first.values())))
    accepted, their_seconds = timed(partial(_each, theirs, commands))
    return {
        "ours": our_seconds,
        "repl": their_seconds,
        "distinct": len(first),
        "proved": sum(proved),
        "disagreements": sum(a != b for a, b in zip(proved, accepted, strict=True)),
    }


def _each(judge: Callable[[str], bool], texts: Sequence[str]) -> list[bool]:
    return [judge(text) for text in texts]


def _code(response: str) -> str:
    block = find_code(response)
    return block.code if block else ""


class _Repl:
    """The community REPL at its best, for problems with headers or for the places of one file, in their order."""

    def __init__(self, binary: Path):
        self._root = toolchain.setup().root
        command = Command([binary], toolchain.environment(self._root))
        self._server = Server(command, terminator=b"\n\n", memory_gb=8)
        self._done = 0
        """How much of the file has run."""
        self._env: int | None = None

    def load(self, problem: Problem) -> tuple[Callable[[str], str], Callable[[str], bool]]:
        """Gives what makes a command of a response's code, and what says whether Lean accepts that command."""
        if problem.place:
            env, lead = self._go_to(problem)
        else:
            limit = f"set_option maxHeartbeats {LeanSettings().heartbeats}\n"
            env, lead = self._trusted(f"{problem.header}\n{QUICK}{limit}", None), ""

        def command_of(code: str) -> str:
            code = without_header(code, problem.header).replace(problem.statement, _bare(problem.statement))
            return lead + code

        def accepts(command: str) -> bool:
            if not command.removeprefix(lead).strip():
                return False
            reply = self._run(command, env)
            return not reply.get("sorries") and not any(_errors(reply))

        if problem.place:
            accepts(command_of(problem.proof))
        return command_of, accepts

    def close(self) -> None:
        """Ends the process."""
        self._server.close()

    def _go_to(self, problem: Problem) -> tuple[int, str]:
        """The state before a place's command, and that command's start, such as `open X in`."""
        assert problem.place
        text = with_imports(read_source(self._root / "src" / "lean" / problem.place.file), problem.header)
        at = text.index(problem.statement, source.offset_of(text, problem.place.line, 0))
        start = min(at, next(span.start for span in source.commands(text) if at < span.stop))
        self._env, self._done = self._trusted(text[self._done : start], self._env), start
        linters = set(re.findall(r"^set_option (linter\.\S+) true", text[:start], re.MULTILINE))
        quiet = "".join(f"set_option {name} false\n" for name in sorted(linters))
        return self._trusted(QUICK + quiet, self._env), text[start:at]

    def _trusted(self, text: str, env: int | None) -> int:
        reply = self._run(text, env)
        if error := next(_errors(reply), None):
            raise ValueError(f"The REPL rejects what precedes a problem: {error}")
        return reply["env"]

    def _run(self, text: str, env: int | None) -> dict[str, Any]:
        return ask_json(self._server, {"cmd": text} | ({} if env is None else {"env": env}), 1800)


def _errors(reply: dict[str, Any]) -> Iterator[str]:
    return (message["data"] for message in reply.get("messages", ()) if message["severity"] == "error")


def _bare(statement: str) -> str:
    """Without its doc comment and attributes, which the worker does not elaborate either."""
    start = re.match(r"\s*(?:@\[(?:[^\[\]]|\[[^\[\]]*\])*\]\s*)?", mask(statement))
    return statement[start.end() if start else 0 :]
