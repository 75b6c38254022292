import itertools
import random
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import provers
from tests.clause_strategies import seeded
from vampire_bridge.clauses import EMPTY, ClauseSet, Literal, Term, parse, show
from vampire_bridge.environment import Environment, net_effort, score
from vampire_bridge.errors import BadInput
from vampire_bridge.provers.dialect import Status
from vampire_bridge.rules import uniform
from vampire_bridge.settings import Episode


@pytest.mark.parametrize(
    ("efforts", "rewards"), [([7, 8, None], [0.3, -0.1, -1.2]), ([9, 8, 9, 2], [0.1, 0.1, -0.1, 0.7])]
)
def test_figure_1(efforts, rewards):
    scores = [score(effort, 10, Episode()) for effort in efforts]
    assert np.diff([0, *(total for total, _ in scores)]) == pytest.approx(rewards)
    assert [done for _, done in scores] == [effort is None for effort in efforts]


@seeded
@given(st.integers(0, 10**6), st.integers(0, 1000))
def test_a_timeout_never_scores_above_a_run_that_finished(effort, baseline):
    assert score(None, baseline, Episode()).total <= score(effort, baseline, Episode()).total <= 1


def test_the_options_for_a_threefold_slowdown():
    assert score(30, 10, Episode()) == (-1, False)
    assert score(30, 10, Episode(floor=False)) == (-2, False)
    assert score(30, 10, Episode(cut_off=True)) == (-1, True)


def test_rewards_add_up_to_the_share_of_effort_saved(rules, tmp_path):
    start = rules.clausify(provers.problem(tmp_path, provers.EXPONENT_TWO))
    environment = Environment(rules, start, Episode(steps=6, floor=False))
    state = environment.reset()
    assert (state.clauses, state.actions) == (start, start.axioms)
    steps = [environment.step(-1) for _ in range(6)]
    before, after = (
        net_effort(rules.pool, rules.pool.prove(c, 10)) for c in (start, steps[-1].state.clauses)
    )
    assert before != after
    assert sum(step.reward for step in steps) == pytest.approx((before - after) / before)
    assert [step.done for step in steps] == [False] * 5 + [True]
    with pytest.raises(RuntimeError, match="call reset"):
        environment.step(0)
    assert environment.reset() == state


def test_deriving_the_empty_clause_brings_the_total_to_one(rules):
    environment = Environment(rules, provers.goal_and_axioms("~p(a)", "p(X)", "q"), Episode())
    first = environment.step(environment.reset().actions.index("p(X0)"))
    last = environment.step(first.state.actions.index(EMPTY))
    assert (first.done, last.done) == (False, True)
    assert first.reward + last.reward == 1


def test_a_timeout_brings_the_total_to_minus_one(rules, tmp_path):
    start = rules.clausify(provers.problem(tmp_path, provers.ENDLESS))
    with pytest.raises(BadInput, match="there is no reward"):
        Environment(rules, start, Episode(run_seconds=0.05))
    environment = Environment(rules, start, Episode(run_seconds=0.05), baseline=10)
    environment.reset()
    assert environment.step(0)[1:] == (-1, True)


def negation(clause):
    def ground(term):
        return Term(
            f"fresh_{term.name}" if term.is_variable else term.name, tuple(map(ground, term.arguments))
        )

    return tuple(show([Literal(not positive, ground(atom))]) for positive, atom in parse(clause))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "text", [provers.SOCRATES.replace("goal, conjecture", "g, axiom"), provers.ENDLESS], ids=len
)
def test_every_action_follows_from_what_is_selected(rules, tmp_path, text, seed):
    """Both problems are satisfiable, so not just anything follows."""
    start = rules.clausify(provers.problem(tmp_path, text))
    rng, derived, checked = random.Random(seed), start, set()
    for _ in range(6):
        state = rules.state(derived)
        new = [clause for clause in state.inferences if clause not in checked]
        runs = rules.pool.prove_all([ClauseSet(negation(c), axioms=derived.first) for c in new], 10)
        assert all(run.status == Status.PROVED for run in runs)
        checked.update(new)
        derived = derived.select(rng.choice(state.actions))
    assert checked
    assert set(start.axioms) <= {*derived.selected, *derived.axioms}


def holds(clause, model):
    """In a model of two elements, by trying every assignment."""

    def value(term, variables):
        if term.is_variable:
            return variables[int(term.name[1:])]
        arguments = tuple(value(argument, variables) for argument in term.arguments)
        return arguments[0] == arguments[1] if term.name == "=" else model[term.name, arguments]

    count = len(set(re.findall(r"X\d+", clause)))
    return all(
        any(value(atom, variables) == positive for positive, atom in parse(clause))
        for variables in itertools.product((0, 1), repeat=count)
    )


@pytest.mark.parametrize("seed", range(4))
def test_a_problem_with_a_model_never_yields_a_refutation(rules, seed):
    rng, arities = random.Random(seed), {"a": 0, "b": 0, "f": 1, "p": 1, "q": 2}
    model = {
        (s, x): rng.randrange(2) for s, n in arities.items() for x in itertools.product((0, 1), repeat=n)
    }

    def term(name):
        parts = (term(rng.choice("XXYYabf")) for _ in range(2 if name == "=" else arities.get(name, 0)))
        return Term(name, tuple(parts))

    drawn = (
        show(Literal(rng.random() < 0.5, term(rng.choice("pq="))) for _ in "12") for _ in itertools.count()
    )
    true = tuple(itertools.islice((clause for clause in drawn if holds(clause, model)), 24))
    offered = set()

    def watching(state):
        offered.update(state.inferences)
        return uniform(state)

    derived = rules.derive(ClauseSet(true[:20], axioms=true[20:]), watching, 5, rng)
    assert offered
    assert all(holds(clause, model) for clause in offered)
    assert rules.pool.prove(derived, 0.1).status != Status.PROVED
