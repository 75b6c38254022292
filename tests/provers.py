"""What the lemma tests share: the provers that are present, and problems written for them."""

from pathlib import Path

import pytest

from vampire_bridge.clauses import Clause, ClauseSet, canonical
from vampire_bridge.problems import Problem, read_problem
from vampire_bridge.provers.discovery import installed, open_prover
from vampire_bridge.settings import ProverSettings

FOUND = {prover.dialect.name for prover in installed(ProverSettings(effort="clauses"))}
# E is never skipped: `make test` installs it.
EACH = ["e", pytest.param("vampire", marks=pytest.mark.skipif("vampire" not in FOUND, reason="no Vampire"))]

TPTP = Path(__file__).parents[2] / "shared" / "data" / "tptp"
needs_tptp = pytest.mark.skipif(not TPTP.is_dir(), reason="the TPTP problems are not beside the checkout")

SOCRATES = """
fof(men_are_mortal, axiom, ! [X] : (man(X) => mortal(X))).
fof(socrates, axiom, man(socrates)).
fof(olives, axiom, ! [X] : (mortal(X) => eats(X, olives))).
fof(meletus, axiom, man(meletus)).
fof(sandals, axiom, ! [X] : (mortal(X) => wears(X, sandals))).
fof(hemlock, axiom, ~ pleasant(hemlock)).
fof(goal, conjecture, eats(socrates, olives)).
"""
GROUP = """
cnf(associativity, axiom, m(m(X,Y),Z) = m(X,m(Y,Z))).
cnf(identity, axiom, m(e,X) = X).
cnf(inverse, axiom, m(i(X),X) = e).
"""
EXPONENT_TWO = GROUP + "cnf(two, hypothesis, m(X,X) = e). fof(goal, conjecture, ! [X,Y] : m(X,Y) = m(Y,X))."
# It has a model, and only an infinite saturation.
ENDLESS = GROUP + "cnf(three, axiom, m(X,m(X,X)) = e). fof(goal, conjecture, ! [X,Y] : m(X,Y) = m(Y,X))."


def settings(prover: str, **changes) -> ProverSettings:
    return ProverSettings(**{"prover": prover, "effort": "clauses", "prover_workers": 2} | changes)


def problem(folder: Path, text: str, name: str = "problem") -> Problem:
    path = folder / f"{name}.p"
    path.write_text(text)
    return read_problem(path)


def clauses(*texts: str) -> tuple[Clause, ...]:
    return tuple(map(canonical, texts))


def goal_and_axioms(goal: str, *axioms: str) -> ClauseSet:
    return ClauseSet(conjecture=clauses(goal), axioms=clauses(*axioms))


def faulty(folder: Path, prover: str, fault: str) -> ProverSettings:
    """The real prover behind a script that first runs the shell code `fault`, except for --version."""
    real, script = open_prover(settings(prover)).executable, folder / "faulty"
    script.write_text(f'#!/bin/sh\nif [ "$1" != --version ]; then\n{fault}\nfi\nexec "{real}" "$@"\n')
    script.chmod(0o755)
    return settings(prover, **{"eprover" if prover == "e" else prover: script})
