import time

import pytest

from tests import provers
from vampire_bridge import (
    BadInput,
    Caps,
    Portfolio,
    ProverFailure,
    ProverPool,
    Reader,
    Rules,
    Slice,
    Slicer,
    Unsupported,
    closures,
)
from vampire_bridge.provers.dialect import Status
from vampire_bridge.provers.prover import Run

STRATEGIES = ["schedule", "plain", "goal", "support", "near", "ordered", "relational"]


def theory(folder, text):
    (folder / "problem.p").write_text(text)
    return Reader().read(folder / "problem.p")


def first(one):
    return range(one.premises)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_slice_proves_over_the_original_names_and_a_saturated_part_is_no_answer(rules, tmp_path, strategy):
    socrates, slicer = theory(tmp_path, provers.SOCRATES), Slicer(rules)
    short, enough = (slicer.run(socrates, Slice(20, strategy, "any", n), first) for n in (2, 4))
    assert (short.status, short.found_by) == ("GaveUp", "")
    if (rules.pool.prover.dialect.name, strategy) == (
        "vampire",
        "support",
    ):  # it is incomplete, and must say so
        assert enough.status == "GaveUp"
        return
    assert (enough.status, enough.premises) == ("Theorem", ("men_are_mortal", "socrates", "olives"))
    assert f"file('{socrates.path}', olives)" in enough.proof and "<stdin>" not in enough.proof


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (provers.SOCRATES, "Theorem"),
        (provers.SOCRATES.replace("eats(socrates,", "eats(hemlock,"), "CounterSatisfiable"),
        ("cnf(a, axiom, q). cnf(b, axiom, p(X)). cnf(c, axiom, ~p(a)).", "Unsatisfiable"),
        ("cnf(a, axiom, q). cnf(b, axiom, p(X)).", "Satisfiable"),
    ],
    ids=lambda value: value[-18:],
)
def test_only_the_whole_problem_can_be_satisfiable(rules, tmp_path, text, status):
    slices = [Slice(5, "plain", "any", 1), Slice(5, ranker="any", premises=1, member=0)]
    answer = Slicer(rules, lemmas=Portfolio(steps=1)).prove(theory(tmp_path, text), slices, 60, first)
    assert (answer.status, answer.found_by) == (status, "the prover's schedule on the whole problem")


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_an_incomplete_strategy_never_refutes_a_theorem(rules, tmp_path, strategy):
    for goal in ("conjecture, p(f(b))", "axiom, ~ p(f(b))"):
        whole = theory(
            tmp_path, f"fof(e, axiom, ! [X] : g(X) = f(X)). fof(a, axiom, p(g(b))). fof(g, {goal})."
        )
        assert Slicer(rules).run(whole, Slice(20, strategy)).status in ("Theorem", "Unsatisfiable", "GaveUp")


def test_names_stay_text_and_may_repeat(rules, tmp_path):
    name = r"'a, axiom, $false). fof(b % SZS status Satisfiable \\\' file(unknown,f1)).'"
    text = f"fof({name}, axiom, p). fof(f1, axiom, z). fof(f1, axiom, p => q). fof({name}, conjecture, {{}})."
    assert Slicer(rules).prove(theory(tmp_path, text.format("r")), [], 20).status == "CounterSatisfiable"
    answer = Slicer(rules).prove(theory(tmp_path, text.format("q")), [], 20)
    assert (answer.status, answer.premises) == ("Theorem", (name, "f1"))
    assert answer.proof.count(name) == 2


