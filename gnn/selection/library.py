"""Reading what the rankers learn from: problems that share their axioms, and the premises of their known proofs."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from gnn.inputs import bare_name, lines_of
from plpo_base import BadInput, require
from plpo_jax import progress
from vampire_bridge.errors import Unsupported
from vampire_bridge.problems import Formula, Reader, Theory, unquoted

log = logging.getLogger(__name__)

Proofs = dict[str, list[Formula]]
"""The premises of each proved problem, by its name."""


def read_theories(paths: Sequence[Path]) -> dict[str, Theory]:
    """By name. One that is unsupported or typed is skipped, with its reason."""
    reader, theories, skipped = Reader(), dict[str, Theory](), []
    with progress.bar("Reading", len(paths), keep=False) as advance:
        for path in paths:
            try:
                theory = reader.read(path)
                if theory.typed:
                    theory.problem()
            except Unsupported as reason:
                skipped.append(str(reason))
                advance()
                continue
            other = theories.setdefault(theory.name, theory)
            require(
                other is theory, f"{other.path} and {path} have one name, and proofs go by names; rename one"
            )
            advance()
    require(theories, min(skipped, default=""))
    for message in skipped:
        log.warning("Skipped: %s", message)
    return dict(sorted(theories.items()))


def read_proofs(path: Path, theories: Mapping[str, Theory]) -> Proofs:
    """A problem's shortest proof is kept. A row about any other problem is passed over."""
    proofs, others = Proofs(), 0
    for number, line in lines_of(path):
        problem, names = _proof_row(line, where := f"{path}, line {number}")
        if theory := theories.get(problem) or theories.get(bare_name(problem)):
            used = named(theory, names, where)
            proofs[theory.name] = min(proofs.get(theory.name, used), used, key=len)
        else:
            others += 1
    require(proofs, f"{path} has no row about any of these problems, such as {next(iter(theories))}")
    if others:
        log.info("Left out %d rows of %s, which are about other problems", others, path)
    return proofs


def _proof_row(line: str, where: str) -> tuple[str, list[str]]:
    try:
        row = {name.strip().lower(): value for name, value in json.loads(line).items()}
        problem, names = row["problem"], row["premises"]
        if isinstance(names, list) and all(type(one) in (str, int) for one in (problem, *names)):
            return str(problem).strip(), [str(name).strip() for name in names]
    except (ValueError, AttributeError, KeyError, RecursionError):
        pass
    raise BadInput(
        f'{where}: expected one JSON object on a line, as in {{"problem": "t3", "premises": ["d1", "t2"]}}'
    )


def named(theory: Theory, names: Sequence[str], where: str) -> list[Formula]:
    """The axioms with these names, which may lack their quotes. The goals' names may be among them."""
    wanted = {*names, *map(unquoted, names)}
    used = [
        one
        for one in theory.formulas
        if one.name in wanted or (one.name[0] == "'" and unquoted(one.name) in wanted)
    ]
    found = {spelling for one in used for spelling in (one.name, unquoted(one.name))}
    for name in names:
        require({name, unquoted(name)} & found, f"{where}: {theory.path} has no formula named {name[:80]!r}")
    return [one for one in used if one not in theory.goals]
