import graphlib
import itertools
from collections import Counter, defaultdict

import numpy as np
from hypothesis import given

from gnn.graphs import COMBINATOR_LABELS, Graph, Label, encode
from tests.clause_strategies import seeded, states
from tests.provers import clauses
from vampire_bridge.clauses import ClauseSet, Literal, Term, parse
from vampire_bridge.rules import State


def shuffled(graph):
    """The same graph, with nothing left in the order of its nodes or edges."""
    rng = np.random.default_rng(0)
    new, edges = rng.permutation(len(graph.labels)), rng.permutation(len(graph.senders))
    labels = graph.labels[np.argsort(new)]
    return Graph(labels, new[graph.senders[edges]], new[graph.receivers[edges]], new[graph.actions])


def decode(graph):
    """The literals of the conjecture, the selected, the axioms and the inferences. Names are node numbers."""
    label, out = graph.labels, defaultdict(list)
    for sender, receiver in zip(graph.senders, graph.receivers, strict=True):
        out[sender].append(receiver)
    combinators = {value: name for name, value in COMBINATOR_LABELS.items()}

    def parts(node):
        return [part for part in out[node] if label[part] != label[node]]

    def chain(nodes):
        following = {node: [other for other in out[node] if other in nodes] for node in nodes}
        order = list(graphlib.TopologicalSorter(following).static_order())[::-1]
        assert all(second in out[first] for first, second in itertools.pairwise(order))
        return order

    def term(node):
        if label[node] in (Label.EQUALITY, Label.DISEQUALITY):
            return Term("=", tuple(map(term, out[node])))
        if label[node] != Label.APPLICATION:
            return Term(
                f"V{node}" if label[node] == Label.VARIABLE else combinators.get(label[node], f"s{node}")
            )
        [symbol] = [part for part in out[node] if label[part] != Label.ARGUMENT]
        places = chain([part for part in out[node] if part != symbol])
        return Term(term(symbol).name, tuple(term(*parts(place)) for place in places))

    def literal(node):
        if label[node] == Label.NEGATION:
            return Literal(False, term(*out[node]))
        return Literal(label[node] != Label.DISEQUALITY, term(node))

    roles = (Label.CONJECTURE, Label.SELECTED, Label.AXIOM)
    role_of = {out[node][0]: label[node] for node in range(len(label)) if label[node] in roles}
    groups = [[node for node in chain(list(role_of)) if role_of[node] == role] for role in roles]
    offered = [out[marker][0] for marker in graph.actions]
    assert offered[: len(groups[2])] == groups[2]
    return [
        [list(map(literal, parts(node))) for node in group] for group in [*groups, offered[len(groups[2]) :]]
    ]


def renamings(ours, theirs, names):
    """Each one-to-one extension of `names` under which two lists of terms are equal."""
    if not ours or not theirs:
        yield from [names] if ours == theirs else []
        return
    one, other = ours[0], theirs[0]
    fixed = {one.name, other.name} & {"=", "|", "+", "-", *COMBINATOR_LABELS}
    if (fixed and one.name != other.name) or one.is_variable != other.is_variable:
        return
    if len(one.arguments) == len(other.arguments):
        names = {one.name: other.name} | names
        if names[one.name] == other.name and len(set(names.values())) == len(names):
            for arguments in (
                itertools.permutations(other.arguments) if one.name in "=|" else [other.arguments]
            ):
                yield from renamings([*one.arguments, *ours[1:]], [*arguments, *theirs[1:]], names)


def as_term(literals, scope=""):
    def scoped(term):
        return Term(term.name + scope * term.is_variable, tuple(map(scoped, term.arguments)))

    return Term("|", tuple(Term("+" if positive else "-", (scoped(atom),)) for positive, atom in literals))


def groups(state):
    return [state.clauses.conjecture, state.clauses.selected, state.clauses.axioms, state.inferences]


@seeded
@given(states)
def test_a_state_is_recovered_from_its_graph_up_to_renaming(state):
    decoded = decode(shuffled(encode(state)))
    assert list(map(len, decoded)) == list(map(len, groups(state)))
    ours = [as_term(parse(clause), f"_{n}") for n, clause in enumerate(itertools.chain(*groups(state)))]
    theirs = [as_term(literals) for literals in itertools.chain(*decoded)]
    assert any(True for _ in renamings(ours, theirs, {}))


@seeded
@given(states)
def test_renaming_symbols_and_variables_changes_nothing(state):
    def renamed(term):
        kept = term.name == "=" or term.name in COMBINATOR_LABELS
        name = ("Other" if term.is_variable else "other") + term.name.encode().hex()[::-1]
        return Term(term.name if kept else name, tuple(map(renamed, term.arguments)))

    def rename(clause):
        return "|".join(str(Literal(sign, renamed(atom))) for sign, atom in parse(clause)) or clause

    *given_clauses, inferences = (tuple(map(rename, group)) for group in groups(state))
    for one, other in zip(encode(state), encode(State(ClauseSet(*given_clauses), inferences)), strict=True):
        np.testing.assert_array_equal(one, other)


def test_subterms_are_shared_and_variables_belong_to_their_clause():
    graph = encode(State(ClauseSet(axioms=clauses("p(f(a),X)|~p(f(a),X)", "f(a)!=X")), ()))
    assert Counter(Label(label).name for label in graph.labels) == {
        **{"SYMBOL": 3, "VARIABLE": 2, "APPLICATION": 2, "ARGUMENT": 3, "NEGATION": 1, "DISEQUALITY": 1},
        **{"CLAUSE": 2, "AXIOM": 2, "ACTION": 2},
    }


def test_each_combinator_has_its_own_label():
    graph = encode(State(ClauseSet(), clauses(f"p({','.join(COMBINATOR_LABELS)})")))
    assert len(set(graph.labels.tolist()) - set(Label)) == len(COMBINATOR_LABELS) == 6