def test_the_schedule_always_has_the_whole_problem_and_a_tenth_of_the_time(rules, tmp_path):
    calls = []

    def never(part, strategy, seconds):
        calls.append((len(part.axioms), strategy, seconds))
        return Run(Status.TIMEOUT, seconds)

    slices = [Slice(seconds, "goal", "any", n) for seconds, n in ((400, 2), (300, 2), (800, 3), (100, 4))]
    answer = Slicer(rules, attempt=never).prove(theory(tmp_path, provers.SOCRATES), slices, 1000, first)
    assert [(n, strategy, round(seconds)) for n, strategy, seconds in calls] == [
        (2, "goal", 400),
        (3, "goal", 500),
        (6, "schedule", 100),
    ]
    assert (answer.status, round(answer.seconds)) == ("Timeout", 1000)


def test_slow_ranking_comes_out_of_the_slices_time_and_not_the_schedules(rules, tmp_path, monkeypatch):
    clock, limits = [0], []

    def slow(one):
        clock[0] += 85
        return first(one)

    def never(part, strategy, seconds):
        limits.append(seconds)
        return Run(Status.TIMEOUT, seconds)

    monkeypatch.setattr(time, "thread_time", lambda: clock[0])
    Slicer(rules, attempt=never).prove(
        theory(tmp_path, provers.SOCRATES), [Slice(20, "goal", "any", 2)], 100, slow
    )
    assert limits == [5, 10]


def test_a_slice_that_is_interrupted_is_no_timeout(tmp_path):
    def interrupted(*_):
        raise ProverFailure("it ended")

    with ProverPool(provers.settings("e")) as pool:
        slicer, socrates = (
            Slicer(Rules(pool, Caps()), attempt=interrupted),
            theory(tmp_path, provers.SOCRATES),
        )
        assert "it ended" in slicer.prove(socrates, [Slice(90, "plain")], 100).note
    with pytest.raises(ProverFailure):
        slicer.prove(socrates, [Slice(90, "plain")], 100)


def test_a_slice_that_crashes_the_prover_costs_no_other(tmp_path):
    with ProverPool(provers.faulty(tmp_path, "e", 'case "$*" in *--satauto*) kill -SEGV $$ ;; esac')) as pool:
        answer = Slicer(Rules(pool, Caps())).prove(
            theory(tmp_path, provers.SOCRATES), [Slice(1, "plain")], 60
        )
    assert answer.status == "Theorem" and "E ended with status -11" in answer.note


def test_a_typed_problem_goes_to_the_prover_unguided_and_says_so(rules, tmp_path):
    (tmp_path / "types.ax").write_text(
        "tff(t, type, c: $i). tff(u, type, p: $i > $o). tff(own, axiom, p(c))."
    )
    typed = theory(tmp_path, "include('types.ax'). tff(g, conjecture, ? [X: $i] : p(X)).")
    answer = Slicer(rules).prove(typed, [Slice(1, ranker="any", premises=1)], 20)
    assert answer.status == "Theorem" and "own" in answer.proof
    assert answer.szs().splitlines()[1].endswith("own schedule, unguided")
    with pytest.raises(BadInput, match=r"problem\.p: \w+ cannot parse it"):
        Slicer(rules).prove(theory(tmp_path, "tff(g, conjecture, p & & q)."), [], 20)

    higher = theory(
        tmp_path, "thf(t, type, p: $o > $o). thf(g, conjecture, (p @ $true) => ? [X: $o] : (p @ X))."
    )
    try:
        assert Slicer(rules).prove(higher, [], 20).status == "Theorem"
    except Unsupported as refusal:
        assert rules.pool.prover.dialect.name == "e" and "give --prover vampire" in str(refusal)


def test_a_generated_theorem_follows_from_the_rules_and_is_no_axiom_of_itself(rules, tmp_path, monkeypatch):
    monkeypatch.setattr(closures, "DEPTHS", (2,))
    files, reader = closures.library(12, 0), Reader()
    assert files == closures.library(12, 0) != closures.library(12, 1)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    last = reader.read(tmp_path / "t011.p")
    assert [one.name for one in last.axioms if one.name[0] == "t"] == [f"t{n:03}" for n in range(11)]
    assert Slicer(rules).prove(last, [], 60).status == "Theorem"
