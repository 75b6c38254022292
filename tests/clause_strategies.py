"""Random clauses and states, for properties."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from vampire_bridge.clauses import ClauseSet, Literal, Term, show
from vampire_bridge.rules import State

seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))


def _applied(names, arity, parts):
    return st.builds(Term, st.sampled_from(names), st.tuples(*[parts] * arity))


_leaves = st.sampled_from(["X", "Y", "Z", "a", "b", "comb_k", "comb_s", "'A | b(\\','", '"an=object"']).map(
    Term
)
terms = st.recursive(_leaves, lambda t: _applied(["f", "'g h'"], 1, t) | _applied(["m"], 2, t), max_leaves=4)
atoms = _applied(["r"], 0, terms) | _applied(["p"], 1, terms) | _applied(["q", "="], 2, terms)
literal_lists = st.lists(st.builds(Literal, st.booleans(), atoms), max_size=3)
clause_tuples = st.lists(literal_lists.map(show), max_size=2).map(tuple)
states = st.builds(State, st.builds(ClauseSet, clause_tuples, clause_tuples, clause_tuples), clause_tuples)
